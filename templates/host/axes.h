// Folds shapes of any rank into the few dims that a kernel has.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "../op_kernel/opdsl_sizes.h"
#include "opdsl_chip.h"

namespace opdsl {

using Shape = std::vector<int64_t>;

inline int64_t Rank(const Shape& shape) { return static_cast<int64_t>(shape.size()); }

inline bool IsWithin(int64_t least, int64_t value, int64_t most) { return least <= value && value <= most; }

inline Shape Joined(std::initializer_list<Shape> parts)
{
    Shape all;
    for (const Shape& part : parts) {
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

// Whether no size is negative, and no product of them can overflow.
inline bool IsFoldable(const Shape& shape)
{
    int64_t room = kMostItems;
    for (const int64_t size : shape) {
        room = size < 0 ? 0 : room / Max(size, 1);
    }
    return room > 0;
}

// When two neighbouring axes may become one.
enum class Merge { kAlways, kIfStretchedAlike, kIfEqual, kNever };

// Some axes of several shapes, which are lined up at their ends. A shape has the size 1 on an axis that it lacks.
class Axes {
public:
    Axes(const std::vector<Shape>& shapes, int64_t start, int64_t stop) : columns_(stop - start)
    {
        int64_t rank = 0;
        for (const Shape& shape : shapes) {
            rank = Max(rank, Rank(shape));
        }
        for (const Shape& shape : shapes) {
            const int64_t lacking = rank - Rank(shape);
            lacking_.push_back(Max(lacking - start, 0));
            for (int64_t at = start; at < stop; ++at) {
                columns_[at - start].push_back(at < lacking ? 1 : shape[at - lacking]);
            }
        }
    }

    // A size for each axis that one of these shapes has, from the sizes of all the shapes there.
    Shape Each(std::initializer_list<size_t> shapes, const std::function<int64_t(const Shape&)>& size) const
    {
        int64_t first = INT64_MAX;
        for (const size_t shape : shapes) {
            first = Min(first, lacking_[shape]);
        }
        Shape sizes;
        for (size_t at = first; at < columns_.size(); ++at) {
            sizes.push_back(size(columns_[at]));
        }
        return sizes;
    }

    Shape Of(size_t shape) const
    {
        return Each({shape}, [=](const Shape& sizes) { return sizes[shape]; });
    }

    // As few as there can be. An axis on which every size is 1 is left out.
    Axes Merged(Merge merge) const
    {
        Axes fewer = *this;
        fewer.columns_.clear();
        for (const Shape& column : columns_) {
            if (!fewer.columns_.empty() && MayMerge(merge, fewer.columns_.back(), column)) {
                for (size_t shape = 0; shape < column.size(); ++shape) {
                    fewer.columns_.back()[shape] *= column[shape];
                }
            } else if (Stretched(column) != 1) {
                fewer.columns_.push_back(column);
            }
        }
        return fewer;
    }

    // The size of a shape on an axis, which is counted back from the last.
    int64_t At(size_t shape, size_t back) const { return back < columns_.size() ? columns_.rbegin()[back][shape] : 1; }

    // Whether they fit in these slots. `*` takes any axis, and `=` one on which the shapes agree.
    bool Fit(const std::string& slots) const
    {
        bool fits = columns_.size() <= slots.size();
        for (size_t back = 0; fits && back < columns_.size(); ++back) {
            const Shape& column = columns_.rbegin()[back];
            fits = slots.rbegin()[back] == '*' || column == Shape(column.size(), column[0]);
        }
        return fits;
    }

private:
    // What the sizes broadcast to, if they do.
    static int64_t Stretched(const Shape& sizes)
    {
        int64_t full = 1;
        for (const int64_t size : sizes) {
            full = full == 1 ? size : full;
        }
        return full;
    }

    static bool MayMerge(Merge merge, const Shape& high, const Shape& low)
    {
        bool isAlike = merge != Merge::kNever;
        for (size_t shape = 0; shape < high.size(); ++shape) {
            const bool isFull = high[shape] == Stretched(high) && low[shape] == Stretched(low);
            const bool isStretched = merge == Merge::kIfStretchedAlike && high[shape] == 1 && low[shape] == 1;
            isAlike = isAlike && (isFull || isStretched);
        }
        return isAlike || merge == Merge::kAlways;
    }

    std::vector<Shape> columns_;  // for each axis, the size of each shape
    Shape lacking_;               // how many of the first axes each shape lacks
};

}  // namespace opdsl
