// The vector calls that work lane by lane, each by count and by mask and repeats.
#pragma once

#include "model/operands.h"
#include "model/precision.h"

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

struct BrcbRepeatParams {
    BrcbRepeatParams() {}
    BrcbRepeatParams(uint16_t dstBlk, uint16_t dstRep) : dstBlkStride(dstBlk), dstRepStride(dstRep) {}

    uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct CopyRepeatParams {
    CopyRepeatParams() {}
    CopyRepeatParams(uint16_t dstBlk, uint16_t srcBlk, uint16_t dstRep, uint16_t srcRep)
        : dstStride(dstBlk), srcStride(srcBlk), dstRepeatSize(dstRep), srcRepeatSize(srcRep) {}

    uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

namespace Model {

enum class Op {
    Add, Sub, Mul, Div, Max, Min, And, Or, AddRelu, SubRelu, MulAddDst, FusedMulAdd, FusedMulAddRelu,
    LeakyRelu, ShiftLeft, ShiftRight, RoundingShiftRight, Exp, Ln, Abs, Sqrt, Rsqrt, Reciprocal, Relu, Not, Neg,
    Copy, Duplicate,
};

void Map(const Call&, Op, const Extent&, const Operand& dst, const Operand& src, Precision = kPlain);
void Map(const Call&, Op, const Extent&, const Operand& dst, const Operand& src0, const Operand& src1, Precision = kPlain);
void Convert(const Call&, RoundMode, const Extent&, const Operand& dst, const Operand& src);
void CompareLanes(const Call&, CMPMODE, const Extent&, const Local* dst, const Operand& src0, const Operand& src1);
void SelectLanes(const Call&, SELMODE, const Extent&, const Operand& dst, const Local& bits, const Operand& src0,
                 const Operand& src1);
void StoreCompareMask(const Call&, const Local& dst);
void Spread(const Call&, const Operand& dst, const Local& src, int64_t repeats);
void CountUp(const Call&, const Extent&, const Operand& dst, const Operand& first);

}  // namespace Model

// A form is for calls that take no config, or for those that do on some chips.
#define OPDSL_BINARY_FORM(Name, op, Config, precision)                                                     \
    template <typename T Config(Name)>                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,           \
              const int32_t& count, OPDSL_SITE)                                                            \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::op, Model::Extent::First(count), dst.view, src0.view,         \
                   src1.view, precision);                                                                  \
    }                                                                                                      \
    template <typename T, bool isSetMask = true Config(Name)>                                              \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,           \
              OPDSL_REPEATS, const BinaryRepeatParams& params, OPDSL_SITE)                                 \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::op, OPDSL_MASKED, OPDSL_STRIDED(dst), OPDSL_STRIDED(src0),    \
                   OPDSL_STRIDED(src1), precision);                                                        \
    }
#define OPDSL_BINARY(Name, op) OPDSL_BINARY_FORM(Name, op, OPDSL_NO_CONFIG, Model::kPlain)
OPDSL_BINARY_FORM(Div, Div, OPDSL_OWN_CONFIG, OPDSL_PRECISION)
OPDSL_BINARY(Add, Add)
OPDSL_BINARY(Sub, Sub)
OPDSL_BINARY(Mul, Mul)
OPDSL_BINARY(Max, Max)
OPDSL_BINARY(Min, Min)
OPDSL_BINARY(And, And)
OPDSL_BINARY(Or, Or)
OPDSL_BINARY(AddRelu, AddRelu)
OPDSL_BINARY(SubRelu, SubRelu)
OPDSL_BINARY(MulAddDst, MulAddDst)
OPDSL_BINARY(FusedMulAdd, FusedMulAdd)
OPDSL_BINARY(FusedMulAddRelu, FusedMulAddRelu)
OPDSL_BINARY(MulAddRelu, FusedMulAddRelu)
#undef OPDSL_BINARY
#undef OPDSL_BINARY_FORM

#define OPDSL_UNARY_FORM(Name, Config, precision)                                                          \
    template <typename T Config(Name)>                                                                     \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count, OPDSL_SITE)      \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::Name, Model::Extent::First(count), dst.view, src.view,        \
                   precision);                                                                             \
    }                                                                                                      \
    template <typename T, bool isSetMask = true Config(Name)>                                              \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPDSL_REPEATS,                         \
              const UnaryRepeatParams& params, OPDSL_SITE)                                                 \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::Name, OPDSL_MASKED, OPDSL_STRIDED(dst), OPDSL_STRIDED(src),   \
                   precision);                                                                             \
    }
