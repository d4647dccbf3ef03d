// What a Matmul is made of: its rules, its transfers and its arithmetic. Not for kernels.
#pragma once

#include "lib/matmul_engine.h"
#include "model/cube.h"
#include "model/recording.h"

namespace AscendC::Model {

// The model's tiling functions note what they were told in the tiling's last field, which only
// microscaling uses, so that the kernel's calls can be compared with it.
enum HostNote : int32_t { kNoted = 1 << 30, kTransposesA = 1, kTransposesB = 2, kQuantisesByColumn = 4 };

void RequireMatmulTypes(const Call& call, const MatmulTraits& traits);
void RequireBiasType(const Call& call, const MatmulTraits& traits);
void RequireValidTiling(const Call& call, const MatmulTraits& traits, const TCubeTiling& tiling);
void RequireTranspose(const Call& call, const MatrixType& type, bool isTransposed, const TCubeTiling& tiling, HostNote note);
void RequireMemory(const Call& call, const char* role, const MatrixType& type, const Tensor& tensor);
void RequireBatch(const Call& call, const MatmulTraits& traits, const TCubeTiling& tiling, const Batch& batch);
bool IsQuantised(const MatmulTraits& traits);

// `rows` and `columns` are those of the matrix before any transposition.
Storage Stored(const Call& call, const char* role, const Tensor& tensor, CubeFormat format, int64_t rows, int64_t columns,
               bool isTransposed, int64_t nzWidth);
Window AsStored(const Storage& storage, const Window& window);
Data Load(const Call& call, const char* role, const Tensor& tensor, const Runs& runs);
std::vector<float> LoadWindow(const Call& call, const char* role, const Storage& storage, const Window& window);
void StoreWindow(const Call& call, const Storage& storage, const Window& window, const Data& values, Atomic atomic);

// For the timeline.
struct TimedBlock {
    const Storage* factors[2];
    bool isAgain[2];  // the last block had the same rows of A, or columns of B
    Window window;
    int64_t firstK, depth;
};

void TimeRequest(const Call& call, const MatmulTraits& traits);
void TimeBlock(const Call& call, const MatmulTraits& traits, const TCubeTiling& tiling, const TimedBlock& block);
void TimeStore(const Call& call, const Storage& storage, const Window& window);
StepId LastStore();

// sums[m, n] += a[m, k] b[k, n]. Rows of `a` are `pitch` apart.
void MultiplyAdd(const Call& call, const Control& control, DType input, const float* a, int64_t pitch, const float* b,
                 int64_t m, int64_t n, int64_t k, double* sums);

// L0C to the result's type. `words` has one for each of the `columns`, or none.
Data Fixpiped(const Call& call, const Control& control, const std::vector<double>& sums, int64_t columns, bool areIntegers,
              const std::vector<int64_t>& words, bool appliesRelu, DType result);

}  // namespace AscendC::Model
