// Where the elements of a tensor lie, if they are those of another at fixed strides.
#pragma once

#include "opdsl_axes.h"

namespace opdsl {

struct Line {
    int64_t size, stride;
};

// Several lines, if a reshape has made it of axes that do not lie together.
struct Axis {
    int64_t size;
    std::vector<Line> lines;
};

// From the start of an axis to one of its elements.
inline int64_t OffsetOf(const Axis& axis, int64_t place)
{
    int64_t offset = 0;
    for (auto line = axis.lines.rbegin(); line != axis.lines.rend(); place /= line++->size) {
        offset += place % line->size * line->stride;
    }
    return offset;
}

// The lines of `count` elements of an axis, `step` apart from `first` on. False if they lie on none.
inline bool Picks(const Axis& axis, int64_t first, int64_t count, int64_t step, std::vector<Line>& lines)
{
    for (auto line = axis.lines.rbegin(); line != axis.lines.rend() && count > 1; first /= line++->size) {
        const int64_t apart = Max(step, -step), at = first % line->size;
        const int64_t inside = (step > 0 ? line->size - 1 - at : at) / apart + 1;
        if (apart % line->size == 0) {
            step /= line->size;
        } else if (count <= inside || (inside * apart == line->size && count % inside == 0)) {
            lines.insert(lines.begin(), {Min(count, inside), line->stride * step});
            count /= Min(count, inside), step /= apart;
        } else {
            return false;
        }
    }
    return true;
}

inline int64_t Volume(const Shape& shape)
{
    int64_t volume = 1;
    for (const int64_t size : shape) {
        volume *= size;
    }
    return volume;
}

struct View {
    View() {}

    // Of a whole tensor.
    explicit View(const Shape& whole) : View({Axis{Volume(whole), {Line{Volume(whole), 1}}}}, 0) { shape = whole; }

    View(const std::vector<Axis>& axes, int64_t first) : start(first)
    {
        for (const Axis& axis : axes) {
            shape.push_back(axis.size);
            for (const Line& line : axis.lines) {
                if (!walk.empty() && walk.back().stride == line.size * line.stride) {
                    walk.back() = {walk.back().size * line.size, line.stride};
                } else if (line.size != 1) {
                    walk.push_back(line);
                }
            }
        }
        if (Volume(shape) == 0) {
            walk = {Line{0, 1}}, start = 0;
        }
    }

    // Finds the lines of each axis of the shape. False if an axis ends at no fixed place in a line.
    bool Split(std::vector<Axis>& axes) const
    {
        std::vector<Line> rest = walk;
        for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
            Axis& axis = *axes.insert(axes.begin(), Axis{*size, {}});
            for (int64_t left = Volume(shape) == 0 ? 1 : *size; left > 1;) {
                const Line line = {Min(left, rest.back().size), rest.back().stride};
                if (Max(left, rest.back().size) % line.size != 0) {
                    return false;
                }
                axis.lines.insert(axis.lines.begin(), line);
                left /= line.size;
                rest.back() = {rest.back().size / line.size, line.stride * line.size};
                rest.resize(rest.size() - (rest.back().size == 1));
            }
        }
        return true;
    }

    Shape shape;
    std::vector<Line> walk;  // the elements in row-major order, in as few lines as there can be
    int64_t start = 0;
};

// A walk, in the slots of a kernel: some outer lines, a tile's rows, some inner lines, and its columns.
struct Slots {
    enum Form { kRuns, kForwards, kBackwards, kTurned };
    static constexpr size_t kSide = 6;  // outer lines, and inner ones

    // For a walk of up to 8 lines. The rows are those along which the input lies, if the columns are not.
    explicit Slots(std::vector<Line> walk) : lines(2 * kSide + 2, Line{1, 0})
    {
        walk.insert(walk.begin(), Max(2 - static_cast<int64_t>(walk.size()), 0), Line{1, 0});
        const Line columns = lines.back() = walk.back();
        form = columns.stride == 1 ? kRuns : columns.stride < 0 ? kBackwards : kForwards;
        size_t rows = walk.size() - 2;
        for (size_t at = 0; form != kRuns && at + 1 < walk.size(); ++at) {
            if (walk[at].stride == 1) {
                form = kTurned, rows = at;
            }
        }
        for (size_t at = 0; at + 1 < walk.size(); ++at) {
            lines[at <= rows ? kSide - rows + at : lines.size() - walk.size() + at] = walk[at];
        }
    }

    std::vector<Line> lines;
    Form form;
};

}  // namespace opdsl
