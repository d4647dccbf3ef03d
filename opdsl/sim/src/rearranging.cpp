#include "model/rearranging.h"

#include <algorithm>

#include "model/lanes.h"

namespace AscendC::Model {
namespace {

constexpr Types kWords = kFloats | SetOf(kBf16, kI16, kU16, kI32, kU32);
constexpr Types kBytes = SetOf(kI8, kU8);
constexpr int64_t kRecordBytes = 8;  // a score, and an index in the last four
constexpr int64_t kSortGroup = 32;

int64_t SizeOf(DType type) { return BitsOf(type) / 8; }

Data Fetch(Instruction& gather, const Local& src, const Data& offsets, int64_t base, int64_t bytes)
{
    RequireDefined(gather.call, "takes as offsets", offsets);
    Runs runs;
    for (int64_t offset : offsets.Integers()) {
        if ((base + offset) % bytes != 0) {
            Fail(gather.call, Rule::kAlignment, {"the offset ", base + offset, " is not a multiple of ", bytes, " bytes"});
        }
        Append(runs, base + offset, bytes);
    }
    return gather.Read("src", src, runs);
}

// Appends `count` records from `first` on, highest score first. Equal scores keep their order.
void AppendSorted(Data& sorted, int64_t& next, const Data& records, const std::vector<float>& scores, int64_t first, int64_t count)
{
    const int64_t step = kRecordBytes / SizeOf(records.type);
    std::vector<int64_t> order(count);
    for (int64_t i = 0; i < count; ++i) {
        order[i] = first + i;
    }
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return scores[a * step] > scores[b * step]; });
    for (int64_t record : order) {
        sorted.Take(next, records, record * step, step);
        next += step;
    }
}

}  // namespace

void GatherElements(const Call& call, const Extent& extent, const Operand& dst, const Local& src, const Local& offsets, int64_t base)
{
    RequireType(call, src.type, kWords, kBytes | SetOf(kI64, kU64));
    const Lanes lanes(call, extent, Std::max(BitsOf(src.type), 16));
    if (Has(Trait::kGatherCountWraps)) {
        RequireRange(call, Rule::kRepeat, "the number of whole repeats", lanes.Count() / lanes.width, 0, MAX_REPEAT_TIMES);
    }
    Instruction gather(call, PIPE_V);
    gather.CountVectorWork(lanes.repeats);
    const Data where = lanes.Read(gather, "srcOffset", {offsets, 1, lanes.width * 4 / kBlock});
    if (Has(Trait::kShortGatherIndices) && BitsOf(src.type) <= 16) {
        const std::vector<int64_t> all = where.Integers();
        for (size_t i = 0; i < all.size(); ++i) {
            RequireRange(call, Rule::kArgument, "an offset", where.IsDefined(i) ? all[i] : 0, 0, (SizeOf(src.type) << 16) - 1);
        }
    }
    lanes.Write(gather, dst, Fetch(gather, src, where, base, SizeOf(src.type)));
}

void GatherBlocks(const Call& call, const Operand& dst, const Local& src, const Local& offsets, int64_t repeats)
{
    Require(call, Trait::kGathersBlocks);
    RequireType(call, src.type, SetOf(kU16, kU32), ~SetOf(kI4));
    const Lanes lanes(call, {kRepeatBytes / SizeOf(src.type), repeats, true}, BitsOf(src.type));
    Instruction gather(call, PIPE_V);
    gather.CountVectorWork(repeats);
    const Data where = gather.Read("offset", offsets, {{0, repeats * DEFAULT_BLK_NUM * 4}});
    lanes.Write(gather, {dst.view, Std::max<int64_t>(dst.blockStride, 1), dst.repeatStride}, Fetch(gather, src, where, 0, kBlock));
}

