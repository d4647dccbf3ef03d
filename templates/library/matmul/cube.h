// What the host needs for a Matmul.
#ifndef OPDSL_CUBE_H
#define OPDSL_CUBE_H

#include <cstdint>
#include <cstring>

#include "tiling/platform/platform_ascendc.h"
#include "tiling/tiling_api.h"

namespace opdsl {
namespace library {

// Fixpipe's word: the scale's bits, a 9-bit offset from bit 37, and in bit 46 a signed result.
inline uint64_t QuantWord(float scale, int64_t offset, bool isSigned)
{
    uint32_t bits = 0;
    std::memcpy(&bits, &scale, sizeof bits);
    return bits | (static_cast<uint64_t>(offset) & 0x1FF) << 37 | static_cast<uint64_t>(isSigned) << 46;
}

}  // namespace library
}  // namespace opdsl

#endif
