// The steps of a launch and what each waits for, from which a timeline is worked out afterwards. Not for kernels.
#pragma once

#include <deque>
#include <utility>

#include "model/rates.h"

namespace AscendC::Model {

// Set for the whole program. Without arithmetic every float reads as 0, and few rules are checked.
extern const bool isRecording, skipsArithmetic;

inline bool IsSkipped(DType type) { return skipsArithmetic && IsFloat(type); }

// A step of a lane.
struct StepId {
    uint32_t lane = 0;
    int32_t index = -1;  // for none
};

struct Dependence {
    enum Kind : uint32_t {
        kOnEnd,
        kOnStart,
        kTrailing,  // it starts no earlier than that step, and ends no earlier, as under unit flags
    };

    StepId step;
    Kind kind = kOnEnd;
    float delay = 0;  // in nanoseconds
};

// Equal runs of global memory, at equal distances.
struct Span {
    const uint8_t* allocation;
    int64_t offset, pitch;
    uint32_t bytes, count : 30, isWritten : 1, bypassesL2 : 1;
};

struct Step {
    Call call;
    double cycles;
    uint32_t firstDependence, firstSpan;
    double start = 0, end = 0;
};

// Its steps run in order. Each pipe of a core is a lane, and so is each of those that its Matmul calls drive.
struct Lane {
    int core;  // whose pipe it takes, which may be the cube core that serves it
    pipe_t pipe;
    std::vector<Step> steps;
    std::vector<Dependence> dependences;
    std::vector<Span> spans;
};

constexpr int kLanesOfACore = 2 * PIPE_ALL;

namespace Recording {

void BeginLaunch();
void EndCore();
std::deque<Lane>& Lanes();

// The calls below are about the instruction that began last.
void Begin(const Instruction& instruction);
Work& CurrentWork();
void NoteLocal(Area area, bool writes, DType type, const Runs& runs);
void NoteGlobal(const uint8_t* allocation, int64_t start, const Global& tensor, bool writes, const Runs& runs);
void Trail(pipe_t other);
// It only stands for work of the library, which ends with `last`.
void StandFor(StepId last);
void Await(const Dependence& dependence);

// Before the core learns of them.
void AwaitOthers(const Clocks& known, pipe_t held);
// The model takes all that is on this pipe to be complete, but the scalar unit does not wait for it.
void Overlook(pipe_t pipe);

// When the scalar unit has come as far as it has now.
Dependence Issue(const Call& call, double cycles);
StepId LastOn(pipe_t pipe);
StepId AddLibraryStep(const Call& call, int core, pipe_t pipe, double cycles, std::initializer_list<Dependence> dependences, const Span* span = nullptr);

}  // namespace Recording

// Works out the times of the recorded launch, and appends them to the file that the run names.
void WriteTimeline();

}  // namespace AscendC::Model
