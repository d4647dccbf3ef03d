// Kernels that misuse the cube's memories and calls. breaches.asc explains the comments.

constexpr IsResetLoad3dConfig kKeepsBoth{false, false};

inline LoadData3DParamsV2<half> Windows()
{
    LoadData3DParamsV2<half> windows;
    windows.l1H = windows.l1W = 8;
    windows.channelSize = 32;
    windows.mExtension = windows.kExtension = 16;
    return windows;
}

inline FixpipeParamsV220 Flagged(int unitFlag)
{
    FixpipeParamsV220 params = AsNd();
    params.unitFlag = unitFlag;
    return params;
}

KERNEL(cube_call_in_a_vector_kernel)
{
    KERNEL_TASK_TYPE_DEFAULT(broken ? KERNEL_TYPE_AIV_ONLY : KERNEL_TYPE_AIC_ONLY);
    DataCopy(L1(0), Gm<half>(in.x), 16);  // unsupported: the kernel has none
}

KERNEL(buffer_copy_in_a_cube_kernel)
{
    ON_CUBE;
    DataCopy(broken ? Ub<half>(0) : L1(0), Gm<half>(in.x), 16);  // unsupported: a cube core has no unified buffer
}

KERNEL(vector_call_on_l1)
{
    Duplicate(broken ? L1(0) : Ub<half>(0), half(1), 16);  // unsupported: lies in L1, and must lie in the unified buffer
}

KERNEL(tensor_past_l0c)
{
    ON_CUBE;
    LocalTensor<float>(TPosition::CO1, 64 * 1024, 16 * 1024 + broken);  // pipe: of L0C, of which a kernel may take 131072
}

KERNEL(queue_in_the_reserve_of_l1)
{
    ON_CUBE;
    TPipe pipe;
    TQue<TPosition::A1, 1> queue;
    pipe.InitBuffer(queue, 2, 256 * 1024 - (broken ? 0 : 128));  // pipe: there are 524032
}

KERNEL(l0a_from_a_pool_in_l1)
{
    ON_CUBE;
    TPipe pipe;
    TBufPool<TPosition::A1> pool;
    TBuf<TPosition::B1> near;
    TBuf<TPosition::A2> far;
    pipe.InitBufPool(pool, 1024);
    broken ? pool.InitBuffer(far, 512) : pool.InitBuffer(near, 512);  // pipe: L0A from a pool in L1
}

KERNEL(nz_strips_that_overlap)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), Nd2NzParams(1, 16, 32, 0, 32, broken ? 8 : 16, 1, 0));  // overlap: write byte 256 of dst twice
}

KERNEL(nz_without_a_row_stride)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), Nd2NzParams(1, 16, 32, 0, 32, 16, !broken, 0));  // copy-params: dstNzNStride is 0
}

KERNEL(nz_matrices_off_a_block)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), Nd2NzParams(2, 1, 16, 16, 16, 1, 1, broken ? 24 : 32));  // fractal: dstNzMatrixStride is 24
}

KERNEL(nz_of_no_rows)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), Nd2NzParams(1, !broken, 16, 0, 16, 1, 1, 0));  // empty~ nValue is 0
}

KERNEL(small_strips_of_five_channels)
{
    ON_CUBE;
    DataCopy<half, true>(L1(0), Gm<half>(in.x), Nd2NzParams(1, 8, 4 + broken, 0, 8, 1, 1, 0));  // copy-params on 3510: dValue is 5
}

KERNEL(l1_to_global_on_3510)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), 16);
    PipeBarrier<PIPE_ALL>();
    if (broken) {
        DataCopy(Gm<half>(in.z), L1(0), 16);  // unsupported on 3510: from L1 to global memory
    }
}

KERNEL(padded_copy_to_l1_on_2201)
{
    ON_CUBE;
    if (broken) {
        DataCopyPad(L1(0), Gm<half>(in.x), DataCopyExtParams(1, 6, 0, 0, 0), {});  // unsupported: must lie in the unified buffer
    }
}

