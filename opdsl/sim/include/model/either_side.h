// The forms that the chips with registers add: the scalar on either side, or taken from a tensor's first element.
#pragma once

#include "model/arch.h"
#include "model/vector.h"

namespace AscendC {

struct BinaryConfig {
    int8_t scalarTensorIndex = 1;
};
struct BinaryDefaultType {};
inline constexpr BinaryConfig DEFAULT_BINARY_CONFIG;

namespace Model {

template <typename T>
Operand Side(const LocalTensor<T>& tensor, bool isScalar)
{
    Operand operand(tensor.view);
    operand.isFirstElement = isScalar;
    return operand;
}
template <typename T>
Operand Side(const T& scalar, bool) { return Operand::Scalar(scalar); }

template <typename A, typename B>
constexpr bool kAreTensors = std::is_same_v<A, B>;

}  // namespace Model

#if OPDSL_HAS_REGISTERS
template <typename T>
void Duplicate(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count, OPDSL_SITE)
{
    Model::Map({"Duplicate", site}, Model::Op::Duplicate, Model::Extent::First(count), dst.view, Model::Side(src, true));
}


#define OPDSL_SIDES                                                                   \
    Model::Side(src0, Model::kAreTensors<A, B> && config.scalarTensorIndex == 0),     \
    Model::Side(src1, Model::kAreTensors<A, B> && config.scalarTensorIndex == 1)
#define OPDSL_CONFIGURED const BinaryConfig& config = DEFAULT_BINARY_CONFIG, typename T, typename A, typename B

#define OPDSL_EITHER_SIDE(Name, op)                                                                         \
    template <typename = BinaryDefaultType, bool isSetMask = true, OPDSL_CONFIGURED>                        \
    void Name(const LocalTensor<T>& dst, const A& src0, const B& src1, const int32_t& count, OPDSL_SITE)    \
    {                                                                                                       \
        Model::Map({#Name, site}, Model::Op::op, Model::Extent::First(count), dst.view, OPDSL_SIDES);       \
    }
OPDSL_EITHER_SIDE(Adds, Add)
OPDSL_EITHER_SIDE(Subs, Sub)
OPDSL_EITHER_SIDE(Muls, Mul)
OPDSL_EITHER_SIDE(Divs, Div)
OPDSL_EITHER_SIDE(Maxs, Max)
OPDSL_EITHER_SIDE(Mins, Min)
OPDSL_EITHER_SIDE(Ands, And)
OPDSL_EITHER_SIDE(Ors, Or)
#undef OPDSL_EITHER_SIDE

template <typename = BinaryDefaultType, typename = BinaryDefaultType, bool = true, OPDSL_CONFIGURED>
void Compares(const LocalTensor<T>& dst, const A& src0, const B& src1, CMPMODE mode, uint32_t count, OPDSL_SITE)
{
    Model::CompareLanes({"Compares", site}, mode, Model::Extent::First(count), &dst.view, OPDSL_SIDES);
}

// Only a call that names its config gets here with two tensors.
template <typename, typename U, const BinaryConfig& config, typename T, typename A, typename B>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const A& src0, const B& src1, SELMODE mode,
            uint32_t count, OPDSL_SITE)
{
    Model::SelectLanes({"Select", site}, mode, Model::Extent::First(count), dst.view, bits.view, OPDSL_SIDES);
}
#undef OPDSL_CONFIGURED
#undef OPDSL_SIDES

template <typename T, typename U>
void ShiftLeft(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& by, const int32_t& count, OPDSL_SITE)
{
    Model::Map({"ShiftLeft", site}, Model::Op::ShiftLeft, Model::Extent::First(count), dst.view, src.view, by.view);
}
template <typename T, typename U>
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& by, const int32_t& count, OPDSL_SITE)
{
    Model::Map({"ShiftRight", site}, Model::Op::ShiftRight, Model::Extent::First(count), dst.view, src.view, by.view);
}

#endif

}  // namespace AscendC
