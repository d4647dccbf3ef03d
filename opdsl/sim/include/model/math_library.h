// The elementwise functions of the math library, with scratch space of their own or from the stack.
#pragma once

#include "model/math_functions.h"
#include "model/operands.h"

namespace AscendC {
namespace Model {

struct MathCall {
    Function function;
    Local dst;
    Operand src0;
    Operand src1;
    const LocalTensor<uint8_t>* scratch;
    int64_t count;
    bool spoilsSource;
};

void Evaluate(const Call& call, const MathCall& math);

template <typename T>
Operand OperandOf(const LocalTensor<T>& tensor) { return tensor.view; }
template <typename T>
Operand OperandOf(const T& scalar) { return Operand::Scalar(scalar); }

}  // namespace Model

#define OPDSL_UNPACK(...) __VA_ARGS__
#define OPDSL_FORM(Name, sources, operands, rest, scratch, count)                                     \
    template <typename T, bool isReuseSource = false>                                                 \
    void Name(const LocalTensor<T>& dst, OPDSL_UNPACK sources, OPDSL_UNPACK rest OPDSL_SITE)          \
    {                                                                                                 \
        Model::Evaluate({#Name, site}, {Model::Function::Name, dst.view, OPDSL_UNPACK operands, scratch, count, \
                                        isReuseSource});                                              \
    }
#define OPDSL_FORMS(Name, sources, operands, whole)                                                   \
    OPDSL_FORM(Name, sources, operands, (const LocalTensor<uint8_t>& tmp, uint32_t count, ), &tmp, count) \
    OPDSL_FORM(Name, sources, operands, (const LocalTensor<uint8_t>& tmp, ), &tmp, whole.GetSize())   \
    OPDSL_FORM(Name, sources, operands, (uint32_t count, ), nullptr, count)                           \
    OPDSL_FORM(Name, sources, operands, (), nullptr, whole.GetSize())
#define OPDSL_OF_ONE(Name, ...) OPDSL_FORMS(Name, (const LocalTensor<T>& src), (src.view, {}), src)
#define OPDSL_OF_TWO(Name, First, Second, whole) \
    OPDSL_FORMS(Name, (const First& src0, const Second& src1), (Model::OperandOf(src0), Model::OperandOf(src1)), whole)

OPDSL_MATH_FUNCTIONS(OPDSL_OF_ONE)
OPDSL_OF_ONE(Round)
OPDSL_OF_ONE(Rint)
OPDSL_OF_TWO(Power, LocalTensor<T>, LocalTensor<T>, src0)
OPDSL_OF_TWO(Power, LocalTensor<T>, T, src0)
OPDSL_OF_TWO(Power, T, LocalTensor<T>, src1)
OPDSL_OF_TWO(Fmod, LocalTensor<T>, LocalTensor<T>, src0)

#undef OPDSL_OF_TWO
#undef OPDSL_OF_ONE
#undef OPDSL_FORMS
#undef OPDSL_FORM
#undef OPDSL_UNPACK

}  // namespace AscendC
