// Chooses each stage's tiles, by the formulas that its Plan gives for their room and time.
#pragma once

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
        // Equally many tiles may be better in another shape, to which no change on one axis leads.
        for (double before = -1; best_.parts > 0 && best_.routine == routines_ && price_.cycles != before;) {
            before = price_.cycles;
            for (size_t pair = 0; pair < extents_.size() * extents_.size(); ++pair) {
                const size_t longer = pair / extents_.size(), shorter = pair % extents_.size();
                if (longer != shorter) {
                    Refine(Halved(Cut(best_, longer, 2 * best_.size[longer]), shorter));
                }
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
        exchangedBytes = Max(exchangedBytes, price_.exchanged * tiles.teams);
        routines_ = 0, best_ = Tiles{};
        return tiles.parts > 0;
    }

    // Ends a stage that does the work of others, which take `cycles`. Its routine is -1 if they are to do it.
    // It may seem to take twice as long, since their traffic also takes bandwidth from other cores.
    void ChooseInPlaceOf(double cycles, Tiles& tiles, uint32_t& cores)
    {
        uint32_t own = cores;
        if (Choose(tiles, own) && Cycles() <= 2 * cycles) {
            cores = own;
        } else {
            tiles.routine = -1;
        }
    }

    // Of the stage that has just been ended.
    double Cycles() const { return price_.cycles; }

    int64_t exchangedBytes = 0;

private:
    // Notes the best tiling that it has been asked about.
    Price PriceOf(const Tiles& tiles)
    {
        Price price;
        pricing_(tiles, price);
        price.bytes += price.spare = RoundUp(price.spare, kBlockBytes);
        const double start = 30.0 * Min(tiles.teams, price.jobs) * tiles.parts;
        // Cores that wait count against a tiling, once there is work for all.
        const double idle = 1.0 * RoundUp(price.jobs, tiles.teams) / Max(price.jobs, 1);
        price.cycles *= price.cycles > 4000 * idle ? idle * idle : 1;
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

    Tiles Halved(const Tiles& tiles, size_t axis) const
    {
        return Cut(tiles, axis, RoundUp(CeilDiv(tiles.size[axis], 2), extents_[axis].granule));
    }

    void Search(Tiles tiles)
    {
        for (size_t axis = 0; axis < extents_.size(); ++axis) {
            tiles = Cut(tiles, axis, extents_[axis].most);
        }
        // Halves whichever axis costs the least time, until the buffers fit.
        Price price = PriceOf(tiles);
        for (bool isSmaller = true; isSmaller && price.bytes > chip_.ubBytes;) {
            const Tiles before = tiles;
            const int64_t bytes = price.bytes;
            isSmaller = false;
            for (size_t axis = 0; axis < extents_.size(); ++axis) {
                const Tiles half = Halved(before, axis);
                const Price trial = PriceOf(half);
                const bool helps = trial.bytes < bytes, isQuicker = trial.cycles < 0.98 * price.cycles;
                if (half.size[axis] < before.size[axis] && (!isSmaller || (helps && (isQuicker || price.bytes == bytes)))) {
                    tiles = half, price = trial, isSmaller = true;
                }
            }
        }
        Refine(tiles);
    }

    // On each axis in turn, tries the sizes from twice as large down, in steps that grow.
    void Refine(Tiles tiles)
    {
        Price price = PriceOf(tiles);
        for (size_t turn = 0; turn < 2 * extents_.size() && price.bytes <= chip_.ubBytes; ++turn) {
            const size_t axis = turn % extents_.size();
            Tiles trial = Cut(tiles, axis, 2 * tiles.size[axis]);
            for (int64_t tried = 0, size = 0; trial.size[axis] != size; ++tried) {
                const Price own = PriceOf(trial);
                if (own.bytes <= chip_.ubBytes && own.cycles < price.cycles) {
                    tiles = trial, price = own;
                }
                size = trial.size[axis];
                trial = Cut(trial, axis, size - 1 - size / (tried < 24 ? 32 : 3));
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
