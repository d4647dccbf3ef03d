// Chooses each stage's tiles, by the formulas that its Plan gives for their room and time.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "../op_kernel/opdsl_sizes.h"
#include "opdsl_chip.h"

namespace opdsl {

struct Extent {
    int64_t whole, granule, most;  // a tile's size is a multiple of `granule`, up to `most`
    int64_t pinned;                // by the schedule, or else 0
};

// Times are in cycles, and speeds in bytes a cycle.
struct Rates {
    double start;  // of one more core
    double memorySpeed, l2Speed, portSpeed;
    double loadLatency, storeLatency, leastCopy, leastRun, betweenRuns;
    double raggedBytes;  // what a run costs beyond its own, if it starts inside a block
    double issue;        // of a call
    double l2Bytes, bypassUnit;
};

// What a schedule fixes. The tiler chooses whatever is 0.
struct Pins {
    int32_t cores, parts, depth;
    int32_t bypassesL2;  // 1 for always, and -1 for never
};

// The cycles that addresses and flags are taken to cost. No figure is published, and without one tiles would be tiny.
constexpr double kTurnOfABuffer = 40;

// A large stage is to stream: to keep the cores busy, and move little more than its tensors. That may take so much longer.
constexpr double kWorthOfStreaming = 1.6, kMostTraffic = 1.1, kLeastBalance = 0.86;
constexpr double kMostForRereading = 0.2;  // a further share of its time, at any size

enum Way { kLoad, kStream, kStore, kShare };  // a stream is a load that may bypass L2, and a share a store of partial results

// What a tiling asks of its busiest core. Its time is an estimate.
struct Price {
    int64_t jobs = 1, bytes = 0, spare = 0, exchanged = 0;
    int64_t steps = 0;  // of a job, if the cores of a team share them out
    bool isPossible = true;
    double favour = 0;  // the cycles that another routine must save to be chosen instead
    double readBytes = 0, inputBytes = 0, streamBytes = 0;  // of the whole stage; each is a part of the last
    double workspaceBytes = 0;  // that it reads or writes
    double tiles = 1;       // one's copies may run beside another's arithmetic
    double computing = 0, calls = 0, flips = 0, meetings = 0;
    double copying[2] = {}, copied[2] = {}, wasted = 0;  // the cycles and bytes of loads, and of stores
    double asked[2] = {};  // the same bytes, without what else their blocks hold
    double shared = 0;     // those of them that are stored for other cores
    double streamed = 0;  // the bytes that global memory would serve if the streams bypassed L2
    double cycles = 0, moved = 0;  // the second counts the bytes of all cores
    bool isLarge = false, streams = false;  // the second, as far as its tiles decide that
    const Rates* rates = nullptr;

    void Copy(double times, double size, double runs, int64_t gap, int64_t raggedness, Way way)
    {
        const bool isStore = way == kStore || way == kShare;
        if (gap == 0) {
            size *= runs, runs = 1;
        }
        const double extra = raggedness != 0 ? rates->raggedBytes : 0, run = std::max(size + extra, 1.0 * kBlockBytes);
        copying[isStore] += times * std::max(rates->leastCopy, runs * std::max(rates->leastRun, rates->betweenRuns + run / rates->portSpeed));
        copied[isStore] += times * runs * run;
        asked[isStore] += times * runs * size;
        shared += way == kShare ? times * runs * size : 0;
        wasted += isStore ? 0 : times * runs * std::min(extra, size);
        streamed += way == kStream ? times * runs * (run + (std::fmod(size, rates->bypassUnit) > 0 ? rates->bypassUnit : 0)) : 0;
    }

    // The busiest core's traffic, times this, is that of all cores.
    double Sharers(const Tiles& chosen) const { return 1.0 * chosen.parts * jobs / Max(CeilDiv(jobs, chosen.teams), 1); }

    // What is read only once would push results out of L2, and those would have to be written back.
    // These are the bytes that global memory serves for that, and for what a bypass rounds up.
    double Overhead(const Tiles& chosen, bool bypasses) const
    {
        const double stored = Sharers(chosen) * asked[1], held = inputBytes - (bypasses ? streamBytes : 0) + stored;
        const double writtenBack = stored * std::max(held - rates->l2Bytes, 0.0) / std::max(held, 1.0);
        return writtenBack + (bypasses ? std::max(Sharers(chosen) * streamed - streamBytes, 0.0) : 0);
    }

    bool GainsByBypass(const Tiles& chosen) const { return Overhead(chosen, true) < Overhead(chosen, false); }

