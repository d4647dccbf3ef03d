#include "model/data.h"

#include <cstring>

namespace AscendC::Model {
namespace {

// Elements are little-endian, as the hosts are, and the first of two in a byte is its low half.
template <typename Code>
Code At(const uint8_t* bytes, int64_t index)
{
    Code code;
    std::memcpy(&code, bytes + index * sizeof code, sizeof code);
    return code;
}

inline uint64_t CodeAt(const uint8_t* bytes, int bits, int64_t index)
{
    switch (bits) {
        case 4: return bytes[index / 2] >> (index % 2 * 4) & 0xF;
        case 8: return bytes[index];
        case 16: return At<uint16_t>(bytes, index);
        case 32: return At<uint32_t>(bytes, index);
        default: return At<uint64_t>(bytes, index);
    }
}

// A 4-bit code can only gain bits.
inline void PutCode(uint8_t* bytes, int bits, int64_t index, uint64_t code)
{
    switch (bits) {
        case 4: bytes[index / 2] |= (code & 0xF) << (index % 2 * 4); break;
        case 8: bytes[index] = code; break;
        case 16: std::memcpy(bytes + index * 2, &code, 2); break;
        case 32: std::memcpy(bytes + index * 4, &code, 4); break;
        default: std::memcpy(bytes + index * 8, &code, 8);
    }
}

}  // namespace

Data Data::Of(DType type, const std::vector<float>& values)
{
    Data data(type, values.size());
    if (type == kF32) {
        std::memcpy(data.bytes.data(), values.data(), data.bytes.size());
        return data;
    }
    for (size_t i = 0; i < values.size(); ++i) {
        PutCode(data.bytes.data(), BitsOf(type), i, Encode(type, values[i]));
    }
    return data;
}

Data Data::Of(DType type, const std::vector<int64_t>& values)
{
    Data data(type, values.size());
    const int bits = BitsOf(type);
    for (size_t i = 0; i < values.size(); ++i) {
        PutCode(data.bytes.data(), bits, i, values[i]);
    }
    return data;
}

Data Data::Undefined(int64_t bytes, const Origin& origin)
{
    Data data(kU8, bytes);
    data.undefined.assign(bytes, 0xFF);
    data.origin = origin;
    return data;
}

std::vector<float> Data::Floats() const
{
    std::vector<float> values(Count());
    if (type == kF32) {
        std::memcpy(values.data(), bytes.data(), bytes.size());
        return values;
    }
    const int bits = BitsOf(type);
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] = Decode(type, CodeAt(bytes.data(), bits, i));
    }
    return values;
}

std::vector<int64_t> Data::Integers() const
{
    std::vector<int64_t> values(Count());
    const int bits = BitsOf(type), spare = IsSigned(type) ? 64 - bits : 0;
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] = static_cast<int64_t>(CodeAt(bytes.data(), bits, i) << spare) >> spare;
    }
    return values;
}

bool Data::IsDefined(int64_t element) const
{
    return IsDefined() || CodeAt(undefined.data(), BitsOf(type), element) == 0;
}

void Data::Spoil(int64_t element, const Origin& from)
{
    if (IsDefined()) {
        undefined.resize(bytes.size());
        origin = from;
    }
    PutCode(undefined.data(), BitsOf(type), element, ~0ULL);
}

void Data::Inherit(const Data& source)
{
    const int64_t count = source.IsDefined() ? 0 : source.Count();
    const int bits = BitsOf(source.type);
    for (int64_t i = 0; i < count; ++i) {
        if (CodeAt(source.undefined.data(), bits, i) != 0) {
            Spoil(i, source.origin);
        }
    }
}

void Data::Take(int64_t to, const Data& source, int64_t from, int64_t count)
{
    const int size = BitsOf(type) / 8;
    std::memcpy(&bytes[to * size], &source.bytes[from * size], count * size);
    if (!source.IsDefined()) {
        origin = IsDefined() ? source.origin : origin;
        undefined.resize(bytes.size());
        std::memcpy(&undefined[to * size], &source.undefined[from * size], count * size);
    } else if (!IsDefined()) {
        std::memset(&undefined[to * size], 0, count * size);
    }
}

}  // namespace AscendC::Model
