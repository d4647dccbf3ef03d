// Shares the cores among the members of tensor lists.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "opdsl_axes.h"

namespace opdsl {

// What the kernel reads: where each core's own members start and end, and then the members' tiling data.
// Those before the first core's own are worked on by all.
using Table = std::vector<int64_t>;

constexpr double kTooFewToShare = 8192;  // elements

// How many cores to keep for the small members alone. None, unless those would hold up some cores more than that costs.
inline int64_t CoresForSmall(const std::vector<double>& work, int64_t cores)
{
    const double all = std::accumulate(work.begin(), work.end(), 0.0);
    double small = 0, largest = 0;
    for (const double each : work) {
        if (each <= all / cores) {
            small += each, largest = std::max(largest, each);
        }
    }
    const int64_t kept = small > 0 ? static_cast<int64_t>(std::ceil(small / all * cores)) : 0;
    const bool helps = kept < cores && (all - small) / (cores - kept) < (all - small) / cores + largest;
    return helps && all / cores > kTooFewToShare && kept <= cores / 8 ? kept : 0;
}

// The cores share a large member, and each of the others goes whole to the core that has least to do.
// `whole` gets the count of cores and the size of the workspace. Returns why it cannot, or else an empty string.
template <typename Call, typename Tiling>
std::string Deal(std::vector<Call>& members, Tiling& whole, Table& table, const Chip& chip,
                 std::string (*fold)(Call&), std::string (*plan)(Call&, Chip))
{
    const int64_t cores = Max(chip.cores, 1);
    std::vector<double> work(members.size()), loads(cores);
    std::vector<size_t> order(members.size());
    for (size_t at = 0; at < members.size(); ++at) {
        const std::string failure = fold(members[at]);
        if (!failure.empty()) {
            return "member " + std::to_string(at) + ": " + failure;
        }
        for (const Shape& shape : members[at].shapes) {
            work[at] += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
        }
        order[at] = at;
    }
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return work[a] > work[b]; });

    double unshared = std::accumulate(work.begin(), work.end(), 0.0);
    std::vector<std::vector<Tiling>> hands(1 + cores);  // the shared members, and then each core's own
    const int64_t kept = CoresForSmall(work, cores);  // the first ones
    const double even = unshared / cores;
    int64_t nextCore = kept;
    whole.cores = 1, whole.workspaceBytes = 0;
    for (const size_t at : order) {
        const int64_t idlest = std::min_element(loads.begin(), kept > 0 ? loads.begin() + kept : loads.end()) - loads.begin();
        Chip share = chip;
        const bool isSmall = kept > 0 ? work[at] <= even : loads[idlest] + work[at] <= 1.1 * unshared / cores + kTooFewToShare;
        share.cores = isSmall ? 1 : cores - kept;
        const std::string failure = plan(members[at], share);
        if (!failure.empty()) {
            return "member " + std::to_string(at) + ": " + failure;
        }
        Tiling& t = members[at].t;
        t.member = at, t.workspaceStart = whole.workspaceBytes;
        whole.workspaceBytes += t.workspaceBytes;
        if (t.cores > 1) {
            t.firstCore = nextCore, nextCore = kept > 0 ? kept : (nextCore + t.cores) % cores;
            unshared -= work[at];
        } else {
            t.firstCore = idlest;
            loads[idlest] += work[at];
        }
        whole.cores = static_cast<uint32_t>(Max(whole.cores, Min(t.firstCore + t.cores, cores)));
        hands[t.cores > 1 ? 0 : 1 + idlest].push_back(t);
    }

    table.assign(1 + whole.cores, 0);
    for (size_t hand = 0; hand <= whole.cores; ++hand) {
        for (const Tiling& t : hands[hand]) {
            table.resize(table.size() + sizeof t / sizeof(int64_t));
            std::memcpy(&table.back() + 1 - sizeof t / sizeof(int64_t), &t, sizeof t);
        }
        table[hand] = table.size();
    }
    return "";
}

}  // namespace opdsl
