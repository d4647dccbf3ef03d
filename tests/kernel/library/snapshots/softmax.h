// The kernel of `softmax`, for T = f16, Stat = f32, layout = NZ.
#pragma once

#include "opdsl_helpers.h"
#include "softmax_custom_tiling.h"

namespace opdsl::softmax_custom::variant_f16_f32_NZ {

// Writes whole and max and sum, if the host picks this way. Its schedule: order #ori_M #ori_K; rows #ori_M; columns #ori_K; calls the library.
__aicore__ inline void Stage0A(const GlobalData& xGm, const GlobalData& wholeGm, const GlobalData& maxGm, const GlobalData& sumGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto sharesLocal = ub.Take<float>(tileCols * tileRows);
    auto sumLocal = ub.Take<float>(8 * tileRows);
    auto maxLocal = ub.Take<float>(8 * tileRows);
    auto x_f32Local = ub.Take<float>(tileCols * tileRows);
    auto xLocal = ub.Take<half>(tileCols * tileRows), xSpare = ub.Twin(xLocal);
    auto yLocal = ub.Take<half>(tileCols * tileRows), ySpare = ub.Twin(yLocal);
    auto workLocal = ub.Take<int32_t>(8 * tileRows), workSpare = ub.Twin(workLocal);
    auto work2Local = ub.Take<int32_t>(tileRows);
    auto lanesLocal = ub.Take<int32_t>(tileRows);
    auto lanes2Local = ub.Take<int32_t>(8 * tileRows);
    auto work3Local = ub.Take<int32_t>(8 * tileRows), work3Spare = ub.Twin(work3Local);
    auto librarySpace = SpareSpace(pipe, tiles);
    const auto& libraryTiling = t.softmax;

    const int64_t size1 = 256 * CeilDiv(t.dim_M, 16) - 16;
    const int64_t tiles_ori_M = CeilDiv(t.dim_ori_M, tileRows);
    const int64_t tiles_ori_K = CeilDiv(t.dim_ori_K, tileCols);
    const int64_t jobs = tiles_ori_K * tiles_ori_M;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    Ramp(lanesLocal, tileRows, 32);
    Ramp(lanes2Local, 8, 0, tileRows, 4);
    AscendC::PipeBarrier<PIPE_V>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_ori_K);
        const int64_t rows = Min(tileRows, t.dim_ori_M - row);
        const int64_t col = tileCols * (job % tiles_ori_K);
        const int64_t cols = Min(tileCols, t.dim_ori_K - col);
        ub.Flip(xLocal, xSpare);
        for (int64_t strip = 0; strip < CeilDiv(cols, 16); ++strip) {
            Load(xLocal[16 * strip], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip, 16), rows, 16, tileCols});
        }
        Await<AscendC::HardEvent::V_MTE2>();
        Await<AscendC::HardEvent::MTE2_V>();
        AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::PipeBarrier<PIPE_V>();  // the last call may still be using its space
        AscendC::SoftMax<float>(sharesLocal, sumLocal, maxLocal, x_f32Local, librarySpace, libraryTiling, RowsOf(rows, tileCols, cols));
        ub.Flip(yLocal, ySpare);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Cast(yLocal, sharesLocal, AscendC::RoundMode::CAST_RINT, rows * tileCols);  // y
        Pick(work2Local, As<int32_t>(maxLocal), As<uint32_t>(lanesLocal), 0, rows);
        ub.Flip(workLocal, workSpare);
        AscendC::PipeBarrier<PIPE_V>();
        Pick(workLocal, work2Local, As<uint32_t>(lanes2Local), 0, 8 * rows);
        Pick(As<int32_t>(maxLocal), As<int32_t>(sumLocal), As<uint32_t>(lanesLocal), 0, rows);
        ub.Flip(work3Local, work3Spare);
        AscendC::PipeBarrier<PIPE_V>();
        Pick(work3Local, As<int32_t>(maxLocal), As<uint32_t>(lanes2Local), 0, 8 * rows);
        Await<AscendC::HardEvent::MTE3_V>();
        Await<AscendC::HardEvent::V_MTE3>();
        Store(yLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16), cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
        Store(As<float>(workLocal), maxGm, {8 * row, 8, rows, 8, 8});
        Store(As<float>(work3Local), sumGm, {8 * row, 8, rows, 8, 8});
    }
}

