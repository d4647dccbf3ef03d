// What the high-level vector calls have in common. Not for kernels.
#pragma once

#include "model/machine.h"

namespace AscendC::Model {

// The first `bytes` of a tensor, as one call uses them.
struct Part {
    const char* role;
    const Local* tensor;
    int64_t bytes;
};

// The vendor's code drains the vector pipe between its steps, and leaves the mask at its default.
Instruction BeginLibraryCall(const Call& call);

// The shared buffer, or else the stack. It must hold `least` bytes and overlap no operand.
Local RequireScratch(const Call& call, const Local* shared, int64_t least, const std::vector<Part>& operands);

void RequireApart(const Call& call, const Part& one, const Part& other);
void RequireSameOrApart(const Call& call, const Part& one, const Part& other);
void RequireWholeBlocks(const Call& call, const char* what, int64_t count, DType type);

// For isReuseSource, which lets a call work in its source.
void GiveUpSource(Instruction& instruction, const Part& src, const Part& dst);

}  // namespace AscendC::Model
