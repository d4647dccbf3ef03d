// A Matmul's plain rows of sums, as the cube's arithmetic takes them.
#include "lib/matmul_parts.h"

namespace AscendC::Model {
namespace {

Data AsSums(const std::vector<double>& sums, bool areIntegers)
{
    return areIntegers ? Data::Of(kI32, std::vector<int64_t>(sums.begin(), sums.end())) : Data::Of(kF32, std::vector<float>(sums.begin(), sums.end()));
}

}  // namespace

void MultiplyAdd(const Call& call, const Control& control, DType input, const float* a, int64_t pitch, const float* b,
                 int64_t m, int64_t n, int64_t k, double* sums)
{
    const int64_t rows = RoundUp(m, kFractalRows), rowBytes = n * sizeof(float);
    std::vector<double> padded(sums, sums + m * n);
    padded.resize(rows * n);
    Data strips = AsStrips(AsSums(padded, !IsFloat(input)), rowBytes, kSumRowBytes);
    const Data right = AsStrips(Data::Of(kF32, std::vector<float>(b, b + k * n)), rowBytes, kSumRowBytes);
    AddProduct(call, control, {input, m, n, k, a, pitch, reinterpret_cast<const float*>(right.bytes.data())}, strips);
    const Data totals = AsRows(strips, rows, kSumRowBytes, m, rowBytes);
    const auto keep = [&](const auto& values) { std::copy(values.begin(), values.end(), sums); };
    IsFloat(input) ? keep(totals.Floats()) : keep(totals.Integers());
}

Data Fixpiped(const Call& call, const Control& control, const std::vector<double>& sums, int64_t columns, bool areIntegers,
              const std::vector<int64_t>& words, bool appliesRelu, DType result)
{
    if (skipsArithmetic) {
        return Data(result, sums.size());
    }
    return Fixpiped(call, control, AsSums(sums, areIntegers), columns, words, appliesRelu, result);
}

}  // namespace AscendC::Model
