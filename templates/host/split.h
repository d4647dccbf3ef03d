// Chooses tile sizes: first so that the buffers fit, then so that the cores have equal work.
#ifndef OPDSL_SPLIT_H
#define OPDSL_SPLIT_H

#include <initializer_list>

#include "../op_kernel/opdsl_tiles.h"

namespace opdsl {

struct Chip {
    int64_t cores;
    int64_t ubBytes;
};

// Keeps every product of sizes in the tile arithmetic far inside int64_t.
constexpr int64_t kMostItems = int64_t{1} << 46;

inline bool IsAddressable(std::initializer_list<int64_t> shape)
{
    double items = 1;
    for (const int64_t size : shape) {
        items *= static_cast<double>(size);
    }
    return items >= 0 && items <= static_cast<double>(kMostItems);
}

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

template <typename Tiling, int Loops>
class Splitter {
public:
    using UbBytes = int64_t (*)(const Tiling&, const Tile<Loops>&);

    // A loop's tile size will be a multiple of its granule.
    Splitter(Tiling& t, int stage, Nest<Loops> nest, UbBytes ubBytes, const int64_t (&granule)[Loops])
        : t_(t), size_(t.tileSize[stage]), nest_(nest), ubBytes_(ubBytes), granule_(granule) {}

    // False if even the smallest tile does not fit.
    bool Split(const Chip& chip)
    {
        for (int i = 0; i < Loops; ++i) {
            size_[i] = SizeFor(i, 1);
        }
        while (Bytes() > chip.ubBytes) {
            // Cutting a streamed loop comes last if it means reading the inputs several times.
            if (!Shrink(nest_.passes == 1) && !Shrink(true)) {
                return false;
            }
        }
        Balance(chip.cores);
        t_.cores = static_cast<uint32_t>(Max(t_.cores, Min(chip.cores, Current().Jobs())));
        return true;
    }

private:
    Schedule<Loops> Current() const { return Schedule<Loops>(nest_, size_); }
    int64_t Bytes() const { return ubBytes_(t_, Current().Widest()); }
    int64_t Tiles(int i) const { return Max(1, CeilDiv(nest_.loop[i].extent, size_[i])); }
    int64_t Halved(int i) const { return RoundUp(CeilDiv(size_[i], 2), granule_[i]); }

    int64_t SizeFor(int i, int64_t tiles) const
    {
        return RoundUp(Max(1, CeilDiv(nest_.loop[i].extent, tiles)), granule_[i]);
    }

    // Halves the outermost loop that frees more than half as much as the best, to keep rows long.
    bool Shrink(bool streamedToo)
    {
        const int64_t before = Bytes();
        int64_t freed[Loops];
        int64_t best = 0;
        for (int i = 0; i < Loops; ++i) {
            const Walk walk = nest_.loop[i].walk;
            const bool mayCut = walk == Walk::kParallel || (walk == Walk::kStreamed && streamedToo);
            const int64_t size = size_[i];
            size_[i] = Halved(i);
            freed[i] = mayCut && size_[i] < size ? before - Bytes() : -1;
            size_[i] = size;
            best = Max(best, freed[i]);
        }
        for (int i = 0; i < Loops; ++i) {
            if (2 * freed[i] > best || freed[i] == best) {
                size_[i] = Halved(i);
                return true;
            }
        }
        return false;
    }

    // Cuts further, up to a whole number of jobs for each core. Tiles only get smaller.
    void Balance(int64_t cores)
    {
        const int64_t wanted = RoundUp(Current().Jobs(), cores);
        for (int i = 0; i < Loops; ++i) {
            if (nest_.loop[i].walk == Walk::kParallel) {
                size_[i] = SizeFor(i, wanted / (Current().Jobs() / Tiles(i)));
            }
        }
    }

    Tiling& t_;
    int64_t* size_;
    const Nest<Loops> nest_;
    const UbBytes ubBytes_;
    const int64_t* granule_;
};

}  // namespace opdsl

#endif
