#include "model/sliced_copies.h"

#include <cstring>

#include "model/machine.h"

namespace AscendC::Model {
namespace {

Runs RunsOf(const Call& call, DType type, const SliceInfo* axes, int rank)
{
    RequireRange(call, Rule::kCopyParams, "dimValue", rank, 1, K_MAX_DIM);
    int64_t step = BitsOf(type) / 8;
    Runs runs{{0, axes[0].burstLen * kBlock}};
    for (int axis = 0; axis < rank; step *= axes[axis++].shapeValue) {
        const SliceInfo& slice = axes[axis];
        RequireRange(call, Rule::kCopyParams, "burstLen", slice.burstLen, 1, axis == 0 ? UINT16_MAX : 1);
        RequireRange(call, Rule::kCopyParams, "endIndex", slice.endIndex, slice.startIndex, int64_t{slice.shapeValue} - 1);
        const int64_t burst = axis == 0 ? slice.burstLen * kBlock / step : 1;
        Runs outer;
        for (int64_t at = slice.startIndex; at + burst - 1 <= slice.endIndex; at += burst + slice.stride) {
            for (const Run& run : runs) {
                outer.push_back({at * step + run.offset, run.bytes});
            }
        }
        runs = outer;
    }
    return runs;
}

template <typename Dst, typename Src>
void Move(const Call& call, pipe_t pipe, const Dst& dst, const Src& src, const SliceInfo* to, const SliceInfo* from, int rank)
{
    const Runs written = RunsOf(call, dst.type, to, rank), read = RunsOf(call, src.type, from, rank);
    if (TotalBytes(written) != TotalBytes(read)) {
        Fail(call, Rule::kCopyParams, {"the slices of dst hold ", TotalBytes(written), " bytes, and those of src ", TotalBytes(read)});
    }
    for (const Run& run : pipe == PIPE_MTE2 ? written : read) {
        if (run.offset % kBlock != 0) {
            Fail(call, Rule::kAlignment, {"a slice starts ", run.offset, " bytes into the local tensor"});
        }
    }
    Instruction copy(call, pipe);
    copy.core.counters.copies += 1;
    copy.Write("dst", dst, written, copy.Read("src", src, read));
}

}  // namespace

void CopySlices(const Call& call, const Local& dst, const Global& src, const SliceInfo* to, const SliceInfo* from, int rank)
{
    Move(call, PIPE_MTE2, dst, src, to, from, rank);
}

void CopySlices(const Call& call, const Global& dst, const Local& src, const SliceInfo* to, const SliceInfo* from, int rank)
{
    Move(call, PIPE_MTE3, dst, src, to, from, rank);
}

void LoadAxes(const Call& call, const Local& dst, const Global& src, const PaddedAxis* axes, int rank, const void* constant)
{
    Require({"DataCopy with NdDmaParams", call.site}, Trait::kLoopedCopies);
    RequireRange(call, Rule::kCopyParams, "the rank", rank, 1, 5);
    const int64_t size = BitsOf(dst.type) / 8;
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) {
        RequireWork(call, "loopSize", axes[axis].size);
        count *= axes[axis].left + axes[axis].size + axes[axis].right;
        RequireRange(call, Rule::kBounds, "the number of elements", count, 0, ThisChip().ubBytes);
    }
    Runs read, written, padding;
    for (int64_t i = 0; i < count; ++i) {
        int64_t from = 0, to = 0, rest = i;
        bool isPadding = false;
        for (const PaddedAxis* axis = axes; axis < axes + rank; ++axis) {
            const int64_t extent = axis->left + axis->size + axis->right, at = rest % extent;
            const int64_t nearest = Std::min(Std::max<int64_t>(at - axis->left, 0), axis->size - 1);
            isPadding |= constant && nearest != at - axis->left;
            from += nearest * axis->srcStride;
            to += at * axis->dstStride;
            rest /= extent;
        }
        Append(isPadding ? padding : written, to * size, size);
        Append(read, from * size, isPadding ? 0 : size);
    }
    Instruction load(call, PIPE_MTE2);
    load.core.counters.copies += 1;
    load.Write("dst", dst, written, load.Read("src", src, read));
    Data filler(kU8, TotalBytes(padding));
    for (size_t at = 0; at < filler.bytes.size(); at += size) {
        std::memcpy(&filler.bytes[at], constant, size);
    }
    load.Write("dst", dst, padding, filler);
}

}  // namespace AscendC::Model
