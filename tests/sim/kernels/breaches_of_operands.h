// Kernels that give a call operands which it cannot take. breaches.asc explains the comments.

KERNEL(operand_inside_a_block)
{
    auto x = Loaded(0, in.x);
    Abs(Ub(1), x[broken ? 4 : 8], 8);  // alignment: src starts at byte 16
}

KERNEL(result_and_index_inside_a_pair)
{
    auto x = Loaded(0, in.x);
    WholeReduceMax(Ub(1)[broken ? 1 : 2], x, 64, 1, 1, 1, 8);  // alignment: not a multiple of 8
}

KERNEL(ragged_copy)
{
    DataCopy(Ub(0), Gm(in.x), broken ? 13 : 16);  // whole-blocks~ only 8 of these 13
}

KERNEL(load_past_the_allocation)
{
    DataCopy(Ub(0), Gm(in.x)[kBytes / 4 - 64], broken ? 128 : 64);  // bounds: which has 32768
}

KERNEL(store_past_the_declared_size)
{
    GlobalTensor<float> z;
    z.SetGlobalBuffer((float*)in.z, 64);
    DataCopy(z[broken ? 60 : 56], Loaded(0, in.x), 8);  // bounds~ SetGlobalBuffer gave 256
}

KERNEL(tensor_without_a_buffer)
{
    DataCopy(Ub(0), broken ? GlobalTensor<float>() : Gm(in.x), 8);  // bounds: has no SetGlobalBuffer
}

KERNEL(count_past_the_local_tensor)
{
    LocalTensor<float> small(TPosition::VECCALC, 0, 16);
    Duplicate(small, 1.0f, broken ? 17 : 16);  // bounds: 68 bytes of dst, which has 64
}

KERNEL(too_many_bursts)
{
    const DataCopyParams params(broken ? 4096 : 4095, 1, 0, 0);
    LocalTensor<float> large(TPosition::VECCALC, 0, 4096 * 8);
    Duplicate(large, 0.0f, 4096 * 8);
    PipeBarrier<PIPE_V>();
    DataCopy(large, large, params);  // copy-params: blockCount is 4096
}

KERNEL(burst_of_half_an_element)
{
    DataCopyPad(Gm(in.z), Loaded(0, in.x), DataCopyExtParams(1, broken ? 6 : 8, 0, 0, 0));  // copy-pad-params: 6 is not a whole number of float
}

KERNEL(too_many_padded_bursts)
{
    LocalTensor<uint8_t> large(TPosition::VECCALC, 0, 4096 * 32);
    DataCopyPad(large, Gm<uint8_t>(in.x), DataCopyExtParams(broken ? 4096 : 4095, 1, 0, 0, 0), {});  // copy-pad-params: blockCount is 4096
}

KERNEL(padding_longer_than_a_block)
{
    DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 4, 0, 0, 0), {true, 0, uint8_t(broken ? 9 : 8), 0});  // padding: is 36
}

KERNEL(wide_padding_that_is_not_zero)
{
    DataCopyPad(Ub<int64_t>(0), Gm<int64_t>(in.x), DataCopyExtParams(1, 8, 0, 0, 0), {true, 0, 3, broken});  // padding: only be padded with 0
}

KERNEL(fill_without_a_padding_count)
{
    DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 12, 0, 0, 0), {true, 0, uint8_t(!broken), 0});
    Order<HardEvent::MTE2_MTE3>();
    DataCopy(Gm(in.z), Ub(0), 8);  // undefined~ element 3 of the 8 that it stores is undefined; it comes from the padding of DataCopyPad
}

KERNEL(repeats_that_wrap)
{
    Duplicate(Ub(0), 1.0f, 8, broken ? 256 : 255, 1, 1);  // repeat: repeatTime is 256
}

KERNEL(blocks_on_top_of_each_other)
{
    Duplicate(Ub(0), 1.0f, 64, 1, broken ? 0 : 1, 8);  // repeat: block stride of 0
}

