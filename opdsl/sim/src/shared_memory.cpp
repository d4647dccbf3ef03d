// L2 starts empty. A line stays in it until as many bytes as it holds have come in since the line's last use.
#include "model/shared_memory.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kLine = 512;

int64_t Touched(int64_t offset, int64_t bytes, int64_t unit) { return RoundUp(offset + bytes, unit) - offset / unit * unit; }

}  // namespace

SharedMemory::Line& SharedMemory::LineAt(const Span& span, int64_t offset)
{
    if (latest_.first != span.allocation) {
        latest_ = {span.allocation, &lines_[span.allocation]};
    }
    std::deque<Line>& lines = *latest_.second;
    if (static_cast<int64_t>(lines.size()) <= offset / kLine) {
        lines.resize(offset / kLine + 1);
    }
    return lines[offset / kLine];
}

// In bytes. What is still dirty when the launch ends costs it nothing.
int64_t SharedMemory::WriteBacks()
{
    int64_t bytes = 0;
    while (!dirty_.empty() && takenIn_ - dirty_.front().second >= rates_.l2Capacity) {
        Line* line = dirty_.front().first;
        dirty_.pop_front();
        line->isDirty = takenIn_ - line->usedAt < rates_.l2Capacity;
        line->isDirty ? void(dirty_.emplace_back(line, line->usedAt)) : void(bytes += kLine);
    }
    return bytes;
}

SharedMemory::Served SharedMemory::Transfer(double start, double cycles, double portBytes, const Span* first, const Span* last)
{
    double memoryBytes = 0, l2Bytes = 0, portCycles = 0, pending = 0;
    fetched_.clear();
    for (const Span* span = first; span < last; ++span) {
        for (int64_t run = 0, offset = span->offset; run < span->count; ++run, offset += span->pitch) {
            const int64_t bytes = Touched(offset, span->bytes, offset % kBlock ? rates_.unalignedUnit : kBlock);
            l2Bytes += bytes;
            portCycles += Std::max(rates_.runCycles, rates_.gapCycles + bytes / portBytes);
            if (span->bypassesL2) {
                memoryBytes += Std::max(bytes, Touched(offset, span->bytes, rates_.bypassUnit));
                continue;
            }
            int64_t missed = 0;
            for (int64_t at = offset / kLine * kLine; at < offset + span->bytes; at += kLine) {
                Line& line = LineAt(*span, at);
                const bool isMiss = takenIn_ - line.usedAt >= rates_.l2Capacity;
                line.usedAt = takenIn_ += isMiss * kLine;
                if (span->isWritten && !std::exchange(line.isDirty, true)) {
                    dirty_.emplace_back(&line, line.usedAt);
                } else if (isMiss && !span->isWritten) {
                    fetched_.push_back(&line);
                    missed += kLine;
                }
                pending = Std::max(pending, line.arrival);
            }
            memoryBytes += missed > 0 && offset % kBlock ? Std::max(missed, bytes) : missed;
        }
    }
    const bool readsMemory = memoryBytes > 0 && !first->isWritten;
    const auto serve = [&](double& free, double& busy, double time) {
        busy += time;
        return time > 0 ? free = Std::max(free, start) + time : start;
    };
    const int64_t writtenBack = WriteBacks();
    const double fetched = serve(memoryFree_, memoryTime, (memoryBytes + writtenBack) / rates_.memoryBytes + (writtenBack > 0) * rates_.turnaround);
    const double passed = serve(l2Free_, l2Time, l2Bytes / rates_.l2Bytes);
    const double sent = Std::max(start + Std::max(cycles, portCycles) / rates_.gigahertz, Std::max(fetched, passed));
    for (Line* line : fetched_) {
        line->arrival = fetched + rates_.missLatency;
    }
    const double latency = first->isWritten ? rates_.storeLatency : readsMemory ? rates_.missLatency : rates_.hitLatency;
    return {sent, Std::max(sent + latency, pending)};
}

}  // namespace AscendC::Model
