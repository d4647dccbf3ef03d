// A step waits for whatever its pipe has newly learnt to be complete, so the clocks that find races also give the order in time.
#include "model/recording.h"

#include <algorithm>
#include <cstdlib>

namespace AscendC::Model {

const bool isRecording = std::getenv("OPDSL_MODEL_TIMELINE") && RatesOfChip();
const bool skipsArithmetic = std::getenv("OPDSL_MODEL_NO_ARITHMETIC") != nullptr;

namespace Recording {
namespace {

// A step of the scalar unit lasts until it next waits: a run of accesses, or of calls that it issues.
struct Progress {
    std::array<Clock, PIPE_ALL> awaited{};
    std::vector<std::pair<uint64_t, int32_t>> accesses;  // the first tick of each such run, and its step
    bool isAccessing = false;
    pipe_t pipe = PIPE_S;  // of the last instruction
    Work work;
    bool isPriced = true;
};

std::deque<Lane> lanes;
std::deque<Progress> progress;  // by the ids of the cores

Progress& Own()
{
    while (static_cast<int>(progress.size()) <= ThisCore().id) {
        for (int lane = 0; lane < kLanesOfACore; ++lane) {
            lanes.push_back({static_cast<int>(progress.size()), pipe_t(lane % PIPE_ALL)});
        }
        progress.emplace_back();
    }
    return progress[ThisCore().id];
}

uint32_t NumberOf(int core, int pipe) { return core * kLanesOfACore + pipe; }
Lane& OwnLane(pipe_t pipe) { return Own(), lanes[NumberOf(ThisCore().id, pipe)]; }
float Nanoseconds(double cycles) { return cycles / RatesOfChip()->gigahertz; }

void AddStep(Lane& lane, const Call& call, double cycles)
{
    lane.steps.push_back({call, cycles, static_cast<uint32_t>(lane.dependences.size()), static_cast<uint32_t>(lane.spans.size())});
}

StepId StepOf(int core, int pipe, uint64_t tick)
{
    if (pipe != PIPE_S) {
        return {NumberOf(core, pipe), static_cast<int32_t>(tick) - 1};
    }
    const auto& runs = progress[core].accesses;
    const auto later = std::upper_bound(runs.begin(), runs.end(), std::pair{tick, INT32_MAX});
    return {NumberOf(core, pipe), later == runs.begin() ? -1 : std::prev(later)->second};
}

// Calls `add` with each step of another pipe that this one has come to wait for.
template <typename Add>
void ForEachAwaited(pipe_t pipe, Add add)
{
    Progress& own = Own();
    const Core& core = ThisCore();
    for (int other = PIPE_V; other < PIPE_ALL; ++other) {
        const uint64_t tick = core.pipes.known[pipe][other];
        if (tick > Std::max(own.awaited[pipe][other], own.awaited[PIPE_S][other])) {
            own.awaited[pipe][other] = tick;
            add(Dependence{StepOf(core.id, other, tick)});
        }
    }
}

void PriceLast()
{
    Progress& own = Own();
    if (!std::exchange(own.isPriced, true)) {
        Step& last = OwnLane(own.pipe).steps.back();
        last.cycles = CyclesOf(last.call, own.pipe, own.work);
    }
    own.work = {};
}

Step& ScalarStep(const Call& call, bool isAccess)
{
    Lane& scalar = OwnLane(PIPE_S);
    bool isNew = false;
    const auto open = [&] {
        if (!std::exchange(isNew, true)) {
            AddStep(scalar, call, 0);
        }
    };
    if (std::exchange(Own().isAccessing, isAccess) != isAccess || scalar.steps.empty()) {
        open();
    }
    ForEachAwaited(PIPE_S, [&](const Dependence& each) { open(), scalar.dependences.push_back(each); });
    if (isNew && isAccess) {
        Own().accesses.emplace_back(ThisCore().pipes.issued[PIPE_S], scalar.steps.size() - 1);
    }
    return scalar.steps.back();
}

}  // namespace

void BeginLaunch()
{
    lanes.clear();
    progress.clear();
}

void EndCore() { PriceLast(); }
std::deque<Lane>& Lanes() { return lanes; }
Work& CurrentWork() { return Own().work; }
StepId LastOn(pipe_t pipe) { return {NumberOf(ThisCore().id, pipe), static_cast<int32_t>(OwnLane(pipe).steps.size()) - 1}; }

Dependence Issue(const Call& call, double cycles)
{
    const double sinceStart = ScalarStep(call, false).cycles += cycles;
    return {LastOn(PIPE_S), Dependence::kOnStart, Nanoseconds(sinceStart)};
}

void Begin(const Instruction& instruction)
{
    PriceLast();
    Progress& own = Own();
    own.pipe = instruction.pipe;
    if (own.pipe == PIPE_S) {
        ScalarStep(instruction.call, true).cycles += RatesOfChip()->accessCycles;
        return;
    }
    const Dependence issued = Issue(instruction.call, RatesOfChip()->issueCycles);
    Lane& lane = OwnLane(own.pipe);
    AddStep(lane, instruction.call, 0);
    lane.dependences.push_back(issued);
    ForEachAwaited(own.pipe, [&](const Dependence& each) { lane.dependences.push_back(each); });
    own.isPriced = false;
}

void NoteLocal(Area area, bool writes, DType type, const Runs& runs)
{
    Work& work = CurrentWork();
    (writes ? work.written : work.read)[area] += TotalBytes(runs);
    work.bits = Std::max(work.bits, BitsOf(type));
}

void NoteGlobal(const uint8_t* allocation, int64_t start, const Global& tensor, bool writes, const Runs& runs)
{
    if (Own().isPriced) {
        return;
    }
    std::vector<Span>& spans = OwnLane(Own().pipe).spans;
    const size_t first = spans.size();
    for (const Run& run : runs) {
        const int64_t offset = start + run.offset;
        Span* last = spans.size() > first && spans.back().bytes == run.bytes ? &spans.back() : nullptr;
        if (last && (last->count == 1 || offset == last->offset + last->count * last->pitch)) {
            last->pitch = (offset - last->offset) / last->count;
            last->count += 1;
        } else if (run.bytes > 0) {
            spans.push_back({allocation, offset, 0, static_cast<uint32_t>(run.bytes), 1, writes, tensor.bypassesL2});
        }
    }
}

void Trail(pipe_t other) { Await({LastOn(other), Dependence::kTrailing}); }
void Await(const Dependence& dependence) { OwnLane(Own().pipe).dependences.push_back(dependence); }

void StandFor(StepId last)
{
    Lane& lane = OwnLane(Own().pipe);
    lane.dependences.resize(lane.steps.back().firstDependence);
    Own().isPriced = true;
    Await({last});
}

void AwaitOthers(const Clocks& known, pipe_t held)
{
    const Core& core = ThisCore();
    Lane& lane = OwnLane(held);
    if (held == PIPE_S) {
        ScalarStep({"a wait for other cores", {"", 0}}, false);
        AddStep(lane, lane.steps.back().call, 0);
    }
    Own().isPriced |= held != PIPE_S;  // the wait is the last instruction
    for (size_t other = 0; other < known.size(); ++other) {
        for (int pipe = 0; pipe < PIPE_ALL; ++pipe) {
            const uint64_t tick = known[other][pipe];
            if (static_cast<int>(other) != core.id && tick > (other < core.others.size() ? core.others[other][pipe] : 0)) {
                lane.dependences.push_back({StepOf(other, pipe, tick), Dependence::kOnEnd, static_cast<float>(RatesOfChip()->signal)});
            }
        }
    }
}

void Overlook(pipe_t pipe) { Own().awaited[PIPE_S][pipe] = ThisCore().pipes.issued[pipe]; }

StepId AddLibraryStep(const Call& call, int core, pipe_t pipe, double cycles, std::initializer_list<Dependence> dependences, const Span* span)
{
    const uint32_t number = (Own(), NumberOf(ThisCore().id, PIPE_ALL + pipe));
    Lane& lane = lanes[number];
    lane.core = core;
    AddStep(lane, call, cycles);
    lane.dependences.insert(lane.dependences.end(), dependences);
    lane.spans.insert(lane.spans.end(), span, span + (span != nullptr));
    return {number, static_cast<int32_t>(lane.steps.size()) - 1};
}

}  // namespace Recording
}  // namespace AscendC::Model
