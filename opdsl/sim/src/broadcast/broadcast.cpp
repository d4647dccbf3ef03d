#include "lib/broadcast.h"

#include "lib/vector_library.h"
#include "model/recording.h"

namespace AscendC::Model {

void Repeat(const Call& call, const Local& dst, const Local& src, const uint32_t* dstShape, const uint32_t* srcShape, int rank, int axis,
            const Local* sharedScratch)
{
    if (CoreType() == AIC) {
        return;
    }
    Require(call, Trait::kVectorLibrary);
    RequireType(call, src.type, kFloats | SetOf(kI8, kU8), SetOf(kI16, kU16, kBf16, kI32, kU32));
    RequireRange(call, Rule::kArgument, "dim", rank, 1, 2);
    RequireRange(call, Rule::kArgument, "axis", axis, 0, rank - 1);
    const int64_t rows = rank == 2 ? dstShape[0] : 1, columns = dstShape[rank - 1];
    const int64_t srcRows = rank == 2 ? srcShape[0] : 1, srcColumns = srcShape[rank - 1], size = BitsOf(src.type) / 8;
    const bool fits = srcShape[axis] == 1 && (rank == 1 || srcShape[1 - axis] == dstShape[1 - axis]);
    if (!fits && srcRows * srcColumns != 1 && (srcRows != rows || srcColumns != columns)) {
        Fail(call, Rule::kArgument, {"it cannot repeat ", srcRows, " x ", srcColumns, " along axis ", axis, " to ", rows, " x ", columns});
    }
    if (srcRows < rows && srcColumns > 1) {
        RequireWholeBlocks(call, "a row", srcColumns, src.type);
    }
    const Part to{"dst", &dst, rows * columns * size}, from{"src", &src, srcRows * srcColumns * size};
    RequireApart(call, to, from);

    Instruction instruction = BeginLibraryCall(call);
    const Data source = instruction.Read(from.role, src, {{0, from.bytes}});
    Data result(src.type, rows * columns);
    for (int64_t at = 0; at < rows * columns && !IsSkipped(src.type); ++at) {
        result.Take(at, source, at / columns % srcRows * srcColumns + at % columns % srcColumns);
    }
    if (!Has(Trait::kRegisters) && srcRows > 1 && srcColumns < columns) {
        const Local scratch = RequireScratch(call, sharedScratch, kRepeatBytes, {to, from});
        instruction.UseAsScratch(scratch, scratch.Bytes());
    }
    instruction.Write(to.role, dst, {{0, to.bytes}}, result);
    instruction.CountVectorWork(CeilDiv(to.bytes, kRepeatBytes) + CeilDiv(srcRows, DEFAULT_BLK_NUM));
}

}  // namespace AscendC::Model
