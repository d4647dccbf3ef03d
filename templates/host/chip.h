// What host tiling knows of the chip, and how large a tensor it takes.
#ifndef OPDSL_CHIP_H
#define OPDSL_CHIP_H

#include <cstdint>
#include <initializer_list>

namespace platform_ascendc {
class PlatformAscendC;
}

namespace opdsl {

struct Chip {
    int64_t cores;  // vector cores
    int64_t ubBytes;
    const platform_ascendc::PlatformAscendC* platform;  // only Matmul's tiling needs it
};

// Keeps every product of sizes in the tile arithmetic far inside int64_t.
constexpr int64_t kMostItems = int64_t{1} << 46;

inline bool IsAddressable(std::initializer_list<int64_t> shape)
{
    double items = 1;
    for (const int64_t size : shape) {
        items *= static_cast<double>(size);
    }
    return items >= 0 && items <= static_cast<double>(kMostItems);
}

}  // namespace opdsl

#endif
