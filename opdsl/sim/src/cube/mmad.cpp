// Mmad in its forms, and the unit flags by which Fixpipe may follow it.
#include "model/mmad.h"

#include <algorithm>
#include <cmath>

#include "model/cube.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kScaleGroup = 32;
constexpr int64_t kSelfOrderingFractals = 10;

// One side of a product: a line of k factors for each row of A, or column of B.
struct Side {
    std::vector<float> factors;
    int64_t pitch;
    std::vector<bool> isSpoilt;
    Origin origin{};

    // `data` has an equal part for each line, of which the first `count` elements matter.
    void Inherit(const Data& data, int64_t count)
    {
        const int64_t each = data.Count() / isSpoilt.size(), bits = BitsOf(data.type);
        for (size_t line = 0; !data.IsDefined() && line < isSpoilt.size(); ++line) {
            if (!IsAllZero(&data.undefined[line * each * bits / 8], count * bits / 8) || !data.IsDefined(line * each + count - 1)) {
                isSpoilt[line] = true;
                origin = data.origin;
            }
        }
    }
};

Side SideOf(const Data& lines, int64_t count, int64_t k)
{
    Side side{FactorsOf(lines), lines.Count() / count, std::vector<bool>(count)};
    side.Inherit(lines, k);
    return side;
}

// Strides count fractals.
Side ReadSide(Instruction& product, Area area, const Local& tensor, int64_t lines, int64_t k, int64_t stripStride, int64_t fractalStride)
{
    const int64_t strips = CeilDiv(k, ElementsPerBlock(tensor.type)), tall = CeilDiv(lines, kFractalRows);
    const Data data = product.Read(area, area == kL0a ? "fm" : "filter", tensor, Fractals(strips, stripStride, tall, fractalStride));
    return SideOf(AsRows(data, tall * kFractalRows, kBlock, lines, strips * kBlock), lines, k);
}

Side ReadLeft(Instruction& product, const Local& a, const MmadParams& params, bool isVector)
{
    if (isVector) {
        return SideOf(product.Read(kL0a, "fm", a, {{0, CeilDiv(params.k * BitsOf(a.type), 8)}}), 1, params.k);
    }
    if (Has(Trait::kNzLeftMatrix)) {
        return ReadSide(product, kL0a, a, params.m, params.k, CeilDiv(params.m, kFractalRows), 1);
    }
    const int64_t k = params.kDirectionAlign ? RoundUp(params.k, kFractalRows) : params.k;
    return ReadSide(product, kL0a, a, params.m, params.k, 1, CeilDiv(k, ElementsPerBlock(a.type)));
}

// The scales of 16 lines lie together, in fractals of two for each line.
void Scale(Instruction& product, Side& side, Area area, const Local& operand, int64_t k)
{
    const int64_t lines = side.isSpoilt.size(), groups = k / kScaleGroup;
    const char* role = area == kScalesOfA ? "the scales of fm" : "the scales of filter";
    const Data stored = product.Read(area, role, Beside(operand, area), {{0, RoundUp(lines, kFractalRows) * groups}});
    Data scales(kU8, lines * groups);
    for (int64_t line = 0; line < lines; ++line) {
        for (int64_t group = 0; group < groups; ++group) {
            scales.Take(line * groups + group, stored, line / kFractalRows * kFractalRows * groups + group / 2 * kBlock + line % kFractalRows * 2 + group % 2);
            const int code = scales.bytes[line * groups + group];
            const float scale = code == UINT8_MAX ? NAN : std::ldexp(1.0f, code - 127);
            float* first = &side.factors[line * side.pitch + group * kScaleGroup];
            std::for_each(first, first + kScaleGroup, [scale](float& factor) { factor *= scale; });
        }
    }
    side.Inherit(scales, groups);
}

