// The loops of `centre`, and the box of each tensor that a tile takes. Host and kernel share them.
#ifndef CENTRE_CUSTOM_TILES_H
#define CENTRE_CUSTOM_TILES_H

#include "centre_custom_tiling.h"
#include "opdsl_tiles.h"
#include "opdsl_scratch.h"

namespace opdsl {
namespace centre_custom {

using Tiling = CentreCustomTilingData;

namespace variant_default {
namespace for_y {

constexpr int kStage = 0;
enum { along_K, along_M, kLoops };
using Tile = opdsl::Tile<kLoops>;

OPDSL_INLINE Nest<kLoops> Loops(const Tiling& t)
{
    return {{
        {Walk::kParallel, t.dim_K},
        {Walk::kStreamed, t.dim_M},
    }, 2};
}

// x: f32[M, K] as ND
OPDSL_INLINE Box<2> xBox(const Tiling& t, const Tile& tile)
{
    return {4, {
        Cut(tile.span[along_M], t.dim_M),
        Cut(tile.span[along_K], t.dim_K),
    }};
}

// y: f32[M, K] as ND
OPDSL_INLINE Box<2> yBox(const Tiling& t, const Tile& tile)
{
    return {4, {
        Cut(tile.span[along_M], t.dim_M),
        Cut(tile.span[along_K], t.dim_K),
    }};
}

OPDSL_INLINE bool yIsDue(const Tile& tile)
{
    return tile.InLastPass();
}

OPDSL_INLINE int64_t ScratchBytes(const Tiling& t, const Tile& widest)
{
    int64_t largest = 0;
    largest = Max(largest, WidenedBytes(xBox(t, widest)));
    largest = Max(largest, WidenedBytes(yBox(t, widest)));
    return kScratchTiles * largest;
}

// All that the stage takes of the unified buffer.
OPDSL_INLINE int64_t UbBytes(const Tiling& t, const Tile& widest)
{
    return ScratchBytes(t, widest)
        + 2 * xBox(t, widest).BufferBytes()
        + 2 * yBox(t, widest).BufferBytes();
}

}  // namespace for_y
}  // namespace variant_default

}  // namespace centre_custom
}  // namespace opdsl

#endif
