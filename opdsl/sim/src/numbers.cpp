#include "model/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace AscendC::Model {
namespace {

// Codes are without their sign. A format that has no infinity or NaN names its nearest substitute.
struct Format {
    int fractionBits;
    int leastExponent;
    uint32_t largest;
    uint32_t infinity;
    uint32_t nan;
};

constexpr Format kFormats[] = {
    {23, -126, 0x7F7FFFFF, 0x7F800000, 0x7FC00000},  // kF32
    {10, -14, 0x7BFF, 0x7C00, 0x7E00},               // kF16
    {7, -126, 0x7F7F, 0x7F80, 0x7FC0},               // kBf16
    {3, -6, 0x7E, 0x7F, 0x7F},                       // kE4m3
    {2, -14, 0x7B, 0x7C, 0x7F},                      // kE5m2
    {},                                              // kHif8 is tapered
    {1, 0, 7, 7, 0},                                 // kE2m1
    {2, 0, 7, 7, 0},                                 // kE1m2
};

constexpr uint32_t kHifNan = 0x80, kHifInfinity = 0x6F, kHifLargest = 0x6E;

double PowerOfTwo(int exponent)
{
    const uint64_t bits = static_cast<uint64_t>(exponent + 1023) << 52;
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

int ExponentOf(double magnitude)
{
    uint64_t bits;
    std::memcpy(&bits, &magnitude, sizeof bits);
    return static_cast<int>(bits >> 52) - 1023;
}

// For magnitudes below 2^63.
uint64_t RoundMagnitude(double magnitude, bool isNegative, RoundMode mode)
{
    const int64_t below = static_cast<int64_t>(magnitude);
    const double rest = magnitude - below;
    switch (mode) {
        case RoundMode::CAST_FLOOR: return below + (isNegative && rest > 0);
        case RoundMode::CAST_CEIL: return below + (!isNegative && rest > 0);
        case RoundMode::CAST_ROUND: return below + (rest >= 0.5);
        case RoundMode::CAST_TRUNC: return below;
        case RoundMode::CAST_ODD: return below | (rest > 0);
        default: return below + ((rest > 0.5) | ((rest == 0.5) & below));
    }
}

// A prefix gives the width of the exponent, whose first bit is its sign and whose leading 1 is implied.
double HifMagnitude(uint32_t code)
{
    if (code < 8) {
        return code == 0 ? 0 : PowerOfTwo(static_cast<int>(code) - 23);
    }
    const int width = code >= 0x20 ? (code >> 5) + 1 : code >> 4;
    const int fractionBits = width <= 2 ? 3 : 5 - width;
    const double significand = 1 + (code & ((1 << fractionBits) - 1)) * PowerOfTwo(-fractionBits);
    if (width == 0) {
        return significand;
    }
    const int lead = 1 << (width - 1), field = code >> fractionBits;
    const int exponent = lead | (field & (lead - 1));
    return significand * PowerOfTwo(field & lead ? -exponent : exponent);
}

// To nearest, with ties away from zero: the only deterministic mode that the chip has for it.
uint32_t EncodeHif(double value)
{
    if (std::isnan(value)) {
        return kHifNan;
    }
    const double magnitude = std::fmin(std::fabs(value), HifMagnitude(kHifInfinity));
    uint32_t best = 0;
    double nearest = 0;
    for (uint32_t code = 1; code < kHifNan; ++code) {
        const double candidate = HifMagnitude(code), middle = (candidate + nearest) / 2;
        if (candidate > nearest ? magnitude >= middle : magnitude < middle) {
            best = code;
            nearest = candidate;
        }
    }
    return best != 0 && value < 0 ? best | kHifNan : best;
}

}  // namespace

const char* NameOf(DType type)
{
    constexpr const char* names[] = {
        "float", "half", "bfloat16_t", "fp8_e4m3fn_t", "fp8_e5m2_t", "hifloat8_t", "fp4x2_e2m1_t", "fp4x2_e1m2_t",
        "fp8_e8m0_t", "double", "int4b_t", "int8_t", "int16_t", "int32_t", "int64_t", "uint8_t", "uint16_t",
        "uint32_t", "uint64_t", "bool",
    };
    return names[type];
}

double RoundToInteger(double value, RoundMode mode)
{
    if (!(std::fabs(value) < 0x1p52)) {
        return value;
    }
    return std::copysign(static_cast<double>(RoundMagnitude(std::fabs(value), value < 0, mode)), value);
}

float Decode(DType type, uint32_t code)
{
    const uint32_t signBit = 1U << (BitsOf(type) - 1), rest = code & (signBit - 1);
    const float sign = 1 - 2 * static_cast<int>(code >= signBit);
    if (type == kHif8) {
        return code == kHifNan ? NAN : sign * (rest == kHifInfinity ? INFINITY : HifMagnitude(rest));
    }
    const Format& format = kFormats[type];
    if (rest > format.largest) {
        return rest == format.infinity && rest != format.nan ? sign * INFINITY : NAN;
    }
    const int field = rest >> format.fractionBits, steps = field > 0 ? field - 1 : 0;
    return sign * (rest - (steps << format.fractionBits)) * PowerOfTwo(format.leastExponent + steps - format.fractionBits);
}

uint32_t Encode(DType type, double value, RoundMode mode)
{
    if (type == kHif8) {
        return EncodeHif(value);
    }
    if (const float single = value; type == kF32 && single == value) {
        uint32_t code;
        std::memcpy(&code, &single, sizeof code);
        return code;
    }
    const Format& format = kFormats[type];
    if (std::isnan(value)) {
        return format.nan;
    }
    const uint32_t sign = static_cast<uint32_t>(std::signbit(value)) << (BitsOf(type) - 1);
    const double magnitude = std::fabs(value);
    if (std::isinf(value)) {
        return sign | format.infinity;
    }
    const int exponent = ExponentOf(magnitude) < format.leastExponent ? format.leastExponent : ExponentOf(magnitude);
    // A significand that rounds up to the next power of two carries into the exponent.
    const uint64_t code = (static_cast<uint64_t>(exponent - format.leastExponent) << format.fractionBits) +
                          RoundMagnitude(magnitude * PowerOfTwo(format.fractionBits - exponent), sign != 0, mode);
    if (code > format.largest) {
        const bool roundsAway = mode != RoundMode::CAST_ODD && RoundMagnitude(0.75, sign != 0, mode) > 0;
        return sign | (roundsAway ? format.infinity : format.largest);
    }
    return sign | static_cast<uint32_t>(code);
}

bool IsFinite(DType type, uint32_t code)
{
    const uint32_t rest = code & ((1U << (BitsOf(type) - 1)) - 1);
    return type == kHif8 ? code != kHifNan && rest != kHifInfinity : rest <= kFormats[type].largest;
}

float LargestOf(DType type) { return Decode(type, type == kHif8 ? kHifLargest : kFormats[type].largest); }

int64_t Clamped(DType type, int64_t value)
{
    const int64_t most = static_cast<int64_t>(~0ULL >> (64 - BitsOf(type) + IsSigned(type)));
    return std::clamp(value, IsSigned(type) ? -most - 1 : 0, most);
}

float Flushed(DType type, float value)
{
    return std::fabs(value) < PowerOfTwo(kFormats[type].leastExponent) ? std::copysign(0.0f, value) : value;
}

}  // namespace AscendC::Model
