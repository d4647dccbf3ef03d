// This chip saturates every f16 result. Here is a cast that gives infinities and NaN, as the spec's does.
#pragma once

#include "kernel_operator.h"

namespace opdsl {

// 1 where a value is above the limit, and otherwise 0.
__aicore__ inline void IsAbove(
    const AscendC::LocalTensor<int32_t>& dst, const AscendC::LocalTensor<int32_t>& src, int32_t limit, int32_t count)
{
    AscendC::Maxs(dst, src, limit, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Mins(dst, dst, limit + 1, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Adds(dst, dst, -limit, count);
    AscendC::PipeBarrier<PIPE_V>();
}

// The chip's cast gives 65504, whose code is one below that of infinity, and for a NaN it gives 0.
// This overwrites `src`, and as many elements of `spare`.
__aicore__ inline void CastWithOverflow(const AscendC::LocalTensor<half>& dst, const AscendC::LocalTensor<float>& src,
                                        const AscendC::LocalTensor<float>& spare, int32_t count)
{
    constexpr int32_t kBelow65520 = 0x477FEFFF, kFloatInfinity = 0x7F800000, kHalfNan = 0x7E00;
    const AscendC::LocalTensor<int32_t> words = src.ReinterpretCast<int32_t>(), nans = spare.ReinterpretCast<int32_t>();
    const AscendC::LocalTensor<int16_t> codes = dst.ReinterpretCast<int16_t>(), raises = spare.ReinterpretCast<int16_t>();
    AscendC::Cast(dst, src, AscendC::RoundMode::CAST_NONE, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Abs(src, src, count);
    AscendC::PipeBarrier<PIPE_V>();
    IsAbove(nans, words, kFloatInfinity, count);
    IsAbove(words, words, kBelow65520, count);
    AscendC::Muls(nans, nans, kHalfNan - 1, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Add(words, words, nans, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Cast(raises, words, AscendC::RoundMode::CAST_NONE, count);
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::Add(codes, codes, raises, count);
}

}  // namespace opdsl
