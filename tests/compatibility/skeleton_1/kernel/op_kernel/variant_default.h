// The kernel of `centre`.
// A skeleton: tiling and copies are complete, and Compute fails until you fill it in.
#ifndef CENTRE_CUSTOM_VARIANT_DEFAULT_H
#define CENTRE_CUSTOM_VARIANT_DEFAULT_H

#include "opdsl_copies.h"

#include "centre_custom_tiles.h"

namespace opdsl {
namespace centre_custom {
namespace variant_default {
namespace for_y {

class Kernel {
public:
    __aicore__ inline explicit Kernel(const Tiling& tiling)
        : t(tiling), schedule(Loops(tiling), tiling.tileSize[kStage]) {}

    __aicore__ inline void Init(AscendC::TPipe& pipe, GM_ADDR xAddress, GM_ADDR yAddress)
    {
        xGm.SetGlobalBuffer(xAddress);
        yGm.SetGlobalBuffer(yAddress);
        const Tile widest = schedule.Widest();
        pipe.InitBuffer(xQueue, 2, xBox(t, widest).BufferBytes());
        pipe.InitBuffer(yQueue, 2, yBox(t, widest).BufferBytes());
        pipe.InitBuffer(scratch, ScratchBytes(t, widest));
    }

    __aicore__ inline void Process()
    {
        for (int64_t job = AscendC::GetBlockIdx(); job < schedule.Jobs(); job += t.cores) {
            for (int64_t step = 0; step < schedule.Steps(); ++step) {
                const Tile tile = schedule.At(job, step);
                CopyIn(tile);
                Compute(tile);
                CopyOut(tile);
            }
        }
    }

private:
    __aicore__ inline void CopyIn(const Tile& tile)
    {
        LocalData xBytes = xQueue.AllocTensor<uint8_t>();
        Load(xBytes, xGm, xBox(t, tile));
        xQueue.EnQue(xBytes);
    }

    __aicore__ inline void Compute(const Tile& tile)
    {
        LocalData xBytes = xQueue.DeQue<uint8_t>();
        LocalData yBytes = yQueue.AllocTensor<uint8_t>();
        AscendC::LocalTensor<float> xLocal = xBytes.ReinterpretCast<float>();
        AscendC::LocalTensor<float> yLocal = yBytes.ReinterpretCast<float>();

        // TODO: compute this tile of y, in place of the Trap.
        //   %1: f32[1, K] = reduce(x, combine = max, axes = [0], acc = f32)
        //   y: f32[M, K] = x - %1
        //
        // Loops, each with its part in tile.span[]:
        //   along_K < K, parallel
        //   along_M < M, streamed
        // Tiles, with the axes of their files; xBox(t, tile) gives starts, counts and the row pitch:
        //   xLocal is x[along_M, along_K]
        //   yLocal is y[along_M, along_K]
        // Streamed loops come in several tiles if they must, the last loop fastest. Carry results between
        // tiles in `scratch`. An output is stored when yIsDue(tile) or its like.
        // Several tiles also mean 2 passes (tile.pass). Each completes the reductions whose operands the
        // earlier ones gave, and outputs are stored in the last.
        AscendC::PipeBarrier<PIPE_ALL>();
        const int64_t pitch = xBox(t, tile).Pitch() / sizeof(float);
        const AscendC::LocalTensor<float> tops = scratch.Get<float>();
        for (int64_t k = 0; k < tile.span[along_K].count; ++k) {
            float top = tile.pass == 0 && tile.span[along_M].start == 0 ? xLocal.GetValue(k) : tops.GetValue(k);
            for (int64_t m = 0; tile.pass == 0 && m < tile.span[along_M].count; ++m) {
                top = xLocal.GetValue(m * pitch + k) > top ? xLocal.GetValue(m * pitch + k) : top;
            }
            tops.SetValue(k, top);
            for (int64_t m = 0; yIsDue(tile) && m < tile.span[along_M].count; ++m) {
                yLocal.SetValue(m * pitch + k, xLocal.GetValue(m * pitch + k) - top);
            }
        }
        AscendC::PipeBarrier<PIPE_ALL>();

        yQueue.EnQue(yBytes);
        xQueue.FreeTensor(xBytes);
    }

    __aicore__ inline void CopyOut(const Tile& tile)
    {
        LocalData yBytes = yQueue.DeQue<uint8_t>();
        if (yIsDue(tile)) {
            Store(yBytes, yGm, yBox(t, tile));
        }
        yQueue.FreeTensor(yBytes);
    }

    const Tiling& t;
    const Schedule<kLoops> schedule;
    GlobalData xGm, yGm;
    AscendC::TQue<AscendC::TPosition::VECIN, 1> xQueue;
    AscendC::TQue<AscendC::TPosition::VECOUT, 1> yQueue;
    AscendC::TBuf<AscendC::TPosition::VECCALC> scratch;
};

}  // namespace for_y

__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR yAddress, const Tiling& t)
{
    AscendC::TPipe pipe;
    for_y::Kernel stage0(t);
    stage0.Init(pipe, xAddress, yAddress);
    stage0.Process();
}

}  // namespace variant_default
}  // namespace centre_custom
}  // namespace opdsl

#endif
