// Chooses a TCubeTiling from the outside in: cores, then base blocks in L0, then their cache in L1.
#include "tiling/matmul_tiling.h"

#include <algorithm>
#include <cstdio>
#include <tuple>

#include "lib/matmul_parts.h"

namespace matmul_tiling {
namespace {

using AscendC::Model::CeilDiv;
using AscendC::Model::RoundUp;
using platform_ascendc::CoreMemType;

constexpr int32_t kRefused = -1;
constexpr int32_t kFractalRows = 16;
constexpr int32_t kAccumulatorBytes = 4;
// The vendor's advice for 16-bit inputs.
constexpr int32_t kBestBaseM = 128, kBestBaseN = 256;

int32_t BitsOf(DataType type)
{
    switch (type) {
        case DataType::DT_INT4: return 4;
        case DataType::DT_INT8:
        case DataType::DT_UINT8:
        case DataType::DT_HIFLOAT8:
        case DataType::DT_FLOAT8_E4M3FN:
        case DataType::DT_FLOAT8_E5M2: return 8;
        case DataType::DT_FLOAT16:
        case DataType::DT_BF16:
        case DataType::DT_BFLOAT16: return 16;
        case DataType::DT_FLOAT:
        case DataType::DT_INT32: return 32;
        default: return 0;
    }
}

int64_t BytesOf(int64_t elements, DataType type) { return elements * BitsOf(type) / 8; }
int32_t Given(int32_t size, int32_t otherwise) { return size > 0 ? size : otherwise; }
bool Within(int32_t size, int32_t least, int32_t most) { return size >= least && size <= Given(most, size); }
bool Positive(std::initializer_list<int32_t> sizes) { return std::min(sizes) > 0; }

PlatformInfo Describe(const platform_ascendc::PlatformAscendC& platform)
{
    PlatformInfo info{platform.GetSocVersion()};
    platform.GetCoreMemSize(CoreMemType::L1, info.l1Size);
    platform.GetCoreMemSize(CoreMemType::L0_C, info.l0CSize);
    platform.GetCoreMemSize(CoreMemType::UB, info.ubSize);
    platform.GetCoreMemSize(CoreMemType::L0_A, info.l0ASize);
    platform.GetCoreMemSize(CoreMemType::L0_B, info.l0BSize);
    return info;
}

}  // namespace

MatmulApiTilingBase::MatmulApiTilingBase()
    : MatmulApiTilingBase(*platform_ascendc::PlatformAscendCManager::GetInstance())
{}

MatmulApiTilingBase::MatmulApiTilingBase(const platform_ascendc::PlatformAscendC& platform)
    : MatmulApiTilingBase(Describe(platform))
{}

int32_t MatmulApiTilingBase::SetAType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans)
{
    a_ = {pos, type, dataType, isTrans};
    return 0;
}

int32_t MatmulApiTilingBase::SetBType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans)
{
    b_ = {pos, type, dataType, isTrans};
    return 0;
}

int32_t MatmulApiTilingBase::SetCType(TPosition pos, CubeFormat type, DataType dataType)
{
    c_ = {pos, type, dataType};
    return 0;
}

int32_t MatmulApiTilingBase::SetBiasType(TPosition pos, CubeFormat type, DataType dataType)
{
    bias_ = {pos, type, dataType};
    return 0;
}

int32_t MatmulApiTilingBase::SetDequantType(DequantType dequantType)
{
    dequantType_ = dequantType;
    return 0;
}

int32_t MatmulApiTilingBase::EnableBias(bool isBias)
{
    tiling_.isBias = isBias;
    return 0;
}

int32_t MatmulApiTilingBase::SetShape(int32_t m, int32_t n, int32_t k)
{
    shape_ = {m, n, k};
    return 0;
}

int32_t MatmulApiTilingBase::SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb)
{
    if (!Positive({m, n, ka, kb})) {
        return kRefused;
    }
    std::tie(tiling_.M, tiling_.N, tiling_.Ka, tiling_.Kb) = std::tie(m, n, ka, kb);
    return 0;
}

