// How a fused kernel walks its rows and divides its buffers, in C++11 that host and kernel share.
#ifndef OPDSL_WALK_H
#define OPDSL_WALK_H

#include "opdsl_tiles.h"

namespace opdsl {

// What there is to compute: `slow * fast` matrices of `rows` by `cols`.
struct RowSpace {
    int64_t slow;  // these matrices follow one another
    int64_t rows;
    int64_t fast;  // these take turns at each tile of rows, since they share an operand
    int64_t cols;
    int64_t granule;     // the elements in a block of the narrowest dtype
    int64_t reductions;  // the passes over a row that come before its results
    bool writesColumns;  // false if the results are only a value for each row
};

// The host's choice. Tiles differ in size by one row, or one granule of columns, at most.
struct RowSplit {
    int64_t rowTiles;
    int64_t colTiles;
    int64_t buffers;  // of a queue
};

// In the unified buffer the rows of a tile are `pitch` elements apart, whatever their dtype.
// Vector calls run over the gaps too, and nothing reads what they compute there.
struct RowTile {
    int64_t slow;
    int64_t fast;
    int64_t row;
    int64_t col;
    int32_t rows;
    int32_t pitch;
    int32_t size;   // rows * pitch
    int32_t lanes;  // the granule
    int32_t pass;
    bool whole;  // one pass does everything

    OPDSL_INLINE bool InPass(int32_t number) const { return whole || pass == number; }
    OPDSL_INLINE bool Reaches(int32_t number) const { return whole || pass >= number; }
    // How many of a row's first `width` columns lie in this tile.
    OPDSL_INLINE int32_t Cols(int64_t width) const
    {
        return static_cast<int32_t>(Max(Min(width - col, pitch), 0));
    }
};

// Where part `index` starts, when `total` things are dealt into `parts` runs.
OPDSL_INLINE int64_t Share(int64_t total, int64_t parts, int64_t index)
{
    return total / parts * index + total % parts * index / parts;
}

// A job is a tile, or, if rows are reduced, all the tiles of some rows: its steps.
class RowWalk {
public:
    OPDSL_INLINE RowWalk(const RowSpace& space, const RowSplit& split) : space(space), split(split) {}

    OPDSL_INLINE int64_t Jobs() const
    {
        return (space.reductions > 0 ? 1 : split.colTiles) * space.slow * split.rowTiles * space.fast;
    }

    OPDSL_INLINE int64_t Steps() const
    {
        return IsWhole() ? 1 : space.reductions * split.colTiles + (space.writesColumns ? split.colTiles : 1);
    }

    OPDSL_INLINE int64_t RowStart(int64_t index) const { return Share(space.rows, split.rowTiles, index); }

    OPDSL_INLINE int64_t ColStart(int64_t index) const
    {
        return Share(CeilDiv(space.cols, space.granule), split.colTiles, index) * space.granule;
    }

    OPDSL_INLINE RowTile At(int64_t job, int64_t step) const
    {
        const int64_t rowTile = job / space.fast % split.rowTiles;
        const int64_t matrix = job / space.fast / split.rowTiles;
        const int64_t colTile = space.reductions > 0 ? step % split.colTiles : matrix / space.slow;
        RowTile tile;
        tile.slow = matrix % space.slow;
        tile.fast = job % space.fast;
        tile.row = RowStart(rowTile);
        tile.col = ColStart(colTile);
        tile.rows = static_cast<int32_t>(RowStart(rowTile + 1) - tile.row);
        tile.pitch = static_cast<int32_t>(ColStart(colTile + 1) - tile.col);
        tile.size = tile.rows * tile.pitch;
        tile.lanes = static_cast<int32_t>(space.granule);
        tile.pass = static_cast<int32_t>(step / split.colTiles);
        tile.whole = IsWhole();
        return tile;
    }

