// The configs with which the chips with registers trade speed for subnormals, and for the last bit.
#pragma once

#include "model/arch.h"

namespace AscendC {
namespace Model {

enum Precision { kPlain = 0, kKeepsSubnormals = 1, kExact = 2, kExactWithSubnormals = kExact | kKeepsSubnormals };

}  // namespace Model

#define OPDSL_NO_CONFIG(Name)

#if OPDSL_HAS_REGISTERS

#define OPDSL_ALGORITHMS(Name, NAME, ...)                                                                  \
    enum class Name##Algo {                                                                                \
        INTRINSIC = Model::kPlain,                                                                         \
        PRECISION_1ULP_FTZ_TRUE = Model::kPlain,                                                           \
        PRECISION_1ULP_FTZ_FALSE = Model::kKeepsSubnormals,                                                \
        __VA_ARGS__                                                                                        \
    };                                                                                                     \
    struct Name##Config {                                                                                  \
        Name##Algo algo = Name##Algo::INTRINSIC;                                                           \
    };                                                                                                     \
    inline constexpr Name##Config DEFAULT_##NAME##_CONFIG, kDefaultOf##Name;
OPDSL_ALGORITHMS(Exp, EXP, )
OPDSL_ALGORITHMS(Ln, LN, )
OPDSL_ALGORITHMS(Reciprocal, RECIPROCAL, )
OPDSL_ALGORITHMS(Sqrt, SQRT, FAST_INVERSE = Model::kExactWithSubnormals, PRECISION_0ULP_FTZ_FALSE = FAST_INVERSE)
OPDSL_ALGORITHMS(Rsqrt, RSQRT, FAST_INVERSE = Model::kExactWithSubnormals, PRECISION_0ULP_FTZ_FALSE = FAST_INVERSE)
OPDSL_ALGORITHMS(Div, DIV, DIFF_COMPENSATION = Model::kExact, PRECISION_0ULP_FTZ_TRUE = Model::kExact,
                 PRECISION_0ULP_FTZ_FALSE = Model::kExactWithSubnormals)
#undef OPDSL_ALGORITHMS

#define OPDSL_OWN_CONFIG(Name) , const Name##Config& config = kDefaultOf##Name
#define OPDSL_PRECISION static_cast<Model::Precision>(config.algo)

#else

#define OPDSL_OWN_CONFIG OPDSL_NO_CONFIG
#define OPDSL_PRECISION Model::kPlain

#endif

}  // namespace AscendC
