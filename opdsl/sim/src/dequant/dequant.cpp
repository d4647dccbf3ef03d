#include "lib/dequant.h"

#include "lib/vector_library.h"
#include "model/recording.h"

namespace AscendC::Model {

void Dequantise(const Call& call, DeQuantMode mode, const Local& dst, const Local& src, const Local& scales, const Local* sharedScratch,
                DequantParams params)
{
    if (CoreType() == AIC) {
        return;
    }
    Require(call, Trait::kVectorLibrary);
    const Types wide = SetOf(kF32) | TypesIf(Trait::kBfloat16, SetOf(kBf16));
    RequireType(call, dst.type, wide);
    RequireType(call, scales.type, wide);
    RequireWork(call, "m", params.m);
    RequireWholeBlocks(call, "n", params.n, kI32);
    RequireRange(call, Rule::kArgument, "calCount", params.calCount, 1, params.n);
    const int64_t size = BitsOf(dst.type) / 8, count = params.calCount;
    if (mode == DeQuantMode::DEQUANT_WITH_SINGLE_ROW && params.m == 1 && count * size % kBlock == 0 && params.n % count == 0) {
        params = {params.n / params.calCount, params.calCount, params.calCount};
    }
    const int64_t rows = params.m, pitch = RoundUp(params.n * size, kBlock);
    const Part to{"dst", &dst, rows * pitch}, from{"src", &src, rows * params.n * 4}, factors{"deqScale", &scales, count * BitsOf(scales.type) / 8};
    RequireApart(call, to, from);

    Instruction instruction = BeginLibraryCall(call);
    const Data sums = instruction.Read(from.role, src, Strided(rows, count * 4, params.n * 4));
    const Data row = instruction.Read(factors.role, scales, {{0, factors.bytes}});
    Data result(dst.type, rows * count), spread(scales.type, rows * count);
    if (!skipsArithmetic) {
        for (int64_t at = 0; at < rows; ++at) {
            spread.Take(at * count, row, 0, count);
        }
        std::vector<float> values = spread.Floats();
        const std::vector<int64_t> integers = sums.Integers();
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] *= static_cast<float>(integers[i]);
        }
        result = Rounded(call, dst.type, values, {&sums, &spread});
    }
    const Local scratch = RequireScratch(call, sharedScratch, kBlock, {to, from, factors});
    instruction.UseAsScratch(scratch, scratch.Bytes());
    instruction.Write(to.role, dst, Strided(rows, count * size, pitch), result);
    instruction.CountVectorWork(rows * CeilDiv(count * 4, kRepeatBytes));
}

}  // namespace AscendC::Model
