// The ways into L1, L0A and L0B that rearrange their data.
#pragma once

#include <cstring>

#include "model/arch.h"
#include "model/tensors.h"

namespace AscendC {
namespace Model {

// Nd2NzParams or Dn2NzParams.
struct NzCopy {
    int64_t count, n, d, srcMatrixStride, srcRowStride, dstStripStride, dstRowStride, dstMatrixStride;
    bool isColumnMajor, hasSmallStrips;
};

#if OPDSL_HAS_REGISTERS
using NzLength = uint32_t;
using NzStride = uint64_t;
#else
using NzLength = uint16_t;
using NzStride = uint16_t;
#endif

}  // namespace Model

#define OPDSL_NZ_PARAMS(Name, count, srcMatrixStride, isColumnMajor)                                                            \
    struct Name {                                                                                                               \
        Name() {}                                                                                                               \
        Name(uint16_t matrices, uint16_t n, Model::NzLength d, Model::NzStride srcMatrix, Model::NzStride srcRow,               \
             uint16_t dstStrip, uint16_t dstRow, Model::NzLength dstMatrix)                                                     \
            : count(matrices), nValue(n), dValue(d), srcMatrixStride(srcMatrix), srcDValue(srcRow), dstNzC0Stride(dstStrip),    \
              dstNzNStride(dstRow), dstNzMatrixStride(dstMatrix) {}                                                             \
                                                                                                                                \
        Model::NzCopy AsCopy(bool hasSmallStrips) const                                                                         \
        {                                                                                                                       \
            return {count, nValue, dValue, int64_t(srcMatrixStride), int64_t(srcDValue), dstNzC0Stride, dstNzNStride,           \
                    dstNzMatrixStride, isColumnMajor, hasSmallStrips};                                                          \
        }                                                                                                                       \
                                                                                                                                \
        uint16_t count = 0, nValue = 0;                                                                                         \
        Model::NzLength dValue = 0;                                                                                             \
        Model::NzStride srcMatrixStride = 0, srcDValue = 0;                                                                     \
        uint16_t dstNzC0Stride = 0, dstNzNStride = 0;                                                                           \
        Model::NzLength dstNzMatrixStride = 0;                                                                                  \
    };
OPDSL_NZ_PARAMS(Nd2NzParams, ndNum, srcNdMatrixStride, false)
OPDSL_NZ_PARAMS(Dn2NzParams, dnNum, srcDnMatrixStride, true)
#undef OPDSL_NZ_PARAMS

struct LoadData2DParams {
    LoadData2DParams() {}
    LoadData2DParams(uint16_t start, uint8_t repeats, uint16_t stride, uint8_t sid, uint16_t gap, bool transposes, uint8_t descends)
        : startIndex(start), dstGap(gap), srcStride(stride), ifTranspose(transposes), repeatTimes(repeats), sid(sid), addrMode(descends) {}

    uint16_t startIndex = 0, dstGap = 0, srcStride = 0;
    bool ifTranspose = false;
    uint8_t repeatTimes = 0, sid = 0, addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2DParamsV2 {
    LoadData2DParamsV2() {}
    LoadData2DParamsV2(uint32_t mStart, uint32_t kStart, uint16_t m, uint16_t k, int32_t src, uint16_t dst, bool transposes, uint8_t sid)
        : mStartPosition(mStart), kStartPosition(kStart), mStep(m), kStep(k), srcStride(src), dstStride(dst), ifTranspose(transposes), sid(sid) {}

    uint32_t mStartPosition = 0, kStartPosition = 0;
    uint16_t mStep = 0, kStep = 0;
    int32_t srcStride = 0;
    uint16_t dstStride = 0;
    bool ifTranspose = false;
    uint8_t sid = 0;
};

struct LoadData2DMxParams {
    LoadData2DMxParams() {}
    LoadData2DMxParams(uint16_t xStart, uint16_t yStart, uint8_t x, uint8_t y, uint16_t src, uint16_t dst)
        : xStartPosition(xStart), yStartPosition(yStart), xStep(x), yStep(y), srcStride(src), dstStride(dst) {}

    uint16_t xStartPosition = 0, yStartPosition = 0;
    uint8_t xStep = 0, yStep = 0;
    uint16_t srcStride = 0, dstStride = 0;
};

struct LoadData2dTransposeParams {
    LoadData2dTransposeParams() {}
    LoadData2dTransposeParams(uint16_t start, uint8_t repeats, uint16_t stride, uint16_t gap, uint16_t fractalGap, uint8_t descends = 0)
        : startIndex(start), repeatTimes(repeats), srcStride(stride), dstGap(gap), dstFracGap(fractalGap), addrMode(descends) {}

    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
    uint8_t addrMode = 0;
};

struct LoadData2dTransposeParamsV2 : LoadData2dTransposeParams {
    LoadData2dTransposeParamsV2() {}
    LoadData2dTransposeParamsV2(uint16_t start, uint8_t repeats, uint16_t stride, uint16_t gap, uint16_t dstFractalGap,
                                uint16_t srcFractalGap, uint8_t descends = 0)
        : LoadData2dTransposeParams(start, repeats, stride, gap, dstFractalGap, descends), srcFracGap(srcFractalGap) {}

