// The state of a core, and the checked accesses from which every call is made. Not for kernels.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "model/buffers.h"
#include "model/chip.h"
#include "model/control.h"
#include "model/copies.h"
#include "model/cube_modes.h"
#include "model/data.h"
#include "model/launch.h"
#include "model/system.h"

namespace AscendC::Model {

constexpr int64_t kBlock = 32;
constexpr int64_t kRepeatBytes = 256;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }
constexpr bool IsMultiple(int64_t a, int64_t powerOfTwo) { return (a & (powerOfTwo - 1)) == 0; }

// Bytes of a tensor, counted from its start.
struct Run {
    int64_t offset;
    int64_t bytes;
};

using Runs = std::vector<Run>;

inline void Append(Runs& runs, int64_t offset, int64_t bytes)
{
    if (!runs.empty() && runs.back().offset + runs.back().bytes == offset) {
        runs.back().bytes += bytes;
    } else if (bytes > 0) {
        runs.push_back({offset, bytes});
    }
}

Runs Strided(int64_t count, int64_t bytes, int64_t pitch);
int64_t TotalBytes(const Runs& runs);

// Each pipe numbers its instructions from 1. A clock holds the last of each that is known to be complete.
using Clock = std::array<uint64_t, PIPE_ALL>;
using Clocks = std::vector<Clock>;  // by the ids of the cores

// An instruction's number on its pipe, and the place in the kernel that it came from.
struct Stamp {
    uint64_t tick : 44;
    uint64_t call : 20;
};

const Call& CallOf(Stamp stamp);

struct Flag {
    bool isSet = false;
    bool isReserved = false;
    Call setter{};
    Clock clock{};
};

struct Pipes {
    Clock issued{};
    std::array<Clock, PIPE_ALL> known{};
    Flag flags[static_cast<int>(HardEvent::MAX)][8];
    Flag mutexes[28];
};

// The accesses to one block of a core's memory that a later one may have to wait for. The masks
// have a bit for each byte, since one pipe may work on the parts of a block without a barrier.
struct BlockUse {
    Stamp& ReadBy(pipe_t pipe) { return read[pipe % std::size(read)]; }

    Stamp read[PIPE_MTE3 + 1];  // the cube's pipes take the places of those that do not read its memories
    Stamp written;
    uint32_t writtenMask;
    uint32_t vectorReadMask;
    pipe_t writer;
    int32_t guest;  // 1 more than the id of the core that wrote it, if that is not its own
};

struct Memory {
    BlockUse& UseAt(int64_t address) { return uses[address >> grainBits]; }

    Bytes bytes;
    Bytes undefined;
    std::vector<uint32_t> origins;  // for each block, as NumberOf gives them
    std::vector<BlockUse> uses;     // for each block, or each fractal where only whole ones are written
    int grainBits;
    std::vector<bool> isPlaced;  // for each block, whether a tensor with an address of its own has had it
};

using Memories = std::array<Memory, kAreas>;

struct Buffer {
    enum State { kPlain, kFree, kHeld, kQueued, kRetired };

    Local whole;
    State state;
    int queue;
    Call lastCall;
    HardEvent event = HardEvent::MAX;  // that its next DeQue or AllocTensor waits for
    int eventId = -1;
};

struct QueueState {
    std::vector<int> buffers;
    std::vector<int> queued;
    size_t cursor = 0;
};

struct Counters {
    int64_t bytesRead = 0;
    int64_t bytesWritten = 0;
    int64_t copies = 0;
    int64_t vectorCalls = 0;
    int64_t vectorRepeats = 0;
    int64_t cubeProducts = 0;
    int64_t cubeSteps = 0;
    int64_t scalarAccesses = 0;
    int64_t ubBytes = 0;
    std::map<std::pair<Area, Area>, int64_t> pathBytes;  // of the cube's transfers, by source and target
};

// What calls set for later calls.
struct Modes {
    bool countsElements = false;
    uint64_t mask[2] = {~0ULL, ~0ULL};
    Atomic atomic = Atomic::kNone;
    DType atomicType = kF32;
    Call atomicSetter{};
    LoopModeParams loops[2] = {{1, 1}, {1, 1}};  // by DataCopyMVType
};

// What a core's scalar unit knew to be complete at some time, on that core and on the others.
struct Moment {
    Clock own;
    std::shared_ptr<const Clocks> others;
};

struct CachedLine {
    Moment fetchedAt;
    Stamp fetcher;
    bool isDirty = false;
};

// Of global memory, for the scalar unit.
struct DataCache {
    std::unordered_map<const uint8_t*, CachedLine> lines;
    std::set<const uint8_t*> leaving;      // cleaned since the last DataSyncBarrier
    std::shared_ptr<const Clocks> others;  // for the next moment to share, unless the core learns more
    const uint8_t* lastDropped = nullptr;
    int64_t drops = 0;
};

struct Core {
    int id = 0;  // unique in its launch, unlike GetBlockIdx()
    int32_t type = AIV;
    int64_t index = 0;
    // What it knows to be complete on other cores, by their ids; and what only those calls know that follow
    // a wait on some pipe, by the number of that wait.
    Clocks others;
    std::array<std::map<uint64_t, Clocks>, PIPE_ALL> othersAfter;

    Memories* memories = nullptr;  // each is empty until it is used
    Pipes pipes;
    DataCache cache;

    TPipe* pipe = nullptr;
    Call pipeMaker{};
    std::vector<Buffer> buffers;
    std::vector<QueueState> queues;
    std::array<Arena, kAreas> arenas;  // of the TPipe, but for that in the unified buffer