int32_t MatmulApiTilingBase::SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d)
{
    if (!Positive({b, s, n, g, d})) {
        return kRefused;
    }
    auto& t = tiling_;
    std::tie(t.ALayoutInfoB, t.ALayoutInfoS, t.ALayoutInfoN, t.ALayoutInfoG, t.ALayoutInfoD) = std::tie(b, s, n, g, d);
    return 0;
}

int32_t MatmulApiTilingBase::SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d)
{
    if (!Positive({b, s, n, g, d})) {
        return kRefused;
    }
    auto& t = tiling_;
    std::tie(t.BLayoutInfoB, t.BLayoutInfoS, t.BLayoutInfoN, t.BLayoutInfoG, t.BLayoutInfoD) = std::tie(b, s, n, g, d);
    return 0;
}

int32_t MatmulApiTilingBase::SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d)
{
    if (!Positive({b, s, n, g, d})) {
        return kRefused;
    }
    auto& t = tiling_;
    std::tie(t.CLayoutInfoB, t.CLayoutInfoS1, t.CLayoutInfoN, t.CLayoutInfoG, t.CLayoutInfoS2) =
        std::tie(b, s, n, g, d);
    return 0;
}

int32_t MatmulApiTilingBase::SetBatchInfoForNormal(int32_t batchA, int32_t batchB, int32_t m, int32_t n, int32_t k)
{
    if (!Positive({batchA, batchB, m, n, k})) {
        return kRefused;
    }
    SetALayout(batchA, m, 1, 1, k);
    SetBLayout(batchB, n, 1, 1, k);
    SetCLayout(std::max(batchA, batchB), m, 1, 1, n);
    return SetBatchNum(std::max(batchA, batchB));
}

int32_t MatmulApiTilingBase::SetBatchNum(int32_t batch)
{
    if (batch <= 0) {
        return kRefused;
    }
    tiling_.BatchNum = batch;
    return 0;
}

int32_t MatmulApiTilingBase::SetFixSplit(int32_t baseM, int32_t baseN, int32_t baseK)
{
    for (int32_t size : {baseM, baseN}) {
        if (size != -1 && (size <= 0 || size % kFractalRows != 0)) {
            return kRefused;
        }
    }
    fixedBase_ = {baseM, baseN, baseK};
    return 0;
}

int32_t MatmulApiTilingBase::SetSplitRange(int32_t maxBaseM, int32_t maxBaseN, int32_t maxBaseK, int32_t minBaseM,
                                           int32_t minBaseN, int32_t minBaseK)
{
    maxBase_ = {maxBaseM, maxBaseN, maxBaseK};
    minBase_ = {minBaseM, minBaseN, minBaseK};
    return 0;
}

int32_t MatmulApiTilingBase::SetBufferSpace(int32_t l1Size, int32_t l0CSize, int32_t ubSize, int32_t)
{
    auto fits = [](int32_t asked, uint64_t present) { return asked >= -1 && asked <= static_cast<int64_t>(present); };
    if (!fits(l1Size, chip_.l1Size) || !fits(l0CSize, chip_.l0CSize) || !fits(ubSize, chip_.ubSize)) {
        return kRefused;
    }
    space_.l1Size = l1Size < 0 ? chip_.l1Size : l1Size;
    space_.l0CSize = l0CSize < 0 ? chip_.l0CSize : l0CSize;
    space_.ubSize = ubSize < 0 ? chip_.ubSize : ubSize;
    return 0;
}

int32_t MatmulApiTilingBase::SetTraverse(MatrixTraverse traverse)
{
    tiling_.iterateOrder = traverse == MatrixTraverse::FIRSTN;
    return 0;
}

void MatmulApiTilingBase::SetMatmulConfigParams(const MatmulConfigParams& params)
{
    if (params.traverse != MatrixTraverse::NOSET) {
        SetTraverse(params.traverse);
    }
}

