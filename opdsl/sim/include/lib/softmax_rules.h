// What a call of the softmax family must satisfy before it computes. Not for kernels.
#pragma once

#include "lib/softmax.h"
#include "lib/vector_library.h"

namespace AscendC::Model {

// A call that has passed every check but those of its accesses.
struct CheckedSoftmax {
    SoftMaxShapeInfo shape;
    bool isCompact;  // one statistic for each row, not a block of copies
    Part dst, src;
    Local scratch;
};

CheckedSoftmax CheckSoftmax(const SoftmaxCall& softmax);
void RequireSoftmaxShape(const Call& call, const SoftMaxShapeInfo& shape, DType type, bool isNz);

}  // namespace AscendC::Model