    double Cycles(const Tiles& chosen) const
    {
        const double sharers = Sharers(chosen);
        const double fetched = std::min(sharers * copied[0], inputBytes + std::min(sharers * wasted, inputBytes));
        const double fetching = (fetched + std::min(Overhead(chosen, false), Overhead(chosen, true))) / rates->memorySpeed;
        const double loading = std::max(copying[0], fetching), storing = copying[1], working = std::max(computing, calls * rates->issue);
        const double passing = sharers * (copied[0] + copied[1]) / rates->l2Speed;
        const double all = loading + working + storing, latency = rates->loadLatency + rates->storeLatency;
        double time = std::max(all + flips * latency / 2, passing);
        if (chosen.depth > 1) {
            // A buffer is loaded again only once the tile before the last has been worked on, and a meeting drains the pipes.
            const double waiting = (copying[0] + working + tiles * rates->loadLatency) / 2;
            const double longest = std::max({loading, working, storing, passing, waiting});
            time = longest + std::max(all - longest, 0.0) / std::max(tiles / std::max(meetings, 1.0), 1.0) + meetings * rates->loadLatency;
        }
        // What is loaded again may have left L2, and other kernels want the bandwidth too. So more than a little is dear.
        const double repeated = std::max(sharers * asked[0] - readBytes, 0.0), again = std::min(repeated, 2 * readBytes);
        const double least = std::max(readBytes + sharers * copied[1], 1.0);
        time *= 1 + std::min(std::max(5 * (again / least - 0.06), 0.0), kMostForRereading) + 0.1 * (repeated - again) / least;
        time += again / std::min(rates->memorySpeed, std::max(sharers, 1.0) * rates->portSpeed);
        return time + latency + flips * kTurnOfABuffer;
    }
};

// A stage whose work another may do, and about how often it runs.
struct Replaced {
    Price price;
    int64_t turns;
};

class Tiler {
public:
    Tiler(const Chip& chip, const Rates& rates) : chip_(chip), rates_(rates) {}

