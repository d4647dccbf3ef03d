// Host side of the high-level APIs: scratch sizes in bytes, and tilings.
#pragma once

// Host code written for CANN relies on getting <iostream> and memcpy_s from here.
#include <iostream>

#include "graph/tensor.h"
#include "securec.h"
#include "tiling/activation_tiling.h"
#include "tiling/math_tiling.h"
#include "tiling/matmul_tiling.h"
#include "tiling/sort_tiling.h"
#include "tiling/tiling_records.h"

namespace AscendC {

uint32_t GetSoftMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isReuseSource, OPDSL_SITE);
uint32_t GetSoftMaxMaxTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isReuseSource, OPDSL_SITE);
void SoftMaxTilingFunc(const ge::Shape& shape, uint32_t typeSize, uint32_t tmpBytes, Model::AnySoftMaxTiling tiling,
                       OPDSL_SITE);
bool IsBasicBlockInSoftMax(Model::AnySoftMaxTiling tiling, uint32_t typeSize = 2);

uint32_t GetLogSoftMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isReuseSource, OPDSL_SITE);
uint32_t GetLogSoftMaxMaxTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isReuseSource, OPDSL_SITE);
void LogSoftMaxTilingFunc(const ge::Shape& shape, uint32_t typeSize, uint32_t tmpBytes,
                          Model::AnyLogSoftMaxTiling tiling, OPDSL_SITE);

uint32_t GetSoftMaxFlashV2MinTmpSize(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, bool isUpdate,
                                     bool isBasicBlock = false, bool isFlashOutputBrc = false, OPDSL_SITE);
uint32_t GetSoftMaxFlashV2MaxTmpSize(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, bool isUpdate,
                                     bool isBasicBlock = false, bool isFlashOutputBrc = false, OPDSL_SITE);
void SoftMaxFlashV2TilingFunc(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, uint32_t tmpBytes,
                              Model::AnySoftMaxTiling tiling, bool isUpdate, bool isBasicBlock = false,
                              bool isFlashOutputBrc = false, OPDSL_SITE);

void GetCumSumMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool isLastAxis, bool isReuseSource,
                            uint32_t& maxValue, uint32_t& minValue, OPDSL_SITE);

}  // namespace AscendC
