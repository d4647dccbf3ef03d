// Kernels that misuse gathers, transposes and sorting. breaches.asc explains the comments.

LocalTensor<uint32_t> Offsets(uint32_t each)
{
    Duplicate(Ub<uint32_t>(2), each, 64);
    PipeBarrier<PIPE_ALL>();
    return Ub<uint32_t>(2);
}

KERNEL(gather_onto_its_source)
{
    Gather(Loaded(0, in.x), Ub(0), Offsets(broken ? 252 : 256), 0, 64);  // overlap: what it gathers from src
}

KERNEL(gather_from_inside_an_element)
{
    Gather(Ub(1), Loaded(0, in.x), Offsets(broken ? 2 : 4), broken ? 2 : 4, 64);  // alignment: the offset 2
}

KERNEL(gather_past_its_source)
{
    Gather(Ub(3), Loaded(0, in.x), Offsets(kBytes - 4), 4 * broken, 64);  // bounds: bytes of src
}

KERNEL(gather_by_unwritten_offsets)
{
    Gather(Ub(1), Loaded(0, in.x), Offsets(0), 0, 64 + broken);  // undefined~ takes as offsets
}

KERNEL(gather_of_a_type_that_the_chip_lacks)
{
    Gather(Ub<int8_t>(1), Loaded<int8_t>(0, in.x), Offsets(0), 0, 64);
    if (broken) {
        Gather(Ub<bfloat16_t>(3), Ub<bfloat16_t>(0), Ub<uint32_t>(2), 0, 64);  // unsupported on 3002: bfloat16_t
    }
}

KERNEL(gather_of_bytes_by_a_mask)
{
    auto x = Loaded<int8_t>(0, in.x);
    broken ? Gather(Ub<int8_t>(1), x, Offsets(0), 0, 64, 1, 8) : Gather(Ub<int8_t>(1), x, Offsets(0), 0, 64);  // unsupported on 3510: by a count only
}

KERNEL(pattern_of_another_width)
{
    uint64_t kept;
    GatherMask(Ub(1), Loaded(0, in.x), Offsets(5), true, 64, {1, 1, 8, 0}, kept);
    if (broken) {
        GatherMask(Ub(3), Ub(0), Ub<uint8_t>(2), true, 64, {1, 1, 8, 0}, kept);  // unsupported: not uint8_t
    }
}

KERNEL(pattern_that_the_chip_lacks)
{
    uint64_t kept;
    GatherMask(Ub(1), Loaded(0, in.x), uint8_t(6 + broken), false, 0, {1, 1, 8, 0}, kept);  // argument on 2002: the pattern is 7
}

KERNEL(pattern_that_is_too_short)
{
    uint64_t kept;
    GatherMask(Ub(1), Loaded(0, in.x), Offsets(5), true, 2048 + broken, {1, 1, 8, 0}, kept);  // undefined~ takes as its pattern
}

KERNEL(kept_elements_ahead_of_their_source)
{
    uint64_t kept;
    GatherMask(Loaded(0, in.x)[broken ? 8 : 0], Ub(0), uint8_t(1), false, 0, {1, 2, 8, 0}, kept);  // overlap: dst overlaps src0
}

KERNEL(kept_elements_on_their_pattern)
{
    uint64_t kept;
    GatherMask(Ub(2)[broken ? 0 : 8], Loaded(0, in.x), Offsets(5), true, 64, {1, 1, 8, 0}, kept);  // overlap: src1Pattern
}

KERNEL(more_stored_than_were_kept)
{
    uint64_t kept;
    GatherMask(Ub(1), Loaded(0, in.x), Offsets(5), true, 64, {1, 1, 8, 0}, kept);
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(Gm(in.z), Ub(1), DataCopyExtParams(1, 4 * (kept + broken), 0, 0, 0));  // undefined~ element 4 of the 5
}

KERNEL(square_of_floats)
{
    broken ? Transpose(Ub(1), Loaded(0, in.x)) : Transpose(Ub<half>(1), Loaded<half>(0, in.x));  // unsupported: does not take float
}

KERNEL(square_partly_in_place)
{
    Transpose(Loaded<half>(0, in.x)[16 * broken], Ub<half>(0));  // overlap: dst overlaps src
}

