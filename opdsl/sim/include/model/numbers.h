// The element types, and conversions between their codes and their values.
#pragma once

#include <cstdint>
#include <type_traits>

namespace AscendC {

enum class RoundMode : uint8_t {
    CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD, CAST_HYBRID,
};

namespace Model {

enum DType : uint8_t {
    kF32, kF16, kBf16, kE4m3, kE5m2, kHif8, kE2m1, kE1m2, kE8m0, kF64,
    kI4, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kBool,
};

inline constexpr uint8_t kBits[] = {32, 16, 16, 8, 8, 8, 4, 4, 8, 64, 4, 8, 16, 32, 64, 8, 16, 32, 64, 8};

constexpr int BitsOf(DType type) { return kBits[type]; }
constexpr bool IsFloat(DType type) { return type <= kF64; }
constexpr bool IsSigned(DType type) { return type <= kI64; }
const char* NameOf(DType type);
// What a message counts. Kernels move data of any type as bytes.
constexpr const char* UnitOf(DType type) { return BitsOf(type) == 8 ? "byte" : "element"; }

// For the floats of 32 bits or fewer. They overflow as in IEEE 754.
float Decode(DType type, uint32_t code);
uint32_t Encode(DType type, double value, RoundMode mode = RoundMode::CAST_RINT);
bool IsFinite(DType type, uint32_t code);
float LargestOf(DType type);
double RoundToInteger(double value, RoundMode mode);
int64_t Clamped(DType type, int64_t value);
// A NaN wins, and +0 is above -0.
inline float Larger(float a, float b) { return (a != a) | (a > b) | ((a == b) & !__builtin_signbit(a)) ? a : b; }
inline float Smaller(float a, float b) { return (a != a) | (a < b) | ((a == b) & !!__builtin_signbit(a)) ? a : b; }
// A subnormal of `type`, which is float or half, becomes 0.
float Flushed(DType type, float value);

template <DType type, typename Code>
struct SmallFloat {
    SmallFloat() = default;
    template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
    SmallFloat(T value) : code(static_cast<Code>(Encode(type, static_cast<double>(value)))) {}
    operator float() const { return Decode(type, code); }

    SmallFloat operator-() const { return -float(*this); }
    SmallFloat& operator+=(float other) { return *this = *this + other; }
    SmallFloat& operator-=(float other) { return *this = *this - other; }
    SmallFloat& operator*=(float other) { return *this = *this * other; }
    SmallFloat& operator/=(float other) { return *this = *this / other; }

    Code code;
};

// A byte that only the vector unit can interpret.
template <DType type>
struct Opaque {
    uint8_t code;
};

template <typename T, typename = void>
struct TypeOf;
template <>
struct TypeOf<float> : std::integral_constant<DType, kF32> {};
template <>
struct TypeOf<double> : std::integral_constant<DType, kF64> {};
template <DType type, typename Code>
struct TypeOf<SmallFloat<type, Code>> : std::integral_constant<DType, type> {};
template <DType type>
struct TypeOf<Opaque<type>> : std::integral_constant<DType, type> {};
template <typename T>
struct TypeOf<T, std::enable_if_t<std::is_integral_v<T>>> {
    static constexpr int kDoublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    static constexpr DType value =
        std::is_same_v<T, bool> ? kBool : DType((std::is_signed_v<T> ? kI8 : kU8) + kDoublings);
};

template <typename T>
constexpr DType kTypeOf = TypeOf<std::remove_cv_t<T>>::value;

}  // namespace Model

using int4b_t = Model::Opaque<Model::kI4>;

}  // namespace AscendC

using half = AscendC::Model::SmallFloat<AscendC::Model::kF16, uint16_t>;
using bfloat16_t = AscendC::Model::SmallFloat<AscendC::Model::kBf16, uint16_t>;
using fp8_e4m3fn_t = AscendC::Model::Opaque<AscendC::Model::kE4m3>;
using fp8_e5m2_t = AscendC::Model::Opaque<AscendC::Model::kE5m2>;
using fp8_e8m0_t = AscendC::Model::Opaque<AscendC::Model::kE8m0>;
using hifloat8_t = AscendC::Model::Opaque<AscendC::Model::kHif8>;
using fp4x2_e2m1_t = AscendC::Model::Opaque<AscendC::Model::kE2m1>;
using fp4x2_e1m2_t = AscendC::Model::Opaque<AscendC::Model::kE1m2>;

namespace AscendC {

inline float ToFloat(const bfloat16_t& value) { return value; }
inline bfloat16_t ToBfloat16(const float& value) { return value; }

}  // namespace AscendC
