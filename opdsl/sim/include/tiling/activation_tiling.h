// Host side of the activations: the least scratch space that a call needs, and the most it can use.
#pragma once

#include "graph/tensor.h"

namespace AscendC {

uint32_t GetGeluMinTmpSize(const ge::Shape& shape, uint32_t typeSize);
uint32_t GetGeluMaxTmpSize(const ge::Shape& shape, uint32_t typeSize);
void GetGeGLUMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isReuseSource, uint32_t& most, uint32_t& least);
void GetSwiGLUMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, uint32_t& most, uint32_t& least, bool isReuseSource);

inline void GetGeluMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, uint32_t& most, uint32_t& least)
{
    most = GetGeluMaxTmpSize(shape, typeSize);
    least = GetGeluMinTmpSize(shape, typeSize);
}

inline void GetSwishTmpSize(const ge::Shape&, uint32_t, bool, uint32_t& most, uint32_t& least) { most = least = 0; }
inline constexpr auto& GetSiluTmpSize = GetSwishTmpSize;

}  // namespace AscendC