KERNEL(mask_longer_than_a_repeat)
{
    Duplicate(Ub(0), 1.0f, broken ? 65 : 64, 1, 1, 8);  // mask: the mask is 65, not from 0 to 64
}

KERNEL(mask_by_the_narrower_type)
{
    Cast(Ub(1), Loaded<half>(0, in.x), RoundMode::CAST_NONE, broken ? 128 : 64, 1, {1, 1, 8, 4});  // mask: not from 0 to 64
}

KERNEL(mask_bits_beyond_a_repeat)
{
    uint64_t mask[2] = {5, broken};
    Duplicate(Ub(0), 1.0f, mask, 1, 1, 8);  // mask: beyond the 64 lanes
}

KERNEL(empty_tile)
{
    Duplicate(Ub(0), 1.0f, broken ? 0 : 1);  // empty~ count is 0
}

KERNEL(empty_tile_where_it_is_no_skip)
{
    Duplicate(Ub(0), 1.0f, 64, broken ? 0 : 1, 1, 8);  // empty on 3510: repeatTime is 0
}

KERNEL(shifted_in_place)
{
    auto x = Loaded(0, in.x);
    Abs(x[broken ? 8 : 0], x, 64);  // overlap: without being the same
}

KERNEL(later_repeat_reads_a_result)
{
    auto x = Loaded(0, in.x);
    Abs(x[broken ? 64 : 0], x[broken ? 0 : 64], 128);  // overlap: repeat 1 reads in src what repeat 0 wrote
}

KERNEL(accumulating_through_the_first_source)
{
    auto x = Loaded(0, in.x), sum = Loaded(1, in.y);
    Add(sum, broken ? sum : x, broken ? x : sum, 64, 4, {1, 1, 1, 0, uint8_t(broken ? 0 : 8), uint8_t(broken ? 8 : 0)});  // overlap: reads in src0
}

KERNEL(widening_in_place)
{
    auto x = Loaded<half>(0, in.x);
    Cast(Ub(broken ? 0 : 1), x, RoundMode::CAST_NONE, 64);  // overlap: dst overlaps src
}

KERNEL(broadcast_in_place)
{
    Brcb(Ub(broken ? 0 : 1), Loaded(0, in.x), 1, {1, 8});  // overlap: dst overlaps src
}

KERNEL(scratch_on_an_operand)
{
    Erf(Ub(1), Loaded(0, in.x), Ub<uint8_t>(broken ? 1 : 2), 64);  // overlap: the scratch space overlaps dst
}

KERNEL(compare_part_of_a_repeat)
{
    CompareScalar(Ub<uint8_t>(1), Loaded(0, in.x), 0.0f, CMPMODE::LT, broken ? 32 : 64);  // compare: not a multiple of 256 bytes
}

KERNEL(no_room_left_for_the_stack)
{
    TPipe pipe;
    TBuf<> all;
    pipe.InitBuffer(all, 184 * 1024 - (broken ? 736 : 768));
    Erf(all.Get<float>()[64], all.Get<float>(), 64);  // scratch: needs 768 bytes of scratch space, and the last InitBuffer leaves 736
}

KERNEL(small_scratch_for_a_maximum)
{
    LocalTensor<float> scratch(TPosition::VECCALC, 2 * kBytes, broken ? 8 : 16);
    ReduceMax(Ub(1), Loaded(0, in.x), scratch, 5 * 64);  // scratch: needs 64 bytes
}

KERNEL(pair_that_no_chip_has)
{
    Cast(Ub<int8_t>(1), Loaded<half>(0, in.x), RoundMode::CAST_RINT, 32);
    if (broken) {
        Cast(Ub<int8_t>(2), Ub(0), RoundMode::CAST_RINT, 32);  // cast: cannot convert float to int8_t
    }
}

