// Repeats a row, a column or one element to fill a matrix.
#pragma once

#include "model/tensors.h"

namespace AscendC {
namespace Model {

void Repeat(const Call& call, const Local& dst, const Local& src, const uint32_t* dstShape, const uint32_t* srcShape, int rank, int axis,
            const Local* sharedScratch);

}  // namespace Model

#define OPDSL_BROADCAST(Name, scratch, ...)                                                                                              \
    template <typename T, int32_t dim, int32_t axis, bool isReuseSource = false>                                                         \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t dstShape[dim], const uint32_t srcShape[dim], __VA_ARGS__) \
    {                                                                                                                                    \
        Model::Repeat({#Name, site}, dst.view, src.view, dstShape, srcShape, dim, axis, scratch);                                        \
    }

OPDSL_BROADCAST(Broadcast, &tmp.view, const LocalTensor<uint8_t>& tmp, OPDSL_SITE)
OPDSL_BROADCAST(Broadcast, nullptr, OPDSL_SITE)
// CANN 8's name.
OPDSL_BROADCAST(BroadCast, &tmp.view, const LocalTensor<uint8_t>& tmp, OPDSL_SITE)
OPDSL_BROADCAST(BroadCast, nullptr, OPDSL_SITE)
#undef OPDSL_BROADCAST

}  // namespace AscendC