// Writes whole and max and sum, if the host picks this way. Its schedule: order #ori_M #ori_K; rows #ori_M; columns #ori_K; cores may share a job.
__aicore__ inline void Stage0B(const GlobalData& xGm, const GlobalData& exchange, const GlobalData& maxGm, const GlobalData& sumGm, const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, parts = tiles.parts, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto topLocal = ub.Take<float>(tileRows);
    auto partial2Local = ub.Take<float>(tileRows);
    auto spread2Local = ub.Take<float>(tileRows);
    auto x_f32Local = ub.Take<float>(tileCols * tileRows);
    auto xLocal = ub.Take<half>(tileCols * tileRows), xSpare = ub.Twin(xLocal);
    auto scratchLocal = ub.Take<float>(72 * tileRows + tileRows * (tileCols / 8) + 64);
    auto partialsLocal = ub.Take<float>(Max(8 * parts * CeilDiv(tileRows, 8) * Min(parts - 1, 1), 1));
    auto workLocal = ub.Take<float>(tileCols * tileRows);
    auto top_spreadLocal = ub.Take<float>(8 * tileRows);
    auto work2Local = ub.Take<int32_t>(8 * tileRows), work2Spare = ub.Twin(work2Local);
    auto lanesLocal = ub.Take<int32_t>(8 * tileRows);
    auto work3Local = ub.Take<int32_t>(8 * tileRows), work3Spare = ub.Twin(work3Local);
    auto yLocal = ub.Take<half>(tileCols * tileRows), ySpare = ub.Twin(yLocal);
    auto spreadLocal = ub.Take<float>(8 * tileRows);
    ub.Take<uint8_t>(256);  // so that the rest starts in other banks
    auto partialLocal = ub.Take<float>(tileRows);

    const int64_t size1 = 256 * CeilDiv(t.dim_M, 16) - 16;
    const int64_t tiles_ori_M = CeilDiv(t.dim_ori_M, tileRows);
    const int64_t team = core / parts;
    const int64_t firstJob = team * tiles_ori_M / teams;
    const int64_t endJob = Min((team * tiles_ori_M + tiles_ori_M) / teams, tiles_ori_M);
    const int64_t tiles_ori_K = CeilDiv(t.dim_ori_K, tileCols);
    const int64_t part = core % parts;
    const int64_t slot = 8 * CeilDiv(tileRows, 8);
    const int64_t ownRoom = 16 * parts * team * CeilDiv(tileRows, 8) * Min(parts - 1, 1);
    const int64_t ownRoom2 = 16 * parts * team * CeilDiv(tileRows, 8) * Min(parts - 1, 1) + 16 * parts * teams * CeilDiv(tileRows, 8) * Min(parts - 1, 1);
    Ramp(lanesLocal, 8, 0, tileRows, 4);
    AscendC::Duplicate(spread2Local, 1.0f, tileRows);
    AscendC::PipeBarrier<PIPE_V>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = job * tileRows;
        const int64_t rows = Min(tileRows, t.dim_ori_M - row);
        AscendC::Duplicate(topLocal, -Infinity(), rows);
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_ori_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_ori_K - col);
            ub.Flip(xLocal, xSpare);
            for (int64_t strip = 0; strip < CeilDiv(cols, 16); ++strip) {
                Load(xLocal[16 * strip], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip, 16), rows, 16, tileCols});
            }
            Await<AscendC::HardEvent::V_MTE2>();
            Await<AscendC::HardEvent::MTE2_V>();
            AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            ReduceRows<Op::kMax>(partialLocal, x_f32Local, scratchLocal, rows, cols, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Max(topLocal, topLocal, partialLocal, rows);
        }
        if (parts > 1) {  // each core of the team combines the partial results of all
            Await<AscendC::HardEvent::V_MTE3>();
            Store(topLocal, exchange, {ownRoom + part * slot + parts * slot * (job % 2), rows});
            MeetOtherCores();
            Load(partialsLocal, exchange, {ownRoom + parts * slot * (job % 2), rows, parts, slot, slot});
            Await<AscendC::HardEvent::MTE2_V>();
            for (int64_t done = 0; done < parts - 1; done += Max(parts - done, 0) / 2) {
                const int64_t pairs = Max(parts - done, 0) / 2;
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Max(partialsLocal, partialsLocal, partialsLocal[parts * slot - done * slot - pairs * slot], pairs * slot);
            }
            AscendC::PipeBarrier<PIPE_V>();
            Move(topLocal, partialsLocal, rows);
        }
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Duplicate(partialLocal, 0.0f, rows);
        AscendC::Brcb(As<uint32_t>(top_spreadLocal), As<uint32_t>(topLocal), CeilDiv(rows, 8), {1, 8});
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_ori_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_ori_K - col);
            if (tiles_ori_K - part > parts) {  // else the last pass has left it here
                ub.Flip(xLocal, xSpare);
                for (int64_t strip2 = 0; strip2 < CeilDiv(cols, 16); ++strip2) {
                    Load(xLocal[16 * strip2], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip2 * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip2, 16), rows, 16, tileCols});
                }
                Await<AscendC::HardEvent::V_MTE2>();
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            }
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kSub>(workLocal, x_f32Local, top_spreadLocal, scratchLocal, rows, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Exp(workLocal, workLocal, rows * tileCols);  // weights
            AscendC::PipeBarrier<PIPE_V>();
            ReduceRows<Op::kAdd>(partial2Local, workLocal, scratchLocal, rows, cols, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Add(partialLocal, partialLocal, partial2Local, rows);
        }
        if (parts > 1) {  // each core of the team combines the partial results of all
            Await<AscendC::HardEvent::V_MTE3>();
            Store(partialLocal, exchange, {ownRoom2 + part * slot + parts * slot * (job % 2), rows});
            MeetOtherCores();
            Load(partialsLocal, exchange, {ownRoom2 + parts * slot * (job % 2), rows, parts, slot, slot});
            Await<AscendC::HardEvent::MTE2_V>();
            for (int64_t done2 = 0; done2 < parts - 1; done2 += Max(parts - done2, 0) / 2) {
                const int64_t pairs2 = Max(parts - done2, 0) / 2;
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Add(partialsLocal, partialsLocal, partialsLocal[parts * slot - done2 * slot - pairs2 * slot], pairs2 * slot);
            }
            AscendC::PipeBarrier<PIPE_V>();
            Move(partialLocal, partialsLocal, rows);
        }
        ub.Flip(work2Local, work2Spare);
        Pick(work2Local, As<int32_t>(topLocal), As<uint32_t>(lanesLocal), 0, 8 * rows);
        ub.Flip(work3Local, work3Spare);
        AscendC::PipeBarrier<PIPE_V>();
        Pick(work3Local, As<int32_t>(partialLocal), As<uint32_t>(lanesLocal), 0, 8 * rows);
        Await<AscendC::HardEvent::MTE3_V>();
        if (part == 0) {
            Await<AscendC::HardEvent::V_MTE3>();
            Store(As<float>(work2Local), maxGm, {8 * row, 8, rows, 8, 8});
            Store(As<float>(work3Local), sumGm, {8 * row, 8, rows, 8, 8});
        }
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(partialLocal, spread2Local, partialLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Brcb(As<uint32_t>(spreadLocal), As<uint32_t>(partialLocal), CeilDiv(rows, 8), {1, 8});
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_ori_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_ori_K - col);
            if (tiles_ori_K - part > parts) {  // else the last pass has left it here
                ub.Flip(xLocal, xSpare);
                for (int64_t strip3 = 0; strip3 < CeilDiv(cols, 16); ++strip3) {
                    Load(xLocal[16 * strip3], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip3 * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip3, 16), rows, 16, tileCols});
                }
                Await<AscendC::HardEvent::V_MTE2>();
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
                AscendC::PipeBarrier<PIPE_V>();
                RowwiseInEighths<Op::kSub>(x_f32Local, x_f32Local, top_spreadLocal, scratchLocal, rows, tileCols);
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Exp(workLocal, x_f32Local, rows * tileCols);  // weights
            }
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kMul>(x_f32Local, workLocal, spreadLocal, scratchLocal, rows, tileCols);
            ub.Flip(yLocal, ySpare);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Cast(yLocal, x_f32Local, AscendC::RoundMode::CAST_RINT, rows * tileCols);  // y
            Await<AscendC::HardEvent::MTE3_V>();
            Await<AscendC::HardEvent::V_MTE3>();
            Store(yLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16), cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
        }
    }
    const int64_t mostTurns = CeilDiv(tiles_ori_M, teams);
    if (parts > 1) {
        for (int64_t idle = 0; idle < 2 * mostTurns - 2 * Max(endJob - firstJob, 0); ++idle) {
            MeetOtherCores();  // for the cores that have a turn more
        }
    }
}

