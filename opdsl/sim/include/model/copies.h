// Copies of blocks and bytes, which keep the layout of their data.
#pragma once

#include "model/arch.h"
#include "model/tensors.h"

namespace AscendC {

struct DataCopyParams {
    DataCopyParams() {}
    DataCopyParams(uint16_t count, uint16_t length, uint16_t srcGap, uint16_t dstGap)
        : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap) {}

    uint16_t blockCount = 1;
    uint16_t blockLen = 0;
    union {
        uint16_t srcStride = 0;
        uint16_t srcGap;
    };
    union {
        uint16_t dstStride = 0;
        uint16_t dstGap;
    };
};

struct DataCopyExtParams {
#if OPDSL_HAS_REGISTERS
    using Gap = int64_t;
#else
    using Gap = uint32_t;
#endif
    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    Gap srcStride = 0;
    Gap dstStride = 0;
    uint32_t rsv = 0;

    DataCopyExtParams() {}
    DataCopyExtParams(uint16_t count, uint32_t length, Gap srcGap, Gap dstGap, uint32_t reserved)
        : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap), rsv(reserved) {}
};

template <typename T>
struct DataCopyPadExtParams {
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T value)
        : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}

    bool isPad = false;
    uint8_t leftPadding = 0;
    uint8_t rightPadding = 0;
    T paddingValue{};
};

using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

enum class PaddingMode : uint8_t { Normal, Compact };

enum class DataCopyMVType : uint8_t { UB_TO_OUT, OUT_TO_UB };

// Two loops around each copy to or from global memory, the first the inner one. Strides count bytes.
struct LoopModeParams {
    uint32_t loop1Size = 0, loop2Size = 0;
    uint64_t loop1SrcStride = 0, loop1DstStride = 0, loop2SrcStride = 0, loop2DstStride = 0;
};

void SetLoopModePara(const LoopModeParams& loops, DataCopyMVType way, OPDSL_SITE);
inline void ResetLoopModePara(DataCopyMVType way, OPDSL_SITE) { SetLoopModePara({1, 1}, way, site); }

namespace Model {

// In the units of the call that it is given to.
struct Bursts {
    template <typename Params>
    static Bursts Of(const Params& p) { return {p.blockCount, p.blockLen, p.srcStride, p.dstStride}; }

    int64_t count;
    int64_t length;
    int64_t srcGap;
    int64_t dstGap;
};

struct Padding {
    template <typename T>
    static Padding Of(const DataCopyPadExtParams<T>& p) { return {p.isPad, p.leftPadding, p.rightPadding, &p.paddingValue}; }

    bool fills;
    int left;
    int right;
    const void* value;
};

Bursts WholeBlocks(const Call& call, const Local& dst, int64_t count);
Bursts WholeBlocks(const Call& call, const Global& dst, int64_t count);
Bursts CheckedBlocks(const Call& call, const DataCopyParams& params);
void CopyBlocks(const Call& call, const Local& dst, const Global& src, const Bursts& blocks);
void CopyBlocks(const Call& call, const Global& dst, const Local& src, const Bursts& blocks);
void CopyBlocks(const Call& call, const Local& dst, const Local& src, const Bursts& blocks);
void CopyToVectorCore(const Call& call, const Local& dst, const Local& src, const Bursts& blocks, int subBlock);
void LoadBytes(const Call& call, const Local& dst, const Global& src, const Bursts&, const Padding&, PaddingMode);
void StoreBytes(const Call& call, const Global& dst, const Local& src, const Bursts&, PaddingMode);
void SetPadBits(const Call& call, const void* value, size_t bytes);

}  // namespace Model

#define OPDSL_DATA_COPY(Dst, Src)                                                                   \
    template <typename T>                                                                           \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, OPDSL_SITE)                 \
    {                                                                                               \
        const Model::Call call{"DataCopy", site};                                                   \
        Model::CopyBlocks(call, dst.view, src.view, Model::WholeBlocks(call, dst.view, count));     \
    }                                                                                               \
    template <typename T>                                                                           \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& params, OPDSL_SITE)   \
    {                                                                                               \
        const Model::Call call{"DataCopy", site};                                                   \
        Model::CopyBlocks(call, dst.view, src.view, Model::CheckedBlocks(call, params));            \
    }
OPDSL_DATA_COPY(LocalTensor, GlobalTensor)
OPDSL_DATA_COPY(GlobalTensor, LocalTensor)
OPDSL_DATA_COPY(LocalTensor, LocalTensor)
#undef OPDSL_DATA_COPY

// A bias of 16 bits becomes float on its way to the bias table.
template <typename T, typename = std::enable_if_t<sizeof(T) == 2>>
void DataCopy(const LocalTensor<float>& dst, const LocalTensor<T>& src, const DataCopyParams& params, OPDSL_SITE)
{
    const Model::Call call{"DataCopy", site};
    Model::CopyBlocks(call, dst.view, src.view, Model::CheckedBlocks(call, params));
}

template <typename T, uint8_t subBlockId = 0>
void DataCopyL1ToUB(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, OPDSL_SITE)
{
    const Model::Call call{"DataCopyL1ToUB", site};
    Model::CopyToVectorCore(call, dst.view, src.view, Model::WholeBlocks(call, dst.view, count), subBlockId);
}
template <typename T, uint8_t subBlockId = 0>
void DataCopyL1ToUB(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params, OPDSL_SITE)
{
    const Model::Call call{"DataCopyL1ToUB", site};
    Model::CopyToVectorCore(call, dst.view, src.view, Model::CheckedBlocks(call, params), subBlockId);
}

#define OPDSL_DATA_COPY_PAD(Params, PadParams)                                                             \
    template <typename T, PaddingMode mode = PaddingMode::Normal>                                          \
    void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Params& params,          \
                     const PadParams& padding, OPDSL_SITE)                                                 \
    {                                                                                                      \
        Model::LoadBytes({"DataCopyPad", site}, dst.view, src.view, Model::Bursts::Of(params),             \
                         Model::Padding::Of(padding), mode);                                               \
    }                                                                                                      \
    template <typename T, PaddingMode mode = PaddingMode::Normal>                                          \
    void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Params& params, OPDSL_SITE) \
    {                                                                                                      \
        Model::StoreBytes({"DataCopyPad", site}, dst.view, src.view, Model::Bursts::Of(params), mode);     \
    }
OPDSL_DATA_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<T>)
OPDSL_DATA_COPY_PAD(DataCopyParams, DataCopyPadParams)
#undef OPDSL_DATA_COPY_PAD

template <typename T, TPosition = TPosition::MAX>
void SetPadValue(T value, OPDSL_SITE) { Model::SetPadBits({"SetPadValue", site}, &value, sizeof value); }

}  // namespace AscendC
