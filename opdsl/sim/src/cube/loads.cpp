// Copies into L1 as Nz, fills, and the loads of whole fractals.
#include <cstdlib>

#include "model/cube.h"
#include "model/cube_loads.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr Types kPlainTypes = SetOf(kI8, kU8, kI16, kU16, kF16, kBf16, kI32, kU32, kF32);
constexpr Types kScaledTypes = SetOf(kE4m3, kE5m2, kE2m1, kE1m2);
constexpr int64_t kMostSteps = 255;

Data Fetched(Instruction& load, const Local& src, const Runs& runs) { return load.Read(kL1, "src", src, runs); }
Data Fetched(Instruction& load, const Global& src, const Runs& runs) { return load.Read("src", src, runs); }

template <typename Source, typename Change>
void Load(const Call& call, Area area, const Local& dst, const Runs& to, const Source& src, const Runs& from, Change change)
{
    constexpr bool isGlobal = std::is_same_v<Source, Global>;
    RequireDistinct(call, to);
    Instruction load(call, isGlobal ? PIPE_MTE2 : PIPE_MTE1);
    Data data = Fetched(load, src, from);
    load.CountTransfer(isGlobal ? kGm : kL1, area, data);
    load.Write(area, "dst", dst, to, skipsArithmetic ? data : change(std::move(data)));
}

Data Unchanged(Data data) { return data; }

// Returns whether there is work.
bool CheckNzCopy(const Call& call, DType type, const NzCopy& copy)
{
    constexpr int64_t kMostRows = 16384;
    const bool isWide = Has(Trait::kWideStaging);
    RequireType(call, type, kPlainTypes | TypesIf(Trait::kSparseProducts, SetOf(kI4)), kScaledTypes | SetOf(kHif8, kE8m0, kBool));
    if (!HasWork(call, {{"the number of matrices", copy.count}, {"nValue", copy.n}, {"dValue", copy.d}})) {
        return false;
    }
    RequireRange(call, Rule::kCopyParams, "the number of matrices", copy.count, 1, 4095);
    RequireRange(call, Rule::kCopyParams, "nValue", copy.n, 1, kMostRows);
    RequireRange(call, Rule::kCopyParams, "dValue", copy.d, 1, copy.hasSmallStrips ? 4 : isWide ? (1 << 21) - 1 : UINT16_MAX);
    RequireRange(call, Rule::kCopyParams, "srcDValue", copy.srcRowStride, 1, isWide ? (1LL << 40) - 1 : UINT16_MAX);
    if (copy.hasSmallStrips) {
        Require({"DataCopy with enableSmallC0", call.site}, Trait::kWideStaging);
    } else {
        RequireRange(call, Rule::kCopyParams, "dstNzC0Stride", copy.dstStripStride, 1, kMostRows);
        RequireRange(call, Rule::kCopyParams, "dstNzNStride", copy.dstRowStride, 1, kMostRows);
    }
    if (copy.count > 1) {
        RequireRange(call, Rule::kCopyParams, "dstNzMatrixStride", copy.dstMatrixStride, 0, kMostRows);
        RequireMultiple(call, "dstNzMatrixStride", copy.dstMatrixStride, kBlock / CeilDiv(BitsOf(type), 8), "to count whole blocks");
    }
    return true;
}

