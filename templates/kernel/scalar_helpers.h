
template <typename T, typename From>
__aicore__ inline T BitCast(From value)
{
    T result;
    __builtin_memcpy(&result, &value, sizeof(T));
    return result;
}

template <typename T>
__aicore__ inline constexpr bool IsSigned() { return static_cast<T>(-1) < 0; }

template <typename T, typename From>
__aicore__ inline T Saturated(From value)
{
    const uint64_t most = ~uint64_t{0} >> (64 - 8 * sizeof(T) + IsSigned<T>());
    if (value < 0) {
        return static_cast<T>(IsSigned<T>() ? Max(value, -static_cast<int64_t>(most) - 1) : 0);
    }
    return static_cast<T>(static_cast<uint64_t>(value) > most ? most : value);
}

// Integers wrap, as in a spec.
template <typename T>
__aicore__ inline T Plus(T a, T b) { return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b)); }

template <typename T>
__aicore__ inline T Minus(T a, T b) { return static_cast<T>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b)); }

template <typename T>
__aicore__ inline T Times(T a, T b) { return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b)); }

template <typename T>
__aicore__ inline T Negated(T a) { return Minus<T>(0, a); }

template <typename T>
__aicore__ inline T Quotient(T a, T b) { return static_cast<T>(IsSigned<T>() ? FloorDiv(a, b) : b == 0 ? 0 : a / b); }

template <typename T>
__aicore__ inline T Remainder(T a, T b) { return b == 0 || (IsSigned<T>() && b == static_cast<T>(-1)) ? 0 : a % b; }

template <typename T>
__aicore__ inline T Modulo(T a, T b) { return static_cast<T>(IsSigned<T>() ? FloorMod(a, b) : Remainder(a, b)); }

template <typename T>
__aicore__ inline T ShiftedLeft(T a, T places) { return static_cast<uint64_t>(places) < 8 * sizeof(T) ? static_cast<T>(static_cast<uint64_t>(a) << places) : 0; }

template <typename T>
__aicore__ inline T ShiftedRight(T a, T places) { return static_cast<uint64_t>(places) < 8 * sizeof(T) ? a >> places : a < 0 ? -1 : 0; }

template <typename T>
__aicore__ inline T Raised(T base, T exponent)
{
    T result = exponent < 0 && base != 1 && base != static_cast<T>(-1) ? 0 : 1;
    for (uint64_t bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, base = Times(base, base)) {
        result = bits & 1 ? Times(result, base) : result;
    }
    return result;
}

template <typename T>
__aicore__ inline T Magnitude(T a) { return a < 0 ? Negated(a) : a; }
template <>
__aicore__ inline float Magnitude(float a) { return BitCast<float>(BitCast<uint32_t>(a) & 0x7FFFFFFF); }

// As IEEE 754's maximum: a NaN wins, and +0 is above -0.
template <typename T>
__aicore__ inline T Larger(T a, T b) { return a != a || a > b ? a : a == 0 && b == 0 ? static_cast<T>(a + b) : b; }

template <typename T>
__aicore__ inline T Smaller(T a, T b) { return a != a || a < b ? a : a == 0 && b == 0 ? static_cast<T>(-(-a - b)) : b; }

// The sine of an angle of 65504 or more, which the vector library does not take, plus some quarter turns.
__aicore__ inline float FarSine(float angle, uint32_t quartersMore = 0)
{
    const uint32_t bits = BitCast<uint32_t>(angle);
    if ((bits >> 23 & 0xFF) == 0xFF) {
        return NotANumber();
    }
    // Its fraction of a whole turn, in units of 2^-64. The exponent says which bits of 1 / (2 pi) matter.
    const uint64_t perRadian[] = {0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
    const uint64_t significand = (bits & 0x7FFFFF) | 0x800000;
    const uint32_t first = (bits >> 23 & 0xFF) - 150 + 32;
    uint64_t parts[3];
    for (uint32_t i = 0; i < 3; ++i) {
        const uint64_t pair = perRadian[first / 32 + i] << 32 | perRadian[first / 32 + i + 1];
        parts[i] = significand * (pair << first % 32 >> 32);
    }
    const uint64_t forwards = (parts[0] << 32) + parts[1] + (parts[2] >> 32), turns = bits >> 31 ? 0 - forwards : forwards;
    const uint64_t quarters = (turns + (1ULL << 61)) >> 62;
    const float x = static_cast<float>(static_cast<int64_t>(turns - (quarters << 62))) * 3.40612158e-19f, z = x * x;
    // Taylor's series, within an eighth of a turn of 0.
    const float sine = x - x * z * (1.0f / 6 - z * (1.0f / 120 - z * (1.0f / 5040 - z / 362880)));
    const float cosine = 1 - z * (0.5f - z * (1.0f / 24 - z * (1.0f / 720 - z * (1.0f / 40320 - z / 3628800))));
    const float around[] = {sine, cosine, -sine, -cosine};
    return around[(quarters + quartersMore) % 4];
}

__aicore__ inline float FarCosine(float angle) { return FarSine(angle, 1); }

__aicore__ inline float FarTangent(float angle) { return FarSine(angle) / FarCosine(angle); }
