// SoftMax, LogSoftMax, SoftmaxFlashV2 and AdjustSoftMaxRes.
#pragma once

#include "lib/softmax_split.h"
#include "model/tensors.h"

namespace AscendC {

enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };

struct SoftmaxConfig {
    constexpr SoftmaxConfig(bool isCheckTiling) : isCheckTiling(isCheckTiling) {}
    constexpr SoftmaxConfig(bool isCheckTiling, uint32_t oriSrcM, uint32_t oriSrcK,
                            SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL)
        : isCheckTiling(isCheckTiling), oriSrcM(oriSrcM), oriSrcK(oriSrcK), mode(mode) {}

    bool isCheckTiling;
    uint32_t oriSrcM = 0, oriSrcK = 0;
    SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL;
};

inline constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG{true};

struct SoftMaxShapeInfo {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;
};

namespace Model {

// One call of the family. An operand that it does not have is null.
struct SoftmaxCall {
    enum Kind { kPlain, kLog, kFlash, kFlashUpdate };

    Call call;
    Kind kind;
    bool reusesSource, isBasicBlock, isNz;
    SoftmaxConfig config;
    const SoftMaxTiling* tiling;
    SoftMaxShapeInfo shape;
    ShapeInfo tensorShape;
    const Local *sharedScratch, *dst, *src;
    const Local *sum = nullptr, *max = nullptr;
    const Local *expMax = nullptr, *inSum = nullptr, *inMax = nullptr, *tileMax = nullptr;
};

void RunSoftmax(const SoftmaxCall& softmax);
bool AdjustRows(const Call& call, const Local& result, const Local& max, uint32_t from, const void* to,
                const SoftMaxShapeInfo& shape, bool isNz, bool isCompact);

}  // namespace Model

#define OPDSL_TILING const SoftMaxTiling& tiling, const SoftMaxShapeInfo& shape = {}, OPDSL_SITE
#define OPDSL_CONFIG const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG
#define OPDSL_OPERANDS(scratch) config, &tiling, shape, src.GetShapeInfo(), scratch, &dst.view, &src.view

#define OPDSL_SOFTMAX_ALONE(scratch, ...)                                                                  \
    template <typename T, bool isReuseSource = false, bool isBasicBlock = false, OPDSL_CONFIG>             \
    void SoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__)                        \
    {                                                                                                      \
        Model::RunSoftmax({{"SoftMax", site}, Model::SoftmaxCall::kPlain, isReuseSource, isBasicBlock,     \
                           false, OPDSL_OPERANDS(scratch)});                                               \
    }

#define OPDSL_SOFTMAX(Value, Statistic, scratch, ...)                                                      \
    template <typename T, bool isReuseSource = false, bool isBasicBlock = false,                           \
              bool isDataFormatNZ = false, OPDSL_CONFIG>                                                   \
    void SoftMax(const LocalTensor<Value>& dst, const LocalTensor<Statistic>& sum,                         \
                 const LocalTensor<Statistic>& max, const LocalTensor<Value>& src, __VA_ARGS__)            \
    {                                                                                                      \
        Model::RunSoftmax({{"SoftMax", site}, Model::SoftmaxCall::kPlain, isReuseSource, isBasicBlock,     \
                           isDataFormatNZ, OPDSL_OPERANDS(scratch), &sum.view, &max.view});                \
    }

#define OPDSL_FLASH_TEMPLATE                                                                               \
    template <typename T, bool isUpdate = false, bool isReuseSource = false, bool isBasicBlock = false,    \
              bool isDataFormatNZ = false, OPDSL_CONFIG>
#define OPDSL_FLASH_PARAMETERS(Value, Statistic)                                                           \
    const LocalTensor<Statistic>& sum, const LocalTensor<Statistic>& max, const LocalTensor<Value>& src,   \
    const LocalTensor<Value>& expMax, const LocalTensor<Statistic>& inSum, const LocalTensor<Statistic>& inMax
