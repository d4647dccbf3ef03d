// Running sums along either axis of a matrix.
#pragma once

#include "model/tensors.h"

namespace AscendC {

enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };

struct CumSumConfig {
    bool isLastAxis = true;
    bool isReuseSource = false;
    bool outputLastRow = false;
    CumSumAlgorithm algorithm = CumSumAlgorithm::CUMSUM_ALGORITHM_LINEBYLINE;
};

struct CumSumInfo {
    uint32_t outter = 0;
    uint32_t inner = 0;
};

inline constexpr CumSumConfig defaultCumSumConfig = {true, false, true};

namespace Model {

void RunCumSum(const Call& call, const CumSumConfig& config, const Local& dst, const Local& lastRow, const Local& src,
               const Local* sharedScratch, const CumSumInfo& info);

}  // namespace Model

template <typename T, const CumSumConfig& config = defaultCumSumConfig>
void CumSum(LocalTensor<T>& dst, LocalTensor<T>& lastRow, const LocalTensor<T>& src, LocalTensor<uint8_t>& tmp,
            const CumSumInfo& info, OPDSL_SITE)
{
    Model::RunCumSum({"CumSum", site}, config, dst.view, lastRow.view, src.view, &tmp.view, info);
}

template <typename T, const CumSumConfig& config = defaultCumSumConfig>
void CumSum(LocalTensor<T>& dst, LocalTensor<T>& lastRow, const LocalTensor<T>& src, const CumSumInfo& info, OPDSL_SITE)
{
    Model::RunCumSum({"CumSum", site}, config, dst.view, lastRow.view, src.view, nullptr, info);
}

}  // namespace AscendC
