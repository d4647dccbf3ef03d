#include "lib/softmax_rules.h"

namespace AscendC::Model {
namespace {

bool IsFlash(const SoftmaxCall& softmax) { return softmax.expMax != nullptr; }

// The other chips work on the whole tile in registers, and take little but its shape from the tiling.
bool WorksInGroups() { return Has(Trait::kSoftmaxInGroups); }

void RequireOption(const Call& call, bool isAsked, bool isThere, const char* option)
{
    if (isAsked && !isThere) {
        Fail(call, Rule::kUnsupported, {"it does not have ", option, " on ", kArch});
    }
}

void RequireSupport(const SoftmaxCall& softmax, bool isCompact)
{
    const Call& call = softmax.call;
    RequireType(call, softmax.src->type, kFloats);
    if (softmax.kind == SoftmaxCall::kLog) {
        Require(call, Trait::kFullMathLibrary);
    }
    RequireOption(call, !softmax.sum, Has(Trait::kFullSoftmax), "a form without sum and max");
    RequireOption(call, softmax.isNz, Has(Trait::kFullSoftmax), "NZ data");
    RequireOption(call, softmax.sum && softmax.sum->type != softmax.src->type, Has(Trait::kFullSoftmax),
                  "half data with float statistics");
    RequireOption(call, isCompact, IsFlash(softmax) && !softmax.isNz && Has(Trait::kCompactSoftmax),
                  "SOFTMAX_OUTPUT_WITHOUT_BRC in this form");
    if (softmax.tileMax && !isCompact) {
        Fail(call, Rule::kArgument, {"with outReduceMax it computes nothing unless the mode is SOFTMAX_OUTPUT_WITHOUT_BRC"});
    }
}

SoftMaxShapeInfo ShapeOf(const SoftmaxCall& softmax)
{
    if (softmax.shape.srcM != 0 && softmax.shape.srcK != 0) {
        return softmax.shape;
    }
    const ShapeInfo& info = softmax.tensorShape;
    if (info.shapeDim == 0 || info.originalShapeDim == 0) {
        Fail(softmax.call, Rule::kArgument, {"srcM or srcK is 0, and src has no ShapeInfo to take the shape from"});
    }
    const auto rows = [](const uint32_t* sizes, int rank) {
        uint32_t product = 1;
        for (int axis = 0; axis < rank - 1; ++axis) {
            product *= sizes[axis];
        }
        return product;
    };
    return {rows(info.shape, info.shapeDim), info.shape[info.shapeDim - 1],
            rows(info.originalShape, info.originalShapeDim), info.originalShape[info.originalShapeDim - 1]};
}

bool HasConstantShape(const SoftmaxCall& softmax)
{
    const bool isHonoured = IsFlash(softmax) ? Has(Trait::kFullSoftmax) : Has(Trait::kConstantSoftmax);
    return isHonoured && !softmax.isNz && softmax.config.oriSrcM != 0 && softmax.config.oriSrcK != 0;
}

// Returns whether the call takes the basic-block path, which a constant shape chooses for itself.
bool RequireBasicBlock(const SoftmaxCall& softmax, const SoftMaxShapeInfo& shape, const SoftmaxTile& tile)
{
    const Call& call = softmax.call;
    const SoftmaxConfig& config = softmax.config;
    if (HasConstantShape(softmax)) {
        if (config.oriSrcK != shape.oriSrcK || config.oriSrcM != shape.oriSrcM) {
            (config.oriSrcK != shape.oriSrcK ? Fail : Object)(call, Rule::kArgument, {"its SoftmaxConfig fixes the shape at ",
                config.oriSrcM, " x ", config.oriSrcK, ", and the tile is ", shape.oriSrcM, " x ", shape.oriSrcK});
        }
        return softmax.sum && config.oriSrcM % kRowGroup == 0 && config.oriSrcK % kFloatLanes == 0 &&
               config.oriSrcK < kBasicBlockWidthLimit;
    }
    if (!softmax.isBasicBlock || softmax.isNz || !Has(Trait::kFullSoftmax)) {
        return false;
    }
    const int64_t narrowest = kRepeatBytes / tile.dataBytes;
    if (!tile.IsWholeRepeats() || tile.columns < narrowest || tile.columns >= kBasicBlockWidthLimit) {
        Fail(call, Rule::kArgument, {"isBasicBlock needs rows in eights, of a multiple of 64 from ", narrowest,
                                     " to 1984 elements, and the tile is ", tile.rows, " x ", tile.columns});
    }
    if (shape.oriSrcK != shape.srcK) {
        Fail(call, Rule::kArgument, {"isBasicBlock would count the padding after column ", shape.oriSrcK, " in each row"});
    }
    return true;
}

// Whether the vendor's dispatcher would use the tiling as it is, rather than make a new one.
bool KeepsTiling(const SoftmaxCall& softmax, const SoftMaxShapeInfo& shape)
{
    const SoftMaxTiling* tiling = softmax.tiling;
    if (!tiling || (IsFlash(softmax) && softmax.isNz)) {
        return false;
    }
    const bool isForThisShape = tiling->srcK == shape.srcK && tiling->srcM == (softmax.isNz ? shape.oriSrcM : shape.srcM);
    const bool isTrusted = IsFlash(softmax) && !softmax.config.isCheckTiling && !softmax.tileMax && Has(Trait::kFullSoftmax);
    if (isTrusted && !isForThisShape) {
        Fail(softmax.call, Rule::kArgument, {"isCheckTiling is off, and the tiling is for ", tiling->srcM, " x ", tiling->srcK,
                                             ", not ", shape.srcM, " x ", shape.srcK});
    }
    if (isForThisShape && softmax.isNz && shape.srcM != shape.oriSrcM) {
        Fail(softmax.call, Rule::kArgument, {"the tiling is for oriSrcM = ", shape.oriSrcM,
             " rows, so that, not srcM = ", shape.srcM, ", would be taken as the height of the NZ data"});
    }
    return isForThisShape;
}

void RequireTilingFits(const SoftmaxCall& softmax, const SoftmaxTile& tile, bool isBasic, int64_t scratchBytes)
{
    const Call& call = softmax.call;
    const SoftMaxTiling& tiling = *softmax.tiling;
    if (tiling.splitM == 0) {
        Fail(call, Rule::kScratch, {"its tiling was made for too little scratch to hold one row"});
    }
    if (softmax.sum && tiling.reduceK != tile.Lanes()) {
        Fail(call, Rule::kArgument, {"its tiling has ", tiling.reduceK, " statistics in a block; give the tiling function ",
                                     "the size of sum and max, which is ", tile.statisticBytes});
    }
    // A flash tiling may have been made for either path, and the kernel cannot tell which.
    const int64_t perRow = IsFlash(softmax) ? tile.Lanes() + tile.WidenedRow() + kFloatLanes : tile.RowScratch();
    if (const int64_t needed = 4 * perRow * tiling.splitM; needed > scratchBytes) {
        Fail(call, Rule::kScratch, {"its tiling takes ", tiling.splitM, " rows at a time, which need ", needed,
                                    " bytes of scratch, and there are ", scratchBytes});
    }
    if (isBasic && tiling.tailM != 0) {
        Fail(call, Rule::kArgument, {"a basic block has no tail, so the last ", tiling.tailM, " rows would be skipped"});
    }
}

void RequireNewTilingFits(const SoftmaxCall& softmax, const SoftmaxTile& tile, bool isBasic, int64_t scratchBytes)
{
    const uint32_t perRow = softmax.isNz ? (IsFlash(softmax) ? 3 : 1) * kNzWidth + tile.columns
                                         : tile.Lanes() + tile.WidenedRow() + kFloatLanes;
    const uint32_t fit = scratchBytes / 4 / perRow;
    if (fit == 0) {
        Fail(softmax.call, Rule::kScratch, {"a row needs ", 4 * perRow, " bytes of scratch, and there are ", scratchBytes});
    }
    if (const uint32_t tail = isBasic ? tile.rows % tile.RowsOfBasicBlock(fit) : 0; tail != 0) {
        Fail(softmax.call, Rule::kScratch, {"its scratch holds ", fit, " rows, and a basic block has no tail, so the last ",
                                            tail, " would be skipped"});
    }
}

// Returns the operands that the call touches.
std::vector<Part> RequireOperandsApart(const SoftmaxCall& softmax, const CheckedSoftmax& checked)
{
    const Call& call = softmax.call;
    const auto statistic = [&](const char* role, const Local* tensor) {
        return Part{role, tensor, checked.shape.srcM * (checked.isCompact ? BitsOf(tensor->type) / 8 : kBlock)};
    };
    std::vector<Part> outputs{checked.dst}, inputs{checked.src};
    if (softmax.sum) {
        outputs.insert(outputs.end(), {statistic("sum", softmax.sum), statistic("max", softmax.max)});
    }
    if (softmax.kind == SoftmaxCall::kFlashUpdate) {
        inputs.insert(inputs.end(), {statistic("inSum", softmax.inSum), statistic("inMax", softmax.inMax)});
        outputs.push_back(statistic("expMax", softmax.expMax));
        if (softmax.tileMax) {
            outputs.push_back(statistic("outReduceMax", softmax.tileMax));
        }
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
        for (size_t j = 0; j < i; ++j) {
            RequireApart(call, outputs[i], outputs[j]);
        }
        // An output may replace the input at the same place in its list.
        for (size_t j = 0; j < inputs.size(); ++j) {
            if (i == j && softmax.kind != SoftmaxCall::kLog) {
                RequireSameOrApart(call, outputs[i], inputs[j]);
            } else {
                RequireApart(call, outputs[i], inputs[j]);
            }
        }
    }
    outputs.insert(outputs.end(), inputs.begin(), inputs.end());
    return outputs;
}

}  // namespace

void RequireSoftmaxShape(const Call& call, const SoftMaxShapeInfo& shape, DType type, bool isNz)
{
    RequireRange(call, Rule::kArgument, "srcM", shape.srcM, 1, ThisChip().ubBytes);
    RequireRange(call, Rule::kArgument, "srcK", shape.srcK, 1, ThisChip().ubBytes);
    RequireRange(call, Rule::kArgument, "oriSrcM", shape.oriSrcM, 1, shape.srcM);
    RequireRange(call, Rule::kArgument, "oriSrcK", shape.oriSrcK, 1, shape.srcK);
    RequireWholeBlocks(call, "srcK", shape.srcK, type);
    // Only the last strip is masked.
    if (isNz && shape.srcK != RoundUp(shape.oriSrcK, kNzWidth)) {
        Fail(call, Rule::kAlignment, {"srcK is ", shape.srcK, ", and NZ data needs oriSrcK = ", shape.oriSrcK, " rounded up to 16"});
    }
}

CheckedSoftmax CheckSoftmax(const SoftmaxCall& softmax)
{
    const Call& call = softmax.call;
    const bool isCompact = softmax.config.mode == SoftmaxMode::SOFTMAX_OUTPUT_WITHOUT_BRC;
    RequireSupport(softmax, isCompact);
    const SoftMaxShapeInfo shape = ShapeOf(softmax);
    RequireSoftmaxShape(call, shape, softmax.src->type, softmax.isNz);

    const uint32_t dataBytes = BitsOf(softmax.src->type) / 8;
    const SoftmaxTile tile{shape.srcM, shape.srcK, dataBytes, softmax.sum ? BitsOf(softmax.sum->type) / 8U : 4U};
    const bool isBasic = RequireBasicBlock(softmax, shape, tile);
    const int64_t bytes = int64_t{tile.rows} * tile.columns * dataBytes;
    CheckedSoftmax checked{shape, isCompact, {"dst", softmax.dst, bytes}, {"src", softmax.src, bytes}, {}};

    // The vendor's own kernel gives its first float tile the scratch of an update, which is smaller with registers.
    const bool isUpdate = softmax.kind == SoftmaxCall::kFlashUpdate || dataBytes == 4;
    const ScratchRange range = IsFlash(softmax) ? FlashScratch(tile, isUpdate, softmax.isBasicBlock, isCompact) : SoftmaxScratch(tile);
    checked.scratch = RequireScratch(call, softmax.sharedScratch, range.least, RequireOperandsApart(softmax, checked));

    const bool keepsTiling = KeepsTiling(softmax, shape);
    if (WorksInGroups()) {
        (keepsTiling ? RequireTilingFits : RequireNewTilingFits)(softmax, tile, isBasic, checked.scratch.Bytes());
    }
    return checked;
}

}  // namespace AscendC::Model
