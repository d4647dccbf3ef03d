// Sizes the blocks of a product for the cube cores, by a rough count of cycles.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "../op_kernel/opdsl_sizes.h"
#include "opdsl_chip.h"
#include "tiling/platform/platform_ascendc.h"

namespace opdsl {

// What one run of a copy brings of an operand: terms of one line, lines of one term, or a whole strip of fractals.
enum class Runs { kTerms, kLines, kStrips };

// Each sum has `terms` for each of its `taps`.
struct Workload {
    int64_t matrices, rows, columns, terms, taps, operandBits, resultBits;
    Runs a, b;
    int64_t picked;  // the runs of B in one copy, if indices pick them, and otherwise 0
};

// What a schedule takes out of the host's hands. The host chooses whatever is 0.
struct BlockPins {
    int64_t height, width, step, cores, parts, depth;
};

struct BlockRules {
    int64_t heightUnit, widthUnit, most;  // a side of a block is a multiple of its unit
    int64_t rounds;                       // the most parts of the terms that a core may take; 0 if they are not shared out
    int64_t band;                         // the blocks, one under another, that share a tile of B; 0 if L1 can keep no operand
    int64_t addedRun;                     // the elements whose parts one Mmad adds up; 0 for a row of a block
    BlockPins pins;
};

// Times are in cycles, and speeds in bytes a cycle.
struct CubeRates {
    int64_t l0cBytes;
    double l0bSpeed, f32Fractal, leastRun, betweenRuns, l2Share;
};

struct BlockChoice {
    Blocks blocks;
    double cycles;  // infinite if nothing fits
    int64_t jobs, cores;
};

class Blocker {
public:
    static constexpr double kMeetingCycles = 1500;
    // The vendor's Matmul is slower than generated code. Below this, the launch takes longer than the difference.
    static constexpr double kLongestCall = 3000;

    Blocker(const Chip& chip, const CubeRates& rates)
        : cores_(Max(chip.platform != nullptr ? chip.platform->GetCoreNumAic() : chip.cores / 2, 1)), rates_(rates) {}

    // Of two products, the first feeds the second through L1, and a job has all their columns.
    BlockChoice Best(std::initializer_list<Workload> products, const BlockRules& rules) const
    {
        const Workload &first = *products.begin(), &last = *(products.end() - 1);
        const BlockPins& pins = rules.pins;
        const int64_t cores = CoresFor(pins);
        const int64_t tallest = Min(RoundUp(Max(first.rows, 1), rules.heightUnit), pins.height > 0 ? pins.height : rules.most);
        const int64_t widest = Min(RoundUp(Max(Max(first.columns, last.columns), 1), rules.widthUnit), pins.width > 0 ? pins.width : rules.most);
        BlockChoice best = None();
        for (int64_t height = tallest; height > (pins.height > 0 ? tallest - 1 : 0); height -= rules.heightUnit) {
            for (int64_t width = widest; width > (pins.width > 0 ? widest - 1 : 0); width -= rules.widthUnit) {
                const int64_t blocks = first.matrices * CeilDiv(first.rows, height) * (&first == &last ? CeilDiv(first.columns, width) : 1);
                const int64_t mostParts = blocks > 0 ? Max(Min(rules.rounds * cores / blocks, kMostParts), 1) : 1;
                for (int64_t parts = 1; parts <= mostParts; ++parts) {
                    Prefer(Priced(products, rules, {height, width, 0, 0, 0, 0, parts}, blocks * parts), best);
                }
                if (rules.band > 0 && blocks > cores) {
                    Prefer(Priced(products, rules, {height, width, 0, 0, /* keepsA */ 1, 0, 1}, blocks), best);
                    Prefer(Priced(products, rules, {height, width, 0, 0, 0, /* keepsB */ 1, 1}, blocks), best);
                }
            }
        }
        if (pins.parts > 0 && std::isinf(best.cycles)) {  // there are too many blocks for so many parts
            BlockRules looser = rules;
            looser.pins.parts = 0;
            return Best(products, looser);
        }
        return best;
    }

    void Take(const BlockChoice& choice, Blocks& blocks, uint32_t& cores)
    {
        blocks = choice.blocks;
        cores = static_cast<uint32_t>(Max(cores, choice.cores));
        partialBytes = Max(partialBytes, blocks.parts > 1 ? choice.jobs * blocks.height * blocks.width * 4 : 0);
    }

    int64_t partialBytes = 0;

private:
    static constexpr int64_t kMostParts = 32;
    static constexpr int64_t kHalfOfL0 = 32 * 1024, kRoomInL1 = 448 * 1024;  // the rest is for bias, words and scales
    static constexpr int64_t kLargestDoubled = 208 * 1024, kLeastUses = 3;  // L1 holds one larger tile, if it serves so many jobs
    static constexpr double kPortSpeed = 128, kLatency = 400, kStepCycles = 100, kAddingCycles = 300, kPickCycles = 24;

    static BlockChoice None() { return {Blocks(), INFINITY, 0, 0}; }

    int64_t CoresFor(const BlockPins& pins) const { return pins.cores > 0 ? Min(pins.cores, cores_) : cores_; }

    double RunCycles(double bytes) const { return std::max(rates_.leastRun, rates_.betweenRuns + bytes / kPortSpeed); }

