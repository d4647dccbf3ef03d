// The kernel of `rms_norm`, for T = f16.
#pragma once

#include "opdsl_helpers.h"
#include "rms_norm_custom_tiling.h"

namespace opdsl::rms_norm_custom::variant_f16 {

// Writes y. Its schedule: order #M #K; rows #M; columns #K; cores may share a job.
__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR gammaAddress, GM_ADDR yAddress, GM_ADDR workspace, const Tiling& t)
{
    const GlobalData xGm = Streamed(xAddress, 2 * t.dim_K * t.dim_M, t.stages[0]);
    const GlobalData gammaGm = Global(gammaAddress, 2 * t.dim_K);
    const GlobalData yGm = Global(yAddress, 2 * t.dim_K * t.dim_M);
    const GlobalData exchange = Global(workspace + t.workspaceAt[0], t.workspaceAt[1] - t.workspaceAt[0]);
    AscendC::TPipe pipe;
    const Tiles& tiles = t.stages[0];
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, parts = tiles.parts, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto workLocal = ub.Take<float>(tileCols * tileRows);
    auto partialLocal = ub.Take<float>(tileRows);
    auto spread2Local = ub.Take<float>(tileRows);
    auto spread3Local = ub.Take<float>(tileRows);
    auto x_f32Local = ub.Take<float>(tileCols * tileRows);
    auto xLocal = ub.Take<half>(tileCols * tileRows), xSpare = ub.Twin(xLocal);
    auto scratchLocal = ub.Take<float>(72 * tileRows + tileRows * (tileCols / 8) + 64);
    auto partialsLocal = ub.Take<float>(Max(8 * parts * CeilDiv(tileRows, 8) * Min(parts - 1, 1), 1));
    auto yLocal = ub.Take<half>(tileCols * tileRows), ySpare = ub.Twin(yLocal);
    auto spreadLocal = ub.Take<float>(8 * tileRows);
    auto gammaLocal = ub.Take<half>(tileCols), gammaSpare = ub.Twin(gammaLocal);
    ub.Take<uint8_t>(256);  // so that the rest starts in other banks
    auto totalLocal = ub.Take<float>(tileRows);
    auto gamma_f32Local = ub.Take<float>(tileCols);

    const int64_t tiles_M = CeilDiv(t.dim_M, tileRows);
    const int64_t team = core / parts;
    const int64_t firstJob = team * tiles_M / teams;
    const int64_t endJob = Min((team * tiles_M + tiles_M) / teams, tiles_M);
    const int64_t tiles_K = CeilDiv(t.dim_K, tileCols);
    const int64_t part = core % parts;
    const int64_t slot = 8 * CeilDiv(tileRows, 8);
    const int64_t ownRoom = 16 * parts * team * CeilDiv(tileRows, 8) * Min(parts - 1, 1);
    AscendC::Duplicate(spread2Local, 1.0f, tileRows);
    AscendC::Duplicate(spread3Local, static_cast<float>(t.dim_K), tileRows);
    int64_t held_K = -1;
    AscendC::PipeBarrier<PIPE_V>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = job * tileRows;
        const int64_t rows = Min(tileRows, t.dim_M - row);
        AscendC::Duplicate(totalLocal, 0.0f, rows);
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_K - col);
            ub.Flip(xLocal, xSpare);
            Load(xLocal, xGm, {col + row * t.dim_K, cols, rows, t.dim_K, tileCols});
            Await<AscendC::HardEvent::V_MTE2>();
            Await<AscendC::HardEvent::MTE2_V>();
            AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Mul(workLocal, x_f32Local, x_f32Local, rows * tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            ReduceRows<Op::kAdd>(partialLocal, workLocal, scratchLocal, rows, cols, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Add(totalLocal, totalLocal, partialLocal, rows);
        }
        if (parts > 1) {  // each core of the team combines the partial results of all
            Await<AscendC::HardEvent::V_MTE3>();
            Store(totalLocal, exchange, {ownRoom + part * slot + parts * slot * (job % 2), rows});
            MeetOtherCores();
            Load(partialsLocal, exchange, {ownRoom + parts * slot * (job % 2), rows, parts, slot, slot});
            Await<AscendC::HardEvent::MTE2_V>();
            for (int64_t done = 0; done < parts - 1; done += Max(parts - done, 0) / 2) {
                const int64_t pairs = Max(parts - done, 0) / 2;
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Add(partialsLocal, partialsLocal, partialsLocal[parts * slot - done * slot - pairs * slot], pairs * slot);
            }
            AscendC::PipeBarrier<PIPE_V>();
            Move(totalLocal, partialsLocal, rows);
        }
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(totalLocal, totalLocal, spread3Local, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(totalLocal, totalLocal, t.attr_epsilon, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Sqrt(totalLocal, totalLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(totalLocal, spread2Local, totalLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Brcb(As<uint32_t>(spreadLocal), As<uint32_t>(totalLocal), CeilDiv(rows, 8), {1, 8});
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_K - col);
            if (held_K != col) {  // it stays while it is the same
                ub.Flip(gammaLocal, gammaSpare);
                Load(gammaLocal, gammaGm, {col, cols});
                Await<AscendC::HardEvent::V_MTE2>();
                held_K = col;
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(gamma_f32Local, gammaLocal, AscendC::RoundMode::CAST_NONE, tileCols);
            }
            if (tiles_K - part > parts) {  // else the last pass has left it here
                ub.Flip(xLocal, xSpare);
                Load(xLocal, xGm, {col + row * t.dim_K, cols, rows, t.dim_K, tileCols});
                Await<AscendC::HardEvent::V_MTE2>();
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            }
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kMul>(workLocal, x_f32Local, spreadLocal, scratchLocal, rows, tileCols);  // normalised
            AscendC::PipeBarrier<PIPE_V>();
            Rowwise<Op::kMul, kEach, kPerColumn>(workLocal, workLocal, gamma_f32Local, rows, tileCols);
            ub.Flip(yLocal, ySpare);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Cast(yLocal, workLocal, AscendC::RoundMode::CAST_RINT, rows * tileCols);  // y
            Await<AscendC::HardEvent::MTE3_V>();
            Await<AscendC::HardEvent::V_MTE3>();
            Store(yLocal, yGm, {col + row * t.dim_K, cols, rows, t.dim_K, tileCols});
        }
    }
    const int64_t mostTurns = CeilDiv(tiles_M, teams);
    if (parts > 1) {
        for (int64_t idle = 0; idle < mostTurns - Max(endJob - firstJob, 0); ++idle) {
            MeetOtherCores();  // for the cores that have a turn more
        }
    }
}

}  // namespace opdsl::rms_norm_custom::variant_f16
