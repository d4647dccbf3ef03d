// Yours to change: emit always writes the same here, and so keeps your edit.
#ifndef OPDSL_SCRATCH_H
#define OPDSL_SCRATCH_H

namespace opdsl {

// The scratch space of Compute, in tiles of the largest tensor at 4 bytes an element.
constexpr int kScratchTiles = 3;

}  // namespace opdsl

#endif
