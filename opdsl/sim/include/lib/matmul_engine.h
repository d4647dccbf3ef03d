// The state of one Matmul object, without its template arguments. src/matmul checks and computes.
#pragma once

#include <vector>

#include "lib/matmul_config.h"
#include "model/control.h"
#include "model/tensors.h"

namespace AscendC {

struct DataCopyOutParams {
    uint16_t cBurstNum = 0, burstLen = 0, srcStride = 0;
    uint32_t dstStride = 0;
    uint16_t oriNSize = 0;
    bool enUnitFlag = false;
    uint64_t quantScalar = 0, cbufWorkspaceAddr = 0;
};

}  // namespace AscendC

namespace AscendC::Model {

using CopyOutCallback = void (*)(const void*, const LocalTensor<int8_t>&, const void*, uint64_t, uint64_t);

// What a MatmulType says.
struct MatrixType {
    TPosition position;
    CubeFormat format;
    DType element;
    bool mayTranspose;
    LayoutMode layout;
    bool isShared;
};

struct MatmulTraits {
    MatrixType a, b, c, bias;
    MatmulApiStaticTiling fixed;
    bool isClient;  // it runs on a vector core, which sends the work to a cube core
    bool hasInputCallbacks;
    CopyOutCallback copyOut;
};

// A tensor in either memory.
struct Tensor {
    Tensor() = default;
    Tensor(const Global& global) : global(global), isSet(true) {}
    Tensor(const Local& local) : local(local), isSet(true), isLocal(true) {}

    Tensor From(int64_t element) const { return isLocal ? Tensor(local.From(element)) : Tensor(global.From(element)); }

    Global global{kU8};
    Local local{kU8};
    bool isSet = false, isLocal = false;
};

struct Window {
    int64_t row, column, rows, columns;
};

// Where the elements of a matrix lie: in vertical strips, of which ND has one.
struct Storage {
    Tensor tensor;
    int64_t rowPitch = 0;
    int64_t stripWidth = INT32_MAX;
    int64_t stripPitch = 0;
    bool isTransposed = false;
    int64_t columnUnit = 1;  // a store is padded to this many columns
};

struct Destination {
    Tensor tensor;
    uint8_t atomic;
    bool isSequential;  // each block at the tensor's start, not at its place in C
    bool waits;
};

struct Batch {
    int64_t a, b;
    int64_t strideA, strideB;
};

class MatmulEngine {
public:
    explicit MatmulEngine(const MatmulTraits& traits) : traits_(traits) {}
    MatmulEngine(const MatmulEngine&) = delete;
    ~MatmulEngine();

    void Register();
    void Init(const Call& call, const TCubeTiling* tiling);
    void SetOrgShape(const Call& call, int m, int n, int ka, int kb, int kc);
    void SetSingleShape(const Call& call, int m, int n, int k);
    void SetTensorA(const Call& call, const Tensor& tensor, bool isTransposed);
    void SetTensorB(const Call& call, const Tensor& tensor, bool isTransposed);
    void SetBias(const Call& call, const Tensor& tensor);
    void SetQuantScalar(const Call& call, uint64_t word);
    void SetQuantVector(const Call& call, const Tensor& words);
    void SetLocalWorkspace(const Local& space) { localWorkspace_ = space; }
    void SetWorkspace(const Global& space) { workspace_ = space; }

    bool Iterate(const Call& call, bool waits, bool addsToLast);
    void GetTensorC(const Call& call, const Destination& to);
    void IterateAll(const Call& call, const Destination& to);
    void IterateBatch(const Call& call, const Destination& to, const Batch& batch);
    void Wait(const Call& call);
    void End();

private:
    struct Sizes {
        int64_t m, n, k;
    };
    struct Operands {
        Storage a, b;
        Tensor bias;
    };
    // The rows of A or columns of B that L1 holds, so that the next block need not load them again.
    struct Panel {
        int64_t first = -1;
        std::vector<float> values;
    };

    const Control& CubeControl() const;
    void RequireTiling(const Call& call) const;
    void RequireQuantisation(const Call& call, bool isVector) const;
    void Restart();
    void Begin(const Call& call);
    void RequireDestination(const Call& call, const Destination& to) const;
    Operands Inputs(const Call& call) const;
    Storage Output(const Call& call, const Tensor& tensor, int64_t rows, int64_t columns) const;
    Storage WholeOutput(const Call& call, const Tensor& tensor) const;
    bool MultiplyNextBlock(const Call& call, const Operands& operands, bool addsToLast);
    void StoreBlock(const Call& call, const Storage& c, const Destination& to);
    void HandOverBlock(const Call& call, const Storage& c, const Destination& to, const std::vector<int64_t>& words);
    void Finish(const Call& call, const Destination& to);

    const MatmulTraits traits_;
    TCubeTiling tiling_;
    bool isRegistered_ = false, hasTiling_ = false;
    Control controlAtRegistration_;

    Sizes single_{};
    int64_t orgM_ = 0, orgN_ = 0, orgKa_ = 0, orgKb_ = 0, orgKc_ = 0;
    Tensor a_, b_, bias_, quantVector_, workspace_, localWorkspace_;
    bool isATransposed_ = false, isBTransposed_ = false, hasQuantScalar_ = false;
    uint64_t quantScalar_ = 0;

    Call unusedInput_{};  // the last SetTensorA, SetTensorB or SetBias, until something is multiplied
    int64_t nextBlock_ = 0;
    bool isAsync_ = false, hasBlock_ = false, isPending_ = false;
    Panel aPanel_, bPanel_;
    Window block_{};
    std::vector<double> sums_;  // L0C: each is exactly a float or an int32_t
};

// Returns whether this core goes on. A cube core that serves vector cores leaves the kernel here.
bool RegisterMatmuls(const Call& call, bool areClients, int count, const void* pipe, const void* workspace);

}  // namespace AscendC::Model
