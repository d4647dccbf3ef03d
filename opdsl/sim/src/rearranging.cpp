#include "model/rearranging.h"

#include <algorithm>

#include "model/lanes.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr Types kWords = kFloats | SetOf(kBf16, kI16, kU16, kI32, kU32);
constexpr Types kBytes = SetOf(kI8, kU8);

int64_t SizeOf(DType type) { return BitsOf(type) / 8; }

Types Rearranged() { return (kWords & ~SetOf(kBf16)) | TypesIf(Trait::kRearrangesBfloat16, SetOf(kBf16)); }

Data Fetch(Instruction& gather, const Local& src, const Data& offsets, int64_t base, int64_t bytes, const Local& dst, const Runs& written)
{
    RequireDefined(gather.call, "takes as offsets", offsets);
    std::vector<int64_t> starts = offsets.Integers();
    // Without arithmetic, an offset that has passed through floats is arbitrary.
    for (size_t i = 0; skipsArithmetic && i < starts.size(); ++i) {
        starts[i] *= IsMultiple(starts[i], bytes) && base + starts[i] + bytes <= src.Bytes();
    }
    Runs runs(starts.size());
    for (size_t i = 0; i < starts.size(); ++i) {
        if (!IsMultiple(base | starts[i], bytes)) {
            Fail(gather.call, Rule::kAlignment, {"the offset ", IsMultiple(base, bytes) ? starts[i] : base, " is not a multiple of ", bytes, " bytes"});
        }
        runs[i] = {base + starts[i], bytes};
    }
    const bool mayOverlap = !skipsArithmetic && (dst.buffer == src.buffer || dst.buffer < 0 || src.buffer < 0);
    for (size_t i = 0; mayOverlap && i < written.size(); ++i) {
        const int64_t first = dst.address + written[i].offset - src.address, end = first + written[i].bytes;
        if (std::any_of(runs.begin(), runs.end(), [&](const Run& run) { return run.offset < end && first < run.offset + bytes; })) {
            Fail(gather.call, Rule::kOverlap, {"dst overlaps what it gathers from src"});
        }
    }
    return gather.Read("src", src, runs);
}

// GatherMask may work in place, as long as it writes behind what it reads.
void RequireReadFirst(const Call& call, const Local& dst, int64_t bytes, const Local& src, const Runs& runs)
{
    int64_t passed = 0;
    for (const Run& run : runs) {
        if (dst.address != src.address || run.offset < passed) {
            RequireApart(call, "dst", dst, bytes, "src0", src.As(kU8).From(run.offset), run.bytes);
        }
        passed += run.bytes;
    }
}

int64_t ChannelScratch(DType type, const TransposeParamsExt& params)
{
    const int64_t tiles = params.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC ? params.cSize + 2 : 2 * params.cSize + 1;
    return Has(Trait::kTransposeNeedsScratch) ? tiles * (BitsOf(type) == 8 ? 32 : 16) * kBlock : 0;
}

// A repeat may write the very blocks that it reads, but not some of them, nor those of a later one.
void RequireBlocksApart(const Call& call, const Local* dst, const Local* src, const Runs& written, const Runs& read)
{
    constexpr int kRows = NCHW_CONV_ADDR_LIST_SIZE;
    const auto hull = [](const Local* list, const Runs& runs) {
        const auto [low, high] = std::minmax_element(list, list + kRows, [](const Local& a, const Local& b) { return a.address < b.address; });
        return std::pair{low->address + runs.front().offset, high->address + runs.back().offset + runs.back().bytes};
    };
    if (const auto to = hull(dst, written), from = hull(src, read); to.second <= from.first || from.second <= to.first) {
        return;
    }
    std::unordered_map<int64_t, size_t> writers;
    for (size_t repeat = 0; repeat < written.size(); ++repeat) {
        for (int row = 0; row < kRows; ++row) {
            writers.try_emplace(dst[row].address + written[repeat].offset, repeat);
        }
        int shared = 0;
        for (int row = 0; row < kRows; ++row) {
            const auto writer = writers.find(src[row].address + read[repeat].offset);
            if (writer != writers.end() && writer->second < repeat) {
                Fail(call, Rule::kOverlap, {"repeat ", repeat, " reads in srcList what repeat ", writer->second, " wrote"});
            }
            shared += writer != writers.end();
        }
        if (shared % kRows != 0) {
            Fail(call, Rule::kOverlap, {"in repeat ", repeat, ", dstList overlaps srcList without being the same"});
        }
    }
}

}  // namespace

