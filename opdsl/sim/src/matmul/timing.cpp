// The model computes a base block at once. For the timeline, these are the copies and products that the library makes of it.
#include <algorithm>

#include "lib/matmul_parts.h"
#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

using Recording::AddLibraryStep;

// Not measured. The scalar unit's work for each product, and the way of a message to the cube core.
constexpr double kCyclesAStep = 200, kCyclesAFixedStep = 100, kRequestCycles = 500, kMessage = 500;

// Buffers that are used in turn, as the steps that last read them.
class Ring {
public:
    StepId Next(int64_t buffers)
    {
        const StepId reader = static_cast<int64_t>(readers_.size()) >= buffers ? readers_[readers_.size() - buffers] : StepId{};
        readers_.emplace_back();
        return reader;
    }
    void ReadBy(StepId step) { readers_.back() = step; }

private:
    std::vector<StepId> readers_;
};

// A core is a thread.
thread_local struct {
    int cube;
    Dependence request;
    StepId stored, product;
    Ring l1[2], l0[2], sums;
    bool hasUnitFlags;
} state;

Span SpanOf(const Call& call, const Storage& storage, Window window, bool isWritten)
{
    const Global& tensor = storage.tensor.global;
    window = AsStored(storage, window);
    const auto bytes = [&](int64_t elements) { return elements * BitsOf(tensor.type) / 8; };
    const int64_t first = window.column / storage.stripWidth * storage.stripPitch + window.row * storage.rowPitch + window.column % storage.stripWidth;
    const auto [allocation, start] = Locate(call, "a matrix", tensor, nullptr, 0, "uses");
    const bool isNz = storage.stripPitch != 0, isWhole = !isNz && window.columns == storage.rowPitch;
    const int64_t length = isNz ? window.rows * storage.stripWidth : isWhole ? window.rows * window.columns : window.columns;
    const int64_t count = isNz ? CeilDiv(window.columns, storage.stripWidth) : isWhole ? 1 : window.rows;
    return {allocation.memory, start + bytes(first), bytes(isNz ? storage.stripPitch : storage.rowPitch),
            static_cast<uint32_t>(bytes(length)), static_cast<uint32_t>(count), isWritten, tensor.bypassesL2};
}

StepId AddTransfer(const Call& call, pipe_t pipe, const Work& work, const Storage& storage, const Window& window, std::initializer_list<Dependence> after)
{
    const Span span = storage.tensor.isLocal ? Span{} : SpanOf(call, storage, window, pipe == PIPE_FIX);
    return AddLibraryStep(call, state.cube, pipe, CyclesOf(call, pipe, work), after, storage.tensor.isLocal ? nullptr : &span);
}

}  // namespace

void TimeRequest(const Call& call, const MatmulTraits& traits)
{
    state.cube = traits.isClient ? CubeOfBlock(call) : ThisCore().id;
    state.hasUnitFlags = traits.fixed.cfg.enUnitFlag;
    state.request = Recording::Issue(call, kRequestCycles);
    if (traits.isClient) {
        const StepId sent = AddLibraryStep(call, ThisCore().id, PIPE_MTE3, 0, {state.request, {Recording::LastOn(PIPE_MTE3)}});
        state.request = {sent, Dependence::kOnEnd, kMessage};
    }
}

void TimeBlock(const Call& call, const MatmulTraits& traits, const TCubeTiling& t, const TimedBlock& block)
{
    const int64_t steps = CeilDiv(block.depth, t.baseK), bits = BitsOf(traits.a.element);
    const bool loadsMany = traits.fixed.cfg.doMultiDataLoad;
    StepId loaded[2];
    for (int64_t step = 0; step < steps; ++step) {
        const int64_t k = step * t.baseK, depth = Std::min<int64_t>(t.baseK, block.depth - k);
        const StepId issued = AddLibraryStep(call, state.cube, PIPE_S, traits.fixed.singleCoreM < 0 ? kCyclesAStep : kCyclesAFixedStep, {state.request});
        StepId fed[2];
        for (int side = 0; side < 2; ++side) {
            const int64_t width = side ? block.window.columns : block.window.rows, chunk = loadsMany ? Std::max(side ? t.stepKb : t.stepKa, 1) : 1;
            const int64_t room = Std::max((side ? t.depthB1 : t.depthA1) / Std::max(side ? t.stepN : t.stepM, 1), 1);  // in base blocks
            const int64_t kept = room >= steps ? steps : loadsMany ? 0 : room - 2;
            Work copy, load;
            if (step % chunk == 0 && !(block.isAgain[side] && step < kept)) {
                const int64_t length = Std::min(chunk * t.baseK, block.depth - k), firstK = block.firstK + k;
                const Window window = side ? Window{firstK, block.window.column, length, width} : Window{block.window.row, firstK, width, length};
                const int64_t buffers = room >= steps || loadsMany ? Std::max<int64_t>(room / chunk, 1) : Std::min<int64_t>(room, 2);
                copy.written[kL1] = width * length * bits / 8;
                loaded[side] = AddTransfer(call, PIPE_MTE2, copy, *block.factors[side], window, {{issued}, {state.l1[side].Next(buffers)}});
            }
            load.written[side ? kL0b : kL0a] = RoundUp(width, kFractalRows) * depth * bits / 8;
            const StepId freed = state.l0[side].Next(Std::max(side ? t.dbL0B : t.dbL0A, 1));
            fed[side] = AddLibraryStep(call, state.cube, PIPE_MTE1, CyclesOf(call, PIPE_MTE1, load), {{issued}, {loaded[side]}, {freed}});
            state.l1[side].ReadBy(fed[side]);
        }
        const Dependence drained{step == 0 ? state.sums.Next(Std::max(t.dbL0C, 1)) : StepId{}, state.hasUnitFlags ? Dependence::kTrailing : Dependence::kOnEnd};
        const double cycles = ProductCycles(traits.a.element, block.window.rows, block.window.columns, depth, false);
        state.product = AddLibraryStep(call, state.cube, PIPE_M, cycles, {{fed[0]}, {fed[1]}, drained});
        state.l0[0].ReadBy(state.product);
        state.l0[1].ReadBy(state.product);
    }
}

void TimeStore(const Call& call, const Storage& storage, const Window& window)
{
    Work drain;
    drain.read[kL0c] = window.rows * window.columns * sizeof(float);
    state.stored = AddTransfer(call, PIPE_FIX, drain, storage, window, {{state.product, state.hasUnitFlags ? Dependence::kTrailing : Dependence::kOnEnd}});
    state.sums.ReadBy(state.stored);
}

StepId LastStore() { return state.stored; }

}  // namespace AscendC::Model
