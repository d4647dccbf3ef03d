// The architecture that a program was built for. Code asks it for a trait or a figure, never for its number.
#pragma once

#include <cstdint>

#include "model/breach.h"
#include "model/numbers.h"
#include "tiling/platform/platform_ascendc.h"

namespace AscendC::Model {

constexpr int64_t kKiB = 1024;

// What some chips have or do, and others not.
enum class Trait {
    // Cores and ordering
    kSeparateCubes,       // cube and vector cores, kernel types to launch them, and flags between them
    kPairFlags,           // mode 4 of those flags
    kWaitsOnOnePipe,      // a wait for another core holds back only the pipe that it names
    kHardwareBarrier,     // SyncAll with no arguments
    kSoftwareBarrier,     // SyncAll by flags in global memory
    kBarrierNeedsPipe,    // which takes its events from the TPipe
    kBarriersDoNotWait,   // both forms only drain the pipes of their own core
    kMutexes,
    kOrdersVectorCalls,   // they need no barrier between them
    kSkipsEmptyCalls,     // a count, mask or repeat of 0 does nothing
    kTrap,
    kDataBarrier,         // DataSyncBarrier
    kCacheTargets,        // DataCacheCleanAndInvalid takes a DcciDst

    // Types and copies
    kRegisters,           // vector calls are register-level code: more of them, for more types, and with less scratch
    kBfloat16,
    kPaddedCopies,        // DataCopyPad
    kPadsLongs,           // also for 64-bit types
    kLoopedCopies,        // compact mode, loop mode and NdDmaParams
    kAtomicExtrema,       // SetAtomicMax and SetAtomicMin
    kAtomicInt32,
    kAtomicNarrow,        // of int8_t and bfloat16_t
    kTensorLists,

    // Arithmetic
    kAlwaysSaturates,     // it has no mode that keeps a half's infinities and NaN
    kControlFields,       // SetCtrlSpr and GetCtrlSpr
    kOnlySaturationField, // they take bit 48 alone, which has no reset
    kSaturationFlags,     // SetSaturationFlag and its getter
    kFp8SaturationFlag,
    kFlushesSubnormals,   // in Exp, Ln, Sqrt, Rsqrt, Div and Reciprocal, unless their config says otherwise
    kFusesProducts,       // the product within Axpy and its like cannot overflow
    kOrderedNotEqual,     // NE is false of a NaN
    kComparesInt32,       // by EQ
    kCompareIgnoresMask,
    kShifts,
    kAbsOfInt16,
    kCountsUpInFloat,     // CreateVecIndex makes its first block in float
    kMayCountUpInFloat,   // it does so with CANN 8

    // Casts
    kFewCasts,
    kRoundingDropsSign,   // a Cast from float to float makes +0 of -0
    kRoundsInPlace,       // there is such a Cast
    kWideIntegerCasts,    // between integers, those of the chips with registers
    kCastsInt4,
    kCastsInt64,
    kCastsAllByCount,     // from int4b_t, and to and from int64_t, as well as by repeats

    // Reductions
    kReducesToIndex,      // ORDER_ONLY_INDEX
    kReducesToValue,      // ORDER_ONLY_VALUE
    kReducesIndexFirst,   // ORDER_INDEX_VALUE
    kSkipsEmptyBlocks,    // a block with no active lane has no result
    kFiniteHalfIdentity,  // or else its maximum and minimum are the limits of half
    kSumsInAccumulator,   // ReduceSum by a count adds its repeats in order, and needs no scratch
    kReadsAccumulator,

    // Rearranging
    kVectorCopy,          // Copy
    kSpreadsSigned,       // Brcb of int16_t and int32_t
    kGatherCountWraps,    // a count becomes repeats in 8 bits
    kShortGatherIndices,  // Gather counts narrow elements in 16 bits
    kGathersBytes,
    kRearrangesBfloat16,  // in Gather and GatherMask
    kGathersBlocks,       // Gatherb
    kCompressesByRepeat,  // GatherMask's count is of one repeat, and it has pattern 7
    kTransposesChannels,  // between NCHW and NHWC
    kTransposeNeedsScratch,
    kSortsRecords,        // Sort32 and MrgSort
    kHostSizesRecords,    // GetSortTmpSize knows that it does

