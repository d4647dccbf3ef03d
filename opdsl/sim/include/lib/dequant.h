// Sums of int32_t, each times the scale of its column.
#pragma once

#include "model/tensors.h"

namespace AscendC {

struct DequantParams {
    uint32_t m, n, calCount;
};

enum class DeQuantMode { DEQUANT_WITH_SINGLE_ROW, DEQUANT_WITH_MULTI_ROW };

namespace Model {

void Dequantise(const Call& call, DeQuantMode mode, const Local& dst, const Local& src, const Local& scales, const Local* sharedScratch,
                DequantParams params);

}  // namespace Model

template <typename To, typename Scale, DeQuantMode mode = DeQuantMode::DEQUANT_WITH_SINGLE_ROW>
void AscendDequant(const LocalTensor<To>& dst, const LocalTensor<int32_t>& src, const LocalTensor<Scale>& scales,
                   const LocalTensor<uint8_t>& tmp, DequantParams params, OPDSL_SITE)
{
    Model::Dequantise({"AscendDequant", site}, mode, dst.view, src.view, scales.view, &tmp.view, params);
}

template <typename To, typename Scale, DeQuantMode mode = DeQuantMode::DEQUANT_WITH_SINGLE_ROW>
void AscendDequant(const LocalTensor<To>& dst, const LocalTensor<int32_t>& src, const LocalTensor<Scale>& scales, DequantParams params, OPDSL_SITE)
{
    Model::Dequantise({"AscendDequant", site}, mode, dst.view, src.view, scales.view, nullptr, params);
}

}  // namespace AscendC
