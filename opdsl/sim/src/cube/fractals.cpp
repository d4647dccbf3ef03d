// The layouts of the cube's matrices, and the rules that several of its calls have.
#include <algorithm>

#include "model/cube.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

// `move(to, from)` rearranges bytes, and so also the marks of the undefined ones.
template <typename Move>
Data Rearranged(const Data& source, int64_t bytes, Move move)
{
    Data result(kU8, bytes);
    result.type = source.type;
    move(result.bytes.data(), source.bytes.data());
    if (!source.IsDefined()) {
        result.undefined.resize(bytes);
        result.origin = source.origin;
        move(result.undefined.data(), source.undefined.data());
    }
    return result;
}

template <typename Code>
void Transpose(uint8_t* to, int64_t toPitch, const uint8_t* from, int64_t fromPitch, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
            reinterpret_cast<Code*>(to)[column * toPitch + row] = reinterpret_cast<const Code*>(from)[row * fromPitch + column];
        }
    }
}

void TransposeNibbles(uint8_t* to, int64_t toPitch, const uint8_t* from, int64_t fromPitch, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
            to[(column * toPitch + row) / 2] |= (from[(row * fromPitch + column) / 2] >> column % 2 * 4 & 0xF) << row % 2 * 4;
        }
    }
}

auto TransposerOf(DType type)
{
    const int bits = BitsOf(type);
    return bits == 4 ? TransposeNibbles : bits == 8 ? Transpose<uint8_t> : bits == 16 ? Transpose<uint16_t> : Transpose<uint32_t>;
}

// Most pieces have one of these sizes, for which a call to the library costs more than the copy.
inline void CopyPiece(uint8_t* to, const uint8_t* from, int64_t bytes)
{
    bytes == kBlock ? std::memcpy(to, from, kBlock) : bytes == kSumRowBytes ? std::memcpy(to, from, kSumRowBytes) : std::memcpy(to, from, bytes);
}

}  // namespace

Data Transposed(const Data& strips, int64_t rows)
{
    const int64_t width = ElementsPerBlock(strips.type), columns = strips.Count() / rows;
    return Rearranged(strips, strips.bytes.size(), [&, transpose = TransposerOf(strips.type)](uint8_t* to, const uint8_t* from) {
        for (int64_t column = 0; column < columns; column += width) {
            for (int64_t row = 0; row < rows; row += width) {
                transpose(to + (row / width * columns + column) * kBlock, width, from + (column / width * rows + row) * kBlock, width, width, width);
            }
        }
    });
}

Data TransposedRows(const Data& matrix, int64_t rows)
{
    const int64_t columns = matrix.Count() / rows;
    return Rearranged(matrix, matrix.bytes.size(),
                      [&](uint8_t* to, const uint8_t* from) { TransposerOf(matrix.type)(to, rows, from, columns, rows, columns); });
}

Data AsStrips(const Data& rows, int64_t rowBytes, int64_t stripBytes)
{
    const int64_t count = rows.bytes.size() / rowBytes;
    return Rearranged(rows, count * RoundUp(rowBytes, stripBytes), [&](uint8_t* to, const uint8_t* from) {
        for (int64_t first = 0; first < rowBytes; first += stripBytes) {
            for (int64_t row = 0, bytes = std::min(stripBytes, rowBytes - first); row < count; ++row) {
                CopyPiece(to + first * count + row * stripBytes, from + row * rowBytes + first, bytes);
            }
        }
    });
}

Data AsRows(const Data& strips, int64_t rows, int64_t stripBytes, int64_t count, int64_t rowBytes)
{
    Data result = Rearranged(strips, count * rowBytes, [&](uint8_t* to, const uint8_t* from) {
        for (int64_t first = 0; first < rowBytes; first += stripBytes) {
            for (int64_t row = 0, bytes = std::min(stripBytes, rowBytes - first); row < count; ++row) {
                CopyPiece(to + row * rowBytes + first, from + first * rows + row * stripBytes, bytes);
            }
        }
    });
    if (IsAllZero(result.undefined.data(), result.undefined.size())) {
        result.undefined.clear();
    }
    return result;
}

Runs Fractals(int64_t rows, int64_t rowStride, int64_t columns, int64_t columnStride, int64_t first)
{
    Runs runs;
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
            Append(runs, (first + row * rowStride + column * columnStride) * kFractalBytes, kFractalBytes);
        }
    }
    return runs;
}

void RequireDistinct(const Call& call, const Runs& written)
{
    Runs runs = skipsArithmetic ? Runs() : written;
    std::sort(runs.begin(), runs.end(), [](const Run& one, const Run& other) { return one.offset < other.offset; });
    for (size_t i = 1; i < runs.size(); ++i) {
        if (runs[i].offset < runs[i - 1].offset + runs[i - 1].bytes) {
            Fail(call, Rule::kOverlap, {"its strides make it write byte ", runs[i].offset, " of dst twice"});
        }
    }
}

void RequireMultiple(const Call& call, const char* what, int64_t value, int64_t unit, const char* when)
{
    if (value % unit != 0) {
        Fail(call, Rule::kFractal, {what, " is ", value, ", and must be a multiple of ", unit, " ", when});
    }
}

bool HasWork(const Call& call, std::initializer_list<std::pair<const char*, int64_t>> amounts)
{
    for (const auto& [what, amount] : amounts) {
        if (amount == 0) {
            Object(call, Rule::kEmpty, {what, " is 0, so the call does nothing"});
            return false;
        }
    }
    return true;
}

Area OperandAreaOf(const Call& call, const Local& dst)
{
    RequireOwned(call, "dst", dst);
    if (dst.Where() != kL0a && dst.Where() != kL0b) {
        Fail(call, Rule::kUnsupported, {"dst lies in ", NameOf(dst.Where()), ", and must lie in L0A or L0B"});
    }
    return dst.Where();
}

Local Beside(const Local& operand, Area area)
{
    return {kU8, operand.position, operand.address * CapacityOf(area) / CapacityOf(operand.Where()), CapacityOf(area)};
}

}  // namespace AscendC::Model