    uint16_t srcFracGap = 0;
};

namespace Model {

// LoadData3DParamsV2 without its padding value.
struct WindowFields {
    uint8_t padList[4] = {};
    uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
};

// The types that only the vector unit or the cube can interpret are padded with a byte.
template <typename T>
using PadOf = std::conditional_t<std::is_convertible_v<int, T>, T, uint8_t>;

template <typename T>
uint32_t BitsIn(T value)
{
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof value < sizeof bits ? sizeof value : sizeof bits);
    return bits;
}

}  // namespace Model

template <typename T>
struct LoadData3DParamsV2 : Model::WindowFields {
    LoadData3DParamsV2() {}
    LoadData3DParamsV2(const uint8_t pads[4], uint16_t height, uint16_t width, uint16_t channels, uint16_t k, uint16_t m, uint16_t kStart,
                       uint16_t mStart, uint8_t strideW, uint8_t strideH, uint8_t filterW, uint8_t filterH, uint8_t dilationW,
                       uint8_t dilationH, bool transposes, bool smallK, Model::PadOf<T> value, bool widens = false,
                       bool heightens = false, bool usesRight = false)
        : WindowFields{{pads[0], pads[1], pads[2], pads[3]}, height, width, channels, k, m, kStart, mStart, strideW, strideH, filterW,
                       filterH, dilationW, dilationH, transposes, smallK, widens, heightens, usesRight}, padValue(value) {}

    Model::PadOf<T> padValue = 0;
};

struct LoadData3DParamsV2Pro {
    LoadData3DParamsV2Pro() {}
    LoadData3DParamsV2Pro(uint16_t channels, bool transposes, bool smallK, bool widens, bool heightens, bool usesRight, uint64_t extent,
                          uint64_t filter)
        : channelSize(channels), enTranspose(transposes), enSmallK(smallK), filterSizeW(widens), filterSizeH(heightens),
          fMatrixCtrl(usesRight), extConfig(extent), filterConfig(filter) {}

    uint16_t channelSize = 0;
    bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;
    uint64_t extConfig = 0, filterConfig = 0x010101010101;
};

struct IsResetLoad3dConfig {
    bool isSetFMatrix = true;
    bool isSetPadding = true;
};
inline constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG;

enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };

struct LoadDataRepeatParam {
    uint16_t repeatStride = 0;
    uint8_t repeatTime = 1, repeatMode = 0;
};

struct LoadDataRepeatParamWithStride {
    uint16_t repeatStride = 0;
    uint8_t repeatTime = 1, repeatMode = 0;
    uint16_t dstStride = 0;
};

template <typename T>
struct InitConstValueParams {
    InitConstValueParams() {}
    InitConstValueParams(uint16_t repeats, uint16_t blocks, uint16_t gap, T value)
        : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
    InitConstValueParams(uint16_t repeats, T value) : repeatTimes(repeats), initValue(value) {}

    uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue{};
};

namespace Model {

void CopyAsNz(const Call& call, const Local& dst, const Global& src, const NzCopy& copy);
void CopyAsNz(const Call& call, const Local& dst, const Local& src, const NzCopy& copy);
void FillBlocks(const Call& call, const Local& dst, int64_t repeats, int64_t blocks, int64_t gap, uint32_t bits);
void LoadFractals(const Call& call, const Local& dst, const Local& src, const LoadData2DParams& params);
void LoadFractals(const Call& call, const Local& dst, const Global& src, const LoadData2DParams& params);
void LoadFractals(const Call& call, const Local& dst, const Local& src, const LoadData2DParamsV2& params);
void LoadFractals(const Call& call, const Local& dst, const Global& src, const LoadData2DParamsV2& params);
void LoadScales(const Call& call, const Local& dst, const Local& src, const LoadData2DMxParams& params);
void LoadSparse(const Call& call, const Local& dst, const Local& src, const Local& indices, const LoadData2DParams& params);
// Only the second form has a `srcGap`, and counts fractals in place of squares.
void LoadSquares(const Call& call, const Local& dst, const Local& src, const LoadData2dTransposeParams& params, const uint16_t* srcGap);
// `paddingBits` is null if the call keeps what was set before.
void LoadWindows(const Call& call, const Local& dst, const Local& src, const WindowFields& params, bool setsMap, const uint32_t* paddingBits,
                 bool isStrided);
void LoadWindows(const Call& call, const Local& dst, const Local& src, const LoadData3DParamsV2Pro& params);
void SetPaddingBits(uint32_t bits);

}  // namespace Model

