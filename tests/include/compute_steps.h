// For the Compute steps that tests fill into skeletons.
#pragma once

#include <initializer_list>
#include <map>

#include "kernel_operator.h"

// An element of a tile, by its place in the whole tensor. It traps unless the tile holds that place.
template <typename T, typename Box>
auto Element(const AscendC::LocalTensor<T>& tile, const Box& box, std::initializer_list<int64_t> place)
{
    bool isHeld = place.size() == std::size(box.axis);
    int64_t index = 0;
    const auto* range = box.axis;
    for (const int64_t at : place) {
        isHeld = isHeld && range->start <= at && at < range->start + range->count;
        const bool isLast = range + 1 == std::end(box.axis);
        index = index * (isLast ? box.Pitch() / int64_t(sizeof(T)) : range->count) + at - range->start;
        ++range;
    }
    if (!isHeld) {
        AscendC::Trap();
    }
    return tile(index);
}

// Fills a whole buffer with the letter Z.
inline void Mark(const AscendC::LocalTensor<uint8_t>& buffer)
{
    AscendC::Duplicate(buffer.ReinterpretCast<uint32_t>(), 0x5A5A5A5Au, buffer.GetSize() / 4);
}

#define EACH(i, loop) for (int64_t i = tile.span[loop].start; i < tile.span[loop].start + tile.span[loop].count; ++i)
#define AT(name, ...) Element(name##Local, name##Box(t, tile), {__VA_ARGS__})
