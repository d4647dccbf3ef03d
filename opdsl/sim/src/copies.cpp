#include "model/copies.h"

#include <cstring>

#include "model/machine.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kMostBursts = 4095;
constexpr int64_t kMostBurstBytes = 2097151;

void RequireCopyable(const Call& call, DType type)
{
    const Types exotic = SetOf(kE4m3, kE5m2, kHif8, kE2m1, kE1m2, kE8m0);
    RequireType(call, type, ~(exotic | SetOf(kBf16)) | TypesIf(Trait::kBfloat16, SetOf(kBf16)), exotic);
}

Runs BlocksOf(const Bursts& blocks, int64_t gap)
{
    return Strided(blocks.count, blocks.length * kBlock, (blocks.length + gap) * kBlock);
}

const LoopModeParams& LoopsOf(pipe_t pipe)
{
    static const LoopModeParams once{1, 1};
    return pipe == PIPE_V ? once : ThisCore().modes.loops[pipe == PIPE_MTE2];
}

Runs Looped(pipe_t pipe, bool isDst, Runs runs)
{
    const LoopModeParams& loops = LoopsOf(pipe);
    if (loops.loop1Size == 1 && loops.loop2Size == 1) {
        return runs;
    }
    const int64_t inner = isDst ? loops.loop1DstStride : loops.loop1SrcStride;
    const int64_t outer = isDst ? loops.loop2DstStride : loops.loop2SrcStride;
    Runs all;
    for (int64_t i = 0; i < int64_t{loops.loop1Size} * loops.loop2Size; ++i) {
        for (const Run& run : runs) {
            Append(all, i / loops.loop1Size * outer + i % loops.loop1Size * inner + run.offset, run.bytes);
        }
    }
    return all;
}

template <typename Dst, typename Src>
void Move(const Call& call, pipe_t pipe, const Dst& dst, const Runs& dstRuns, const Src& src, const Runs& srcRuns)
{
    RequireCopyable(call, dst.type);
    if (!RunsOnVector(call)) {
        return;
    }
    Instruction copy(call, pipe);
    copy.Write("dst", dst, Looped(pipe, true, dstRuns), copy.Read("src", src, Looped(pipe, false, srcRuns)));
    if (pipe == PIPE_V) {
        copy.CountVectorWork(CeilDiv(TotalBytes(dstRuns), kRepeatBytes));
    } else {
        copy.core.counters.copies += 1;
    }
}

// What a burst's length counts.
int64_t BurstUnitOf(Area target)
{
    return target == kFixpipeBuffer ? 4 * kBlock : target == kBiasTable && !Has(Trait::kWideStaging) ? 2 * kBlock : kBlock;
}

Bursts WholeUnits(const Call& call, DType type, int64_t count, int64_t unit)
{
    const int64_t perUnit = unit * 8 / BitsOf(type);
    RequireWork(call, "count", count);
    if (count % perUnit != 0) {
        Object(call, Rule::kWholeBlocks, {"it moves whole blocks, so only ", count / perUnit * perUnit, " of these ", count, " ",
                                          UnitOf(type), "s"});
    }
    return {1, count / perUnit, 0, 0};
}

void CopyToTable(const Call& call, const Local& dst, const Local& src, const Bursts& bursts)
{
    const Area table = dst.Where();
    const Types biases = SetOf(kF32, kI32) | (dst.type == kF32 ? SetOf(kF16) | TypesIf(Trait::kWideStaging, SetOf(kBf16)) : 0);
    RequireType(call, src.type, table == kBiasTable ? biases : SetOf(kU64));
    const int64_t unit = BurstUnitOf(table), read = bursts.length * unit, written = read * BitsOf(dst.type) / BitsOf(src.type);
    if (written % (2 * kBlock) != 0) {
        Fail(call, Rule::kCopyParams, {"blockLen is ", bursts.length, ", and must be even for the bias table"});
    }
    Instruction copy(call, table == kBiasTable ? PIPE_MTE1 : PIPE_FIX);
    const Data data = copy.Read(kL1, "src", src, Strided(bursts.count, read, read + bursts.srcGap * kBlock));
    copy.Write(table, "dst", dst, Strided(bursts.count, written, written + bursts.dstGap * unit),
               dst.type == src.type ? data : Rounded(call, dst.type, data.Floats(), {&data}));
    copy.CountTransfer(kL1, table, data);
}

