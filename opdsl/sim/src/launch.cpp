// Runs a kernel on each core in turn. A core has a thread only so that it can wait for another:
// one runs at a time, in a fixed order, so a run is repeatable.
#include "model/launch.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>

#include "lib/workspace.h"
#include "model/either_mode.h"
#include "model/global_memory.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

struct Task {
    Core core;
    std::thread thread;
    std::condition_variable resumed;
    Call waitsIn{};
};

Launching launch;
std::vector<Counters> finished;
std::map<int, Memories> memories;  // by the ids of the cores
bool isTypeDeclared = false;
bool hasProgressed = false;
Task* running = nullptr;
std::mutex turn;
// Never destroyed: if a kernel calls exit(), the destructor would wait for the host that waits on it.
std::condition_variable& paused = *new std::condition_variable;

void Identify(Core& core)
{
    core.type = !Has(Trait::kSeparateCubes) ? MIX : core.id < launch.Vectors() ? AIV : AIC;
    core.index = launch.IndexOf(core.id);
}

void Prepare(Core& core, int id)
{
    core.id = id;
    core.control = InheritedControl();
    core.memories = &MemoriesOf(id);
    Identify(core);
}

void Finish(const Core& core)
{
    RequireFlagsConsumed();
    RequireModeRestored();
    FinishCache();
    if (isRecording) {
        Recording::EndCore();
    }
    if (core.modes.atomic != Atomic::kNone) {
        Object(core.modes.atomicSetter, Rule::kCrossCore, {"the kernel ends with atomic stores still on"});
    }
    if (std::any_of(core.cube.unitFlags.begin(), core.cube.unitFlags.end(), [](UnitFlag flag) { return flag.isSet; })) {
        Object(core.cube.unitFlagSetter, Rule::kUnitFlag, {"the kernel ends with unit flags still set, at which the next would hang;"
               " take all of the result with unitFlag = 3, or clear them with SetFixPipeConfig"});
    }
    if (!Has(Trait::kSharesBuffers) || !launch.HasBoth()) {
        memories.erase(core.id);
    }
    finished.resize(launch.Cores());
    finished[core.id] = core.counters;
    NoteProgress();
}

void HandOver(Task* next)
{
    const std::lock_guard<std::mutex> lock(turn);
    running = next;
    runningCore = next ? &next->core : nullptr;
    (next ? next->resumed : paused).notify_one();
}

void WaitForTurn(Task* task)
{
    std::unique_lock<std::mutex> lock(turn);
    (task ? task->resumed : paused).wait(lock, [&] { return running == task; });
}

// Returns whether the task has finished, rather than paused.
bool Advance(Task& task)
{
    task.waitsIn = {};
    HandOver(&task);
    WaitForTurn(nullptr);
    if (!task.waitsIn.name) {
        task.thread.join();
    }
    return !task.waitsIn.name;
}

void RunEachCore(int64_t blocks, void (*run)(const void*), const void* closure)
{
    launch = {blocks, KERNEL_TYPE_AIV_ONLY};
    isTypeDeclared = false;
    finished.clear();
    Recording::BeginLaunch();
    std::list<Task> waiting;
    for (int id = 0; id < launch.Cores(); ++id) {
        Task& task = waiting.emplace_back();
        Prepare(task.core, id);
        task.thread = std::thread([&task, run, closure] {
            WaitForTurn(&task);
            run(closure);
            Finish(task.core);
            HandOver(nullptr);
        });
        if (Advance(task)) {
            waiting.pop_back();
        }
    }
    while (!waiting.empty()) {
        hasProgressed = false;
        waiting.remove_if(Advance);
        if (!hasProgressed) {
            const Task& stuck = waiting.front();
            Fail(stuck.waitsIn, Rule::kCrossCore, {launch.KindOf(stuck.core.id), stuck.core.index, " would hang here: no other core can signal it"});
        }
    }
    memories.clear();
    FinishSignals();
    FinishBarriers();
    FinishGlobalAccesses();
    ForgetWriteBacks();
}

void WriteCounters()
{
    constexpr const char* kAreaKeys[kAreas] = {"gm", "ub", "l1", "l0a", "l0b", "l0c", "bias", "fixpipe", "l0a_scales", "l0b_scales", "l0b_indices"};
    const char* path = std::getenv("OPDSL_MODEL_COUNTERS");
    std::FILE* file = path ? std::fopen(path, "a") : nullptr;
    if (!file) {
        return;
    }
    std::fprintf(file, R"({"chip_cores": %d, "cores": [)", launch.VectorsPerBlock() ? ThisChip().vectorCores : ThisChip().cubeCores);
    for (const Counters& each : finished) {
        const std::pair<const char*, long long> fields[] = {
            {"bytes_read", each.bytesRead}, {"bytes_written", each.bytesWritten}, {"copies", each.copies},
            {"vector_calls", each.vectorCalls}, {"vector_repeats", each.vectorRepeats},
            {"cube_products", each.cubeProducts}, {"cube_steps", each.cubeSteps},
            {"scalar_accesses", each.scalarAccesses}, {"ub_bytes", each.ubBytes},
        };
        std::fputs(&each == finished.data() ? "{" : ", {", file);
        for (const auto& field : fields) {
            std::fprintf(file, R"(%s"%s": %lld)", &field == fields ? "" : ", ", field.first, field.second);
        }
        std::fputs(R"(, "path_bytes": {)", file);
        for (const auto& path : each.pathBytes) {
            std::fprintf(file, R"(%s"%s_to_%s": %lld)", &path == &*each.pathBytes.begin() ? "" : ", ", kAreaKeys[path.first.first],
                         kAreaKeys[path.first.second], static_cast<long long>(path.second));
        }
        std::fputs("}}", file);
    }
    std::fputs("]}\n", file);
    std::fclose(file);
}

}  // namespace

