// The kernel of `matmul`, for Out = f32, a_layout = ND, b_layout = ND, c_layout = ND, trans_a = false, trans_b = true, has_bias = true, channel_split = false, clamp_f32 = false.
// It calls Matmul.
#ifndef MATMUL_CUSTOM_VARIANT_F32_ND_ND_ND_TRANS_B_HAS_BIAS_H
#define MATMUL_CUSTOM_VARIANT_F32_ND_ND_ND_TRANS_B_HAS_BIAS_H

#include "kernel_operator.h"
#ifndef ASCENDC_CUBE_ONLY
#define ASCENDC_CUBE_ONLY
#endif
#include "lib/matmul_intf.h"

#define OPDSL_INLINE __aicore__ inline
#include "matmul_custom_tiles.h"

namespace opdsl {
namespace matmul_custom {
namespace variant_f32_ND_ND_ND_trans_b_has_bias {

using AType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, half>;
using BType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, half, /* isTrans */ true>;
using CType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, float>;
using BiasType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, float>;

__aicore__ inline constexpr MatmulConfig Configure()
{
    MatmulConfig config = CFG_NORM;
    config.intrinsicsCheck = true;  // rows may have more than 65534 elements
    return config;
}
constexpr MatmulConfig kConfig = Configure();

__aicore__ inline void Run(GM_ADDR aAddress, GM_ADDR bAddress, GM_ADDR biasAddress, GM_ADDR cAddress, const Tiling& t)
{
    AscendC::TPipe pipe;
    AscendC::Matmul<AType, BType, CType, BiasType, kConfig> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t.cube);

    AscendC::GlobalTensor<half> aGm;
    aGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(aAddress));
    AscendC::GlobalTensor<half> bGm;
    bGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(bAddress));
    AscendC::GlobalTensor<float> biasGm;
    biasGm.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(biasAddress));
    AscendC::GlobalTensor<float> cGm;
    cGm.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(cAddress));
    const library::Matrix aShape = aMatrix(t);
    const library::Matrix bShape = bMatrix(t);
    const library::Matrix cShape = cMatrix(t);

    // A job is one block of one matrix of c.
    const int64_t down = CeilDiv(t.dim_M, t.cube.singleCoreM);
    const int64_t across = CeilDiv(t.dim_N, t.cube.singleCoreN);
    for (int64_t job = AscendC::GetBlockIdx(); job < t.dim_B * down * across; job += t.cores) {
        const int64_t item = job / (down * across);
        const int64_t row = job % down * t.cube.singleCoreM;
        const int64_t column = job / down % across * t.cube.singleCoreN;
        mm.SetTail(Min(t.cube.singleCoreM, t.dim_M - row), Min(t.cube.singleCoreN, t.dim_N - column));
        mm.SetTensorA(aGm[item * aShape.Items() + aShape.Offset(row, 0)], false);
        mm.SetTensorB(bGm[item * bShape.Items() + bShape.Offset(column, 0)], true);
        mm.SetBias(biasGm[column]);
        mm.IterateAll(cGm[item * cShape.Items() + cShape.Offset(row, column)]);
    }
    mm.End();
}

}  // namespace variant_f32_ND_ND_ND_trans_b_has_bias
}  // namespace matmul_custom
}  // namespace opdsl

#endif