template <typename T, bool enableSmallC0 = false, template <typename> class Tensor>
void DataCopy(const LocalTensor<T>& dst, const Tensor<T>& src, const Nd2NzParams& params, OPDSL_SITE)
{
    Model::CopyAsNz({"DataCopy", site}, dst.view, src.view, params.AsCopy(enableSmallC0));
}

#if OPDSL_HAS_REGISTERS
template <typename T, bool enableSmallC0 = false>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Dn2NzParams& params, OPDSL_SITE)
{
    Model::CopyAsNz({"DataCopy", site}, dst.view, src.view, params.AsCopy(enableSmallC0));
}
#endif

#define OPDSL_FILL(Name)                                                                                                        \
    template <typename T, typename U = T>                                                                                       \
    void Name(const LocalTensor<T>& dst, const InitConstValueParams<U>& params, OPDSL_SITE)                                     \
    {                                                                                                                           \
        static_assert(std::is_same_v<T, U>);                                                                                    \
        Model::FillBlocks({#Name, site}, dst.view, params.repeatTimes, params.blockNum, params.dstGap,                          \
                          Model::BitsIn(params.initValue));                                                                     \
    }
OPDSL_FILL(Fill)
OPDSL_FILL(InitConstValue)  // CANN 8's name
#undef OPDSL_FILL

template <typename T, template <typename> class Tensor>
void LoadData(const LocalTensor<T>& dst, const Tensor<T>& src, const LoadData2DParams& params, OPDSL_SITE)
{
    Model::LoadFractals({"LoadData", site}, dst.view, src.view, params);
}

template <typename T, template <typename> class Tensor>
void LoadData(const LocalTensor<T>& dst, const Tensor<T>& src, const LoadData2DParamsV2& params, OPDSL_SITE)
{
    Model::LoadFractals({"LoadData", site}, dst.view, src.view, params);
}

template <typename T, typename U = T>
void LoadData(const LocalTensor<U>& dst, const LocalTensor<T>& src, const LocalTensor<fp8_e8m0_t>& scales, const LoadData2DParamsV2& params,
              const LoadData2DMxParams& scaleParams, OPDSL_SITE)
{
    static_assert(std::is_same_v<T, U>);
    Model::LoadFractals({"LoadData", site}, dst.view, src.view, params);
    Model::LoadScales({"LoadData", site}, dst.view, scales.view, scaleParams);
}

#define OPDSL_LOAD_WINDOWS(Name, isStrided)                                                                                     \
    template <typename T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>                                   \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& params, OPDSL_SITE)            \
    {                                                                                                                           \
        const uint32_t bits = Model::BitsIn(params.padValue);                                                                   \
        Model::LoadWindows({#Name, site}, dst.view, src.view, params, config.isSetFMatrix,                                      \
                           config.isSetPadding ? &bits : nullptr, isStrided);                                                   \
    }
OPDSL_LOAD_WINDOWS(LoadData, false)
OPDSL_LOAD_WINDOWS(LoadDataWithStride, true)
#undef OPDSL_LOAD_WINDOWS

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2Pro& params, OPDSL_SITE)
{
    Model::LoadWindows({"LoadData", site}, dst.view, src.view, params);
}

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2dTransposeParams& params, OPDSL_SITE)
{
    Model::LoadSquares({"LoadDataWithTranspose", site}, dst.view, src.view, params, nullptr);
}

// A template of the parameters, so that a list in braces means the first form.
template <typename T, typename Params, typename = decltype(Params::srcFracGap)>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Params& params, OPDSL_SITE)
{
    Model::LoadSquares({"LoadDataWithTranspose", site}, dst.view, src.view, params, &params.srcFracGap);
}

template <typename T = int8_t, typename U = uint8_t>
void LoadDataWithSparse(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& idx, const LoadData2DParams& params,
                        OPDSL_SITE)
{
    Model::LoadSparse({"LoadDataWithSparse", site}, dst.view, src.view, idx.view, params);
}

void SetFmatrix(uint16_t l1H, uint16_t l1W, const uint8_t padList[4], const FmatrixMode& mode, OPDSL_SITE);
void SetLoadDataRepeat(const LoadDataRepeatParam& params, OPDSL_SITE);
void SetLoadDataRepeatWithStride(const LoadDataRepeatParamWithStride& params, OPDSL_SITE);
void SetLoadDataBoundary(uint32_t bytes, OPDSL_SITE);

template <typename T>
void SetLoadDataPaddingValue(T value) { Model::SetPaddingBits(Model::BitsIn(value)); }

}  // namespace AscendC
