// Arithmetic lane by lane. Floats are computed in f32 and rounded to their type.
#include <cmath>

#include "model/lanes.h"
#include "model/vector.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr Types kSigned = SetOf(kI16, kI32);
constexpr Types kWords = kSigned | SetOf(kU16, kU32);
constexpr Types kBytes = SetOf(kI8, kU8);
constexpr Types kLongs = SetOf(kI64, kU64);

Types MovableTypes() { return kFloats | kWords | TypesIf(Trait::kBfloat16, SetOf(kBf16)); }

void RequireSupport(const Call& call, Op op, DType type)
{
    switch (op) {
        case Op::Add: case Op::Sub: case Op::Max: case Op::Min:
            return RequireType(call, type, kFloats | kSigned, kWords | kBytes | kLongs | SetOf(kBf16));
        case Op::Mul: return RequireType(call, type, kFloats | kSigned, kWords | kLongs | SetOf(kBf16));
        case Op::Div: return RequireType(call, type, kFloats, kWords | kLongs);
        case Op::Abs: return RequireType(call, type, kFloats | TypesIf(Trait::kAbsOfInt16, SetOf(kI16)), kSigned | SetOf(kI8, kI64));
        case Op::Neg:
            Require(call, Trait::kRegisters);
            return RequireType(call, type, kFloats | kSigned | SetOf(kI8, kI64));
        case Op::Relu: return RequireType(call, type, kFloats | SetOf(kI32), SetOf(kI64));
        case Op::AddRelu: case Op::SubRelu: return RequireType(call, type, kFloats | SetOf(kI16), kLongs);
        case Op::And: case Op::Or: return RequireType(call, type, SetOf(kI16, kU16), kWords | kBytes | kLongs);
        case Op::Not: return RequireType(call, type, SetOf(kI16, kU16), kWords | kBytes | kLongs | kFloats);
        case Op::ShiftLeft: case Op::ShiftRight: case Op::RoundingShiftRight:
            Require(call, Trait::kShifts);
            return RequireType(call, type, kWords, kBytes | kLongs);
        case Op::Copy: Require(call, Trait::kVectorCopy); [[fallthrough]];
        case Op::Duplicate: return RequireType(call, type, MovableTypes(), ~SetOf(kI4, kF64));
        default: return RequireType(call, type, kFloats);
    }
}

bool ReadsDst(Op op) { return op == Op::MulAddDst || op == Op::FusedMulAdd || op == Op::FusedMulAddRelu; }

// The chip's Reciprocal and Rsqrt are estimates, and a kernel that leans on them should show it.
float Estimate(float exact)
{
    int exponent;
    const float fraction = std::frexp(exact, &exponent);
    return std::ldexp(std::nearbyint(fraction * 512) / 512, exponent);
}

// A quotient that may be 1 ulp off is rounded toward zero, for the same reason.
float LooseQuotient(DType type, double a, double b)
{
    const uint32_t nearest = Encode(type, a / b);
    return Decode(type, IsFinite(type, nearest) ? Encode(type, a / b, RoundMode::CAST_TRUNC) : nearest);
}

#define EACH(value) for (size_t i = 0; i < a.size(); ++i) { a[i] = (value); } break

void Compute(Op op, std::vector<float>& a, const std::vector<float>& b)
{
    switch (op) {
        case Op::Add: EACH(a[i] + b[i]);
        case Op::Sub: EACH(a[i] - b[i]);
        case Op::Mul: EACH(a[i] * b[i]);
        case Op::Div: EACH(a[i] / b[i]);
        case Op::Max: EACH(Larger(a[i], b[i]));
        case Op::Min: EACH(Smaller(a[i], b[i]));
        case Op::AddRelu: EACH(Larger(a[i] + b[i], 0));
        case Op::SubRelu: EACH(Larger(a[i] - b[i], 0));
        case Op::LeakyRelu: EACH(std::signbit(a[i]) ? a[i] * b[i] : a[i]);
        case Op::Exp: EACH(std::exp(a[i]));
        case Op::Ln: EACH(std::log(a[i]));
        case Op::Abs: EACH(std::fabs(a[i]));
        case Op::Neg: EACH(-a[i]);
        case Op::Sqrt: EACH(std::sqrt(a[i]));
        case Op::Rsqrt: EACH(Has(Trait::kRegisters) ? 1 / std::sqrt(a[i]) : Estimate(1 / std::sqrt(a[i])));
        case Op::Reciprocal: EACH(Has(Trait::kRegisters) ? 1 / a[i] : Estimate(1 / a[i]));
        case Op::Relu: EACH(Larger(a[i], 0));
        default: break;
    }
}