// A type of 4 bits counts in bytes.
void LoadMatrices(const Call& call, const Local& dst, const Global& src, const NzCopy& copy)
{
    const int64_t size = CeilDiv(BitsOf(dst.type), 8), rowBytes = copy.d * size, smallBytes = RoundUp(copy.n * 4 * size, kBlock);
    const int64_t lines = copy.isColumnMajor ? copy.d : copy.n, lineBytes = (copy.isColumnMajor ? copy.n : copy.d) * size;
    Runs from, to;
    for (int64_t matrix = 0; matrix < copy.count; ++matrix) {
        for (int64_t line = 0; line < lines; ++line) {
            Append(from, (matrix * copy.srcMatrixStride + line * copy.srcRowStride) * size, lineBytes);
        }
        const int64_t start = matrix * copy.dstMatrixStride * size, together = copy.dstRowStride == 1 ? copy.n : 1;
        if (copy.hasSmallStrips) {
            Append(to, start, smallBytes);
            continue;
        }
        for (int64_t strip = 0; strip < CeilDiv(rowBytes, kBlock); ++strip) {
            for (int64_t row = 0; row < copy.n; row += together) {
                Append(to, start + (strip * copy.dstStripStride + row * copy.dstRowStride) * kBlock, together * kBlock);
            }
        }
    }
    Load(call, kL1, dst, to, src, from, [&](Data read) {
        read.type = size == 1 ? kU8 : read.type;
        const auto arranged = [&](const Data& matrix) {
            const int64_t stripBytes = copy.hasSmallStrips ? 4 * size : kBlock;
            return copy.isColumnMajor ? AsStrips(TransposedRows(matrix, lines), rowBytes, stripBytes) : AsStrips(matrix, rowBytes, stripBytes);
        };
        if (copy.count == 1 && !copy.hasSmallStrips) {
            return arranged(read);
        }
        Data all(read.type, TotalBytes(to) / size);
        for (int64_t i = 0; i < copy.count; ++i) {
            Data matrix(read.type, copy.n * copy.d);
            matrix.Take(0, read, i * matrix.Count(), matrix.Count());
            const Data strips = arranged(matrix);
            all.Take(i * all.Count() / copy.count, strips, 0, strips.Count());
        }
        return all;
    });
}

// Transposes each square of fractals by itself.
Data TransposedSquares(const Data& fractals)
{
    const int64_t side = Std::max(kFractalRows, ElementsPerBlock(fractals.type)), bytes = side * side * BitsOf(fractals.type) / 8;
    Data all(kU8, fractals.bytes.size()), square(kU8, bytes);
    for (int64_t first = 0; first < all.Count(); first += bytes) {
        square.type = kU8;
        square.Take(0, fractals, first, bytes);
        square.type = fractals.type;
        all.Take(first, Transposed(square, side), 0, bytes);
    }
    return all;
}

template <typename Source>
void LoadLine(const Call& call, Area area, const Local& dst, const Source& src, const LoadData2DParams& params)
{
    if (HasWork(call, {{"repeatTimes", params.repeatTimes}})) {
        const Runs from = Fractals(params.repeatTimes, params.addrMode ? -params.srcStride : params.srcStride, 1, 0, params.startIndex);
        Load(call, area, dst, Fractals(params.repeatTimes, params.dstGap + 1, 1, 0), src, from,
             [&](Data data) { return params.ifTranspose ? TransposedSquares(data) : std::move(data); });
    }
}

template <typename Source>
void LoadGrid(const Call& call, Area area, const Local& dst, const Source& src, const LoadData2DParamsV2& params)
{
    Require({"LoadData with LoadData2DParamsV2", call.site}, Trait::kNzLeftMatrix);
    RequireType(call, dst.type, (kPlainTypes & ~SetOf(kI16, kU16)) | kScaledTypes | SetOf(kHif8));
    RequireRange(call, Rule::kFractal, "mStep", params.mStep, 0, kMostSteps);
    RequireRange(call, Rule::kFractal, "kStep", params.kStep, 0, kMostSteps);
    if (!HasWork(call, {{"mStep", params.mStep}, {"kStep", params.kStep}})) {
        return;
    }
    const int64_t first = int64_t{params.kStartPosition} * std::abs(params.srcStride) + params.mStartPosition;
    const Runs from = Fractals(params.kStep, params.srcStride, params.mStep, 1, first);
    if (!params.ifTranspose) {
        return Load(call, area, dst, Fractals(params.kStep, params.dstStride, params.mStep, 1), src, from, Unchanged);
    }
    const int64_t width = ElementsPerBlock(dst.type), rows = params.mStep * kFractalRows;
    RequireMultiple(call, "mStep", params.mStep, CeilDiv(width, kFractalRows), "to transpose this type");
    RequireMultiple(call, "kStep", params.kStep, CeilDiv(kFractalRows, width), "to transpose this type");
    Load(call, area, dst, Fractals(rows / width, params.dstStride, params.kStep * width / kFractalRows, 1), src, from,
         [&](const Data& data) { return Transposed(data, rows); });
}

