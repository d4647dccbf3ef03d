// Which elements of its operands a vector instruction works on. Not for kernels.
#pragma once

#include "model/machine.h"
#include "model/operands.h"

namespace AscendC::Model {

class Lanes {
public:
    // `bits` is the size of the widest operand, which sets the lanes in a repeat.
    Lanes(const Call& call, const Extent& extent, int bits, int64_t mostRepeats = MAX_REPEAT_TIMES);

    // Calls `visit(repeat, firstLane, lanes)` for each stretch of active lanes, in order.
    template <typename Visit>
    void ForEachSpan(Visit visit) const
    {
        for (int64_t repeat = first_; repeat < first_ + repeats; ++repeat) {
            if (total_ >= 0) {
                visit(repeat, 0, Std::min(width, total_ - repeat * width));
            }
            for (const Run& span : spans_) {
                visit(repeat, span.offset, span.bytes);
            }
        }
    }

    int64_t Count() const;
    Lanes Only(int64_t repeat) const;
    Runs RunsOf(const Operand& operand) const;

    // The active elements, packed. A scalar is repeated.
    Data Read(Instruction& instruction, const char* role, const Operand& operand) const;
    void Write(Instruction& instruction, const Operand& dst, const Data& data) const;

    // Within a repeat the operands are the same or apart, and no repeat reads what an earlier one wrote.
    void CheckOverlap(const Operand& dst, const char* role, const Operand& src) const;

    int64_t width;
    int64_t repeats;

private:
    void NoteBanks(const Operand& operand, bool isWritten) const;

    Call call_;
    bool isContiguous_;
    int64_t first_ = 0;
    int64_t total_ = -1;  // of the elements, when they are counted and not masked
    Runs spans_;          // in lanes
};

}  // namespace AscendC::Model
