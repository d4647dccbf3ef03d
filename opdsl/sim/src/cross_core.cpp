// Every call here is a signal, which carries what its sender knows to be complete, or a wait for one.
#include "model/cross_core.h"

#include <map>
#include <tuple>

#include "model/machine.h"

namespace AscendC::Model {
namespace {

enum Kind { kBarrier, kFullBarrier, kBlockFlag, kTurn, kAllOfAType, kVectorsOfABlock, kCubeAndVectors };

using Channel = std::tuple<Kind, int64_t, int>;  // its id, and its sender

std::map<Channel, std::vector<std::vector<Clock>>> sent;
std::map<std::pair<Channel, int>, size_t> received;  // by each core

void Send(Kind kind, int64_t id, const Clock& own)
{
    const Core& core = ThisCore();
    std::vector<Clock> known = core.others;
    known.resize(Std::max<size_t>(known.size(), core.id + 1));
    known[core.id] = own;
    sent[{kind, id, core.id}].push_back(known);
}

void SendAfterAll(const Call& call, Kind kind, int64_t id)
{
    Barrier(call, PIPE_ALL);
    Send(kind, id, Completed(PIPE_S));
}

void Receive(const Call& call, Kind kind, int64_t id, int sender)
{
    Core& core = ThisCore();
    const auto& signals = sent[{kind, id, sender}];
    size_t& next = received[{{kind, id, sender}, core.id}];
    while (next == signals.size()) {
        Pause(call);
    }
    NoteProgress();
    const std::vector<Clock>& known = signals[next++];
    core.others.resize(Std::max(core.others.size(), known.size()));
    for (size_t other = 0; other < known.size(); ++other) {
        Merge(core.others[other], known[other]);
    }
    if (sender == core.id) {
        Merge(core.pipes.known[PIPE_S], known[sender]);
    }
}

void ReceiveFrom(const Call& call, Kind kind, int64_t id, int64_t first, int64_t count)
{
    for (int64_t sender = first; sender < first + count; ++sender) {
        Receive(call, kind, id, sender);
    }
}

bool AwaitsOwn(Kind kind, int id)
{
    const Channel own{kind, id, ThisCore().id};
    return sent[own].size() > received[{own, ThisCore().id}];
}

}  // namespace

void MeetOtherCores(const Call& call, bool isVectorOnly, int64_t usedCores)
{
    const Launching& launch = ThisLaunch();
    if (launch.blocks > launch.BlocksAtOnce()) {
        Fail(call, Rule::kBlockCount, {"the launch has ", launch.blocks, " blocks, and only ", launch.BlocksAtOnce(), " run at once"});
    }
    if (isVectorOnly && ThisCore().type == AIC) {
        return;
    }
    const Kind kind = isVectorOnly ? kBarrier : kFullBarrier;
    SendAfterAll(call, kind, 0);
    ReceiveFrom(call, kind, 0, 0, usedCores > 0 ? usedCores : isVectorOnly ? launch.Vectors() : launch.Cores());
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
    RequireArch(call, {2201, 3510});
    RequireRange(call, Rule::kUnsupported, "the mode", mode, 0, 2);
    RequireRange(call, Rule::kEvent, "the flag id", id, 0, 15);
    RequireRange(call, Rule::kEvent, "the pipe", pipe, PIPE_S, PIPE_FIX);
    Send(Kind(kAllOfAType + mode), id, Completed(pipe));
}

// The chip learns the mode from the cores that set the flag, and in two of the modes this is one.
void WaitCoreFlag(const Call& call, int id)
{
    RequireArch(call, {2201, 3510});
    const Launching& launch = ThisLaunch();
    const bool isCube = ThisCore().type == AIC;
    const int64_t ratio = launch.VectorsPerBlock(), block = ThisCore().index / (isCube ? 1 : ratio);
    if (AwaitsOwn(kAllOfAType, id)) {
        ReceiveFrom(call, kAllOfAType, id, isCube ? launch.Vectors() : 0, isCube ? launch.blocks : launch.Vectors());
    } else if (AwaitsOwn(kVectorsOfABlock, id)) {
        ReceiveFrom(call, kVectorsOfABlock, id, ThisCore().index / 2 * 2, 2);
    } else {
        ReceiveFrom(call, kCubeAndVectors, id, isCube ? block * ratio : launch.Vectors() + block, isCube ? ratio : 1);
    }
}

void ForgetSignals()
{
    sent.clear();
    received.clear();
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
