// Happens-before between the pipes of a core. Calls run in program order, and each access is
// checked against what its pipe is known to have waited for.
#include <tuple>

#include "model/machine.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

pipe_t SourceOf(HardEvent event) { return pipe_t(static_cast<int>(event) / PIPE_ALL); }
pipe_t TargetOf(HardEvent event) { return pipe_t(static_cast<int>(event) % PIPE_ALL); }

// The scalar unit issues every instruction, so whatever it has waited for is complete for all.
Clock& KnownTo(Pipes& pipes, pipe_t pipe)
{
    if (pipe != PIPE_S) {
        Merge(pipes.known[pipe], pipes.known[PIPE_S]);
    }
    return pipes.known[pipe];
}

std::vector<Call> calls;  // each place that has made an instruction, once

[[gnu::noinline]] uint32_t NumberOfAnother(const Call& call)
{
    static std::map<std::tuple<const void*, const void*, int>, uint32_t> numbers;
    const auto [entry, isNew] = numbers.try_emplace({call.name, call.site.file, call.site.line}, calls.size());
    if (isNew) {
        calls.push_back(call);
    }
    return entry->second;
}

uint32_t NumberOf(const Call& call)
{
    static std::pair<Call, uint32_t> recent[1024];
    auto& [last, number] = recent[(call.site.line * 31 + reinterpret_cast<uintptr_t>(call.name)) % std::size(recent)];
    if (last.name != call.name || last.site.file != call.site.file || last.site.line != call.site.line) {
        last = call;
        number = NumberOfAnother(call);
    }
    return number;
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

const Call& CallOf(Stamp stamp) { return calls[stamp.call]; }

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
    clock[pipe] = pipes.issued[pipe];
    return clock;
}

const char* NameOf(pipe_t pipe)
{
    constexpr const char* names[] = {"S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX"};
    return names[pipe];
}

Instruction::Instruction(const Call& call, pipe_t pipe)
    : call(call), pipe(pipe), core(ThisCore()), stamp{++core.pipes.issued[pipe], NumberOf(call)}
{
    Clock& known = KnownTo(core.pipes, pipe);
    if (pipe == PIPE_V && Has(Trait::kOrdersVectorCalls)) {
        known[PIPE_V] = stamp.tick - 1;
    }
    if (isRecording) {
        Recording::Begin(*this);
    }
}

void Instruction::CountVectorWork(int64_t repeats) const
{
    core.counters.vectorCalls += 1;
    core.counters.vectorRepeats += repeats;
    if (isRecording) {
        Recording::CurrentWork().repeats += repeats;
    }
}

void Instruction::CountTransfer(Area from, Area to, const Data& data) const
{
    core.counters.copies += from == kGm || to == kGm;
    if (from > kUb || to > kUb) {
        core.counters.pathBytes[{from, to}] += data.bytes.size();
    }
}

void Instruction::RequireAfter(pipe_t other, Stamp theirs, const char* verb, const char* role, const char* otherVerb) const
{
    if (theirs.tick <= core.pipes.known[pipe][other] || (other == pipe && (theirs.tick == stamp.tick || pipe == PIPE_S))) {
        return;
    }
    const Call& earlier = CallOf(theirs);
    if (other == pipe) {
        (pipe == PIPE_MTE2 || pipe == PIPE_MTE3 ? Fail : Object)(call, pipe == PIPE_V ? Rule::kAutoSync : Rule::kCopyOrder,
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
    pipes.known[PIPE_S] = pipes.issued;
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
