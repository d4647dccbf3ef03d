// The host has no 16-bit floats, so it holds each as a float that is rounded as the spec's is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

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

}  // namespace opdsl
