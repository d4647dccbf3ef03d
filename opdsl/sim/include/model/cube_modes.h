// What the cube's calls set for later ones. Not for kernels.
#pragma once

#include <optional>
#include <vector>

#include "model/tensors.h"

namespace AscendC::Model {

struct FeatureMap {
    int64_t height, width;
    int64_t left, right, top, bottom;  // its padding
};

struct WindowRepeats {
    int64_t stride = 0;
    int64_t times = 1;
    int64_t mode = 0;
};

// Strides count what they do in the call that gave them.
struct Matrices {
    int64_t count = 1;
    int64_t srcStride = 0;
    int64_t dstStride = 0;
    int64_t rowStride = 1;
};

struct UnitFlag {
    bool isSet = false;
    bool coversLastUse = false;  // the last call on its fractal changed it
};

struct CubeModes {
    std::optional<FeatureMap> featureMap;
    std::optional<uint32_t> paddingBits;
    WindowRepeats repeats;
    std::optional<int64_t> windowStride;
    int64_t boundary = 0;

    bool roundsToHf32 = false;
    bool tiesTowardZero = false;

    std::optional<Matrices> matrices;
    std::optional<uint64_t> quantWord;
    std::optional<Local> quantWords;

    std::vector<UnitFlag> unitFlags;  // for each fractal of L0C
    Call unitFlagSetter{};
};

}  // namespace AscendC::Model
