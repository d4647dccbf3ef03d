// The activations, computed in float and rounded once.
#include "lib/activations.h"

#include <cmath>

#include "lib/vector_library.h"
#include "model/recording.h"
#include "tiling/activation_tiling.h"

namespace AscendC::Model {
namespace {

// In bytes, to work on `count` elements at a time.
int64_t ScratchFor(Activation::Curve curve, bool isGated, int64_t typeSize, int64_t count = 0)
{
    if (!isGated) {
        return curve != Activation::kSwish ? 3 * Std::max(count * typeSize, kRepeatBytes) : 0;
    }
    return typeSize == 4 ? 0 : (curve == Activation::kGelu ? 4 : 6) * Std::max(count * typeSize, kRepeatBytes);
}

// Gelu is the tanh approximation, which is a sigmoid of a cubic.
float ValueAt(const Activation& activation, float x)
{
    const float slope = activation.curve == Activation::kGelu ? 1.5957691216f * (1 + 0.044715f * x * x) : activation.beta;
    return x / (1 + std::exp(-slope * x));
}

}  // namespace

void Activate(const Call& call, const Activation& activation)
{
    if (CoreType() == AIC) {
        return;
    }
    const DType type = activation.src->type;
    Require(call, Trait::kVectorLibrary);
    RequireType(call, type, kFloats);
    RequireWork(call, "the count", activation.count);
    const bool isGated = activation.factor != nullptr;
    const int64_t size = BitsOf(type) / 8, bytes = activation.count * size;
    const Part dst{"dst", activation.dst, bytes}, src{isGated ? "src1" : "src", activation.src, bytes};
    const Part factor = isGated ? Part{"src0", activation.factor, bytes} : src;
    if (activation.curve != Activation::kSwish && !isGated) {
        RequireSameOrApart(call, dst, src);
    } else {
        RequireApart(call, dst, src);
        RequireApart(call, dst, factor);
    }

    Instruction instruction = BeginLibraryCall(call);
    const Data source = instruction.Read(src.role, *src.tensor, {{0, bytes}});
    const Data factors = isGated ? instruction.Read(factor.role, *factor.tensor, {{0, bytes}}) : Data(type, 0);
    std::vector<float> values = source.Floats();
    const std::vector<float> scales = factors.Floats();
    for (size_t i = 0; i < values.size() && !skipsArithmetic; ++i) {
        values[i] = ValueAt(activation, values[i]) * (isGated ? scales[i] : 1);
    }
    const Data result = Rounded(call, type, values, {&source, &factors});
    if (const int64_t least = ScratchFor(activation.curve, isGated, size); least > 0) {
        const Local scratch = RequireScratch(call, activation.sharedScratch, least, {dst, src, factor});
        instruction.UseAsScratch(scratch, scratch.Bytes());
    }
    instruction.Write(dst.role, *dst.tensor, {{0, bytes}}, result);
    instruction.CountVectorWork(CeilDiv(bytes, kRepeatBytes));
}

}  // namespace AscendC::Model

namespace AscendC {

using Model::Activation;

uint32_t GetGeluMinTmpSize(const ge::Shape&, uint32_t typeSize) { return Model::ScratchFor(Activation::kGelu, false, typeSize); }

uint32_t GetGeluMaxTmpSize(const ge::Shape& shape, uint32_t typeSize)
{
    return Model::ScratchFor(Activation::kGelu, false, typeSize, shape.GetShapeSize());
}

void GetGeGLUMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool, uint32_t& most, uint32_t& least)
{
    most = Model::ScratchFor(Activation::kGelu, true, typeSize, shape.GetShapeSize());
    least = Model::ScratchFor(Activation::kGelu, true, typeSize);
}

void GetSwiGLUMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, uint32_t& most, uint32_t& least, bool)
{
    most = Model::ScratchFor(Activation::kSwish, true, typeSize, shape.GetShapeSize());
    least = Model::ScratchFor(Activation::kSwish, true, typeSize);
}

}  // namespace AscendC