// Two of each four factors are stored. The index of the first counts from 0, and that of the second from 1.
Side ReadSparse(Instruction& product, const Local& b, int64_t n, int64_t k)
{
    const int64_t tall = CeilDiv(n, kFractalRows), kept = k / 2, strips = CeilDiv(kept, kBlock);
    const Side dense = ReadSide(product, kL0b, b, n, kept, tall, 1);
    const Data stored = product.Read(kSparseIndices, "the indices of filter", Beside(b, kSparseIndices), {{0, strips * tall * kFractalBytes / 4}});
    const Data indices = AsRows(stored, tall * kFractalRows, kBlock / 4, n, strips * kBlock / 4);
    Side side{std::vector<float>(n * k), k, dense.isSpoilt, dense.origin};
    side.Inherit(indices, CeilDiv(kept, 4));
    for (int64_t line = 0; line < n; ++line) {
        for (int64_t i = 0; i < kept && !side.isSpoilt[line]; ++i) {
            const int index = indices.bytes[(line * dense.pitch + i) / 4] >> i % 4 * 2 & 3;
            RequireRange(product.call, Rule::kArgument, "a sparse index", index, 0, 2);
            side.factors[line * k + i / 2 * 4 + i % 2 + index] += dense.factors[line * dense.pitch + i];
        }
    }
    return side;
}

void RoundToHf32(Side& side, bool tiesTowardZero)
{
    const int dropped = Has(Trait::kSmallFloatProducts) ? 13 : 12;
    for (float& factor : side.factors) {
        uint32_t bits;
        std::memcpy(&bits, &factor, sizeof bits);
        bits = (bits + (1 << (dropped - 1)) - 1 + (!tiesTowardZero && bits >> dropped & 1)) >> dropped << dropped;
        if (std::isfinite(factor)) {
            std::memcpy(&factor, &bits, sizeof bits);
        }
    }
}

// As strips of 16 columns.
std::vector<float> RightStrips(const Side& side, int64_t k)
{
    const int64_t n = side.isSpoilt.size();
    std::vector<float> strips(RoundUp(n, kFractalRows) * k);
    for (int64_t column = 0; column < n; ++column) {
        float* to = &strips[column / kFractalRows * kFractalRows * k + column % kFractalRows];
        const float* from = &side.factors[column * side.pitch];
        for (int64_t i = 0; i < k; ++i) {
            to[i * kFractalRows] = from[i];
        }
    }
    return strips;
}

Data FirstSums(Instruction& product, const Local& dst, const Local* bias, const MmadParams& params, int64_t rows, int64_t strips)
{
    Data sums(dst.type, 0);
    const int64_t bytes = strips * rows * kSumRowBytes;
    if (params.cmatrixInitVal && !params.isBias) {
        if (bias || params.cmatrixSource) {
            Object(product.call, Rule::kArgument, {"cmatrixInitVal is true, so it starts from 0 and not from the bias"});
        }
        sums.bytes.resize(bytes);
        return sums;
    }
    if (bias ? bias->Where() == kL0c : !params.cmatrixSource) {
        return product.Read(kL0c, bias ? "bias" : "dst", bias ? *bias : dst, {{0, bytes}});
    }
    const Local table{dst.type, TPosition::C2, 0, CapacityOf(kBiasTable)};
    const Data row = product.Read(kBiasTable, "bias", bias ? *bias : table, {{0, params.n * int64_t{sizeof(float)}}});
    sums.bytes.resize(bytes);
    for (int64_t i = 0; i < strips * rows; ++i) {
        const int64_t column = i / rows * kFractalRows;
        sums.Take(i * kFractalRows, row, column, Std::min(kFractalRows, params.n - column));
    }
    return sums;
}

// What lies beyond m and n in the last fractals is undefined too.
void SpoilSums(const Call& call, Data& sums, const Side& left, const Side& right)
{
    const int64_t m = left.isSpoilt.size(), n = right.isSpoilt.size(), rows = RoundUp(m, kFractalRows);
    const Origin& cause = left.origin.what ? left.origin : right.origin;
    if (!cause.what && m == rows && n % kFractalRows == 0) {
        return;
    }
    if (sums.IsDefined() || cause.what) {
        sums.origin = cause.what ? cause : Origin{"beyond m and n of", call};
    }
    sums.undefined.resize(sums.bytes.size());
    uint32_t* marks = reinterpret_cast<uint32_t*>(sums.undefined.data());
    for (int64_t first = 0; first < n; first += kFractalRows) {
        uint32_t columns[kFractalRows];
        for (int64_t lane = 0; lane < kFractalRows; ++lane) {
            columns[lane] = first + lane >= n || right.isSpoilt[first + lane] ? ~0U : 0;
        }
        for (int64_t row = 0; row < rows; ++row, marks += kFractalRows) {
            const uint32_t whole = row >= m || left.isSpoilt[row] ? ~0U : 0;
            for (int64_t lane = 0; lane < kFractalRows; ++lane) {
                marks[lane] |= whole | columns[lane];
            }
        }
    }
}

