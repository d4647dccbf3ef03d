// The scalar unit reaches global memory through its core's cache, which nothing else keeps up to date.
// A chip may evict a line at any time or never, so a kernel must be right for both.
#include <algorithm>
#include <utility>

#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

// A core's scalar stores to one line. The whole line goes back at some time up to the end of its clean.
struct WriteBack {
    int core;
    uint64_t bytes;  // a bit for each that no later scalar store has replaced
    Stamp store;
    Stamp clean{}, wait{};  // with a tick of 0 until the core has made them
    Moment cleanedAt{};
};

std::map<const uint8_t*, std::vector<WriteBack>> writeBacks;  // of the launch, by their lines, oldest first

const uint8_t* LineOf(const Allocation& allocation, int64_t byte) { return allocation.memory + byte / kCacheLine * kCacheLine; }

uint64_t BytesIn(const uint8_t* line, const Allocation& allocation, const Run& run)
{
    const int64_t first = run.offset - (line - allocation.memory), end = first + run.bytes;
    return (first > 0 ? ~0ULL << first : ~0ULL) & (end < kCacheLine ? ~(~0ULL << end) : ~0ULL);
}

template <typename Visitor>
void ForEachWriteBack(const Allocation& allocation, const Run& run, Visitor visit)
{
    const uint8_t* const end = allocation.memory + run.offset + run.bytes;
    for (auto line = writeBacks.lower_bound(LineOf(allocation, run.offset)); line != writeBacks.end() && line->first < end; ++line) {
        for (const WriteBack& each : line->second) {
            visit(each, (each.bytes & BytesIn(line->first, allocation, run)) != 0);
        }
    }
}

Moment Now(Core& core)
{
    // A wait that held back another pipe becomes known here with any event from that pipe.
    const auto hasWaits = [](const auto& waits) { return !waits.empty(); };
    if (!core.cache.others || std::any_of(core.othersAfter.begin(), core.othersAfter.end(), hasWaits)) {
        Clocks known = KnownAt(Completed(PIPE_S));
        known[core.id] = {};
        if (!core.cache.others || known != *core.cache.others) {
            core.cache.others = std::make_shared<const Clocks>(std::move(known));
        }
    }
    return {Completed(PIPE_S), core.cache.others};
}

// A store that was not known to be complete when the line came in may be missing from it.
void RequireFresh(const Call& call, const Allocation& allocation, const Run& run, const CachedLine& line)
{
    const auto isMissing = [&](size_t core, pipe_t pipe, Stamp done) {
        if (core == static_cast<size_t>(ThisCore().id)) {
            return pipe != PIPE_S && done.tick > line.fetchedAt.own[pipe];
        }
        return core >= line.fetchedAt.others->size() || done.tick > (*line.fetchedAt.others)[core][pipe];
    };
    const auto report = [&](int core, Stamp store) {
        Fail(call, Rule::kCache, {"the data cache has held this line since ", CallOf(line.fetcher), ", and may lack what core ",
             ThisLaunch().IndexOf(core), " wrote with ", CallOf(store), "; call DataCacheCleanAndInvalid first"});
    };
    if (const Access* store = FindWriter(allocation, run, [&](const Access& each) { return isMissing(each.core, pipe_t(each.pipe), each.stamp); })) {
        report(store->core, store->stamp);
    }
    ForEachWriteBack(allocation, run, [&](const WriteBack& each, bool overlaps) {
        if (overlaps && isMissing(each.core, PIPE_S, each.clean)) {
            report(each.core, each.store);
        }
    });
}

// The line of `needed`, which must be up to date in those bytes.
CachedLine& Fetch(const Instruction& access, const Allocation& allocation, const Run& needed)
{
    const auto [entry, isNew] = access.core.cache.lines.try_emplace(LineOf(allocation, needed.offset));
    if (isNew) {
        entry->second = {Now(access.core), access.stamp};
    } else {
        RequireFresh(access.call, allocation, needed, entry->second);
    }
    return entry->second;
}

void NoteStore(const Instruction& store, CachedLine& line, const Allocation& allocation, const Run& run)
{
    const uint8_t* address = LineOf(allocation, run.offset);
    const uint64_t bytes = BytesIn(address, allocation, run);
    std::vector<WriteBack>& all = writeBacks[address];
    if (!line.isDirty) {
        all.push_back({store.core.id, 0, store.stamp});
        line.isDirty = true;
    }
    for (WriteBack& each : all) {
        each.bytes &= ~bytes;
    }
    all.back().bytes |= bytes;
    all.back().store = store.stamp;
    all.erase(std::remove_if(all.begin(), all.end(), [](const WriteBack& each) { return each.bytes == 0; }), all.end());
}

// No other core can have stored to a line while it was dirty here, so its write-back is the last.
void Clean(const Instruction& clean, const uint8_t* address, const CachedLine& line)
{
    if (line.isDirty) {
        WriteBack& last = writeBacks[address].back();
        last.clean = clean.stamp;
        last.cleanedAt = Now(clean.core);
        clean.core.cache.leaving.insert(address);
    }
}

void CleanAll(const Instruction& clean)
{
    for (const auto& [address, line] : std::exchange(clean.core.cache.lines, {})) {
        Clean(clean, address, line);
    }
}

}  // namespace

