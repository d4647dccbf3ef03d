// Host tiling of `centre`, in plain C++11. Given the dims and attrs in `t`, each Plan checks them
// and fills in the rest. It returns why it cannot, or else an empty string.
#ifndef CENTRE_CUSTOM_PLAN_H
#define CENTRE_CUSTOM_PLAN_H

#include <cmath>
#include <string>

#include "../op_kernel/centre_custom_tiles.h"
#include "opdsl_chip.h"
#include "opdsl_split.h"

namespace opdsl {
namespace centre_custom {

// What a kernel may take of the unified buffer on 2201. The platform can report more.
constexpr int64_t kUbBudget = 184 * 1024;

inline std::string CheckDims(const Tiling& t)
{
    if (t.dim_M < 0 || t.dim_M > kMostItems) {
        return "M is " + std::to_string(t.dim_M) + ", not from 0 to 2^46";
    }
    if (t.dim_K < 0 || t.dim_K > kMostItems) {
        return "K is " + std::to_string(t.dim_K) + ", not from 0 to 2^46";
    }
    return "";
}

namespace variant_default {

// Where this finds nothing, no arithmetic on the dims overflows, here or in the kernel.
inline std::string CheckSizes(const Tiling& t)
{
    if (!CheckDims(t).empty()) {
        return CheckDims(t);
    }
    if (!IsProductAtMost(1LL << 46, {t.dim_M, t.dim_K})) {
        return "`x` has more than 2^46 elements";
    }
    return "";
}

inline std::string Plan(Tiling& t, Chip chip)
{
    if (!CheckSizes(t).empty()) {
        return CheckSizes(t);
    }
    if (!(1 <= t.dim_M)) {
        return "`x` would be empty: M must be at least 1";
    }
    if (!(1 <= t.dim_K)) {
        return "`x` would be empty: K must be at least 1";
    }

    chip.ubBytes = Min(chip.ubBytes, kUbBudget);
    chip.cores = Max(chip.cores, 1);
    t.cores = 1;
    {
        using namespace for_y;
        Limits limits;
        limits.granules = {8, 1};
        if (!Splitter<Tiling, kLoops>(t, kStage, Loops(t), UbBytes, limits).Split(chip)) {
            return "the smallest tile of `y` does not fit the unified buffer";
        }
    }
    return "";
}

}  // namespace variant_default

}  // namespace centre_custom
}  // namespace opdsl

#endif
