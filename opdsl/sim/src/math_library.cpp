// The math library, by the host's f32 functions. The vendor's polynomials differ in the last bits.
#include "model/math_library.h"

#include <cmath>

#include "model/lanes.h"
#include "tiling/math_tiling.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

struct Need {
    Function function;
    int64_t size;  // of an element
    bool spoilsSource = false;
    bool isInteger = false;
    bool hasScalar = false;

    // The scratch space, as a multiple of what one pass takes of the source.
    int64_t Factor() const
    {
        const bool isHalf = size == 2, isOld = Has(Trait::kRoundsThroughInt32);
        if (spoilsSource && !isHalf && (function == Function::Sin || function == Function::Cos)) {
            return 2;
        }
        switch (function) {
#define OPDSL_CASE(Name, half, single, value) case Function::Name: return isHalf ? half : single;
            OPDSL_MATH_FUNCTIONS(OPDSL_CASE)
#undef OPDSL_CASE
            case Function::Round: return isHalf + isOld;
            case Function::Fmod: return isHalf ? 8 : 1;
            case Function::Power: return (isInteger ? 6 + hasScalar : isHalf ? 8 : 5 + hasScalar) + isOld;
            default: return 0;
        }
    }

    int64_t Bytes(int64_t count) const
    {
        const int64_t widening = size == 2 && (function == Function::Power || function == Function::Log2) ? 2 : 1;
        return Factor() * Std::max(count * size * widening, kRepeatBytes);
    }

    // The register-based chips keep their intermediates in registers, but for three floats of Power.
    int64_t BytesBesideRegisters(int64_t count) const
    {
        return function == Function::Power && !isInteger ? 3 * 4 * count : 0;
    }

    int64_t Least(int64_t count) const
    {
        return Has(Trait::kRegisters) ? BytesBesideRegisters((count + 31) / 32 * 32) : Bytes(0);
    }

    void Tell(int64_t count, uint32_t& most, uint32_t& least) const
    {
        if (Has(Trait::kRegisters) && BytesBesideRegisters(count) > 0) {
            most = least = BytesBesideRegisters(count);  // the vendor's host does not round up as its kernel does
            return;
        }
        most = Bytes(count);
        least = Bytes(0);
    }
};

float Value(Function function, float x, float y)
{
    switch (function) {
#define OPDSL_CASE(Name, half, single, value) case Function::Name: return value;
        OPDSL_MATH_FUNCTIONS(OPDSL_CASE)
#undef OPDSL_CASE
        case Function::Power: return std::pow(x, y);
        case Function::Fmod: return std::fmod(x, y);
        default: return std::nearbyint(x);
    }
}

int64_t IntegerPower(int64_t base, int64_t exponent)
{
    if (exponent < 0) {
        return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    }
    uint64_t result = 1;
    for (uint64_t square = base; exponent > 0; exponent /= 2, square *= square) {
        result *= exponent % 2 ? square : 1;
    }
    return result;
}

// Beyond this magnitude the vendor promises nothing.
float Limit(Function function)
{
    switch (function) {
        case Function::Sin: case Function::Cos: case Function::Tan: case Function::Asinh: case Function::Acosh:
            return 65504;
        case Function::Floor: case Function::Ceil: case Function::Trunc: case Function::Frac: case Function::Fmod:
            return Has(Trait::kRoundsThroughInt32) ? 0x1p31f : INFINITY;
        default: return INFINITY;
    }
}

void RequireSupport(const Call& call, Function function, DType type)
{
    switch (function) {
        case Function::Floor: break;
        case Function::Rint: Require(call, Trait::kRegisters); break;
        case Function::Trunc: case Function::Round: case Function::Frac: case Function::Fmod:
        case Function::Asinh: case Function::Acosh: case Function::Atanh: Require(call, Trait::kFullMathLibrary); break;
        default: Require(call, Trait::kVectorLibrary);
    }
    if (function == Function::Power) {
        return RequireType(call, type, kFloats | SetOf(kI32), SetOf(kBf16, kI8, kU8, kI16, kU16, kU32));
    }
    RequireType(call, type, kFloats);
}

