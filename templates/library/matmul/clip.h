// Limits an f16 result in global memory to its finite range. The chip's saturation would make 0 of a
// NaN, which `clip` keeps. Rounding preserves order, so it makes no difference that it came first.
#ifndef OPDSL_CLIP_H
#define OPDSL_CLIP_H

#include "kernel_operator.h"
#include "opdsl_matrix_copies.h"

namespace opdsl {
namespace library {

// `sharers` cores are given the same patches, and take their tiles in turn.
class Clipper {
public:
    __aicore__ inline Clipper(AscendC::TPipe& pipe, GM_ADDR address, const Matrix& matrix, int64_t tileBytes, int64_t sharers)
        : tileBytes_(tileBytes), sharers_(sharers), turn_(AscendC::GetBlockIdx())
    {
        result_.Init(address, matrix);
        pipe.InitBuffer(loaded_, 2, tileBytes);
        pipe.InitBuffer(clipped_, 2, tileBytes);
    }

    // `item` counts the matrices of a batch.
    __aicore__ inline void Clip(int64_t item, const Patch& patch)
    {
        const Matrix& matrix = result_.Shape();
        Runs area = matrix.RunsOf(patch);
        area.offset += item * matrix.Items() * sizeof(half);
        if (matrix.layout == Layout::kND) {
            area.length = patch.columns * sizeof(half);  // the rest of a block may be another core's
        }
        const int64_t pitch = Min(RoundUp(area.length, kBlockBytes), tileBytes_);
        const int64_t together = tileBytes_ / pitch;
        for (int64_t run = 0; run < area.count; run += together) {
            for (int64_t start = 0; start < area.length; start += pitch) {
                const int64_t length = Min(pitch, area.length - start);
                if (turn_++ % sharers_ == 0) {
                    ClipTile({area.offset + run * area.stride + start, Min(together, area.count - run), length,
                              area.stride, RoundUp(length, kBlockBytes)});
                }
            }
        }
    }

private:
    __aicore__ inline void ClipTile(const Runs& tile)
    {
        constexpr float kLargest = 65504;
        const int32_t count = tile.count * tile.pitch / sizeof(half);
        AscendC::LocalTensor<half> source = loaded_.AllocTensor<half>();
        result_.Copy<true>(source.ReinterpretCast<uint8_t>(), tile);
        loaded_.EnQue(source);

        source = loaded_.DeQue<half>();
        AscendC::LocalTensor<half> target = clipped_.AllocTensor<half>();
        AscendC::Maxs(target, source, static_cast<half>(-kLargest), count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::Mins(target, target, static_cast<half>(kLargest), count);
        clipped_.EnQue(target);
        loaded_.FreeTensor(source);

        target = clipped_.DeQue<half>();
        result_.Copy<false>(target.ReinterpretCast<uint8_t>(), tile);
        clipped_.FreeTensor(target);
    }

    GlobalMatrix result_;
    AscendC::TQue<AscendC::TPosition::VECIN, 1> loaded_;
    AscendC::TQue<AscendC::TPosition::VECOUT, 1> clipped_;
    const int64_t tileBytes_;
    const int64_t sharers_;
    int64_t turn_;
};

}  // namespace library
}  // namespace opdsl

#endif
