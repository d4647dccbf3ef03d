// Host side of Matmul: from types and shapes to a TCubeTiling.
//
// The splits are valid by the vendor's rules but are not the vendor's, so a kernel must not rely on
// any split that it did not ask for.
#pragma once

#include <cstdint>

#include "tiling/platform/platform_ascendc.h"
#include "tiling/tiling_records.h"

namespace matmul_tiling {

enum class DataType : int32_t {
    DT_FLOAT = 0, DT_FLOAT16 = 1, DT_INT8 = 2, DT_INT32 = 3, DT_UINT8 = 4, DT_INT16 = 6, DT_UINT16 = 7,
    DT_UINT32 = 8, DT_INT64 = 9, DT_UINT64 = 10, DT_BF16 = 27, DT_UNDEFINED = 28, DT_INT4 = 29,
    DT_BFLOAT16 = 33, DT_HIFLOAT8 = 34, DT_FLOAT8_E4M3FN = 35, DT_FLOAT8_E5M2 = 36,
};
enum class TPosition : int32_t {
    GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, SPM, TSCM, MAX, LCM = VECCALC, SHM = SPM,
};
enum class CubeFormat : int32_t { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, COLUMN_MAJOR, ROW_MAJOR = ND };
enum class MatrixTraverse : int32_t { NOSET, FIRSTM, FIRSTN };
enum class MatrixMadType : int32_t { NORMAL, HF32 };
enum class DequantType : int32_t { SCALAR, TENSOR };
enum class ScheduleType : int32_t { INNER_PRODUCT, OUTER_PRODUCT, N_BUFFER_33 };

struct SysTilingTempBufSize {
    int32_t ubSize = 0, l1Size = 0, l0cSize = 0;
};

struct PlatformInfo {
    platform_ascendc::SocVersion socVersion;
    uint64_t l1Size = 0, l0CSize = 0, ubSize = 0, l0ASize = 0, l0BSize = 0;
};

struct MatmulConfigParams {
    int32_t mmConfigType;
    bool enableL1CacheUB;
    ScheduleType scheduleType;
    MatrixTraverse traverse;
    bool enVecND2NZ;

    MatmulConfigParams(int32_t mmConfigType = 1, bool enableL1CacheUB = false,
                       ScheduleType scheduleType = ScheduleType::INNER_PRODUCT,
                       MatrixTraverse traverse = MatrixTraverse::NOSET, bool enVecND2NZ = false)
        : mmConfigType(mmConfigType), enableL1CacheUB(enableL1CacheUB), scheduleType(scheduleType),
          traverse(traverse), enVecND2NZ(enVecND2NZ) {}
};

// Setters return 0, or -1 for an argument that they refuse. A size of -1 means "choose for me".
class MatmulApiTilingBase {
public:
    MatmulApiTilingBase();
    explicit MatmulApiTilingBase(const platform_ascendc::PlatformAscendC& platform);
    explicit MatmulApiTilingBase(const PlatformInfo& platform) : chip_(platform), space_(platform) {}
    virtual ~MatmulApiTilingBase() = default;

    int32_t SetAType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans = false);
    int32_t SetBType(TPosition pos, CubeFormat type, DataType dataType, bool isTrans = false);
    int32_t SetCType(TPosition pos, CubeFormat type, DataType dataType);
    int32_t SetBiasType(TPosition pos, CubeFormat type, DataType dataType);
    int32_t SetDequantType(DequantType dequantType);
    int32_t EnableBias(bool isBias = false);
    int32_t SetBias(bool isBias = false) { return EnableBias(isBias); }