KERNEL(fill_of_l0_on_3510)
{
    ON_CUBE;
    Fill(broken ? L0a() : L1(0), {1, 1, 0, 0});  // unsupported on 3510: must lie in L1
}

KERNEL(fill_under_a_copy)
{
    ON_CUBE;
    Fill(L1(0), {1, 16, 0, 0});
    if (!broken) {
        PipeBarrier<PIPE_MTE2>();
    }
    DataCopy(L1(0), Gm<half>(in.x), 16);  // copy-order: which Fill at
}

KERNEL(load_before_l1_is_full)
{
    ON_CUBE;
    DataCopy(L1(0), Gm<half>(in.x), 256);
    if (!broken) {
        Order<HardEvent::MTE2_MTE1>();
    }
    LoadData(L0a(), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // sync: HardEvent::MTE2_MTE1
}

KERNEL(copy_over_l1_in_use)
{
    ON_CUBE;
    LoadData(L0a(), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));
    if (!broken) {
        Order<HardEvent::MTE1_MTE2>();
    }
    DataCopy(L1(0), Gm<half>(in.x), 256);  // sync: HardEvent::MTE1_MTE2
}

KERNEL(load_off_a_fractal)
{
    ON_CUBE;
    LoadData(L0a()[broken ? 16 : 256], L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // alignment: byte 32 of L0A, which is not a multiple of 512
}

KERNEL(load_past_its_tensor)
{
    ON_CUBE;
    LoadData(At<half>(TPosition::A2, 0, broken ? 480 : 512), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // bounds~ it needs 512 bytes of dst
}

KERNEL(load_past_l0b)
{
    ON_CUBE;
    LoadData(At<half>(TPosition::B2, 63 * 1024, 1024), L1(0), LoadData2DParams(0, 2 + broken, 1, 0, 0, false, 0));  // bounds: it needs 1536 bytes of dst
}

KERNEL(load_below_its_source)
{
    ON_CUBE;
    LoadData(L1(0), Gm<half>(in.x), LoadData2DParams(!broken, 2, 1, 0, 0, false, 1));  // bounds: it reads bytes -512
}

KERNEL(transposed_load_of_floats)
{
    ON_CUBE;
    LoadData(L0a<float>(), L1<float>(0), LoadData2DParams(0, 1, 1, 0, 0, broken, 0));  // unsupported: use LoadDataWithTranspose
}

KERNEL(transposed_load_from_global)
{
    ON_CUBE;
    LoadData(L0a(), Gm<half>(in.x), LoadData2DParams(0, 1, 1, 0, 0, broken, 0));  // unsupported: cannot transpose
}

KERNEL(global_to_l0_on_3510)
{
    ON_CUBE;
    LoadData(broken ? L0a() : L1(0), Gm<half>(in.x), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // unsupported on 3510: must lie in L1
}

KERNEL(load_with_a_gap_on_3510)
{
    ON_CUBE;
    LoadData(L0b(), L1(0), LoadData2DParams(0, 2, 1, 0, broken, false, 0));  // unsupported on 3510~ disagree on dstGap
}

KERNEL(second_form_of_load_on_2201)
{
    ON_CUBE;
    if (broken) {
        LoadData(L0a(), L1(0), LoadData2DParamsV2(0, 0, 1, 1, 1, 1, false, 0));  // unsupported: with LoadData2DParamsV2
    }
}

KERNEL(half_a_square_of_bytes)
{
    ON_CUBE;
    LoadData(L0b<int8_t>(), L1<int8_t>(0), LoadData2DParamsV2(0, 0, 2 - broken, 1, 2, 2, true, 0));  // fractal on 3510: mStep is 1
}

KERNEL(half_a_square_of_floats)
{
    ON_CUBE;
    LoadData(L0b<float>(), L1<float>(0), LoadData2DParamsV2(0, 0, 1, 2 - broken, 1, 1, true, 0));  // fractal on 3510: kStep is 1
}

KERNEL(squares_that_overlap)
{
    ON_CUBE;
    LoadDataWithTranspose(L0b<int8_t>(), L1<int8_t>(0), {0, 2, 1, uint16_t(!broken), 0});  // overlap: write byte 512 of dst twice
}

KERNEL(squares_to_l0a_on_3510)
{
    ON_CUBE;
    LoadDataWithTranspose(broken ? L0a() : L0b(), L1(0), {0, 1, 1, 0, 0});  // unsupported on 3510: must lie in L0B
}

KERNEL(windows_of_odd_channels)
{
    ON_CUBE;
    auto windows = Windows();
    windows.channelSize = broken ? 22 : 20;
    LoadData(L0a(), L1(0), windows);  // fractal: channelSize is 22
}

KERNEL(windows_from_within_a_fractal)
{
    ON_CUBE;
    auto windows = Windows();
    windows.kStartPt = broken ? 8 : 16;
    LoadData(L0a(), L1(0), windows);  // fractal: kStartPt is 8
}

KERNEL(windows_that_end_within_a_fractal)
{
    ON_CUBE;
    auto windows = Windows();
    windows.mExtension = broken ? 20 : 32;
    LoadData(L0a(), L1(0), windows);  // fractal: mExtension is 20
}

KERNEL(filter_wider_than_its_map)
{
    ON_CUBE;
    auto windows = Windows();
    windows.filterW = 8 + broken;
    LoadData(L0a(), L1(0), windows);  // argument: larger than the padded feature map
}

KERNEL(windows_of_no_map)
{
    ON_CUBE;
    auto windows = Windows();
    if (!broken) {
        SetFmatrix(8, 8, windows.padList, FmatrixMode::FMATRIX_LEFT);
    }
    LoadData<half, kKeepsBoth>(L0a(), L1(0), windows);  // protocol: it needs SetFmatrix
}

KERNEL(windows_with_no_padding_value)
{
    ON_CUBE;
    auto windows = Windows();
    windows.padList[0] = 1;
    SetFmatrix(8, 8, windows.padList, FmatrixMode::FMATRIX_LEFT);
    if (!broken) {
        SetLoadDataPaddingValue(half(0));
    }
    LoadData<half, kKeepsBoth>(L0a(), L1(0), windows);  // protocol: call SetLoadDataPaddingValue
}

KERNEL(windows_with_no_stride)
{
    ON_CUBE;
    auto windows = Windows();
    if (!broken) {
        SetLoadDataRepeatWithStride({0, 1, 0, 1});
    }
    LoadDataWithStride(L0a(), L1(0), windows);  // protocol on 3510: it needs SetLoadDataRepeatWithStride
}

KERNEL(repeats_in_no_direction)
{
    ON_CUBE;
    SetLoadDataRepeat({0, 1, uint8_t(1 + broken)});  // argument: repeatMode is 2
}

KERNEL(boundary_too_low)
{
    ON_CUBE;
    SetLoadDataBoundary(broken ? 512 : 1024);  // argument: a boundary is 512
}

KERNEL(bias_of_half_a_burst)
{
    ON_CUBE;
    DataCopy(BiasTable(), L1<float>(0), DataCopyParams(1, 2 - broken, 0, 0));  // copy-params on 3510: must be even
}

KERNEL(bias_past_its_table)
{
    ON_CUBE;
    DataCopy(BiasTable(), L1<float>(0), broken ? 272 : 256);  // bounds: it needs 1088 bytes of dst
}

KERNEL(words_off_their_alignment)
{
    ON_CUBE;
    DataCopy(At<uint64_t>(TPosition::C2PIPE2GM, broken ? 64 : 128, 128), L1<uint64_t>(0), 16);  // alignment: not a multiple of 128
}

KERNEL(product_before_its_load)
{
    ON_CUBE;
    Operands(in);
    LoadData(L0b(), L1(1), LoadData2DParams(0, 1, 1, 0, 0, false, 0));
    if (!broken) {
        Order<HardEvent::MTE1_M>();
    }
    Mmad(L0c(), L0a(), L0b(), Fresh());  // sync: HardEvent::MTE1_M
}

KERNEL(load_over_an_operand_in_use)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    if (!broken) {
        Order<HardEvent::M_MTE1>();
    }
    LoadData(L0a(), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // sync: HardEvent::M_MTE1
}

KERNEL(small_products_without_a_barrier)
{
    ON_CUBE;
    const int m = broken ? 144 : 160;
    Operands(in, m, 16, 16);
    Mmad(L0c(), L0a(), L0b(), Fresh(m, 16, 16));
    Mmad(L0c(), L0a(), L0b(), Added(m, 16, 16));  // copy-order~ PipeBarrier<PIPE_M>
}

KERNEL(product_with_swapped_operands)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), broken ? L0b() : L0a(), L0b(), Fresh());  // unsupported: fm lies in L0B
}