Data Result(const Call& call, Function function, const Data& a, const Data& b)
{
    if (!IsFloat(a.type)) {
        std::vector<int64_t> values = a.Integers();
        const std::vector<int64_t> exponents = b.Integers();
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = IntegerPower(values[i], exponents[i]);
        }
        return Data::Of(a.type, values);
    }
    const std::vector<float> x = a.Floats(), y = b.Floats();
    std::vector<float> values(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        values[i] = Value(function, x[i], y.empty() ? 0 : y[i]);
    }
    Data result = Rounded(call, a.type, values, {&a, &b});
    const float limit = Limit(function);
    for (size_t i = 0; i < x.size(); ++i) {
        if (std::fabs(x[i]) > limit && std::isfinite(x[i])) {
            result.Spoil(i, {"an argument outside the documented range of", call});
        }
    }
    return result;
}

}  // namespace

void Evaluate(const Call& call, const MathCall& math)
{
    const Function function = math.function;
    const DType type = math.dst.type;
    RequireSupport(call, function, type);
    const Lanes lanes(call, Extent::First(math.count), BitsOf(type));
    const bool isBinary = function == Function::Power || function == Function::Fmod;
    const Need need{function, BitsOf(type) / 8, math.spoilsSource, !IsFloat(type), math.src0.scalar || math.src1.scalar};
    const int64_t least = need.Least(math.count), bytes = math.count * need.size;
    const Local scratch = math.scratch ? math.scratch->view : least > 0 ? StackSpace(call) : Local{kU8};
    if (scratch.Bytes() < least) {
        Fail(call, Rule::kScratch, {"it needs ", least, " bytes of scratch space, and ", math.scratch ? "sharedTmpBuffer has " :
                                    "the last InitBuffer leaves ", scratch.Bytes()});
    }
    // The library divides all the space that it is given among its intermediates.
    const int64_t used = least > 0 ? scratch.Bytes() : 0;
    RequireApart(call, "the scratch space", scratch, used, "dst", math.dst, bytes);
    const bool worksInPlace = function == Function::Trunc || function == Function::Round;
    for (const Operand* src : {&math.src0, &math.src1}) {
        if (!src->scalar && (isBinary || src == &math.src0)) {
            RequireApart(call, "the scratch space", scratch, used, "a source", src->view, bytes);
            if (!worksInPlace || src->view.address != math.dst.address) {
                RequireApart(call, "dst", math.dst, bytes, "a source", src->view, bytes);
            }
        }
    }

    Instruction evaluate(call, PIPE_V);
    evaluate.CountVectorWork(lanes.repeats);
    const Data a = lanes.Read(evaluate, "src", math.src0);
    const Data b = isBinary ? lanes.Read(evaluate, "src1", math.src1) : Data(type, 0);
    Data result = IsSkipped(type) ? a : Result(call, function, a, b);
    result.Inherit(a);
    result.Inherit(b);
    if (used > 0) {
        evaluate.UseAsScratch(scratch, used);
    }
    if (need.Factor() < Need{function, need.size, false, need.isInteger, need.hasScalar}.Factor()) {
        evaluate.UseAsScratch(math.src0.view, bytes);
    }
    lanes.Write(evaluate, math.dst, result);
}

}  // namespace AscendC::Model

namespace AscendC {

#define OPDSL_SIZES const ge::Shape &shape, uint32_t typeSize, bool isReuseSource, uint32_t &most, uint32_t &least
#define OPDSL_TELL(Name) Model::Need{Model::Function::Name, typeSize, isReuseSource}.Tell(shape.GetShapeSize(), most, least)
#define OPDSL_DEFINE(Name, ...) void Get##Name##MaxMinTmpSize(OPDSL_SIZES) { OPDSL_TELL(Name); }
OPDSL_MATH_FUNCTIONS(OPDSL_DEFINE)
OPDSL_DEFINE(Fmod)
void GetRoundMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, OPDSL_SIZES) { OPDSL_TELL(Round); }
void GetRintMaxMinTmpSize(const platform_ascendc::PlatformAscendC&, OPDSL_SIZES) { OPDSL_TELL(Rint); }

void GetPowerMaxMinTmpSize(const ge::Shape& base, const ge::Shape& exponent, bool isInteger, uint32_t typeSize, bool,
                           uint32_t& most, uint32_t& least)
{
    const auto isScalar = [](const ge::Shape& shape) { return shape.GetDimNum() == 1 && shape.GetDim(0) == 1; };
    const Model::Need need{Model::Function::Power, typeSize, false, isInteger, isScalar(base) || isScalar(exponent)};
    need.Tell(Std::max(base.GetShapeSize(), exponent.GetShapeSize()), most, least);
}

}  // namespace AscendC