void Compute(Op op, DType type, std::vector<int64_t>& a, const std::vector<int64_t>& b)
{
    const auto bits = [](int64_t value) { return static_cast<uint64_t>(value); };
    const auto less = [&](int64_t x, int64_t y) { return type == kU64 ? bits(x) < bits(y) : x < y; };
    const auto divide = [&](int64_t x, int64_t y) -> int64_t {
        return y == 0 ? -1 : type == kU64 ? bits(x) / bits(y) : y == -1 ? -bits(x) : x / y;
    };
    const auto shift = [&](int64_t x, int64_t by) -> int64_t {
        return type != kU64 ? x >> Std::min<uint64_t>(by, 63) : bits(by) < 64 ? bits(x) >> by : 0;
    };
    switch (op) {
        case Op::Add: EACH(bits(a[i]) + bits(b[i]));
        case Op::Sub: EACH(bits(a[i]) - bits(b[i]));
        case Op::Mul: EACH(bits(a[i]) * bits(b[i]));
        case Op::Div: EACH(divide(a[i], b[i]));
        case Op::Max: EACH(less(a[i], b[i]) ? b[i] : a[i]);
        case Op::Min: EACH(less(b[i], a[i]) ? b[i] : a[i]);
        case Op::And: EACH(a[i] & b[i]);
        case Op::Or: EACH(a[i] | b[i]);
        case Op::Not: EACH(~a[i]);
        case Op::AddRelu: EACH(Std::max<int64_t>(bits(a[i]) + bits(b[i]), 0));
        case Op::SubRelu: EACH(Std::max<int64_t>(bits(a[i]) - bits(b[i]), 0));
        case Op::Abs: EACH(a[i] < 0 ? -bits(a[i]) : a[i]);
        case Op::Neg: EACH(-bits(a[i]));
        case Op::Relu: EACH(a[i] < 0 ? 0 : a[i]);
        case Op::ShiftLeft: EACH(bits(b[i]) < 64 ? bits(a[i]) << b[i] : 0);
        case Op::ShiftRight: EACH(shift(a[i], b[i]));
        case Op::RoundingShiftRight: EACH(shift(a[i], b[i]) + (IsSigned(type) && b[i] > 0 ? shift(a[i], b[i] - 1) & 1 : 0));
        default: break;
    }
}

#undef EACH

// Of the calls that take a config, on the chips that have one.
void ComputeAt(Precision precision, Op op, DType type, std::vector<float>& a, std::vector<float> b)
{
    constexpr float kMostOfExactRoot = 0x1p126f;
    const auto flush = [&](std::vector<float>& values) {
        for (size_t i = 0; !(precision & kKeepsSubnormals) && i < values.size(); ++i) {
            values[i] = Flushed(type, values[i]);
        }
    };
    flush(a);
    flush(b);
    if (op == Op::Div && !(precision & kExact)) {
        for (size_t i = 0; i < a.size(); ++i) {
            a[i] = LooseQuotient(type, a[i], b[i]);
        }
    } else {
        for (size_t i = 0; op != Op::Div && (precision & kExact) && i < a.size(); ++i) {
            a[i] = a[i] > kMostOfExactRoot ? 0 : a[i];
        }
        Compute(op, a, b);
    }
    flush(a);
}

// Where the product is not fused with the sum, it overflows as one in the result's type would.
std::vector<float> ProductsAndSums(const Call& call, Op op, const Data& a, const Data& factors, const Data& addends)
{
    const bool isFused = Has(Trait::kFusesProducts), isHalf = factors.type == kF16 && addends.type == kF16;
    std::vector<float> values = a.Floats();
    const std::vector<float> b = factors.Floats(), c = addends.Floats();
    for (size_t i = 0; i < values.size(); ++i) {
        float product = values[i] * b[i];
        if (!isFused && isHalf && !IsFinite(kF16, Encode(kF16, product))) {
            const bool isDefined = a.IsDefined(i) && factors.IsDefined(i);
            product = Decode(kF16, ThisCore().control.Encode(call, kF16, product, RoundMode::CAST_RINT, isDefined));
        }
        const float sum = isFused ? std::fma(values[i], b[i], c[i]) : product + c[i];
        values[i] = op == Op::FusedMulAddRelu ? Larger(sum, 0) : sum;
    }
    return values;
}

