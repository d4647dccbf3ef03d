// How the softmax family cuts a tile into groups of rows that fit its scratch space. The host and the
// kernel both work this out, by the vendor's formulas, so that sizes are the ones a chip would need.
#pragma once

#include "kernel_tiling/kernel_tiling.h"

namespace AscendC::Model {

constexpr uint32_t kFloatLanes = 64;
constexpr uint32_t kRowGroup = 8;
constexpr uint32_t kNzWidth = 16;
constexpr uint32_t kBasicBlockWidthLimit = 2048;

struct SoftmaxTile {
    uint32_t rows;
    uint32_t columns;
    uint32_t dataBytes;
    uint32_t statisticBytes;

    constexpr uint32_t Lanes() const { return 32 / statisticBytes; }
    constexpr uint32_t WidenedRow() const { return dataBytes == 2 ? columns : 0; }
    constexpr bool IsWholeRepeats() const { return rows % kRowGroup == 0 && columns % kFloatLanes == 0; }

    // Floats of scratch for each row of a group.
    constexpr uint32_t RowScratch() const { return Lanes() + columns + kFloatLanes; }
    constexpr uint32_t FlashRowScratch(bool isBasicBlock) const
    {
        const uint32_t more = isBasicBlock ? (columns == 1024 ? kFloatLanes : 0) : (dataBytes == 2 ? Lanes() : 0);
        return Lanes() + WidenedRow() + kFloatLanes + more;
    }

    constexpr uint32_t RowsThatFit(uint32_t fit, uint32_t unit = kRowGroup) const
    {
        return fit >= rows ? rows : fit > unit ? fit / unit * unit : fit;
    }

    // Equal groups, each within the 255 repeats of one instruction.
    constexpr uint32_t RowsOfBasicBlock(uint32_t fit) const
    {
        uint32_t group = RowsThatFit(fit);
        if (group > kRowGroup && IsWholeRepeats()) {
            while (rows % group != 0) {
                group -= kRowGroup;
            }
            while (group * columns >= 256 * kFloatLanes) {
                group /= 2;
            }
        }
        return group;
    }

    template <typename Tiling = tiling::SoftMaxTiling>
    constexpr Tiling InGroupsOf(uint32_t group) const
    {
        const uint32_t whole = group ? rows / group : 0, tail = group ? rows % group : 0;
        return {rows, columns, rows * columns, rows, Lanes(), rows * Lanes(),
                group, columns, group * columns, group, Lanes(), group * Lanes(),
                whole, tail, tail * columns, tail * Lanes()};
    }

    constexpr tiling::SoftMaxTiling FlashTiling(uint32_t scratchBytes, bool isBasicBlock, bool isNz, bool isCompact) const
    {
        const bool isBasic = isBasicBlock && !isNz && IsWholeRepeats();
        const uint32_t fit = scratchBytes / 4 / (isNz ? 3 * kNzWidth + columns : FlashRowScratch(isBasic));
        return InGroupsOf(RowsThatFit(isBasic ? RowsOfBasicBlock(fit) : fit, isCompact ? 32 / dataBytes : kRowGroup));
    }
};

struct ScratchRange {
    uint32_t least;
    uint32_t most;
};

// In bytes, on this chip.
ScratchRange SoftmaxScratch(const SoftmaxTile& tile);
ScratchRange FlashScratch(const SoftmaxTile& tile, bool isUpdate, bool isBasicBlock, bool isCompact);

}  // namespace AscendC::Model
