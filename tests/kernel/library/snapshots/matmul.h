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
__aicore__ inline void CallMatmul(const GlobalData& aGm, const GlobalData& bGm, const GlobalData& biasGm, const GlobalData& cGm, AscendC::TPipe& pipe, const Tiling& t)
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

// On the cube cores: a job is one block of c, or a part of its terms.
__aicore__ inline void ProductA(const GlobalData& aGm, const GlobalData& bGm, const GlobalData& biasGm, const GlobalData& cGm, const GlobalData& partialSums, AscendC::TPipe& pipe, const Tiling& t)
{
    const Blocks& blocks = t.blocks[0];
    const int64_t height = blocks.height, width = blocks.width, step = blocks.step, chunk = blocks.chunk, keepsA = blocks.keepsA, keepsB = blocks.keepsB, parts = blocks.parts, depth = blocks.depth, core = AscendC::GetBlockIdx(), cores = t.cores;
    auto a2Local = Take<AscendC::TPosition::A2, half>(pipe, height * step), a2Spare = Take<AscendC::TPosition::A2, half>(pipe, height * step);
    auto a1Local = Take<AscendC::TPosition::A1, half>(pipe, chunk * height + height * keepsA * step * CeilDiv(Max(t.dim_K, 1), step) - chunk * height * keepsA), a1Spare = 2 - Min(Max(2 * height * keepsA * step * CeilDiv(Max(t.dim_K, 1), step) - 212992, 0), 1) == 2 ? Take<AscendC::TPosition::A1, half>(pipe, chunk * height + height * keepsA * step * CeilDiv(Max(t.dim_K, 1), step) - chunk * height * keepsA) : a1Local;
    auto b2Local = Take<AscendC::TPosition::B2, half>(pipe, step * width), b2Spare = Take<AscendC::TPosition::B2, half>(pipe, step * width);
    auto b1Local = Take<AscendC::TPosition::A1, half>(pipe, chunk * width + keepsB * step * width * CeilDiv(Max(t.dim_K, 1), step) - chunk * keepsB * width), b1Spare = 2 - Min(Max(2 * keepsB * step * width * CeilDiv(Max(t.dim_K, 1), step) - 212992, 0), 1) == 2 ? Take<AscendC::TPosition::A1, half>(pipe, chunk * width + keepsB * step * width * CeilDiv(Max(t.dim_K, 1), step) - chunk * keepsB * width) : b1Local;
    auto sumsLocal = Take<AscendC::TPosition::CO1, float>(pipe, height * width), sumsSpare = depth == 2 ? Take<AscendC::TPosition::CO1, float>(pipe, height * width) : sumsLocal;
    auto biasLocal = Take<AscendC::TPosition::A1, float>(pipe, 32 * CeilDiv(width, 32)), biasSpare = Take<AscendC::TPosition::A1, float>(pipe, 32 * CeilDiv(width, 32));
    auto biasTableLocal = Take<AscendC::TPosition::C2, float>(pipe, 32 * CeilDiv(width, 32));

    const int64_t down = CeilDiv(t.dim_M, height);
    const int64_t across = CeilDiv(t.dim_N, width);
    for (int64_t job = core; job < across * down * parts * t.dim_B; job += cores) {
        const int64_t place = job + keepsA * (job % cores) * (across * down * parts * t.dim_B / cores) + keepsA * (job / cores) + keepsA * Min(job % cores, across * down * parts * t.dim_B % cores) + keepsB * (job % cores) * (across * down * parts * t.dim_B / cores) + keepsB * (job / cores) + keepsB * Min(job % cores, across * down * parts * t.dim_B % cores) - job * keepsA - job * keepsB;  // where L1 keeps an operand, a core takes a run of blocks
        const int64_t part = place % parts;
        const int64_t block = place / parts % (across * down);
        const int64_t at_B = place / parts / (across * down);
        const int64_t bandHeight = 56 * keepsB + 8 - 7 * keepsA;
        const int64_t band = bandHeight * (block / (across * bandHeight));
        const int64_t tall = Min(down - band, bandHeight);
        const int64_t above = block % (across * bandHeight) % tall;
        const int64_t beside = block % (across * bandHeight) / tall;
        const int64_t row = above * height + band * height;
        const int64_t rows = Min(height, t.dim_M - row);
        const int64_t column = beside * width;
        const int64_t columns = Min(width, t.dim_N - column);
        const int64_t share = step * CeilDiv(t.dim_K, parts * step);
        const int64_t firstTerm = Min(part * share, t.dim_K);
        const int64_t endTerm = Min(firstTerm + share, t.dim_K);
        const int64_t aLines = 16 * CeilDiv(rows, 16);
        const int64_t bLines = 16 * CeilDiv(columns, 16);
        Swap(sumsLocal, sumsSpare);
        if (depth == 1) {  // L0C holds one block
            Await<AscendC::HardEvent::FIX_M>();
        }
        for (int64_t term = firstTerm; term < Max(endTerm, firstTerm + 1); term += chunk) {
            const int64_t terms = Min(chunk, endTerm - term);
            const int64_t aTerms = endTerm * keepsA + terms - keepsA * terms;
            const int64_t bTerms = endTerm * keepsB + terms - keepsB * terms;
            Swap(biasLocal, biasSpare);
            if (terms == 0) {  // what no copy brings must be defined
                FillL1(As<uint32_t>(biasLocal), 0, 32 * CeilDiv(width, 32));
                AscendC::PipeBarrier<PIPE_MTE2>();
            }
            FetchRows(biasLocal, biasGm, {column, columns});
            if (keepsA * term + keepsA * Min(job / cores, beside) == 0) {  // else it is in L1 already
                if (2 - Min(Max(2 * height * keepsA * step * CeilDiv(Max(t.dim_K, 1), step) - 212992, 0), 1) == 1) {  // L1 holds one such tile
                    Await<AscendC::HardEvent::MTE1_MTE2>();
                }
                Swap(a1Local, a1Spare);
                if (terms == 0) {  // what no copy brings must be defined
                    FillL1(As<uint32_t>(a1Local), 0, FloorDiv(chunk * height + height * keepsA * step * CeilDiv(Max(t.dim_K, 1), step) - chunk * height * keepsA, 2));
                    AscendC::PipeBarrier<PIPE_MTE2>();
                }
                FetchRows(a1Local, aGm, {at_B * t.dim_K * t.dim_M + row * t.dim_K + term, aTerms, rows, t.dim_K, aLines});
            }
            if (keepsB * term + keepsB * Min(job / cores, above) == 0) {  // else it is in L1 already
                if (2 - Min(Max(2 * keepsB * step * width * CeilDiv(Max(t.dim_K, 1), step) - 212992, 0), 1) == 1) {  // L1 holds one such tile
                    Await<AscendC::HardEvent::MTE1_MTE2>();
                }
                Swap(b1Local, b1Spare);
                if (terms == 0) {  // what no copy brings must be defined
                    FillL1(As<uint32_t>(b1Local), 0, FloorDiv(chunk * width + keepsB * step * width * CeilDiv(Max(t.dim_K, 1), step) - chunk * keepsB * width, 2));
                    AscendC::PipeBarrier<PIPE_MTE2>();
                }
                FetchRows(b1Local, bGm, {at_B * t.dim_K * t.dim_N + column * t.dim_K + term, bTerms, columns, t.dim_K, bLines});
            }
            Await<AscendC::HardEvent::MTE1_MTE2>();
            Await<AscendC::HardEvent::MTE2_MTE1>();
            for (int64_t k = 0; k < Max(terms, 1); k += step) {
                const int64_t ks = Min(step, Max(terms, 1) - k);
                if ((k + term == firstTerm) && (part == 0)) {
                    AwaitMmad();
                    FeedBias(biasTableLocal, biasLocal, columns);
                }
                Swap(a2Local, a2Spare);
                Swap(b2Local, b2Spare);
                FeedA(a2Local, a1Local, {aLines, ks, k + keepsA * term, aLines});
                FeedB(b2Local, b1Local, {bLines, ks, k + keepsB * term, bLines});
                Await<AscendC::HardEvent::MTE1_M>();
                AwaitMmad();
                MultiplyWithBias(sumsLocal, a2Local, b2Local, {Max(rows, 2), columns, ks}, k + term == firstTerm, biasTableLocal, (k + term == firstTerm) && (part == 0));
            }
        }
        Await<AscendC::HardEvent::FIX_M>();
        if (parts == 1) {
            Await<AscendC::HardEvent::M_FIX>();
            StoreSums<QuantMode_t::NoQuant>(Typed<float>(cGm)[at_B * t.dim_M * t.dim_N + column + row * t.dim_N], sumsLocal, {rows, columns, Max(rows, 2), t.dim_N});
        }
        if (parts > 1) {
            Await<AscendC::HardEvent::M_FIX>();
            StoreSums<QuantMode_t::NoQuant>(Typed<float>(partialSums)[at_B * t.dim_M * t.dim_N + column + part * t.dim_B * t.dim_M * t.dim_N + row * t.dim_N], sumsLocal, {rows, columns, Max(rows, 2), t.dim_N});
        }
    }
    if (parts > 1) {  // adds up the parts, one row at a time
        MeetCubeCores();
        const int64_t down = t.dim_M;
        const int64_t across = CeilDiv(t.dim_N, width);
        for (int64_t job = core; job < across * down * t.dim_B; job += cores) {
            const int64_t block = job % (across * down);
            const int64_t at_B = job / (across * down);
            const int64_t bandHeight = 8;
            const int64_t band = bandHeight * (block / (across * bandHeight));
            const int64_t tall = Min(down - band, bandHeight);
            const int64_t above = block % (across * bandHeight) % tall;
            const int64_t beside = block % (across * bandHeight) / tall;
            const int64_t row = above + band;
            const int64_t rows = 1;
            const int64_t column = beside * width;
            const int64_t columns = Min(width, t.dim_N - column);
            const int64_t aLines = 16 * CeilDiv(rows, 16);
            const int64_t bLines = 16 * CeilDiv(columns, 16);
            Swap(sumsLocal, sumsSpare);
            if (depth == 1) {  // L0C holds one block
                Await<AscendC::HardEvent::FIX_M>();
            }
            const int64_t term = 0;
            const int64_t terms = parts;
            const int64_t bRows = 16 * CeilDiv(terms, 16);
            Swap(a1Local, a1Spare);
            Swap(b1Local, b1Spare);
            FillL1(As<uint32_t>(a1Local), 0x3f800000, 512);
            FetchRows(As<float>(b1Local), partialSums, {at_B * t.dim_M * t.dim_N + column + row * t.dim_N + term * t.dim_B * t.dim_M * t.dim_N, columns, terms, t.dim_B * t.dim_M * t.dim_N, bRows});
            Swap(a2Local, a2Spare);
            Swap(b2Local, b2Spare);
            Await<AscendC::HardEvent::MTE2_MTE1>();
            FeedA(As<float>(a2Local), As<float>(a1Local), {aLines, terms, 0, aLines});
            FeedTransposed(As<float>(b2Local), As<float>(b1Local), {bLines, terms, 0, bRows});
            Await<AscendC::HardEvent::MTE1_M>();
            AwaitMmad();
            Await<AscendC::HardEvent::MTE1_MTE2>();
            Multiply(sumsLocal, As<float>(a2Local), As<float>(b2Local), {Max(rows, 2), columns, terms}, term == 0);
            Await<AscendC::HardEvent::FIX_M>();
            Await<AscendC::HardEvent::M_FIX>();
            StoreSums<QuantMode_t::NoQuant>(Typed<float>(cGm)[at_B * t.dim_M * t.dim_N + column + row * t.dim_N], sumsLocal, {rows, columns, Max(rows, 2), t.dim_N});
        }
        MeetCubeCores();
    }
}

