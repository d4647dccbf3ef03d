// What the cube unit and the Fixpipe compute.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "model/cube.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

template <typename T, int bytes>
using Lanes [[gnu::vector_size(bytes), gnu::aligned(4)]] = T;

// One step of the cube sums `depth` products, and adds that to L0C. A float holds such a sum of integers exactly.
// Each lane does just that, so the result is the same whatever the width of the host's vectors.
template <int bytes, int rows>
[[gnu::always_inline]] inline void AddRows(const Product& product, const float* a, const float* strip, uint8_t* sums)
{
    using Floats = Lanes<float, bytes>;
    using Integers = Lanes<int32_t, bytes>;
    using Words = Lanes<uint32_t, bytes>;
    constexpr int across = kSumRowBytes / bytes;
    const int64_t depth = ElementsPerBlock(product.input), pitch = product.pitch, k = product.k;
    const bool isFloat = IsFloat(product.input);
    for (int64_t first = 0; first < k; first += depth) {
        Floats partials[rows * across] = {};
        for (int64_t i = first, end = std::min(first + depth, k); i < end; ++i) {
#pragma GCC unroll 16
            for (int j = 0; j < rows * across; ++j) {
                Floats b;
                std::memcpy(&b, strip + i * kFractalRows + j % across * bytes / sizeof(float), bytes);
                partials[j] += a[j / across * pitch + i] * b;
            }
        }
#pragma GCC unroll 16
        for (int j = 0; j < rows * across; ++j) {
            Words total;
            std::memcpy(&total, sums + j * bytes, bytes);
            if (isFloat) {
                total = Words(Floats(total) + partials[j]);
            } else {
                const Words term = Words(__builtin_convertvector(partials[j], Integers)), wrapped = total + term;
                const Words overflows = Words(Integers((total ^ wrapped) & (term ^ wrapped)) >> 31);
                total = (wrapped & ~overflows) | (((term >> 31) + INT32_MAX) & overflows);
            }
            std::memcpy(sums + j * bytes, &total, bytes);
        }
    }
}

template <int bytes>
[[gnu::always_inline]] inline void AddStrips(const Product& product, uint8_t* sums)
{
    constexpr int together = bytes / 8;
    for (int64_t strip = 0; strip < CeilDiv(product.n, kFractalRows); ++strip) {
        const float* b = product.b + strip * product.k * kFractalRows;
        uint8_t* place = sums + strip * RoundUp(product.m, kFractalRows) * kSumRowBytes;
        int64_t row = 0;
        for (; row + together <= product.m; row += together) {
            AddRows<bytes, together>(product, product.a + row * product.pitch, b, place + row * kSumRowBytes);
        }
        for (; row < product.m; ++row) {
            AddRows<bytes, 1>(product, product.a + row * product.pitch, b, place + row * kSumRowBytes);
        }
    }
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void AddStripsBy64(const Product& product, uint8_t* sums) { AddStrips<64>(product, sums); }
[[gnu::target("avx2")]] void AddStripsBy32(const Product& product, uint8_t* sums) { AddStrips<32>(product, sums); }
#endif

void AddStripsByWidest(const Product& product, uint8_t* sums)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        return (__builtin_cpu_supports("avx512f") ? AddStripsBy64 : AddStripsBy32)(product, sums);
    }
#endif
    AddStrips<16>(product, sums);
}

// One sum again, by steps that each saturate.
float SaturatedSum(float sum, const float* a, const float* b, int64_t k, int64_t depth)
{
    for (int64_t first = 0; first < k; first += depth) {
        float partial = 0;
        for (int64_t i = first; i < std::min(first + depth, k); ++i) {
            partial += a[i] * b[i * kFractalRows];
        }
        sum = std::isnan(sum + partial) ? 0 : std::clamp(sum + partial, -FLT_MAX, FLT_MAX);
    }
    return sum;
}

bool AreFinite(const Data& floats)
{
    const uint32_t* codes = reinterpret_cast<const uint32_t*>(floats.bytes.data());
    uint32_t carries = 0;
    for (int64_t i = 0, count = floats.Count(); i < count; ++i) {
        carries |= (codes[i] & 0x7F800000) + 0x00800000;
    }
    return carries >> 31 == 0;
}

// The fields of a quantisation word.
struct Quantiser {
    explicit Quantiser(uint64_t word)
        : scale(Decode(kF32, word & 0xFFFFE000)), offset(static_cast<int64_t>(word << 18) >> 55),
          shift(word >> 36 & 1 ? (word >> 32 & 15) + 1 : 0), isSigned(word >> 46 & 1) {}

    float scale;
    int offset;
    int shift;
    bool isSigned;
};

