// Cast: the pairs and modes that each chip has, and their values.
#include <cmath>

#include "model/lanes.h"
#include "model/vector.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

using RoundModes = uint8_t;

constexpr const char* kModeNames[] = {"CAST_NONE", "CAST_RINT", "CAST_FLOOR", "CAST_CEIL", "CAST_ROUND", "CAST_TRUNC",
                                      "CAST_ODD", "CAST_HYBRID"};
constexpr RoundModes kNone = 1, kRint = 2, kRound = 16, kFive = 62, kOdd = 64, kHybrid = 128, kAny = 255;

struct Pair {
    Types from;
    Types to;
    RoundModes usual;
    RoundModes few;   // on a chip with kFewCasts
    RoundModes wide;  // on one with registers
};

constexpr Pair kPairs[] = {
    {SetOf(kF16), SetOf(kF32), kNone, kNone, kNone},
    {SetOf(kI8, kU8), SetOf(kF16), kNone, kNone, kNone},
    {SetOf(kI32), SetOf(kI16), kNone, kNone, kNone},
    {SetOf(kF32), SetOf(kF16), kFive | kOdd | kNone, kOdd | kNone, kFive | kOdd | kNone},
    {SetOf(kBf16, kI16), SetOf(kF32), kNone, 0, kNone},
    {SetOf(kI32), SetOf(kI64), kNone, 0, kNone},
    {SetOf(kI64), SetOf(kI32), kNone, 0, kNone},
    {SetOf(kF32), SetOf(kBf16, kF32, kI16, kI64), kFive, 0, kFive},
    {SetOf(kBf16), SetOf(kI32), kFive, 0, kFive},
    {SetOf(kI64), SetOf(kF32), kFive, 0, kFive},
    {SetOf(kF32, kF16), SetOf(kI32), kFive, kFive, kFive},
    {SetOf(kF16), SetOf(kI16), kFive, kRint, kFive},
    {SetOf(kF16), SetOf(kI8, kU8), kFive | kNone, (kFive & ~kRint) | kNone, kFive},
    {SetOf(kI32), SetOf(kF32), kFive | kNone, kNone, kFive},
    {SetOf(kI16), SetOf(kF16), kFive | kNone, kNone, kFive},
    {SetOf(kI32), SetOf(kF16), kAny, kAny, kAny},
    {SetOf(kF16), SetOf(kI4), kFive | kNone, kNone, kFive},
    {SetOf(kI4), SetOf(kF16), kNone, 0, kNone},
    {SetOf(kF16), SetOf(kBf16), 0, 0, kFive},
    {SetOf(kBf16), SetOf(kF16, kE2m1, kE1m2), 0, 0, kFive},
    {SetOf(kE2m1, kE1m2, kI4), SetOf(kBf16), 0, 0, kNone},
    {SetOf(kF32), SetOf(kE4m3, kE5m2), 0, 0, kRint},
    {SetOf(kF32, kF16), SetOf(kHif8), 0, 0, kRound | kHybrid},
    {SetOf(kE4m3, kE5m2, kHif8), SetOf(kF32), 0, 0, kNone},
    {SetOf(kHif8), SetOf(kF16), 0, 0, kNone},
    {SetOf(kI4, kI8, kU32), SetOf(kI16), 0, 0, kNone},
    {SetOf(kI8, kI16), SetOf(kI32), 0, 0, kNone},
    {SetOf(kU8, kI32, kU32), SetOf(kU16), 0, 0, kNone},
    {SetOf(kU8, kI16, kU16), SetOf(kU32), 0, 0, kNone},
    {SetOf(kI16, kU16, kI32, kU32), SetOf(kU8), 0, 0, kNone},
    {SetOf(kI16), SetOf(kI4), 0, 0, kNone},
};

RoundModes ModesOf(DType from, DType to)
{
    if (from == to && !Has(Trait::kRoundsInPlace)) {
        return 0;
    }
    const Types lacking = SetOf(kBf16, kI4, kI64) ^ TypesIf(Trait::kBfloat16, SetOf(kBf16)) ^ TypesIf(Trait::kCastsInt4, SetOf(kI4)) ^
                          TypesIf(Trait::kCastsInt64, SetOf(kI64));
    const bool isOfIntegers = !IsFloat(from) && !IsFloat(to) && from != kI4 && to != kI4;
    const bool isWide = Has(isOfIntegers ? Trait::kWideIntegerCasts : Trait::kRegisters);
    for (const Pair& pair : kPairs) {
        if ((pair.from & SetOf(from) & ~lacking) && (pair.to & SetOf(to) & ~lacking)) {
            return isWide ? pair.wide : Has(Trait::kFewCasts) ? pair.few : pair.usual;
        }
    }
    return 0;
}

void RequirePair(const Call& call, DType from, DType to, RoundMode mode)
{
    const RoundModes modes = ModesOf(from, to);
    if (modes == 0) {
        Fail(call, Rule::kCast, {kArch, " cannot convert ", NameOf(from), " to ", NameOf(to)});
    }
    if (!(modes >> static_cast<int>(mode) & 1)) {
        Fail(call, Rule::kCast, {kArch, " cannot convert ", NameOf(from), " to ", NameOf(to), " with ",
                                 kModeNames[static_cast<int>(mode)], "; it has ", kModeNames[__builtin_ctz(modes)],
                                 (modes & (modes - 1)) ? " among others" : ""});
    }
    if (mode == RoundMode::CAST_HYBRID && to == kHif8) {
        Fail(call, Rule::kUnsupported, {"CAST_HYBRID rounds at random, which the model does not"});
    }
}

