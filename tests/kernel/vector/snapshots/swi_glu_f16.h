// The kernel of `swi_glu`, for T = f16.
#pragma once

#include "opdsl_helpers.h"
#include "swi_glu_custom_tiling.h"

namespace opdsl::swi_glu_custom::variant_f16 {

// Writes y. Its schedule: order #M #i1; rows #M; columns #i1.
__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR yAddress, const Tiling& t)
{
    const GlobalData xGm = Streamed(xAddress, 2 * t.dim_K * t.dim_M, t.stages[0]);
    const GlobalData yGm = Global(yAddress, 2 * (t.dim_K / 2) * t.dim_M);
    AscendC::TPipe pipe;
    const Tiles& tiles = t.stages[0];
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto gateLocal = ub.Take<float>(tileCols * tileRows);
    auto work6Local = ub.Take<float>(tileCols * tileRows);
    auto yLocal = ub.Take<half>(tileCols * tileRows), ySpare = ub.Twin(yLocal);
    auto xLocal = ub.Take<half>(tileCols * tileRows), xSpare = ub.Twin(xLocal);
    auto x2Local = ub.Take<half>(tileCols * tileRows), x2Spare = ub.Twin(x2Local);
    ub.Take<uint8_t>(256);  // so that the rest starts in other banks
    auto work5Local = ub.Take<float>(tileCols * tileRows);

    const int64_t tiles_M = CeilDiv(t.dim_M, tileRows);
    const int64_t tiles_i1 = CeilDiv(t.dim_K / 2, tileCols);
    const int64_t jobs = tiles_M * tiles_i1;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_i1);
        const int64_t rows = Min(tileRows, t.dim_M - row);
        const int64_t col = tileCols * (job % tiles_i1);
        const int64_t cols = Min(tileCols, (t.dim_K / 2) - col);
        ub.Flip(xLocal, xSpare);
        Load(xLocal, xGm, {col + row * t.dim_K, cols, rows, t.dim_K, tileCols});
        ub.Flip(x2Local, x2Spare);
        Load(x2Local, xGm, {col + row * t.dim_K + (t.dim_K / 2), cols, rows, t.dim_K, tileCols});
        Await<AscendC::HardEvent::V_MTE2>();
        Await<AscendC::HardEvent::MTE2_V>();
        AscendC::Cast(gateLocal, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);  // gate
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Mins(work5Local, gateLocal, 20.0f, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(work5Local, work5Local, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(work6Local, work5Local, 1.0f, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(work5Local, work5Local, work6Local, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Mul(gateLocal, gateLocal, work5Local, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Cast(work5Local, x2Local, AscendC::RoundMode::CAST_NONE, rows * tileCols);  // up
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Mul(gateLocal, gateLocal, work5Local, rows * tileCols);
        ub.Flip(yLocal, ySpare);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Cast(yLocal, gateLocal, AscendC::RoundMode::CAST_RINT, rows * tileCols);  // y
        Await<AscendC::HardEvent::MTE3_V>();
        Await<AscendC::HardEvent::V_MTE3>();
        Store(yLocal, yGm, {col + row * (t.dim_K / 2), cols, rows, t.dim_K / 2, tileCols});
    }
}

}  // namespace opdsl::swi_glu_custom::variant_f16
