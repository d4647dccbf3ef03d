// Chooses the tiles of a fused kernel: as large as fit, then as many as keep every core busy.
#ifndef OPDSL_ROW_SPLIT_H
#define OPDSL_ROW_SPLIT_H

#include <cmath>
#include <cstring>
#include <functional>
#include <string>

#include "../op_kernel/opdsl_walk.h"
#include "opdsl_chip.h"

namespace opdsl {

// A float that rounds to a narrower dtype as `value` itself does.
inline float RoundedToOdd(long double value)
{
    const float nearest = static_cast<float>(value);
    uint32_t code;
    std::memcpy(&code, &nearest, sizeof code);
    return nearest == value || code % 2 == 1 ? nearest : std::nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
}

// Whether no tile holds just the last few of a row's first `width` columns.
inline bool EndsInAtLeast(const RowWalk& walk, int64_t width, int64_t fewest)
{
    int64_t index = 0;  // of the last tile that starts within them
    for (int64_t beyond = walk.split.colTiles; beyond - index > 1;) {
        const int64_t middle = (index + beyond) / 2;
        (walk.ColStart(middle) < width ? index : beyond) = middle;
    }
    return width <= 0 || width - walk.ColStart(index) >= fewest;
}

class RowSplitter {
public:
    RowSplitter(const RowSpace& space, const Chip& chip, int64_t (*ubBytes)(const RowWalk&))
        : space_(space), chip_(chip), ubBytes_(ubBytes) {}

    // For a chip that stores whole blocks only.
    int64_t fewestRows = 1;
    std::function<bool(const RowWalk&)> canStore = [](const RowWalk&) { return true; };

    // Returns why there is no split, or else an empty string.
    std::string Choose(RowSplit& split) const
    {
        const int64_t mostRowTiles = Max(1, space_.rows / fewestRows);
        const int64_t mostColTiles = CeilDiv(space_.cols, space_.granule);
        split = {mostRowTiles, 1, 2};
        // One pass that overlaps nothing is less work than several passes that overlap.
        if (!Fits(split) && space_.reductions > 0 && Fits({mostRowTiles, 1, 1})) {
            split.buffers = 1;
        }
        if (!Fewest(split, &RowSplit::colTiles, mostColTiles)) {
            return "the smallest tile does not fit the unified buffer";
        }
        const char* const tooMany = "the shape needs more than 2^31 tiles";  // which Share cannot deal out
        if (split.colTiles > INT32_MAX) {
            return tooMany;
        }
        if (split.colTiles == 1) {
            Fewest(split, &RowSplit::rowTiles, mostRowTiles);
            Balance(split, &RowSplit::rowTiles, mostRowTiles);
        }
        if (space_.reductions == 0 && split.rowTiles == mostRowTiles) {
            Balance(split, &RowSplit::colTiles, mostColTiles);
        }
        while (!canStore(RowWalk(space_, split))) {
            if (++split.colTiles > Min(mostColTiles, INT32_MAX)) {
                return "this chip stores whole blocks only, and every split leaves part of a row under 32 bytes";
            }
        }
        return Max(split.rowTiles, split.colTiles) > INT32_MAX ? tooMany : "";
    }

private:
    using Count = int64_t RowSplit::*;

    bool Fits(const RowSplit& split) const
    {
        const int64_t mostRows = 255 * 8;  // of one Brcb
        const RowWalk walk(space_, split);
        return Capacity(walk).rows <= mostRows && ubBytes_(walk) <= chip_.ubBytes;
    }

    // Bisects for the lowest count that fits. False if not even `most` does.
    bool Fewest(RowSplit& split, Count count, int64_t most) const
    {
        int64_t tooFew = 0;
        while (most - tooFew > 1) {
            split.*count = (tooFew + most) / 2;
            (Fits(split) ? most : tooFew) = split.*count;
        }
        split.*count = most;
        return Fits(split);
    }

    // Raises a count where the busiest core then finishes sooner.
    void Balance(RowSplit& split, Count count, int64_t most) const
    {
        RowSplit trial = split;
        for (most = Min(most, split.*count + chip_.cores); trial.*count <= most; ++(trial.*count)) {
            if (Duration(trial) < Duration(split) && canStore(RowWalk(space_, trial))) {
                split = trial;
            }
        }
    }

    // In elements of work. The costs of starting a tile and a core are estimates, not measurements.
    double Duration(const RowSplit& split) const
    {
        const double tileCost = 512;
        const double coreCost = 8;
        const int64_t jobs = RowWalk(space_, split).Jobs();
        const double elements = static_cast<double>(space_.rows) * space_.cols / split.rowTiles / split.colTiles;
        return CeilDiv(jobs, chip_.cores) * (elements + tileCost) + Min(jobs, chip_.cores) * coreCost;
    }

    const RowSpace space_;
    const Chip chip_;
    int64_t (*const ubBytes_)(const RowWalk&);
};

}  // namespace opdsl

#endif
