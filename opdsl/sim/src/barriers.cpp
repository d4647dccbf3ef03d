// SyncAll: no core leaves it before all have come, and each then knows what the others had finished.
#include "model/cross_core.h"
#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

struct Meeting {
    int64_t members = 0;
    int64_t arrived = 0;
    int64_t ended = 0;  // how many times
    Clocks gathered, outcome;
    // Of a software barrier.
    Call first{};
    Allocation* allocation = nullptr;
    Run flags{};
};

Meeting ofVectorCores, ofAllCores;
std::map<const uint8_t*, Meeting> inMemory;  // by their flags

void RequireAllAtOnce(const Call& call)
{
    const Launching& launch = ThisLaunch();
    if (launch.blocks > launch.BlocksAtOnce()) {
        Fail(call, Rule::kBlockCount, {"the launch has ", launch.blocks, " blocks, and only ", launch.BlocksAtOnce(), " run at once"});
    }
    if (launch.blocks > 1 && Has(Trait::kBarriersDoNotWait)) {
        Fail(call, Rule::kBlockCount, {"on ", kArch, " it waits for no other core, so the launch must have one block"});
    }
}

// Returns whether this core was the last to come.
bool Arrive(Meeting& meeting, pipe_t after)
{
    MergeEach(meeting.gathered, KnownAt(Completed(after)));
    if (++meeting.arrived < meeting.members) {
        return false;
    }
    meeting.outcome = std::move(meeting.gathered);
    meeting.gathered.clear();
    meeting.arrived = 0;
    meeting.ended += 1;
    return true;
}

void Meet(const Call& call, Meeting& meeting, pipe_t after, pipe_t held)
{
    const int64_t ended = meeting.ended;
    if (Arrive(meeting, after) && meeting.allocation) {
        meeting.allocation->SetDefined(meeting.flags, false);  // they now hold the barrier's own counts
    }
    while (meeting.ended == ended) {
        Pause(call);
    }
    NoteProgress();
    Learn(call, meeting.outcome, held);
}

void RequireFlagsUntouched(const Call& call, const Meeting& meeting)
{
    const uint8_t* undefined = &meeting.allocation->undefined[meeting.flags.offset];
    if (std::memchr(undefined, 0, meeting.flags.bytes)) {
        Fail(call, Rule::kCrossCore, {"a store has overwritten gmWorkspace, where the barrier keeps its counts"});
    }
}

void RequireFlagsCleared(const Call& call, const Meeting& meeting)
{
    const Allocation& allocation = *meeting.allocation;
    if (!allocation.IsDefined(meeting.flags) || !IsAllZero(allocation.memory + meeting.flags.offset, meeting.flags.bytes) ||
        !IsWrittenForThisCore(allocation, meeting.flags)) {
        Fail(call, Rule::kCrossCore, {"the first ", meeting.flags.bytes, " bytes of gmWorkspace must be zeros: from the host before"
                                      " each launch, or from every core, each of which clears them all"});
    }
}

}  // namespace

void MeetInHardware(const Call& call, bool isVectorOnly, pipe_t trigger, pipe_t held)
{
    if (!Has(Trait::kHardwareBarrier)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, Has(Trait::kSoftwareBarrier) ? " has only the form that takes workspaces" : " does not have it"});
    }
    RequireAllAtOnce(call);
    const Launching& launch = ThisLaunch();
    const bool isCube = ThisCore().type == AIC, meetsAll = !isVectorOnly && Has(Trait::kSeparateCubes);
    if (meetsAll && !launch.HasBoth()) {
        Fail(call, Rule::kCrossCore, {"with isAIVOnly = false it would hang, unless the kernel has cores of both kinds"});
    }
    if (Has(Trait::kSeparateCubes) && !launch.IsMixed()) {
        Object(call, Rule::kCrossCore, {"cores can meet only in a mixed kernel; declare it __mix__(0, 1), or KERNEL_TYPE_MIX_AIV_1_0"});
    }
    for (pipe_t pipe : {trigger, held}) {
        if (pipe != PIPE_ALL && pipe != PIPE_MTE2 && pipe != PIPE_MTE3) {
            Fail(call, Rule::kArgument, {"its config takes PIPE_MTE2, PIPE_MTE3 or PIPE_ALL"});
        }
    }
    NoteBarrierFlags(call, true);
    if (isCube && !meetsAll) {
        return;
    }
    if (meetsAll || !Has(Trait::kWaitsOnOnePipe)) {
        trigger = held = PIPE_ALL;
    }
    Barrier(call, trigger);
    Meeting& meeting = meetsAll ? ofAllCores : ofVectorCores;
    meeting.members = meetsAll ? launch.Cores() : launch.Vectors();
    Meet(call, meeting, trigger == PIPE_ALL ? PIPE_S : trigger, held == PIPE_ALL ? PIPE_S : held);
}

void MeetInMemory(const Call& call, bool isVectorOnly, const Global& flags, const Local& scratch, int64_t usedCores)
{
    Require(call, Trait::kSoftwareBarrier);
    RequireAllAtOnce(call);
    const Launching& launch = ThisLaunch();
    if (!isVectorOnly || launch.HasCubes()) {
        Fail(call, Rule::kCrossCore, {"the form that takes workspaces is for kernels of vector cores alone, with isAIVOnly = true"});
    }
    RequireRange(call, Rule::kArgument, "usedCores", usedCores, 0, launch.blocks);
    const int64_t members = usedCores > 0 ? usedCores : launch.blocks;
    if (ThisCore().index >= members) {
        Fail(call, Rule::kArgument, {"core ", ThisCore().index, " calls it, and usedCores is ", usedCores});
    }
    if (Has(Trait::kBarrierNeedsPipe) && !ThisCore().pipe) {
        Fail(call, Rule::kPipe, {"it takes its events from a TPipe, and there is none"});
    }
    const Run needed{0, launch.blocks * kBlock};
    if (RoundUp(scratch.Bytes(), kBlock) < needed.bytes) {
        Fail(call, Rule::kScratch, {"it needs 32 bytes of ubWorkspace for each of ", launch.blocks, " blocks, and has ", scratch.Bytes()});
    }
    const auto [allocation, start] = Locate(call, "gmWorkspace", flags, &needed, 1, "needs");
    Barrier(call, PIPE_ALL);
    Instruction(call, PIPE_MTE2).UseAsScratch(scratch, needed.bytes);
    Barrier(call, PIPE_ALL);

    Meeting& meeting = inMemory[allocation.memory + start];
    if (!meeting.allocation) {
        meeting = {members, 0, 0, {}, {}, call, &allocation, {start, needed.bytes}};
        AllowRacingZeros(allocation, meeting.flags);
    }
    if (members != meeting.members) {
        Fail(call, Rule::kArgument, {"it is for ", members, " cores, and ", meeting.first, " counts ", meeting.members, " in the same gmWorkspace"});
    }
    (meeting.ended == 0 ? RequireFlagsCleared : RequireFlagsUntouched)(call, meeting);
    Meet(call, meeting, PIPE_S, PIPE_S);
}

void FinishBarriers()
{
    for (const auto& [address, meeting] : inMemory) {
        RequireFlagsUntouched(meeting.first, meeting);
    }
    inMemory.clear();
    ofVectorCores = ofAllCores = {};
}

}  // namespace AscendC::Model
