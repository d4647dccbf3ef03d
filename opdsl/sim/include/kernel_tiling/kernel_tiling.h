// The tiling records of the high-level APIs, as a kernel sees them. Field order is the vendor's,
// because kernels copy these records word by word.
#pragma once

#include <cstdint>

// Each list is expanded twice: into a plain struct here, and into a host class in tiling_api.h.
// clang-format off
#define OPDSL_SOFTMAX_TILING_FIELDS(F)                                                             \
    F(srcM) F(srcK) F(srcSize) F(outMaxM) F(outMaxK) F(outMaxSize)                                 \
    F(splitM) F(splitK) F(splitSize) F(reduceM) F(reduceK) F(reduceSize)                           \
    F(rangeM) F(tailM) F(tailSplitSize) F(tailReduceSize)

#define OPDSL_CUBE_TILING_FIELDS(F)                                                                \
    F(usedCoreNum) F(M) F(N) F(Ka) F(Kb) F(singleCoreM) F(singleCoreN) F(singleCoreK)              \
    F(baseM) F(baseN) F(baseK) F(depthA1) F(depthB1) F(stepM) F(stepN)                             \
    F(isBias) F(transLength) F(iterateOrder)                                                       \
    F(shareMode) F(shareL1Size) F(shareL0CSize) F(shareUbSize)                                     \
    F(batchM) F(batchN) F(singleBatchM) F(singleBatchN) F(stepKa) F(stepKb)                        \
    F(depthAL1CacheUB) F(depthBL1CacheUB) F(dbL0A) F(dbL0B) F(dbL0C)                               \
    F(ALayoutInfoB) F(ALayoutInfoS) F(ALayoutInfoN) F(ALayoutInfoG) F(ALayoutInfoD)                \
    F(BLayoutInfoB) F(BLayoutInfoS) F(BLayoutInfoN) F(BLayoutInfoG) F(BLayoutInfoD)                \
    F(CLayoutInfoB) F(CLayoutInfoS1) F(CLayoutInfoN) F(CLayoutInfoG) F(CLayoutInfoS2)              \
    F(BatchNum) F(mxTypePara)
// clang-format on

namespace AscendC::tiling {

#define OPDSL_FIELD(name) uint32_t name = 0;
struct SoftMaxTiling {
    OPDSL_SOFTMAX_TILING_FIELDS(OPDSL_FIELD)
};
struct LogSoftMaxTiling {
    OPDSL_SOFTMAX_TILING_FIELDS(OPDSL_FIELD)
};
#undef OPDSL_FIELD

#define OPDSL_FIELD(name) int32_t name = 0;
struct TCubeTiling {
    OPDSL_CUBE_TILING_FIELDS(OPDSL_FIELD)
};
#undef OPDSL_FIELD

}  // namespace AscendC::tiling

// CANN 8 declares them globally; 9 keeps those names.
using AscendC::tiling::LogSoftMaxTiling;
using AscendC::tiling::SoftMaxTiling;
using AscendC::tiling::TCubeTiling;
