// Sorting, highest score first. A sorted list is of 8-byte records: a score, and an index in the last four bytes.
#pragma once

#include "model/tensors.h"

namespace AscendC {

struct MrgSort4Info {
    MrgSort4Info() {}
    MrgSort4Info(const uint16_t lengths[4], bool stopsEarly, uint16_t lists, uint16_t repeats)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]}, ifExhaustedSuspension(stopsEarly),
          validBit(lists), repeatTimes(repeats) {}

    uint16_t elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 0;
    int32_t repeatTimes = 1;  // wider than the vendor's, so that a count which would wrap is seen
};

template <typename T>
struct MrgSortSrcList {
    MrgSortSrcList() {}
    MrgSortSrcList(LocalTensor<T> a, LocalTensor<T> b, LocalTensor<T> c, LocalTensor<T> d) : src1(a), src2(b), src3(c), src4(d) {}

    LocalTensor<T> src1, src2, src3, src4;
};

namespace Model {

void SortGroups(const Call&, const Local& dst, const Local& scores, const Local& indices, int64_t repeats);
void MergeLists(const Call&, const Local& dst, const Local (&lists)[4], const MrgSort4Info&);
uint16_t MergedFrom(const Call&, int list);
void RequireSortLibrary(const Call&, DType type, int64_t repeats);
// With a scratch buffer, it merges the groups too.
void SortScores(const Call&, const Local& dst, const Local& scores, const Local& indices, const Local* scratch, int64_t repeats);
void SplitRecords(const Call&, const Local& scores, const Local& indices, const Local& sorted, int64_t repeats);

}  // namespace Model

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
inline void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third, uint16_t& fourth, OPDSL_SITE)
{
    uint16_t* const counts[] = {&first, &second, &third, &fourth};
    for (int list = 0; list < 4; ++list) {
        *counts[list] = Model::MergedFrom({"GetMrgSortResult", site}, list);
    }
}

// Where lists are of records, the scores need no preparing.
template <typename T>
void Concat(LocalTensor<T>& concat, const LocalTensor<T>& src, const LocalTensor<T>& /*scratch*/, int32_t repeats, OPDSL_SITE)
{
    Model::RequireSortLibrary({"Concat", site}, src.view.type, repeats);
    concat = src;
}
template <typename T, bool isFullSort>
void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices, LocalTensor<T>& scratch,
          int32_t repeats, OPDSL_SITE)
{
    Model::SortScores({"Sort", site}, dst.view, scores.view, indices.view, isFullSort ? &scratch.view : nullptr, repeats);
}
template <typename T, bool isExhaustedSuspension = false>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4], uint32_t merged[4],
             uint16_t validBit, int32_t repeats, OPDSL_SITE)
{
    Model::RequireSortLibrary({"MrgSort", site}, dst.view.type, repeats);
    MrgSort(dst, src, MrgSort4Info(lengths, isExhaustedSuspension, validBit, repeats), site);
    for (int list = 0; isExhaustedSuspension && list < 4; ++list) {
        merged[list] = Model::MergedFrom({"MrgSort", site}, list);
    }
}
template <typename T>
void Extract(const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices, const LocalTensor<T>& sorted, int32_t repeats,
             OPDSL_SITE)
{
    Model::SplitRecords({"Extract", site}, scores.view, indices.view, sorted.view, repeats);
}

// In elements of T, whatever the manual says.
template <typename T>
uint32_t GetSortLen(uint32_t count) { return count * (8 / sizeof(T)); }
template <typename T>
uint32_t GetSortOffset(uint32_t place) { return GetSortLen<T>(place); }

}  // namespace AscendC