KERNEL(square_of_another_size)
{
    const TransposeParamsExt square(0, 0, 16, broken ? 32 : 16, TransposeType::TRANSPOSE_ND2ND_B16);
    Transpose(Ub<uint16_t>(1), Loaded<uint16_t>(0, in.x), Ub<uint8_t>(2), square);  // argument: a wSize of 16
}

TransposeParamsExt ToLast(int channels, int area) { return {1, uint16_t(channels), 1, uint16_t(area), TransposeType::TRANSPOSE_NCHW2NHWC}; }

KERNEL(channels_with_too_little_scratch)
{
    const LocalTensor<uint8_t> scratch(TPosition::VECCALC, 2 * kBytes, 5 * 512 - 32 * broken);
    Transpose(Ub(1), Loaded(0, in.x), scratch, ToLast(3, 16));  // scratch: it needs 2560 bytes
}

KERNEL(channels_with_scratch_on_their_result)
{
    Transpose(Ub(1), Loaded(0, in.x), Ub<uint8_t>(2 - broken), ToLast(3, 16));  // overlap: sharedTmpBuffer overlaps dst
}

KERNEL(channels_of_ragged_planes)
{
    Transpose(Ub(1), Loaded(0, in.x), Ub<uint8_t>(2), ToLast(3, 16 + broken));  // alignment: H * W is 17
}

KERNEL(channels_of_too_large_planes)
{
    Transpose(Ub(1), Loaded(0, in.x), Ub<uint8_t>(2), ToLast(1, broken ? 4096 : 4088));  // argument: hSize * wSize is 4096
}

KERNEL(channels_that_the_chip_cannot_move)
{
    if (broken) {
        Transpose(Ub(1), Loaded(0, in.x), Ub<uint8_t>(2), ToLast(3, 16));  // unsupported on 3002: Transpose of channels
    }
}

struct Blocks {
    explicit Blocks(const LocalTensor<half>& tensor)
    {
        for (int i = 0; i < 16; ++i) {
            each[i] = tensor[16 * i];
            addresses[i] = each[i].GetPhyAddr();
        }
    }

    LocalTensor<half> each[16];
    uint64_t addresses[16];
};

KERNEL(blocks_partly_in_place)
{
    const Blocks from(Loaded<half>(0, in.x)), to(Ub<half>(0)[16 * broken]);
    TransDataTo5HD(to.each, from.each, {false, false, 2, 16, 16});  // overlap: without being the same
}

KERNEL(blocks_onto_a_later_repeat)
{
    const Blocks from(Loaded<half>(0, in.x)), to(Ub<half>(0)[broken ? 256 : 512]);
    TransDataTo5HD(to.each, from.each, {false, false, 2, 16, 16});  // overlap: repeat 1 reads in srcList
}

KERNEL(blocks_in_repeats_that_wrap)
{
    const Blocks from(Loaded<half>(0, in.x)), to(Ub<half>(1));
    TransDataTo5HD(to.each, from.each, {false, false, 255 + broken, 0, 0});  // repeat: repeatTimes is 256
}

KERNEL(strides_that_a_single_repeat_takes)
{
    TPipe pipe;
    TBuf<> first, second;
    pipe.InitBuffer(first, 512);
    pipe.InitBuffer(second, 512);
    Blocks from(first.Get<half>()), to(second.Get<half>());
    TransDataTo5HD<half>(to.addresses, from.addresses, {false, false, 1, broken, 0});  // bounds: bytes of dstList
}

KERNEL(lists_of_addresses_used_twice)
{
    TPipe pipe;
    const Blocks from(Loaded<half>(0, in.x)), to(Ub<half>(1));
    for (int turn = 0; turn < 2; ++turn) {
        for (int i = 0; i < 16 && (turn == 0 || !broken); ++i) {
            Ub<uint64_t>(2).SetValue(i, to.addresses[i]);
            Ub<uint64_t>(3).SetValue(i, from.addresses[i]);
        }
        TransDataTo5HD<half>(Ub<uint64_t>(2), Ub<uint64_t>(3), {});  // undefined: the lists packed by
        PipeBarrier<PIPE_ALL>();
    }
}

KERNEL(sort_that_the_chip_lacks)
{
    if (broken) {
        Sort32(Ub(1), Loaded(0, in.x), Offsets(0), 1);  // unsupported on 2002: Sort32: architecture 2002
    }
}