// Writes whole and max and sum, if the host picks this way. Its schedule: order #ori_M #ori_K; rows #ori_M; columns #ori_K; cores may share a job; one pass takes all statistics.
__aicore__ inline void Stage0C(const GlobalData& xGm, const GlobalData& exchange, const GlobalData& maxGm, const GlobalData& sumGm, const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, parts = tiles.parts, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto pivotLocal = ub.Take<float>(tileRows);
    auto expLocal = ub.Take<float>(tileRows);
    auto topLocal = ub.Take<float>(tileRows);
    auto x_f32Local = ub.Take<float>(tileCols * tileRows);
    auto xLocal = ub.Take<half>(tileCols * tileRows), xSpare = ub.Twin(xLocal);
    auto scratchLocal = ub.Take<float>(72 * tileRows + tileRows * (tileCols / 8) + 64);
    auto work5Local = ub.Take<float>(tileCols * tileRows);
    auto spreadLocal = ub.Take<float>(8 * tileRows);
    auto partialsLocal = ub.Take<float>(Max(8 * parts * CeilDiv(tileRows, 8) * Min(parts - 1, 1), 1));
    auto work11Local = ub.Take<int32_t>(8 * tileRows), work11Spare = ub.Twin(work11Local);
    auto lanesLocal = ub.Take<int32_t>(8 * tileRows);
    auto work12Local = ub.Take<int32_t>(8 * tileRows), work12Spare = ub.Twin(work12Local);
    auto yLocal = ub.Take<half>(tileCols * tileRows), ySpare = ub.Twin(yLocal);
    auto spread2Local = ub.Take<float>(8 * tileRows);
    ub.Take<uint8_t>(256);  // so that the rest starts in other banks
    auto spread3Local = ub.Take<float>(tileRows);
    auto work2Local = ub.Take<float>(tileRows);
    auto partialLocal = ub.Take<float>(tileRows);

    const int64_t size1 = 256 * CeilDiv(t.dim_M, 16) - 16;
    const int64_t tiles_ori_M = CeilDiv(t.dim_ori_M, tileRows);
    const int64_t team = core / parts;
    const int64_t firstJob = team * tiles_ori_M / teams;
    const int64_t endJob = Min((team * tiles_ori_M + tiles_ori_M) / teams, tiles_ori_M);
    const int64_t tiles_ori_K = CeilDiv(t.dim_ori_K, tileCols);
    const int64_t part = core % parts;
    const int64_t slot = 8 * CeilDiv(tileRows, 8);
    const int64_t ownRoom = 16 * parts * team * CeilDiv(tileRows, 8) * Min(parts - 1, 1);
    const int64_t ownRoom2 = 16 * parts * team * CeilDiv(tileRows, 8) * Min(parts - 1, 1) + 16 * parts * teams * CeilDiv(tileRows, 8) * Min(parts - 1, 1);
    Ramp(lanesLocal, 8, 0, tileRows, 4);
    AscendC::Duplicate(spread3Local, 1.0f, tileRows);
    AscendC::PipeBarrier<PIPE_V>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = job * tileRows;
        const int64_t rows = Min(tileRows, t.dim_ori_M - row);
        AscendC::Duplicate(topLocal, -Infinity(), rows);
        AscendC::Duplicate(pivotLocal, -3.4028235e+38f, rows);
        AscendC::Duplicate(expLocal, 0.0f, rows);
        Await<AscendC::HardEvent::S_V>();
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_ori_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_ori_K - col);
            ub.Flip(xLocal, xSpare);
            for (int64_t strip = 0; strip < CeilDiv(cols, 16); ++strip) {
                Load(xLocal[16 * strip], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip, 16), rows, 16, tileCols});
            }
            Await<AscendC::HardEvent::V_MTE2>();
            Await<AscendC::HardEvent::MTE2_V>();
            AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            ReduceRows<Op::kMax>(partialLocal, x_f32Local, scratchLocal, rows, cols, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Max(topLocal, topLocal, partialLocal, rows);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Max(partialLocal, pivotLocal, partialLocal, rows);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Sub(work2Local, pivotLocal, partialLocal, rows);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Exp(work2Local, work2Local, rows);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Mul(expLocal, expLocal, work2Local, rows);
            Move(pivotLocal, partialLocal, rows);
            AscendC::Brcb(As<uint32_t>(spreadLocal), As<uint32_t>(partialLocal), CeilDiv(rows, 8), {1, 8});
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kSub>(work5Local, x_f32Local, spreadLocal, scratchLocal, rows, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Exp(work5Local, work5Local, rows * tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            ReduceRows<Op::kAdd>(partialLocal, work5Local, scratchLocal, rows, cols, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Add(expLocal, expLocal, partialLocal, rows);
        }
        if (parts > 1) {  // each core of the team combines the partial results of all
            Await<AscendC::HardEvent::V_MTE3>();
            Store(topLocal, exchange, {ownRoom + part * slot + parts * slot * (job % 2), rows});
            MeetOtherCores();
            Load(partialsLocal, exchange, {ownRoom + parts * slot * (job % 2), rows, parts, slot, slot});
            Await<AscendC::HardEvent::MTE2_V>();
            for (int64_t done = 0; done < parts - 1; done += Max(parts - done, 0) / 2) {
                const int64_t pairs = Max(parts - done, 0) / 2;
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Max(partialsLocal, partialsLocal, partialsLocal[parts * slot - done * slot - pairs * slot], pairs * slot);
            }
            AscendC::PipeBarrier<PIPE_V>();
            Move(topLocal, partialsLocal, rows);
        }
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Sub(pivotLocal, pivotLocal, topLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(pivotLocal, pivotLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Mul(pivotLocal, expLocal, pivotLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Muls(expLocal, pivotLocal, 0.0f, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Abs(expLocal, expLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        ReduceRows<Op::kMax>(partialLocal, expLocal, work2Local, 1, rows, 0);
        Await<AscendC::HardEvent::V_S>();
        const float largest = partialLocal.GetValue(0);
        AscendC::Brcb(As<uint32_t>(spreadLocal), As<uint32_t>(topLocal), CeilDiv(rows, 8), {1, 8});
        if (!(largest < 2.9802322e-08f)) {  // the first pass could not tell, as with extreme values
            AscendC::Duplicate(pivotLocal, 0.0f, rows);
            AscendC::PipeBarrier<PIPE_V>();
            for (int64_t step = part; step < tiles_ori_K; step += parts) {
                const int64_t col = step * tileCols;
                const int64_t cols = Min(tileCols, t.dim_ori_K - col);
                ub.Flip(xLocal, xSpare);
                for (int64_t strip2 = 0; strip2 < CeilDiv(cols, 16); ++strip2) {
                    Load(xLocal[16 * strip2], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip2 * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip2, 16), rows, 16, tileCols});
                }
                Await<AscendC::HardEvent::V_MTE2>();
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(work5Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
                AscendC::PipeBarrier<PIPE_V>();
                RowwiseInEighths<Op::kSub>(work5Local, work5Local, spreadLocal, scratchLocal, rows, tileCols);
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Exp(work5Local, work5Local, rows * tileCols);  // weights
                AscendC::PipeBarrier<PIPE_V>();
                ReduceRows<Op::kAdd>(expLocal, work5Local, scratchLocal, rows, cols, tileCols);
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Add(pivotLocal, pivotLocal, expLocal, rows);
            }
        }
        if (parts > 1) {  // each core of the team combines the partial results of all
            Await<AscendC::HardEvent::V_MTE3>();
            Store(pivotLocal, exchange, {ownRoom2 + part * slot + parts * slot * (job % 2), rows});
            MeetOtherCores();
            Load(partialsLocal, exchange, {ownRoom2 + parts * slot * (job % 2), rows, parts, slot, slot});
            Await<AscendC::HardEvent::MTE2_V>();
            for (int64_t done2 = 0; done2 < parts - 1; done2 += Max(parts - done2, 0) / 2) {
                const int64_t pairs2 = Max(parts - done2, 0) / 2;
                AscendC::PipeBarrier<PIPE_V>();
                AscendC::Add(partialsLocal, partialsLocal, partialsLocal[parts * slot - done2 * slot - pairs2 * slot], pairs2 * slot);
            }
            AscendC::PipeBarrier<PIPE_V>();
            Move(pivotLocal, partialsLocal, rows);
        }
        ub.Flip(work11Local, work11Spare);
        Pick(work11Local, As<int32_t>(topLocal), As<uint32_t>(lanesLocal), 0, 8 * rows);
        ub.Flip(work12Local, work12Spare);
        AscendC::PipeBarrier<PIPE_V>();
        Pick(work12Local, As<int32_t>(pivotLocal), As<uint32_t>(lanesLocal), 0, 8 * rows);
        Await<AscendC::HardEvent::MTE3_V>();
        if (part == 0) {
            Await<AscendC::HardEvent::V_MTE3>();
            Store(As<float>(work11Local), maxGm, {8 * row, 8, rows, 8, 8});
            Store(As<float>(work12Local), sumGm, {8 * row, 8, rows, 8, 8});
        }
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(pivotLocal, spread3Local, pivotLocal, rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Brcb(As<uint32_t>(spread2Local), As<uint32_t>(pivotLocal), CeilDiv(rows, 8), {1, 8});
        AscendC::PipeBarrier<PIPE_V>();
        for (int64_t step = part; step < tiles_ori_K; step += parts) {
            const int64_t col = step * tileCols;
            const int64_t cols = Min(tileCols, t.dim_ori_K - col);
            if (tiles_ori_K - part > parts) {  // else the last pass has left it here
                ub.Flip(xLocal, xSpare);
                for (int64_t strip3 = 0; strip3 < CeilDiv(cols, 16); ++strip3) {
                    Load(xLocal[16 * strip3], xGm, {col + 16 * row + size1 * (col / 16) + 256 * strip3 * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip3, 16), rows, 16, tileCols});
                }
                Await<AscendC::HardEvent::V_MTE2>();
                Await<AscendC::HardEvent::MTE2_V>();
                AscendC::Cast(x_f32Local, xLocal, AscendC::RoundMode::CAST_NONE, rows * tileCols);
            }
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kSub>(work5Local, x_f32Local, spreadLocal, scratchLocal, rows, tileCols);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Exp(work5Local, work5Local, rows * tileCols);  // weights
            AscendC::PipeBarrier<PIPE_V>();
            RowwiseInEighths<Op::kMul>(work5Local, work5Local, spread2Local, scratchLocal, rows, tileCols);
            ub.Flip(yLocal, ySpare);
            AscendC::PipeBarrier<PIPE_V>();
            AscendC::Cast(yLocal, work5Local, AscendC::RoundMode::CAST_RINT, rows * tileCols);  // y
            Await<AscendC::HardEvent::MTE3_V>();
            Await<AscendC::HardEvent::V_MTE3>();
            Store(yLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16), cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
        }
    }
    const int64_t mostTurns = CeilDiv(tiles_ori_M, teams);
    if (parts > 1) {
        for (int64_t idle = 0; idle < 2 * mostTurns - 2 * Max(endJob - firstJob, 0); ++idle) {
            MeetOtherCores();  // for the cores that have a turn more
        }
    }
}

// Writes whole. Its schedule: order #i1 #K; rows #i1; columns #K.
__aicore__ inline void Stage1(const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto wholeLocal = ub.Take<half>(tileCols * tileRows);

    const int64_t size1 = 16 * CeilDiv(t.dim_K, 16) * t.dim_ori_M;
    const int64_t tiles_i1 = FloorDiv(tileRows + t.dim_M - t.dim_ori_M - 1, tileRows);
    const int64_t tiles_K = CeilDiv(t.dim_K, tileCols);
    const int64_t jobs = tiles_K * tiles_i1;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    AscendC::Duplicate(wholeLocal, static_cast<half>(0.0f), tileCols * tileRows);  // whole
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_K);
        const int64_t rows = Min(tileRows, t.dim_M - row - t.dim_ori_M);
        const int64_t col = tileCols * (job % tiles_K);
        const int64_t cols = Min(tileCols, t.dim_K - col);
        Store(wholeLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16) + size1, cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
    }
}

// Writes whole. Its schedule: order #ori_M #i2; rows #ori_M; columns #i2.
__aicore__ inline void Stage2(const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto wholeLocal = ub.Take<half>(tileCols * tileRows);

    const int64_t tiles_ori_M = CeilDiv(t.dim_ori_M, tileRows);
    const int64_t tiles_i2 = FloorDiv(tileCols + t.dim_K - t.dim_ori_K - 1, tileCols);
    const int64_t jobs = tiles_i2 * tiles_ori_M;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    AscendC::Duplicate(wholeLocal, static_cast<half>(0.0f), tileCols * tileRows);  // whole
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_i2);
        const int64_t rows = Min(tileRows, t.dim_ori_M - row);
        const int64_t col = tileCols * (job % tiles_i2);
        const int64_t cols = Min(tileCols, t.dim_K - col - t.dim_ori_K);
        Store(wholeLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16) + t.dim_ori_K, cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
    }
}

// Writes whole. Its schedule: order #i10; columns #i10.
__aicore__ inline void Stage3(const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileCols = tiles.size[0], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto wholeLocal = ub.Take<half>(tileCols);

    const int64_t size1 = 256 * CeilDiv(t.dim_K, 16) * CeilDiv(t.dim_M, 16) - 16 * CeilDiv(t.dim_K, 16) * t.dim_M - 1;
    const int64_t size2 = 256 * CeilDiv(t.dim_K, 16) * CeilDiv(t.dim_M, 16) - 16 * CeilDiv(t.dim_K, 16) * t.dim_M;
    const int64_t size3 = 16 * CeilDiv(t.dim_K, 16) * t.dim_M;
    const int64_t tiles_i10 = (size1 + tileCols) / tileCols;
    const int64_t firstJob = core * tiles_i10 / teams;
    const int64_t endJob = Min((core * tiles_i10 + tiles_i10) / teams, tiles_i10);
    AscendC::Duplicate(wholeLocal, static_cast<half>(0.0f), tileCols);  // whole
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t col = job * tileCols;
        const int64_t cols = Min(tileCols, size2 - col);
        Store(wholeLocal, wholeGm, {col + size3, cols});
    }
}

