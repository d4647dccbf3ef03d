// How fast each chip is, and what one call costs on it. Not for kernels.
#pragma once

#include "model/machine.h"

namespace AscendC::Model {

// Times are in nanoseconds unless they are named as cycles.
struct Rates {
    int arch;
    double gigahertz;
    double launch, launchOfACore;
    double signal;  // from one core to another

    double memoryBytes, l2Bytes;  // in a nanosecond, for all cores together
    int64_t l2Capacity;     // as much as it keeps, which is less than its size
    double turnaround;      // of the memory, for a transfer that makes L2 write back
    int64_t unalignedUnit;  // a run that starts inside a block costs each such unit that it touches
    int64_t bypassUnit;     // and likewise one that bypasses L2
    double missLatency, hitLatency, storeLatency;
    double vectorCoreBytes, cubeCoreBytes;  // in a cycle, between one core and L2
    double copyCycles, runCycles;           // the least for a copy, and for each of its runs
    double gapCycles;                       // between two runs

    double issueCycles, accessCycles;  // of the scalar unit: for a call, and for a GetValue or SetValue
    double vectorCycles;               // before a call's first repeat
    int bankGroups;
    double slowLanes;  // elements in a cycle, of Exp, Ln, Sqrt and Div
    double gatherLanes, rowReductionCycles;

    double productCycles, floatCycles;  // before the first fractal, and for each one of f32
    double loadCycles, l0bBytes;
};

// Null for a chip of which too little is published.
const Rates* RatesOfChip();

// An operand of a vector call, in blocks of the unified buffer.
struct BankUse {
    int64_t first, blocks, blockStride, repeatStride;
    bool isWritten;
};

// What a call does besides its transfers with global memory.
struct Work {
    int64_t read[kAreas] = {}, written[kAreas] = {};  // bytes
    int bits = 0;                                     // of its widest operand
    int64_t repeats = 0;
    double productCycles = 0;
    std::vector<BankUse> banks;
};

double CyclesOf(const Call& call, pipe_t pipe, const Work& work);
double ProductCycles(DType input, int64_t m, int64_t n, int64_t k, bool isHf32);

}  // namespace AscendC::Model
