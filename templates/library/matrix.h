// Where the parts of a matrix lie, in plain C++11 that the host and the kernel share.
#ifndef OPDSL_MATRIX_H
#define OPDSL_MATRIX_H

#include "opdsl_tiles.h"

namespace opdsl {
namespace library {

constexpr int64_t kZeroBytes = 2048;  // of the buffer from which padding is cleared

enum class Layout {
    kND,      // row by row
    kNZ,      // in strips of `width` columns, each row by row
    kLanes,   // one value a row, repeated to fill a block
    kSingle,  // one value a row
};

struct Patch {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
};

// `count` runs of `length` bytes. They are `stride` bytes apart in global memory, and `pitch` in
// the unified buffer.
struct Runs {
    int64_t offset;
    int64_t count;
    int64_t length;
    int64_t stride;
    int64_t pitch;
};

// The first `rows` and `columns` count; the rest of what is stored is padding. A patch has the
// same layout in the unified buffer, where an ND row is rounded up to `width` items.
struct Matrix {
    Layout layout;
    int64_t itemBytes;
    int64_t width;
    int64_t rows;
    int64_t columns;
    int64_t storedRows;
    int64_t storedColumns;

    OPDSL_INLINE int64_t Items() const { return storedRows * storedColumns; }
    OPDSL_INLINE int64_t Pitch(int64_t count) const { return RoundUp(count, width); }
    OPDSL_INLINE bool IsStatistic() const { return layout == Layout::kLanes || layout == Layout::kSingle; }

    // In items. An NZ column must start a strip.
    OPDSL_INLINE int64_t Offset(int64_t row, int64_t column) const
    {
        if (IsStatistic()) {
            return layout == Layout::kLanes ? row * width : row;
        }
        return layout == Layout::kNZ ? column * storedRows + row * width : row * storedColumns + column;
    }

    OPDSL_INLINE int64_t BufferBytes(int64_t patchRows, int64_t patchColumns) const
    {
        const int64_t items = IsStatistic() ? Offset(patchRows, 0) : patchRows * Pitch(patchColumns);
        return RoundUp(items * itemBytes, kBlockBytes);
    }

    // A patch, with as much of the padding as lies in its rows' last blocks.
    OPDSL_INLINE Runs RunsOf(const Patch& patch) const
    {
        const int64_t offset = Offset(patch.row, patch.column) * itemBytes;
        const int64_t pitch = Pitch(patch.columns);
        if (IsStatistic()) {
            return OneRun(offset, Offset(patch.rows, 0) * itemBytes);
        }
        if (layout == Layout::kNZ) {
            const int64_t length = patch.rows * width * itemBytes;
            return {offset, pitch / width, length, storedRows * width * itemBytes, length};
        }
        const int64_t length = Min(pitch, storedColumns - patch.column) * itemBytes;
        return {offset, patch.rows, length, storedColumns * itemBytes, pitch * itemBytes};
    }

    // The padding that no patch takes: what is beside the rows, and what is below them.
    OPDSL_INLINE Runs PaddingBeside() const
    {
        const int64_t start = Pitch(columns);
        const int64_t rest = IsStatistic() ? 0 : Max(storedColumns - start, 0) * itemBytes;
        const int64_t offset = Offset(0, start) * itemBytes;
        return layout == Layout::kNZ ? OneRun(offset, rest * storedRows)
                                     : Runs{offset, rows, rest, storedColumns * itemBytes, 0};
    }

    OPDSL_INLINE Runs PaddingBelow() const
    {
        if (layout == Layout::kNZ) {
            return RunsOf({rows, storedRows - rows, 0, columns});
        }
        return OneRun(Offset(rows, 0) * itemBytes, Offset(storedRows - rows, 0) * itemBytes);
    }

    static OPDSL_INLINE Runs OneRun(int64_t offset, int64_t length)
    {
        return {offset, 1, length, length, RoundUp(length, kBlockBytes)};
    }
};

}  // namespace library
}  // namespace opdsl

#endif
