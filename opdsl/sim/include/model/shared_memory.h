// Global memory and L2 in time. Each serves the transfers of all cores in the order in which they start. Not for kernels.
#pragma once

#include "model/recording.h"

namespace AscendC::Model {

class SharedMemory {
public:
    explicit SharedMemory(const Rates& rates) : rates_(rates) {}

    struct Served {
        double sent;     // when the pipe may begin its next transfer
        double arrived;  // when this one is complete
    };
    // The core's own port needs `portBytes` a cycle, and at least `cycles`.
    Served Transfer(double start, double cycles, double portBytes, const Span* first, const Span* last);

    // How long each has been busy.
    double memoryTime = 0, l2Time = 0;

private:
    struct Line {
        int64_t usedAt = INT64_MIN / 2;  // in bytes that L2 had taken in
        double arrival = 0;
        bool isDirty = false;
    };

    Line& LineAt(const Span& span, int64_t offset);
    int64_t WriteBacks();

    const Rates& rates_;
    double memoryFree_ = 0, l2Free_ = 0;
    int64_t takenIn_ = 0;
    std::map<const uint8_t*, std::deque<Line>> lines_;  // by allocation
    std::pair<const uint8_t*, std::deque<Line>*> latest_{};
    std::deque<std::pair<Line*, int64_t>> dirty_;  // each with its `usedAt` when it was queued
    std::vector<Line*> fetched_;
};

}  // namespace AscendC::Model
