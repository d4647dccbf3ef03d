// The kernel of `softmax`, for T = f16, Stat = f32, layout = NZ.
// It calls SoftMax.
// It rounds ties to f16 away from zero.
// A row must fit the unified buffer.
#ifndef SOFTMAX_CUSTOM_VARIANT_F16_F32_NZ_H
#define SOFTMAX_CUSTOM_VARIANT_F16_F32_NZ_H

#include "opdsl_matrix_copies.h"

#include "softmax_custom_tiles.h"

namespace opdsl {
namespace softmax_custom {
namespace variant_f16_f32_NZ {

using AscendC::TPosition;
using library::Patch;

class Kernel {
public:
    __aicore__ inline explicit Kernel(const Tiling& tiling) : t(tiling) {}

    __aicore__ inline void Init(AscendC::TPipe& pipe, GM_ADDR xAddress, GM_ADDR yAddress, GM_ADDR maxAddress, GM_ADDR sumAddress)
    {
        xGm.Init(xAddress, xMatrix(t));
        yGm.Init(yAddress, yMatrix(t));
        maxGm.Init(maxAddress, maxMatrix(t));
        sumGm.Init(sumAddress, sumMatrix(t));
        pipe.InitBuffer(xQueue, 2, xGm.Shape().BufferBytes(t.tileRows, t.tileColumns));
        pipe.InitBuffer(yQueue, 2, yGm.Shape().BufferBytes(t.tileRows, t.tileColumns));
        pipe.InitBuffer(maxQueue, 2, maxGm.Shape().BufferBytes(t.tileRows, t.tileColumns));
        pipe.InitBuffer(sumQueue, 2, sumGm.Shape().BufferBytes(t.tileRows, t.tileColumns));
        pipe.InitBuffer(zeros, library::kZeroBytes);
        pipe.InitBuffer(tmp, t.tmpBytes);
    }

    __aicore__ inline void Process()
    {
        const int64_t first = AscendC::GetBlockIdx() * t.rowsPerCore;
        const int64_t end = Min(first + t.rowsPerCore, xGm.Shape().rows);
        for (int64_t row = first; row < end; row += t.tileRows) {
            const Patch tile = {row, Min(t.tileRows, end - row), 0, t.tileColumns};
            CopyIn(tile);
            Compute(tile);
            CopyOut(tile);
        }

        const AscendC::LocalTensor<uint8_t> cleared = library::MakeZeros(zeros);
        yGm.ClearPadding(cleared, t.cores);
        maxGm.ClearPadding(cleared, t.cores);
        sumGm.ClearPadding(cleared, t.cores);
    }

private:
    __aicore__ inline void CopyIn(const Patch& tile)
    {
        AscendC::LocalTensor<half> xLocal = xQueue.AllocTensor<half>();
        xGm.Load(xLocal, tile);
        xQueue.EnQue(xLocal);
    }

    __aicore__ inline void Compute(const Patch& tile)
    {
        AscendC::LocalTensor<half> xLocal = xQueue.DeQue<half>();
        AscendC::LocalTensor<half> yLocal = yQueue.AllocTensor<half>();
        AscendC::LocalTensor<float> maxLocal = maxQueue.AllocTensor<float>();
        AscendC::LocalTensor<float> sumLocal = sumQueue.AllocTensor<float>();

        // The host's tiling is for a whole tile. For a shorter one, the library works out its own.
        const uint32_t rows = tile.rows;
        const uint32_t pitch = xGm.Shape().Pitch(tile.columns);
        const AscendC::SoftMaxShapeInfo shape = {rows, pitch, rows, static_cast<uint32_t>(tile.columns)};
        AscendC::PipeBarrier<PIPE_V>();  // the call before may still be using the temporary space
        AscendC::SoftMax<half, false, false, /* isDataFormatNZ */ true>(
            yLocal, sumLocal, maxLocal, xLocal, tmp.Get<uint8_t>(), t.softmax, shape);
        yGm.ClearRowEnds(yLocal, tile);

        xQueue.FreeTensor(xLocal);
        yQueue.EnQue(yLocal);
        maxQueue.EnQue(maxLocal);
        sumQueue.EnQue(sumLocal);
    }

    __aicore__ inline void CopyOut(const Patch& tile)
    {
        AscendC::LocalTensor<half> yLocal = yQueue.DeQue<half>();
        yGm.Store(yLocal, tile);
        yQueue.FreeTensor(yLocal);
        AscendC::LocalTensor<float> maxLocal = maxQueue.DeQue<float>();
        maxGm.Store(maxLocal, tile);
        maxQueue.FreeTensor(maxLocal);
        AscendC::LocalTensor<float> sumLocal = sumQueue.DeQue<float>();
        sumGm.Store(sumLocal, tile);
        sumQueue.FreeTensor(sumLocal);
    }

    const Tiling& t;
    library::GlobalMatrix xGm, yGm, maxGm, sumGm;
    AscendC::TQue<TPosition::VECIN, 1> xQueue;
    AscendC::TQue<TPosition::VECOUT, 1> yQueue;
    AscendC::TQue<TPosition::VECOUT, 1> maxQueue;
    AscendC::TQue<TPosition::VECOUT, 1> sumQueue;
    AscendC::TBuf<TPosition::VECCALC> zeros;
    AscendC::TBuf<TPosition::VECCALC> tmp;
};

__aicore__ inline void Run(GM_ADDR xAddress, GM_ADDR yAddress, GM_ADDR maxAddress, GM_ADDR sumAddress, const Tiling& t)
{
    AscendC::TPipe pipe;
    Kernel kernel(t);
    kernel.Init(pipe, xAddress, yAddress, maxAddress, sumAddress);
    kernel.Process();
}

}  // namespace variant_f16_f32_NZ
}  // namespace softmax_custom
}  // namespace opdsl

#endif
