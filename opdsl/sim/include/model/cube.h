// What the cube's calls share with each other and with Matmul. Not for kernels.
#pragma once

#include "model/machine.h"

namespace AscendC::Model {

constexpr int64_t kFractalRows = 16;
constexpr int64_t kFractalBytes = kFractalRows * kBlock;
constexpr int64_t kSumRowBytes = kFractalRows * sizeof(float);  // of a fractal of L0C
constexpr int64_t kSumFractalBytes = kFractalRows * kSumRowBytes;

constexpr int64_t ElementsPerBlock(DType type) { return kBlock * 8 / BitsOf(type); }

// An Nz matrix is vertical strips, one block wide, each with all its rows together.
// Both `rows` and the number of columns are whole fractals, whichever way they are read.
Data Transposed(const Data& strips, int64_t rows);
// Rows of `rowBytes` as strips that are `stripBytes` wide. The last is filled up with zeros.
Data AsStrips(const Data& rows, int64_t rowBytes, int64_t stripBytes = kBlock);
// The first `rowBytes` of the first `count` rows of strips that each have `rows`.
Data AsRows(const Data& strips, int64_t rows, int64_t stripBytes, int64_t count, int64_t rowBytes);
// Of a plain matrix of whole-byte elements.
Data TransposedRows(const Data& matrix, int64_t rows);
// The fractals of a grid, row by row. Strides count fractals.
Runs Fractals(int64_t rows, int64_t rowStride, int64_t columns, int64_t columnStride, int64_t first = 0);
void RequireDistinct(const Call& call, const Runs& written);
void RequireMultiple(const Call& call, const char* what, int64_t value, int64_t unit, const char* when);
// Returns whether there is work; none is reported.
bool HasWork(const Call& call, std::initializer_list<std::pair<const char*, int64_t>> amounts);
// L0A or L0B.
Area OperandAreaOf(const Call& call, const Local& dst);
// The scales or sparse indices of an operand.
Local Beside(const Local& operand, Area area);

// Makes an access to L0C follow the other pipe's, as far as their unit flags do. Call it before the access.
void PassUnitFlags(const Instruction& access, const Local& tensor, const Runs& runs, int unitFlag);

std::vector<float> FactorsOf(const Data& data);

// A product on strips of 16 columns, in which the columns from `n` on mean nothing.
struct Product {
    DType input;
    int64_t m, n, k;
    const float* a;  // rows that are `pitch` apart
    int64_t pitch;
    const float* b;  // strips of k rows
};

// `sums` has strips of `m` rows rounded up to whole fractals, of float or int32_t.
void AddProduct(const Call& call, const Control& control, const Product& product, Data& sums);

// Rows of sums in the result's type. `words` has one for each of the `columns`, or none.
Data Fixpiped(const Call& call, const Control& control, const Data& sums, int64_t columns, const std::vector<int64_t>& words,
              bool appliesRelu, DType result);

}  // namespace AscendC::Model
