// Elements on their way through an instruction, with a note of which bits are undefined.
#pragma once

#include <cstring>
#include <vector>

#include "model/breach.h"
#include "model/numbers.h"

namespace AscendC::Model {

using Bytes = std::vector<uint8_t>;

// Most copies are of one element, for which a call to the library costs more than the copy.
inline void CopyBytes(void* to, const void* from, size_t count)
{
    switch (count) {
        case 2: std::memcpy(to, from, 2); break;
        case 4: std::memcpy(to, from, 4); break;
        case 8: std::memcpy(to, from, 8); break;
        default: std::memcpy(to, from, count);
    }
}

inline bool IsAllZero(const uint8_t* bytes, int64_t count)
{
    if (count == 2 || count == 4) {
        return (bytes[0] | bytes[1] | bytes[count - 2] | bytes[count - 1]) == 0;
    }
    return count == 0 || (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, count - 1) == 0);
}

// `count` if there is none.
inline int64_t FirstNonZero(const uint8_t* bytes, int64_t count)
{
    int64_t at = 0;
    for (uint64_t word; at + 8 <= count && (std::memcpy(&word, bytes + at, 8), word == 0);) {
        at += 8;
    }
    while (at < count && bytes[at] == 0) {
        ++at;
    }
    return at;
}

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
    bool IsDefined(int64_t element) const { return IsDefined() || !IsMarked(element); }
    bool IsMarked(int64_t element) const;
    void Spoil(int64_t element, const Origin& from);
    // Each element becomes undefined if any bit of the same element of `source` is.
    void Inherit(const Data& source);
    // Copies elements of whole bytes, defined or not.
    void Take(int64_t to, const Data& source, int64_t from, int64_t count = 1)
    {
        const int size = BitsOf(type) / 8;
        CopyBytes(&bytes[to * size], &source.bytes[from * size], count * size);
        if (!IsDefined() || !source.IsDefined()) {
            TakeMarks(to * size, source, from * size, count * size);
        }
    }
    void TakeMarks(int64_t to, const Data& source, int64_t from, int64_t count);

    DType type;
    Bytes bytes;
    Bytes undefined;  // a mask for each byte, or empty if all are defined
    Origin origin;
};

}  // namespace AscendC::Model