    // Once for each routine of a stage.
    void Try(const std::vector<Extent>& extents, bool mayShare, const std::function<void(const Tiles&, Price&)>& pricing, const Pins& pins = Pins{})
    {
        extents_ = extents, pricing_ = pricing, pins_ = pins;
        const int32_t cores = static_cast<int32_t>(pins.cores > 0 ? Min(pins.cores, chip_.cores) : chip_.cores);
        for (int32_t parts = 1; parts <= (mayShare ? cores : 1); ++parts) {
            for (int32_t depth = 2; depth > 0 && (pins.parts > 0 ? parts == pins.parts : cores % parts == 0); --depth) {
                if (pins.depth == 0 || depth == pins.depth) {
                    Search({ {}, cores / parts, parts, depth, 0, 0, routines_});
                }
            }
        }
        // Equally many tiles may be better in another shape, to which no change on one axis leads.
        for (double before = -1; best_.parts > 0 && best_.routine == routines_ && price_.cycles != before;) {
            before = price_.cycles;
            for (size_t trade = 0; trade < Trades(); ++trade) {
                Refine(Traded(best_, trade));
            }
            // One that streams may be further away.
            for (size_t both = 0; both < Trades() * Trades() && price_.isLarge && !price_.streams; ++both) {
                PriceOf(Traded(Traded(best_, both / Trades()), both % Trades()));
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

    // Ends a stage that does the work of others, which end with a `meeting`. Its routine is -1 if they are to do it.
    void ChooseInPlaceOf(const std::vector<Replaced>& others, double meeting, Tiles& tiles, uint32_t& cores)
    {
        double cycles = 0, moved = 0;
        for (const Replaced& other : others) {
            cycles += (other.price.cycles + meeting) * other.turns;
            moved += other.price.moved * other.turns;
        }
        cycles *= price_.isLarge && moved > kMostTraffic * price_.moved ? kWorthOfStreaming * (1 + kMostForRereading) : 1;
        uint32_t own = cores;
        if (Choose(tiles, own) && price_.cycles <= cycles) {
            cores = own;
        } else {
            tiles.routine = -1;
        }
    }

    // Of the stage that has just been ended.
    const Price& Chosen() const { return price_; }

    int64_t exchangedBytes = 0;

private:
    // Long tiles are cut at whole lines of L2, which have 512 bytes.
    static constexpr int64_t kLongTile = 4096, kLineElements = 256;
    static constexpr double kLargeBytes = 9e5;

    // Notes the best tiling that it has been asked about.
    Price PriceOf(const Tiles& tiles)
    {
        Price price;
        price.rates = &rates_;
        pricing_(tiles, price);
        price.bytes += price.spare = RoundUp(price.spare, kBlockBytes);
        // A small stage starts only the cores that repay it. A large one starts all, and is to keep them busy.
        const double stored = price.Sharers(tiles) * price.copied[1];
        const bool isLarge = price.isLarge = pins_.cores > 0 || price.inputBytes + stored >= kLargeBytes;
        const double idle = 1.0 * RoundUp(price.jobs, tiles.teams) / Max(price.jobs, 1);
        const double start = rates_.start * (isLarge ? tiles.teams : Min(tiles.teams, price.jobs)) * tiles.parts;
        Count(tiles, idle, price);
        price.cycles = price.Cycles(tiles) * (isLarge && idle > 1.1 ? idle : 1) + start;
        price.cycles *= (isLarge && !price.streams ? kWorthOfStreaming : 1) * (price.isPossible ? 1 : 1e6);
        const bool isBetter = price.cycles - price_.cycles < price.favour - price_.favour;
        if (price.isPossible && price.bytes <= chip_.ubBytes && (best_.parts == 0 || isBetter)) {
            best_ = tiles, price_ = price;
            best_.bypassesL2 = pins_.bypassesL2 != 0 ? pins_.bypassesL2 > 0 : price.GainsByBypass(tiles);
        }
        return price;
    }

    // The formulas take all tiles to be whole, and all cores to be as busy as the busiest.
    void Count(const Tiles& tiles, double idle, Price& price) const
    {
        double even = price.steps > 0 ? 1.0 * price.steps / RoundUp(price.steps, tiles.parts) : 1, filled = even;
        for (size_t axis = 0; axis < extents_.size(); ++axis) {
            const int64_t whole = Max(extents_[axis].whole, 1);
            const double share = 1.0 * whole / RoundUp(whole, tiles.size[axis]);
            filled *= share, even *= tiles.size[axis] < whole ? share : 1;
        }
        const double sharers = price.Sharers(tiles) * filled, stored = sharers * price.asked[1];
        price.moved = sharers * price.asked[0] + stored;
        const double least = price.readBytes + stored - sharers * price.shared;
        const bool isInVain = 2 * price.workspaceBytes > (kMostTraffic - 1) * least;  // no tiles would make the kernel stream
        price.streams = isInVain || (price.moved <= kMostTraffic * least && even >= kLeastBalance * idle);
    }

    // With the most even tiles that are no larger than `most` on one axis.
    Tiles Cut(Tiles tiles, size_t axis, int64_t most) const
    {
        const Extent& extent = extents_[axis];
        if (extent.pinned > 0) {
            tiles.size[axis] = Min(extent.pinned, RoundUp(Max(extent.whole, 1), extent.granule));
            return tiles;
        }
        most = Min(most, extent.most);
        const bool isLong = kLongTile <= most && most < extent.whole && kLineElements % extent.granule == 0;
        const int64_t unit = isLong ? kLineElements : extent.granule, units = Max(CeilDiv(extent.whole, unit), 1);
        tiles.size[axis] = CeilDiv(units, CeilDiv(units, Max(most / unit, 1))) * unit;
        return tiles;
    }

    Tiles Halved(const Tiles& tiles, size_t axis) const
    {
        return Cut(tiles, axis, RoundUp(CeilDiv(tiles.size[axis], 2), extents_[axis].granule));
    }

    // Each doubles one axis and halves another.
    size_t Trades() const { return extents_.size() * (extents_.size() - 1); }

    Tiles Traded(const Tiles& tiles, size_t trade) const
    {
        const size_t longer = trade / (extents_.size() - 1), other = trade % (extents_.size() - 1);
        return Halved(Cut(tiles, longer, 2 * tiles.size[longer]), other + (other >= longer));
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
        // Smaller tiles help much only by giving work to idle cores.
        const bool isHopeless = best_.parts > 0 && price.jobs >= 4 * tiles.teams && price.cycles - price.favour > 2 * price_.cycles;
        if (!isHopeless) {
            Refine(tiles);
        }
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
                } else if (trial.size[axis] < tiles.size[axis] && own.isPossible && own.cycles > 2 * price.cycles) {
                    break;
                }
                size = trial.size[axis];
                trial = Cut(trial, axis, size - 1 - size / (tried < 24 ? 32 : 3));
            }
        }
    }

    const Chip chip_;
    const Rates rates_;
    std::vector<Extent> extents_;
    std::function<void(const Tiles&, Price&)> pricing_;
    Pins pins_{};
    int32_t routines_ = 0;
    Tiles best_{};
    Price price_;
};

}  // namespace opdsl