// From a vector core to the cube core of its block.
void CopyToCubeCore(const Call& call, const Local& dst, const Local& src, const Bursts& blocks)
{
    if (!Has(Trait::kSharesBuffers)) {
        Fail(call, Rule::kUnsupported, {"on ", kArch, " a vector core reaches L1 only by way of Matmul's server, which the model does not have"});
    }
    if (RunsOnVector(call)) {
        Instruction copy(call, PIPE_MTE3);
        const Data data = copy.Read("src", src, BlocksOf(blocks, blocks.srcGap));
        copy.WriteOn(CubeOfBlock(call), kL1, "dst", dst, BlocksOf(blocks, blocks.dstGap), data);
        copy.CountTransfer(kUb, kL1, data);
    }
}

void CheckBytes(const Call& call, DType type, const Bursts& bursts, int64_t globalGap, int64_t localGap, PaddingMode mode)
{
    Require(call, Trait::kPaddedCopies);
    if (mode == PaddingMode::Compact) {
        Require({"DataCopyPad in compact mode", call.site}, Trait::kLoopedCopies);
    }
    if (!Has(Trait::kPadsLongs)) {
        RequireType(call, type, ~SetOf(kI64, kU64, kF64));
    }
    RequireWork(call, "blockCount", bursts.count);
    RequireWork(call, "blockLen", bursts.length);
    RequireRange(call, Rule::kCopyPadParams, "blockCount", bursts.count, 0, kMostBursts);
    RequireRange(call, Rule::kCopyPadParams, "blockLen", bursts.length, 0, kMostBurstBytes);
    RequireRange(call, Rule::kCopyPadParams, "the gap in global memory", globalGap, -bursts.length, (1LL << 40) - 1);
    RequireRange(call, Rule::kCopyPadParams, "the gap in the unified buffer", localGap, 0, 0xFFFFFFFF);
    if (bursts.length * 8 % BitsOf(type) != 0) {
        Fail(call, Rule::kCopyPadParams, {"blockLen counts bytes, and ", bursts.length, " is not a whole number of ", NameOf(type)});
    }
}

// A row of `bytes`, as it is before the loaded elements are put into it.
Data Filler(const Call& call, DType type, const Padding& padding, int64_t bytes)
{
    const int64_t size = CeilDiv(BitsOf(type), 8);
    const Bytes& preset = ThisCore().padValue.bytes;
    // Without a padding count the manual promises no fill, though the vendor's examples expect one of the chips with registers.
    const bool hasValue = padding.fills || !preset.empty(), isPromised = hasValue && padding.left + padding.right > 0;
    Data row = isPromised ? Data(kU8, bytes) : Data::Undefined(bytes, {"the padding of", call});
    if (!isPromised && !(hasValue && Has(Trait::kRegisters))) {
        return row;
    }
    for (int64_t i = 0; i < bytes; ++i) {
        row.bytes[i] = padding.fills ? static_cast<const uint8_t*>(padding.value)[i % size] : preset[i % preset.size()];
        if (size == 8 && row.bytes[i] != 0) {
            Fail(call, Rule::kPadding, {"64-bit types can only be padded with 0"});
        }
    }
    return row;
}

}  // namespace

Bursts WholeBlocks(const Call& call, const Local& dst, int64_t count) { return WholeUnits(call, dst.type, count, BurstUnitOf(dst.Where())); }
Bursts WholeBlocks(const Call& call, const Global& dst, int64_t count) { return WholeUnits(call, dst.type, count, kBlock); }