#define OPDSL_UNARY(Name) OPDSL_UNARY_FORM(Name, OPDSL_NO_CONFIG, Model::kPlain)
#define OPDSL_CONFIGURED_UNARY(Name) OPDSL_UNARY_FORM(Name, OPDSL_OWN_CONFIG, OPDSL_PRECISION)
OPDSL_CONFIGURED_UNARY(Exp)
OPDSL_CONFIGURED_UNARY(Ln)
OPDSL_CONFIGURED_UNARY(Sqrt)
OPDSL_CONFIGURED_UNARY(Rsqrt)
OPDSL_CONFIGURED_UNARY(Reciprocal)
OPDSL_UNARY(Abs)
OPDSL_UNARY(Relu)
OPDSL_UNARY(Not)
OPDSL_UNARY(Neg)
#undef OPDSL_CONFIGURED_UNARY
#undef OPDSL_UNARY
#undef OPDSL_UNARY_FORM

#define OPDSL_WITH_SCALAR(Name, op)                                                                        \
    template <typename T, bool isSetMask = true>                                                           \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar, const int32_t& count, \
              OPDSL_SITE)                                                                                  \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::op, Model::Extent::First(count, isSetMask), dst.view, src.view, \
                   Model::Operand::Scalar(scalar));                                                        \
    }                                                                                                      \
    template <typename T, bool isSetMask = true>                                                           \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar, OPDSL_REPEATS,        \
              const UnaryRepeatParams& params, OPDSL_SITE)                                                 \
    {                                                                                                      \
        Model::Map({#Name, site}, Model::Op::op, OPDSL_MASKED, OPDSL_STRIDED(dst), OPDSL_STRIDED(src),     \
                   Model::Operand::Scalar(scalar));                                                        \
    }
OPDSL_WITH_SCALAR(Adds, Add)
OPDSL_WITH_SCALAR(Muls, Mul)
OPDSL_WITH_SCALAR(Maxs, Max)
OPDSL_WITH_SCALAR(Mins, Min)
OPDSL_WITH_SCALAR(LeakyRelu, LeakyRelu)
OPDSL_WITH_SCALAR(ShiftLeft, ShiftLeft)
OPDSL_WITH_SCALAR(ShiftRight, ShiftRight)
#undef OPDSL_WITH_SCALAR

template <typename T, bool isSetMask = true>
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar, OPDSL_REPEATS,
                const UnaryRepeatParams& params, bool rounds, OPDSL_SITE)
{
    Model::Map({"ShiftRight", site}, rounds ? Model::Op::RoundingShiftRight : Model::Op::ShiftRight, OPDSL_MASKED,
               OPDSL_STRIDED(dst), OPDSL_STRIDED(src), Model::Operand::Scalar(scalar));
}

template <typename T, typename U>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const U& scalar, const int32_t& count, OPDSL_SITE)
{
    Model::Map({"Axpy", site}, Model::Op::MulAddDst, Model::Extent::First(count), dst.view, src.view,
               Model::Operand::Scalar(scalar));
}
template <typename T, typename U, bool isSetMask = true>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const U& scalar, OPDSL_REPEATS,
          const UnaryRepeatParams& params, OPDSL_SITE)
{
    Model::Map({"Axpy", site}, Model::Op::MulAddDst, OPDSL_MASKED, OPDSL_STRIDED(dst), OPDSL_STRIDED(src),
               Model::Operand::Scalar(scalar));
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, const int32_t& count, OPDSL_SITE)
{
    Model::Map({"Duplicate", site}, Model::Op::Duplicate, Model::Extent::First(count), dst.view,
               Model::Operand::Scalar(scalar));
}
template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, OPDSL_REPEATS, uint16_t blockStride, uint8_t repeatStride,
               OPDSL_SITE)
{
    Model::Map({"Duplicate", site}, Model::Op::Duplicate, OPDSL_MASKED, {dst.view, blockStride, repeatStride},
               Model::Operand::Scalar(scalar));
}

template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPDSL_REPEATS, const CopyRepeatParams& params, OPDSL_SITE)
{
    Model::Map({"Copy", site}, Model::Op::Copy, {mask, repeats, isSetMask, false, true}, {dst.view, params.dstStride, params.dstRepeatSize},
               {src.view, params.srcStride, params.srcRepeatSize});
}

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, const BrcbRepeatParams& params, OPDSL_SITE)
{
    Model::Spread({"Brcb", site}, OPDSL_STRIDED(dst), src.view, repeats);
}

