// The architecture that a program was built for.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "model/breach.h"
#include "model/numbers.h"

namespace AscendC::Model {

constexpr int64_t kKiB = 1024;

// Where a chip's arithmetic departs from that of the others.
enum Trait : uint32_t {
    kAlwaysSaturates = 1,     // it has no mode that keeps a half's infinities and NaN
    kOrderedNotEqual = 2,     // NE is false of a NaN
    kRoundingDropsSign = 4,   // a Cast from float to float makes +0 of -0
    kFlushesSubnormals = 8,   // in Exp, Ln, Sqrt, Rsqrt, Div and Reciprocal, unless their config says otherwise
    kFusesProducts = 16,      // the product within Axpy and its like cannot overflow
    kShortGatherIndices = 32, // Gather counts narrow elements in 16 bits
};

struct Chip {
    int arch;
    int vectorCores;
    int cubeCores;
    int64_t ubBytes;
    int64_t ubBudget;  // what a kernel may take; the vector calls keep their scratch above it
    int64_t l1Bytes;
    int64_t l0cBytes;
    int64_t systemWorkspace;
    int queueBuffers;  // for each position, and so the number of ids of each event
    uint32_t traits;

    bool Has(Trait trait) const { return traits & trait; }
    bool Is(std::initializer_list<int> archs) const;
    bool HasWideTypes() const { return Is({3510, 5102}); }
};

// The driver defines this from `__NPU_ARCH__`, so that one build of the model serves every chip.
extern const int kArch;

// With the core count and buffer size that the run asked for.
const Chip& ThisChip();

void RefuseOn(const Call& call, std::initializer_list<int> archs);
void RequireArch(const Call& call, std::initializer_list<int> archs);

using Types = uint32_t;

template <typename... Each>
constexpr Types SetOf(Each... types)
{
    return (Types{0} | ... | (Types{1} << types));
}

constexpr Types kFloats = SetOf(kF16, kF32);

// `wide` is what 3510 and 5102 take as well.
void RequireType(const Call& call, DType type, Types everywhere, Types wide = 0);

}  // namespace AscendC::Model
