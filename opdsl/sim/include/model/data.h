// Elements on their way through an instruction, with a note of which bits are undefined.
#pragma once

#include <vector>

#include "model/breach.h"
#include "model/numbers.h"

namespace AscendC::Model {

using Bytes = std::vector<uint8_t>;

// Where undefined values began, to finish the sentence "they come from ...".
struct Origin {
    const char* what = nullptr;
    Call call{};
};

struct Data {
    Data(DType type, int64_t count) : type(type), bytes((count * BitsOf(type) + 7) / 8) {}
    static Data Of(DType type, const std::vector<float>& values);
    static Data Of(DType type, const std::vector<int64_t>& values);  // wraps
    static Data Undefined(int64_t bytes, const Origin& origin);

    int64_t Count() const { return static_cast<int64_t>(bytes.size()) * 8 / BitsOf(type); }
    std::vector<float> Floats() const;
    std::vector<int64_t> Integers() const;

    bool IsDefined() const { return undefined.empty(); }
    bool IsDefined(int64_t element) const;
    void Spoil(int64_t element, const Origin& from);
    // Each element becomes undefined if any bit of the same element of `source` is.
    void Inherit(const Data& source);
    // Copies elements of whole bytes, defined or not.
    void Take(int64_t to, const Data& source, int64_t from, int64_t count = 1);

    DType type;
    Bytes bytes;
    Bytes undefined;  // a mask for each byte, or empty if all are defined
    Origin origin;
};

}  // namespace AscendC::Model
