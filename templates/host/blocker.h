// Sizes the blocks of a product for the cube cores, by a rough count of cycles.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "../op_kernel/opdsl_sizes.h"
#include "opdsl_chip.h"
#include "tiling/platform/platform_ascendc.h"

namespace opdsl {

// Each sum has `terms` for each of its `taps`.
struct Workload {
    int64_t matrices, rows, columns, terms, taps, operandBits, resultBits;
};

// A side of a block is a multiple of its unit.
struct BlockRules {
    int64_t heightUnit, widthUnit, most;
    bool maySplit;
};

struct BlockChoice {
    Blocks blocks;
    double cycles;  // infinite if nothing fits
    int64_t jobs;
};

class Blocker {
public:
    static constexpr double kMeetingCycles = 3000;

    Blocker(const Chip& chip, int64_t l0cBytes)
        : cores_(Max(chip.platform != nullptr ? chip.platform->GetCoreNumAic() : chip.cores / 2, 1)), l0cBytes_(l0cBytes) {}

    // Of two products, the first feeds the second through L1, and a job has all their columns.
    BlockChoice Best(std::initializer_list<Workload> products, const BlockRules& rules) const
    {
        const Workload &first = *products.begin(), &last = *(products.end() - 1);
        const int64_t tallest = Min(RoundUp(Max(first.rows, 1), rules.heightUnit), rules.most);
        const int64_t widest = Min(RoundUp(Max(Max(first.columns, last.columns), 1), rules.widthUnit), rules.most);
        BlockChoice best = {Blocks(), INFINITY, 0};
        for (int64_t height = tallest; height > 0; height -= rules.heightUnit) {
            for (int64_t width = widest; width > 0; width -= rules.widthUnit) {
                const int64_t jobs = first.matrices * CeilDiv(first.rows, height) * (&first == &last ? CeilDiv(first.columns, width) : 1);
                const int64_t mostParts = rules.maySplit && jobs > 0 ? Max(Min(cores_ / jobs, kMostParts), 1) : 1;
                for (int64_t parts = 1; parts <= mostParts; ++parts) {
                    const BlockChoice choice = Priced(products, height, width, parts, jobs * parts);
                    best = choice.cycles < best.cycles ? choice : best;
                }
            }
        }
        return best;
    }

    void Take(const BlockChoice& choice, Blocks& blocks, uint32_t& cores)
    {
        blocks = choice.blocks;
        cores = static_cast<uint32_t>(Max(cores, Min(cores_, choice.jobs)));
        partialBytes = Max(partialBytes, blocks.parts > 1 ? choice.jobs * blocks.height * blocks.width * 4 : 0);
    }

    int64_t partialBytes = 0;

private:
    static constexpr int64_t kMostParts = 32;
    static constexpr int64_t kHalfOfL0 = 32 * 1024, kRoomInL1 = 448 * 1024;  // the rest is for bias, words and scales

    BlockChoice Priced(std::initializer_list<Workload> products, int64_t height, int64_t width, int64_t parts, int64_t jobs) const
    {
        const Workload &first = *products.begin(), &last = *(products.end() - 1);
        const bool isChain = &first != &last;
        const int64_t held = isChain ? height * RoundUp(last.terms, 64) * last.operandBits / 8 : 0;
        const int64_t stepBytes = Min(kHalfOfL0 / Max(height, width) / 128 * 128, 512);  // of each line
        const int64_t steps = Min((kRoomInL1 - held) / (2 * (height + width) * stepBytes), 4);
        const int64_t depth = Min(l0cBytes_ / (height * width * 4), 2), step = stepBytes * 8 / first.operandBits;
        if (steps < 1 || depth < 1) {
            return {Blocks(), INFINITY, 0};
        }
        double job = 0;
        for (const Workload& each : products) {
            const double lineBytes = 1.0 * each.taps * Min(CeilDiv(each.terms, parts * step) * step, each.terms) * each.operandBits / 8;
            const double multiplying = lineBytes * (height * width / 8192.0 + 40.0 / stepBytes);
            const double fetching = lineBytes * (isChain && &each == &last ? width : height + width) / 100;
            const double storing = height * width * (parts > 1 ? 32 : each.resultBits) / 8 / 64.0;
            const double summing = std::max(multiplying, fetching);
            job += (isChain ? CeilDiv(each.columns, width) : 1) * (100 + (depth == 2 ? std::max(summing, storing) : summing + storing));
        }
        const double addingUp = 2 * kMeetingCycles + 300.0 * CeilDiv(jobs / parts * Min(height, first.rows), cores_);
        const Blocks blocks = {height, width, step, steps * step, parts, depth};
        return {blocks, CeilDiv(jobs, cores_) * job + (parts > 1 ? addingUp : 0), jobs};
    }

    const int64_t cores_, l0cBytes_;
};

}  // namespace opdsl
