// What host tiling knows of the chip, and how large a tensor it takes.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace platform_ascendc { class PlatformAscendC; }

namespace opdsl {

struct Chip {
    int64_t cores;  // vector cores
    int64_t ubBytes;
    const platform_ascendc::PlatformAscendC* platform;  // only Matmul's tiling needs it
};

// Keeps every product of sizes in the tile arithmetic far inside int64_t.
constexpr int64_t kMostItems = int64_t{1} << 46;

// By magnitude, and without overflow. A factor of 0 counts as 1, since it may be the last.
inline bool IsProductAtMost(int64_t most, std::initializer_list<int64_t> factors)
{
    for (const int64_t factor : factors) {
        most /= factor == 0 ? 1 : factor;
    }
    return most != 0;
}

}  // namespace opdsl
