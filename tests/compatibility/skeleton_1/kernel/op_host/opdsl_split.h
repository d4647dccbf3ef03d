// Chooses tile sizes: first so that the buffers fit, then so that the cores finish early.
#ifndef OPDSL_SPLIT_H
#define OPDSL_SPLIT_H

#include <cmath>
#include <initializer_list>
#include <utility>
#include <vector>

#include "../op_kernel/opdsl_tiles.h"
#include "opdsl_chip.h"

namespace opdsl {

// Work is counted in bytes of buffer filled. These overheads are estimates, not measurements.
constexpr double kStepCost = 2048;
constexpr double kCoreCost = 128;

inline int64_t Lcm(std::initializer_list<int64_t> sizes)
{
    int64_t multiple = 1;
    for (const int64_t size : sizes) {
        int64_t divisor = multiple;
        for (int64_t rest = size; rest != 0;) {
            const int64_t next = divisor % rest;
            divisor = rest;
            rest = next;
        }
        multiple *= size / divisor;
    }
    return multiple;
}

struct Limits {
    std::vector<int64_t> granules;  // each loop's tile size is a multiple of its own
    // The second loop of a pair may be cut only where the first has tiles of 1.
    std::vector<std::pair<int, int>> chains;
};

template <typename Tiling, int Loops>
class Splitter {
public:
    using UbBytes = int64_t (*)(const Tiling&, const Tile<Loops>&);

    Splitter(Tiling& t, int stage, Nest<Loops> nest, UbBytes ubBytes, const Limits& limits)
        : t_(t), size_(t.tileSize[stage]), nest_(nest), ubBytes_(ubBytes), limits_(limits) {}

    // False if even the smallest tile does not fit.
    bool Split(const Chip& chip)
    {
        for (int i = 0; i < Loops; ++i) {
            size_[i] = SizeFor(i, 1);
        }
        while (Bytes() > chip.ubBytes) {
            if (!Shrink()) {
                return false;
            }
        }
        for (int i = 0; i < Loops; ++i) {
            if (nest_.loop[i].walk == Walk::kParallel && MayCut(i)) {
                Balance(i, chip.cores);
            }
        }
        t_.cores = static_cast<uint32_t>(Max(t_.cores, Min(chip.cores, Current().Jobs())));
        return true;
    }

private:
    Schedule<Loops> Current() const { return Schedule<Loops>(nest_, size_); }
    int64_t Bytes() const { return ubBytes_(t_, Current().Widest()); }
    int64_t Halved(int i) const { return RoundUp(CeilDiv(size_[i], 2), limits_.granules[i]); }
    double JobCost() const { return Current().Steps() * (Bytes() + kStepCost); }

    int64_t SizeFor(int i, int64_t tiles) const
    {
        return RoundUp(Max(1, CeilDiv(nest_.loop[i].extent, tiles)), limits_.granules[i]);
    }

    bool MayCut(int i) const
    {
        for (const auto& chain : limits_.chains) {
            if (chain.second == i && Min(size_[chain.first], nest_.loop[chain.first].extent) > 1) {
                return false;
            }
        }
        return nest_.loop[i].walk != Walk::kWhole;
    }

    // Halves the loop that adds the least work for the room that it frees. Of loops that do about
    // equally well it takes the outermost, which keeps rows long.
    bool Shrink()
    {
        const double bytes = Bytes();
        const double work = Current().Jobs() * JobCost();
        int chosen = -1;
        double lowest = 0;
        for (int i = 0; i < Loops; ++i) {
            const int64_t size = size_[i];
            if (MayCut(i) && Halved(i) < size) {
                size_[i] = Halved(i);
                const double added = std::log(Current().Jobs() * JobCost() / work);
                const double price = (std::fmax(added, 0) + 1e-3) / (std::log(bytes / Bytes()) + 1e-9);
                size_[i] = size;
                if (chosen < 0 || price < lowest - 0.2) {
                    chosen = i;
                    lowest = price;
                }
            }
        }
        if (chosen >= 0) {
            size_[chosen] = Halved(chosen);
        }
        return chosen >= 0;
    }

    double Duration(int64_t cores) const
    {
        const int64_t jobs = Current().Jobs();
        return CeilDiv(jobs, cores) * JobCost() + Min(jobs, cores) * kCoreCost;
    }

    // Cuts a loop further where the busiest core then finishes sooner. Tiles only get smaller.
    void Balance(int i, int64_t cores)
    {
        const int64_t fewest = Max(1, CeilDiv(nest_.loop[i].extent, size_[i]));
        int64_t best = size_[i];
        double shortest = Duration(cores);
        for (int64_t tiles = fewest; tiles <= fewest + cores; ++tiles) {
            size_[i] = SizeFor(i, tiles);
            if (Duration(cores) < shortest) {
                best = size_[i];
                shortest = Duration(cores);
            }
        }
        size_[i] = best;
    }

    Tiling& t_;
    int64_t* size_;
    const Nest<Loops> nest_;
    const UbBytes ubBytes_;
    const Limits limits_;
};

}  // namespace opdsl

#endif