// Writes whole. Its schedule: order #M #i6; rows #M; columns #i6.
__aicore__ inline void Stage4(const GlobalData& wholeGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto wholeLocal = ub.Take<half>(tileCols * tileRows);

    const int64_t size1 = 16 * CeilDiv(t.dim_K, 16) - t.dim_K - 1;
    const int64_t size2 = 16 * CeilDiv(t.dim_K, 16) - t.dim_K;
    const int64_t tiles_M = CeilDiv(t.dim_M, tileRows);
    const int64_t tiles_i6 = (size1 + tileCols) / tileCols;
    const int64_t jobs = tiles_M * tiles_i6;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    AscendC::Duplicate(wholeLocal, static_cast<half>(0.0f), tileCols * tileRows);  // whole
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_i6);
        const int64_t rows = Min(tileRows, t.dim_M - row);
        const int64_t col = tileCols * (job % tiles_i6);
        const int64_t cols = Min(tileCols, size2 - col);
        Store(wholeLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16) + t.dim_K, cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});
    }
}

// Writes y. Its schedule: order #i3 #i4; rows #i3; columns #i4.
__aicore__ inline void Stage5(const GlobalData& wholeGm, const GlobalData& yGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileRows = tiles.size[0], tileCols = tiles.size[1], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto wholeLocal = ub.Take<half>(tileCols * tileRows), wholeSpare = ub.Twin(wholeLocal);

    const int64_t size1 = 16 * CeilDiv(t.dim_M, 16) - 1;
    const int64_t size2 = 16 * CeilDiv(t.dim_K, 16) - 1;
    const int64_t size3 = 256 * CeilDiv(t.dim_M, 16) - 16;
    const int64_t tiles_i3 = (size1 + tileRows) / tileRows;
    const int64_t tiles_i4 = (size2 + tileCols) / tileCols;
    const int64_t jobs = tiles_i3 * tiles_i4;
    const int64_t firstJob = core * jobs / teams;
    const int64_t endJob = Min((core * jobs + jobs) / teams, jobs);
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t row = tileRows * (job / tiles_i4);
        const int64_t rows = Min(tileRows, 16 * CeilDiv(t.dim_M, 16) - row);
        const int64_t col = tileCols * (job % tiles_i4);
        const int64_t cols = Min(tileCols, 16 * CeilDiv(t.dim_K, 16) - col);
        ub.Flip(wholeLocal, wholeSpare);
        Load(wholeLocal, wholeGm, {col + 16 * row * CeilDiv(t.dim_K, 16), cols, rows, 16 * CeilDiv(t.dim_K, 16), tileCols});  // y
        Await<AscendC::HardEvent::MTE3_MTE2>();
        Await<AscendC::HardEvent::MTE2_MTE3>();
        for (int64_t strip = 0; strip < CeilDiv(cols, 16); ++strip) {
            Store(wholeLocal[16 * strip], yGm, {col + 16 * row + size3 * (col / 16) + 256 * strip * CeilDiv(t.dim_M, 16), Min(cols - 16 * strip, 16), rows, 16, tileCols});
        }
    }
}

