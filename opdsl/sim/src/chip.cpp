// All that the model knows of each chip: a row of figures, and a column of traits and of Matmul's types.
#include "model/chip.h"

#include <cstdlib>
#include <iterator>

namespace AscendC::Model {
namespace {

using platform_ascendc::SocVersion;

constexpr int64_t kMiB = kKiB * kKiB;

// The core counts of the last three are not published.
constexpr Chip kChips[] = {
    {2002, SocVersion::ASCEND310P, 8, 8, 256 * kKiB, 0, 248 * kKiB, 1024 * kKiB, 256 * kKiB, 2 * kMiB, 2 * kMiB, 0, 0, 0, 8},
    {2201, SocVersion::ASCEND910B, 48, 24, 192 * kKiB - 256, 256, 184 * kKiB, 512 * kKiB, 128 * kKiB, 16 * kMiB, 16 * kMiB, kKiB, 2 * kKiB, 256, 8},
    {3002, SocVersion::ASCEND310B, 1, 1, 248 * kKiB, 0, 184 * kKiB, 1024 * kKiB, 128 * kKiB, 2 * kMiB, 16 * kMiB, 0, 0, 0, 8},
    {3510, SocVersion::ASCEND950, 64, 32, 248 * kKiB, 8 * kKiB, 248 * kKiB, 512 * kKiB, 256 * kKiB, 16 * kMiB, 16 * kMiB, 4 * kKiB, 4 * kKiB, 0, 8},
    {3003, SocVersion::KIRINX90, 1, 1, 118 * kKiB, 0, 118 * kKiB, 1024 * kKiB, 128 * kKiB, 0, 0, 0, 0, 0, 4},
    {3113, SocVersion::KIRIN9030, 1, 1, 118 * kKiB, 0, 118 * kKiB, 512 * kKiB, 64 * kKiB, 0, 0, 0, 0, 0, 4},
    {5102, SocVersion::MC62, 8, 8, 248 * kKiB, 0, 248 * kKiB, 1024 * kKiB, 256 * kKiB, 2 * kMiB, 16 * kMiB, 0, 0, 0, 8},
};

constexpr bool X = true, o = false;

constexpr struct {
    Trait trait;
    bool on[std::size(kChips)];
} kTraits[] = {
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kSeparateCubes,        {o,    X,    o,    X,    o,    o,    o}},
    {Trait::kPairFlags,            {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kWaitsOnOnePipe,       {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kHardwareBarrier,      {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kSoftwareBarrier,      {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kBarrierNeedsPipe,     {X,    X,    o,    o,    o,    o,    o}},
    {Trait::kBarriersDoNotWait,    {o,    o,    o,    o,    X,    X,    o}},
    {Trait::kMutexes,              {o,    o,    o,    X,    o,    o,    X}},
    {Trait::kOrdersVectorCalls,    {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kSkipsEmptyCalls,      {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kTrap,                 {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kDataBarrier,          {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kCacheTargets,         {o,    X,    X,    X,    X,    X,    X}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kRegisters,            {o,    o,    o,    X,    o,    o,    X}},
    {Trait::kBfloat16,             {o,    X,    X,    X,    o,    o,    X}},
    {Trait::kPaddedCopies,         {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kPadsLongs,            {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kLoopedCopies,         {o,    o,    o,    X,    o,    o,    X}},
    {Trait::kAtomicExtrema,        {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kAtomicInt32,          {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kAtomicNarrow,         {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kTensorLists,          {X,    X,    o,    X,    X,    X,    X}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kAlwaysSaturates,      {X,    o,    o,    o,    o,    o,    o}},
    {Trait::kControlFields,        {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kOnlySaturationField,  {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kSaturationFlags,      {o,    X,    o,    X,    o,    o,    o}},
    {Trait::kFp8SaturationFlag,    {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kFlushesSubnormals,    {o,    o,    o,    X,    o,    o,    X}},
    {Trait::kFusesProducts,        {o,    o,    o,    X,    o,    o,    X}},
    {Trait::kOrderedNotEqual,      {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kComparesInt32,        {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kCompareIgnoresMask,   {X,    X,    o,    o,    o,    o,    o}},
    {Trait::kShifts,               {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kAbsOfInt16,           {o,    o,    X,    X,    o,    o,    X}},
    {Trait::kCountsUpInFloat,      {X,    o,    o,    o,    o,    o,    o}},
    {Trait::kMayCountUpInFloat,    {X,    X,    o,    o,    o,    o,    o}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kFewCasts,             {X,    o,    o,    o,    o,    o,    o}},
    {Trait::kRoundingDropsSign,    {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kRoundsInPlace,        {o,    X,    X,    X,    o,    o,    X}},
    {Trait::kWideIntegerCasts,     {o,    o,    o,    X,    X,    X,    X}},
    {Trait::kCastsInt4,            {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kCastsInt64,           {o,    X,    X,    X,    X,    o,    X}},
    {Trait::kCastsAllByCount,      {X,    X,    X,    X,    o,    o,    X}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kReducesToIndex,       {o,    X,    o,    X,    o,    o,    X}},
    {Trait::kReducesToValue,       {o,    X,    X,    X,    o,    o,    X}},
    {Trait::kReducesIndexFirst,    {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kSkipsEmptyBlocks,     {X,    X,    o,    o,    o,    o,    o}},
    {Trait::kFiniteHalfIdentity,   {o,    o,    X,    o,    o,    o,    o}},
    {Trait::kSumsInAccumulator,    {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kReadsAccumulator,     {o,    X,    o,    X,    o,    o,    o}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kVectorCopy,           {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kSpreadsSigned,        {X,    X,    X,    X,    o,    o,    X}},
    {Trait::kGatherCountWraps,     {X,    X,    o,    o,    X,    X,    o}},
    {Trait::kShortGatherIndices,   {o,    o,    X,    X,    o,    o,    X}},
    {Trait::kGathersBytes,         {o,    o,    X,    X,    o,    o,    X}},
    {Trait::kRearrangesBfloat16,   {o,    X,    o,    X,    o,    o,    X}},
    {Trait::kGathersBlocks,        {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kCompressesByRepeat,   {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kTransposesChannels,   {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kTransposeNeedsScratch,{o,    X,    o,    X,    X,    X,    X}},
    {Trait::kSortsRecords,         {o,    X,    X,    X,    X,    X,    X}},
    {Trait::kHostSizesRecords,     {o,    X,    o,    X,    X,    o,    o}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kVectorLibrary,        {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kFullMathLibrary,      {X,    X,    o,    X,    o,    o,    X}},
    {Trait::kRoundsThroughInt32,   {X,    o,    o,    o,    o,    o,    o}},
    {Trait::kFullSoftmax,          {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kCompactSoftmax,       {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kSoftmaxInGroups,      {X,    X,    o,    o,    o,    o,    o}},
    {Trait::kSoftmaxTileScratch,   {o,    o,    o,    X,    X,    o,    X}},
    {Trait::kConstantSoftmax,      {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kSoftmaxRoundsAway,    {o,    X,    X,    o,    o,    o,    o}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kNzLeftMatrix,         {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kDirectCubePaths,      {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kSharesBuffers,        {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kWideStaging,          {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kWideFixpipe,          {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kSmallFloatProducts,   {o,    o,    o,    X,    o,    o,    o}},
    {Trait::kSparseProducts,       {o,    X,    o,    o,    o,    o,    o}},
    //                              2002  2201  3002  3510  3003  3113  5102
    {Trait::kMatmulFromGlobal,     {X,    X,    X,    X,    X,    o,    X}},
    {Trait::kFullMatmul,           {X,    X,    o,    X,    X,    X,    X}},
    {Trait::kCubeMissesBuffer,     {o,    X,    o,    o,    o,    o,    o}},
    {Trait::kMatmulThroughBuffer,  {X,    o,    o,    o,    o,    o,    o}},
    {Trait::kMatmulStages,         {X,    o,    X,    o,    o,    o,    o}},
    {Trait::kMatrixTimesVector,    {o,    X,    o,    X,    X,    X,    X}},
    {Trait::kChannelSplit,         {o,    X,    o,    X,    o,    X,    X}},
    {Trait::kShiftsBeforeScale,    {o,    X,    o,    o,    o,    o,    o}},
};
static_assert(std::size(kTraits) == static_cast<int>(Trait::kCount));

constexpr Types kAnyFloat = SetOf(kF32, kF16, kBf16);

// 5102 has no documentation of its own, and shares its code with 3510.
constexpr struct {
    Types inputs, bias, results;
    bool on[std::size(kChips)];
} kProducts[] = {
    //                                                          2002  2201  3002  3510  3003  3113  5102
    {SetOf(kF32, kF16), kFloats, kAnyFloat,                    {o,    X,    X,    X,    o,    o,    X}},
    {SetOf(kBf16), SetOf(kF32), kAnyFloat,                     {o,    X,    X,    X,    o,    o,    X}},
    {SetOf(kBf16), SetOf(kF16), kFloats,                       {o,    X,    o,    X,    o,    o,    X}},
    {kAnyFloat, SetOf(kBf16), kAnyFloat,                       {o,    o,    o,    X,    o,    o,    X}},
    {SetOf(kF16), SetOf(kF32), kFloats,                        {X,    o,    o,    o,    o,    o,    o}},
    {SetOf(kF16), SetOf(kF16), SetOf(kF16),                    {o,    o,    o,    o,    X,    X,    o}},
    {SetOf(kF16, kBf16), SetOf(kF32), SetOf(kI8),              {o,    X,    o,    X,    o,    o,    X}},
    {SetOf(kI8), SetOf(kI32), SetOf(kI32, kF16),               {X,    X,    X,    X,    X,    o,    X}},
    {SetOf(kI8), SetOf(kI32), SetOf(kI8),                      {X,    X,    o,    X,    X,    o,    X}},
    {SetOf(kI8), SetOf(kI32), SetOf(kBf16),                    {o,    o,    o,    X,    o,    o,    X}},
    {SetOf(kI4), SetOf(kI32), SetOf(kI32, kF16),               {o,    X,    o,    o,    o,    o,    o}},
    {SetOf(kE4m3, kE5m2), kAnyFloat, kAnyFloat | SetOf(kE4m3), {o,    o,    o,    X,    o,    o,    X}},
    {SetOf(kHif8), kAnyFloat, kAnyFloat | SetOf(kHif8),        {o,    o,    o,    X,    o,    o,    X}},
};

int ThisColumn()
{
    int column = 0;
    while (kChips[column].arch != kArch) {
        ++column;
    }
    return column;
}

}  // namespace

Chip ConfiguredChip()
{
    Chip chip = kChips[ThisColumn()];
    for (const auto& row : kTraits) {
        chip.traits[static_cast<int>(row.trait)] = row.on[ThisColumn()];
    }
    if (const char* cores = std::getenv("OPDSL_MODEL_CORES")) {
        const int ratio = chip.vectorCores / chip.cubeCores;
        chip.vectorCores = std::atoi(cores);
        chip.cubeCores = (chip.vectorCores + ratio - 1) / ratio;
    }
    if (const char* bytes = std::getenv("OPDSL_MODEL_UB_BYTES")) {
        chip.ubBytes = std::atoll(bytes);
        chip.ubReserve = 0;
        chip.ubBudget = chip.ubBytes < chip.ubBudget ? chip.ubBytes : chip.ubBudget;
    }
    return chip;
}

bool Has(SocVersion version, Trait trait)
{
    for (const auto& row : kTraits) {
        for (size_t column = 0; row.trait == trait && column < std::size(kChips); ++column) {
            if (kChips[column].version == version) {
                return row.on[column];
            }
        }
    }
    return false;
}

bool HasProduct(Types inputs, Types bias, DType result)
{
    for (const auto& row : kProducts) {
        if (row.on[ThisColumn()] && (row.inputs & inputs) && (row.bias & bias) && (row.results & SetOf(result))) {
            return true;
        }
    }
    return false;
}

void Require(const Call& call, Trait trait)
{
    if (!Has(trait)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, " does not have it"});
    }
}

void RequireType(const Call& call, DType type, Types everywhere, Types wide)
{
    if (!(SetOf(type) & (everywhere | TypesIf(Trait::kRegisters, wide)))) {
        Fail(call, Rule::kUnsupported, {"it does not take ", NameOf(type), " on ", kArch});
    }
}

}  // namespace AscendC::Model

namespace platform_ascendc {

using AscendC::Model::ThisChip;

uint32_t PlatformAscendC::GetCoreNumAiv() const { return ThisChip().vectorCores; }
uint32_t PlatformAscendC::GetCoreNumAic() const { return ThisChip().cubeCores; }
uint32_t PlatformAscendC::GetLibApiWorkSpaceSize() const { return ThisChip().systemWorkspace; }

uint32_t PlatformAscendC::CalcTschBlockDim(uint32_t slices, uint32_t cubeCores, uint32_t vectorCores) const
{
    const uint32_t ratio = cubeCores == 0 || vectorCores < cubeCores ? 1 : vectorCores / cubeCores;
    return (slices + ratio - 1) / ratio;
}

void PlatformAscendC::GetCoreMemSize(const CoreMemType& memory, uint64_t& bytes) const
{
    switch (memory) {
        case CoreMemType::UB: bytes = ThisChip().ubBytes; break;
        case CoreMemType::L1: bytes = ThisChip().l1Bytes; break;
        case CoreMemType::L0_C: bytes = ThisChip().l0cBytes; break;
        default: bytes = 64 * AscendC::Model::kKiB;
    }
}

SocVersion PlatformAscendC::GetSocVersion() const { return ThisChip().version; }
NpuArch PlatformAscendC::GetCurNpuArch() const { return static_cast<NpuArch>(ThisChip().arch); }

PlatformAscendC* PlatformAscendCManager::GetInstance(const char*)
{
    static PlatformAscendC platform(nullptr);
    return &platform;
}

}  // namespace platform_ascendc