void RequireWrittenBack(const Instruction& access, const char* role, const Allocation& allocation, const Run& run, bool writes)
{
    ForEachWriteBack(allocation, run, [&](const WriteBack& each, bool overlaps) {
        const bool isOwn = each.core == access.core.id;
        if ((isOwn && access.pipe == PIPE_S) || !(overlaps || writes)) {
            return;
        }
        const uint64_t reached = isOwn ? access.core.pipes.issued[PIPE_S] : CompleteOnOther(access.pipe, each.core, PIPE_S);
        const auto follows = [&](Stamp step) { return step.tick != 0 && step.tick <= reached; };
        const char* verb = writes ? "writes" : "reads";
        if (!follows(each.clean)) {
            Fail(access.call, Rule::kCache, {"it ", verb, " ", role, " before core ", ThisLaunch().IndexOf(each.core), " has called"
                 " DataCacheCleanAndInvalid for ", CallOf(each.store), overlaps ? "" : kLineGoesBackWhole});
        }
        if (Has(Trait::kDataBarrier) && !follows(each.wait)) {
            Object(access.call, Rule::kCache, {"it ", verb, " ", role, ", which ", CallOf(each.clean), " on core ",
                   ThisLaunch().IndexOf(each.core), " may still be writing back; put DataSyncBarrier<MemDsbT::DDR>() after that"});
        }
        if (isOwn) {
            access.RequireAfter(PIPE_S, each.wait.tick != 0 ? each.wait : each.clean, verb, role, "writing");
        }
    });
}

void GetElement(const Call& call, const Global& tensor, int64_t index, void* value)
{
    const Instruction get(call, PIPE_S);
    Run run{0, CeilDiv(BitsOf(tensor.type), 8)};
    const auto [allocation, start] = Locate(call, "the tensor", tensor.From(index), &run, 1, "reads");
    run.offset = start;
    const bool isPoll = std::exchange(get.core.cache.lastDropped, nullptr) == LineOf(allocation, start);
    Visit(get, "the tensor", allocation, isPoll ? Access::kPoll : Access::kPlain).Read(run);
    Fetch(get, allocation, run);
    if (!allocation.IsDefined(run)) {
        Object(call, Rule::kUndefined, {"it reads byte ", start, " of an allocation, which nothing has written"});
    }
    CopyBytes(value, allocation.memory + start, run.bytes);
    get.core.counters.bytesRead += run.bytes;
    get.core.counters.scalarAccesses += 1;
}

void SetElement(const Call& call, const Global& tensor, int64_t index, const void* value)
{
    const Instruction set(call, PIPE_S);
    Run run{0, CeilDiv(BitsOf(tensor.type), 8)};
    const auto [allocation, start] = Locate(call, "the tensor", tensor.From(index), &run, 1, "writes");
    run.offset = start;
    const Run whole{start / kCacheLine * kCacheLine, kCacheLine};
    Visit visit(set, "the tensor", allocation);
    visit.RequireAfterStores(whole);
    visit.Write(run, static_cast<const uint8_t*>(value));
    NoteStore(set, Fetch(set, allocation, whole), allocation, run);
    CopyBytes(allocation.memory + start, value, run.bytes);
    allocation.SetDefined(run, true);
    set.core.counters.bytesWritten += run.bytes;
    set.core.counters.scalarAccesses += 1;
}

void DropLines(const Call& call, const Global& tensor, CacheLine extent, const DcciDst* target)
{
    constexpr int kDropsInATurn = 1024;
    if (target) {
        Require({"DataCacheCleanAndInvalid with a DcciDst", call.site}, Trait::kCacheTargets);
        if (*target == DcciDst::CACHELINE_ATOMIC) {
            Require({"DataCacheCleanAndInvalid with CACHELINE_ATOMIC", call.site}, Trait::kRegisters);
        }
        if (*target == DcciDst::CACHELINE_UB || *target == DcciDst::CACHELINE_ATOMIC) {
            return;
        }
    }
    const Instruction clean(call, PIPE_S);
    DataCache& cache = clean.core.cache;
    if (extent == CacheLine::ENTIRE_DATA_CACHE) {
        CleanAll(clean);
    } else {
        const auto [allocation, start] = Locate(call, "dst", tensor, nullptr, 0, "reaches");
        cache.lastDropped = LineOf(allocation, start);
        if (const auto line = cache.lines.extract(cache.lastDropped)) {
            Clean(clean, line.key(), line.mapped());
        }
    }
    // It may be waiting for another core to set a flag.
    if (++cache.drops % kDropsInATurn == 0) {
        NoteProgress();
        Pause(call);
        NoteProgress();
    }
}

void AwaitMemory(const Call& call, MemDsbT memory)
{
    Require(call, Trait::kDataBarrier);
    if (memory != MemDsbT::ALL && memory != MemDsbT::DDR) {
        return;
    }
    const Instruction wait(call, PIPE_S);
    for (const uint8_t* address : std::exchange(wait.core.cache.leaving, {})) {
        for (WriteBack& each : writeBacks[address]) {
            if (each.core == wait.core.id && each.clean.tick != 0 && each.wait.tick == 0) {
                each.wait = wait.stamp;
            }
        }
    }
}

void LearnFromFlag(int writer, const uint8_t* line)
{
    if (const WriteBack& last = writeBacks[line].back(); last.core == writer && last.clean.tick != 0) {
        Clocks known = *last.cleanedAt.others;
        known[writer] = last.cleanedAt.own;
        Learn({}, known, PIPE_S);
    }
}

void FinishCache()
{
    Stamp latest{};
    for (const auto& [address, line] : ThisCore().cache.lines) {
        if (line.isDirty && writeBacks[address].back().store.tick > latest.tick) {
            latest = writeBacks[address].back().store;
        }
    }
    if (latest.tick != 0) {
        const Call store = CallOf(latest), end{"the end of the kernel", store.site};
        Object(store, Rule::kCache, {"the kernel ends with this store in the data cache, which only some builds then clean;"
                                     " call DataCacheCleanAndInvalid"});
        CleanAll(Instruction(end, PIPE_S));
    }
}

void ForgetWriteBacks() { writeBacks.clear(); }

}  // namespace AscendC::Model