// Writes max. Its schedule: order #i11; columns #i11.
__aicore__ inline void Stage6(const GlobalData& maxGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileCols = tiles.size[0], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto maxLocal = ub.Take<float>(tileCols);

    const int64_t size1 = 8 * t.dim_M - 8 * t.dim_ori_M - 1;
    const int64_t tiles_i11 = (size1 + tileCols) / tileCols;
    const int64_t firstJob = core * tiles_i11 / teams;
    const int64_t endJob = Min((core * tiles_i11 + tiles_i11) / teams, tiles_i11);
    AscendC::Duplicate(maxLocal, 0.0f, tileCols);  // max
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t col = job * tileCols;
        const int64_t cols = Min(tileCols, 8 * t.dim_M - col - 8 * t.dim_ori_M);
        Store(maxLocal, maxGm, {col + 8 * t.dim_ori_M, cols});
    }
}

// Writes sum. Its schedule: order #i11; columns #i11.
__aicore__ inline void Stage7(const GlobalData& sumGm, AscendC::TPipe& pipe, const Tiles& tiles, const Tiling& t)
{
    const int64_t tileCols = tiles.size[0], teams = tiles.teams, core = AscendC::GetBlockIdx();
    Buffers ub(pipe, tiles);
    auto sumLocal = ub.Take<float>(tileCols);

    const int64_t size1 = 8 * t.dim_M - 8 * t.dim_ori_M - 1;
    const int64_t tiles_i11 = (size1 + tileCols) / tileCols;
    const int64_t firstJob = core * tiles_i11 / teams;
    const int64_t endJob = Min((core * tiles_i11 + tiles_i11) / teams, tiles_i11);
    AscendC::Duplicate(sumLocal, 0.0f, tileCols);  // sum
    Await<AscendC::HardEvent::V_MTE3>();
    for (int64_t job = firstJob; job < endJob; ++job) {
        const int64_t col = job * tileCols;
        const int64_t cols = Min(tileCols, 8 * t.dim_M - col - 8 * t.dim_ori_M);
        Store(sumLocal, sumGm, {col + 8 * t.dim_ori_M, cols});
    }
}

