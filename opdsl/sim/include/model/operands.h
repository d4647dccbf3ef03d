// How a vector call describes its operands, and which of their elements take part.
#pragma once

#include "model/tensors.h"

namespace AscendC {

struct UnaryRepeatParams {
    UnaryRepeatParams() {}
    UnaryRepeatParams(uint16_t dstBlk, uint16_t srcBlk, uint8_t dstRep, uint8_t srcRep)
        : dstBlkStride(dstBlk), srcBlkStride(srcBlk), dstRepStride(dstRep), srcRepStride(srcRep) {}

    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
    BinaryRepeatParams() {}
    BinaryRepeatParams(uint8_t dstBlk, uint8_t src0Blk, uint8_t src1Blk, uint8_t dstRep, uint8_t src0Rep, uint8_t src1Rep)
        : dstBlkStride(dstBlk), src0BlkStride(src0Blk), src1BlkStride(src1Blk),
          dstRepStride(dstRep), src0RepStride(src0Rep), src1RepStride(src1Rep) {}

    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
    uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};

namespace Model {

// Takes the place of the two overloads of each call: a count of lanes, or a bit for each.
struct Mask {
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
    Mask(T count) : count(count) {}
    Mask(const uint64_t* bits) : bits(bits) {}

    int64_t count = 0;
    const uint64_t* bits = nullptr;
};

// The first `mask.count` elements, or else the lanes of a mask in each of some repeats. The count of
// repeats is wider than the vendor's `uint8_t`, so that one which would wrap is seen.
struct Extent {
    static Extent First(int64_t count, bool setsMask = true) { return {count, 0, setsMask, true}; }

    Mask mask;
    int64_t repeats;
    bool setsMask;
    bool isCount = false;
    bool countsEachRepeat = false;  // in counter mode, as Copy and GatherMask do
};

// A tensor with its strides in blocks, or a scalar.
struct Operand {
    Operand() = default;
    Operand(const Local& view, int64_t blockStride = 1, int64_t repeatStride = 8)
        : view(view), blockStride(blockStride), repeatStride(repeatStride) {}

    template <typename T>
    static Operand Scalar(const T& value)
    {
        Operand operand(Local{kTypeOf<T>});
        operand.scalar = &value;
        return operand;
    }

    bool IsScalar() const { return scalar || isFirstElement; }

    Local view{kU8};
    int64_t blockStride = 1;
    int64_t repeatStride = 8;
    const void* scalar = nullptr;
    bool isFirstElement = false;
};

}  // namespace Model
}  // namespace AscendC

// The operands `dst`, `src`, `src0` or `src1` with their strides from `params`.
#define OPDSL_STRIDED(name) {name.view, params.name##BlkStride, params.name##RepStride}
#define OPDSL_REPEATS Model::Mask mask, int64_t repeats
#define OPDSL_MASKED Model::Extent{mask, repeats, isSetMask}
