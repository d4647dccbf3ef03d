// Walks a stage's schedule as the kernel does, with no device, and measures what the copies cover.
#pragma once

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

inline void Check(bool holds, const char* rule)
{
    if (!holds) {
        throw std::logic_error(rule);
    }
}

// The length of the runs that the copies of `boxOf` store, if they are one run from 0; else -1.
template <typename Schedule, typename BoxOf, typename IsDue>
int64_t Covered(const Schedule& schedule, BoxOf boxOf, IsDue isDue)
{
    const int64_t room = boxOf(schedule.Widest()).BufferBytes();
    std::vector<std::pair<int64_t, int64_t>> runs;
    for (int64_t job = 0; job < schedule.Jobs(); ++job) {
        for (int64_t step = 0; step < schedule.Steps(); ++step) {
            const auto tile = schedule.At(job, step);
            const auto box = boxOf(tile);
            Check(box.Rows() * box.Pitch() <= room, "a tile fits its buffer");
            for (int64_t row = 0; isDue(tile) && row < box.Rows(); ++row) {
                runs.emplace_back(box.GlobalOffset(row), box.RowBytes());
            }
        }
    }
    std::sort(runs.begin(), runs.end());
    int64_t end = 0;
    for (const auto& [start, length] : runs) {
        end = start == end ? end + length : -1;
    }
    return end;
}
