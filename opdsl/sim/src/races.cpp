// Races for global memory, between cores and between the pipes of one.
#include <algorithm>

#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

constexpr size_t kFewAccesses = 1 << 18;

// Of the current launch. A list's tail comes before its head.
std::vector<Access> accesses(1);
size_t compactAt = kFewAccesses;

struct Race {
    Call call;
    int64_t core;
    bool writes;
    int64_t byte;
    const char* role;
    Access other;
    bool otherWrites;

    void Report(bool isTolerable, const char* remark = "") const
    {
        (isTolerable ? Object : Fail)(call, Rule::kCrossCore,
            {ThisLaunch().KindOf(core), ThisLaunch().IndexOf(core), writes ? " writes" : " reads", " byte ", byte, " of the allocation of ", role,
             ", which ", ThisLaunch().KindOf(other.core), ThisLaunch().IndexOf(other.core), " may be ", otherWrites ? "writing" : "reading", " with ", CallOf(other.stamp), remark});
    }
};

// Stores of zeros over zeros. They wait for the end of the launch, since they may be of a barrier's flags.
struct Zeroing {
    const Allocation* allocation;
    Run run;
    Race race;
};

std::map<std::pair<const uint8_t*, int64_t>, Zeroing> zeroings;
std::vector<std::pair<const Allocation*, Run>> allowedZeroings;

template <typename Visitor>
void ForEachHead(Visitor visit)
{
    for (Allocation& each : Allocations()) {
        std::for_each(each.writers.begin(), each.writers.end(), visit);
        std::for_each(each.readers.begin(), each.readers.end(), visit);
    }
}

// Drops the accesses that no list holds, so that a long kernel does not fill the memory.
void Compact()
{
    std::vector<uint32_t> moved(accesses.size());
    size_t grains = 0;
    ForEachHead([&](uint32_t head) {
        moved[head] = 1;
        ++grains;
    });
    for (size_t i = accesses.size() - 1; i > 0; --i) {
        moved[accesses[i].tail] |= moved[i];
    }
    moved[0] = 0;
    uint32_t kept = 1;
    for (size_t i = 1; i < accesses.size(); ++i) {
        if (moved[i]) {
            accesses[kept] = accesses[i];
            accesses[kept].tail = moved[accesses[i].tail];
            moved[i] = kept++;
        }
    }
    accesses.resize(kept);
    ForEachHead([&](uint32_t& head) { head = moved[head]; });
    compactAt = 2 * size_t{kept} + grains / 8 + kFewAccesses;
}

// Replaces each list of a run by `change(list, byte)`, which is asked once for a stretch of equal ones.
template <typename Change>
void ForEachList(Lists& lists, int grainBits, const Run& run, Change change)
{
    uint32_t* grain = lists.data() + (run.offset >> grainBits);
    for (uint32_t* const end = grain + (run.bytes >> grainBits); grain < end;) {
        const uint32_t before = *grain, after = change(before, (grain - lists.data()) << grainBits);
        while (grain < end && *grain == before) {
            *grain++ = after;
        }
    }
}

}  // namespace

Visit::Visit(const Instruction& instruction, const char* role, Allocation& allocation, uint32_t kind)
    : instruction_(instruction), role_(role), allocation_(allocation), kind_(kind)
{
    if (accesses.size() >= compactAt) {
        Compact();
    }
}

void Visit::FitGrain(const Run& run)
{
    const int finer = allocation_.grainBits - __builtin_ctzll(run.offset | run.bytes | 1LL << allocation_.grainBits);
    if (finer == 0) {
        return;
    }
    allocation_.grainBits -= finer;
    for (Lists* lists : {&allocation_.writers, &allocation_.readers}) {
        lists->resize(lists->size() << finer);
        for (size_t i = lists->size(); i-- > 0;) {
            (*lists)[i] = (*lists)[i >> finer];
        }
    }
}

bool Visit::Follows(const Access& other) const
{
    const Core& core = instruction_.core;
    return other.core == core.id ? other.stamp.tick <= core.pipes.known[instruction_.pipe][other.pipe]
                                 : other.stamp.tick <= CompleteOnOther(instruction_.pipe, other.core, pipe_t(other.pipe));
}

// Returns whether there was a race between cores, which has been let pass.
bool Visit::RequireAfter(uint32_t list, const Run& run, int64_t byte, bool writes, bool otherWrites, Harm harm) const
{
    const Core& core = instruction_.core;
    bool hasRaced = false;
    for (; list != 0; list = accesses[list].tail) {
        const Access& other = accesses[list];
        if ((kind_ >= Access::kAtomic && other.kind == kind_) || Follows(other)) {
            continue;
        }
        if (other.core == core.id) {
            instruction_.RequireAfter(pipe_t(other.pipe), other.stamp, writes ? "writes" : "reads", role_, otherWrites ? "writing" : "reading");
            continue;
        }
        hasRaced = true;
        const Race race{instruction_.call, core.id, writes, byte, role_, other, otherWrites};
        const bool areScalar = instruction_.pipe == PIPE_S && other.pipe == PIPE_S;
        if (harm == kWholeLine) {
            race.Report(false, kLineGoesBackWhole);
        } else if (areScalar && (kind_ == Access::kPoll || other.kind == Access::kPoll)) {
            race.Report(true, "; if this is a flag, use SyncAll or IBSet");
            if (!writes) {
                LearnFromFlag(other.core, allocation_.memory + byte / kCacheLine * kCacheLine);
            }
        } else if (kind_ >= Access::kAtomic || other.kind >= Access::kAtomic) {
            race.Report(false, kind_ >= Access::kAtomic && other.kind >= Access::kAtomic ? "; atomic stores of different kinds do not commute" : "");
        } else if (harm == kZeros) {
            zeroings.try_emplace({allocation_.memory + run.offset, run.bytes}, Zeroing{&allocation_, run, race});
        } else {
            race.Report(harm == kSameValues);
        }
    }
    return hasRaced;
}