Bursts CheckedBlocks(const Call& call, const DataCopyParams& params)
{
    RequireWork(call, "blockCount", params.blockCount);
    RequireWork(call, "blockLen", params.blockLen);
    RequireRange(call, Rule::kCopyParams, "blockCount", params.blockCount, 0, kMostBursts);
    return Bursts::Of(params);
}

void CopyBlocks(const Call& call, const Local& dst, const Global& src, const Bursts& blocks)
{
    if (dst.Where() != kL1) {
        Move(call, PIPE_MTE2, dst, BlocksOf(blocks, blocks.dstGap), src, BlocksOf(blocks, blocks.srcGap));
    } else if (RunsOnCube(call)) {
        RequireCopyable(call, dst.type);
        Instruction copy(call, PIPE_MTE2);
        const Data data = copy.Read("src", src, BlocksOf(blocks, blocks.srcGap));
        copy.Write(kL1, "dst", dst, BlocksOf(blocks, blocks.dstGap), data);
        copy.CountTransfer(kGm, kL1, data);
    }
}

void CopyBlocks(const Call& call, const Global& dst, const Local& src, const Bursts& blocks)
{
    if (src.Where() != kL1) {
        Move(call, PIPE_MTE3, dst, BlocksOf(blocks, blocks.dstGap), src, BlocksOf(blocks, blocks.srcGap));
    } else if (RunsOnCube(call)) {
        Require({"DataCopy from L1 to global memory", call.site}, Trait::kDirectCubePaths);
        Instruction copy(call, PIPE_MTE3);
        const Data data = copy.Read(kL1, "src", src, BlocksOf(blocks, blocks.srcGap));
        copy.Write("dst", dst, BlocksOf(blocks, blocks.dstGap), data);
        copy.CountTransfer(kL1, kGm, data);
    }
}

void CopyBlocks(const Call& call, const Local& dst, const Local& src, const Bursts& blocks)
{
    if (dst.Where() == kBiasTable || dst.Where() == kFixpipeBuffer) {
        return RunsOnCube(call) ? CopyToTable(call, dst, src, blocks) : void();
    }
    if (dst.type != src.type) {
        Fail(call, Rule::kUnsupported, {"it changes the type only on the way to the bias table"});
    }
    if (dst.Where() == kL1) {
        return CopyToCubeCore(call, dst, src, blocks);
    }
    if (src.Where() == kL1) {
        return CopyToVectorCore(call, dst, src, blocks, 0);
    }
    const Runs written = BlocksOf(blocks, blocks.dstGap), read = BlocksOf(blocks, blocks.srcGap);
    if (dst.Where() == src.Where() && (dst.address != src.address || blocks.dstGap != blocks.srcGap)) {
        // Both lists ascend, so one pass meets every pair that could touch.
        for (auto to = written.begin(), from = read.begin(); to != written.end() && from != read.end();) {
            const Local one = dst.As(kU8).From(to->offset), other = src.As(kU8).From(from->offset);
            RequireApart(call, "dst", one, to->bytes, "src", other, from->bytes);
            ++(one.address < other.address ? to : from);
        }
    }
    Move(call, PIPE_V, dst, written, src, read);
}

void CopyToVectorCore(const Call& call, const Local& dst, const Local& src, const Bursts& blocks, int subBlock)
{
    Require(call, Trait::kSharesBuffers);
    if (RunsOnCube(call)) {
        Instruction copy(call, PIPE_MTE1);
        const Data data = copy.Read(kL1, "src", src, BlocksOf(blocks, blocks.srcGap));
        copy.WriteOn(VectorOfBlock(call, subBlock), kUb, "dst", dst, BlocksOf(blocks, blocks.dstGap), data);
        copy.CountTransfer(kL1, kUb, data);
    }
}

