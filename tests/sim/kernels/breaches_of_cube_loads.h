// Kernels that misuse the cube's memories, and the copies and loads that fill them. breaches.asc explains the comments.

constexpr IsResetLoad3dConfig kKeepsBoth{false, false};

inline LoadData3DParamsV2<half> Windows()
{
    LoadData3DParamsV2<half> windows;
    windows.l1H = windows.l1W = 8;
    windows.channelSize = 32;
    windows.mExtension = windows.kExtension = 16;
    return windows;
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
    At<half>(TPosition::A2, broken ? 480 : 512, 512);
    LoadData(At<half>(TPosition::A2, 0, 480), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // bounds~ it needs 512 bytes of dst
}

KERNEL(copy_of_padding_from_past_an_allocation)
{
    ON_CUBE;
    const auto matrix = Gm<half>(in.x)[kBytes / 2 - (broken ? 20 : 32) * 32];
    DataCopy(L1(0), matrix, Nd2NzParams(1, 32, 32, 0, 32, 32, 1, 0));  // bounds~ of the allocation of src
    PipeBarrier<PIPE_ALL>();
    DataCopy(Gm<half>(in.z), L1(0)[31 * 16], 16);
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