uint64_t Compress(const Call& call, const Local& dst, const Local& src, const Local* pattern, int number, bool isCounted,
                  int64_t count, const GatherMaskParams& params)
{
    constexpr uint8_t kPatterns[] = {0, 0x55, 0xAA, 0x11, 0x22, 0x44, 0x88, 0xFF};
    RequireType(call, src.type, kWords, kBytes);
    if (!pattern) {
        RequireRange(call, Rule::kArgument, "the pattern", number, 1, Has(Trait::kCompressesByRepeat) ? 7 : 6);
    }
    Extent extent{isCounted ? count : kRepeatBytes / SizeOf(src.type), params.repeatTimes, true};
    extent.countsEachRepeat = Has(Trait::kCompressesByRepeat);
    ThisCore().modes.countsElements = isCounted;
    const Lanes lanes(call, extent, BitsOf(src.type), UINT16_MAX);
    SetMaskNorm();

    Instruction compress(call, PIPE_V);
    compress.CountVectorWork(CeilDiv(lanes.Count() * SizeOf(src.type), kRepeatBytes));
    const Data source = lanes.Read(compress, "src0", {src, params.src0BlockStride, params.src0RepeatStride});
    Data result(src.type, source.Count());
    int64_t next = 0, kept = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t, int64_t length) {
        Data bits(kU8, 0);
        if (pattern) {
            bits = compress.Read("src1Pattern", *pattern, {{repeat * params.src1RepeatStride * kBlock, CeilDiv(length, 8)}});
        }
        for (int64_t lane = 0; lane < length; ++lane, ++next) {
            if (!bits.IsDefined() && bits.undefined[lane / 8] >> lane % 8 & 1) {
                RequireDefined(call, "takes as its pattern", bits);
            }
            if ((pattern ? bits.bytes[lane / 8] : kPatterns[number]) >> lane % 8 & 1) {
                result.Take(kept++, source, next);
            }
        }
    });
    compress.Write("dst", dst, {{0, kept * SizeOf(src.type)}}, result);
    return kept;
}

void TransposeAxes(const Call& call, const Local& dst, const Local& src, const Local* scratch, const TransposeParamsExt& params)
{
    const bool isSquare = params.transposeType == TransposeType::TRANSPOSE_ND2ND_B16;
    RequireType(call, src.type, isSquare ? SetOf(kF16, kI16, kU16) : (kWords | kBytes) & ~SetOf(kBf16));
    const int64_t area = params.hSize * params.wSize, batch = isSquare ? 1 : params.nSize;
    const bool isToLast = params.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC;
    const int64_t rows = isSquare ? 16 : isToLast ? params.cSize : area, columns = isSquare ? 16 : isToLast ? area : params.cSize;
    const int64_t count = batch * rows * columns, bytes = count * SizeOf(src.type);
    RequireWork(call, "the size", count);
    if (!isSquare && area * SizeOf(src.type) % kBlock != 0) {
        Fail(call, Rule::kAlignment, {"H * W is ", area, " elements, which is not a multiple of 32 bytes"});
    }
    if (!isSquare || dst.address != src.address) {
        RequireApart(call, "dst", dst, bytes, "src", src, bytes);
    }
    Instruction transpose(call, PIPE_V);
    transpose.CountVectorWork(CeilDiv(bytes, kRepeatBytes));
    const Data source = transpose.Read("src", src, {{0, bytes}});
    Data result(src.type, count);
    for (int64_t i = 0; i < count; ++i) {
        result.Take(i - i % (rows * columns) + i % columns * rows + i / columns % rows, source, i);
    }
    if (!isSquare) {
        transpose.UseAsScratch(*scratch, scratch->Bytes());
    }
    transpose.Write("dst", dst, {{0, bytes}}, result);
}

Local AtAddress(DType type, uint64_t address) { return {type, TPosition::VECCALC, static_cast<int64_t>(address), ThisChip().ubBytes}; }

// Column j of the 16 source blocks fills the next 16 elements of the 16 destinations.
void TransposeBlocks(const Call& call, const Local* dst, const Local* src, const TransDataTo5HDParams& params)
{
    constexpr int64_t kRows = NCHW_CONV_ADDR_LIST_SIZE;
    RequireType(call, src->type, (kWords | kBytes) & ~SetOf(kBf16), kWords);
    RequireWork(call, "repeatTimes", params.repeatTimes);
    const int64_t size = SizeOf(src->type), bytes = size == 1 ? kBlock / 2 : kBlock, columns = bytes / size;
    Instruction transpose(call, PIPE_V);
    transpose.CountVectorWork(2 * params.repeatTimes);
    for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
        // With a single repeat the chip moves by the strides first.
        const int64_t steps = params.repeatTimes == 1 ? 1 : repeat;
        const int64_t from = steps * params.srcRepStride * kBlock + (size == 1 && params.srcHighHalf ? bytes : 0);
        const int64_t to = steps * params.dstRepStride * kBlock + (size == 1 && params.dstHighHalf ? bytes : 0);
        std::vector<Data> results(kRows, Data(src->type, columns));
        for (int64_t row = 0; row < kRows; ++row) {
            const Data block = transpose.Read("srcList", src[row], {{from, bytes}});
            for (int64_t column = 0; column < columns; ++column) {
                results[(column * kRows + row) / columns].Take((column * kRows + row) % columns, block, column);
            }
        }
        for (int64_t row = 0; row < kRows; ++row) {
            transpose.Write("dstList", dst[row], {{to, bytes}}, results[row]);
        }
    }
}