// This access stands for an earlier one of its kind that is complete when it is: what would race with
// that one races with this one too. Beneath the accesses of other cores it does not look.
uint32_t Visit::WithoutCovered(uint32_t list) const
{
    for (; list != 0; list = accesses[list].tail) {
        Access other = accesses[list];
        const bool isOwn = other.core == instruction_.core.id;
        if (other.kind == kind_ && ((isOwn && other.pipe == instruction_.pipe) || Follows(other))) {
            continue;
        }
        const uint32_t tail = isOwn ? WithoutCovered(other.tail) : other.tail;
        if (tail == other.tail) {
            return list;
        }
        other.tail = tail;
        accesses.push_back(other);
        return accesses.size() - 1;
    }
    return 0;
}

uint32_t Visit::Onto(uint32_t list)
{
    if (head_ == 0 || accesses[head_].tail != list) {
        head_ = accesses.size();
        accesses.push_back({instruction_.stamp, static_cast<uint32_t>(instruction_.core.id), instruction_.pipe, kind_, list});
    }
    return head_;
}

void Visit::Read(const Run& run)
{
    FitGrain(run);
    const int grainBits = allocation_.grainBits;
    if (allocation_.readers.empty()) {
        allocation_.readers.resize(((allocation_.size + kSlack) >> grainBits) + 1);
    }
    if (!allocation_.writers.empty()) {
        ForEachList(allocation_.writers, grainBits, run, [&](uint32_t list, int64_t byte) {
            RequireAfter(list, run, byte, false, true);
            return list;
        });
    }
    ForEachList(allocation_.readers, grainBits, run, [&](uint32_t list, int64_t) { return Onto(WithoutCovered(list)); });
    RequireWrittenBack(instruction_, role_, allocation_, run, false);
}

void Visit::RequireAfterStores(const Run& line)
{
    FitGrain(line);
    if (!allocation_.writers.empty()) {
        ForEachList(allocation_.writers, allocation_.grainBits, line, [&](uint32_t list, int64_t byte) {
            RequireAfter(list, line, byte, true, true, kWholeLine);
            return list;
        });
    }
}

// A plain store follows every earlier access, and so stands for them all.
void Visit::Write(const Run& run, const uint8_t* bytes)
{
    FitGrain(run);
    const int grainBits = allocation_.grainBits;
    if (allocation_.writers.empty()) {
        allocation_.writers.resize(((allocation_.size + kSlack) >> grainBits) + 1);
    }
    const bool isAtomic = kind_ >= Access::kAtomic;
    const Harm harm = std::memcmp(allocation_.memory + run.offset, bytes, run.bytes) != 0 ? kHarmful
                      : IsAllZero(bytes, run.bytes)                                       ? kZeros
                                                                                          : kSameValues;
    ForEachList(allocation_.writers, grainBits, run, [&](uint32_t list, int64_t byte) {
        const bool hasRaced = RequireAfter(list, run, byte, true, true, harm);
        return Onto(isAtomic || hasRaced ? WithoutCovered(list) : 0);
    });
    if (!allocation_.readers.empty()) {
        ForEachList(allocation_.readers, grainBits, run, [&](uint32_t list, int64_t byte) {
            RequireAfter(list, run, byte, true, false);
            return isAtomic ? list : 0;
        });
    }
    RequireWrittenBack(instruction_, role_, allocation_, run, true);
}

const Access* FindWriter(const Allocation& allocation, const Run& run, const std::function<bool(const Access&)>& accepts)
{
    const int64_t last = allocation.writers.empty() ? -1 : (run.offset + run.bytes - 1) >> allocation.grainBits;
    for (int64_t grain = run.offset >> allocation.grainBits; grain <= last; ++grain) {
        for (uint32_t list = allocation.writers[grain]; list != 0; list = accesses[list].tail) {
            if (accepts(accesses[list])) {
                return &accesses[list];
            }
        }
    }
    return nullptr;
}

bool IsWrittenForThisCore(const Allocation& allocation, const Run& run)
{
    const auto isOwn = [](const Access& access) { return access.core == ThisCore().id; };
    const auto races = [](const Access& access) {
        return access.core != ThisCore().id && access.stamp.tick > CompleteOnOther(PIPE_S, access.core, pipe_t(access.pipe));
    };
    for (int64_t byte = run.offset; byte < run.offset + run.bytes; ++byte) {
        if (!FindWriter(allocation, {byte, 1}, isOwn) && FindWriter(allocation, {byte, 1}, races)) {
            return false;
        }
    }
    return true;
}

void AllowRacingZeros(const Allocation& allocation, const Run& run) { allowedZeroings.emplace_back(&allocation, run); }

void FinishGlobalAccesses()
{
    for (const auto& [where, zeroing] : zeroings) {
        bool isAllowed = false;
        for (const auto& [allocation, flags] : allowedZeroings) {
            isAllowed |= allocation == zeroing.allocation && flags.offset < zeroing.run.offset + zeroing.run.bytes &&
                         zeroing.run.offset < flags.offset + flags.bytes;
        }
        if (!isAllowed) {
            zeroing.race.Report(true);
        }
    }
    zeroings.clear();
    allowedZeroings.clear();
    accesses.resize(1);
    compactAt = kFewAccesses;
    for (Allocation& each : Allocations()) {
        each.writers = Lists();
        each.readers = Lists();
        each.grainBits = kCoarsestGrain;
    }
}

}  // namespace AscendC::Model
