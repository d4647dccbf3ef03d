// Kernels that race with other cores, or signal them wrongly. breaches.asc explains the comments.

KERNEL_ON(2, tail_rounded_up_into_a_neighbour)
{
    Duplicate(Ub(0), float(GetBlockIdx() + 1), 8);
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(Gm(in.z)[5 * GetBlockIdx()], Ub(0), DataCopyExtParams(1, broken ? 32 : 20, 0, 0, 0));  // cross-core: core 1 writes byte 20
}

KERNEL_ON(3, stores_that_should_be_atomic)
{
    Duplicate(Ub(0), float(GetBlockIdx() + 1), 8);
    PipeBarrier<PIPE_ALL>();
    if (!broken) {
        SetAtomicAdd<float>();
    }
    DataCopy(Gm(in.z), Ub(0), 8);  // cross-core: which core 0 may be writing
    SetAtomicNone();
}

KERNEL_ON(2, reading_what_a_neighbour_stores)
{
    MEETS;
    DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    broken ? PipeBarrier<PIPE_ALL>() : SyncAll();
    DataCopy(Ub(1), Gm(in.z), 8);  // cross-core: core 1 reads byte 0
}

KERNEL_ON(2, storing_what_a_neighbour_reads)
{
    MEETS;
    auto x = Loaded(0, in.x);
    if (!broken) {
        SyncAll();
    }
    if (GetBlockIdx() == 1) {
        DataCopy(Gm(in.x), x[8], 8);  // cross-core: which core 0 may be reading
    }
}

KERNEL_ON(2, signal_from_the_wrong_pipe)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
    DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    broken ? CrossCoreSetFlag<0, PIPE_MTE2>(1) : CrossCoreSetFlag<0, PIPE_MTE3>(1);
    CrossCoreWaitFlag(1);
    DataCopy(Ub(1), Gm(in.z)[8 - 8 * GetBlockIdx()], 8);  // cross-core: may be writing
}

KERNEL_ON(2, wait_on_the_wrong_pipe)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
    DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    CrossCoreSetFlag<0, PIPE_MTE3>(1);
    broken ? CrossCoreWaitFlag<0, PIPE_V>(1) : CrossCoreWaitFlag<0, PIPE_MTE2>(1);
    DataCopy(Ub(1), Gm(in.z)[8 - 8 * GetBlockIdx()], 8);  // cross-core on 3510: may be writing
}

KERNEL(signal_from_the_scalar_pipe)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
    broken ? CrossCoreSetFlag<0, PIPE_S>(1) : CrossCoreSetFlag<0, PIPE_V>(1);  // event: cannot be on PIPE_S
    CrossCoreWaitFlag(1);
}

KERNEL(signal_in_a_kernel_that_is_not_mixed)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_AIV_ONLY : KERNEL_TYPE_MIX_AIV_1_0);
    CrossCoreSetFlag<0, PIPE_V>(1);  // cross-core: only in a mixed kernel
    CrossCoreWaitFlag(1);
}

KERNEL(signal_to_cube_cores_that_are_not_there)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_MIX_AIV_1_0 : KERNEL_TYPE_MIX_AIC_1_1);
    ASCEND_IS_AIV ? CrossCoreSetFlag<2, PIPE_V>(1) : CrossCoreWaitFlag(1);  // cross-core: cores of both kinds
}

KERNEL_ON(2, signals_that_outrun_their_waits)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    for (int i = 0; i < 15 + broken; ++i) {
        ASCEND_IS_AIC ? CrossCoreSetFlag<2, PIPE_FIX>(1) : CrossCoreWaitFlag(1);  // event~ its counter holds 15
    }
}

KERNEL(signal_that_one_vector_core_ignores)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    if ASCEND_IS_AIC {
        CrossCoreSetFlag<2, PIPE_FIX>(1);  // event~ before each core that it signals has waited
    } else if (!broken || GetSubBlockIdx() == 0) {
        CrossCoreWaitFlag(1);
    }
}

KERNEL(signal_to_one_vector_core_on_2201)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    if (broken) {
        CrossCoreSetFlag<4, PIPE_FIX>(1);  // unsupported: does not have mode 4
    }
}

