// The kernel of `swi_glu`, for T = f16.
#ifndef SWI_GLU_CUSTOM_VARIANT_F16_H
#define SWI_GLU_CUSTOM_VARIANT_F16_H

#include "opdsl_row_ops.h"

#include "swi_glu_custom_tiles.h"

namespace opdsl {
namespace swi_glu_custom {
namespace variant_f16 {

// What each tile loads.
struct Inputs : Shelf {
    __aicore__ inline Inputs(const LocalData& buffer, const Capacity& capacity) : Shelf(buffer, capacity)
    {
        xLocal = As<half>(TakeTile(16));
        x_2Local = As<half>(TakeTile(16));
    }

    AscendC::LocalTensor<half> xLocal;
    AscendC::LocalTensor<half> x_2Local;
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
        tile0 = TakeTile(32);
        tile1 = TakeTile(32);
        tile2 = TakeTile(1);
        tile3 = TakeTile(32);
    }

    LocalData tile0;
    LocalData tile1;
    LocalData tile2;
    LocalData tile3;
};

class Kernel {
public:
    __aicore__ inline explicit Kernel(const Tiling& tiling) : t(tiling), walk(WalkOf(tiling)), capacity(walk) {}

    __aicore__ inline void Init(AscendC::TPipe& pipe, GM_ADDR xAddress, GM_ADDR yAddress)
    {
        xGm.SetGlobalBuffer(xAddress, 2 * t.dim_K * t.dim_M);
        yGm.SetGlobalBuffer(yAddress, 2 * FloorDiv(t.dim_K, 2) * t.dim_M);
        pipe.InitBuffer(inQueue, walk.split.buffers, InputsBytes(capacity));
        pipe.InitBuffer(outQueue, walk.split.buffers, OutputsBytes(capacity));
        pipe.InitBuffer(workBuffer, WorkBytes(capacity));
    }

    __aicore__ inline void Process()
    {
        const int64_t core = AscendC::GetBlockIdx();
        const int64_t end = Share(walk.Jobs(), t.cores, core + 1);
        for (int64_t job = Share(walk.Jobs(), t.cores, core); job < end; ++job) {
            for (int64_t step = 0; step < walk.Steps(); ++step) {
                const RowTile tile = walk.At(job, step);
                CopyIn(tile);
                Step(tile);
                CopyOut(tile);
            }
        }
    }

private:
    __aicore__ inline void Compute(const RowTile& tile, const Inputs& in, const Outputs& out, const Work& work)
    {
        const auto gateLocal = As<float>(work.tile0);
        const auto siluLocal = As<float>(work.tile0);
        const auto temp_2Local = As<float>(work.tile0);
        const auto decayLocal = As<float>(work.tile1);
        const auto tempLocal = As<float>(work.tile1);
        const auto upLocal = As<float>(work.tile1);
        const auto maskLocal = As<uint8_t>(work.tile2);
        const auto sigmoidLocal = As<float>(work.tile3);

        // gate = f32(x)
        AscendC::Cast(gateLocal, in.xLocal, AscendC::RoundMode::CAST_NONE, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        // decay = exp(abs(gate) * -1)
        AscendC::Abs(decayLocal, gateLocal, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Muls(decayLocal, decayLocal, -1.0f, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Exp(decayLocal, decayLocal, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        // sigmoid = where(gate < 0, decay, 1) / (decay + 1)
        AscendC::CompareScalar(maskLocal, gateLocal, 0.0f, AscendC::CMPMODE::LT, Compared(tile.size));
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Select(sigmoidLocal, maskLocal, decayLocal, 1.0f, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Adds(tempLocal, decayLocal, 1.0f, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Div(sigmoidLocal, sigmoidLocal, tempLocal, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        // silu = gate * sigmoid
        AscendC::Mul(siluLocal, gateLocal, sigmoidLocal, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        // up = f32(x_2)
        AscendC::Cast(upLocal, in.x_2Local, AscendC::RoundMode::CAST_NONE, tile.size);
        AscendC::PipeBarrier<PIPE_V>();

        // y = f16(silu * up)
        AscendC::Mul(temp_2Local, siluLocal, upLocal, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Cast(out.yLocal, temp_2Local, AscendC::RoundMode::CAST_RINT, tile.size);
        AscendC::PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void CopyIn(const RowTile& tile)
    {
        const Inputs in(inQueue.AllocTensor<uint8_t>(), capacity);
        Load(in.xLocal, xGm, xWindow(t, tile));
        Load(in.x_2Local, xGm, x_2Window(t, tile));
        inQueue.EnQue(in.buffer);
    }

    __aicore__ inline void Step(const RowTile& tile)
    {
        Inputs in(inQueue.DeQue<uint8_t>(), capacity);
        const Outputs out(outQueue.AllocTensor<uint8_t>(), capacity);
        const Work work(workBuffer.Get<uint8_t>(), capacity);
        Compute(tile, in, out, work);
        outQueue.EnQue(out.buffer);
        inQueue.FreeTensor(in.buffer);
    }

    __aicore__ inline void CopyOut(const RowTile& tile)
    {
        Outputs out(outQueue.DeQue<uint8_t>(), capacity);
        Store(out.yLocal, yGm, yWindow(t, tile));
        outQueue.FreeTensor(out.buffer);
    }

    const Tiling& t;
    const RowWalk walk;
    const Capacity capacity;
    GlobalData xGm, yGm;
    AscendC::TQue<AscendC::TPosition::VECIN, 1> inQueue;
    AscendC::TQue<AscendC::TPosition::VECOUT, 1> outQueue;
    AscendC::TBuf<AscendC::TPosition::VECCALC> workBuffer;
};

__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR yAddress, const Tiling& t)
{
    AscendC::TPipe pipe;
    Kernel kernel(t);
    kernel.Init(pipe, xAddress, yAddress);
    kernel.Process();
}

}  // namespace variant_f16
}  // namespace swi_glu_custom
}  // namespace opdsl

#endif
