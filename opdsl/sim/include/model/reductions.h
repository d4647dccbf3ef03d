// Reductions: of a whole tensor, and of each repeat, block or pair.
#pragma once

#include "model/operands.h"

namespace AscendC {

enum class ReduceType : uint8_t { SUM, MAX, MIN };
enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };

namespace Model {

enum class Group { kPair, kBlock, kRepeat };

void ReduceGroups(const Call&, ReduceType, Group, const Extent&, const Local& dst, int64_t dstStride,
                  const Operand& src, ReduceOrder = ReduceOrder::ORDER_ONLY_VALUE);
void ReduceAll(const Call&, ReduceType, const Extent&, const Local& dst, const Operand& src, const Local& scratch,
               bool withIndex);
void ReadAccumulator(const Call&, DType type, void* value);

}  // namespace Model

#define OPDSL_STRIDES int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride
#define OPDSL_REDUCE(name, kind, group, ...)                                                       \
    Model::ReduceGroups({name, site}, kind, Model::Group::group, OPDSL_MASKED, dst.view, dstRepStride, \
                        {src.view, srcBlkStride, srcRepStride}, __VA_ARGS__)

template <ReduceType kind, typename T, typename U, bool isSetMask = true>
void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, OPDSL_REPEATS, OPDSL_STRIDES,
                  ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, OPDSL_SITE)
{
    OPDSL_REDUCE("ReduceRepeat", kind, kRepeat, order);
}

template <ReduceType kind, typename T, typename U, bool isSetMask = true>
void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, OPDSL_REPEATS, OPDSL_STRIDES, OPDSL_SITE)
{
    OPDSL_REDUCE("ReduceDataBlock", kind, kBlock, ReduceOrder::ORDER_ONLY_VALUE);
}

template <ReduceType kind, typename T, typename U, bool isSetMask = true>
void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src, OPDSL_REPEATS, OPDSL_STRIDES, OPDSL_SITE)
{
    static_assert(kind == ReduceType::SUM, "pairs can only be summed");
    OPDSL_REDUCE("ReducePairElem", kind, kPair, ReduceOrder::ORDER_ONLY_VALUE);
}

template <typename T, bool isSetMask = true>
void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPDSL_REPEATS, OPDSL_STRIDES, OPDSL_SITE)
{
    OPDSL_REDUCE("WholeReduceSum", ReduceType::SUM, kRepeat, ReduceOrder::ORDER_ONLY_VALUE);
}

// These take the repeats before the mask.
#define OPDSL_REDUCE_PARTS(Name, kind, group)                                                            \
    template <typename T, bool isSetMask = true>                                                         \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, Model::Mask mask,   \
              OPDSL_STRIDES, OPDSL_SITE)                                                                 \
    {                                                                                                    \
        OPDSL_REDUCE(#Name, ReduceType::kind, group, ReduceOrder::ORDER_ONLY_VALUE);                     \
    }
OPDSL_REDUCE_PARTS(BlockReduceSum, SUM, kBlock)
OPDSL_REDUCE_PARTS(BlockReduceMax, MAX, kBlock)
OPDSL_REDUCE_PARTS(BlockReduceMin, MIN, kBlock)
OPDSL_REDUCE_PARTS(PairReduceSum, SUM, kPair)
#undef OPDSL_REDUCE_PARTS

#define OPDSL_EXTREMUM(Name, kind)                                                                       \
    template <typename T, bool isSetMask = true>                                                         \
    void Whole##Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPDSL_REPEATS, OPDSL_STRIDES, \
                     ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, OPDSL_SITE)                     \
    {                                                                                                    \
        OPDSL_REDUCE("Whole" #Name, ReduceType::kind, kRepeat, order);                                   \
    }                                                                                                    \
    template <typename T>                                                                                \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch,       \
              int32_t count, bool withIndex = false, OPDSL_SITE)                                         \
    {                                                                                                    \
        Model::ReduceAll({#Name, site}, ReduceType::kind, Model::Extent::First(count), dst.view, src.view, \
                         scratch.view, withIndex);                                                       \
    }                                                                                                    \
    template <typename T>                                                                                \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch,       \
              OPDSL_REPEATS, int32_t srcRepStride, bool withIndex = false, OPDSL_SITE)                   \
    {                                                                                                    \
        Model::ReduceAll({#Name, site}, ReduceType::kind, {mask, repeats, true}, dst.view,               \
                         {src.view, 1, srcRepStride}, scratch.view, withIndex);                          \
    }
OPDSL_EXTREMUM(ReduceMax, MAX)
OPDSL_EXTREMUM(ReduceMin, MIN)
#undef OPDSL_EXTREMUM
#undef OPDSL_REDUCE
#undef OPDSL_STRIDES

template <typename T, bool isSetMask = true>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, int32_t count,
               OPDSL_SITE)
{
    Model::ReduceAll({"ReduceSum", site}, ReduceType::SUM, Model::Extent::First(count, isSetMask), dst.view, src.view,
                     scratch.view, false);
}
template <typename T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, OPDSL_REPEATS,
               int32_t srcRepStride, OPDSL_SITE)
{
    Model::ReduceAll({"ReduceSum", site}, ReduceType::SUM, {mask, repeats, true}, dst.view,
                     {src.view, 1, srcRepStride}, scratch.view, false);
}

template <typename T>
T GetAccVal(OPDSL_SITE)
{
    T sum;
    Model::ReadAccumulator({"GetAccVal", site}, Model::kTypeOf<T>, &sum);
    return sum;
}
template <typename T>
T GetReduceRepeatSumSpr(OPDSL_SITE) { return GetAccVal<T>(site); }

}  // namespace AscendC
