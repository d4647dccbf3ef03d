// Sin, Cos and Tan of any angle. The vendor's take only those below 65504, so the scalar unit redoes the others.
#ifndef OPDSL_CIRCULAR_H
#define OPDSL_CIRCULAR_H

#include "opdsl_row_ops.h"

namespace opdsl {

class Circular {
public:
    enum Curve { kSin, kCos, kTan };

    __aicore__ inline Circular(const RowTile& tile, const LocalData& scratch) : tile_(tile), scratch_(scratch) {}

    // Of the first `cols` elements in each of `rows` rows, which are the tile's pitch apart.
    template <Curve curve>
    __aicore__ inline void Apply(const Floats& dst, const Floats& src, int32_t rows, int32_t cols) const
    {
        if (cols == 0) {
            return;
        }
        const int32_t count = (rows - 1) * tile_.pitch + cols;
        if constexpr (curve == kSin) {
            AscendC::Sin(dst, src, scratch_, count);
        } else if constexpr (curve == kCos) {
            AscendC::Cos(dst, src, scratch_, count);
        } else {
            AscendC::Tan(dst, src, scratch_, count);
        }
        AscendC::PipeBarrier<PIPE_V>();
        if (LargestMagnitude(src, count, rows > 1 && cols < tile_.pitch, cols) < 65504.0f) {
            return;
        }
        for (int32_t row = 0; row < rows; ++row) {
            for (int32_t at = row * tile_.pitch; at < row * tile_.pitch + cols; ++at) {
                const uint32_t bits = As<uint32_t>(src).GetValue(at);
                if ((bits & 0x7FFFFFFF) >= kBitsOf65504) {
                    dst.SetValue(at, OfFarAngle(curve, bits));
                }
            }
        }
        Await<AscendC::HardEvent::S_V>();
    }

private:
    static constexpr uint32_t kBitsOf65504 = 0x477FE000;

    __aicore__ inline float LargestMagnitude(const Floats& src, int32_t count, bool hasGaps, int32_t cols) const
    {
        const Floats sizes = As<float>(scratch_);
        if (hasGaps) {
            RowOps(tile_, scratch_).WithoutGaps(sizes, src, cols);
        }
        AscendC::Abs(sizes, hasGaps ? sizes : src, count);
        AscendC::PipeBarrier<PIPE_V>();
        AscendC::ReduceMax(sizes, sizes, sizes, count);
        return ScalarOf(sizes);
    }

    // An angle's fraction of a whole turn, in units of 2^-64. Its exponent says which bits of 1 / (2 pi) matter.
    __aicore__ static inline uint64_t Turns(uint32_t bits)
    {
        const uint64_t perRadian[] = {0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
        const uint64_t significand = (bits & 0x7FFFFF) | 0x800000;
        const uint32_t first = (bits >> 23 & 0xFF) - 150 + 32;
        uint64_t parts[3];
        for (uint32_t i = 0; i < 3; ++i) {
            const uint64_t pair = perRadian[first / 32 + i] << 32 | perRadian[first / 32 + i + 1];
            parts[i] = significand * (pair << first % 32 >> 32);
        }
        const uint64_t turns = (parts[0] << 32) + parts[1] + (parts[2] >> 32);
        return bits >> 31 ? 0 - turns : turns;
    }

    __aicore__ static inline float OfFarAngle(Curve curve, uint32_t bits)
    {
        if ((bits >> 23 & 0xFF) == 0xFF) {
            return NotANumber();
        }
        const uint64_t turns = Turns(bits), quarters = (turns + (1ULL << 61)) >> 62;
        const float x = static_cast<float>(static_cast<int64_t>(turns - (quarters << 62))) * 3.40612158e-19f, z = x * x;
        // Taylor's series, within an eighth of a turn of 0.
        const float sine = x - x * z * (1.0f / 6 - z * (1.0f / 120 - z * (1.0f / 5040 - z / 362880)));
        const float cosine = 1 - z * (0.5f - z * (1.0f / 24 - z * (1.0f / 720 - z * (1.0f / 40320 - z / 3628800))));
        const float around[] = {sine, cosine, -sine, -cosine, sine};
        return curve == kSin ? around[quarters] : curve == kCos ? around[quarters + 1] : around[quarters] / around[quarters + 1];
    }

    const RowTile& tile_;
    const LocalData scratch_;
};

}  // namespace opdsl

#endif
