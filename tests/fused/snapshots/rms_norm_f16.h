// The kernel of `rms_norm`, for T = f16.
#ifndef RMS_NORM_CUSTOM_VARIANT_F16_H
#define RMS_NORM_CUSTOM_VARIANT_F16_H

#include "opdsl_row_ops.h"

#include "rms_norm_custom_tiles.h"

namespace opdsl {
namespace rms_norm_custom {
namespace variant_f16 {

// What each tile loads.
struct Inputs : Shelf {
    __aicore__ inline Inputs(const LocalData& buffer, const Capacity& capacity) : Shelf(buffer, capacity)
    {
        xLocal = As<half>(TakeTile(16));
    }

    AscendC::LocalTensor<half> xLocal;
};

// What several tiles share, and so is loaded only when it changes.
struct Held : Shelf {
    __aicore__ inline Held(const LocalData& buffer, const Capacity& capacity) : Shelf(buffer, capacity)
    {
        gammaLocal = As<half>(TakeColumns(16));
    }

    AscendC::LocalTensor<half> gammaLocal;
};

// What each tile stores.
struct Outputs : Shelf {
    __aicore__ inline Outputs(const LocalData& buffer, const Capacity& capacity) : Shelf(buffer, capacity)
    {
        yLocal = As<half>(TakeTile(16));
    }

    AscendC::LocalTensor<half> yLocal;
};

// The intermediates. Values that are never needed together share a part.
struct Work : Shelf {
    __aicore__ inline Work(const LocalData& buffer, const Capacity& capacity) : Shelf(buffer, capacity)
    {
        columns0 = TakeColumns(32);
        tile0 = TakeTile(32);
        tile1 = TakeTile(32);
        rows0 = TakeRows(32);
        rows1 = TakeRows(32);
    }

    LocalData columns0;
    LocalData tile0;
    LocalData tile1;
    LocalData rows0;
    LocalData rows1;
};

class Kernel {
public:
    __aicore__ inline explicit Kernel(const Tiling& tiling) : t(tiling), walk(WalkOf(tiling)), capacity(walk) {}

    __aicore__ inline void Init(AscendC::TPipe& pipe, GM_ADDR xAddress, GM_ADDR gammaAddress, GM_ADDR yAddress)
    {
        xGm.SetGlobalBuffer(xAddress, 2 * t.dim_K * t.dim_M);
        gammaGm.SetGlobalBuffer(gammaAddress, 2 * t.dim_K);
        yGm.SetGlobalBuffer(yAddress, 2 * t.dim_K * t.dim_M);
        pipe.InitBuffer(inQueue, walk.split.buffers, InputsBytes(capacity));
        pipe.InitBuffer(heldQueue, 1, HeldBytes(capacity));
        pipe.InitBuffer(outQueue, walk.split.buffers, OutputsBytes(capacity));
        pipe.InitBuffer(workBuffer, WorkBytes(capacity));
        pipe.InitBuffer(scratch, ScratchBytes(capacity));
    }