void RequireProductTypes(const Call& call, ProductKind kind, DType sum, DType a, DType b, const Local* bias)
{
    constexpr Types kEights = SetOf(kE4m3, kE5m2), kFours = SetOf(kE2m1, kE1m2);
    const Types both = SetOf(a, b);
    const Types alike = SetOf(kI8, kF16, kBf16, kF32) | TypesIf(Trait::kSmallFloatProducts, SetOf(kHif8)) |
                        (bias ? 0 : TypesIf(Trait::kSparseProducts, SetOf(kI4)));
    const bool areEights = !(both & ~kEights) && Has(Trait::kSmallFloatProducts), areFours = !(both & ~kFours) && Has(Trait::kSmallFloatProducts);
    const bool isKnown = kind == ProductKind::kSparse        ? both == SetOf(kI8) && Has(Trait::kSparseProducts)
                         : kind == ProductKind::kMicroscaled ? areEights || areFours
                                                             : areEights || (a == b && (both & alike));
    if (!isKnown || sum != (IsFloat(a) ? kF32 : kI32) || (bias && bias->type != sum)) {
        Fail(call, Rule::kUnsupported, {"it does not take ", NameOf(a), " and ", NameOf(b), " to ", NameOf(sum), bias ? " with a bias of " : "",
                                        bias ? NameOf(bias->type) : "", " on ", kArch});
    }
}

void RequireAligned(const Call& call, const char* role, const Local& tensor, Area area, int64_t alignment)
{
    RequireIn(call, role, tensor, area);
    if (!IsMultiple(tensor.address, alignment)) {
        Fail(call, Rule::kAlignment, {role, " starts at byte ", tensor.address, " of ", NameOf(area), ", which is not a multiple of ", alignment});
    }
}

}  // namespace

void PassUnitFlags(const Instruction& access, const Local& tensor, const Runs& runs, int unitFlag)
{
    if (unitFlag != 0 && unitFlag != 2 && unitFlag != 3) {
        Fail(access.call, Rule::kUnitFlag, {"unitFlag is ", unitFlag, ", not 0, 2 or 3"});
    }
    if (isRecording && unitFlag != 0) {
        Recording::Trail(access.pipe == PIPE_M ? PIPE_FIX : PIPE_M);
    }
    if (skipsArithmetic) {
        return;
    }
    CubeModes& modes = access.core.cube;
    modes.unitFlags.resize(CapacityOf(kL0c) / kSumFractalBytes);
    std::vector<bool> isTouched(modes.unitFlags.size());
    for (const Run& run : runs) {
        const int64_t start = tensor.address + run.offset, end = Std::min(start + run.bytes, CapacityOf(kL0c));
        for (int64_t fractal = start / kSumFractalBytes; fractal < CeilDiv(end, kSumFractalBytes); ++fractal) {
            isTouched[fractal] = true;
        }
    }
    const bool writes = access.pipe == PIPE_M;
    for (size_t fractal = 0; fractal < isTouched.size(); ++fractal) {
        UnitFlag& flag = modes.unitFlags[fractal];
        if (!isTouched[fractal]) {
            continue;
        }
        if (unitFlag == 0) {
            flag.coversLastUse = false;
            continue;
        }
        if (flag.isSet == writes) {
            Fail(access.call, Rule::kUnitFlag, {"it would hang at byte ", fractal * kSumFractalBytes, " of L0C, which no ",
                                                writes ? "Fixpipe with unitFlag = 3 has taken" : "Mmad with unitFlag = 3 has finished"});
        }
        if (flag.coversLastUse) {
            BlockUse& use = OwnMemory(kL0c).UseAt(fractal * kSumFractalBytes);
            (writes ? use.ReadBy(PIPE_FIX) : use.written) = {};
        }
        flag = unitFlag == 3 ? UnitFlag{writes, true} : UnitFlag{flag.isSet, false};
    }
    if (writes && unitFlag == 3) {
        modes.unitFlagSetter = access.call;
    }
}