__aicore__ inline void Product(const GlobalData& aGm, const GlobalData& bGm, const GlobalData& biasGm, const GlobalData& cGm, const GlobalData& partialSums, AscendC::TPipe& pipe, const Tiling& t)
{
    if (t.stages[0].routine == 0) {
        ProductA(aGm, bGm, biasGm, cGm, partialSums, pipe, t);
    } else {
        CallMatmul(aGm, bGm, biasGm, cGm, pipe, t);
    }
}

__aicore__ inline void Run(GM_ADDR aAddress, GM_ADDR bAddress, GM_ADDR biasAddress, GM_ADDR cAddress, GM_ADDR workspace, const Tiling& t)
{
    const GlobalData aGm = Global(aAddress, 2 * t.dim_B * t.dim_K * t.dim_M);
    const GlobalData bGm = Global(bAddress, 2 * t.dim_B * t.dim_K * t.dim_N);
    const GlobalData biasGm = Global(biasAddress, 4 * t.dim_N);
    const GlobalData cGm = Global(cAddress, 4 * t.dim_B * t.dim_M * t.dim_N);
    const GlobalData partialSums = Global(workspace + t.workspaceAt[0], t.workspaceAt[1] - t.workspaceAt[0]);
    AscendC::TPipe pipe;

    if ASCEND_IS_AIC {
        Product(aGm, bGm, biasGm, cGm, partialSums, pipe, t);
    }
}

}  // namespace opdsl::matmul_custom::variant_f32_ND_ND_ND_trans_b_has_bias
