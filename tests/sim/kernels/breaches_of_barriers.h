// Kernels that misuse SyncAll. breaches.asc explains the comments.

KERNEL_ON(2, barrier_in_a_kernel_that_is_not_mixed)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_AIV_ONLY : KERNEL_TYPE_MIX_AIV_1_0);
    SyncAll();  // cross-core~ declare it __mix__(0, 1)
}

KERNEL_ON(2, barrier_for_cube_cores_that_are_not_there)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_MIX_AIV_1_0 : KERNEL_TYPE_MIX_AIC_1_2);
    SyncAll<false>();  // cross-core: with isAIVOnly = false it would hang
}

KERNEL_ON(2, barrier_that_leaves_out_the_cube_cores)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    if ASCEND_IS_AIV {
        DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    }
    broken ? SyncAll<true>() : SyncAll<false>();
    if ASCEND_IS_AIC {
        Gm(in.z).GetValue(0);  // cross-core: may be writing
    }
}

KERNEL_ON(0, more_mixed_blocks_than_can_meet)
{
    const auto meet = [] {
        KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
        SyncAll<false>();  // block-count: only 24 run at once
    };
    meet<<<24 + broken, 0, nullptr>>>();
}

KERNEL_ON(0, barrier_that_waits_for_nobody)
{
    const auto meet = [] { SyncAll(); };  // block-count on 3003: only 1 run at once
    meet<<<1 + broken, 0, nullptr>>>();
}

KERNEL(barrier_that_the_chip_lacks)
{
    TPipe pipe;
    broken ? SyncAll() : SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0));  // unsupported on 2002: only the form that takes workspaces
}

KERNEL(software_barrier_that_the_chip_lacks)
{
    broken ? SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0)) : PipeBarrier<PIPE_ALL>();  // unsupported on 3002: does not have it
}

KERNEL(flag_that_the_barrier_takes)
{
    MEETS;
    CrossCoreSetFlag<0, PIPE_V>(10 + broken);
    CrossCoreWaitFlag(10 + broken);
    SyncAll();  // event~ takes the flags 11 to 14
}

KERNEL_ON(3, store_a_barrier_too_late)
{
    MEETS;
    for (int turn = 0; turn < 3; ++turn) {
        DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);  // cross-core: may be reading
        SyncAll();
        if (turn == 1 && GetBlockIdx() == 2) {
            DataCopy(Ub(1), Gm(in.z), 8);
        }
        if (!broken) {
            SyncAll();
        }
    }
}

#if OPDSL_HAS_REGISTERS
constexpr SyncAllConfig kAfterLoads = {PIPE_MTE2, PIPE_MTE2}, kAfterStores = {PIPE_MTE3, PIPE_MTE2};
constexpr SyncAllConfig kBeforeStores = {PIPE_MTE3, PIPE_MTE3}, kAfterArithmetic = {PIPE_V, PIPE_ALL};

KERNEL_ON(2, barrier_after_the_wrong_pipe)
{
    MEETS;
    DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    broken ? SyncAll<true, kAfterLoads>() : SyncAll<true, kAfterStores>();
    DataCopy(Ub(1), Gm(in.z)[8 - 8 * GetBlockIdx()], 8);  // cross-core on 3510: may be writing
}

KERNEL_ON(2, barrier_before_the_wrong_pipe)
{
    MEETS;
    DataCopy(Gm(in.z)[8 * GetBlockIdx()], Loaded(0, in.x), 8);
    broken ? SyncAll<true, kBeforeStores>() : SyncAll<true, kAfterStores>();
    DataCopy(Ub(1), Gm(in.z)[8 - 8 * GetBlockIdx()], 8);  // cross-core on 3510: may be writing
}

KERNEL(barrier_on_a_pipe_that_has_none)
{
    MEETS;
    broken ? SyncAll<true, kAfterArithmetic>() : SyncAll();  // argument on 3510: its config takes
}
#endif

KERNEL_ON(2, software_barrier_without_a_pipe)
{
    TPipe pipe;
    if (broken) {
        pipe.Destroy();
    }
    SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0));  // pipe on 2002: from a TPipe
}

KERNEL(software_barrier_among_cube_cores)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_MIX_AIC_1_2 : KERNEL_TYPE_AIV_ONLY);
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0));  // cross-core: vector cores alone
}

KERNEL_ON(3, too_few_flags)
{
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z)[kBytes / 4 - (broken ? 8 : 24)], Ub<int32_t>(0));  // bounds on 2002: of the allocation of gmWorkspace
}

KERNEL_ON(3, too_little_room_for_the_flags)
{
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z), LocalTensor<int32_t>(TPosition::VECCALC, 0, broken ? 16 : 24));  // scratch on 2002: for each of 3 blocks
}

KERNEL_ON(2, data_left_where_the_flags_are_read)
{
    TPipe pipe;
    auto x = Loaded<int32_t>(0, in.x);
    SyncAll(Gm<int32_t>(in.y), broken ? x : Ub<int32_t>(1));
    DataCopy(Gm<int32_t>(in.z)[8 * GetBlockIdx()], x, 8);  // undefined on 2002~ the scratch buffer of SyncAll
}

KERNEL_ON(2, more_used_cores_than_blocks)
{
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0), 2 + broken);  // argument on 2002: usedCores is 3
}

KERNEL_ON(3, barrier_called_by_an_unused_core)
{
    TPipe pipe;
    if (broken || GetBlockIdx() < 2) {
        SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0), 2);  // argument on 2002: core 2 calls it
    }
}

KERNEL_ON(3, flags_shared_by_two_counts)
{
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(0));
    if (GetBlockIdx() < 2) {
        SyncAll(Gm<int32_t>(broken ? in.z : in.y), Ub<int32_t>(0), 2);  // argument on 2002: in the same gmWorkspace
    }
}

void ClearFlags(uint8_t* flags, int clearers)
{
    TPipe pipe;
    if (GetBlockIdx() < clearers) {
        Duplicate(Ub<int32_t>(1), 0, 24);
        Order<HardEvent::V_MTE3>();
        DataCopy(Gm<int32_t>(flags), Ub<int32_t>(1), 24);
    }
}

KERNEL_ON(0, flags_that_one_core_does_not_clear)
{
    const auto meet = [](uint8_t* flags, int clearers) {
        ClearFlags(flags, clearers);
        TPipe pipe;
        SyncAll(Gm<int32_t>(flags), Ub<int32_t>(0));  // cross-core on 2002: each of which clears them all
        SyncAll(Gm<int32_t>(flags), Ub<int32_t>(0));
    };
    meet<<<3, 0, nullptr>>>(Unwritten(96), 3 - broken);
}

KERNEL_ON(0, flags_left_by_the_last_launch)
{
    const auto meet = [](uint8_t* flags) {
        TPipe pipe;
        SyncAll(Gm<int32_t>(flags), Ub<int32_t>(0));  // cross-core on 2002: must be zeros
    };
    uint8_t* flags = Unwritten(64);
    for (int launch = 0; launch < 2; ++launch) {
        aclrtMemset(flags, 64, 0, launch == 1 && broken ? 32 : 64);
        meet<<<2, 0, nullptr>>>(flags);
    }
}

KERNEL_ON(2, data_stored_on_the_flags)
{
    TPipe pipe;
    SyncAll(Gm<int32_t>(in.z), Ub<int32_t>(1));  // cross-core on 2002: has overwritten gmWorkspace
    DataCopy(Gm(in.z)[8 * GetBlockIdx() + (broken ? 8 : 16)], Loaded(0, in.x), 8);
}