void Multiply(const Call& call, ProductKind kind, const Local& dst, const Local& a, const Local& b, const Local* bias, const MmadParams& params)
{
    if (!RunsOnCube(call)) {
        return;
    }
    const int64_t m = params.m, n = params.n, k = params.k, rows = RoundUp(m, kFractalRows), strips = CeilDiv(n, kFractalRows);
    kind = BitsOf(a.type) == 4 && IsFloat(a.type) ? ProductKind::kMicroscaled : kind;
    RequireProductTypes(call, kind, dst.type, a.type, b.type, bias);
    RequireRange(call, Rule::kArgument, "each of m, n and k", Std::max(m, Std::max(n, k)), 0, 4095);
    if (!HasWork(call, {{"m", m}, {"n", n}, {"k", k}})) {
        return;
    }
    if (params.disableGemv) {
        Require({"Mmad with disableGemv", call.site}, Trait::kSmallFloatProducts);
    }
    const bool isScaled = kind == ProductKind::kMicroscaled, isVector = m == 1 && !params.disableGemv;
    if (isVector && kind != ProductKind::kDense) {
        Fail(call, Rule::kUnsupported, {"with m = 1 it would read fm as a vector, which ", isScaled ? "the model has only without scales" : "it cannot"});
    }
    RequireMultiple(call, "k", k, isScaled ? 2 * kScaleGroup : kind == ProductKind::kSparse ? 4 : 1, "in this form");
    const int64_t alignment = isScaled && BitsOf(a.type) == 8 ? 2 * kFractalBytes : kFractalBytes;
    RequireAligned(call, "dst", dst, kL0c, kSumFractalBytes);
    RequireAligned(call, "fm", a, kL0a, alignment);
    RequireAligned(call, "filter", b, kL0b, alignment);

    Instruction product(call, PIPE_M);
    if (isRecording) {
        Recording::CurrentWork().productCycles = ProductCycles(a.type, m, n, k, product.core.cube.roundsToHf32);
    }
    if (skipsArithmetic) {
        return PassUnitFlags(product, dst, {}, params.unitFlag);
    }
    Side left = ReadLeft(product, a, params, isVector);
    Side right = kind == ProductKind::kSparse ? ReadSparse(product, b, n, k) : ReadSide(product, kL0b, b, n, k, strips, 1);
    if (isScaled) {
        Scale(product, left, kScalesOfA, a, k);
        Scale(product, right, kScalesOfB, b, k);
    }
    if (const CubeModes& modes = product.core.cube; modes.roundsToHf32 && a.type == kF32) {
        RoundToHf32(left, modes.tiesTowardZero);
        RoundToHf32(right, modes.tiesTowardZero);
    }
    const Runs whole{{0, strips * rows * kSumRowBytes}};
    RequireRange(call, Rule::kBounds, "the size of the result in bytes", whole[0].bytes, 0, CapacityOf(kL0c));
    PassUnitFlags(product, dst, whole, params.unitFlag);
    Data sums = FirstSums(product, dst, bias, params, rows, strips);
    SpoilSums(call, sums, left, right);
    AddProduct(call, product.core.control, {a.type, m, n, k, left.factors.data(), left.pitch, RightStrips(right, k).data()}, sums);
    product.Write(kL0c, "dst", dst, whole, sums);
    if ((m / kFractalRows) * (n / kFractalRows) >= kSelfOrderingFractals) {
        Barrier(call, PIPE_M);
    }
}

}  // namespace AscendC::Model

void AscendC::SetHF32Mode(HF32Mode mode) { Model::ThisCore().cube.roundsToHf32 = mode == HF32Mode::ENABLE; }
void AscendC::SetHF32TransMode(HF32TransMode mode) { Model::ThisCore().cube.tiesTowardZero = mode == HF32TransMode::NEAREST_ZERO; }