void RequireNoTranspose(const Call& call, bool transposes)
{
    if (transposes) {
        Fail(call, Rule::kUnsupported, {"it cannot transpose on the way from global memory"});
    }
}

}  // namespace

void CopyAsNz(const Call& call, const Local& dst, const Global& src, const NzCopy& copy)
{
    RequireIn(call, "dst", dst, kL1);
    if (RunsOnCube(call) && CheckNzCopy(call, dst.type, copy)) {
        LoadMatrices(call, dst, src, copy);
    }
}

void CopyAsNz(const Call& call, const Local&, const Local&, const NzCopy&)
{
    Fail(call, Rule::kUnsupported, {"the model does not have the library's copy from the unified buffer to Nz; arrange the blocks there first"});
}

void FillBlocks(const Call& call, const Local& dst, int64_t repeats, int64_t blocks, int64_t gap, uint32_t bits)
{
    if (!RunsOnCube(call) || !HasWork(call, {{"repeatTimes", repeats}, {"blockNum", blocks}})) {
        return;
    }
    RequireType(call, dst.type, kPlainTypes & ~SetOf(kI8, kU8));
    RequireRange(call, Rule::kCopyParams, "each of repeatTimes, blockNum and dstGap", Std::max(repeats, Std::max(blocks, gap)), 0, INT16_MAX);
    const Area area = dst.Where() == kL1 || !Has(Trait::kDirectCubePaths) ? kL1 : OperandAreaOf(call, dst);
    const int64_t unit = area == kL1 ? kBlock : kFractalBytes, bytes = repeats * blocks * unit;
    RequireRange(call, Rule::kBounds, "the number of bytes", bytes, 0, CapacityOf(area));
    Instruction(call, area == kL1 ? PIPE_MTE2 : PIPE_MTE1)
        .Write(area, "dst", dst, Strided(repeats, blocks * unit, (blocks + gap) * unit),
               Data::Of(dst.type, std::vector<int64_t>(bytes * 8 / BitsOf(dst.type), bits)));
}

void LoadFractals(const Call& call, const Local& dst, const Local& src, const LoadData2DParams& params)
{
    if (!RunsOnCube(call)) {
        return;
    }
    RequireType(call, dst.type, kPlainTypes | TypesIf(Trait::kSparseProducts, SetOf(kI4)));
    if (params.ifTranspose && BitsOf(dst.type) != 16) {
        Fail(call, Rule::kUnsupported, {"ifTranspose is for types of 16 bits; use LoadDataWithTranspose"});
    }
    if (params.addrMode) {
        Fail(call, Rule::kUnsupported, {"addrMode is only for the way from global memory to L1"});
    }
    if (Has(Trait::kNzLeftMatrix) && (params.dstGap != 0 || (params.startIndex != 0 && (params.srcStride != 1 || params.ifTranspose)))) {
        Object(call, Rule::kUnsupported, {"the vendor's manual and source disagree on dstGap and startIndex for ", kArch, "; use LoadData2DParamsV2"});
    }
    LoadLine(call, OperandAreaOf(call, dst), dst, src, params);
}

void LoadFractals(const Call& call, const Local& dst, const Global& src, const LoadData2DParams& params)
{
    if (RunsOnCube(call)) {
        RequireType(call, dst.type, kPlainTypes);
        RequireNoTranspose(call, params.ifTranspose);
        LoadLine(call, dst.Where() == kL1 || !Has(Trait::kDirectCubePaths) ? kL1 : OperandAreaOf(call, dst), dst, src, params);
    }
}

