// The tiles of a skeleton's loops and the boxes that they take, in plain C++11 for host and kernel.
#pragma once

#include "opdsl_sizes.h"

namespace opdsl {

enum class Walk {
    kParallel,  // tiles are independent, and are dealt out to the cores
    kStreamed,  // one core takes the tiles in order
    kWhole,     // never cut
};

struct Loop {
    Walk walk;
    int64_t extent;
};

template <int Loops>
struct Nest {
    Loop loop[Loops];
    int64_t passes;  // over the streamed loops, when they have more than one tile
};

// What a tile takes of one loop.
struct Span {
    int64_t start;
    int64_t count;
    bool last;
    bool strided;  // so that `start` may lie anywhere in a block
};

// The run from the first to the last position that a span reaches in steps of `stride`.
OPDSL_INLINE Span Stretch(const Span& span, int64_t stride)
{
    const int64_t reach = (span.count - 1) * stride;
    return {span.start * stride + Min(reach, 0), Max(reach, -reach) + 1, span.last, true};
}

OPDSL_INLINE Span Add(const Span& a, const Span& b)
{
    return {a.start + b.start, a.count + b.count - 1, a.last && b.last, true};
}

template <int Loops>
struct Tile {
    Span span[Loops];
    int64_t pass;
    int64_t passes;  // 1 if the streamed loops fit in one tile

    OPDSL_INLINE bool InLastPass() const { return pass + 1 == passes; }
};

// A nest, cut by the host's tile sizes. A job is one tile of the parallel loops; its steps are the
// tiles of the streamed loops, once for each pass.
template <int Loops>
class Schedule {
public:
    OPDSL_INLINE Schedule(const Nest<Loops>& nest, const int64_t* tileSize) : nest_(nest)
    {
        for (int i = 0; i < Loops; ++i) {
            size_[i] = tileSize[i];
            tiles_[i] = Max(1, CeilDiv(nest.loop[i].extent, size_[i]));
            (IsParallel(i) ? jobs_ : sweep_) *= tiles_[i];
        }
    }

    OPDSL_INLINE int64_t Jobs() const { return jobs_; }
    OPDSL_INLINE int64_t Passes() const { return sweep_ > 1 ? nest_.passes : 1; }
    OPDSL_INLINE int64_t Steps() const { return sweep_ * Passes(); }

    OPDSL_INLINE Tile<Loops> At(int64_t job, int64_t step) const
    {
        Tile<Loops> tile;
        tile.pass = step / sweep_;
        tile.passes = Passes();
        for (int i = Loops - 1; i >= 0; --i) {
            int64_t& counter = IsParallel(i) ? job : step;
            const int64_t index = counter % tiles_[i];
            const int64_t start = index * size_[i];
            const int64_t count = Min(size_[i], nest_.loop[i].extent - start);
            tile.span[i] = {start, count, index + 1 == tiles_[i], false};
            counter /= tiles_[i];
        }
        return tile;
    }

    OPDSL_INLINE Tile<Loops> Widest() const { return At(0, 0); }

private:
    OPDSL_INLINE bool IsParallel(int i) const { return nest_.loop[i].walk == Walk::kParallel; }

    Nest<Loops> nest_;
    int64_t size_[Loops];
    int64_t tiles_[Loops];
    int64_t jobs_ = 1;
    int64_t sweep_ = 1;
};

// What a tile takes of one axis of a tensor's memory.
struct Range {
    int64_t start;
    int64_t count;  // 0 where the tile lies outside the tensor
    int64_t extent;
    int64_t most;  // the count of any tile as wide, wherever it lies
};

OPDSL_INLINE Range All(int64_t extent) { return {0, extent, extent, extent}; }

// `span` moved by `offset`, on an axis whose steps are `block` indices apart.
OPDSL_INLINE Range Cut(const Span& span, int64_t extent, int64_t offset = 0, int64_t block = 1)
{
    const int64_t low = span.start + offset;
    const int64_t start = Min(Max(FloorDiv(low, block), 0), extent);
    const int64_t end = Min(Max(FloorDiv(low + span.count + block - 1, block), start), extent);
    const int64_t most = CeilDiv(span.count + (span.strided ? block - 1 : FloorMod(offset, block)), block);
    return {start, end - start, extent, Min(Max(most, 1), extent)};
}

OPDSL_INLINE Range Point(int64_t extent, int64_t position = 0, int64_t block = 1)
{
    return Cut(Span{0, 1, true, false}, extent, position, block);
}

// A tile of a tensor, with the axes in the order of its memory. In the unified buffer its rows
// (runs along the last axis) lie in that order too, `Pitch()` bytes apart.
template <int Rank>
struct Box {
    int64_t itemBytes;
    Range axis[Rank];

    OPDSL_INLINE int64_t RowBytes() const { return axis[Rank - 1].count * itemBytes; }
    OPDSL_INLINE int64_t Pitch() const { return RoundUp(RowBytes(), kBlockBytes); }

    OPDSL_INLINE int64_t Rows() const
    {
        int64_t rows = RowBytes() > 0 ? 1 : 0;
        for (int i = 0; i + 1 < Rank; ++i) {
            rows *= axis[i].count;
        }
        return rows;
    }

    // The room for any tile as wide.
    OPDSL_INLINE int64_t BufferBytes() const
    {
        int64_t bytes = RoundUp(axis[Rank - 1].most * itemBytes, kBlockBytes);
        for (int i = 0; i + 1 < Rank; ++i) {
            bytes *= axis[i].most;
        }
        return bytes;
    }

    OPDSL_INLINE int64_t GlobalOffset(int64_t row) const
    {
        int64_t offset = axis[Rank - 1].start;
        int64_t stride = axis[Rank - 1].extent;
        for (int i = Rank - 2; i >= 0; --i) {
            offset += (axis[i].start + row % axis[i].count) * stride;
            stride *= axis[i].extent;
            row /= axis[i].count;
        }
        return offset * itemBytes;
    }
};

// The room for a box's elements as 4-byte values.
template <int Rank>
OPDSL_INLINE int64_t WidenedBytes(const Box<Rank>& box)
{
    return box.BufferBytes() / box.itemBytes * Max(box.itemBytes, 4);
}

}  // namespace opdsl