KERNEL(product_off_a_fractal_of_l0c)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c()[broken ? 128 : 256], L0a(), L0b(), Fresh());  // alignment: not a multiple of 1024
}

KERNEL(product_too_deep)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c(), L0a(), L0b(), Fresh(1, 1, 4096));  // argument: is 4096
    }
}

KERNEL(product_of_mixed_types)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c(), L0a(), L0b<bfloat16_t>(), Fresh());  // unsupported: half and bfloat16_t
    }
}

KERNEL(product_of_int4_on_3510)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c<int32_t>(), L0a<int4b_t>(), L0b<int4b_t>(), Fresh());  // unsupported on 3510: int4b_t and int4b_t
    }
}

KERNEL(bias_that_is_ignored)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), BiasTable(), broken ? Fresh() : Added());  // argument~ starts from 0
}

KERNEL(scaled_product_of_half_a_group)
{
    ON_CUBE;
    MmadMx(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(16, 16, broken ? 32 : 64));  // fractal on 3510: k is 32
}

KERNEL(scaled_product_off_its_scales)
{
    ON_CUBE;
    MmadMx(L0c(), L0a<fp8_e5m2_t>()[broken ? 512 : 1024], L0b<fp8_e5m2_t>(), Fresh(16, 16, 64));  // alignment on 3510: not a multiple of 1024
}

