// Host side of the softmax family.
#include <algorithm>

#include "lib/softmax_split.h"
#include "model/machine.h"
#include "tiling/tiling_api.h"

namespace AscendC::Model {
namespace {

constexpr uint32_t kFloat = sizeof(float);

SoftmaxTile TileOf(const Call& call, const ge::Shape& shape, uint32_t dataBytes, uint32_t statisticBytes)
{
    for (uint32_t bytes : {dataBytes, statisticBytes}) {
        if (bytes != 2 && bytes != 4) {
            Fail(call, Rule::kArgument, {"a type size is ", bytes, ", not that of half or float"});
        }
    }
    RequireRange(call, Rule::kArgument, "the number of elements", shape.GetShapeSize(), 1, UINT32_MAX);
    const uint32_t columns = shape.GetDim(shape.GetDimNum() - 1);
    return {static_cast<uint32_t>(shape.GetShapeSize() / columns), columns, dataBytes, statisticBytes};
}

// Chips with vector registers keep the whole tile in scratch.
ScratchRange WholeTileScratch(const SoftmaxTile& tile, uint32_t perRow)
{
    const uint32_t staged = tile.rows * (perRow + tile.columns) + 4 * kFloatLanes + RoundUp(tile.rows, kRowGroup);
    return {kFloat * std::max(staged, tile.rows * (tile.Lanes() + tile.columns)),
            kFloat * std::max(staged, tile.rows * tile.RowScratch())};
}

ScratchRange WholeTileUpdateScratch(const SoftmaxTile& tile, bool isBasic)
{
    const bool isHalf = tile.dataBytes == 2, isMixed = isHalf && tile.statisticBytes == 4;
    const uint32_t maxima = (isHalf ? 2 : 1) * RoundUp(tile.rows, kFloatLanes);
    const uint32_t least = maxima + tile.rows * ((isMixed ? 3 : 2) * tile.Lanes() + tile.WidenedRow());
    const uint32_t perRow = (isHalf && !isBasic ? 2 : 1) * tile.Lanes() + tile.WidenedRow() + kFloatLanes;
    return {kFloat * least, kFloat * (tile.rows <= 2 ? least : tile.rows * perRow)};
}

template <typename Tiling>
Tiling PlainTiling(const Call& call, const ge::Shape& shape, uint32_t typeSize, uint32_t scratchBytes)
{
    const SoftmaxTile tile = TileOf(call, shape, typeSize, typeSize);
    return tile.InGroupsOf<Tiling>(tile.RowsOfBasicBlock(scratchBytes / kFloat / tile.RowScratch()));
}

}  // namespace

ScratchRange SoftmaxScratch(const SoftmaxTile& tile)
{
    if (Has(Trait::kSoftmaxTileScratch)) {
        return WholeTileScratch(tile, kRowGroup);
    }
    return {kFloat * tile.RowScratch(), kFloat * tile.RowScratch() * tile.rows};
}

ScratchRange FlashScratch(const SoftmaxTile& tile, bool isUpdate, bool isBasicBlock, bool isCompact)
{
    const bool isBasic = isBasicBlock && tile.IsWholeRepeats();
    if (Has(Trait::kRegisters)) {
        return isUpdate ? WholeTileUpdateScratch(tile, isBasic)
                        : ScratchRange{WholeTileScratch(tile, isBasicBlock ? 4 : kRowGroup).least,
                                       WholeTileScratch(tile, kRowGroup).most};
    }
    const bool hasBasicRows = isBasicBlock && tile.columns % kFloatLanes == 0;
    const uint32_t fewest = isCompact ? std::min(32 / tile.dataBytes, tile.rows) : hasBasicRows ? kRowGroup : 1;
    uint32_t most = tile.rows;
    while (isBasic && most * tile.columns >= 256 * kFloatLanes) {
        most /= 2;
    }
    return {kFloat * fewest * tile.FlashRowScratch(hasBasicRows), kFloat * most * tile.FlashRowScratch(isBasic)};
}

}  // namespace AscendC::Model

namespace AscendC {

using Model::Site;

uint32_t GetSoftMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool, Site site)
{
    return SoftmaxScratch(Model::TileOf({"GetSoftMaxMinTmpSize", site}, shape, typeSize, typeSize)).least;
}

uint32_t GetSoftMaxMaxTmpSize(const ge::Shape& shape, uint32_t typeSize, bool, Site site)
{
    return SoftmaxScratch(Model::TileOf({"GetSoftMaxMaxTmpSize", site}, shape, typeSize, typeSize)).most;
}

void SoftMaxTilingFunc(const ge::Shape& shape, uint32_t typeSize, uint32_t tmpBytes, Model::AnySoftMaxTiling tiling, Site site)
{
    tiling.Set(Model::PlainTiling<SoftMaxTiling>({"SoftMaxTilingFunc", site}, shape, typeSize, tmpBytes));
}

bool IsBasicBlockInSoftMax(Model::AnySoftMaxTiling tiling, uint32_t typeSize)
{
    const SoftMaxTiling plain = tiling.Get();
    return plain.tailM == 0 && plain.srcK * typeSize >= Model::kRepeatBytes &&
           plain.srcK < Model::kBasicBlockWidthLimit && plain.srcK % Model::kFloatLanes == 0;
}

uint32_t GetLogSoftMaxMinTmpSize(const ge::Shape& shape, uint32_t typeSize, bool, Site site)
{
    return SoftmaxScratch(Model::TileOf({"GetLogSoftMaxMinTmpSize", site}, shape, typeSize, typeSize)).least;
}

uint32_t GetLogSoftMaxMaxTmpSize(const ge::Shape& shape, uint32_t typeSize, bool, Site site)
{
    return SoftmaxScratch(Model::TileOf({"GetLogSoftMaxMaxTmpSize", site}, shape, typeSize, typeSize)).most;
}

void LogSoftMaxTilingFunc(const ge::Shape& shape, uint32_t typeSize, uint32_t tmpBytes, Model::AnyLogSoftMaxTiling tiling,
                          Site site)
{
    tiling.Set(Model::PlainTiling<LogSoftMaxTiling>({"LogSoftMaxTilingFunc", site}, shape, typeSize, tmpBytes));
}

uint32_t GetSoftMaxFlashV2MinTmpSize(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, bool isUpdate,
                                     bool isBasicBlock, bool isFlashOutputBrc, Site site)
{
    const auto tile = Model::TileOf({"GetSoftMaxFlashV2MinTmpSize", site}, shape, dataSize, statisticSize);
    return FlashScratch(tile, isUpdate, isBasicBlock, isFlashOutputBrc).least;
}

uint32_t GetSoftMaxFlashV2MaxTmpSize(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, bool isUpdate,
                                     bool isBasicBlock, bool isFlashOutputBrc, Site site)
{
    const auto tile = Model::TileOf({"GetSoftMaxFlashV2MaxTmpSize", site}, shape, dataSize, statisticSize);
    return FlashScratch(tile, isUpdate, isBasicBlock, isFlashOutputBrc).most;
}

void SoftMaxFlashV2TilingFunc(const ge::Shape& shape, uint32_t dataSize, uint32_t statisticSize, uint32_t tmpBytes,
                              Model::AnySoftMaxTiling tiling, bool, bool isBasicBlock, bool isFlashOutputBrc, Site site)
{
    const auto tile = Model::TileOf({"SoftMaxFlashV2TilingFunc", site}, shape, dataSize, statisticSize);
    tiling.Set(tile.FlashTiling(tmpBytes, isBasicBlock, false, isFlashOutputBrc));
}

}  // namespace AscendC
