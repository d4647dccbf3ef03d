#include "model/data.h"

#include <algorithm>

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

// Calls `visit` with a value of the signed or unsigned integer type of that width, so that its loop has no choice to make.
template <typename Visit>
void WithInteger(int bits, bool isSigned, Visit visit)
{
    switch (bits) {
        case 8: return isSigned ? visit(int8_t{}) : visit(uint8_t{});
        case 16: return isSigned ? visit(int16_t{}) : visit(uint16_t{});
        case 32: return isSigned ? visit(int32_t{}) : visit(uint32_t{});
        default: return visit(int64_t{});
    }
}

// The value of each code of a float of 16 bits or fewer.
const float* ValuesOf(DType type)
{
    static std::vector<float> tables[kF64];
    std::vector<float>& table = tables[type];
    for (uint32_t code = table.size(); code < 1U << BitsOf(type); ++code) {
        table.push_back(Decode(type, code));
    }
    return table.data();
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
    if (bits < 8) {
        for (size_t i = 0; i < values.size(); ++i) {
            PutCode(data.bytes.data(), bits, i, values[i]);
        }
        return data;
    }
    WithInteger(bits, false, [&](auto code) { std::copy(values.begin(), values.end(), reinterpret_cast<decltype(code)*>(data.bytes.data())); });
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
    if (type == kF32) {
        const float* first = reinterpret_cast<const float*>(bytes.data());
        return {first, first + Count()};
    }
    std::vector<float> values(Count());
    if (BitsOf(type) == 16) {
        const uint16_t* codes = reinterpret_cast<const uint16_t*>(bytes.data());
        std::transform(codes, codes + values.size(), values.begin(), [table = ValuesOf(type)](uint16_t code) { return table[code]; });
        return values;
    }
    const int bits = BitsOf(type);
    const float* table = values.empty() ? nullptr : ValuesOf(type);
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] = table[CodeAt(bytes.data(), bits, i)];
    }
    return values;
}

std::vector<int64_t> Data::Integers() const
{
    std::vector<int64_t> values(Count());
    const int bits = BitsOf(type);
    if (bits < 8) {
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = static_cast<int64_t>(CodeAt(bytes.data(), bits, i) << 60) >> 60;
        }
        return values;
    }
    WithInteger(bits, IsSigned(type), [&](auto code) { std::copy_n(reinterpret_cast<const decltype(code)*>(bytes.data()), values.size(), values.begin()); });
    return values;
}

bool Data::IsMarked(int64_t element) const { return CodeAt(undefined.data(), BitsOf(type), element) != 0; }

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
    const int bits = BitsOf(source.type);
    const int64_t count = source.undefined.size() * 8 / bits;
    for (int64_t i = FirstNonZero(source.undefined.data(), source.undefined.size()) * 8 / bits; i < count; ++i) {
        if (CodeAt(source.undefined.data(), bits, i) != 0) {
            Spoil(i, source.origin);
        }
    }
}

void Data::TakeMarks(int64_t to, const Data& source, int64_t from, int64_t count)
{
    if (source.IsDefined()) {
        std::memset(&undefined[to], 0, count);
        return;
    }
    origin = IsDefined() ? source.origin : origin;
    undefined.resize(bytes.size());
    CopyBytes(&undefined[to], &source.undefined[from], count);
}

}  // namespace AscendC::Model
