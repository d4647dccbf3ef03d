// The scratch space of the sorting calls, in bytes.
#pragma once

#include "graph/tensor.h"
#include "tiling/matmul_tiling.h"

namespace AscendC {

using TensorDataType = matmul_tiling::DataType;

enum class SortType { RADIX_SORT, MERGE_SORT };

struct SortConfig {
    SortType type = SortType::RADIX_SORT;
    bool isDescend = false;
    bool hasSrcIndex = false;
    bool hasDstIndex = false;
};

uint32_t GetConcatTmpSize(const platform_ascendc::PlatformAscendC& platform, uint32_t count, uint32_t typeSize);
uint32_t GetSortTmpSize(const platform_ascendc::PlatformAscendC& platform, uint32_t count, uint32_t typeSize);
void GetSortMaxMinTmpSize(const ge::Shape& shape, TensorDataType values, TensorDataType indices, bool isReuseSource,
                          const SortConfig& config, uint32_t& most, uint32_t& least, OPDSL_SITE);

}  // namespace AscendC