KERNEL(scaled_product_without_scales)
{
    ON_CUBE;
    Operands<fp8_e5m2_t>(in, 32, 32, 64);
    broken ? MmadMx(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(32, 32, 64)) : Mmad(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(32, 32, 64));
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd());  // undefined on 3510~ element 0 of the 1024
}

KERNEL(sparse_product_of_one_row)
{
    ON_CUBE;
    MmadWithSparse(L0c<int32_t>(), L0a<int8_t>(), L0b<int8_t>(), Fresh(2 - broken, 16, 64));  // unsupported: as a vector
}

KERNEL(sums_added_to_nothing)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), broken ? Added() : Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd());  // undefined~ unwritten memory
}

KERNEL(product_over_rows_that_were_not_copied)
{
    ON_CUBE;
    Operands(in, 20);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(20 + broken));  // undefined~ element 640 of the 672
}

KERNEL(product_over_columns_that_were_not_copied)
{
    ON_CUBE;
    Operands(in, 32, 20);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(32, 20 + broken));  // undefined~ element 20 of the 672
}

KERNEL(sums_beyond_n)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 30));
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(32, 30 + broken));  // undefined~ beyond m and n of Mmad
}

KERNEL(result_before_its_product)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    if (!broken) {
        Order<HardEvent::M_FIX>();
    }
    Fixpipe(Gm(in.z), L0c(), AsNd());  // sync: HardEvent::M_FIX
}

