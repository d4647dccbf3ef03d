// Chooses each stage's tiles, by the formulas that its Plan gives for their room and time.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "../op_kernel/opdsl_sizes.h"
#include "opdsl_chip.h"

namespace opdsl {

struct Extent {
    int64_t whole, granule, most;  // a tile's size is a multiple of `granule`, up to `most`
};

struct Price {
    int64_t jobs = 1, bytes = 0, spare = 0, exchanged = 0;
    double cycles = 0;  // of the busiest core: an estimate, good only for ranking tilings
    bool isPossible = true, isPreferred = false;
};

class Tiler {
public:
    explicit Tiler(const Chip& chip) : chip_(chip) {}

    // Once for each routine of a stage.
    void Try(const std::vector<Extent>& extents, bool mayShare, const std::function<void(const Tiles&, Price&)>& pricing)
    {
        extents_ = extents, pricing_ = pricing;
        for (int32_t parts = 1; parts <= (mayShare ? chip_.cores : 1); ++parts) {
            for (int32_t depth = 2; depth > 0 && chip_.cores % parts == 0; --depth) {
                Search({ {}, static_cast<int32_t>(chip_.cores / parts), parts, depth, 0, 0, routines_});
            }
        }
        ++routines_;
    }

    // Ends a stage. False if no tiling was possible.
    bool Choose(Tiles& tiles, uint32_t& cores)
    {
        tiles = best_;
        tiles.teams = static_cast<int32_t>(Max(Min(tiles.teams, price_.jobs), 1));
        tiles.bytes = static_cast<int32_t>(Max(price_.bytes - price_.spare, kBlockBytes));
        tiles.spare = static_cast<int32_t>(price_.spare);
        cores = static_cast<uint32_t>(Max(cores, tiles.teams * tiles.parts));
        exchangedBytes = Max(exchangedBytes, tiles.parts > 1 ? price_.exchanged * tiles.teams * tiles.parts : 0);
        routines_ = 0, best_ = Tiles{};
        return tiles.parts > 0;
    }

    int64_t exchangedBytes = 0;

private:
    // Notes the best tiling that it has been asked about.
    Price PriceOf(const Tiles& tiles)
    {
        Price price;
        pricing_(tiles, price);
        price.bytes += price.spare = RoundUp(price.spare, kBlockBytes);
        const double start = 30.0 * Min(tiles.teams, price.jobs) * tiles.parts;
        price.cycles = (price.cycles * (tiles.depth == 1 ? 1.25 : 1) + start) * (price.isPossible ? 1 : 1e6);
        const bool isBetter = price.isPreferred == price_.isPreferred ? price.cycles < price_.cycles : price.isPreferred;
        if (price.isPossible && price.bytes <= chip_.ubBytes && (best_.parts == 0 || isBetter)) {
            best_ = tiles, price_ = price;
        }
        return price;
    }

    // With the most even tiles that are no larger than `most` on one axis.
    Tiles Cut(Tiles tiles, size_t axis, int64_t most) const
    {
        const Extent& extent = extents_[axis];
        const int64_t granules = Max(CeilDiv(extent.whole, extent.granule), 1);
        const int64_t count = CeilDiv(granules, Max(Min(most, extent.most) / extent.granule, 1));
        tiles.size[axis] = CeilDiv(granules, count) * extent.granule;
        return tiles;
    }

    // From the largest tile down, a little at a time, on whichever axis costs the least.
    void Search(Tiles tiles)
    {
        for (size_t axis = 0; axis < extents_.size(); ++axis) {
            tiles = Cut(tiles, axis, extents_[axis].most);
        }
        Price price = PriceOf(tiles);
        for (double lowest = HUGE_VAL, least = 0; least < HUGE_VAL && price.cycles < 2.5 * lowest;) {
            const bool fits = price.bytes <= chip_.ubBytes;
            const Tiles before = tiles;
            lowest = fits && price.isPossible ? std::fmin(lowest, price.cycles) : lowest;
            least = HUGE_VAL;
            for (size_t axis = 0; axis < extents_.size(); ++axis) {
                const Tiles trial = Cut(before, axis, before.size[axis] - 1 - before.size[axis] / (fits ? 32 : 8));
                const Price own = PriceOf(trial);
                const double cost = own.cycles * (fits ? 1 : own.bytes);
                if (trial.size[axis] < before.size[axis] && cost < least) {
                    tiles = trial, price = own, least = cost;
                }
            }
        }
    }

    const Chip chip_;
    std::vector<Extent> extents_;
    std::function<void(const Tiles&, Price&)> pricing_;
    int32_t routines_ = 0;
    Tiles best_{};
    Price price_;
};

}  // namespace opdsl
