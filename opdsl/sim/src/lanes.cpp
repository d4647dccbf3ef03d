#include "model/lanes.h"
#include "model/recording.h"

#include <cstring>

namespace AscendC::Model {
namespace {

uint64_t LowBits(int64_t count) { return count >= 64 ? ~0ULL : count <= 0 ? 0 : (1ULL << count) - 1; }

// In bytes of the unified buffer.
Run Hull(const Local& tensor, const Runs& runs)
{
    int64_t low = INT64_MAX / 2, high = 0;
    for (const Run& run : runs) {
        low = Std::min(low, run.offset);
        high = Std::max(high, run.offset + run.bytes);
    }
    return {tensor.address + low, high - low};
}

bool Ascend(const Runs& runs)
{
    for (size_t i = 1; i < runs.size(); ++i) {
        if (runs[i].offset < runs[i - 1].offset + runs[i - 1].bytes) {
            return false;
        }
    }
    return true;
}

}  // namespace

void RequireVectorCore(const Call& call)
{
    if (ThisCore().type == AIC) {
        Fail(call, Rule::kUnsupported, {"a cube core has no vector unit"});
    }
}

void SetMaskBits(uint64_t high, uint64_t low)
{
    ThisCore().modes.mask[0] = low;
    ThisCore().modes.mask[1] = high;
}

void SetMaskLength(const Call& call, DType type, MaskMode mode, int64_t length)
{
    if (mode == MaskMode::COUNTER) {
        return SetMaskBits(0, length);
    }
    RequireRange(call, Rule::kMask, "the mask", length, 0, Std::min<int64_t>(128, kRepeatBytes * 8 / BitsOf(type)));
    SetMaskBits(LowBits(length - 64), LowBits(length));
}

Lanes::Lanes(const Call& call, const Extent& extent, int bits, int64_t mostRepeats)
    : width(kRepeatBytes * 8 / bits), repeats(extent.repeats), call_(call), isContiguous_(extent.isCount)
{
    Modes& modes = ThisCore().modes;
    RequireVectorCore(call);
    const Mask& mask = extent.mask;
    if (extent.isCount && extent.setsMask) {
        total_ = mask.count;
        SetMaskNorm();
        ResetMask();
    } else if (modes.countsElements) {
        if (extent.setsMask) {
            SetMaskBits(0, mask.bits ? mask.bits[0] : mask.count);
        }
        total_ = modes.mask[0];
    } else if (extent.isCount) {
        Fail(call, Rule::kMask, {"without isSetMask it needs SetMaskCount and SetVectorMask first"});
    }
    if (extent.isCount || modes.countsElements) {
        RequireWork(call, "count", total_);
        RequireRange(call, Rule::kBounds, "count", total_, 0, ThisChip().ubBytes * 8);
        if (extent.countsEachRepeat) {
            RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, mostRepeats);
            Append(spans_, 0, width = total_);
            total_ = -1;
        } else {
            repeats = CeilDiv(total_, width);
        }
        return;
    }

    RequireWork(call, "repeatTime", repeats);
    RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, mostRepeats);
    if (extent.setsMask && mask.bits) {
        if (width <= 64 && (mask.bits[1] != 0 || (mask.bits[0] & ~LowBits(width)))) {
            Fail(call, Rule::kMask, {"the mask has bits beyond the ", width, " lanes of a repeat"});
        }
        SetMaskBits(mask.bits[1], mask.bits[0]);
    } else if (extent.setsMask) {
        RequireRange(call, Rule::kMask, "the mask", mask.count, 0, width);
        SetMaskBits(LowBits(mask.count - 64), LowBits(mask.count));
    }
    if (extent.setsMask && !mask.bits) {
        Append(spans_, 0, mask.count);
    } else {
        for (int64_t lane = 0; lane < Std::min<int64_t>(width, 128); ++lane) {
            Append(spans_, lane, modes.mask[lane / 64] >> lane % 64 & 1);
        }
    }
    RequireWork(call, "the mask", spans_.size());
}

int64_t Lanes::Count() const
{
    return total_ >= 0 ? Std::min(total_ - first_ * width, repeats * width) : repeats * TotalBytes(spans_);
}

Lanes Lanes::Only(int64_t repeat) const
{
    Lanes one = *this;
    one.first_ = repeat;
    one.repeats = 1;
    return one;
}

Runs Lanes::RunsOf(const Operand& operand) const
{
    const int64_t bits = BitsOf(operand.view.type);
    Runs runs;
    const auto append = [&](int64_t origin, int64_t lane, int64_t lanes) {
        if (bits < 8 && (lane | lanes) % 2 != 0) {
            Fail(call_, Rule::kMask, {"4-bit elements take part in whole bytes, so in pairs"});
        }
        Append(runs, origin + lane * bits / 8, lanes * bits / 8);
    };
    if (isContiguous_) {
        append(0, first_ * width, Count());
        return runs;
    }
    const int64_t perBlock = kBlock * 8 / bits;
    ForEachSpan([&](int64_t repeat, int64_t lane, int64_t lanes) {
        const int64_t origin = repeat * operand.repeatStride * kBlock;
        if (operand.blockStride == 1) {
            return append(origin, lane, lanes);
        }
        for (const int64_t end = lane + lanes; lane < end; lane = RoundUp(lane + 1, perBlock)) {
            append(origin + lane / perBlock * operand.blockStride * kBlock, lane % perBlock,
                   Std::min(end, RoundUp(lane + 1, perBlock)) - lane);
        }
    });
    return runs;
}

