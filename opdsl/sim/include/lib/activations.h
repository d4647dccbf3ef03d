// Gelu, Swish and their gated forms.
#pragma once

#include "model/tensors.h"

namespace AscendC {
namespace Model {

// dst = f(src), or factor * f(src) for a gated form.
struct Activation {
    enum Curve { kGelu, kFasterGelu, kSwish };

    Curve curve;
    float beta;
    const Local *dst, *factor, *src, *sharedScratch;
    int64_t count;
};

void Activate(const Call& call, const Activation& activation);

}  // namespace Model

#define OPDSL_GELU(Name, beta, scratch, ...)                                                                                  \
    template <typename T, bool highPrecision = false, bool highPerformance = false>                                           \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__)                                              \
    {                                                                                                                         \
        Model::Activate({#Name, site}, {Model::Activation::k##Name, beta, &dst.view, nullptr, &src.view, scratch, count});    \
    }

OPDSL_GELU(Gelu, 1, &tmp.view, const LocalTensor<uint8_t>& tmp, uint32_t count, OPDSL_SITE)
OPDSL_GELU(Gelu, 1, nullptr, uint32_t count, OPDSL_SITE)
OPDSL_GELU(FasterGelu, 1.702f, &tmp.view, const LocalTensor<uint8_t>& tmp, uint32_t count, OPDSL_SITE)
OPDSL_GELU(FasterGelu, 1.702f, nullptr, uint32_t count, OPDSL_SITE)
#undef OPDSL_GELU

template <typename T, bool isReuseSource = false>
void Swish(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, T beta, OPDSL_SITE)
{
    Model::Activate({"Swish", site}, {Model::Activation::kSwish, beta, &dst.view, nullptr, &src.view, nullptr, count});
}

template <typename T, bool isReuseSource = false>
void Silu(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, OPDSL_SITE)
{
    Model::Activate({"Silu", site}, {Model::Activation::kSwish, 1, &dst.view, nullptr, &src.view, nullptr, count});
}

#define OPDSL_GATED(scratch, count, ...)                                                                         \
    template <typename T, bool isReuseSource = false>                                                            \
    void GeGLU(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, __VA_ARGS__)   \
    {                                                                                                            \
        Model::Activate({"GeGLU", site},                                                                         \
                        {Model::Activation::kGelu, 1, &dst.view, &src0.view, &src1.view, scratch, count});       \
    }                                                                                                            \
    template <typename T, bool isReuseSource = false>                                                            \
    void SwiGLU(LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, const float& beta,  \
                __VA_ARGS__)                                                                                     \
    {                                                                                                            \
        Model::Activate({"SwiGLU", site},                                                                        \
                        {Model::Activation::kSwish, beta, &dst.view, &src0.view, &src1.view, scratch, count});   \
    }

OPDSL_GATED(&tmp.view, count, const LocalTensor<uint8_t>& tmp, uint32_t count, OPDSL_SITE)
OPDSL_GATED(&tmp.view, src0.GetSize(), const LocalTensor<uint8_t>& tmp, OPDSL_SITE)
OPDSL_GATED(nullptr, count, uint32_t count, OPDSL_SITE)
OPDSL_GATED(nullptr, src0.GetSize(), OPDSL_SITE)
#undef OPDSL_GATED

}  // namespace AscendC
