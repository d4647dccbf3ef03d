// What becomes of an f16, bf16 or fp8 result that is infinite, NaN or too large for its dtype.
#pragma once

#include "kernel_operator.h"

namespace opdsl {

// Sets bit 48 of the control register for as long as it lives. A kernel inherits that bit from the one before it.
class OverflowMode {
public:
    // The largest finite value, and 0 for a NaN; or as in IEEE 754.
    enum Mode { kSaturate = 0, kToInfinity = 1 };

    // Of the calls that set the bit, this is the one that both CANN 8 and 9 have.
    __aicore__ inline explicit OverflowMode(Mode mode) : inherited_(get_ctrl() >> 48 & 1)
    {
        AscendC::AscendCUtils::SetOverflow(mode);
    }
    __aicore__ inline ~OverflowMode() { AscendC::AscendCUtils::SetOverflow(inherited_); }

private:
    const uint64_t inherited_;
};

}  // namespace opdsl