// The second vector core and the cube core signal each other, and the first takes no part.
KERNEL_ON(2, signal_to_the_wrong_one_of_a_pair)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag<4>(16 + 3);
        CrossCoreSetFlag<4, PIPE_FIX>(broken ? 2 : 16 + 2);
    } else if (GetSubBlockIdx() == 1) {
        CrossCoreSetFlag<4, PIPE_S>(3);
        CrossCoreWaitFlag<4>(2);  // cross-core on 3510: core 1 would hang
    }
}

KERNEL_ON(2, barrier_that_a_core_skips)
{
    MEETS;
    if (!broken || GetBlockIdx() == 1) {
        SyncAll();  // cross-core: core 1 would hang
    }
}

// Having waited for one reader does not excuse it from another.
KERNEL_ON(3, store_after_one_of_several_reads)
{
    auto x = Loaded(0, in.x);
    const auto flags = Gm<int32_t>(in.z);
    if (GetBlockIdx() < 2) {
        IBSet(flags, Ub<int32_t>(1), GetBlockIdx(), 0);
        return;
    }
    for (int other = 0; other < 2 - broken; ++other) {
        IBWait(flags, Ub<int32_t>(1), other, 0);
    }
    DataCopy(Gm(in.x), x, 8);  // cross-core: which core 1 may be reading
}

KERNEL_ON(2, sum_read_before_all_have_added)
{
    MEETS;
    auto x = Loaded(0, in.x);
    SetAtomicAdd<float>();
    DataCopy(Gm(in.z), x, 8);
    SetAtomicNone();
    broken ? PipeBarrier<PIPE_ALL>() : SyncAll();
    if (GetBlockIdx() == 1) {
        DataCopy(Ub(1), Gm(in.z), 8);  // cross-core: which core 0 may be writing
    }
}

KERNEL_ON(2, sum_that_only_its_clearer_waits_for)
{
    MEETS;
    auto x = Loaded(0, in.x);
    if (GetBlockIdx() == 0) {
        DataCopy(Gm(in.z), x, 8);
    }
    broken ? PipeBarrier<PIPE_ALL>() : SyncAll();
    SetAtomicAdd<float>();
    DataCopy(Gm(in.z), x, 8);  // cross-core: core 1 writes byte 0
    SetAtomicNone();
}

KERNEL_ON(2, atomic_stores_of_two_kinds)
{
    auto x = Loaded(0, in.x);
    broken && GetBlockIdx() == 1 ? SetAtomicMax<float>() : SetAtomicAdd<float>();
    DataCopy(Gm(in.z), x, 8);  // cross-core: do not commute
    SetAtomicNone();
}

KERNEL(atomic_store_of_half_an_element)
{
    auto x = Loaded<half>(0, in.x);
    SetAtomicAdd<float>();
    DataCopyPad(Gm<half>(in.z), x, DataCopyExtParams(1, broken ? 6 : 8, 0, 0, 0));  // alignment: splits an element of float
    SetAtomicNone();
}

KERNEL(atomic_type_that_the_chip_lacks)
{
    broken ? SetAtomicAdd<int8_t>() : SetAtomicAdd<int32_t>();  // unsupported on 3002: does not take int8_t
    SetAtomicNone();
}

KERNEL(atomic_stores_left_on)
{
    SetAtomicMax<float>();  // cross-core~ atomic stores still on
    if (!broken) {
        SetAtomicNone();
    }
}

KERNEL_ON(2, zeros_from_two_cores)
{
    DataCopy(Gm(in.z)[broken ? 0 : 8 * GetBlockIdx()], Loaded(0, in.x), 8);  // cross-core~ which core 0 may be writing
}

__global__ __vector__ void Idle() {}

KERNEL_ON(0, launch_of_no_blocks)
{
    Idle<<<broken ? 0 : 1, 0, nullptr>>>();  // block-count: is 0, not from 1 to 65535
}

KERNEL_ON(0, more_blocks_than_can_meet)
{
    const auto meet = [] { MEETS; SyncAll(); };  // block-count: only 48 run at once
    meet<<<48 + broken, 0, nullptr>>>();
}
