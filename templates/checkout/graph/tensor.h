// As much of the graph engine's types as the tiling API names. A checkout of asc-devkit lacks them.
#pragma once

#include <cstdint>
#include <vector>

namespace ge {
enum DataType : int;

class Shape {
public:
    explicit Shape(const std::vector<int64_t>& sizes);
};
}  // namespace ge