Data FloatResult(const Call& call, Op op, Precision precision, const Data& a, const Data& b, const Data& dst)
{
    const bool isConfigured = op == Op::Exp || op == Op::Ln || op == Op::Sqrt || op == Op::Rsqrt || op == Op::Reciprocal || op == Op::Div;
    std::vector<float> values = a.Floats();
    if (ReadsDst(op)) {
        values = op == Op::MulAddDst ? ProductsAndSums(call, op, a, b, dst) : ProductsAndSums(call, op, a, dst, b);
    } else if (isConfigured && Has(Trait::kFlushesSubnormals)) {
        ComputeAt(precision, op, dst.type, values, b.Floats());
    } else {
        Compute(op, values, b.Floats());
    }
    // The mode governs casts to bfloat16, and not its arithmetic.
    const Control control = dst.type == kBf16 ? Control::Chosen(1ULL << Control::kKeepsInfinities) : ThisCore().control;
    return Rounded(call, dst.type, values, {&a, &b, &dst}, RoundMode::CAST_RINT, control);
}

// Bit masks are combined with these, so undefined bits must not spread to their neighbours.
void InheritBits(Op op, Data& result, const Data& a, const Data& b)
{
    if (a.IsDefined() && b.IsDefined()) {
        return;
    }
    result.origin = a.IsDefined() ? b.origin : a.origin;
    result.undefined.resize(result.bytes.size());
    const uint8_t decisive = op == Op::And ? 0 : 0xFF;
    for (size_t i = 0; i < result.bytes.size(); ++i) {
        const uint8_t x = a.IsDefined() ? 0 : a.undefined[i], y = b.IsDefined() ? 0 : b.undefined[i];
        result.undefined[i] = op == Op::Not ? x : (x & y) | (x & (b.bytes[i] ^ decisive)) | (y & (a.bytes[i] ^ decisive));
    }
}

Data IntegerResult(const Call& call, Op op, DType type, const Data& a, const Data& b)
{
    std::vector<int64_t> values = a.Integers();
    const std::vector<int64_t> others = b.Integers();
    for (size_t i = 0; op >= Op::ShiftLeft && op <= Op::RoundingShiftRight && i < others.size(); ++i) {
        const int64_t most = Has(Trait::kRegisters) ? INT64_MAX : BitsOf(type);
        RequireRange(call, Rule::kArgument, "the shift", b.IsDefined(i) ? others[i] : 0, 0, most);
    }
    Compute(op, type, values, others);
    const bool isArithmetic = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::AddRelu || op == Op::SubRelu;
    if (isArithmetic && ThisCore().control.Has(Control::kLimitsIntegers)) {
        if (!(SetOf(type) & kSigned)) {
            Fail(call, Rule::kUnsupported, {"the model saturates the arithmetic of int16_t and int32_t only"});
        }
        for (int64_t& value : values) {
            value = Clamped(type, value);
        }
    }
    return Data::Of(type, values);
}

Data Result(const Call& call, Op op, Precision precision, const Data& a, const Data& b, const Data& dst)
{
    if (op == Op::Copy || op == Op::Duplicate) {
        return a;
    }
    const bool isBitwise = op == Op::And || op == Op::Or || op == Op::Not;
    if (IsFloat(dst.type) && !isBitwise) {
        return FloatResult(call, op, precision, a, b, dst);
    }
    Data result = IntegerResult(call, op, dst.type, a, b);
    if (isBitwise) {
        InheritBits(op, result, a, b);
    } else {
        result.Inherit(a);
        result.Inherit(b);
    }
    return result;
}

void Execute(Instruction& map, Op op, Precision precision, const Lanes& lanes, const Operand& dst, const Operand& src0,
             const Operand* src1)
{
    if (precision != kPlain) {
        RequireType(map.call, dst.view.type, precision & kExact ? SetOf(kF32) : kFloats);
    }
    const Data none(dst.view.type, 0);
    const Data a = lanes.Read(map, src1 && !src1->scalar ? "src0" : "src", src0);
    const Data b = src1 ? lanes.Read(map, "src1", *src1) : none;
    const Data old = ReadsDst(op) ? lanes.Read(map, "dst", dst) : none;
    lanes.Write(map, dst, IsSkipped(dst.view.type) ? a : Result(map.call, op, precision, a, b, old));
}

// The one dependence between repeats that the chip honours: dst = src1, and neither moves.
bool Accumulates(Op op, const Extent& extent, const Operand& dst, const Operand& src1)
{
    const bool isListed = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Max || op == Op::Min;
    return isListed && !extent.isCount && !src1.scalar && dst.view.address == src1.view.address &&
           dst.blockStride == src1.blockStride && (dst.repeatStride == 0 || src1.repeatStride == 0);
}

}  // namespace