    double FetchCycles(Runs runs, int64_t lines, int64_t terms, int64_t bits, int64_t picked = 0) const
    {
        if (runs == Runs::kStrips || lines == 0) {
            return lines * terms * bits / 8 / kPortSpeed;
        }
        const int64_t count = runs == Runs::kTerms ? lines : terms, length = runs == Runs::kTerms ? terms : lines;
        return count * std::max(RunCycles(length * bits / 8.0), picked > 0 ? kPickCycles / picked : 0);
    }

    static void Prefer(const BlockChoice& choice, BlockChoice& best) { best = choice.cycles < best.cycles ? choice : best; }

    // Fills in the step, the chunk and the depth.
    BlockChoice Priced(std::initializer_list<Workload> products, const BlockRules& rules, Blocks blocks, int64_t jobs) const
    {
        const Workload &first = *products.begin(), &last = *(products.end() - 1);
        const BlockPins& pins = rules.pins;
        const bool isChain = &first != &last;
        const int64_t height = blocks.height, width = blocks.width, parts = blocks.parts, cores = CoresFor(pins), turns = CeilDiv(jobs, cores);
        const int64_t held = isChain ? height * RoundUp(last.terms, 64) * last.operandBits / 8 : 0;
        const int64_t mostBytes = Min(kHalfOfL0 / Max(height, width) / 128 * 128, 512);  // of each line, in a step
        const int64_t stepBytes = pins.step > 0 ? pins.step * first.operandBits / 8 : mostBytes;
        const int64_t depth = Min(rates_.l0cBytes / (height * width * 4), pins.depth > 0 ? pins.depth : 2), step = stepBytes * 8 / first.operandBits;
        const int64_t allSteps = Max(CeilDiv(first.terms, step), 1), kept = blocks.keepsA * height + blocks.keepsB * width;
        const int64_t halves = kept * allSteps * stepBytes > kLargestDoubled ? 1 : 2;
        const int64_t mostSteps = Min(((kRoomInL1 - held) / (2 * stepBytes) - CeilDiv(kept * allSteps * halves, 2)) / (height + width - kept), 4);
        if (mostSteps < 1 || depth < Max(pins.depth, 1) || stepBytes > mostBytes || (pins.parts > 0 && parts != pins.parts)) {
            return None();
        }
        if (halves == 1 && turns < kLeastUses) {
            return None();
        }
        // A short chunk would not hide the copy of a long one.
        const int64_t ownSteps = CeilDiv(allSteps, parts), steps = isChain ? mostSteps : CeilDiv(ownSteps, CeilDiv(ownSteps, mostSteps));
        // A kept tile is copied for the first of a run of blocks, and nothing hides that.
        const int64_t run = Max(blocks.keepsA ? CeilDiv(first.columns, width) : Min(CeilDiv(first.rows, height), rules.band), 1);
        const double keeping = kept > 0 ? kLatency + FetchCycles(blocks.keepsA ? first.a : first.b, kept, first.terms, first.operandBits, blocks.keepsB * first.picked) : 0;
        const int64_t later = Max(turns - 1, 0);  // a single tile holds everything up, so the core that renews it most often counts
        const double renewals = halves == 2 ? static_cast<double>(later) / run : CeilDiv(later, run) * (run % (later + 1) != 0);
        double job = 0, ends = 0;
        for (const Workload& each : products) {
            const int64_t bits = each.operandBits, terms = Max(Min(CeilDiv(each.terms, parts * step) * step, each.terms), 1);
            const int64_t chunks = CeilDiv(terms, steps * stepBytes * 8 / bits), chunk = CeilDiv(terms, chunks);
            const int64_t ofA = blocks.keepsA || (isChain && &each == &last) ? 0 : height, ofB = blocks.keepsB ? 0 : width;  // lines
            const double fetching = FetchCycles(each.a, ofA, chunk, bits) + FetchCycles(each.b, ofB, chunk, bits, each.picked), bytes = chunk * bits / 8.0;
            const double crowding = bytes * (ofA + ofB) / rates_.l2Share / 4;  // the vector cores need L2 too
            const double multiplying = bytes * height * width / 8192 * (bits == 32 ? rates_.f32Fractal : 1);
            const double feeding = bytes * (height / 256.0 + width / rates_.l0bSpeed) + kStepCycles * std::ceil(bytes / stepBytes);
            const double computing = std::max(multiplying, feeding);
            // With two buffers, a copy cannot start before the chunk before the last is used up.
            const double summing = each.taps * chunks * (std::max({fetching, computing, (fetching + kLatency + computing) / 2}) + crowding);
            const double storing = height * RunCycles(width * (parts > 1 ? 32 : each.resultBits) / 8.0);
            job += (isChain ? CeilDiv(each.columns, width) : 1) * (depth == 2 ? std::max(summing, storing) : summing + storing);
            ends = std::min(fetching, computing) + (depth == 2 ? std::min(summing, storing) : 0);
        }
        const int64_t rows = rules.addedRun > 0 ? first.matrices * CeilDiv(first.rows * first.columns, rules.addedRun)
                                                : jobs / parts * Min(height, first.rows);
        const double addingUp = 2 * kMeetingCycles + kAddingCycles * CeilDiv(rows, cores);
        blocks.step = step, blocks.chunk = steps * step, blocks.depth = depth;
        return {blocks, turns * job + (1 + renewals) * keeping + ends + (parts > 1 ? addingUp : 0), jobs, Min(cores, jobs)};
    }

    const int64_t cores_;
    const CubeRates rates_;
};

}  // namespace opdsl
