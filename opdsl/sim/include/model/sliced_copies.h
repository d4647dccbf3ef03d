// Copies that walk several axes at once.
#pragma once

#include "model/tensors.h"

namespace AscendC {

// One axis, the innermost first. Bursts count blocks on that axis, and single steps on the others.
struct SliceInfo {
    uint32_t startIndex = 0, endIndex = ONE_BLK_SIZE - 1, stride = 0, burstLen = ONE_BLK_SIZE, shapeValue = 0;
};

template <uint8_t rank>
struct NdDmaLoopInfo {
    uint64_t loopSrcStride[rank] = {};
    uint32_t loopDstStride[rank] = {};
    uint32_t loopSize[rank] = {};
    uint8_t loopLpSize[rank] = {};
    uint8_t loopRpSize[rank] = {};
};

template <typename T, uint8_t rank>
struct NdDmaParams {
    NdDmaLoopInfo<rank> loopInfo;
    T constantValue;
};

struct NdDmaConfig {
    bool isNearestValueMode = false;
};
inline constexpr NdDmaConfig kDefaultNdDmaConfig;

inline void NdDmaDci() {}

namespace Model {

struct PaddedAxis {
    int64_t srcStride, dstStride, size, left, right;
};

void CopySlices(const Call&, const Local& dst, const Global& src, const SliceInfo* to, const SliceInfo* from, int rank);
void CopySlices(const Call&, const Global& dst, const Local& src, const SliceInfo* to, const SliceInfo* from, int rank);
// Pads with the nearest element if there is no `constant`.
void LoadAxes(const Call&, const Local& dst, const Global& src, const PaddedAxis* axes, int rank, const void* constant);

}  // namespace Model

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const SliceInfo to[], const SliceInfo from[],
              uint32_t rank = 1, OPDSL_SITE)
{
    Model::CopySlices({"DataCopy", site}, dst.view, src.view, to, from, rank);
}
template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const SliceInfo to[], const SliceInfo from[],
              uint32_t rank = 1, OPDSL_SITE)
{
    Model::CopySlices({"DataCopy", site}, dst.view, src.view, to, from, rank);
}

template <typename T, uint8_t rank, const NdDmaConfig& config = kDefaultNdDmaConfig>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const NdDmaParams<T, rank>& params, OPDSL_SITE)
{
    const NdDmaLoopInfo<rank>& loops = params.loopInfo;
    Model::PaddedAxis axes[rank];
    for (int i = 0; i < rank; ++i) {
        axes[i] = {static_cast<int64_t>(loops.loopSrcStride[i]), loops.loopDstStride[i], loops.loopSize[i],
                   loops.loopLpSize[i], loops.loopRpSize[i]};
    }
    Model::LoadAxes({"DataCopy", site}, dst.view, src.view, axes, rank, config.isNearestValueMode ? nullptr : &params.constantValue);
}

}  // namespace AscendC