#define OPDSL_FLASH_BODY(scratch, tileMax)                                                                 \
    {                                                                                                      \
        constexpr auto kind = isUpdate ? Model::SoftmaxCall::kFlashUpdate : Model::SoftmaxCall::kFlash;    \
        Model::RunSoftmax({{"SoftmaxFlashV2", site}, kind, isReuseSource, isBasicBlock, isDataFormatNZ,    \
                           OPDSL_OPERANDS(scratch), &sum.view, &max.view, &expMax.view, &inSum.view,       \
                           &inMax.view, tileMax});                                                         \
    }

// The forms with a shared scratch buffer, or those without, which take what InitBuffer has left.
#define OPDSL_FORMS(scratch, ...)                                                                          \
    OPDSL_SOFTMAX_ALONE(scratch, __VA_ARGS__)                                                              \
    OPDSL_SOFTMAX(T, T, scratch, __VA_ARGS__)                                                              \
    OPDSL_SOFTMAX(half, float, scratch, __VA_ARGS__)                                                       \
    OPDSL_FLASH_TEMPLATE                                                                                   \
    void SoftmaxFlashV2(const LocalTensor<T>& dst, OPDSL_FLASH_PARAMETERS(T, T), __VA_ARGS__)              \
    OPDSL_FLASH_BODY(scratch, nullptr)                                                                     \
    OPDSL_FLASH_TEMPLATE                                                                                   \
    void SoftmaxFlashV2(const LocalTensor<half>& dst, OPDSL_FLASH_PARAMETERS(half, float), __VA_ARGS__)    \
    OPDSL_FLASH_BODY(scratch, nullptr)                                                                     \
    OPDSL_FLASH_TEMPLATE                                                                                   \
    void SoftmaxFlashV2(const LocalTensor<T>& dst, const LocalTensor<T>& reduceMax,                        \
                        OPDSL_FLASH_PARAMETERS(T, T), __VA_ARGS__)                                         \
    OPDSL_FLASH_BODY(scratch, &reduceMax.view)

OPDSL_FORMS(&tmp.view, const LocalTensor<uint8_t>& tmp, OPDSL_TILING)
OPDSL_FORMS(nullptr, OPDSL_TILING)

#undef OPDSL_FORMS
#undef OPDSL_FLASH_BODY
#undef OPDSL_FLASH_PARAMETERS
#undef OPDSL_FLASH_TEMPLATE
#undef OPDSL_SOFTMAX
#undef OPDSL_SOFTMAX_ALONE
#undef OPDSL_OPERANDS
#undef OPDSL_CONFIG
#undef OPDSL_TILING

// The vendor's code ignores the tiling too, and makes its own from the scratch size.
template <typename T, bool isReuseSource = false, bool isDataFormatNZ = false>
void LogSoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& sum, const LocalTensor<T>& max,
                const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp, const LogSoftMaxTiling&,
                const SoftMaxShapeInfo& shape = {}, OPDSL_SITE)
{
    Model::RunSoftmax({{"LogSoftMax", site}, Model::SoftmaxCall::kLog, isReuseSource, false, isDataFormatNZ,
                       SOFTMAX_DEFAULT_CFG, nullptr, shape, src.GetShapeInfo(), &tmp.view, &dst.view, &src.view,
                       &sum.view, &max.view});
}

template <typename T1, typename T2, bool isDataFormatNZ = false, uint8_t stepSizeMode = 0>
bool AdjustSoftMaxRes(const LocalTensor<T1>& result, const LocalTensor<T2>& max, uint32_t from, T1 to,
                      const SoftMaxShapeInfo& shape, OPDSL_SITE)
{
    return Model::AdjustRows({"AdjustSoftMaxRes", site}, result.view, max.view, from, &to, shape, isDataFormatNZ,
                             stepSizeMode != 0);
}

constexpr SoftMaxTiling SoftMaxFlashV2TilingFunc(const SoftMaxShapeInfo& shape, uint32_t dataTypeSize1,
                                                 uint32_t dataTypeSize2, uint32_t tmpBytes, bool /*isUpdate*/ = false,
                                                 bool isBasicBlock = false, bool isDataFormatNZ = false,
                                                 bool isFlashOutputBrc = false)
{
    const Model::SoftmaxTile tile{shape.srcM, shape.srcK, dataTypeSize1, dataTypeSize2};
    return tile.FlashTiling(tmpBytes, isBasicBlock, isDataFormatNZ, isFlashOutputBrc);
}

}  // namespace AscendC
