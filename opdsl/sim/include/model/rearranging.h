// The calls that move elements between lanes: gathers, transposes and interleaving.
#pragma once

#include "model/operands.h"

namespace AscendC {

constexpr int NCHW_CONV_ADDR_LIST_SIZE = 16;

enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };  // reserved

struct GatherMaskParams {
    GatherMaskParams() {}
    GatherMaskParams(uint8_t srcBlk, uint16_t repeats, uint16_t srcRep, uint8_t patternRep)
        : src0BlockStride(srcBlk), repeatTimes(repeats), src0RepeatStride(srcRep), src1RepeatStride(patternRep) {}

    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
};

struct GatherRepeatParams {
    GatherRepeatParams() {}
    GatherRepeatParams(uint8_t dstBlk, uint8_t dstRep) : dstBlkStride(dstBlk), dstRepStride(dstRep) {}

    uint8_t dstBlkStride = 1;
    uint16_t dstRepStride = 8;
};

enum class TransposeType : uint8_t { TRANSPOSE_ND2ND_B16, TRANSPOSE_NCHW2NHWC, TRANSPOSE_NHWC2NCHW };

struct TransposeParamsExt {
    TransposeParamsExt() {}
    TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w, TransposeType type)
        : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}

    uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct TransDataTo5HDParams {
    TransDataTo5HDParams() {}
    TransDataTo5HDParams(bool dstHigh, bool srcHigh, int64_t repeats, uint16_t dstRep, uint16_t srcRep)
        : dstHighHalf(dstHigh), srcHighHalf(srcHigh), repeatTimes(repeats), dstRepStride(dstRep), srcRepStride(srcRep) {}

    bool dstHighHalf = false, srcHighHalf = false;
    int64_t repeatTimes = 1;  // wider than the vendor's, so that a count which would wrap is seen
    uint16_t dstRepStride = 0, srcRepStride = 0;
};

namespace Model {

void GatherElements(const Call&, const Extent&, const Operand& dst, const Local& src, const Local& offsets, int64_t base);
void GatherBlocks(const Call&, const Operand& dst, const Local& src, const Local& offsets, int64_t repeats);
// `pattern` is null for the built-in pattern `number`. Returns how many elements it kept.
uint64_t Compress(const Call&, const Local& dst, const Local& src, const Local* pattern, int number, bool isCounted,
                  int64_t count, const GatherMaskParams&);
void TransposeAxes(const Call&, const Local& dst, const Local& src, const Local* scratch, const TransposeParamsExt&);
void TransposeBlocks(const Call&, const Local* dst, const Local* src, const TransDataTo5HDParams&);
Local AtAddress(DType type, uint64_t address);
void TransposeListed(const Call&, DType type, const Local& dst, const Local& src, const TransDataTo5HDParams&);
void Zip(const Call&, bool unzips, const Local& dst0, const Local& dst1, const Local& src0, const Local& src1, int64_t count);

}  // namespace Model

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            uint32_t count, OPDSL_SITE)
{
    Model::GatherElements({"Gather", site}, Model::Extent::First(count), dst.view, src.view, offsets.view, base);
}
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            OPDSL_REPEATS, uint16_t dstRepStride, OPDSL_SITE)
{
    Model::GatherElements({"Gather", site}, {mask, repeats, true}, {dst.view, 1, dstRepStride}, src.view, offsets.view, base);
}
template <typename T>
void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, int64_t repeats,
             const GatherRepeatParams& params, OPDSL_SITE)
{
    Model::GatherBlocks({"Gatherb", site}, OPDSL_STRIDED(dst), src.view, offsets.view, repeats);
}

template <typename T, typename U, GatherMaskMode = GatherMaskMode::VERSION_V2>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& pattern, bool isCounted,
                uint32_t count, const GatherMaskParams& params, uint64_t& kept, OPDSL_SITE)
{
    kept = Model::Compress({"GatherMask", site}, dst.view, src.view, &pattern.view, 0, isCounted, count, params);
}
template <typename T, GatherMaskMode = GatherMaskMode::VERSION_V2>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool isCounted, uint32_t count,
                const GatherMaskParams& params, uint64_t& kept, OPDSL_SITE)
{
    kept = Model::Compress({"GatherMask", site}, dst.view, src.view, nullptr, pattern, isCounted, count, params);
}

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPDSL_SITE)
{
    Model::TransposeAxes({"Transpose", site}, dst.view, src.view, nullptr, {});
}
template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch,
               const TransposeParamsExt& params, OPDSL_SITE)
{
    Model::TransposeAxes({"Transpose", site}, dst.view, src.view, &scratch.view, params);
}

template <typename T>
void TransDataTo5HD(const LocalTensor<T> (&dst)[NCHW_CONV_ADDR_LIST_SIZE], const LocalTensor<T> (&src)[NCHW_CONV_ADDR_LIST_SIZE],
                    const TransDataTo5HDParams& params, OPDSL_SITE)
{
    Model::Local to[NCHW_CONV_ADDR_LIST_SIZE], from[NCHW_CONV_ADDR_LIST_SIZE];
    for (int i = 0; i < NCHW_CONV_ADDR_LIST_SIZE; ++i) {
        to[i] = dst[i].view;
        from[i] = src[i].view;
    }
    Model::TransposeBlocks({"TransDataTo5HD", site}, to, from, params);
}
template <typename T>
void TransDataTo5HD(uint64_t* dst, uint64_t* src, const TransDataTo5HDParams& params, OPDSL_SITE)
{
    LocalTensor<T> to[NCHW_CONV_ADDR_LIST_SIZE], from[NCHW_CONV_ADDR_LIST_SIZE];
    for (int i = 0; i < NCHW_CONV_ADDR_LIST_SIZE; ++i) {
        to[i].view = Model::AtAddress(Model::kTypeOf<T>, dst[i]);
        from[i].view = Model::AtAddress(Model::kTypeOf<T>, src[i]);
    }
    TransDataTo5HD(to, from, params, site);
}
template <typename T>
void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src, const TransDataTo5HDParams& params, OPDSL_SITE)
{
    Model::TransposeListed({"TransDataTo5HD", site}, Model::kTypeOf<T>, dst.view, src.view, params);
}

template <typename T>
void Interleave(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src0,
                const LocalTensor<T>& src1, int32_t count, OPDSL_SITE)
{
    Model::Zip({"Interleave", site}, false, dst0.view, dst1.view, src0.view, src1.view, count);
}
template <typename T>
void DeInterleave(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src0,
                  const LocalTensor<T>& src1, int32_t count, OPDSL_SITE)
{
    Model::Zip({"DeInterleave", site}, true, dst0.view, dst1.view, src0.view, src1.view, count);
}

}  // namespace AscendC
