// The cube's product of L0A and L0B.
#pragma once

#include "model/tensors.h"

namespace AscendC {

struct MmadParams {
    MmadParams() {}
    MmadParams(uint16_t m, uint16_t n, uint16_t k, bool accumulates, int32_t offset, bool isSparse, bool winogradA, bool winogradB)
        : m(m), n(n), k(k), isBias(accumulates), fmOffset(offset), enSsparse(isSparse), enWinogradA(winogradA), enWinogradB(winogradB) {}
    MmadParams(uint16_t m, uint16_t n, uint16_t k, uint8_t flag, bool startsFromBias, bool startsFromZero)
        : m(m), n(n), k(k), unitFlag(flag), cmatrixSource(startsFromBias), cmatrixInitVal(startsFromZero) {}

    uint16_t m = 0, n = 0, k = 0;
    bool isBias = false;
    int32_t fmOffset = 0;
    bool enSsparse = false, enWinogradA = false, enWinogradB = false;
    uint8_t unitFlag = 0;
    bool kDirectionAlign = false, cmatrixSource = false, cmatrixInitVal = true, disableGemv = false;
};

enum class HF32Mode { DISABLE, ENABLE };
enum class HF32TransMode { NEAREST_EVEN, NEAREST_ZERO };

namespace Model {

enum class ProductKind { kDense, kMicroscaled, kSparse };

void Multiply(const Call& call, ProductKind kind, const Local& dst, const Local& a, const Local& b, const Local* bias, const MmadParams&);

}  // namespace Model

#define OPDSL_MMAD(Name, kind)                                                                                                 \
    template <typename T, typename U, typename S>                                                                              \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter, const MmadParams& params,     \
              OPDSL_SITE)                                                                                                      \
    {                                                                                                                          \
        Model::Multiply({#Name, site}, Model::ProductKind::kind, dst.view, fm.view, filter.view, nullptr, params);             \
    }                                                                                                                          \
    template <typename T, typename U, typename S, typename V>                                                                  \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter, const LocalTensor<V>& bias,   \
              const MmadParams& params, OPDSL_SITE)                                                                            \
    {                                                                                                                          \
        Model::Multiply({#Name, site}, Model::ProductKind::kind, dst.view, fm.view, filter.view, &bias.view, params);          \
    }
OPDSL_MMAD(Mmad, kDense)
OPDSL_MMAD(MmadMx, kMicroscaled)
#undef OPDSL_MMAD

template <typename T = int32_t, typename U = int8_t>
void MmadWithSparse(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<U>& filter, const MmadParams& params, OPDSL_SITE)
{
    Model::Multiply({"MmadWithSparse", site}, Model::ProductKind::kSparse, dst.view, fm.view, filter.view, nullptr, params);
}

void SetHF32Mode(HF32Mode mode);
void SetHF32TransMode(HF32TransMode mode);
inline void SetHF32Mode(bool isOn) { SetHF32Mode(HF32Mode(isOn)); }
inline void SetHF32TransMode(bool tiesTowardZero) { SetHF32TransMode(HF32TransMode(tiesTowardZero)); }

// The order in which fractals are finished changes only the time.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}
inline void SetMMLayoutTransform(bool) {}

}  // namespace AscendC
