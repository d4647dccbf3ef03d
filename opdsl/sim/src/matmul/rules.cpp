// The documented limits of Matmul's types, options and tiling.
#include "lib/matmul_parts.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kL0InputBytes = 64 * kKiB;

bool IsListed(const MatmulTraits& traits, Types bias)
{
    const Types inputs = SetOf(traits.a.element, traits.b.element);
    const bool goTogether = traits.a.element == traits.b.element || inputs == SetOf(kE4m3, kE5m2);
    return goTogether && HasProduct(inputs, bias, traits.c.element);
}

void RequireThat(const Call& call, bool holds, const char* otherwise)
{
    if (!holds) {
        Fail(call, Rule::kUnsupported, {otherwise, " on ", kArch});
    }
}

void RequirePlaces(const Call& call, const MatmulTraits& traits)
{
    RequireThat(call, Has(Trait::kMatmulFromGlobal), "A and B must lie in TSCM, which the model does not have,");
    for (const MatrixType* type : {&traits.a, &traits.b, &traits.c, &traits.bias}) {
        if (type->position != TPosition::GM && AreaOf(type->position) != kUb) {
            Fail(call, Rule::kUnsupported, {"the model's Matmul has operands only in global memory and the unified buffer"});
        }
        const bool isKnown = type->format == CubeFormat::ND || type->format == CubeFormat::NZ ||
                             (type->format == CubeFormat::VECTOR && type == &traits.a && Has(Trait::kMatrixTimesVector)) ||
                             (type->format == CubeFormat::ND_ALIGN && type == &traits.c && Has(Trait::kFullMatmul)) ||
                             (type->format == CubeFormat::COLUMN_MAJOR && Has(Trait::kRegisters));
        RequireThat(call, isKnown || type == &traits.bias, "an operand has a CubeFormat that it cannot have");
    }
}

void RequireOptions(const Call& call, const MatmulTraits& traits)
{
    const MatmulConfig& config = traits.fixed.cfg;
    RequireThat(call, !config.enableRelu || Has(Trait::kRegisters), "enableRelu would be ignored");
    if (config.isEnableChannelSplit) {
        RequireThat(call, Has(Trait::kChannelSplit), "there is no channel split");
        RequireThat(call, traits.c.element == kF32 && traits.c.format == CubeFormat::NZ && traits.c.position == TPosition::GM,
                    "channel split needs a float C in NZ format in GM");
    }
    const bool sharesWork = config.intraBlockPartSum || config.enableMixDualMaster || (traits.a.isShared && traits.b.isShared);
    if (traits.hasInputCallbacks || (sharesWork && traits.isClient)) {
        Fail(call, Rule::kUnsupported, {"the model has neither copy-in callbacks nor one product shared by two vector cores"});
    }
}

void RequireFits(const Call& call, const char* what, int64_t bytes, const char* memory, int64_t room, bool isTolerable = false)
{
    if (bytes > room) {
        (isTolerable ? Object : Fail)(call, Rule::kArgument, {"by its tiling, ", what, " take ", bytes, " bytes of ", memory, ", which has ", room});
    }
}

}  // namespace

bool IsQuantised(const MatmulTraits& traits)
{
    return BitsOf(traits.c.element) == 8 || (BitsOf(traits.a.element) <= 8 && traits.c.element != kI32);
}

void RequireMatmulTypes(const Call& call, const MatmulTraits& traits)
{
    if (!IsListed(traits, ~Types{0})) {
        Fail(call, Rule::kUnsupported, {"Matmul does not make ", NameOf(traits.c.element), " from ", NameOf(traits.a.element),
                                        " and ", NameOf(traits.b.element), " on ", kArch});
    }
    RequirePlaces(call, traits);
    RequireOptions(call, traits);
}

void RequireBiasType(const Call& call, const MatmulTraits& traits)
{
    if (!IsListed(traits, SetOf(traits.bias.element))) {
        Fail(call, Rule::kUnsupported, {"a bias of ", NameOf(traits.bias.element), " does not go with ", NameOf(traits.a.element),
                                        " inputs and a result of ", NameOf(traits.c.element), " on ", kArch});
    }
}