    // The libraries
    kVectorLibrary,       // most of the math library, the activations, CumSum and Fill
    kFullMathLibrary,     // and the roundings, Fmod, the inverse hyperbolic functions and LogSoftMax
    kRoundsThroughInt32,  // so the roundings have a range, and need more scratch
    kFullSoftmax,         // NZ data, mixed types, no statistics, basic blocks, and AdjustSoftMaxRes
    kCompactSoftmax,      // SOFTMAX_OUTPUT_WITHOUT_BRC
    kSoftmaxInGroups,     // it follows its tiling, a few rows at a time
    kSoftmaxTileScratch,  // its scratch is sized for the whole tile
    kConstantSoftmax,     // SoftMax honours a constant shape in its config
    kSoftmaxRoundsAway,   // a tie, in a half result

    // The cube's own calls, which the model has for the chips with separate cubes
    kNzLeftMatrix,        // L0A holds Nz, not Zz; so the V2 loads, loads with a stride, and no LoadDataWithTranspose to L0A
    kDirectCubePaths,     // GM to L0, L1 to GM, and Fill of L0
    kSharesBuffers,       // UB to L1, L1 to UB and L0C to UB, between the cores of a block
    kWideStaging,         // Dn2NzParams, small C0, DataCopyPad to L1, long strides, and bursts of 32 bytes to the bias table
    kWideFixpipe,         // more modes, NZ2DN, anything to L1, and strides in elements and rows
    kSmallFloatProducts,  // fp8, hif8 and microscaling; disableGemv; HF32 of 10 bits, not 11
    kSparseProducts,      // and int4b_t, and SetLoadDataBoundary

    // Matmul
    kMatmulFromGlobal,    // A and B need not lie in TSCM
    kFullMatmul,          // operands in the unified buffer, ND_ALIGN and enSequentialWrite
    kCubeMissesBuffer,    // a cube core cannot reach the unified buffer itself
    kMatmulThroughBuffer, // C leaves in whole blocks, by way of SetLocalWorkspace; no transposed int8_t A; plain batches only
    kMatmulStages,        // without a Fixpipe, ND operands and C pass through the unified buffer
    kMatrixTimesVector,   // CubeFormat::VECTOR
    kChannelSplit,
    kShiftsBeforeScale,   // bits 32 to 36 of a quantisation word

    kCount,
};

using Types = uint32_t;

template <typename... Each>
constexpr Types SetOf(Each... types)
{
    return (Types{0} | ... | (Types{1} << types));
}

constexpr Types kFloats = SetOf(kF16, kF32);

struct Chip {
    int arch;
    platform_ascendc::SocVersion version;
    int vectorCores;
    int cubeCores;
    int64_t ubBytes;     // what the host is told
    int64_t ubReserve;   // what lies above that, for the compiler and the framework
    int64_t ubBudget;    // what a kernel may take; the vector calls keep their scratch above it
    int64_t l1Bytes;
    int64_t l0cBytes;
    int64_t systemWorkspace;    // what the host is told to add to its own
    int64_t reservedWorkspace;  // what GetUserWorkspace skips
    int64_t biasTableBytes;     // 0 where the model does not have the cube's own calls
    int64_t fixpipeBufferBytes;
    int64_t l1Reserve;          // what a TPipe does not hand out
    int queueBuffers;  // for each position, and so the number of ids of each event
    bool traits[static_cast<int>(Trait::kCount)] = {};
};

// The driver defines this from `__NPU_ARCH__`, so that one build of the model serves every chip.
extern const int kArch;

Chip ConfiguredChip();

// With the core count and buffer size that the run asked for.
inline const Chip& ThisChip()
{
    static const Chip chip = ConfiguredChip();
    return chip;
}

inline bool Has(Trait trait) { return ThisChip().traits[static_cast<int>(trait)]; }
// For host code, which may describe another chip than this.
bool Has(platform_ascendc::SocVersion version, Trait trait);
inline Types TypesIf(Trait trait, Types types) { return Has(trait) ? types : 0; }
// Whether Matmul takes one of these inputs with one of these biases, for this result.
bool HasProduct(Types inputs, Types bias, DType result);

void Require(const Call& call, Trait trait);
// `wide` is what the chips with registers take as well.
void RequireType(const Call& call, DType type, Types everywhere, Types wide = 0);

}  // namespace AscendC::Model
