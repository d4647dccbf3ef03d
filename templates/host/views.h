// Where the elements of a tensor lie, if they are those of another at fixed strides.
#pragma once

#include "opdsl_axes.h"

namespace opdsl {

struct Line {
    int64_t size, stride;
};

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
    explicit View(const Shape& whole) : View({Line{Volume(whole), 1}}, 0) { shape = whole; }

    // With a line for each axis.
    View(const std::vector<Line>& lines, int64_t first) : start(first)
    {
        for (const Line& line : lines) {
            shape.push_back(line.size);
            if (!walk.empty() && walk.back().stride == line.size * line.stride) {
                walk.back() = {walk.back().size * line.size, line.stride};
            } else if (line.size != 1) {
                walk.push_back(line);
            }
        }
        if (Volume(shape) == 0) {
            walk = {Line{0, 1}}, start = 0;
        }
    }

    // Finds a line for each axis of the shape, if there are such. One of size 1 has the stride 0.
    bool Split(std::vector<Line>& lines) const
    {
        std::vector<Line> rest = walk;
        for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
            lines.insert(lines.begin(), {*size, 0});
            if (*size == 1 || Volume(shape) == 0) {
                continue;
            }
            if (rest.back().size % *size != 0) {
                return false;
            }
            lines.front().stride = rest.back().stride;
            rest.back() = {rest.back().size / *size, rest.back().stride * *size};
            rest.resize(rest.size() - (rest.back().size == 1));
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
