// The calls that move elements between lanes: gathers, transposes, interleaving and sorting.
#pragma once

#include "model/operands.h"

namespace AscendC {

constexpr int NCHW_CONV_ADDR_LIST_SIZE = 16;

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
    uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct TransDataTo5HDParams {
    bool dstHighHalf = false, srcHighHalf = false;
    uint8_t repeatTimes = 1;
    uint16_t dstRepStride = 0, srcRepStride = 0;
};

struct MrgSort4Info {
    MrgSort4Info() {}
    MrgSort4Info(const uint16_t lengths[4], bool stopsEarly, uint16_t lists, uint16_t repeats)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]}, ifExhaustedSuspension(stopsEarly),
          validBit(lists), repeatTimes(repeats) {}

    uint16_t elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 0;
    uint8_t repeatTimes = 1;
};

template <typename T>
struct MrgSortSrcList {
    MrgSortSrcList() {}
    MrgSortSrcList(LocalTensor<T> a, LocalTensor<T> b, LocalTensor<T> c, LocalTensor<T> d) : src1(a), src2(b), src3(c), src4(d) {}

    LocalTensor<T> src1, src2, src3, src4;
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
void Zip(const Call&, bool unzips, const Local& dst0, const Local& dst1, const Local& src0, const Local& src1, int64_t count);
void SortGroups(const Call&, const Local& dst, const Local& scores, const Local& indices, int64_t repeats);
void MergeLists(const Call&, const Local& dst, const Local (&lists)[4], const MrgSort4Info&);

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

template <typename T, typename U>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& pattern, bool isCounted,
                uint32_t count, const GatherMaskParams& params, uint64_t& kept, OPDSL_SITE)
{
    kept = Model::Compress({"GatherMask", site}, dst.view, src.view, &pattern.view, 0, isCounted, count, params);
}
template <typename T>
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

template <typename T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices, int32_t repeats,
            OPDSL_SITE)
{
    Model::SortGroups({"Sort32", site}, dst.view, scores.view, indices.view, repeats);
}
template <typename T>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& params, OPDSL_SITE)
{
    Model::MergeLists({"MrgSort", site}, dst.view, {src.src1.view, src.src2.view, src.src3.view, src.src4.view}, params);
}

}  // namespace AscendC
