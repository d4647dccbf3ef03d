// What the cube unit and the Fixpipe compute.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "lib/matmul_parts.h"

namespace AscendC::Model {
namespace {

using Lanes = float __attribute__((vector_size(16)));
constexpr int64_t kLanes = 4, kStrip = 4 * kLanes;

// One instruction sums `depth` products, and adds that to L0C. A float holds such a sum of integers exactly.
template <typename Accumulator>
void MultiplyStrip(const float* a, const Lanes* strip, int64_t k, int64_t depth, Accumulator (&totals)[kStrip])
{
    for (int64_t first = 0; first < k; first += depth) {
        Lanes s0{}, s1{}, s2{}, s3{};
        for (int64_t i = first, end = std::min(first + depth, k); i < end; ++i) {
            s0 += a[i] * strip[4 * i];
            s1 += a[i] * strip[4 * i + 1];
            s2 += a[i] * strip[4 * i + 2];
            s3 += a[i] * strip[4 * i + 3];
        }
        const Lanes lanes[] = {s0, s1, s2, s3};
        float partial[kStrip];
        std::memcpy(partial, lanes, sizeof partial);
        for (int j = 0; j < kStrip; ++j) {
            totals[j] += static_cast<Accumulator>(partial[j]);
        }
    }
}

template <typename Accumulator>
void MultiplyByStrips(const float* a, int64_t pitch, const float* b, int64_t m, int64_t n, int64_t k, int64_t depth, double* sums)
{
    std::vector<Lanes> strip(k * kStrip / kLanes);
    for (int64_t column = 0; column < n; column += kStrip) {
        const int64_t width = std::min(kStrip, n - column);
        for (int64_t i = 0; i < k; ++i) {
            std::memcpy(&strip[i * kStrip / kLanes], &b[i * n + column], width * sizeof(float));
        }
        for (int64_t row = 0; row < m; ++row) {
            Accumulator totals[kStrip] = {};
            double* place = &sums[row * n + column];
            std::copy_n(place, width, totals);
            MultiplyStrip(&a[row * pitch], strip.data(), k, depth, totals);
            for (int64_t j = 0; j < width; ++j) {
                place[j] = std::is_integral_v<Accumulator> ? static_cast<int32_t>(int64_t(totals[j])) : double(totals[j]);
            }
        }
    }
}

// One sum again, by instructions that each saturate.
double SaturatedSum(float sum, const float* a, const float* b, int64_t step, int64_t k, int64_t depth)
{
    for (int64_t first = 0; first < k; first += depth) {
        float partial = 0;
        for (int64_t i = first; i < std::min(first + depth, k); ++i) {
            partial += a[i] * b[i * step];
        }
        sum = std::isnan(sum + partial) ? 0 : std::clamp(sum + partial, -FLT_MAX, FLT_MAX);
    }
    return sum;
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

void MultiplyAdd(const Call& call, const Control& control, DType input, const float* a, int64_t pitch, const float* b,
                 int64_t m, int64_t n, int64_t k, double* sums)
{
    const std::vector<double> before(sums, sums + m * n);
    (IsFloat(input) ? MultiplyByStrips<float> : MultiplyByStrips<double>)(a, pitch, b, m, n, k, ElementsPerBlock(input), sums);
    for (int64_t i = 0; i < m * n; ++i) {
        if (!std::isfinite(sums[i]) && control.Saturates(call)) {
            sums[i] = SaturatedSum(before[i], &a[i / n * pitch], &b[i % n], n, k, ElementsPerBlock(input));
        }
    }
    ThisCore().counters.cubeProducts += m * n * k;
}

Data Fixpiped(const Call& call, const Control& control, const std::vector<double>& sums, int64_t columns, bool areIntegers,
              const std::vector<int64_t>& words, bool appliesRelu, DType result)
{
    const std::vector<Quantiser> quantisers = Quantisers(call, words, result);
    const int size = BitsOf(result) / 8;
    Data data(result, sums.size());
    for (size_t i = 0; i < sums.size(); ++i) {
        const double sum = appliesRelu && sums[i] < 0 ? 0 : sums[i];
        const Quantiser* quantiser = words.empty() ? nullptr : &quantisers[i % columns];
        const float value = quantiser ? Scaled(sum, areIntegers, *quantiser) : sum;
        uint32_t code;
        if (result == kF32) {
            std::memcpy(&code, &value, sizeof code);
        } else if (IsFloat(result)) {
            code = control.Encode(call, result, value);
        } else {
            code = quantiser ? ToByte(value, *quantiser, result) : static_cast<int32_t>(sum);
        }
        std::memcpy(&data.bytes[i * size], &code, size);
    }
    return data;
}

}  // namespace AscendC::Model
