// Every call here is a signal, which carries what its sender knows to be complete, or a wait for one.
#include "model/cross_core.h"

#include <map>
#include <optional>
#include <tuple>

#include "model/machine.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

enum Kind { kBlockFlag, kTurn, kAllOfAType, kVectorsOfABlock, kCubeAndVectors, kCubeAndOneVector };

constexpr int kPairMode = 4;
constexpr int kFlagIds = 16;
constexpr int kFirstBarrierFlag = 11, kLastBarrierFlag = 14;
constexpr size_t kMostOutstanding = 15;

using Channel = std::tuple<Kind, int64_t, int>;  // its id, and its sender

std::map<Channel, std::vector<Clocks>> sent;
std::map<std::pair<Channel, int>, size_t> received;  // by each core
std::map<Channel, Call> lastSetters;                 // of the cross-core flags
Call barrierFlagUsers[2];                            // the kernel's own call, and SyncAll

void Send(Kind kind, int64_t id, const Clock& own) { sent[{kind, id, ThisCore().id}].push_back(KnownAt(own)); }

void SendAfterAll(const Call& call, Kind kind, int64_t id)
{
    Barrier(call, PIPE_ALL);
    Send(kind, id, Completed(PIPE_S));
}

void Receive(const Call& call, Kind kind, int64_t id, int sender, pipe_t pipe = PIPE_S)
{
    Core& core = ThisCore();
    const auto& signals = sent[{kind, id, sender}];
    size_t& next = received[{{kind, id, sender}, core.id}];
    while (next == signals.size()) {
        Pause(call);
    }
    NoteProgress();
    Learn(call, signals[next++], pipe);
}

void ReceiveFrom(const Call& call, Kind kind, int64_t id, int64_t first, int64_t count, pipe_t pipe = PIPE_S)
{
    for (int64_t sender = first; sender < first + count; ++sender) {
        Receive(call, kind, id, sender, pipe);
    }
}

bool AwaitsOwn(Kind kind, int id)
{
    const Channel own{kind, id, ThisCore().id};
    return sent[own].size() > received[{own, ThisCore().id}];
}

struct Cores {
    int64_t first;
    int64_t count;
};

// Whose flags a core waits for, which are also those that wait for its own. In a pair, the id
// tells the cube core's two partners apart.
Cores PartnersOf(int64_t core, Kind kind, int id)
{
    const Launching& launch = ThisLaunch();
    const int64_t vectors = launch.Vectors(), ratio = launch.VectorsPerBlock();
    const bool isCube = core >= vectors;
    if (kind == kAllOfAType) {
        return isCube ? Cores{vectors, launch.blocks} : Cores{0, vectors};
    }
    if (kind == kVectorsOfABlock) {
        return {core / ratio * ratio, ratio};
    }
    if (!isCube) {
        return {vectors + core / ratio, 1};
    }
    const int64_t firstVector = (core - vectors) * ratio;
    return kind == kCubeAndVectors ? Cores{firstVector, ratio} : Cores{firstVector + id / kFlagIds, 1};
}

// The flags of a pair go by the cube core's numbers.
int FlagId(const Call& call, int mode, int id)
{
    const bool isCube = ThisCore().type == AIC, isPair = mode == kPairMode;
    RequireRange(call, Rule::kEvent, "the flag id", id, 0, (isPair && isCube ? 2 : 1) * kFlagIds - 1);
    return isPair && !isCube ? id + GetSubBlockIdx() * kFlagIds : id;
}

void RequireMode(const Call& call, int mode)
{
    Require(call, Trait::kSeparateCubes);
    if (mode > 2 && !(mode == kPairMode && Has(Trait::kPairFlags))) {
        Fail(call, Rule::kUnsupported, {kArch, " does not have mode ", mode});
    }
    const KernelMetaType type = ThisLaunch().type;
    if (!ThisLaunch().IsMixed()) {
        Fail(call, Rule::kCrossCore, {"flags pass between cores only in a mixed kernel; declare it __mix__, or of a KERNEL_TYPE_MIX type"});
    }
    if ((mode == 1 && ThisCore().type == AIC) || (mode == 2 && !ThisLaunch().HasBoth()) || (mode == kPairMode && type != KERNEL_TYPE_MIX_AIC_1_2)) {
        Fail(call, Rule::kCrossCore, {"mode ", mode, " is for ", mode == 1 ? "vector cores" : mode == 2 ? "a kernel with cores of both kinds" :
                                      "a kernel with two vector cores to each cube core"});
    }
}

// A core's counter rises when all its partners have set the flag, and falls when it has waited.
void RequireCounterInRange(const Call& call, Kind kind, int id, int receiver)
{
    const Cores senders = PartnersOf(receiver, kind, id);
    for (int sender = senders.first; sender < senders.first + senders.count; ++sender) {
        const Channel channel{kind, id, sender};
        if (sent[channel].size() - received[{channel, receiver}] <= kMostOutstanding) {
            return;
        }
    }
    Object(call, Rule::kEvent, {"the flag may be set ", kMostOutstanding + 1, " times before a wait, and its counter holds ", kMostOutstanding});
}

}  // namespace

void MergeEach(Clocks& into, const Clocks& others)
{
    into.resize(Std::max(into.size(), others.size()));
    for (size_t core = 0; core < others.size(); ++core) {
        Merge(into[core], others[core]);
    }
}

Clocks KnownAt(const Clock& own)
{
    const Core& core = ThisCore();
    Clocks known = core.others;
    for (int pipe = 0; pipe < PIPE_ALL; ++pipe) {
        const auto later = core.othersAfter[pipe].upper_bound(own[pipe]);
        if (later != core.othersAfter[pipe].begin()) {
            MergeEach(known, std::prev(later)->second);
        }
    }
    known.resize(Std::max<size_t>(known.size(), core.id + 1));
    known[core.id] = own;
    return known;
}