    __aicore__ inline void Process()
    {
        const int64_t core = AscendC::GetBlockIdx();
        const int64_t end = Share(walk.Jobs(), t.cores, core + 1);
        for (int64_t job = Share(walk.Jobs(), t.cores, core); job < end; ++job) {
            for (int64_t step = 0; step < walk.Steps(); ++step) {
                const RowTile tile = walk.At(job, step);
                CopyIn(tile);
                Hold(tile);
                Step(tile);
                CopyOut(tile);
            }
        }
        if (isHolding) {
            heldQueue.FreeTensor(heldBuffer);
        }
    }

private:
    // A row that does not fit one tile takes 2 passes. Each but the last stops at its reductions,
    // whose results stay in the work buffer.
    __aicore__ inline void Compute(const RowTile& tile, const Inputs& in, const Held& held, const Outputs& out, const Work& work)
    {
        const float epsilonAttr = t.attr_epsilon;
        const RowOps rows(tile, scratch.Get<uint8_t>());
        const auto gamma_f32Local = As<float>(work.columns0);
        const auto totalLocal = As<float>(work.rows0);
        const auto mean_squareLocal = As<float>(work.rows1);
        const auto temp_2Local = As<float>(work.rows1);
        const auto wideLocal = As<float>(work.tile0);
        const auto normalisedLocal = As<float>(work.tile0);
        const auto scaledLocal = As<float>(work.tile0);
        const auto tempLocal = As<float>(work.tile1);

        // wide = f32(x)
        AscendC::Cast(wideLocal, in.xLocal, AscendC::RoundMode::CAST_NONE, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        if (tile.InPass(0)) {
            // total = sum(wide * wide), for each row
            AscendC::Mul(tempLocal, wideLocal, wideLocal, tile.size);
            AscendC::PipeBarrier<PIPE_V>();
            rows.ReduceSum(totalLocal, tempLocal, t.dim_K);
            if (!tile.whole) {
                return;
            }
        }

        // mean_square = total / K, for each row
        AscendC::Duplicate(mean_squareLocal, static_cast<float>(t.dim_K), tile.rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(mean_squareLocal, totalLocal, mean_squareLocal, tile.rows);
        AscendC::PipeBarrier<PIPE_V>();

        // normalised = wide / sqrt(mean_square + epsilon)
        AscendC::Adds(temp_2Local, mean_squareLocal, epsilonAttr, tile.rows);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Sqrt(temp_2Local, temp_2Local, tile.rows);
        AscendC::PipeBarrier<PIPE_V>();
        rows.Div(normalisedLocal, rows.Each(wideLocal), rows.PerRow(temp_2Local));

        // scaled = normalised * gamma_f32
        rows.Mul(scaledLocal, rows.Each(normalisedLocal), rows.PerColumn(gamma_f32Local));

        // y = f16(scaled)
        AscendC::Cast(out.yLocal, scaledLocal, AscendC::RoundMode::CAST_RINT, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
    }

    // The steps that depend on held values alone.
    __aicore__ inline void Prepare(const RowTile& tile, const Held& held, const Work& work)
    {
        const auto gamma_f32Local = As<float>(work.columns0);

        // gamma_f32 = f32(gamma), for each column
        AscendC::Cast(gamma_f32Local, held.gammaLocal, AscendC::RoundMode::CAST_NONE, tile.pitch);
        AscendC::PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void CopyIn(const RowTile& tile)
    {
        const Inputs in(inQueue.AllocTensor<uint8_t>(), capacity);
        Load(in.xLocal, xGm, xWindow(t, tile));
        inQueue.EnQue(in.buffer);
    }

    __aicore__ inline void Hold(const RowTile& tile)
    {
        if (isHolding && !tile.Reaches(1)) {
            return;
        }
        if (isHolding) {
            if (gammaWindow(t, tile).offset == gammaWindow(t, heldFor).offset) {
                return;
            }
            heldQueue.FreeTensor(heldBuffer);
        }
        const Held fresh(heldQueue.AllocTensor<uint8_t>(), capacity);
        Load(fresh.gammaLocal, gammaGm, gammaWindow(t, tile));
        heldQueue.EnQue(fresh.buffer);
        heldBuffer = heldQueue.DeQue<uint8_t>();
        heldFor = tile;
        isHolding = true;
        Prepare(tile, Held(heldBuffer, capacity), Work(workBuffer.Get<uint8_t>(), capacity));
    }

    __aicore__ inline void Step(const RowTile& tile)
    {
        Inputs in(inQueue.DeQue<uint8_t>(), capacity);
        const Held held(heldBuffer, capacity);
        const Outputs out(outQueue.AllocTensor<uint8_t>(), capacity);
        const Work work(workBuffer.Get<uint8_t>(), capacity);
        Compute(tile, in, held, out, work);
        outQueue.EnQue(out.buffer);
        inQueue.FreeTensor(in.buffer);
    }

    __aicore__ inline void CopyOut(const RowTile& tile)
    {
        Outputs out(outQueue.DeQue<uint8_t>(), capacity);
        if (tile.InPass(1)) {
            Store(out.yLocal, yGm, yWindow(t, tile));
        }
        outQueue.FreeTensor(out.buffer);
    }

    const Tiling& t;
    const RowWalk walk;
    const Capacity capacity;
    GlobalData xGm, gammaGm, yGm;
    AscendC::TQue<AscendC::TPosition::VECIN, 1> inQueue;
    AscendC::TQue<AscendC::TPosition::VECOUT, 1> outQueue;
    AscendC::TBuf<AscendC::TPosition::VECCALC> workBuffer;
    AscendC::TBuf<AscendC::TPosition::VECCALC> scratch;
    AscendC::TQue<AscendC::TPosition::VECIN, 1> heldQueue;
    LocalData heldBuffer;
    RowTile heldFor;
    bool isHolding = false;
};

__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR gammaAddress, GM_ADDR yAddress, const Tiling& t)
{
    AscendC::TPipe pipe;
    Kernel kernel(t);
    kernel.Init(pipe, xAddress, gammaAddress, yAddress);
    kernel.Process();
}

}  // namespace variant_f16
}  // namespace rms_norm_custom
}  // namespace opdsl

#endif
