// Chooses the tiles of a library call: as large as fit, and of even size on every core.
#ifndef OPDSL_TILE_SEARCH_H
#define OPDSL_TILE_SEARCH_H

#include <functional>

#include "../op_kernel/opdsl_tiles.h"
#include "opdsl_chip.h"

namespace opdsl {
namespace library {

// The largest multiple of `step` up to `most` that fits, or 0. What is smaller must fit too.
inline int64_t Largest(int64_t step, int64_t most, const std::function<bool(int64_t)>& fits)
{
    int64_t low = 0;
    for (int64_t high = most / step; low < high;) {
        const int64_t middle = (low + high + 1) / 2;
        if (fits(middle * step)) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low * step;
}

// The smallest multiple of `step` that covers `total` in `parts` parts.
inline int64_t PartOf(int64_t total, int64_t parts, int64_t step)
{
    return RoundUp(CeilDiv(total, parts), step);
}

// The smallest tile that covers `total` in as few tiles as `most` does.
inline int64_t Evened(int64_t total, int64_t most, int64_t step)
{
    return PartOf(total, CeilDiv(total, most), step);
}

// Gives each core a run of consecutive rows.
template <typename Tiling>
void ShareRows(Tiling& t, const Chip& chip, int64_t rows, int64_t step)
{
    t.rowsPerCore = PartOf(rows, chip.cores, step);
    t.cores = static_cast<uint32_t>(CeilDiv(rows, t.rowsPerCore));
}

// What a call on whole rows takes of the unified buffer, in bytes, for a tile of so many rows.
struct RowNeeds {
    int64_t rows;
    std::function<int64_t(int64_t)> buffers;
    std::function<int64_t(int64_t)> leastTmp;  // with which the library works
    std::function<int64_t(int64_t)> bestTmp;   // with which it takes all rows at once
};

// Tiles of a multiple of `step` rows, with the best temporary space. False if none fits.
template <typename Tiling>
bool FitTiles(Tiling& t, const Chip& chip, const RowNeeds& needs, int64_t step, int64_t mostRows)
{
    const auto tmp = [&](int64_t rows) { return RoundUp(Max(needs.leastTmp(rows), needs.bestTmp(rows)), kBlockBytes); };
    ShareRows(t, chip, needs.rows, step);
    const int64_t fitting = Largest(step, Min(t.rowsPerCore, mostRows), [&](int64_t rows) {
        // The first test keeps huge shapes from the library's 32-bit arithmetic.
        return needs.buffers(rows) <= chip.ubBytes && needs.buffers(rows) + tmp(rows) <= chip.ubBytes;
    });
    if (fitting == 0) {
        return false;
    }
    t.tileRows = Evened(t.rowsPerCore, fitting, step);
    t.tmpBytes = static_cast<uint32_t>(tmp(t.tileRows));
    return true;
}

}  // namespace library
}  // namespace opdsl

#endif