KERNEL(sort_in_place)
{
    Sort32(Ub(!broken), Loaded(0, in.x), Offsets(0), 1);  // overlap: dst overlaps the scores
}

KERNEL(sort_of_a_ragged_group)
{
    Duplicate(Ub(0), 1.0f, 32 - broken);
    Sort32(Ub(1), Ub(0), Offsets(0), 1);  // undefined~ element 31 of the 32 that it sorts
}

KERNEL(sort_of_a_nan)
{
    Duplicate(Ub(0), broken ? __builtin_nanf("") : __builtin_inff(), 32);
    Sort32(Ub(1), Ub(0), Offsets(0), 1);  // undefined~ score 0 is NaN
}

KERNEL(sort_in_repeats_that_wrap)
{
    const LocalTensor<float> records(TPosition::VECCALC, 2 * kBytes, 2 * kBytes / 4);
    Sort32(records, Loaded(0, in.x), Loaded<uint32_t>(1, in.y), 255 + broken);  // repeat: repeatTime is 256
}

MrgSortSrcList<float> Lists(const LocalTensor<float>& all, int pitch = 64) { return {all, all[pitch], all[2 * pitch], all[3 * pitch]}; }

constexpr uint16_t kLengths[] = {32, 32, 32, 32};

KERNEL(merge_of_one_list)
{
    MrgSort(Ub(1), Lists(Loaded(0, in.x)), {kLengths, false, uint16_t(broken ? 1 : 3), 1});  // argument: validBit is 1
}

KERNEL(merge_of_a_list_that_is_too_long)
{
    const uint16_t lengths[] = {uint16_t(4095 + broken), 0, 0, 0};
    MrgSort(Ub(1), Lists(Loaded(0, in.x)), {lengths, false, 3, 1});  // argument: length is 4096
}

KERNEL(merge_of_a_list_that_rises)
{
    Loaded(0, in.x).SetValue(64 + 2 * broken, 1);
    PipeBarrier<PIPE_ALL>();
    MrgSort(Ub(1), Lists(Ub(0)), {kLengths, false, 15, 1});  // argument: list 2 does not descend
}

KERNEL(merge_onto_a_list)
{
    MrgSort(Ub(0)[broken ? 504 : 512], Lists(Loaded(0, in.x)), {kLengths, false, 15, 2});  // overlap: dst overlaps a list
}

KERNEL(merges_of_lists_with_gaps)
{
    MrgSort(Ub(1), Lists(Loaded(0, in.x), broken ? 72 : 64), {kLengths, false, 15, 2});  // repeat: that follow each other
}

KERNEL(counts_of_a_merge_that_did_not_stop)
{
    uint16_t a, b, c, d;
    MrgSort(Ub(1), Lists(Loaded(0, in.x)), {kLengths, !broken, 15, 1});
    GetMrgSortResult(a, b, c, d);  // undefined: ifExhaustedSuspension
}

KERNEL(full_sort_with_too_little_scratch)
{
    LocalTensor<float> scratch(TPosition::VECCALC, 3 * kBytes, 128 - 8 * broken);
    Sort<float, true>(Ub(1), Loaded(0, in.x), Offsets(0), scratch, 2);  // scratch: it needs 512 bytes
}

KERNEL(full_sort_with_scratch_on_its_result)
{
    LocalTensor<float> scratch = Ub(broken ? 1 : 3);
    Sort<float, true>(Ub(1), Loaded(0, in.x), Offsets(0), scratch, 2);  // overlap: tmp overlaps dst
}

KERNEL(full_sort_of_floats_on_a_phone)
{
    LocalTensor<half> halves;
    LocalTensor<float> floats;
    broken ? Concat(floats, Ub(0), Ub(1), 2) : Concat(halves, Ub<half>(0), Ub<half>(1), 2);  // unsupported on 3003: does not take float
}

KERNEL(scores_extracted_onto_their_records)
{
    Extract(Ub(!broken), Ub<uint32_t>(2), Loaded(0, in.x), 1);  // overlap: dstValue overlaps sorted
}

KERNEL(indices_of_halves_without_spare_room)
{
    const LocalTensor<uint32_t> indices(TPosition::VECCALC, 2 * kBytes, broken ? 32 : 64);
    Extract(Ub<half>(1), indices, Loaded<half>(0, in.x), 1);  // bounds~ for half it writes 256 bytes
}
