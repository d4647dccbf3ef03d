// What becomes of an f16, bf16 or fp8 result that is infinite, NaN or too large for its dtype.
#ifndef OPDSL_OVERFLOW_H
#define OPDSL_OVERFLOW_H

#include "kernel_operator.h"

namespace opdsl {

// Sets bit 48 of the control register for as long as it lives. A kernel inherits that bit from the one before it.
class OverflowMode {
public:
    enum Mode {
        kSaturate = 0,    // the largest finite value, and 0 for a NaN
        kToInfinity = 1,  // as in IEEE 754
    };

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

#endif
