// The state of a pretend device: just enough to run a skeleton's copies and to catch bad ones.
// MOCK_CORES and MOCK_UB_BYTES size it.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

namespace mock {

inline void Check(bool holds, const char* rule)
{
    if (!holds) {
        std::fprintf(stderr, "broken rule: %s\n", rule);
        std::exit(70);
    }
}

inline int64_t Cores() { return std::atoll(std::getenv("MOCK_CORES")); }
inline int64_t UbBytes() { return std::atoll(std::getenv("MOCK_UB_BYTES")); }

struct Trapped {};
inline bool trapped = false;
inline int64_t core = 0;

// For each allocation, whether a kernel has stored each byte.
inline std::map<const uint8_t*, std::vector<bool>> allocations;

inline void Touch(const uint8_t* address, int64_t bytes, bool stores)
{
    auto found = allocations.upper_bound(address);
    Check(found != allocations.begin(), "a copy starts inside a tensor");
    auto& [start, stored] = *--found;
    Check(address - start + bytes <= int64_t(stored.size()), "a copy ends inside its tensor");
    for (int64_t at = address - start; stores && bytes-- > 0; ++at) {
        Check(!stored[at], "no byte is stored twice");
        stored[at] = true;
    }
}

template <typename Kernel>
auto Launch(Kernel kernel, int64_t cores, ...)
{
    return [=](auto... arguments) {
        Check(1 <= cores && cores <= Cores(), "a launch takes no more cores than there are");
        try {
            for (core = 0; core < cores; ++core) {
                kernel(arguments...);
            }
        } catch (const Trapped&) {
            trapped = true;
        }
    };
}

}  // namespace mock
