// Kernels that misuse the paths between a cube core and its vector cores. breaches.asc explains the comments.

KERNEL(signal_on_the_wrong_pipe)
{
    MIXED;
    if ASCEND_IS_AIC {
        Sums(in);
        Fixpipe(Gm(in.z), L0c(), AsNd());
        broken ? CrossCoreSetFlag<2, PIPE_M>(0) : CrossCoreSetFlag<2, PIPE_FIX>(0);
    } else {
        CrossCoreWaitFlag(0);
        DataCopy(Ub(0), Gm(in.z), 8);  // cross-core: which cube core 0 may be writing with Fixpipe
    }
}

KERNEL(buffer_read_before_the_sums_are_in)
{
    MIXED;
    if ASCEND_IS_AIC {
        Sums(in);
        Fixpipe<float, float, kToBuffer>(Ub(0), L0c(), AsNd());
        broken ? CrossCoreSetFlag<2, PIPE_M>(0) : CrossCoreSetFlag<2, PIPE_FIX>(0);
    } else {
        CrossCoreWaitFlag(0);
        Abs(Ub(1), Ub(0), 8);  // cross-core on 3510: which cube core 0 may be writing with Fixpipe
    }
}

KERNEL(sums_over_a_buffer_in_use)
{
    MIXED;
    if ASCEND_IS_AIC {
        Sums(in);
        broken ? CrossCoreWaitFlag<2, PIPE_MTE2>(0) : CrossCoreWaitFlag<2, PIPE_FIX>(0);
        Fixpipe<float, float, kToBuffer>(Ub(0), L0c(), AsNd());  // cross-core on 3510: which vector core 0 may be reading with Abs
    } else {
        Abs(Ub(1), Ub(0), 8);
        CrossCoreSetFlag<2, PIPE_V>(0);
    }
}

KERNEL(l1_read_before_the_vector_cores_have_filled_it)
{
    MIXED;
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(0);
        LoadData(L0a(), L1(1), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // cross-core on 3510: which vector core 1 may be writing
    } else {
        DataCopy(L1(GetSubBlockIdx()), Loaded<half>(0, in.x), 256);
        broken ? CrossCoreSetFlag<2, PIPE_V>(0) : CrossCoreSetFlag<2, PIPE_MTE3>(0);
    }
}

KERNEL(vector_cores_that_fill_the_same_part_of_l1)
{
    MIXED;
    if ASCEND_IS_AIV {
        Duplicate(Ub(0), float(GetSubBlockIdx()), 8);
        PipeBarrier<PIPE_ALL>();
        DataCopy(L1<float>(broken ? 0 : GetSubBlockIdx()), Ub(0), 8);  // cross-core on 3510: which vector core 0 may be writing
    }
}

KERNEL(buffer_to_l1_on_2201)
{
    MIXED;
    if (broken) {
        DataCopy(L1(0), Ub<half>(0), 16);  // unsupported: only by way of Matmul's server
    }
}

KERNEL(l1_to_a_vector_core_that_is_not_there)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_MIX_AIC_1_1 : KERNEL_TYPE_MIX_AIC_1_2);
    DataCopyL1ToUB<half, 1>(Ub<half>(0), L1(0), 16);  // cross-core on 3510: vector core 1 of its block, which has 1
}

KERNEL(sums_to_the_buffer_without_its_config)
{
    MIXED;
    Sums(in);
    if (broken) {
        Fixpipe(Ub(0), L0c(), AsNd());  // argument on 3510: isToUB in its config is false
    }
}

KERNEL(odd_rows_for_two_vector_cores)
{
    MIXED;
    Sums(in);
    FixpipeParamsArch3510<> params(32, 32 - broken, 32, 32);
    params.dualDstCtl = 1;
    Fixpipe<float, float, kToBuffer>(Ub(0), L0c(), params);  // fractal on 3510: mSize is 31
}