// Bits that a double cannot hold leave a trace in the last that it can, so that it still rounds right.
double Sticky(int64_t value)
{
    const bool isWide = value >= (1LL << 53) || value <= -(1LL << 53);
    return static_cast<double>(isWide && (value & 0x7FF) ? (value & ~0x7FFLL) | 0x800 : value);
}

int64_t ToInteger(double value) { return std::isnan(value) ? 0 : value >= 0x1p63 ? INT64_MAX : value < -0x1p63 ? INT64_MIN : int64_t(value); }

int64_t LowBits(double whole)
{
    const uint64_t magnitude = std::fmod(std::fabs(whole), 0x1p64);
    return whole < 0 ? -magnitude : magnitude;
}

// Where the control register does not govern casts, each has a mode of its own, and Cast's is to saturate.
Control ControlOfCasts()
{
    const Control& control = ThisCore().control;
    return control.Has(Control::kGovernsCasts) ? control : Control::Chosen(control.bits & 1ULL << Control::kKeepsFp8Nan);
}

Data FloatsToFloats(const Call& call, const Data& source, DType to, RoundMode mode)
{
    std::vector<float> values = source.Floats();
    if (to == source.type) {
        for (float& value : values) {
            value = value == 0 && Has(Trait::kRoundingDropsSign) ? 0 : RoundToInteger(value, mode);
        }
    }
    const bool keepsInfinities = source.type == kF16 && to == kBf16;
    return Rounded(call, to, values, {&source}, mode, keepsInfinities ? Control::Chosen(1ULL << Control::kKeepsInfinities) : ControlOfCasts());
}

std::vector<int64_t> FloatsToIntegers(const Data& source, DType to, RoundMode mode)
{
    const bool wraps = ControlOfCasts().Has(Control::kWrapsCasts);
    const std::vector<float> values = source.Floats();
    std::vector<int64_t> codes(values.size());
    for (size_t i = 0; i < codes.size(); ++i) {
        const double whole = RoundToInteger(values[i], mode);
        codes[i] = wraps && std::isfinite(whole) ? LowBits(whole) : Clamped(to, ToInteger(whole));
    }
    return codes;
}

std::vector<int64_t> FromIntegers(const Call& call, const Data& source, DType to, RoundMode mode)
{
    double scale = 1;
    if (source.type == kI32 && to == kF16) {
        if (ThisCore().deqScale.bytes.empty()) {
            Fail(call, Rule::kCast, {"int32_t becomes half by way of a scale, so SetDeqScale must come first"});
        }
        scale = ThisCore().deqScale.Floats()[0];
        mode = RoundMode::CAST_RINT;
    }
    const Control control = ControlOfCasts();
    std::vector<int64_t> codes = source.Integers();
    for (size_t i = 0; i < codes.size(); ++i) {
        codes[i] = IsFloat(to)                         ? control.Encode(call, to, Sticky(codes[i]) * scale, mode, source.IsDefined(i))
                   : control.Has(Control::kWrapsCasts) ? codes[i]
                                                       : Clamped(to, codes[i]);
    }
    return codes;
}

Data Converted(const Call& call, const Data& source, DType to, RoundMode mode)
{
    if (IsFloat(source.type) && IsFloat(to)) {
        return FloatsToFloats(call, source, to, mode);
    }
    Data result = Data::Of(to, IsFloat(source.type) ? FloatsToIntegers(source, to, mode) : FromIntegers(call, source, to, mode));
    result.Inherit(source);
    return result;
}

}  // namespace

void Convert(const Call& call, RoundMode mode, const Extent& extent, const Operand& dst, const Operand& src)
{
    RequirePair(call, src.view.type, dst.view.type, mode);
    const bool needsRepeats = src.view.type == kI4 || src.view.type == kI64 || dst.view.type == kI64;
    if (needsRepeats && extent.isCount && !Has(Trait::kCastsAllByCount)) {
        Fail(call, Rule::kCast, {kArch, " converts ", NameOf(src.view.type), " to ", NameOf(dst.view.type), " by repeats only, not by a count"});
    }
    const Lanes lanes(call, extent, Std::max(BitsOf(src.view.type), BitsOf(dst.view.type)));
    lanes.CheckOverlap(dst, "src", src);
    Instruction cast(call, PIPE_V);
    cast.CountVectorWork(lanes.repeats);
    const Data source = lanes.Read(cast, "src", src);
    const bool isZero = IsSkipped(src.view.type) || IsSkipped(dst.view.type);
    lanes.Write(cast, dst, isZero ? Data(dst.view.type, lanes.Count()) : Converted(call, source, dst.view.type, mode));
}

}  // namespace AscendC::Model

void AscendC::SetDeqScale(half scale)
{
    Model::ThisCore().deqScale = Model::Data::Of(Model::kF16, std::vector<float>{scale});
}
