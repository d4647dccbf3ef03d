// The functions of the math library, for the kernel's side and the host's.
#pragma once

// Each with the repeats of scratch space that it needs for half and for float, and its value at x.
#define OPDSL_MATH_FUNCTIONS(X)                   \
    X(Erf, 8, 3, std::erf(x))                     \
    X(Erfc, 16, 7, std::erfc(x))                  \
    X(Sigmoid, 1, 1, 1 / (1 + std::exp(-x)))      \
    X(Log, 0, 0, std::log(x))                     \
    X(Log2, 1, 0, std::log2(x))                   \
    X(Log10, 0, 0, std::log10(x))                 \
    X(Sin, 8, 3, std::sin(x))                     \
    X(Cos, 8, 3, std::cos(x))                     \
    X(Tan, 10, 4, std::tan(x))                    \
    X(Asin, 6, 2, std::asin(x))                   \
    X(Acos, 6, 2, std::acos(x))                   \
    X(Atan, 12, 5, std::atan(x))                  \
    X(Sinh, 4, 1, std::sinh(x))                   \
    X(Cosh, 6, 2, std::cosh(x))                   \
    X(Tanh, 4, 1, std::tanh(x))                   \
    X(Asinh, 3, 3, std::asinh(x))                 \
    X(Acosh, 2, 1, std::acosh(x))                 \
    X(Atanh, 4, 1, std::atanh(x))                 \
    X(Floor, 2, 0, std::floor(x))                 \
    X(Ceil, 2, 1, std::ceil(x))                   \
    X(Trunc, 2, 1, std::trunc(x))                 \
    X(Frac, 4, 0, x - std::trunc(x))              \
    X(Sign, 3, 3, static_cast<float>((x > 0) - (x < 0)))

namespace AscendC::Model {

#define OPDSL_NAME(Name, ...) Name,
enum class Function { OPDSL_MATH_FUNCTIONS(OPDSL_NAME) Round, Rint, Power, Fmod };
#undef OPDSL_NAME

}  // namespace AscendC::Model
