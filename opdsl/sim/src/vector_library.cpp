#include "lib/vector_library.h"

namespace AscendC::Model {

Instruction BeginLibraryCall(const Call& call)
{
    SetMaskNorm();
    ResetMask();
    Barrier(call, PIPE_V);
    return Instruction(call, PIPE_V);
}

Local RequireScratch(const Call& call, const Local* shared, int64_t least, const std::vector<Part>& operands)
{
    const Local scratch = shared ? *shared : StackSpace(call);
    if (scratch.Bytes() < least) {
        Fail(call, Rule::kScratch, {"it needs ", least, " bytes of scratch, and ",
                                    shared ? "sharedTmpBuffer has " : "InitBuffer has left ", scratch.Bytes()});
    }
    for (const Part& operand : operands) {
        RequireApart(call, {"the scratch buffer", &scratch, scratch.Bytes()}, operand);
    }
    return scratch;
}

void RequireApart(const Call& call, const Part& one, const Part& other)
{
    RequireApart(call, one.role, *one.tensor, one.bytes, other.role, *other.tensor, other.bytes);
}

void RequireSameOrApart(const Call& call, const Part& one, const Part& other)
{
    if (one.tensor->address != other.tensor->address) {
        RequireApart(call, one, other);
    }
}

void RequireWholeBlocks(const Call& call, const char* what, int64_t count, DType type)
{
    if (count * BitsOf(type) % (8 * kBlock) != 0) {
        Fail(call, Rule::kAlignment, {what, " is ", count, ", and that many ", NameOf(type), " are not whole 32-byte blocks"});
    }
}

void GiveUpSource(Instruction& instruction, const Part& src, const Part& dst)
{
    if (src.tensor->address != dst.tensor->address) {
        const Origin origin{"the source that isReuseSource gave to", instruction.call};
        instruction.Write(src.role, *src.tensor, {{0, src.bytes}}, Data::Undefined(src.bytes, origin));
    }
}

}  // namespace AscendC::Model