void RequireValidTiling(const Call& call, const MatmulTraits& traits, const TCubeTiling& t)
{
    const DType input = traits.a.element;
    const int64_t unitOfK = !traits.a.mayTranspose && traits.b.mayTranspose ? ElementsPerBlock(input) : kFractalRows;
    if (t.baseM <= 0 || t.baseN <= 0 || t.baseK <= 0 || t.baseM % kFractalRows || t.baseN % kFractalRows || t.baseK % unitOfK) {
        Fail(call, Rule::kAlignment, {"its tiling has a base block of ", t.baseM, " x ", t.baseN, " x ", t.baseK,
                                      ", not positive multiples of 16 x 16 x ", unitOfK});
    }
    for (const auto& [name, buffers] : {std::pair{"dbL0A", t.dbL0A}, {"dbL0B", t.dbL0B}, {"dbL0C", t.dbL0C}}) {
        RequireRange(call, Rule::kArgument, name, buffers, 1, 2);
    }
    RequireRange(call, Rule::kArgument, "iterateOrder", t.iterateOrder, 0, 1);
    const int64_t blockOfA = int64_t{t.baseM} * t.baseK * BitsOf(input) / 8, blockOfB = int64_t{t.baseN} * t.baseK * BitsOf(input) / 8;
    RequireFits(call, "the base blocks of A", blockOfA * t.dbL0A, "L0A", kL0InputBytes);
    RequireFits(call, "the base blocks of B", blockOfB * t.dbL0B, "L0B", kL0InputBytes);
    RequireFits(call, "the base blocks of C", int64_t{4} * t.baseM * t.baseN * t.dbL0C, "L0C", ThisChip().l0cBytes);
    const int64_t bias = t.isBias ? t.baseN * BitsOf(traits.bias.element) / 8 : 0;
    const int64_t cached = blockOfA * t.depthA1 + blockOfB * t.depthB1;
    // A bias that is allowed for may never be set.
    RequireFits(call, "the cached blocks", cached + bias, "L1", ThisChip().l1Bytes, cached <= ThisChip().l1Bytes);
    for (const auto& [depth, step] : {std::pair{t.depthA1, t.stepM * t.stepKa}, {t.depthB1, t.stepN * t.stepKb}}) {
        if (step < 1 || (depth != step && depth != 2 * step)) {
            Object(call, Rule::kArgument, {"its tiling caches ", depth, " blocks of an input in L1, not once or twice its step of ", step});
        }
    }
}

void RequireTranspose(const Call& call, const MatrixType& type, bool isTransposed, const TCubeTiling& tiling, HostNote note)
{
    if (isTransposed && !type.mayTranspose) {
        // The vendor's own example does so with halves.
        (BitsOf(type.element) == 16 ? Object : Fail)(call, Rule::kArgument, {"it transposes an operand whose MatmulType has ISTRANS = false"});
    }
    if (isTransposed && note == kTransposesA && (type.element == kI4 || (type.element == kI8 && Has(Trait::kMatmulThroughBuffer)))) {
        Fail(call, Rule::kUnsupported, {"A of ", NameOf(type.element), " cannot be transposed on ", kArch});
    }
    const bool onHost = tiling.mxTypePara & kNoted ? tiling.mxTypePara & note : isTransposed;
    if (BitsOf(type.element) != 16 && (isTransposed != type.mayTranspose || isTransposed != onHost)) {
        Fail(call, Rule::kArgument, {"for ", NameOf(type.element), " the transposes must agree: the call has ", isTransposed,
                                     ", MatmulType ", type.mayTranspose, " and the host's tiling ", onHost});
    }
}

void RequireBatch(const Call& call, const MatmulTraits& traits, const TCubeTiling& tiling, const Batch& batch)
{
    const LayoutMode layout = traits.a.layout;
    RequireThat(call, traits.fixed.cfg.doNorm, "a batch needs the Norm configuration");
    RequireThat(call, layout != LayoutMode::NONE && layout == traits.b.layout, "a batch needs one LayoutMode for A and B");
    RequireThat(call, layout == LayoutMode::NORMAL || !Has(Trait::kMatmulThroughBuffer), "a batch needs LayoutMode::NORMAL");
    RequireThat(call, !IsQuantised(traits) && traits.a.element != kI4, "a batch has neither quantisation nor int4b_t");
    RequireRange(call, Rule::kArgument, "the batch of A", batch.a, 1, tiling.BatchNum);
    RequireRange(call, Rule::kArgument, "the batch of B", batch.b, 1, tiling.BatchNum);
    if (batch.a % batch.b != 0 && batch.b % batch.a != 0) {
        Fail(call, Rule::kArgument, {"of the batches ", batch.a, " and ", batch.b, ", neither is a multiple of the other"});
    }
    if (layout != LayoutMode::NORMAL || traits.fixed.cfg.batchMode == BatchMode::BATCH_LESS_THAN_L1) {
        const int64_t rows = batch.a * RoundUp(tiling.singleCoreM, kFractalRows) + batch.b * RoundUp(tiling.singleCoreN, kFractalRows);
        const int64_t rowBytes = RoundUp(tiling.singleCoreK * BitsOf(traits.a.element) / 8, kBlock);
        RequireFits(call, "the batches of A and B", rows * rowBytes, "L1", ThisChip().l1Bytes);
    }
}

void RequireMemory(const Call& call, const char* role, const MatrixType& type, const Tensor& tensor)
{
    if (tensor.isLocal == (type.position == TPosition::GM)) {
        (tensor.isLocal ? Fail : Object)(call, Rule::kArgument, {role, " is a ", tensor.isLocal ? "LocalTensor" : "GlobalTensor",
                                                                 ", which is not where its MatmulType puts it"});
    }
    const bool reachesUb = Has(Trait::kFullMatmul) && !(Has(Trait::kCubeMissesBuffer) && CoreType() == AIC);
    RequireThat(call, reachesUb || !tensor.isLocal, "this kind of Matmul has its operands in GM only");
}

}  // namespace AscendC::Model
