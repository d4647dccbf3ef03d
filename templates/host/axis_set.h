// Folds a shape by a list of axes that are reduced.
#pragma once

#include <algorithm>

#include "opdsl_axes.h"

namespace opdsl {

class AxisSet {
public:
    AxisSet(const Shape& shape, const Shape& axes) : shape_(shape), axes_(axes) {}

    // As in a spec, a scalar may be reduced along the axis 0 or -1.
    bool AreAllThere() const
    {
        const int64_t rank = Max(Rank(shape_), 1);
        return std::all_of(axes_.begin(), axes_.end(), [=](int64_t axis) { return IsWithin(-rank, axis, rank - 1); });
    }

    Shape Whole() const { return shape_; }
    Shape Kept() const { return Left(0); }
    Shape KeptWithOnes() const { return Left(1); }

    // From the last axis back: the product of those that are kept, of the reduced ones before them, and so on.
    Shape InTurns() const
    {
        Shape turns(9, 1);
        size_t turn = 0;
        for (int64_t axis = Rank(shape_) - 1; axis >= 0; --axis) {
            turn += shape_[axis] != 1 && Has(axis) != (turn % 2 == 1);
            turns[turn] *= shape_[axis];
        }
        return turns;
    }

private:
    bool Has(int64_t wanted) const
    {
        return std::any_of(axes_.begin(), axes_.end(), [&](int64_t axis) { return FloorMod(axis, Rank(shape_)) == wanted; });
    }

    Shape Left(size_t ones) const
    {
        Shape sizes;
        for (int64_t axis = 0; axis < Rank(shape_); ++axis) {
            sizes.insert(sizes.end(), Has(axis) ? ones : 1, Has(axis) ? 1 : shape_[axis]);
        }
        return sizes;
    }

    Shape shape_, axes_;
};

inline bool AreOnesOutside(Shape sizes, size_t first, size_t end)
{
    sizes.erase(sizes.begin() + first, sizes.begin() + end);
    return sizes == Shape(sizes.size(), 1);
}

}  // namespace opdsl