void GatherElements(const Call& call, const Extent& extent, const Operand& dst, const Local& src, const Local& offsets, int64_t base)
{
    RequireType(call, src.type, Rearranged() | TypesIf(Trait::kGathersBytes, kBytes), SetOf(kI64, kU64));
    if (BitsOf(src.type) == 8 && !extent.isCount && Has(Trait::kRegisters)) {
        Fail(call, Rule::kUnsupported, {"it takes ", NameOf(src.type), " by a count only, on ", kArch});
    }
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
    lanes.Write(gather, dst, Fetch(gather, src, where, base, SizeOf(src.type), dst.view, lanes.RunsOf(dst)));
}

void GatherBlocks(const Call& call, const Operand& dst, const Local& src, const Local& offsets, int64_t repeats)
{
    Require(call, Trait::kGathersBlocks);
    RequireType(call, src.type, SetOf(kU16, kU32), ~SetOf(kI4));
    const Lanes lanes(call, {kRepeatBytes / SizeOf(src.type), repeats, true}, BitsOf(src.type));
    Instruction gather(call, PIPE_V);
    gather.CountVectorWork(repeats);
    const Data where = gather.Read("offset", offsets, {{0, repeats * DEFAULT_BLK_NUM * 4}});
    const Operand to{dst.view, Std::max<int64_t>(dst.blockStride, 1), dst.repeatStride};
    lanes.Write(gather, to, Fetch(gather, src, where, 0, kBlock, to.view, lanes.RunsOf(to)));
}

