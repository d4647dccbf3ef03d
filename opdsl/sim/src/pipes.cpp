// Happens-before between the pipes of a core. Calls run in program order, and each access is
// checked against what its pipe is known to have waited for.
#include "model/machine.h"

namespace AscendC::Model {
namespace {

pipe_t SourceOf(HardEvent event) { return pipe_t(static_cast<int>(event) / PIPE_ALL); }
pipe_t TargetOf(HardEvent event) { return pipe_t(static_cast<int>(event) % PIPE_ALL); }

// The scalar unit issues every instruction, so whatever it has waited for is complete for all.
Clock& KnownTo(Pipes& pipes, pipe_t pipe)
{
    Merge(pipes.known[pipe], pipes.known[PIPE_S]);
    return pipes.known[pipe];
}

Flag& FlagOf(const Call& call, HardEvent event, int id)
{
    RequireRange(call, Rule::kEvent, "the event id", id, 0, 7);
    return ThisCore().pipes.flags[static_cast<int>(event)][id];
}

Flag& MutexOf(const Call& call, int id)
{
    Require(call, Trait::kMutexes);
    RequireRange(call, Rule::kEvent, "the mutex id", id, 0, std::size(ThisCore().pipes.mutexes) - 1);
    return ThisCore().pipes.mutexes[id];
}

}  // namespace

void Merge(Clock& into, const Clock& other)
{
    for (int i = 0; i < PIPE_ALL; ++i) {
        into[i] = into[i] < other[i] ? other[i] : into[i];
    }
}

Clock Completed(pipe_t pipe)
{
    Pipes& pipes = ThisCore().pipes;
    Clock clock = KnownTo(pipes, pipe);
    clock[pipe] = pipes.issued[pipe].size();
    return clock;
}

const char* NameOf(pipe_t pipe)
{
    constexpr const char* names[] = {"S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX"};
    return names[pipe];
}

Instruction::Instruction(const Call& call, pipe_t pipe)
    : call(call), pipe(pipe), core(ThisCore()), tick(core.pipes.issued[pipe].size() + 1)
{
    // Each is kept until the launch ends, so a loop that never does would fill the memory.
    constexpr uint32_t kMostCalls = 1 << 24;
    if (tick == kMostCalls) {
        Object(call, Rule::kUnsupported, {"one core has made ", kMostCalls, " calls on ", NameOf(pipe), "; does this loop end?"});
    }
    core.pipes.issued[pipe].push_back(call);
    Clock& known = KnownTo(core.pipes, pipe);
    if (pipe == PIPE_V && Has(Trait::kOrdersVectorCalls)) {
        known[PIPE_V] = tick - 1;
    }
}

void Instruction::CountVectorWork(int64_t repeats) const
{
    core.counters.vectorCalls += 1;
    core.counters.vectorRepeats += repeats;
}

void Instruction::RequireAfter(pipe_t other, uint32_t otherTick, const char* verb, const char* role,
                               const char* otherVerb) const
{
    if (otherTick <= core.pipes.known[pipe][other] || (other == pipe && (otherTick == tick || pipe == PIPE_S))) {
        return;
    }
    const Call& earlier = core.pipes.issued[other][otherTick - 1];
    if (other == pipe) {
        (pipe == PIPE_V ? Object : Fail)(call, pipe == PIPE_V ? Rule::kAutoSync : Rule::kCopyOrder,
            {"it ", verb, " ", role, ", which ", earlier, " may still be ", otherVerb, "; put PipeBarrier<PIPE_",
             NameOf(pipe), ">() between them"});
        return;
    }
    const bool isScalar = pipe == PIPE_S || other == PIPE_S;
    (isScalar ? Object : Fail)(call, isScalar ? Rule::kAutoSync : Rule::kSync,
        {"it ", verb, " ", role, ", which ", earlier, " may still be ", otherVerb, "; nothing makes ", NameOf(pipe),
         " wait for ", NameOf(other), " (HardEvent::", NameOf(other), "_", NameOf(pipe), ")"});
}

void Set(const Call& call, HardEvent event, int id)
{
    Flag& flag = FlagOf(call, event, id);
    if (flag.isSet) {
        Fail(call, Rule::kEvent, {NameOf(SourceOf(event)), "_", NameOf(TargetOf(event)), " with id ", id,
                                  " is still set by ", flag.setter});
    }
    flag = {true, flag.isReserved, call, Completed(SourceOf(event))};
}

void Wait(const Call& call, HardEvent event, int id)
{
    Flag& flag = FlagOf(call, event, id);
    if (!flag.isSet) {
        Fail(call, Rule::kEvent, {"nothing has set ", NameOf(SourceOf(event)), "_", NameOf(TargetOf(event)),
                                  " with id ", id, ", so the core would hang"});
    }
    flag.isSet = false;
    Merge(ThisCore().pipes.known[TargetOf(event)], flag.clock);
}

void Barrier(const Call& call, pipe_t pipe)
{
    Pipes& pipes = ThisCore().pipes;
    if (pipe == PIPE_S) {
        Fail(call, Rule::kCopyOrder, {"there is no barrier for PIPE_S, which keeps its own order"});
    }
    if (pipe != PIPE_ALL) {
        pipes.known[pipe] = Completed(pipe);
        return;
    }
    for (int each = 0; each < PIPE_ALL; ++each) {
        pipes.known[PIPE_S][each] = pipes.issued[each].size();
    }
}

TEventID FreeEvent(const Call& call, HardEvent event)
{
    for (int id = 0; id < ThisChip().queueBuffers; ++id) {
        if (!FlagOf(call, event, id).isReserved) {
            return id;
        }
    }
    Fail(call, Rule::kEvent, {"all ", ThisChip().queueBuffers, " ids of ", NameOf(SourceOf(event)), "_",
                              NameOf(TargetOf(event)), " are taken"});
}

TEventID ReserveEvent(const Call& call, HardEvent event)
{
    const TEventID id = FreeEvent(call, event);
    FlagOf(call, event, id).isReserved = true;
    return id;
}

void ReleaseEvent(const Call& call, HardEvent event, int id)
{
    Flag& flag = FlagOf(call, event, id);
    if (!flag.isReserved) {
        Fail(call, Rule::kEvent, {"id ", id, " was not allocated"});
    }
    flag.isReserved = false;
}

void Lock(const Call& call, pipe_t pipe, int id)
{
    Flag& mutex = MutexOf(call, id);
    if (mutex.isSet) {
        Fail(call, Rule::kEvent, {"mutex ", id, " is still held by ", mutex.setter});
    }
    mutex.isSet = true;
    mutex.setter = call;
    Merge(ThisCore().pipes.known[pipe], mutex.clock);
}

void Unlock(const Call& call, pipe_t pipe, int id)
{
    Flag& mutex = MutexOf(call, id);
    if (!mutex.isSet) {
        Fail(call, Rule::kEvent, {"mutex ", id, " is not locked"});
    }
    mutex.isSet = false;
    Merge(mutex.clock, Completed(pipe));
}

void RequireFlagsConsumed()
{
    for (const auto& ids : ThisCore().pipes.flags) {
        for (const Flag& flag : ids) {
            if (flag.isSet) {
                Fail(flag.setter, Rule::kEvent, {"nothing waits for its flag, which would leak into the next kernel"});
            }
        }
    }
}

}  // namespace AscendC::Model

namespace AscendC {

MutexID AllocMutexID(Model::Site site)
{
    for (MutexID id = 0;; ++id) {
        if (Model::Flag& mutex = Model::MutexOf({"AllocMutexID", site}, id); !mutex.isReserved) {
            mutex.isReserved = true;
            return id;
        }
    }
}

void ReleaseMutexID(MutexID id, Model::Site site) { Model::MutexOf({"ReleaseMutexID", site}, id).isReserved = false; }

}  // namespace AscendC