// The least step along each axis that keeps every operand's fractals whole.
MatmulApiTilingBase::Sizes MatmulApiTilingBase::Fractal() const
{
    auto atLeastRows = [](DataType type) { return std::max(kFractalRows, 256 / BitsOf(type)); };
    return {a_.transposed ? atLeastRows(a_.dataType) : kFractalRows,
            std::max(b_.transposed ? kFractalRows : atLeastRows(b_.dataType), atLeastRows(c_.dataType)),
            atLeastRows(a_.dataType)};
}

const char* MatmulApiTilingBase::CheckShape()
{
    for (const Operand* operand : {&a_, &b_, &c_, &bias_}) {
        if (BitsOf(operand->dataType) == 0) {
            return "the model does not have one of these data types";
        }
    }
    if (tiling_.M == 0 && SetOrgShape(shape_.m, shape_.n, shape_.k) != 0) {
        return "no positive shape was set";
    }
    if (shape_.m == 0 || shape_.n == 0 || shape_.k == 0) {
        return "the shape is empty";
    }
    shape_ = {Given(shape_.m, tiling_.M), Given(shape_.n, tiling_.N),
              Given(shape_.k, std::min(tiling_.Ka, tiling_.Kb))};
    return nullptr;
}

// Tries every grid of cores, and keeps the one whose busiest core multiplies least, then loads least.
// With a fixed baseN a tie splits N instead, and a K of whole fractals is split evenly: kernels written
// for the vendor's tiling rely on both.
const char* MatmulApiTilingBase::SplitAmongCores()
{
    const Sizes step = Fractal();
    auto share = [](int32_t size, int32_t parts, int32_t unit, int32_t fixed) {
        return Given(fixed, std::min<int64_t>(size, RoundUp(CeilDiv(size, parts), unit)));
    };
    // The vendor's tiling ignores SetAlignSplit, and often cuts fractals. So one who relies on it gets no alignment.
    auto unit = [](int32_t least, int32_t base, int32_t asked) {
        return asked > 0 && base <= 0 ? 1 : RoundUp(Given(base, least), least);
    };
    const Sizes units{int32_t(unit(step.m, fixedBase_.m, singleUnit_.m)),
                      int32_t(unit(step.n, fixedBase_.n, singleUnit_.n)), int32_t(unit(step.k, -1, singleUnit_.k))};

    std::tuple<double, int64_t> least{-1, 0};
    for (int32_t partsK = 1; partsK <= (splitK_ ? cores_ : 1); ++partsK) {
        for (int32_t partsN = 1; partsK * partsN <= cores_; ++partsN) {
            for (int32_t partsM = 1; partsK * partsN * partsM <= cores_; ++partsM) {
                const int32_t m = share(shape_.m, partsM, units.m, fixedSingle_.m);
                const int32_t n = share(shape_.n, partsN, units.n, fixedSingle_.n);
                const int32_t k = share(shape_.k, partsK, units.k, fixedSingle_.k);
                if (!Within(m, minSingle_.m, maxSingle_.m) || !Within(n, minSingle_.n, maxSingle_.n) ||
                    !Within(k, minSingle_.k, maxSingle_.k)) {
                    continue;
                }
                if (partsK > 1 && shape_.k % units.k == 0 && shape_.k % k != 0) {
                    continue;
                }
                const std::tuple<double, int64_t> cost{double(m) * n * k, fixedBase_.n > 0 ? n : (int64_t{m} + n) * k};
                if (std::get<0>(least) >= 0 && cost >= least) {
                    continue;
                }
                least = cost;
                std::tie(tiling_.singleCoreM, tiling_.singleCoreN, tiling_.singleCoreK) = std::tie(m, n, k);
            }
        }
    }
    if (std::get<0>(least) < 0) {
        return "no split among the cores lies in the range of SetSingleRange";
    }
    // A fixed single shape can give more pieces than cores; the kernel then loops.
    const int64_t pieces = CeilDiv(shape_.m, tiling_.singleCoreM) * CeilDiv(shape_.n, tiling_.singleCoreN) *
                           (splitK_ ? CeilDiv(shape_.k, tiling_.singleCoreK) : 1);
    tiling_.usedCoreNum = std::min<int64_t>(pieces, cores_);
    return nullptr;
}