uint64_t Compress(const Call& call, const Local& dst, const Local& src, const Local* pattern, int number, bool isCounted,
                  int64_t count, const GatherMaskParams& params)
{
    constexpr uint8_t kPatterns[] = {0, 0x55, 0xAA, 0x11, 0x22, 0x44, 0x88, 0xFF};
    RequireType(call, src.type, Rearranged(), kBytes);
    if (pattern && (IsSigned(pattern->type) || BitsOf(pattern->type) != BitsOf(src.type))) {
        Fail(call, Rule::kUnsupported, {"the pattern for ", NameOf(src.type), " must be unsigned and as wide, not ", NameOf(pattern->type)});
    }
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
    const Runs read = lanes.RunsOf({src, params.src0BlockStride, params.src0RepeatStride});
    const Data source = compress.Read("src0", src, read);
    Data result(src.type, source.Count());
    int64_t next = 0, kept = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t, int64_t length) {
        Data bits(kU8, 0);
        if (pattern) {
            bits = compress.Read("src1Pattern", pattern->As(kU8), {{repeat * params.src1RepeatStride * kBlock, CeilDiv(length, 8)}});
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
    RequireReadFirst(call, dst, kept * SizeOf(src.type), src, read);
    if (pattern && lanes.repeats > 0) {
        const int64_t reach = (lanes.repeats - 1) * params.src1RepeatStride * kBlock + CeilDiv(lanes.width, 8);
        RequireApart(call, "dst", dst, kept * SizeOf(src.type), "src1Pattern", *pattern, reach);
    }
    compress.Write("dst", dst, {{0, kept * SizeOf(src.type)}}, result);
    return kept;
}

void TransposeAxes(const Call& call, const Local& dst, const Local& src, const Local* scratch, const TransposeParamsExt& params)
{
    const bool isSquare = params.transposeType == TransposeType::TRANSPOSE_ND2ND_B16;
    RequireVectorCore(call);
    if (!isSquare) {
        Require({"Transpose of channels", call.site}, Trait::kTransposesChannels);
        RequireType(call, src.type, (kWords | kBytes) & ~SetOf(kBf16), SetOf(kBf16, kE4m3, kE5m2, kHif8, kE8m0));
        RequireRange(call, Rule::kArgument, "cSize", params.cSize, 0, 4095);
        RequireRange(call, Rule::kArgument, "hSize * wSize", int64_t{params.hSize} * params.wSize, 0, 4095);
    } else if (scratch) {
        RequireType(call, src.type, SetOf(kU16), SetOf(kF16, kI16));
        if (params.hSize != 16 || params.wSize != 16) {
            Fail(call, Rule::kArgument, {"TRANSPOSE_ND2ND_B16 needs an hSize and a wSize of 16"});
        }
    } else {
        RequireType(call, src.type, SetOf(kF16, kI16, kU16));
    }
    const int64_t area = int64_t{params.hSize} * params.wSize, batch = isSquare ? 1 : params.nSize;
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
    const int64_t needed = isSquare ? 0 : ChannelScratch(src.type, params);
    if (needed > 0) {
        if (scratch->Bytes() < needed) {
            Fail(call, Rule::kScratch, {"it needs ", needed, " bytes of sharedTmpBuffer, which has ", scratch->Bytes()});
        }
        RequireApart(call, "sharedTmpBuffer", *scratch, needed, "dst", dst, bytes);
        RequireApart(call, "sharedTmpBuffer", *scratch, needed, "src", src, bytes);
    }
    Instruction transpose(call, PIPE_V);
    transpose.CountVectorWork(CeilDiv(bytes, kRepeatBytes));
    const Data source = transpose.Read("src", src, {{0, bytes}});
    Data result(src.type, count);
    for (int64_t first = 0; first < count; first += rows * columns) {
        for (int64_t row = 0; row < rows; ++row) {
            for (int64_t column = 0; column < columns; ++column) {
                result.Take(first + column * rows + row, source, first + row * columns + column);
            }
        }
    }
    if (needed > 0) {
        transpose.UseAsScratch(*scratch, scratch->Bytes());
    }
    transpose.Write("dst", dst, {{0, bytes}}, result);
}

// It gets the bounds and the owner of the buffer that it lies in.
Local AtAddress(DType type, uint64_t address)
{
    Local tensor{type, TPosition::VECCALC, 0, ThisChip().ubBytes};
    for (const Buffer& buffer : ThisCore().buffers) {
        if (buffer.state != Buffer::kRetired && address - buffer.whole.address < static_cast<uint64_t>(buffer.whole.Bytes())) {
            tensor = buffer.whole.As(type);
        }
    }
    tensor.address = Std::min<uint64_t>(address, INT32_MAX + 1ULL);
    return tensor;
}

void TransposeListed(const Call& call, DType type, const Local& dst, const Local& src, const TransDataTo5HDParams& params)
{
    Local lists[2][NCHW_CONV_ADDR_LIST_SIZE];
    // The scalar unit packs each list into its own first block, from where the vector unit takes it.
    GetTPipePtr(call.site);
    Instruction pack(call, PIPE_S);
    for (int side = 0; side < 2; ++side) {
        const Data addresses = pack.Read(side ? "src" : "dst", side ? src : dst, {{0, NCHW_CONV_ADDR_LIST_SIZE * 8}});
        RequireDefined(call, "takes as addresses", addresses);
        const std::vector<int64_t> each = addresses.Integers();
        std::transform(each.begin(), each.end(), lists[side], [&](int64_t address) { return AtAddress(type, address); });
        pack.Write(side ? "src" : "dst", side ? src : dst, {{0, kBlock}}, Data::Undefined(kBlock, {"the lists packed by", call}));
    }
    const TEventID id = FreeEvent(call, HardEvent::S_V);
    Set(call, HardEvent::S_V, id);
    Wait(call, HardEvent::S_V, id);
    Instruction load(call, PIPE_V);
    load.Read("dst", dst, {{0, kBlock}});
    load.Read("src", src, {{0, kBlock}});
    TransposeBlocks(call, lists[0], lists[1], params);
}

// Column j of the 16 source blocks fills the next 16 elements of the 16 destinations.
void TransposeBlocks(const Call& call, const Local* dst, const Local* src, const TransDataTo5HDParams& params)
{
    constexpr int64_t kRows = NCHW_CONV_ADDR_LIST_SIZE;
    RequireType(call, src->type, (kWords | kBytes) & ~SetOf(kBf16), kWords);
    RequireVectorCore(call);
    RequireWork(call, "repeatTimes", params.repeatTimes);
    RequireRange(call, Rule::kRepeat, "repeatTimes", params.repeatTimes, 0, MAX_REPEAT_TIMES);
    const int64_t size = SizeOf(src->type), bytes = size == 1 ? kBlock / 2 : kBlock, columns = bytes / size, repeats = params.repeatTimes;
    if (repeats == 0) {
        return;
    }
    Runs read, written;
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        // With a single repeat the chip moves by the strides first.
        const int64_t steps = repeats == 1 ? 1 : repeat;
        read.push_back({steps * params.srcRepStride * kBlock + (size == 1 && params.srcHighHalf ? bytes : 0), bytes});
        written.push_back({steps * params.dstRepStride * kBlock + (size == 1 && params.dstHighHalf ? bytes : 0), bytes});
    }
    RequireBlocksApart(call, dst, src, written, read);
    Instruction transpose(call, PIPE_V);
    transpose.CountVectorWork(2 * repeats);
    std::vector<Data> results(kRows, Data(src->type, repeats * columns));
    for (int64_t row = 0; row < kRows; ++row) {
        const Data blocks = transpose.Read("srcList", src[row], read);
        for (int64_t column = 0; column < columns; ++column) {
            Data& result = results[(column * kRows + row) / columns];
            for (int64_t repeat = 0, lane = (column * kRows + row) % columns; repeat < repeats; ++repeat) {
                result.Take(repeat * columns + lane, blocks, repeat * columns + column);
            }
        }
    }
    for (int64_t row = 0; row < kRows; ++row) {
        transpose.Write("dstList", dst[row], written, results[row]);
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

}  // namespace AscendC::Model