KERNEL(mode_that_the_pair_lacks)
{
    Cast(Ub<bfloat16_t>(1), Loaded(0, in.x), broken ? RoundMode::CAST_NONE : RoundMode::CAST_RINT, 16);  // cast: with CAST_NONE
}

KERNEL(mode_that_the_chip_lacks)
{
    Cast(Ub<half>(1), Loaded(0, in.x), broken ? RoundMode::CAST_RINT : RoundMode::CAST_NONE, 16);  // cast on 2002: float to half with CAST_RINT
}

KERNEL(dequantising_without_a_scale)
{
    if (!broken) {
        SetDeqScale(half(1));
    }
    Cast(Ub<half>(1), Loaded<int32_t>(0, in.x), RoundMode::CAST_NONE, 16);  // cast: SetDeqScale must come first
}

KERNEL(type_that_the_call_lacks)
{
    Abs(Ub<half>(1), Loaded<half>(0, in.x), 16);
    if (broken) {
        Add(Ub<bfloat16_t>(2), Ub<bfloat16_t>(0), Ub<bfloat16_t>(0), 16);  // unsupported: does not take bfloat16_t on 2201
    }
}

KERNEL(copy_that_the_chip_lacks)
{
    DataCopy(Ub(1), Gm(in.x), 8);
    if (broken) {
        DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 4, 0, 0, 0), {});  // unsupported on 2002: DataCopyPad: architecture 2002
    }
}

KERNEL(function_that_the_chip_lacks)
{
    Floor(Ub(1), Loaded(0, in.x), 64);
    if (broken) {
        Tanh(Ub(2), Ub(0), Ub<uint8_t>(3), 64);  // unsupported on 3002: Tanh: architecture 3002
    }
}

KERNEL(reduction_order_that_the_chip_lacks)
{
    const auto order = broken ? ReduceOrder::ORDER_ONLY_VALUE : ReduceOrder::ORDER_VALUE_INDEX;
    WholeReduceMax(Ub(1), Loaded(0, in.x), 64, 1, 1, 1, 8, order);  // unsupported on 2002: ReduceOrder
}

KERNEL(padding_lanes_that_are_stored)
{
    DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 20, 0, 0, 0), {});
    PipeBarrier<PIPE_ALL>();
    Exp(Ub(1), Ub(0), 64);
    PipeBarrier<PIPE_V>();
    Cast(Ub<half>(2), Ub(1), RoundMode::CAST_NONE, 64);
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(Gm<half>(in.z), Ub<half>(2), DataCopyExtParams(1, broken ? 12 : 10, 0, 0, 0));  // undefined~ element 5 of the 6
}

KERNEL(padding_lanes_in_a_sum)
{
    DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 20, 0, 0, 0), {});
    PipeBarrier<PIPE_ALL>();
    ReduceSum(Ub(1), Ub(0), Ub(2), broken ? 8 : 5);
    PipeBarrier<PIPE_ALL>();
    Ub(1).GetValue(0);  // undefined~ the padding of DataCopyPad
}

KERNEL(padding_lanes_that_choose)
{
    DataCopyPad(Ub(0), Gm(in.x), DataCopyExtParams(1, 20, 0, 0, 0), {});
    auto y = Loaded(1, in.y);
    CompareScalar(Ub<uint8_t>(2), Ub(0), 0.0f, CMPMODE::GT, 64);
    PipeBarrier<PIPE_V>();
    Not(Ub<uint16_t>(2), Ub<uint16_t>(2), 4);
    PipeBarrier<PIPE_V>();
    Select(y, Ub<uint8_t>(2), y, 1.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64);
    PipeBarrier<PIPE_ALL>();
    y.GetValue(broken ? 5 : 4);  // undefined~ it reads is undefined
}