void Map(const Call& call, Op op, const Extent& extent, const Operand& dst, const Operand& src, Precision precision)
{
    RequireSupport(call, op, dst.view.type);
    const Lanes lanes(call, extent, BitsOf(dst.view.type));
    lanes.CheckOverlap(dst, "src", src);
    Instruction map(call, PIPE_V);
    map.CountVectorWork(lanes.repeats);
    Execute(map, op, precision, lanes, dst, src, nullptr);
}

void Map(const Call& call, Op op, const Extent& extent, const Operand& dst, const Operand& src0, const Operand& src1,
         Precision precision)
{
    RequireSupport(call, op, dst.view.type);
    const bool widens = op == Op::MulAddDst && src0.view.type == kF16;
    RequireType(call, src0.view.type, SetOf(widens ? kF16 : dst.view.type));
    if (BitsOf(src1.view.type) != BitsOf(src0.view.type) || IsFloat(src1.view.type) != IsFloat(src0.view.type)) {
        Fail(call, Rule::kUnsupported, {"it cannot combine ", NameOf(src0.view.type), " with ", NameOf(src1.view.type)});
    }
    const Lanes lanes(call, extent, BitsOf(dst.view.type));
    lanes.CheckOverlap(dst, src1.scalar ? "src" : "src0", src0);
    Instruction map(call, PIPE_V);
    map.CountVectorWork(lanes.repeats);
    if (Accumulates(op, extent, dst, src1)) {
        for (int64_t repeat = 0; repeat < lanes.repeats; ++repeat) {
            Execute(map, op, precision, lanes.Only(repeat), dst, src0, &src1);
        }
        return;
    }
    lanes.CheckOverlap(dst, "src1", src1);
    if (ReadsDst(op)) {
        lanes.CheckOverlap(dst, "dst", dst);
    }
    Execute(map, op, precision, lanes, dst, src0, &src1);
}

void Spread(const Call& call, const Operand& dst, const Local& src, int64_t repeats)
{
    RequireType(call, src.type, (MovableTypes() & ~kSigned) | TypesIf(Trait::kSpreadsSigned, kSigned), kBytes | kLongs);
    RequireWork(call, "repeatTime", repeats);
    RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, MAX_REPEAT_TIMES);
    const int64_t size = BitsOf(src.type) / 8, perBlock = kBlock / size, blocks = repeats * DEFAULT_BLK_NUM;
    Instruction spread(call, PIPE_V);
    spread.CountVectorWork(repeats);
    const Data values = spread.Read("src", src, {{0, blocks * size}});
    Data result(src.type, blocks * perBlock);
    Runs runs;
    for (int64_t block = 0; block < blocks; ++block) {
        const int64_t offset = (block / DEFAULT_BLK_NUM * dst.repeatStride + block % DEFAULT_BLK_NUM * dst.blockStride) * kBlock;
        RequireApart(call, "dst", dst.view.From(offset / size), kBlock, "src", src, blocks * size);
        Append(runs, offset, kBlock);
        result.Take(block * perBlock, values, block);
        for (int64_t done = 1; done < perBlock; done *= 2) {
            result.Take(block * perBlock + done, result, block * perBlock, done);
        }
    }
    spread.Write("dst", dst.view, runs, result);
}

void CountUp(const Call& call, const Extent& extent, const Operand& dst, const Operand& first)
{
    const DType type = dst.view.type;
    RequireType(call, type, kFloats | kSigned, SetOf(kI8, kI64));
    const Lanes lanes(call, extent, BitsOf(type));
    Instruction count(call, PIPE_V);
    count.CountVectorWork(lanes.repeats);
    const Data start = lanes.Read(count, "first", first);
    if (type == kI32 && Has(Trait::kMayCountUpInFloat) && std::abs(start.Integers()[0]) > (1 << 24) - DEFAULT_BLK_NUM) {
        (Has(Trait::kCountsUpInFloat) ? Fail : Object)(call, Rule::kArgument,
            {Has(Trait::kCountsUpInFloat) ? "" : "with CANN 8, ", kArch, " makes the first block in float, so it must lie within 2^24 of 0"});
    }
    std::vector<int64_t> steps;
    lanes.ForEachSpan([&](int64_t repeat, int64_t lane, int64_t length) {
        for (int64_t i = 0; i < length; ++i) {
            steps.push_back(repeat * lanes.width + lane + i);
        }
    });
    const Data offsets = IsFloat(type) ? Data::Of(kF32, std::vector<float>(steps.begin(), steps.end())) : Data::Of(type, steps);
    lanes.Write(count, dst, Result(call, Op::Add, kPlain, start, offsets, Data(type, 0)));
}

}  // namespace AscendC::Model