void LoadFractals(const Call& call, const Local& dst, const Local& src, const LoadData2DParamsV2& params)
{
    if (RunsOnCube(call)) {
        LoadGrid(call, OperandAreaOf(call, dst), dst, src, params);
    }
}

void LoadFractals(const Call& call, const Local& dst, const Global& src, const LoadData2DParamsV2& params)
{
    if (RunsOnCube(call)) {
        RequireNoTranspose(call, params.ifTranspose);
        LoadGrid(call, kL1, dst, src, params);
    }
}

void LoadScales(const Call& call, const Local& dst, const Local& src, const LoadData2DMxParams& params)
{
    if (!RunsOnCube(call) || !HasWork(call, {{"xStep", params.xStep}, {"yStep", params.yStep}})) {
        return;
    }
    RequireType(call, dst.type, kScaledTypes);
    const Area area = dst.Where() == kL0a ? kScalesOfA : kScalesOfB;
    Runs from = Strided(params.xStep, params.yStep * kBlock, params.srcStride * kBlock);
    for (Run& run : from) {
        run.offset += (int64_t{params.xStartPosition} * params.srcStride + params.yStartPosition) * kBlock;
    }
    Load(call, area, Beside(dst, area), Strided(params.xStep, params.yStep * kBlock, params.dstStride * kBlock), src, from, Unchanged);
}

void LoadSparse(const Call& call, const Local& dst, const Local& src, const Local& indices, const LoadData2DParams& params)
{
    constexpr int64_t kIndexBytes = kFractalBytes / 4;
    Require(call, Trait::kSparseProducts);
    if (!RunsOnCube(call) || !HasWork(call, {{"repeatTimes", params.repeatTimes}})) {
        return;
    }
    RequireType(call, dst.type, SetOf(kI8));
    const int64_t first = params.startIndex, count = params.repeatTimes;
    Load(call, kL0b, dst, Fractals(1, 0, count, 1), src, Fractals(1, 0, count, 1, first), Unchanged);
    Load(call, kSparseIndices, Beside(dst, kSparseIndices), {{0, count * kIndexBytes}}, indices, {{first * kIndexBytes, count * kIndexBytes}}, Unchanged);
}

void LoadSquares(const Call& call, const Local& dst, const Local& src, const LoadData2dTransposeParams& params, const uint16_t* srcGap)
{
    if (!RunsOnCube(call) || !HasWork(call, {{"repeatTimes", params.repeatTimes}})) {
        return;
    }
    const Area area = Has(Trait::kNzLeftMatrix) ? kL0b : OperandAreaOf(call, dst);
    RequireType(call, dst.type, (kPlainTypes & ~SetOf(kI16, kU16)) | (area == kL0b ? TypesIf(Trait::kSparseProducts, SetOf(kI4)) : 0));
    if (srcGap) {
        Require({"LoadDataWithTranspose with the V2 parameters", call.site}, Trait::kNzLeftMatrix);
        if (BitsOf(dst.type) == 32) {
            Fail(call, Rule::kUnsupported, {"the vendor's manual and source disagree on what it does with 32 bits; use LoadData2DParamsV2"});
        }
    }
    const int64_t fractals = BitsOf(dst.type) == 4 ? 4 : BitsOf(dst.type) == 16 ? 1 : 2, unit = srcGap ? 1 : fractals;
    const int64_t stride = (params.addrMode ? -params.srcStride : params.srcStride) * unit;
    Load(call, area, dst, Fractals(params.repeatTimes, params.dstGap + 1, fractals, params.dstFracGap + 1), src,
         Fractals(params.repeatTimes, stride, fractals, srcGap ? *srcGap + 1 : 1, params.startIndex * unit), TransposedSquares);
}

}  // namespace AscendC::Model
