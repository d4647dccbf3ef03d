// The control register, whose bits say what becomes of a result that its type cannot hold.
#pragma once

#include "model/breach.h"
#include "model/numbers.h"

namespace AscendC {

enum class SaturationMode : uint8_t { FLOAT, FLOAT8, INT, CAST };

namespace Model {

struct Control {
    enum Bit { kKeepsInfinities = 48, kKeepsFp8Nan = 50, kLimitsIntegers = 53, kWrapsCasts = 59, kGovernsCasts = 60 };
    static constexpr uint64_t kDefault = 1ULL << kGovernsCasts;

    static Control Chosen(uint64_t bits) { return {bits, false, true}; }

    bool Has(Bit bit) const { return bits >> bit & 1; }
    // Ask only for a result that is infinite or NaN. If the kernel has left the mode to chance, `call` is remembered.
    bool Saturates(const Call& call, bool isDefined = true) const;
    // The code of a result in a float of 16 bits or fewer.
    uint32_t Encode(const Call& call, DType type, double value, RoundMode mode = RoundMode::CAST_RINT, bool isDefined = true) const;

    uint64_t bits = kDefault;
    bool wasRead = false;
    bool isChosen = false;  // whether bit 48 is the kernel's own choice, and not what it found
    Call setter{};
};

constexpr int BitOf(SaturationMode mode)
{
    constexpr int bits[] = {Control::kKeepsInfinities, Control::kKeepsFp8Nan, Control::kLimitsIntegers, Control::kWrapsCasts};
    return bits[static_cast<int>(mode)];
}

uint64_t ReadControl();
void WriteControl(const Call& call, uint64_t bits);
void WriteControlBit(const Call& call, int bit, int64_t value);
void RequireControlField(const Call& call, int first, int last);
void RequireSaturationFlag(const Call& call, SaturationMode mode);
void ResetControlField(const Call& call, int first, int last);

}  // namespace Model

template <int8_t first, int8_t last>
void SetCtrlSpr(int64_t value, OPDSL_SITE)
{
    Model::RequireControlField({"SetCtrlSpr", site}, first, last);
    Model::WriteControlBit({"SetCtrlSpr", site}, first, value);
}
template <int8_t first, int8_t last>
int64_t GetCtrlSpr(OPDSL_SITE)
{
    Model::RequireControlField({"GetCtrlSpr", site}, first, last);
    return Model::ReadControl() >> first & 1;
}
template <int8_t first, int8_t last>
void ResetCtrlSpr(OPDSL_SITE) { Model::ResetControlField({"ResetCtrlSpr", site}, first, last); }

// Only the bit for integer arithmetic means saturation when it is set.
template <SaturationMode mode>
void SetSaturationFlag(bool saturates, OPDSL_SITE)
{
    Model::RequireSaturationFlag({"SetSaturationFlag", site}, mode);
    Model::WriteControlBit({"SetSaturationFlag", site}, Model::BitOf(mode), saturates == (mode == SaturationMode::INT));
}
template <SaturationMode mode>
bool GetSaturationFlag(OPDSL_SITE)
{
    Model::RequireSaturationFlag({"GetSaturationFlag", site}, mode);
    return (Model::ReadControl() >> Model::BitOf(mode) & 1) == (mode == SaturationMode::INT);
}

struct AscendCUtils {
    static void SetOverflow(uint64_t value, OPDSL_SITE)
    {
        Model::WriteControlBit({"SetOverflow", site}, Model::Control::kKeepsInfinities, value == 1);
    }
};

}  // namespace AscendC

// The compiler's own functions.
inline int64_t get_ctrl() { return AscendC::Model::ReadControl(); }
inline void set_ctrl(uint64_t bits, OPDSL_SITE) { AscendC::Model::WriteControl({"set_ctrl", site}, bits); }
inline uint64_t sbitset0(uint64_t bits, int64_t bit) { return bits & ~(1ULL << bit); }
inline uint64_t sbitset1(uint64_t bits, int64_t bit) { return bits | 1ULL << bit; }