KERNEL(product_over_a_result_in_use)
{
    ON_CUBE;
    Sums(in);
    Fixpipe(Gm(in.z), L0c(), AsNd());
    if (!broken) {
        Order<HardEvent::FIX_M>();
    }
    Mmad(L0c(), L0a(), L0b(), Fresh());  // sync: HardEvent::FIX_M
}

KERNEL(unit_flag_that_is_never_set)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, broken ? 2 : 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(3));  // unit-flag: no Mmad with unitFlag = 3
}

KERNEL(unit_flag_that_is_never_cleared)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(broken ? 2 : 3));
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 2));  // unit-flag: no Fixpipe with unitFlag = 3
}

KERNEL(unit_flag_on_one_side)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(broken ? 0 : 3));  // sync: HardEvent::M_FIX
}

KERNEL(unit_flag_left_set)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));  // unit-flag~ still set
    if (!broken) {
        SetFixPipeConfig(L0c(), true);
    }
}

KERNEL(narrowing_without_a_mode)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? NoQuant : F322F16;
    Fixpipe(Gm<half>(in.z), L0c(), params);  // argument: does not take float to half
}

KERNEL(mode_of_3510_on_2201)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? QF322F16_PRE : F322F16;
    Fixpipe(Gm<half>(in.z), L0c(), params);  // unsupported: does not have this quantPre
}

KERNEL(mode_by_columns_without_words)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? VQF322B8_PRE : QF322B8_PRE;
    Fixpipe(Gm<uint8_t>(in.z), L0c(), params);  // argument: needs cbufWorkspace
}

KERNEL(words_before_their_copy)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = VQF322B8_PRE;
    DataCopy(L1<uint64_t>(2), Gm<uint64_t>(in.x), 32);
    if (!broken) {
        Order<HardEvent::MTE2_FIX>();
    }
    Fixpipe(Gm<uint8_t>(in.z), L0c(), L1<uint64_t>(2), params);  // sync: HardEvent::MTE2_FIX
}

KERNEL(rows_that_overlap)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.dstStride -= broken;
    Fixpipe(Gm(in.z), L0c(), params);  // overlap: write byte 124 of dst twice
}

KERNEL(nz_result_of_half_a_strip)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.nSize = broken ? 8 : 16;
    Fixpipe<float, float, CFG_NZ>(Gm(in.z), L0c(), params);  // fractal: nSize is 8
}

KERNEL(nz_result_off_a_block)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.nSize = 16;
    Fixpipe<float, float, CFG_NZ>(Gm(in.z)[broken ? 4 : 8], L0c(), params);  // alignment: NZ needs a multiple of 32
}

KERNEL(channel_split_of_rows)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.isChannelSplit = broken;
    Fixpipe(Gm(in.z), L0c(), params);  // argument: a channel split
}

KERNEL(rows_to_l1_on_2201)
{
    ON_CUBE;
    Sums(in);
    if (broken) {
        Fixpipe(L1<float>(2), L0c(), AsNd());  // unsupported: only as NZ
    }
}

KERNEL(copy_of_sums_without_its_setting)
{
    ON_CUBE;
    Sums(in);
    if (!broken) {
        SetFixpipeNz2ndFlag(1, 0, 0);
    }
    DataCopy(Gm(in.z), L0c(), DataCopyCO12DstParams(32, 32, 32, 32, NoQuant, 0, false, true));  // protocol: needs SetFixpipeNz2ndFlag
}

KERNEL(copy_of_sums_without_its_word)
{
    ON_CUBE;
    Sums(in);
    if (!broken) {
        SetFixpipePreQuantFlag(0);
    }
    DataCopy(Gm<uint8_t>(in.z), L0c(), DataCopyCO12DstParams(32, 32, 32, 32, QF322B8_PRE, 0, false, false));  // protocol: needs SetFixpipePreQuantFlag
}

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