    int32_t SetShape(int32_t m, int32_t n, int32_t k);
    int32_t SetOrgShape(int32_t m, int32_t n, int32_t k) { return SetOrgShape(m, n, k, k); }
    int32_t SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb);

    int32_t SetALayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
    int32_t SetBLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
    int32_t SetCLayout(int32_t b, int32_t s, int32_t n, int32_t g, int32_t d);
    int32_t SetBatchInfoForNormal(int32_t batchA, int32_t batchB, int32_t m, int32_t n, int32_t k);
    int32_t SetBatchNum(int32_t batch);

    int32_t SetFixSplit(int32_t baseM = -1, int32_t baseN = -1, int32_t baseK = -1);
    int32_t SetSplitRange(int32_t maxBaseM = -1, int32_t maxBaseN = -1, int32_t maxBaseK = -1,
                          int32_t minBaseM = -1, int32_t minBaseN = -1, int32_t minBaseK = -1);
    int32_t SetBufferSpace(int32_t l1Size = -1, int32_t l0CSize = -1, int32_t ubSize = -1, int32_t btSize = -1);
    int32_t SetTraverse(MatrixTraverse traverse);

    // These tune the vendor's search for speed; any valid split serves the model.
    int32_t SetMadType(MatrixMadType) { return 0; }
    int32_t SetDoubleBuffer(bool, bool, bool, bool, bool = true, bool = true) { return 0; }
    void SetMatmulConfigParams(const MatmulConfigParams& params);
    void SetMatmulConfigParams(int32_t mmConfigType = 1, bool enableL1CacheUB = false,
                               ScheduleType scheduleType = ScheduleType::INNER_PRODUCT,
                               MatrixTraverse traverse = MatrixTraverse::NOSET, bool enVecND2NZ = false) {
        SetMatmulConfigParams({mmConfigType, enableL1CacheUB, scheduleType, traverse, enVecND2NZ});
    }

    int32_t GetBaseM() const { return tiling_.baseM; }
    int32_t GetBaseN() const { return tiling_.baseN; }
    int32_t GetBaseK() const { return tiling_.baseK; }

    // 0, or -1 with the reason on stderr.
    int64_t GetTiling(AscendC::Model::AnyCubeTiling tiling);

protected:
    struct Sizes {
        int32_t m = -1, n = -1, k = -1;
    };

    AscendC::tiling::TCubeTiling tiling_;
    Sizes shape_, fixedSingle_, maxSingle_, minSingle_, singleUnit_;
    int32_t cores_ = 1;
    bool splitK_ = false;

private:
    struct Operand {
        TPosition position = TPosition::GM;
        CubeFormat format = CubeFormat::ND;
        DataType dataType = DataType::DT_FLOAT;
        bool transposed = false;
    };

    // Each step returns why it failed, or nothing.
    const char* CheckShape();
    const char* SplitAmongCores();
    const char* SplitIntoBaseBlocks();
    const char* FillL1();
    Sizes Fractal() const;
    int64_t StagingBytes(int64_t baseM, int64_t baseN, int64_t baseK) const;

    PlatformInfo chip_, space_;
    Operand a_, b_, c_, bias_;
    Sizes fixedBase_, maxBase_, minBase_;
    DequantType dequantType_ = DequantType::SCALAR;
};

class MatmulApiTiling : public MatmulApiTilingBase {
public:
    using MatmulApiTilingBase::MatmulApiTilingBase;
};

class BatchMatmulTiling : public MatmulApiTilingBase {
public:
    using MatmulApiTilingBase::MatmulApiTilingBase;
};

class MultiCoreMatmulTiling : public MatmulApiTilingBase {
public:
    using MatmulApiTilingBase::MatmulApiTilingBase;

    int32_t SetDim(int32_t dim);
    int32_t SetSingleShape(int32_t m = -1, int32_t n = -1, int32_t k = -1);
    int32_t SetSingleRange(int32_t maxM = -1, int32_t maxN = -1, int32_t maxK = -1,
                           int32_t minM = -1, int32_t minN = -1, int32_t minK = -1);
    int32_t SetAlignSplit(int32_t alignM, int32_t alignN, int32_t alignK);
    void EnableMultiCoreSplitK(bool flag) { splitK_ = flag; }
    void SetSplitK(bool flag) { splitK_ = flag; }

    int32_t GetSingleShape(int32_t& m, int32_t& n, int32_t& k);
    int32_t GetCoreNum(int32_t& dim, int32_t& mDim, int32_t& nDim);
};

}  // namespace matmul_tiling

int32_t MatmulGetTmpBufSize(AscendC::Model::AnyCubeTiling tiling, matmul_tiling::SysTilingTempBufSize& size);
inline constexpr auto& MatmulGetTmpBufSizeV2 = MatmulGetTmpBufSize;
inline constexpr auto& MultiCoreMatmulGetTmpBufSize = MatmulGetTmpBufSize;
inline constexpr auto& MultiCoreMatmulGetTmpBufSizeV2 = MatmulGetTmpBufSize;
inline constexpr auto& BatchMatmulGetTmpBufSize = MatmulGetTmpBufSize;
inline constexpr auto& BatchMatmulGetTmpBufSizeV2 = MatmulGetTmpBufSize;