void RefuseHostCall()
{
    std::fputs("error: host code called Ascend C; start a kernel with <<<...>>>\n", stderr);
    std::_Exit(1);
}

void RefuseRegisters(const Call& call) { Fail(call, Rule::kUnsupported, {"the model does not have register-level code"}); }

void DeclareKernelType(KernelMetaType type)
{
    if (Has(Trait::kSeparateCubes)) {
        launch.type = type;
        isTypeDeclared = true;
        Identify(ThisCore());
    }
}

KernelMetaType InferKernelType(KernelMetaType type)
{
    if (!isTypeDeclared) {
        DeclareKernelType(type);
    }
    return launch.type;
}

bool RunsOnCube(const Call& call)
{
    if (!Has(Trait::kSeparateCubes)) {
        Fail(call, Rule::kUnsupported, {"on ", kArch, " the model has the cube unit only within Matmul"});
    }
    if (ThisCore().id == 0 && (*ThisCore().memories)[kUb].bytes.empty()) {
        InferKernelType(KERNEL_TYPE_AIC_ONLY);
    }
    if (!launch.HasCubes()) {
        Fail(call, Rule::kUnsupported, {"it runs on a cube core, and the kernel has none; declare it __cube__ or __mix__(1, 2)"});
    }
    return ThisCore().type == AIC;
}

bool RunsOnVector(const Call& call)
{
    if (launch.VectorsPerBlock() == 0) {
        Fail(call, Rule::kUnsupported, {"a cube core has no unified buffer, and the kernel has no vector core"});
    }
    return ThisCore().type != AIC;
}

int CubeOfBlock(const Call& call)
{
    if (!launch.HasBoth()) {
        Fail(call, Rule::kCrossCore, {"it writes to the cube core of its block, and the kernel has none"});
    }
    return launch.Vectors() + ThisCore().index / launch.VectorsPerBlock();
}

int VectorOfBlock(const Call& call, int subBlock)
{
    if (subBlock >= launch.VectorsPerBlock()) {
        Fail(call, Rule::kCrossCore, {"it writes to vector core ", subBlock, " of its block, which has ", launch.VectorsPerBlock()});
    }
    return ThisCore().index * launch.VectorsPerBlock() + subBlock;
}

void RunOnCores(const Call& call, int64_t blocks, void (*run)(const void*), const void* closure)
{
    RequireRange(call, Rule::kBlockCount, "the block count", blocks, 1, 65535);
    RunInEitherMode([&] { RunEachCore(blocks, run, closure); });
    WriteCounters();
    if (isRecording) {
        WriteTimeline();
    }
}

void Pause(const Call& call)
{
    Task* task = running;
    task->waitsIn = call;
    HandOver(nullptr);
    WaitForTurn(task);
}

void NoteProgress() { hasProgressed = true; }
const Launching& ThisLaunch() { return launch; }
Memories& MemoriesOf(int core) { return memories[core]; }
int32_t CoreType() { return ThisCore().type; }

}  // namespace AscendC::Model

namespace AscendC {

int64_t GetBlockIdx() { return Model::ThisCore().index; }
int64_t GetBlockNum() { return Model::launch.blocks; }
int64_t GetTaskRatio() { return Model::ThisCore().type == AIV ? Model::launch.VectorsPerBlock() : 1; }
int64_t GetSubBlockNum() { return GetTaskRatio(); }
int64_t GetSubBlockIdx() { return GetBlockIdx() % GetTaskRatio(); }

int64_t GetSystemCycle()
{
    int64_t calls = 0;
    for (uint64_t issued : Model::ThisCore().pipes.issued) {
        calls += issued;
    }
    return calls;
}

// As on a chip, it pays no heed to its argument.
GM_ADDR GetUserWorkspace(GM_ADDR workspace, Model::Site site)
{
    if (Model::systemWorkspace == &Model::runtimeWorkspace) {
        Model::Object({"GetUserWorkspace", site}, Model::Rule::kProtocol, {"it counts from the system's workspace, which is not set;"
                      " mark the kernel's parameter __kfc_workspace__, or use the pointer as it is"});
        return workspace;
    }
    Model::Locate({"GetUserWorkspace", site}, "the workspace", {Model::kU8, Model::systemWorkspace},
                  Model::Runs{{0, Model::ThisChip().reservedWorkspace}}.data(), 1, "sets aside");
    return Model::systemWorkspace + Model::ThisChip().reservedWorkspace;
}

void Trap(Model::Site site)
{
    Model::Require({"Trap", site}, Model::Trait::kTrap);
    Model::Fail({"Trap", site}, Model::Rule::kTrap, {"the kernel stopped itself"});
}

}  // namespace AscendC
