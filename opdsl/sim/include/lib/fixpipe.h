// Fixpipe's parameters. The call itself reads L0C, which only Matmul has in the model.
#pragma once

#include "model/arch.h"
#include "model/tensors.h"

enum QuantMode_t {
    NoQuant, F322F16, F322BF16, REQ8, VREQ8, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE,
#if OPDSL_HAS_REGISTERS
    QF322F16_PRE, VQF322F16_PRE, QF322BF16_PRE, VQF322BF16_PRE, QS322BF16_PRE, VQS322BF16_PRE,
    QF322F32_PRE, VQF322F32_PRE, QF322FP8_PRE, VQF322FP8_PRE, QF322HIF8_PRE, VQF322HIF8_PRE,
    QF322HIF8_PRE_HYBRID, VQF322HIF8_PRE_HYBRID,
#endif
};

namespace AscendC {

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};

inline constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR{CO2Layout::COLUMN_MAJOR};

namespace Model {

// What every chip's parameters have.
struct FixpipeFields {
    FixpipeFields() {}
    FixpipeFields(uint16_t n, uint16_t m, uint16_t srcStride, uint32_t dstStride)
        : nSize(n), mSize(m), srcStride(srcStride), dstStride(dstStride) {}

    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    bool reluEn = false, isChannelSplit = false;
    uint8_t unitFlag = 0;
};

// Set while a Matmul's copy-out callback has a block of L0C. `words` is null in a scalar mode.
inline thread_local void (*fixpipeOfBlock)(const Call&, const Global& dst, const Local& src, const Local* words,
                                           const FixpipeFields&) = nullptr;

template <typename View>
void FixpipeTo(const Call& call, const View& dst, const Local& src, const Local* words, const FixpipeFields& params,
               CO2Layout format)
{
    if constexpr (std::is_same_v<View, Global>) {
        if (fixpipeOfBlock && format == CO2Layout::ROW_MAJOR) {
            return fixpipeOfBlock(call, dst, src, words, params);
        }
    }
    Fail(call, Rule::kUnsupported, {"the model has no L0C outside Matmul, whose callback may copy it to ND in GM"});
}

}  // namespace Model

struct FixpipeParamsV220 : Model::FixpipeFields {
    FixpipeParamsV220() {}
    FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t srcStride, uint32_t dstStride, bool relu,
                      QuantMode_t quant = NoQuant, int64_t scalar = 0, uint16_t ndNum = 1, uint16_t srcNdStride = 0,
                      uint16_t dstNdStride = 0, uint8_t flag = 0, bool splitsChannels = false)
        : FixpipeFields(n, m, srcStride, dstStride), ndNum(ndNum), srcNdStride(srcNdStride), dstNdStride(dstNdStride)
    {
        reluEn = relu;
        quantPre = quant;
        deqScalar = scalar;
        unitFlag = flag;
        isChannelSplit = splitsChannels;
    }

    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
};

using FixpipeParamsM300 = FixpipeParamsV220;

struct Nz2NdParams {
    uint16_t ndNum = 1, srcNdStride = 0;
    uint32_t dstNdStride = 0;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsArch3510 : Model::FixpipeFields {
    using FixpipeFields::FixpipeFields;

    std::conditional_t<format == CO2Layout::NZ, uint8_t, Nz2NdParams> params{};
    uint8_t dualDstCtl = 0;
    bool subBlockId = false;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
using FixpipeParamsC310 = FixpipeParamsArch3510<format>;

template <typename Dst, typename Src, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>
void Fixpipe(const Tensor<Dst>& dst, const LocalTensor<Src>& src, const Model::FixpipeFields& params, OPDSL_SITE)
{
    Model::FixpipeTo({"Fixpipe", site}, dst.view, src.view, nullptr, params, config.format);
}

template <typename Dst, typename Src, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>
void Fixpipe(const Tensor<Dst>& dst, const LocalTensor<Src>& src, const LocalTensor<uint64_t>& words,
             const Model::FixpipeFields& params, OPDSL_SITE)
{
    Model::FixpipeTo({"Fixpipe", site}, dst.view, src.view, &words.view, params, config.format);
}

}  // namespace AscendC
