// The host's side of the math library: the least scratch space that a call needs, and the most it can use.
#pragma once

#include "graph/tensor.h"
#include "model/math_functions.h"
#include "tiling/platform/platform_ascendc.h"

namespace AscendC {

#define OPDSL_SIZES const ge::Shape &shape, uint32_t typeSize, bool isReuseSource, uint32_t &most, uint32_t &least
#define OPDSL_DECLARE(Name, ...) void Get##Name##MaxMinTmpSize(OPDSL_SIZES);
OPDSL_MATH_FUNCTIONS(OPDSL_DECLARE)
OPDSL_DECLARE(Fmod)
void GetRoundMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, OPDSL_SIZES);
void GetRintMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, OPDSL_SIZES);
#undef OPDSL_DECLARE
#undef OPDSL_SIZES

// A shape of {1} stands for a scalar.
void GetPowerMaxMinTmpSize(const ge::Shape& base, const ge::Shape& exponent, bool isInteger, uint32_t typeSize,
                           bool isReuseSource, uint32_t& most, uint32_t& least);

}  // namespace AscendC