uint64_t CompleteOnOther(pipe_t pipe, size_t other, pipe_t otherPipe)
{
    const Core& core = ThisCore();
    const auto tickIn = [&](const Clocks& known) { return other < known.size() ? known[other][otherPipe] : 0; };
    uint64_t tick = tickIn(core.others);
    for (int each = 0; each < PIPE_ALL; ++each) {
        if (const auto& waits = core.othersAfter[each]; !waits.empty()) {
            const auto later = waits.upper_bound(each == pipe ? core.pipes.issued[each] : core.pipes.known[pipe][each]);
            tick = later == waits.begin() ? tick : Std::max(tick, tickIn(std::prev(later)->second));
        }
    }
    return tick;
}

void Learn(const Call& call, const Clocks& known, pipe_t pipe)
{
    Core& core = ThisCore();
    core.cache.others = nullptr;
    const std::optional<Instruction> wait = pipe == PIPE_S ? std::nullopt : std::make_optional<Instruction>(call, pipe);
    if (isRecording) {
        Recording::AwaitOthers(known, pipe);
    }
    if (!wait) {
        MergeEach(core.others, known);
    } else {
        Clocks all = KnownAt(Completed(pipe));
        MergeEach(all, known);
        core.othersAfter[pipe][wait->stamp.tick] = all;
    }
    if (static_cast<size_t>(core.id) < known.size()) {
        Merge(core.pipes.known[pipe], known[core.id]);
    }
}

void NoteBarrierFlags(const Call& call, bool isBarrier)
{
    barrierFlagUsers[isBarrier] = call;
    if (const Call& other = barrierFlagUsers[!isBarrier]; other.name) {
        Object(call, Rule::kEvent, {"SyncAll takes the flags ", kFirstBarrierFlag, " to ", kLastBarrierFlag, ", so it may clash with ", other});
    }
}

void SetBlockFlag(const Call& call, int64_t block, int id)
{
    if (block != ThisCore().index) {
        Fail(call, Rule::kUnsupported, {"in the model a core sets its own flag only"});
    }
    SendAfterAll(call, kBlockFlag, id);
}

void WaitBlockFlag(const Call& call, int64_t block, int id)
{
    Barrier(call, PIPE_ALL);
    Receive(call, kBlockFlag, id, block);
}

void SetCoreFlag(const Call& call, int mode, pipe_t pipe, int id)
{
    RequireMode(call, mode);
    if (pipe == PIPE_ALL || (pipe == PIPE_S && mode != kPairMode)) {
        Fail(call, Rule::kEvent, {"in mode ", mode, " it cannot be on ", pipe == PIPE_S ? "PIPE_S" : "PIPE_ALL"});
    }
    const Kind kind = mode == kPairMode ? kCubeAndOneVector : Kind(kAllOfAType + mode);
    if (id % kFlagIds >= kFirstBarrierFlag && id % kFlagIds <= kLastBarrierFlag) {
        NoteBarrierFlags(call, false);
    }
    id = FlagId(call, mode, id);
    Send(kind, id, Completed(pipe));
    lastSetters[{kind, id, ThisCore().id}] = call;
    const Cores receivers = PartnersOf(ThisCore().id, kind, id);
    for (int receiver = receivers.first; receiver < receivers.first + receivers.count; ++receiver) {
        RequireCounterInRange(call, kind, id, receiver);
    }
}

// But for a pair, the chip learns the mode from the cores that set the flag, and in two of the modes this is one.
void WaitCoreFlag(const Call& call, int mode, pipe_t pipe, int id)
{
    RequireMode(call, mode == kPairMode ? mode : 0);
    id = FlagId(call, mode, id);
    const Kind kind = mode == kPairMode                 ? kCubeAndOneVector
                      : AwaitsOwn(kAllOfAType, id)      ? kAllOfAType
                      : AwaitsOwn(kVectorsOfABlock, id) ? kVectorsOfABlock
                                                        : kCubeAndVectors;
    const Cores senders = PartnersOf(ThisCore().id, kind, id);
    if (senders.count == 0) {
        Fail(call, Rule::kCrossCore, {"it would hang: this core has not set the flag, and has no vector core that could"});
    }
    const bool holdsOnePipe = Has(Trait::kWaitsOnOnePipe) && pipe != PIPE_ALL;
    ReceiveFrom(call, kind, id, senders.first, senders.count, holdsOnePipe ? pipe : PIPE_S);
}

void FinishSignals()
{
    for (const auto& [channel, setter] : lastSetters) {
        const auto [kind, id, sender] = channel;
        const Cores receivers = PartnersOf(sender, kind, id);
        for (int receiver = receivers.first; receiver < receivers.first + receivers.count; ++receiver) {
            if (received[{channel, receiver}] < sent[channel].size()) {
                Object(setter, Rule::kEvent, {"the launch ends before each core that it signals has waited for it, so the flag may leak into the next"});
            }
        }
    }
    sent.clear();
    received.clear();
    lastSetters.clear();
    barrierFlagUsers[0] = barrierFlagUsers[1] = {};
}

}  // namespace AscendC::Model

namespace AscendC {

void WaitPreBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, Model::Site site)
{
    Model::Barrier({"WaitPreBlock", site}, PIPE_ALL);
    if (GetBlockIdx() > 0) {
        Model::Receive({"WaitPreBlock", site}, Model::kTurn, 0, GetBlockIdx() - 1);
    }
}

void NotifyNextBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, Model::Site site)
{
    Model::SendAfterAll({"NotifyNextBlock", site}, Model::kTurn, 0);
}

}  // namespace AscendC