int64_t MatmulApiTilingBase::StagingBytes(int64_t baseM, int64_t baseN, int64_t baseK) const
{
    if (!AscendC::Model::Has(chip_.socVersion, AscendC::Model::Trait::kMatmulStages)) {
        return 0;
    }
    return std::max({a_.format == CubeFormat::ND ? BytesOf(baseM * baseK, a_.dataType) : 0,
                     b_.format == CubeFormat::ND ? BytesOf(baseN * baseK, b_.dataType) : 0,
                     BytesOf(baseM * baseN, c_.dataType)});
}

const char* MatmulApiTilingBase::SplitIntoBaseBlocks()
{
    auto& t = tiling_;
    const Sizes step = Fractal();
    const int64_t wholeM = RoundUp(t.singleCoreM, step.m), wholeN = RoundUp(t.singleCoreN, step.n);
    if (fixedBase_.m > wholeM || fixedBase_.n > wholeN) {
        return "SetFixSplit asks for a base block beyond one core's share";
    }

    auto capped = [](int64_t size, int32_t most, int32_t unit) {
        return most > 0 ? std::min(size, RoundUp(most, unit)) : size;
    };
    int64_t m =
        Given(fixedBase_.m, capped(std::min<int64_t>(wholeM, std::max(kBestBaseM, minBase_.m)), maxBase_.m, step.m));
    int64_t n =
        Given(fixedBase_.n, capped(std::min<int64_t>(wholeN, std::max(kBestBaseN, minBase_.n)), maxBase_.n, step.n));
    int64_t k = Given(fixedBase_.k, capped(RoundUp(t.singleCoreK, step.k), maxBase_.k, step.k));

    // A result that goes to the unified buffer leaves room there for the kernel to work on it.
    auto resultFits = [&] {
        const int64_t inUb =
            c_.position == TPosition::GM || c_.position == TPosition::CO1 ? 0 : BytesOf(m * n, c_.dataType);
        return m * n * kAccumulatorBytes <= int64_t(space_.l0CSize) &&
               2 * std::max(fixedBase_.m > 0 && fixedBase_.n > 0 ? 0 : inUb, StagingBytes(m, n, step.k)) <=
                   int64_t(space_.ubSize);
    };
    while (!resultFits()) {
        const bool mayCutM = fixedBase_.m < 0 && m > step.m, mayCutN = fixedBase_.n < 0 && n > step.n;
        if (mayCutN && (n >= m || !mayCutM)) {
            n = RoundUp(n / 2, step.n);
        } else if (mayCutM) {
            m = RoundUp(m / 2, step.m);
        } else {
            return "no base block of C fits L0C and the unified buffer";
        }
    }

    auto inputsFit = [&](int buffers) {
        return buffers * BytesOf(m * k, a_.dataType) <= int64_t(space_.l0ASize) &&
               buffers * BytesOf(n * k, b_.dataType) <= int64_t(space_.l0BSize) &&
               2 * StagingBytes(m, n, k) <= int64_t(space_.ubSize);
    };
    while (fixedBase_.k < 0 && k > step.k && !inputsFit(2)) {
        k = RoundUp(k / 2, step.k);
    }
    if (!inputsFit(1)) {
        return "no base block of A and B fits L0A and L0B";
    }

    std::tie(t.baseM, t.baseN, t.baseK) = std::tie(m, n, k);
    t.dbL0A = t.dbL0B = inputsFit(2) ? 2 : 1;
    t.dbL0C = 1;
    t.transLength = StagingBytes(m, n, k);
    t.shareL0CSize = m * n * kAccumulatorBytes;
    return nullptr;
}

