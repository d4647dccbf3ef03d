// The ways out of L0C.
#pragma once

#include "model/cube_modes.h"
#include "model/tensors.h"

enum QuantMode_t {
    NoQuant, F322F16, F322BF16, REQ8, VREQ8, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE,
    QF322F16_PRE, VQF322F16_PRE, QF322BF16_PRE, VQF322BF16_PRE, QS322BF16_PRE, VQS322BF16_PRE,
    QF322F32_PRE, VQF322F32_PRE, QF322FP8_PRE, VQF322FP8_PRE, QF322HIF8_PRE, VQF322HIF8_PRE,
    QF322HIF8_PRE_HYBRID, VQF322HIF8_PRE_HYBRID,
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

enum class FixpipeForm { kV220, kWide, kDataCopy };

// One call, in whichever form.
struct Drain : FixpipeFields {
    FixpipeForm form;
    FixpipeConfig config;
    Matrices matrices{};
    int split = 0;  // between two vector cores: 1 by rows, 2 by columns
    int subBlock = 0;
};

void FixpipeTo(const Call& call, const Global& dst, const Local& src, const Local* words, const Drain& drain);
void FixpipeTo(const Call& call, const Local& dst, const Local& src, const Local* words, const Drain& drain);
void ConfigureFixpipe(const Call& call, const Local& words, bool clearsUnitFlags);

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

    Model::Drain AsDrain(FixpipeConfig config) const { return {*this, Model::FixpipeForm::kV220, config, {ndNum, srcNdStride, dstNdStride}}; }

    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
};

using FixpipeParamsM300 = FixpipeParamsV220;

struct Nz2NdParams {
    uint16_t ndNum = 1, srcNdStride = 0;
    uint32_t dstNdStride = 0;
};

struct Nz2DnParams {
    uint16_t dnNum = 1, srcNzMatrixStride = 0;
    uint32_t dstDnMatrixStride = 0;
    uint16_t srcNzC0Stride = 0;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsArch3510 : Model::FixpipeFields {
    using FixpipeFields::FixpipeFields;

    Model::Drain AsDrain(FixpipeConfig config) const
    {
        Model::Drain drain{*this, Model::FixpipeForm::kWide, config, {}, dualDstCtl, subBlockId};
        if constexpr (format == CO2Layout::ROW_MAJOR) {
            drain.matrices = {params.ndNum, params.srcNdStride, params.dstNdStride};
        } else if constexpr (format == CO2Layout::COLUMN_MAJOR) {
            drain.matrices = {params.dnNum, params.srcNzMatrixStride, params.dstDnMatrixStride, params.srcNzC0Stride};
        }
        return drain;
    }

    std::conditional_t<format == CO2Layout::NZ, uint8_t, std::conditional_t<format == CO2Layout::ROW_MAJOR, Nz2NdParams, Nz2DnParams>> params{};
    uint8_t dualDstCtl = 0;
    bool subBlockId = false;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
using FixpipeParamsC310 = FixpipeParamsArch3510<format>;

struct DataCopyCO12DstParams {
    DataCopyCO12DstParams() {}
    DataCopyCO12DstParams(uint16_t n, uint16_t m, uint32_t dstStride, uint16_t srcStride, QuantMode_t quant, uint8_t relu, bool splitsChannels,
                          bool isNd)
        : nSize(n), mSize(m), dstStride(dstStride), srcStride(srcStride), quantPre(quant), reluPre(relu), channelSplit(splitsChannels), nz2ndEn(isNd) {}

    Model::Drain AsDrain() const
    {
        const FixpipeParamsV220 same(nSize, mSize, srcStride, dstStride, reluPre != 0, quantPre, 0, 1, 0, 0, unitFlag, channelSplit);
        return {same, Model::FixpipeForm::kDataCopy, nz2ndEn ? CFG_ROW_MAJOR : CFG_NZ};
    }

    uint8_t sid = 0;
    uint16_t nSize = 0, mSize = 0;
    uint32_t dstStride = 0;
    uint16_t srcStride = 0;
    uint8_t unitFlag = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t reluPre = 0;
    bool channelSplit = false, nz2ndEn = false;
};

#define OPDSL_FIXPIPE(Params)                                                                                               \
    template <typename Dst, typename Src, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>    \
    void Fixpipe(const Tensor<Dst>& dst, const LocalTensor<Src>& src, const Params& params, OPDSL_SITE)                     \
    {                                                                                                                       \
        Model::FixpipeTo({"Fixpipe", site}, dst.view, src.view, nullptr, params.AsDrain(config));                           \
    }                                                                                                                       \
    template <typename Dst, typename Src, const FixpipeConfig& config = CFG_ROW_MAJOR, template <typename> class Tensor>    \
    void Fixpipe(const Tensor<Dst>& dst, const LocalTensor<Src>& src, const LocalTensor<uint64_t>& words,                   \
                 const Params& params, OPDSL_SITE)                                                                          \
    {                                                                                                                       \
        Model::FixpipeTo({"Fixpipe", site}, dst.view, src.view, &words.view, params.AsDrain(config));                       \
    }
OPDSL_FIXPIPE(FixpipeParamsV220)
OPDSL_FIXPIPE(FixpipeParamsArch3510<config.format>)
#undef OPDSL_FIXPIPE

template <typename Dst, typename Src, template <typename> class Tensor>
void DataCopy(const Tensor<Dst>& dst, const LocalTensor<Src>& src, const DataCopyCO12DstParams& params, OPDSL_SITE)
{
    Model::FixpipeTo({"DataCopy", site}, dst.view, src.view, nullptr, params.AsDrain());
}

void SetFixpipeNz2ndFlag(uint16_t ndNum, uint16_t srcNdStride, uint32_t dstNdStride);
void SetFixpipePreQuantFlag(uint64_t word);

template <typename T, bool setRelu = false>
void SetFixPipeConfig(const LocalTensor<T>& words, bool isUnitFlag = false, OPDSL_SITE)
{
    static_assert(!setRelu);
    Model::ConfigureFixpipe({"SetFixPipeConfig", site}, words.view, isUnitFlag);
}

template <typename T>
void SetFixPipeConfig(const LocalTensor<T>&, const LocalTensor<T>& words, bool isUnitFlag = false, OPDSL_SITE)
{
    SetFixPipeConfig(words, isUnitFlag, site);
}

}  // namespace AscendC