std::vector<Quantiser> Quantisers(const Call& call, const std::vector<int64_t>& words, DType result)
{
    const std::vector<Quantiser> all(words.begin(), words.end());
    for (const Quantiser& each : all) {
        if (!std::isfinite(each.scale)) {
            Fail(call, Rule::kArgument, {"a quantisation scale is infinite or not a number"});
        }
        if (BitsOf(result) == 8 && !IsFloat(result) && each.isSigned != IsSigned(result)) {
            Object(call, Rule::kArgument, {"bit 46 of a quantisation word is ", each.isSigned, ", which is not for ", NameOf(result)});
        }
    }
    return all;
}

float Scaled(double sum, bool isInteger, const Quantiser& quantiser)
{
    if (isInteger && quantiser.shift != 0 && Has(Trait::kShiftsBeforeScale)) {
        sum = std::clamp(static_cast<int32_t>(sum) >> quantiser.shift, INT16_MIN, INT16_MAX);
    }
    return static_cast<float>(sum) * quantiser.scale;
}

// The product is rounded before the offset is added.
int32_t ToByte(float product, const Quantiser& quantiser, DType result)
{
    const int32_t whole = std::isnan(product) ? 0 : std::nearbyint(std::clamp(product, -256.0f, 255.0f));
    const int32_t least = IsSigned(result) ? INT8_MIN : 0;
    return std::clamp(whole + quantiser.offset, least, least + UINT8_MAX);
}

}  // namespace

std::vector<float> FactorsOf(const Data& data)
{
    if (IsFloat(data.type)) {
        return data.Floats();
    }
    if (data.type == kI8) {
        const int8_t* first = reinterpret_cast<const int8_t*>(data.bytes.data());
        return {first, first + data.Count()};
    }
    const std::vector<int64_t> integers = data.Integers();
    return {integers.begin(), integers.end()};
}

void AddProduct(const Call& call, const Control& control, const Product& product, Data& sums)
{
    static Bytes before;
    const int64_t rows = RoundUp(product.m, kFractalRows), depth = ElementsPerBlock(product.input);
    before = sums.bytes;
    AddStripsByWidest(product, sums.bytes.data());
    Counters& counters = ThisCore().counters;
    counters.cubeProducts += product.m * product.n * product.k;
    counters.cubeSteps += rows / kFractalRows * CeilDiv(product.n, kFractalRows) * CeilDiv(product.k, depth);
    if (sums.type != kF32 || AreFinite(sums)) {
        return;
    }
    float* totals = reinterpret_cast<float*>(sums.bytes.data());
    for (int64_t i = 0; i < sums.Count(); ++i) {
        const int64_t row = i / kFractalRows % rows, strip = i / kFractalRows / rows, lane = i % kFractalRows;
        const bool counts = row < product.m && strip * kFractalRows + lane < product.n && sums.IsDefined(i);
        if (counts && !std::isfinite(totals[i]) && control.Saturates(call)) {
            totals[i] = SaturatedSum(reinterpret_cast<const float*>(before.data())[i], product.a + row * product.pitch,
                                     product.b + strip * product.k * kFractalRows + lane, product.k, depth);
        }
    }
}

Data Fixpiped(const Call& call, const Control& control, const Data& sums, int64_t columns, const std::vector<int64_t>& words,
              bool appliesRelu, DType result)
{
    if (skipsArithmetic) {
        return Data(result, sums.Count());
    }
    const std::vector<Quantiser> quantisers = Quantisers(call, words, result);
    const bool areIntegers = sums.type == kI32;
    std::vector<int64_t> integers = areIntegers ? sums.Integers() : std::vector<int64_t>();
    std::vector<float> values = areIntegers ? std::vector<float>(integers.size()) : sums.Floats();
    for (size_t i = 0; appliesRelu && i < values.size(); ++i) {
        areIntegers ? void(integers[i] = std::max<int64_t>(integers[i], 0)) : void(values[i] = values[i] < 0 ? 0 : values[i]);
    }
    for (size_t first = 0; !words.empty() && first < values.size(); first += columns) {
        for (int64_t i = first; i < int64_t(first) + columns; ++i) {
            values[i] = Scaled(areIntegers ? double(integers[i]) : values[i], areIntegers, quantisers[i - first]);
        }
    }
    if (IsFloat(result)) {
        return Rounded(call, result, values, {&sums}, RoundMode::CAST_RINT, control);
    }
    integers.resize(values.size());
    for (size_t i = 0; !words.empty() && i < values.size(); ++i) {
        integers[i] = ToByte(values[i], quantisers[i % columns], result);
    }
    Data data = Data::Of(result, integers);
    data.Inherit(sums);
    return data;
}

}  // namespace AscendC::Model