    Modes modes;
    CubeModes cube;
    Control control;
    Data deqScale{kF16, 0};
    Data padValue{kU8, 0};
    Data compareMask{kU8, 0};
    Data accumulator{kF32, 0};
    std::vector<uint16_t> merged;  // from each list, by a MrgSort that stopped early
    Counters counters;
};

// The cores of a launch are numbered with the vector cores first.
struct Launching {
    int64_t blocks;
    KernelMetaType type;

    bool HasCubes() const { return type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_MIX_AIV_1_0 && type != KERNEL_TYPE_AICORE; }
    bool IsMixed() const { return type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_AIC_ONLY; }
    int VectorsPerBlock() const
    {
        return type == KERNEL_TYPE_MIX_AIC_1_2 ? 2 : type != KERNEL_TYPE_AIC_ONLY && type != KERNEL_TYPE_MIX_AIC_1_0;
    }
    int64_t Vectors() const { return blocks * VectorsPerBlock(); }
    int64_t Cores() const { return Vectors() + (HasCubes() ? blocks : 0); }
    int64_t IndexOf(int64_t id) const { return id < Vectors() ? id : id - Vectors(); }
    bool HasBoth() const { return HasCubes() && VectorsPerBlock() > 0; }
    const char* KindOf(int64_t id) const { return !HasBoth() ? "core " : id < Vectors() ? "vector core " : "cube core "; }
    int64_t BlocksAtOnce() const { return HasCubes() ? ThisChip().cubeCores : ThisChip().vectorCores; }
};

const Launching& ThisLaunch();
Memories& MemoriesOf(int core);
// Lets the other cores run. It fails if a whole round goes by in which none makes progress.
void Pause(const Call& call);
void NoteProgress();

inline Core* runningCore = nullptr;  // null on the host
[[noreturn]] void RefuseHostCall();

inline Core& ThisCore()
{
    if (!runningCore) {
        RefuseHostCall();
    }
    return *runningCore;
}

// One call on one pipe. Its accesses are checked for bounds, ownership and order.
class Instruction {
public:
    Instruction(const Call& call, pipe_t pipe);
    Instruction(Call&&, pipe_t) = delete;

    // `role` names the operand in messages. Local tensors lie in the unified buffer, unless an area is given.
    Data Read(const char* role, const Local& tensor, const Runs& runs, int64_t alignment = kBlock);
    void Write(const char* role, const Local& tensor, const Runs& runs, const Data& data, int64_t alignment = kBlock);
    Data Read(const char* role, const Global& tensor, const Runs& runs);
    void Write(const char* role, const Global& tensor, const Runs& runs, const Data& data);
    Data Read(Area area, const char* role, const Local& tensor, const Runs& runs);
    void Write(Area area, const char* role, const Local& tensor, const Runs& runs, const Data& data);
    // To the memory of another core of the block.
    void WriteOn(int owner, Area area, const char* role, const Local& tensor, const Runs& runs, const Data& data);
    // Leaves the first `bytes` of a tensor undefined.
    void UseAsScratch(const Local& tensor, int64_t bytes);

    void CountVectorWork(int64_t repeats) const;
    void CountTransfer(Area from, Area to, const Data& data) const;
    // Reports unless instruction `earlier` of pipe `other` is known to be complete.
    void RequireAfter(pipe_t other, Stamp earlier, const char* verb, const char* role, const char* otherVerb) const;

    const Call& call;
    const pipe_t pipe;
    Core& core;
    const Stamp stamp;
};

const char* NameOf(Area area);
int64_t CapacityOf(Area area);
Memory& OwnMemory(Area area);
void RequireIn(const Call& call, const char* role, const Local& tensor, Area area);
// In a kernel with cores of both kinds, each skips the transfers and products of the other kind.
bool RunsOnCube(const Call& call);
bool RunsOnVector(const Call& call);
// The id of a core of this block: its cube core, or one of its vector cores.
int CubeOfBlock(const Call& call);
int VectorOfBlock(const Call& call, int subBlock);

const char* NameOf(pipe_t pipe);
void Merge(Clock& into, const Clock& other);
// What is known to be complete once `pipe` has finished all that it has been given.
Clock Completed(pipe_t pipe);
void MergeEach(Clocks& into, const Clocks& others);
// What is complete on every core, once `own` is on this one.
Clocks KnownAt(const Clock& own);
// The last instruction on a pipe of another core that is complete before the next on `pipe` of this one.
uint64_t CompleteOnOther(pipe_t pipe, size_t core, pipe_t otherPipe);
// Notes a wait for other cores, which holds back `pipe`. The scalar pipe holds back every later call.
void Learn(const Call& call, const Clocks& known, pipe_t pipe);
void RequireVectorCore(const Call& call);
void RequireOwned(const Call& call, const char* role, const Local& tensor);
void RequireDefined(const Call& call, const char* verb, const Data& data);
void RequireWork(const Call& call, const char* what, int64_t amount);
void RequireApart(const Call& call, const char* role, const Local& one, int64_t bytes, const char* otherRole,
                  const Local& other, int64_t otherBytes);
uint32_t NumberOf(const Origin& origin);  // above 0
void Forget(const Local& tensor, const Origin& origin);
void RequireFlagsConsumed();
// SyncAll and the kernel must not both use the flags that it takes.
void NoteBarrierFlags(const Call& call, bool isBarrier);
void FinishSignals();
void FinishBarriers();

// A call's float results in their type. Each is undefined if that element of a source is.
Data Rounded(const Call& call, DType type, const std::vector<float>& values, std::initializer_list<const Data*> sources = {},
             RoundMode mode = RoundMode::CAST_RINT, const Control& control = ThisCore().control);

}  // namespace AscendC::Model