KERNEL(scratch_that_is_read_afterwards)
{
    auto scratch = Loaded<uint8_t>(2, in.y);
    Tanh(Ub(1), Loaded(0, in.x), scratch, 64);
    PipeBarrier<PIPE_ALL>();
    DataCopy(Gm(in.z), Ub(broken ? 2 : 1), 64);  // undefined~ the scratch buffer of Tanh
}

KERNEL(failed_assertion)
{
    ASCENDC_ASSERT(in.n == 0, {});  // trap: `in.n == 0` is false
}

KERNEL(trap)
{
    if (broken) {
        Trap();  // trap: stopped itself
    }
}

KERNEL(scalar_with_the_mode_for_tensors)
{
    const auto mode = broken ? SELMODE::VSEL_TENSOR_TENSOR_MODE : SELMODE::VSEL_TENSOR_SCALAR_MODE;
    Select(Ub(2), Loaded<uint8_t>(1, in.y), Loaded(0, in.x), 0.0f, mode, 64);  // argument: goes with a scalar
}

KERNEL(gather_of_256_repeats)
{
    constexpr uint32_t kCount = 256 * 64;
    LocalTensor<uint32_t> offsets(TPosition::VECCALC, kBytes, kCount);
    LocalTensor<float> picked(TPosition::VECCALC, 3 * kBytes, kCount);
    Duplicate(offsets, 0u, kCount);
    auto x = Loaded(0, in.x);
    Gather(picked, x, offsets, 0, broken ? kCount : kCount - 1);  // repeat: whole repeats is 256
}

KERNEL(index_beyond_a_float)
{
    CreateVecIndex(Ub<int32_t>(0), broken ? 1 << 24 : (1 << 24) - 8, 64);  // argument~ within 2^24
}

KERNEL(undefined_bytes_of_floats)
{
    Duplicate(Ub(0), 1.0f, broken ? 5 : 8);
    Order<HardEvent::V_MTE3>();
    DataCopy(Gm<uint8_t>(in.z), Ub<uint8_t>(0), 32);  // undefined~ byte 20 of the 32
}

KERNEL(gather_of_halves_from_too_far)
{
    const LocalTensor<half> wide(TPosition::VECCALC, kBytes, 80 * 1024);
    Duplicate(Ub<uint32_t>(0), (1U << 17) - (broken ? 0 : 2), 16);
    Gather(Ub<half>(0)[1024], wide, Ub<uint32_t>(0), 0, 16);  // argument on 3510: not from 0 to 131071
}

void StoreHalves(const Arguments& in)
{
    PipeBarrier<PIPE_ALL>();
    DataCopy(Gm<half>(in.z), Ub<half>(0), 16);
}

// Both modes give the same, once the twin has limited its results.
KERNEL(overflow_that_reaches_the_results)
{
    Duplicate(Ub<half>(0), half(20), 16);
    PipeBarrier<PIPE_V>();
    Exp(Ub<half>(0), Ub<half>(0), 16);  // saturation~ the kernel's results depend on that mode
    PipeBarrier<PIPE_V>();
    if (!broken) {
        Mins(Ub<half>(0), Ub<half>(0), half(5), 16);
    }
    StoreHalves(in);
}

KERNEL(overflow_after_the_mode_is_put_back)
{
    const int64_t inherited = GetCtrlSpr<48, 48>();
    SetSaturationFlag<SaturationMode::FLOAT>(false);
    Duplicate(Ub(1), 1e6f, 16);
    PipeBarrier<PIPE_V>();
    SetCtrlSpr<48, 48>(broken ? inherited : 1);
    Cast(Ub<half>(0), Ub(1), RoundMode::CAST_RINT, 16);  // saturation~ in a mode that the kernel has not set
    SetCtrlSpr<48, 48>(inherited);
    StoreHalves(in);
}

KERNEL(mode_that_is_left_to_the_next_kernel)
{
    SetCtrlSpr<48, 48>(1);  // saturation on 3510~ the next kernel inherits that
    if (!broken) {
        ResetCtrlSpr<48, 48>();
    }
}
