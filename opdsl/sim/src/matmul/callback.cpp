// A Matmul's copy-out callback, and the Fixpipe with which it takes a block of L0C to an ND result.
#include "lib/matmul_parts.h"
#include "model/fixpipe.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kWordsAddress = 4096;  // in an L1 of Matmul's own

struct Handed {
    const std::vector<double>& sums;
    const std::vector<int64_t>& words;  // in L1, by column
    Window block;
    DType sumType;
};
thread_local const Handed* handed = nullptr;

QuantMode_t ModeFor(DType sum, DType result, bool isPerChannel)
{
    if (BitsOf(result) == 8) {
        return sum == kI32 ? (isPerChannel ? VREQ8 : REQ8) : (isPerChannel ? VQF322B8_PRE : QF322B8_PRE);
    }
    if (sum == result) {
        return NoQuant;
    }
    return sum == kI32 ? (isPerChannel ? VDEQF16 : DEQF16) : (result == kF16 ? F322F16 : F322BF16);
}

void CopyBlock(const Call& call, const Global& dst, const Local& src, const Local* words, const FixpipeFields& params)
{
    const auto require = [&](bool holds, const char* what) {
        if (!holds) {
            Fail(call, Rule::kArgument, {what});
        }
    };
    const Window& block = handed->block;
    require(src.position == TPosition::CO1 && src.address == 0 && src.type == handed->sumType,
            "the source is not the callback's block of L0C, as the type of its sums");
    RequireRange(call, Rule::kArgument, "mSize", params.mSize, 1, block.rows);
    RequireRange(call, Rule::kArgument, "nSize", params.nSize, 1, block.columns);
    require(params.srcStride == RoundUp(block.rows, kFractalRows), "srcStride is not the block's rows, in whole fractals");
    require(params.quantPre == ModeFor(src.type, dst.type, words != nullptr), "quantPre does not fit the operands");

    const bool isScaled = params.quantPre != NoQuant && params.quantPre != F322F16 && params.quantPre != F322BF16;
    std::vector<int64_t> used(isScaled ? params.nSize : 0, params.deqScalar);
    if (words) {
        require(words->position == TPosition::C1 && words->address == kWordsAddress && words->Bytes() >= params.nSize * 8 &&
                    !handed->words.empty(),
                "the quantisation words are not those at cbufWorkspaceAddr");
        used.assign(handed->words.begin(), handed->words.begin() + params.nSize);
    }
    std::vector<double> sums;
    for (int64_t row = 0; row < params.mSize; ++row) {
        const auto first = handed->sums.begin() + row * block.columns;
        sums.insert(sums.end(), first, first + params.nSize);
    }
    const Data values = Fixpiped(call, ThisCore().control, sums, params.nSize, src.type == kI32, used, params.reluEn, dst.type);
    StoreWindow(call, {dst, params.dstStride}, {0, 0, params.mSize, params.nSize}, values, Atomic::kNone);
}

}  // namespace

void MatmulEngine::HandOverBlock(const Call& call, const Storage& c, const Destination& to, const std::vector<int64_t>& words)
{
    if (traits_.c.format != CubeFormat::ND || to.tensor.isLocal || to.isSequential || to.atomic || traits_.isClient) {
        Fail(call, Rule::kUnsupported, {"the model has a copy-out callback only for a cube core's plain ND result in GM"});
    }
    DataCopyOutParams params;
    params.cBurstNum = CeilDiv(block_.columns, kFractalRows);
    params.burstLen = block_.rows * kFractalRows * sizeof(float) / kBlock;
    params.dstStride = c.rowPitch;
    params.oriNSize = block_.columns;
    params.quantScalar = quantScalar_;
    params.cbufWorkspaceAddr = quantVector_.isSet ? kWordsAddress : 0;

    const std::vector<int64_t> none;
    const Handed block{sums_, quantVector_.isSet ? words : none, block_, IsFloat(traits_.a.element) ? kF32 : kI32};
    const Global corner = c.tensor.global.From(block_.row * c.rowPitch + block_.column);
    const int64_t bytes = RoundUp(block_.rows, kFractalRows) * params.cBurstNum * kFractalRows * sizeof(float);
    handed = &block;
    fixpipeOfBlock = CopyBlock;
    traits_.copyOut(corner.base + corner.offset, LocalTensor<int8_t>(Local{kI8, TPosition::CO1, 0, bytes}), &params, 0, 0);
    fixpipeOfBlock = nullptr;
}

}  // namespace AscendC::Model