template <typename T>
void CreateVecIndex(LocalTensor<T> dst, const T& first, uint32_t count, OPDSL_SITE)
{
    Model::CountUp({"CreateVecIndex", site}, Model::Extent::First(count), dst.view, Model::Operand::Scalar(first));
}
template <typename T>
void CreateVecIndex(LocalTensor<T>& dst, const T& first, OPDSL_REPEATS, uint16_t blockStride, uint8_t repeatStride,
                    OPDSL_SITE)
{
    Model::CountUp({"CreateVecIndex", site}, {mask, repeats, true}, {dst.view, blockStride, repeatStride},
                   Model::Operand::Scalar(first));
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode, uint32_t count, OPDSL_SITE)
{
    Model::Convert({"Cast", site}, mode, Model::Extent::First(count), dst.view, src.view);
}
template <typename T, typename U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode, OPDSL_REPEATS,
          const UnaryRepeatParams& params, OPDSL_SITE)
{
    Model::Convert({"Cast", site}, mode, OPDSL_MASKED, OPDSL_STRIDED(dst), OPDSL_STRIDED(src));
}

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE mode,
             uint32_t count, OPDSL_SITE)
{
    Model::CompareLanes({"Compare", site}, mode, Model::Extent::First(count), &dst.view, src0.view, src1.view);
}
template <typename T, typename U, bool isSetMask = true>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE mode,
             OPDSL_REPEATS, const BinaryRepeatParams& params, OPDSL_SITE)
{
    Model::CompareLanes({"Compare", site}, mode, OPDSL_MASKED, &dst.view, OPDSL_STRIDED(src0), OPDSL_STRIDED(src1));
}
template <typename T, bool isSetMask = true>
void Compare(const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE mode, Model::Mask mask,
             const BinaryRepeatParams& params, OPDSL_SITE)
{
    Model::CompareLanes({"Compare", site}, mode, {mask, 1, isSetMask}, nullptr, OPDSL_STRIDED(src0), OPDSL_STRIDED(src1));
}
template <typename T>
void GetCmpMask(const LocalTensor<T>& dst, OPDSL_SITE) { Model::StoreCompareMask({"GetCmpMask", site}, dst.view); }

#define OPDSL_COMPARE_SCALAR(Name)                                                                         \
    template <typename T, typename U>                                                                      \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src, T scalar, CMPMODE mode, uint32_t count, \
              OPDSL_SITE)                                                                                  \
    {                                                                                                      \
        Model::CompareLanes({#Name, site}, mode, Model::Extent::First(count), &dst.view, src.view,         \
                            Model::Operand::Scalar(scalar));                                               \
    }                                                                                                      \
    template <typename T, typename U, bool isSetMask = true>                                               \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src, T scalar, CMPMODE mode, OPDSL_REPEATS, \
              const UnaryRepeatParams& params, OPDSL_SITE)                                                 \
    {                                                                                                      \
        Model::CompareLanes({#Name, site}, mode, OPDSL_MASKED, &dst.view, OPDSL_STRIDED(src),              \
                            Model::Operand::Scalar(scalar));                                               \
    }
OPDSL_COMPARE_SCALAR(CompareScalar)
OPDSL_COMPARE_SCALAR(Compares)
#undef OPDSL_COMPARE_SCALAR

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, uint32_t count, OPDSL_SITE)
{
    Model::SelectLanes({"Select", site}, mode, Model::Extent::First(count), dst.view, bits.view, src0.view, src1.view);
}
template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& src0, T scalar, SELMODE mode,
            uint32_t count, OPDSL_SITE)
{
    Model::SelectLanes({"Select", site}, mode, Model::Extent::First(count), dst.view, bits.view, src0.view,
                       Model::Operand::Scalar(scalar));
}
template <typename T, typename U, bool isSetMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE mode, OPDSL_REPEATS, const BinaryRepeatParams& params, OPDSL_SITE)
{
    Model::SelectLanes({"Select", site}, mode, OPDSL_MASKED, OPDSL_STRIDED(dst), bits.view, OPDSL_STRIDED(src0),
                       OPDSL_STRIDED(src1));
}
template <typename T, typename U, bool isSetMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& src0, T scalar, SELMODE mode,
            OPDSL_REPEATS, const BinaryRepeatParams& params, OPDSL_SITE)
{
    Model::SelectLanes({"Select", site}, mode, OPDSL_MASKED, OPDSL_STRIDED(dst), bits.view, OPDSL_STRIDED(src0),
                       Model::Operand::Scalar(scalar));
}

}  // namespace AscendC