// Keeps as much of K in L1 as fits, double-buffered unless all of it does.
const char* MatmulApiTilingBase::FillL1()
{
    auto& t = tiling_;
    const int64_t perStep = BytesOf(t.baseM * t.baseK, a_.dataType) + BytesOf(t.baseN * t.baseK, b_.dataType);
    const int64_t reserved = (t.isBias ? BytesOf(t.baseN, bias_.dataType) : 0) +
                             (dequantType_ == DequantType::TENSOR ? t.baseN * int64_t{sizeof(uint64_t)} : 0);
    const int64_t room = (int64_t(space_.l1Size) - reserved) / perStep, steps = CeilDiv(t.singleCoreK, t.baseK);
    if (room < 1) {
        return "one base block of A and B does not fit L1";
    }
    const int32_t buffers = room >= steps || room == 1 ? 1 : 2;
    t.stepM = t.stepN = 1;
    // A power of two, on which the vendor's kernels count when they set the other input's depth.
    t.stepKa = t.stepKb = room >= steps ? steps : 1 << (63 - __builtin_clzll(room / buffers));
    t.depthA1 = t.depthB1 = t.stepKa * buffers;
    t.shareL1Size = t.depthA1 * perStep + reserved;
    t.batchM = t.batchN = t.singleBatchM = t.singleBatchN = 1;
    return nullptr;
}

int64_t MatmulApiTilingBase::GetTiling(AscendC::Model::AnyCubeTiling tiling)
{
    using Self = MatmulApiTilingBase;
    for (auto step : {&Self::CheckShape, &Self::SplitAmongCores, &Self::SplitIntoBaseBlocks, &Self::FillL1}) {
        if (const char* reason = (this->*step)()) {
            std::fprintf(stderr, "Matmul GetTiling failed: %s\n", reason);
            return kRefused;
        }
    }
    using AscendC::Model::HostNote;
    tiling_.mxTypePara = HostNote::kNoted | (a_.transposed ? HostNote::kTransposesA : 0) |
                         (b_.transposed ? HostNote::kTransposesB : 0) |
                         (dequantType_ == DequantType::TENSOR ? HostNote::kQuantisesByColumn : 0);
    tiling.Set(tiling_);
    return 0;
}

int32_t MultiCoreMatmulTiling::SetDim(int32_t dim)
{
    if (dim <= 0) {
        return kRefused;
    }
    cores_ = dim;
    return 0;
}

int32_t MultiCoreMatmulTiling::SetSingleShape(int32_t m, int32_t n, int32_t k)
{
    fixedSingle_ = {m, n, k};
    return 0;
}

int32_t MultiCoreMatmulTiling::SetSingleRange(int32_t maxM, int32_t maxN, int32_t maxK, int32_t minM, int32_t minN,
                                              int32_t minK)
{
    maxSingle_ = {maxM, maxN, maxK};
    minSingle_ = {minM, minN, minK};
    return 0;
}

int32_t MultiCoreMatmulTiling::SetAlignSplit(int32_t alignM, int32_t alignN, int32_t alignK)
{
    singleUnit_ = {alignM, alignN, alignK};
    return 0;
}

int32_t MultiCoreMatmulTiling::GetSingleShape(int32_t& m, int32_t& n, int32_t& k)
{
    std::tie(m, n, k) = std::tie(tiling_.singleCoreM, tiling_.singleCoreN, tiling_.singleCoreK);
    return tiling_.usedCoreNum > 0 ? 0 : kRefused;
}

int32_t MultiCoreMatmulTiling::GetCoreNum(int32_t& dim, int32_t& mDim, int32_t& nDim)
{
    if (tiling_.usedCoreNum <= 0) {
        return kRefused;
    }
    dim = tiling_.usedCoreNum;
    mDim = CeilDiv(shape_.m, tiling_.singleCoreM);
    nDim = CeilDiv(shape_.n, tiling_.singleCoreN);
    return 0;
}

}  // namespace matmul_tiling

int32_t MatmulGetTmpBufSize(AscendC::Model::AnyCubeTiling either, matmul_tiling::SysTilingTempBufSize& size)
{
    const TCubeTiling tiling = either.Get();
    size.l1Size = std::max(size.l1Size, tiling.shareL1Size);
    size.l0cSize = std::max(size.l0cSize, tiling.shareL0CSize);
    size.ubSize = std::max({size.ubSize, tiling.shareUbSize, 2 * tiling.transLength});
    return 0;
}
