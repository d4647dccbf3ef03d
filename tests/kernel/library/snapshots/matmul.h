// The kernel of `matmul`, for Out = f32, a_layout = ND, b_layout = ND, c_layout = ND, trans_a = false, trans_b = true, has_bias = true, channel_split = false, clamp_f32 = false.
#pragma once

#include "opdsl_helpers.h"
#include "opdsl_matmul.h"
#include "matmul_custom_tiling.h"

namespace opdsl::matmul_custom::variant_f32_ND_ND_ND_trans_b_has_bias {

__aicore__ inline constexpr MatmulConfig Configure()
{
    MatmulConfig config = CFG_NORM;
    config.intrinsicsCheck = true;  // rows may have more than 65534 elements
    return config;
}
constexpr MatmulConfig kConfig = Configure();

// Writes c, on the cube cores. A job is one block of one matrix.
__aicore__ inline void Product(const GlobalData& aGm, const GlobalData& bGm, const GlobalData& biasGm, const GlobalData& cGm, AscendC::TPipe& pipe, const Tiling& t)
{
    using AType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, half>;
    using BType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, half, /* isTrans */ true>;
    using CType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, float>;
    using BiasType = AscendC::MatmulType<AscendC::TPosition::GM, CubeFormat::ND, float>;
    AscendC::Matmul<AType, BType, CType, BiasType, kConfig> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t.cube);

    const int64_t down = CeilDiv(t.dim_M, t.cube.singleCoreM), across = CeilDiv(t.dim_N, t.cube.singleCoreN);
    for (int64_t job = AscendC::GetBlockIdx(); job < t.dim_B * down * across; job += t.cores) {
        const int64_t at_B = job / (down * across);
        const int64_t row = job % down * t.cube.singleCoreM, rows = Min(t.cube.singleCoreM, t.dim_M - row);
        const int64_t column = job / down % across * t.cube.singleCoreN, columns = Min(t.cube.singleCoreN, t.dim_N - column);
        mm.SetTail(rows, columns);
        mm.SetTensorA(Typed<half>(aGm)[at_B * t.dim_K * t.dim_M + row * t.dim_K], false);
        mm.SetTensorB(Typed<half>(bGm)[at_B * t.dim_K * t.dim_N + column * t.dim_K], true);
        mm.SetBias(Typed<float>(biasGm)[column]);
        mm.IterateAll(Typed<float>(cGm)[at_B * t.dim_M * t.dim_N + column + row * t.dim_N]);
    }
    mm.End();
}

__aicore__ inline void Run(GM_ADDR aAddress, GM_ADDR bAddress, GM_ADDR biasAddress, GM_ADDR cAddress, const Tiling& t)
{
    const GlobalData aGm = Global(aAddress, 2 * t.dim_B * t.dim_K * t.dim_M);
    const GlobalData bGm = Global(bAddress, 2 * t.dim_B * t.dim_K * t.dim_N);
    const GlobalData biasGm = Global(biasAddress, 4 * t.dim_N);
    const GlobalData cGm = Global(cAddress, 4 * t.dim_B * t.dim_M * t.dim_N);
    AscendC::TPipe pipe;

    Product(aGm, bGm, biasGm, cGm, pipe, t);
}

}  // namespace opdsl::matmul_custom::variant_f32_ND_ND_ND_trans_b_has_bias
