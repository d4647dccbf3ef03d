// Steps of a spec whose results differ from those of C++. The host has no 16-bit floats, so it holds
// each as a float that is rounded as the spec's is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace opdsl {

inline uint32_t BitsOf(float value)
{
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

// To nearest even. A long double holds every 64-bit integer, so that is the only rounding.
inline float RoundedTo(int mantissaBits, int mostExponent, long double value)
{
    if (value == 0 || !std::isfinite(value)) {
        return static_cast<float>(value);
    }
    const int step = std::max(std::ilogb(value), 1 - mostExponent) - mantissaBits;
    const long double rounded = std::ldexp(std::rint(std::ldexp(value, -step)), step);
    if (std::abs(rounded) >= std::ldexp(2.0L, mostExponent)) {
        return value < 0 ? -INFINITY : INFINITY;
    }
    return static_cast<float>(rounded);
}

// A float that rounds to a narrower dtype as `value` itself does.
inline float RoundedToOdd(long double value)
{
    const float nearest = static_cast<float>(value);
    uint32_t code;
    std::memcpy(&code, &nearest, sizeof code);
    return nearest == value || code % 2 == 1 ? nearest : std::nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
}

inline float RoundedToF16(long double value) { return RoundedTo(10, 15, value); }
inline float RoundedToBf16(long double value) { return RoundedTo(7, 127, value); }

template <typename T>
T Clamped(long double whole)
{
    using Limits = std::numeric_limits<T>;
    if (std::isnan(whole)) {
        return 0;
    }
    return whole <= Limits::min() ? Limits::min() : whole >= Limits::max() ? Limits::max() : static_cast<T>(whole);
}

// A NaN wins, and +0 is above -0.
template <typename T>
T Greater(T a, T b) { return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? b : a; }

template <typename T>
T Lesser(T a, T b) { return std::isnan(b) || b < a || (a == b && std::signbit(b)) ? b : a; }

// With the sign of `b`.
inline double FloatMod(double a, double b)
{
    const double rest = std::fmod(a, b);
    return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// A negative power is 0, except of 1 and -1.
template <typename T>
uint64_t WrappedPower(T base, T power)
{
    if (std::signbit(power) && std::fabs(base) != 1) {
        return 0;
    }
    uint64_t result = 1;
    for (uint64_t square = base, left = power; left != 0; square *= square, left /= 2) {
        result *= left % 2 == 1 ? square : 1;
    }
    return result;
}

}  // namespace opdsl