void LoadBytes(const Call& call, const Local& dst, const Global& src, const Bursts& bursts, const Padding& padding,
               PaddingMode mode)
{
    CheckBytes(call, dst.type, bursts, bursts.srcGap, bursts.dstGap, mode);
    RequireCopyable(call, dst.type);
    const int64_t size = CeilDiv(BitsOf(dst.type), 8), left = padding.left * size, right = padding.right * size;
    RequireRange(call, Rule::kPadding, "the left padding in bytes", left, 0, kBlock);
    RequireRange(call, Rule::kPadding, "the right padding in bytes", right, 0, kBlock);

    const Area area = dst.Where() == kL1 && Has(Trait::kWideStaging) ? kL1 : kUb;
    RequireIn(call, "dst", dst, area);
    if (!(area == kL1 ? RunsOnCube : RunsOnVector)(call)) {
        return;
    }
    Instruction load(call, PIPE_MTE2);
    const Data loaded = load.Read("src", src, Looped(PIPE_MTE2, false, Strided(bursts.count, bursts.length, bursts.length + bursts.srcGap)));
    load.CountTransfer(kGm, area, loaded);
    const bool isCompact = mode == PaddingMode::Compact;
    const int64_t rows = isCompact ? 1 : bursts.count, length = isCompact ? bursts.count * bursts.length : bursts.length;
    const int64_t start = isCompact ? 0 : left, row = RoundUp(isCompact ? length : left + length + right, kBlock);
    const Runs written = Looped(PIPE_MTE2, true, Strided(rows, row, row + bursts.dstGap * kBlock));
    if (row == length || length == 0) {
        return load.Write(area, "dst", dst, length == 0 ? Runs() : written, loaded);
    }
    const Data filler = Filler(call, dst.type, padding, row);
    Data padded(kU8, TotalBytes(written));
    for (int64_t i = 0; i < padded.Count() / row; ++i) {
        padded.Take(i * row, filler, 0, row);
        padded.Take(i * row + start, loaded, i * length, length);
    }
    load.Write(area, "dst", dst, written, padded);
}

void StoreBytes(const Call& call, const Global& dst, const Local& src, const Bursts& bursts, PaddingMode mode)
{
    CheckBytes(call, dst.type, bursts, bursts.dstGap, bursts.srcGap, mode);
    const int64_t pitch = mode == PaddingMode::Compact ? bursts.length : RoundUp(bursts.length, kBlock) + bursts.srcGap * kBlock;
    RequireIn(call, "src", src, kUb);
    Move(call, PIPE_MTE3, dst, Strided(bursts.count, bursts.length, bursts.length + bursts.dstGap), src,
         Strided(bursts.count, bursts.length, pitch));
}

void SetPadBits(const Call& call, const void* value, size_t bytes)
{
    Require(call, Trait::kPaddedCopies);
    ThisCore().padValue.bytes.assign(static_cast<const uint8_t*>(value), static_cast<const uint8_t*>(value) + bytes);
}

void SetAtomic(const Call& call, Atomic kind, DType type)
{
    if (kind != Atomic::kAdd) {
        Require(call, Trait::kAtomicExtrema);
    }
    RequireType(call, type, kFloats | SetOf(kI16) | TypesIf(Trait::kAtomicInt32, SetOf(kI32)) | TypesIf(Trait::kAtomicNarrow, SetOf(kBf16, kI8)));
    Modes& modes = ThisCore().modes;
    modes.atomic = kind;
    modes.atomicType = type;
    modes.atomicSetter = call;
}

}  // namespace AscendC::Model

void AscendC::SetLoopModePara(const LoopModeParams& loops, DataCopyMVType way, Model::Site site)
{
    const Model::Call call{"SetLoopModePara", site};
    Model::Require(call, Model::Trait::kLoopedCopies);
    const bool loads = way == DataCopyMVType::OUT_TO_UB;
    if ((loads ? loops.loop1DstStride | loops.loop2DstStride : loops.loop1SrcStride | loops.loop2SrcStride) % Model::kBlock != 0) {
        Model::Fail(call, Model::Rule::kAlignment, {"the strides in the unified buffer must be multiples of 32 bytes"});
    }
    Model::ThisCore().modes.loops[loads] = loops;
}

void AscendC::SetAtomicNone() { Model::ThisCore().modes.atomic = Model::Atomic::kNone; }