void Zip(const Call& call, bool unzips, const Local& dst0, const Local& dst1, const Local& src0, const Local& src1, int64_t count)
{
    Require(call, Trait::kRegisters);
    RequireType(call, src0.type, kWords | kBytes | SetOf(kI64, kU64));
    if (count % 2 != 0) {
        Fail(call, Rule::kArgument, {"count is ", count, ", which is odd"});
    }
    const Lanes lanes(call, Extent::First(count), BitsOf(src0.type));
    Instruction zip(call, PIPE_V);
    zip.CountVectorWork(2 * lanes.repeats);
    const Data sources[] = {lanes.Read(zip, "src0", src0), lanes.Read(zip, "src1", src1)};
    Data results[] = {{src0.type, count}, {src0.type, count}};
    for (int64_t i = 0; i < 2 * count; ++i) {
        if (unzips) {
            results[i % 2].Take(i / 2, sources[i / count], i % count);
        } else {
            results[i / count].Take(i % count, sources[i % 2], i / 2);
        }
    }
    lanes.Write(zip, dst0, results[0]);
    lanes.Write(zip, dst1, results[1]);
}

void SortGroups(const Call& call, const Local& dst, const Local& scores, const Local& indices, int64_t repeats)
{
    Require(call, Trait::kSortsRecords);
    RequireType(call, dst.type, kFloats);
    RequireWork(call, "repeatTime", repeats);
    RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, MAX_REPEAT_TIMES);
    const int64_t count = repeats * kSortGroup, size = SizeOf(dst.type), step = kRecordBytes / size;
    Instruction sort(call, PIPE_V);
    sort.CountVectorWork(repeats);
    const Data keys = sort.Read("src0", scores, {{0, count * size}}), labels = sort.Read("src1", indices, {{0, count * 4}});
    RequireDefined(call, "sorts", keys);
    Data records(dst.type, count * step), sorted = records;
    for (int64_t i = 0; i < count; ++i) {
        records.Take(i * step, keys, i);
        records.Take(i * step + step / 2, labels, i * step / 2, step / 2);
    }
    const std::vector<float> values = records.Floats();
    for (int64_t group = 0, next = 0; group < repeats; ++group) {
        AppendSorted(sorted, next, records, values, group * kSortGroup, kSortGroup);
    }
    sort.Write("dst", dst, {{0, count * kRecordBytes}}, sorted);
}

void MergeLists(const Call& call, const Local& dst, const Local (&lists)[4], const MrgSort4Info& params)
{
    Require(call, Trait::kSortsRecords);
    RequireType(call, dst.type, kFloats);
    if (params.validBit != 3 && params.validBit != 7 && params.validBit != 15) {
        Fail(call, Rule::kArgument, {"validBit is ", params.validBit, ", not 3, 7 or 15"});
    }
    if (params.ifExhaustedSuspension) {
        Fail(call, Rule::kUnsupported, {"the model does not have ifExhaustedSuspension"});
    }
    const int used = __builtin_popcount(params.validBit);
    int64_t count = 0;
    for (int i = 0; i < used; ++i) {
        RequireRange(call, Rule::kArgument, "a list's length", params.elementLengths[i], 0, 4095);
        count += params.elementLengths[i];
    }
    const int64_t step = kRecordBytes / SizeOf(dst.type), total = count * params.repeatTimes;
    Instruction merge(call, PIPE_V);
    merge.CountVectorWork(CeilDiv(total * kRecordBytes, kRepeatBytes));
    Data sorted(dst.type, total * step);
    for (int64_t repeat = 0, next = 0; repeat < params.repeatTimes; ++repeat) {
        Data records(dst.type, count * step);
        for (int64_t i = 0, done = 0; i < used; done += params.elementLengths[i++]) {
            const Run run{repeat * count * kRecordBytes, params.elementLengths[i] * kRecordBytes};
            RequireApart(call, "dst", dst, total * kRecordBytes, "a list", lists[i].As(kU8).From(run.offset), run.bytes);
            const Data list = merge.Read("a list", lists[i], {run}, kRecordBytes);
            RequireDefined(call, "merges", list);
            const std::vector<float> values = list.Floats();
            for (size_t at = step; at < values.size(); at += step) {
                if (values[at] > values[at - step]) {
                    Fail(call, Rule::kArgument, {"list ", i + 1, " does not descend"});
                }
            }
            records.Take(done * step, list, 0, list.Count());
        }
        AppendSorted(sorted, next, records, records.Floats(), 0, count);
    }
    merge.Write("dst", dst, {{0, total * kRecordBytes}}, sorted);
}

}  // namespace AscendC::Model