__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR yAddress, GM_ADDR maxAddress, GM_ADDR sumAddress, GM_ADDR workspace, const Tiling& t)
{
    const GlobalData xGm = Streamed(xAddress, 512 * CeilDiv(t.dim_K, 16) * CeilDiv(t.dim_M, 16), t.stages[0]);
    const GlobalData yGm = Global(yAddress, 512 * CeilDiv(t.dim_K, 16) * CeilDiv(t.dim_M, 16));
    const GlobalData maxGm = Global(maxAddress, 32 * t.dim_M);
    const GlobalData sumGm = Global(sumAddress, 32 * t.dim_M);
    const GlobalData wholeGm = Global(workspace + t.workspaceAt[0], t.workspaceAt[1] - t.workspaceAt[0]);
    const GlobalData exchange = Global(workspace + t.workspaceAt[1], t.workspaceAt[2] - t.workspaceAt[1]);
    AscendC::TPipe pipe;
    const int64_t coresIn0 = t.stages[0].teams * t.stages[0].parts;
    const int64_t coresIn1 = t.stages[1].teams * t.stages[1].parts;
    const int64_t coresIn2 = t.stages[2].teams * t.stages[2].parts;
    const int64_t coresIn3 = t.stages[3].teams * t.stages[3].parts;
    const int64_t coresIn4 = t.stages[4].teams * t.stages[4].parts;
    const int64_t coresIn5 = t.stages[5].teams * t.stages[5].parts;
    const int64_t coresIn6 = t.stages[6].teams * t.stages[6].parts;
    const int64_t coresIn7 = t.stages[7].teams * t.stages[7].parts;

    if (coresIn0 > 1 || AscendC::GetBlockIdx() == 0) {
        if (t.stages[0].routine == 0) {
            Stage0A(xGm, wholeGm, maxGm, sumGm, pipe, t.stages[0], t);
        } else if (t.stages[0].routine == 1) {
            Stage0B(xGm, exchange, maxGm, sumGm, wholeGm, pipe, t.stages[0], t);
        } else if (t.stages[0].routine == 2) {
            Stage0C(xGm, exchange, maxGm, sumGm, wholeGm, pipe, t.stages[0], t);
        }
        EndStage(pipe);
    }
    if (coresIn1 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage1(wholeGm, pipe, t.stages[1], t);
        EndStage(pipe);
    }
    if (coresIn2 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage2(wholeGm, pipe, t.stages[2], t);
        EndStage(pipe);
    }
    if (coresIn3 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage3(wholeGm, pipe, t.stages[3], t);
        EndStage(pipe);
    }
    if (coresIn4 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage4(wholeGm, pipe, t.stages[4], t);
        EndStage(pipe);
    }
    if (coresIn0 + coresIn1 + coresIn2 + coresIn3 + coresIn4 + coresIn5 + coresIn6 + coresIn7 > 8) {  // else one core does all
        MeetOtherCores();
    }
    if (coresIn5 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage5(wholeGm, yGm, pipe, t.stages[5], t);
        EndStage(pipe);
    }
    if (coresIn6 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage6(maxGm, pipe, t.stages[6], t);
        EndStage(pipe);
    }
    if (coresIn7 > 1 || AscendC::GetBlockIdx() == 0) {
        Stage7(sumGm, pipe, t.stages[7], t);
    }
}

}  // namespace opdsl::softmax_custom::variant_f16_f32_NZ