    const RowSpace space;
    const RowSplit split;

private:
    OPDSL_INLINE bool IsWhole() const { return space.reductions == 0 || split.colTiles == 1; }
};

// What a tile takes of a tensor: `runs` runs of `length` elements. They are `stride` elements apart
// in global memory, and `pitch` apart in the unified buffer.
struct Window {
    int64_t offset;
    int64_t runs;
    int64_t length;
    int64_t stride;
    int64_t pitch;
};

// In each of these, `start` is the tensor's element at row 0 and column 0 of the matrix.
OPDSL_INLINE Window OfTile(const RowTile& tile, int64_t start, int64_t stride, int64_t width)
{
    return {start + tile.row * stride + tile.col, tile.rows, tile.Cols(width), stride, tile.pitch};
}

OPDSL_INLINE Window OfColumns(const RowTile& tile, int64_t start, int64_t width)
{
    return {start + tile.col, 1, tile.Cols(width), 0, tile.pitch};
}

OPDSL_INLINE Window OfRows(const RowTile& tile, int64_t start) { return {start + tile.row, 1, tile.rows, 0, 0}; }

// For values, one a row, that do not touch in memory or are stored in several copies.
OPDSL_INLINE Window OfLanes(const RowTile& tile, int64_t start, int64_t stride, int64_t copies)
{
    return {start + tile.row * stride, tile.rows, copies, stride, tile.lanes};
}

OPDSL_INLINE Window OfSingle(const RowTile&, int64_t start) { return {start, 1, 1, 0, 0}; }

// The window of a strided slice: `step` elements for each column, and only `reach` for the last.
OPDSL_INLINE Window InGroups(const RowTile& tile, const Window& w, int64_t step, int64_t reach)
{
    return {w.offset + tile.col * (step - 1), w.runs, Max((w.length - 1) * step + reach, 0), w.stride, w.pitch * step};
}

// Part of an output's surround: `planes` times `runs` runs of `length` elements.
struct Margin {
    int64_t offset;
    int64_t planes;
    int64_t planeStride;
    int64_t runs;
    int64_t stride;
    int64_t length;
};

// A figure for each form that a value can have.
struct ByForm {
    int64_t tile;
    int64_t columns;  // one value for each column
    int64_t rows;     // one for each row
    int64_t lanes;    // a granule for each row
    int64_t single;
};

// Buffers hold a multiple of this many elements, so that even a mask of bits fills whole blocks.
constexpr int64_t kElementStep = 256;

// On 2002 a Brcb of 16-bit values overwrites this much after its result, and then restores it. That
// must not be another buffer, which a copy may be using.
constexpr int64_t kBrcbOverrunBytes = 256;

// What the largest tile needs.
struct Capacity {
    OPDSL_INLINE explicit Capacity(const RowWalk& walk)
    {
        const int64_t granule = walk.space.granule;
        rows = CeilDiv(walk.space.rows, walk.split.rowTiles);
        pitch = CeilDiv(CeilDiv(walk.space.cols, granule), walk.split.colTiles) * granule;
        elements.tile = RoundUp(rows * pitch, kElementStep);
        elements.columns = RoundUp(pitch, kElementStep);
        elements.rows = RoundUp(rows, kElementStep);
        elements.lanes = RoundUp(RoundUp(rows, 8) * granule + kBrcbOverrunBytes / 2, kElementStep);
        elements.single = kElementStep;
    }

    // `bits` is the sum of the dtypes' widths, over the values of each form.
    OPDSL_INLINE int64_t Bytes(const ByForm& bits) const
    {
        return (bits.tile * elements.tile + bits.columns * elements.columns + bits.rows * elements.rows +
                bits.lanes * elements.lanes + bits.single * elements.single) / 8;
    }

    // The scratch space of RowOps: a block for each row to spread its value, and to reduce it also
    // a partial result and, for a long row, one repeat.
    OPDSL_INLINE int64_t SpreadBytes() const { return RoundUp(rows, 8) * kBlockBytes + kBrcbOverrunBytes; }
    OPDSL_INLINE int64_t ReduceBytes() const
    {
        return SpreadBytes() + RoundUp(rows, 8) * 4 + (pitch > 64 ? rows * 256 : 0);
    }
    // RowFolds takes a repeat and two blocks for each row, which covers the above too.
    OPDSL_INLINE int64_t FoldBytes() const { return RoundUp(rows, 8) * 10 * kBlockBytes; }
    // A tile of offsets for Pick. The math library makes do with as much, given a few repeats at least.
    OPDSL_INLINE int64_t TileBytes() const { return Max(elements.tile * 4, 4096); }
    // On the register-based chips, Power keeps three intermediates of its count, rounded up to 32.
    OPDSL_INLINE int64_t PowerBytes() const { return 3 * RoundUp(TileBytes(), 128); }

    int64_t rows;
    int64_t pitch;
    ByForm elements;
};

}  // namespace opdsl

#endif
