#include "lib/cumsum.h"

#include "lib/vector_library.h"
#include "tiling/tiling_api.h"

namespace AscendC::Model {
namespace {

// A sum along the last axis is done on transposed groups of this many rows.
constexpr int64_t kTransposedRows = 16;

int64_t ScratchFor(int64_t rows, int64_t inner, int64_t typeSize, bool isLastAxis)
{
    if (!isLastAxis) {
        return typeSize == 2 ? rows * inner * 4 : 0;
    }
    return RoundUp(rows, kTransposedRows) * inner * (typeSize + 4);
}

int64_t LeastScratch(int64_t outer, int64_t inner, int64_t typeSize, bool isLastAxis)
{
    return ScratchFor(isLastAxis ? 1 : outer, inner, typeSize, isLastAxis);
}

void SumInOrder(float* line, int64_t length, int64_t step)
{
    for (int64_t i = 1; i < length; ++i) {
        line[i * step] += line[(i - 1) * step];
    }
}

// The upper half of each span takes the total of its lower half, for spans of 2, 4, 8 and so on.
void SumByHalves(float* line, int64_t length, int64_t step)
{
    for (int64_t half = 1; half < length; half *= 2) {
        for (int64_t i = half; i < length; ++i) {
            if (i & half) {
                line[i * step] += line[(i / half * half - 1) * step];
            }
        }
    }
}

Data Summed(const Call& call, const Data& source, const CumSumConfig& config, int64_t outer, int64_t inner)
{
    const int64_t lines = config.isLastAxis ? outer : inner, length = config.isLastAxis ? inner : outer;
    const int64_t pitch = config.isLastAxis ? inner : 1, step = config.isLastAxis ? 1 : inner;
    const auto sum = config.algorithm == CumSumAlgorithm::CUMSUM_ALGORITHM_SKLANSKY ? SumByHalves : SumInOrder;
    std::vector<float> values = source.Floats();
    for (int64_t line = 0; line < lines; ++line) {
        sum(&values[line * pitch], length, step);
    }
    Data result = Rounded(call, source.type, values, {&source});
    for (int64_t line = 0; line < lines && !source.IsDefined(); ++line) {
        bool isDefined = true;
        for (int64_t i = 0, at = line * pitch; i < length; ++i, at += step) {
            isDefined = isDefined && source.IsDefined(at);
            if (!isDefined) {
                result.Spoil(at, source.origin);
            }
        }
    }
    return result;
}

}  // namespace

void RunCumSum(const Call& call, const CumSumConfig& config, const Local& dst, const Local& lastRow, const Local& src,
               const Local* sharedScratch, const CumSumInfo& info)
{
    if (CoreType() == AIC) {
        return;
    }
    Require(call, Trait::kVectorLibrary);
    RequireType(call, src.type, kFloats);
    if (config.algorithm == CumSumAlgorithm::CUMSUM_ALGORITHM_SKLANSKY && !Has(Trait::kRegisters)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, " would ignore CUMSUM_ALGORITHM_SKLANSKY"});
    }
    const int64_t outer = info.outter, inner = info.inner, size = BitsOf(src.type) / 8;
    RequireRange(call, Rule::kArgument, "outter", outer, 1, ThisChip().ubBytes);
    RequireRange(call, Rule::kArgument, "inner", inner, 1, ThisChip().ubBytes);
    RequireWholeBlocks(call, "inner", inner, src.type);

    const Part from{"src", &src, outer * inner * size}, to{"dst", &dst, from.bytes};
    const Part last{"lastRow", &lastRow, config.outputLastRow ? inner * size : 0};
    RequireSameOrApart(call, to, from);
    RequireApart(call, last, to);
    const int64_t least = LeastScratch(outer, inner, size, config.isLastAxis);
    const Local scratch = RequireScratch(call, sharedScratch, least, {from, to, last});

    Instruction instruction = BeginLibraryCall(call);
    const Data result = Summed(call, instruction.Read(from.role, src, {{0, from.bytes}}), config, outer, inner);
    if (least > 0) {
        instruction.UseAsScratch(scratch, scratch.Bytes());
    }
    if (config.isReuseSource) {
        GiveUpSource(instruction, from, to);
    }
    instruction.Write(to.role, dst, {{0, to.bytes}}, result);
    if (config.outputLastRow) {
        Data row(src.type, inner);
        row.Take(0, result, (outer - 1) * inner, inner);
        instruction.Write(last.role, lastRow, {{0, last.bytes}}, row);
    }
    // The additions, two transposes and two casts.
    const int passes = 1 + (config.isLastAxis ? 2 : 0) + (size == 2 ? 2 : 0);
    instruction.CountVectorWork(passes * CeilDiv(outer * inner * 4, kRepeatBytes));
    Barrier(call, PIPE_V);
}

}  // namespace AscendC::Model

void AscendC::GetCumSumMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isLastAxis, bool, uint32_t& maxValue,
                                     uint32_t& minValue, Model::Site site)
{
    using namespace Model;
    const Call call{"GetCumSumMaxMinTmpSize", site};
    if (shape.GetDimNum() != 2 || shape.GetShapeSize() <= 0 || (typeSize != 2 && typeSize != 4)) {
        Fail(call, Rule::kArgument, {"it takes a shape of two positive sizes, and a type size of 2 or 4"});
    }
    RequireWholeBlocks(call, "the last axis", shape.GetDim(1), typeSize == 2 ? kF16 : kF32);
    minValue = LeastScratch(shape.GetDim(0), shape.GetDim(1), typeSize, isLastAxis);
    maxValue = ScratchFor(shape.GetDim(0), shape.GetDim(1), typeSize, isLastAxis);
}
