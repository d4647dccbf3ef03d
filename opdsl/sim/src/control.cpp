// A kernel inherits its saturation mode from whatever ran before it. So a launch first runs with
// saturation on, and again with it off if any result was rounded in a mode that the kernel did not choose.
#include "model/control.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>

#include "model/either_mode.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr uint64_t kModeBit = 1ULL << Control::kKeepsInfinities;
constexpr uint64_t kModelledBits = kModeBit | 1ULL << Control::kKeepsFp8Nan | 1ULL << Control::kLimitsIntegers |
                                   1ULL << Control::kWrapsCasts | 1ULL << Control::kGovernsCasts;

uint64_t inheritedMode = 0;
Call firstByChance{};

// The short way to the nearest half or bfloat16, for 0 and for what is neither subnormal nor near the limit.
bool NearestNormal(DType type, float value, uint16_t& code)
{
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    const uint32_t magnitude = bits & 0x7FFFFFFF, dropped = type == kF16 ? 13 : 16;
    const uint32_t rebias = type == kF16 ? (127 - 15) << 23 : 0, largest = type == kF16 ? 0x477FE000 : 0x7F7F0000;
    const uint32_t rounded = (magnitude - rebias + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    code = (bits >> 16 & 0x8000) | (magnitude == 0 ? 0 : rounded);
    return magnitude == 0 || (magnitude >= rebias + (1 << 23) && magnitude <= largest);
}

// What a kernel prints, it has printed in its first run.
void Silently(const std::function<void()>& run)
{
    std::fflush(stdout);
    const int output = dup(STDOUT_FILENO), nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    run();
    std::fflush(stdout);
    dup2(output, STDOUT_FILENO);
    close(output);
    close(nowhere);
}

}  // namespace

bool Control::Saturates(const Call& call, bool isDefined) const
{
    if (Model::Has(Trait::kAlwaysSaturates)) {
        return true;
    }
    if (!isChosen && isDefined && !firstByChance.name) {
        firstByChance = call;
    }
    return !Has(kKeepsInfinities);
}

uint32_t Control::Encode(const Call& call, DType type, double value, RoundMode mode, bool isDefined) const
{
    const uint32_t code = Model::Encode(type, value, mode);
    if (IsFinite(type, code) || !Saturates(call, isDefined)) {
        return code;
    }
    if (std::isnan(value)) {
        return Has(kKeepsFp8Nan) && (type == kE4m3 || type == kE5m2) ? code : 0;
    }
    return Model::Encode(type, std::copysign(LargestOf(type), value));
}

Data Rounded(const Call& call, DType type, const std::vector<float>& values, std::initializer_list<const Data*> sources,
             RoundMode mode, const Control& control)
{
    Data result = type == kF32 ? Data::Of(type, values) : Data(type, values.size());
    for (const Data* source : sources) {
        result.Inherit(*source);
    }
    if (BitsOf(type) == 16 && (mode == RoundMode::CAST_RINT || mode == RoundMode::CAST_NONE)) {
        uint16_t* codes = reinterpret_cast<uint16_t*>(result.bytes.data());
        for (size_t i = 0; i < values.size(); ++i) {
            if (!NearestNormal(type, values[i], codes[i])) {
                codes[i] = control.Encode(call, type, values[i], mode, result.IsDefined(i));
            }
        }
    } else if (type != kF32) {
        std::vector<int64_t> codes(values.size());
        for (size_t i = 0; i < codes.size(); ++i) {
            codes[i] = control.Encode(call, type, values[i], mode, result.IsDefined(i));
        }
        result.bytes = Data::Of(type, codes).bytes;
    }
    return result;
}

uint64_t ReadControl()
{
    Control& control = ThisCore().control;
    control.wasRead = true;
    return control.bits;
}

void WriteControl(const Call& call, uint64_t bits)
{
    Control& control = ThisCore().control;
    if ((bits ^ control.bits) & ~kModelledBits) {
        Fail(call, Rule::kUnsupported, {"the model has only bits 48, 50, 53, 59 and 60 of the control register"});
    }
    control.bits = bits;
    control.setter = call;
    // A kernel that has seen the mode may be putting it back.
    control.isChosen = !control.wasRead || (bits & kModeBit) != inheritedMode;
}

void WriteControlBit(const Call& call, int bit, int64_t value)
{
    RequireRange(call, Rule::kArgument, "the value of one bit", value, 0, 1);
    Control& control = ThisCore().control;
    const uint64_t bits = value ? sbitset1(control.bits, bit) : sbitset0(control.bits, bit);
    if (bit == Control::kKeepsInfinities) {
        WriteControl(call, bits);
    } else {
        control.bits = bits;
    }
}

void RequireControlField(const Call& call, int first, int last)
{
    Require(call, Trait::kControlFields);
    const uint64_t known = Has(Trait::kOnlySaturationField) ? kModeBit : kModelledBits;
    if (first != last || first < 0 || first > 63 || !(known >> first & 1)) {
        Fail(call, Rule::kUnsupported, {"it takes ", known == kModeBit ? "only bit 48 on this chip" : "one of bits 48, 50, 53, 59 and 60 in the model"});
    }
}

void RequireSaturationFlag(const Call& call, SaturationMode mode)
{
    Require(call, mode == SaturationMode::FLOAT8 ? Trait::kFp8SaturationFlag : Trait::kSaturationFlags);
}

void ResetControlField(const Call& call, int first, int last)
{
    if (Has(Trait::kOnlySaturationField)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, " does not have it"});
    }
    RequireControlField(call, first, last);
    WriteControlBit(call, first, Control::kDefault >> first & 1);
}

Control InheritedControl() { return {Control::kDefault | inheritedMode}; }

void RequireModeRestored()
{
    const Control& control = ThisCore().control;
    if (!inheritedMode && control.Has(Control::kKeepsInfinities) && !Has(Trait::kAlwaysSaturates)) {
        Object(control.setter, Rule::kSaturation, {"the kernel ends with saturation still off, and the next kernel inherits that"});
    }
}

void RunInEitherMode(const std::function<void()>& run)
{
    inheritedMode = 0;
    firstByChance = {};
    if (skipsArithmetic) {
        return run();
    }
    const GlobalImage before = SaveGlobalMemory();
    run();
    if (!firstByChance.name) {
        return;
    }
    const GlobalImage saturated = SaveGlobalMemory();
    RestoreGlobalMemory(before);
    inheritedMode = kModeBit;
    Silently(run);
    if (SaveGlobalMemory() != saturated) {
        Object(firstByChance, Rule::kSaturation,
               {"it gives an infinity or NaN, or saturates it, in a mode that the kernel has not set, and the kernel's results"
                " depend on that mode; call AscendCUtils::SetOverflow first, as the entry point that `opdsl emit` writes does"});
    }
}

}  // namespace AscendC::Model