Data Lanes::Read(Instruction& instruction, const char* role, const Operand& operand) const
{
    if (!operand.IsScalar()) {
        NoteBanks(operand, false);
        return instruction.Read(role, operand.view, RunsOf(operand));
    }
    if (operand.isFirstElement) {
        const int64_t size = BitsOf(operand.view.type) / 8;
        return instruction.Read(role, operand.view, Runs(Count(), {0, size}), size);
    }
    Data data(operand.view.type, Count());
    const size_t total = data.bytes.size();
    size_t done = Std::min<size_t>(total, CeilDiv(BitsOf(data.type), 8));
    std::memcpy(data.bytes.data(), operand.scalar, done);
    for (; done < total; done *= 2) {
        std::memcpy(&data.bytes[done], data.bytes.data(), Std::min(done, total - done));
    }
    return data;
}

void Lanes::Write(Instruction& instruction, const Operand& dst, const Data& data) const
{
    const int64_t perBlock = kBlock * 8 / BitsOf(dst.view.type);
    if (dst.blockStride == 0 && (total_ >= 0 ? total_ : spans_.empty() ? 0 : spans_.back().offset + spans_.back().bytes) > perBlock) {
        Fail(call_, Rule::kRepeat, {"with a block stride of 0 the blocks of dst overwrite each other"});
    }
    NoteBanks(dst, true);
    instruction.Write("dst", dst.view, RunsOf(dst), data);
}

void Lanes::NoteBanks(const Operand& operand, bool isWritten) const
{
    if (isRecording && first_ == 0) {
        const int64_t blocks = Std::min<int64_t>(CeilDiv(width * BitsOf(operand.view.type), kBlock * 8), DEFAULT_BLK_NUM);
        Recording::CurrentWork().banks.push_back({operand.view.address / kBlock, blocks, isContiguous_ ? 1 : operand.blockStride,
                                                  isContiguous_ ? blocks : operand.repeatStride, isWritten});
    }
}

void Lanes::CheckOverlap(const Operand& dst, const char* role, const Operand& src) const
{
    if (skipsArithmetic || src.IsScalar() || (dst.view.buffer != src.view.buffer && dst.view.buffer >= 0 && src.view.buffer >= 0)) {
        return;
    }
    const Runs written = RunsOf(dst);
    const Run to = Hull(dst.view, written), from = Hull(src.view, RunsOf(src));
    if (to.offset >= from.offset + from.bytes || from.offset >= to.offset + to.bytes) {
        return;
    }
    const int dstBits = BitsOf(dst.view.type), srcBits = BitsOf(src.view.type);
    const bool isInStep = dst.blockStride == src.blockStride && dstBits <= srcBits;
    const bool isAlike = isContiguous_ || (dst.repeatStride == src.repeatStride && dstBits == srcBits);
    if (dst.view.address == src.view.address && isInStep && isAlike && Ascend(written)) {
        return;
    }
    std::vector<int32_t> writer(to.bytes, -1);
    for (int64_t repeat = first_; repeat < first_ + repeats; ++repeat) {
        const Runs ours = Only(repeat).RunsOf(dst), theirs = Only(repeat).RunsOf(src);
        const bool isInPlace = isInStep && dst.view.address + ours[0].offset == src.view.address + theirs[0].offset;
        for (const Run& run : ours) {
            for (int64_t i = 0; i < run.bytes; ++i) {
                int32_t& first = writer[dst.view.address + run.offset + i - to.offset];
                first = first < 0 ? repeat : first;
            }
        }
        for (const Run& run : theirs) {
            const int64_t start = src.view.address + run.offset - to.offset;
            for (int64_t i = Std::max<int64_t>(start, 0); i < Std::min(start + run.bytes, to.bytes); ++i) {
                if (writer[i] == repeat && !isInPlace) {
                    Fail(call_, Rule::kOverlap, {"in repeat ", repeat, ", dst overlaps ", role, " without being the same"});
                }
                if (writer[i] >= 0 && writer[i] < repeat) {
                    Fail(call_, Rule::kOverlap, {"repeat ", repeat, " reads in ", role, " what repeat ", writer[i], " wrote"});
                }
            }
        }
    }
}

}  // namespace AscendC::Model

namespace AscendC {

void InitSocState()
{
    Model::Core& core = Model::ThisCore();
    core.modes = {};
    if (Model::Has(Model::Trait::kRegisters)) {
        core.control.bits = Model::Control::kDefault | (core.control.bits & 1ULL << Model::Control::kKeepsInfinities);
    } else {
        core.cube.boundary = 0;
        core.cube.paddingBits = 0;
    }
}

void SetMaskCount() { Model::ThisCore().modes.countsElements = true; }
void SetMaskNorm() { Model::ThisCore().modes.countsElements = false; }
void ResetMask() { Model::SetMaskBits(~0ULL, ~0ULL); }

}  // namespace AscendC
