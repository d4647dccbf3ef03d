// Moves windows of ND and NZ matrices to and from the cube unit.
#include <algorithm>
#include <utility>

#include "lib/matmul_parts.h"

namespace AscendC::Model {
namespace {

// Row by row, so that the data is row-major whatever the format.
Runs RunsOf(const Storage& storage, const Window& window, DType type)
{
    Runs runs;
    const int64_t end = window.column + window.columns;
    for (int64_t row = window.row; row < window.row + window.rows; ++row) {
        for (int64_t column = window.column; column < end;) {
            const int64_t strip = column / storage.stripWidth, within = column % storage.stripWidth;
            const int64_t count = std::min(storage.stripWidth - within, end - column);
            Append(runs, (strip * storage.stripPitch + row * storage.rowPitch + within) * BitsOf(type) / 8, count * BitsOf(type) / 8);
            column += count;
        }
    }
    return runs;
}

// A request reaches the cube unit by way of MTE3, so it follows the stores before it. The cube unit
// finishes one transfer before it starts the next.
Instruction OnCube(const Call& call, pipe_t pipe)
{
    Pipes& pipes = ThisCore().pipes;
    for (int other = 0; other < PIPE_ALL; ++other) {
        const bool isDrained = other == PIPE_MTE3 || other == PIPE_M || other == PIPE_FIX;
        const uint64_t seen = isDrained ? pipes.issued[other] : pipes.known[PIPE_MTE3][other];
        pipes.known[pipe][other] = std::max(pipes.known[pipe][other], seen);
    }
    const Instruction instruction(call, pipe);
    if (isRecording) {
        Recording::StandFor(pipe == PIPE_FIX ? LastStore() : StepId{});
    }
    return instruction;
}

// The values of a window as it is stored: transposed, or with zeros up to the end of a block.
Data Arranged(const Storage& storage, const Window& window, const Window& stored, const Data& values)
{
    Data arranged(values.type, stored.rows * stored.columns);
    for (int64_t row = 0; row < window.rows; ++row) {
        if (!storage.isTransposed) {
            arranged.Take(row * stored.columns, values, row * window.columns, window.columns);
            continue;
        }
        for (int64_t column = 0; column < window.columns; ++column) {
            arranged.Take(column * stored.columns + row, values, row * window.columns + column);
        }
    }
    return arranged;
}

}  // namespace

Window AsStored(const Storage& storage, const Window& window)
{
    return storage.isTransposed ? Window{window.column, window.row, window.columns, window.rows} : window;
}

Storage Stored(const Call& call, const char* role, const Tensor& tensor, CubeFormat format, int64_t rows, int64_t columns,
               bool isTransposed, int64_t nzWidth)
{
    isTransposed = isTransposed != (format == CubeFormat::COLUMN_MAJOR);
    if (isTransposed) {
        std::swap(rows, columns);
    }
    const DType type = tensor.isLocal ? tensor.local.type : tensor.global.type;
    if (type == kI4 && columns % 2 != 0) {
        Fail(call, Rule::kAlignment, {"a row of ", role, " has ", columns, " int4b_t, which are not whole bytes"});
    }
    if (format == CubeFormat::NZ) {
        if (!tensor.isLocal && (rows % kFractalRows != 0 || columns % nzWidth != 0)) {
            Object(call, Rule::kAlignment, {role, " is stored as ", rows, " x ", columns, ", and NZ needs multiples of 16 x ", nzWidth});
        }
        return {tensor, nzWidth, nzWidth, RoundUp(rows, kFractalRows) * nzWidth, isTransposed, nzWidth};
    }
    const int64_t unit = format == CubeFormat::ND_ALIGN ? ElementsPerBlock(type) : 1;
    return {tensor, RoundUp(columns, unit), INT32_MAX, 0, isTransposed, unit};
}

Data Load(const Call& call, const char* role, const Tensor& tensor, const Runs& runs)
{
    const Data data = tensor.isLocal ? Instruction(call, PIPE_MTE3).Read(role, tensor.local, runs)
                                     : OnCube(call, PIPE_M).Read(role, tensor.global, runs);
    RequireDefined(call, "loads", data);
    ThisCore().counters.copies += 1;
    return data;
}

std::vector<float> LoadWindow(const Call& call, const char* role, const Storage& storage, const Window& window)
{
    const Tensor& tensor = storage.tensor;
    const DType type = tensor.isLocal ? tensor.local.type : tensor.global.type;
    const Window stored = AsStored(storage, window);
    if (type == kI4 && stored.columns % 2 != 0) {
        Fail(call, Rule::kAlignment, {"it takes ", stored.columns, " int4b_t of a row of ", role, ", which are not whole bytes"});
    }
    const Data data = Load(call, role, tensor, RunsOf(storage, stored, type));
    std::vector<float> values = FactorsOf(data);
    if (!storage.isTransposed) {
        return values;
    }
    std::vector<float> transposed(values.size());
    for (int64_t row = 0; row < window.rows; ++row) {
        for (int64_t column = 0; column < window.columns; ++column) {
            transposed[row * window.columns + column] = values[column * window.rows + row];
        }
    }
    return transposed;
}

void StoreWindow(const Call& call, const Storage& storage, const Window& window, const Data& values, Atomic atomic)
{
    Window stored = AsStored(storage, window);
    stored.columns = RoundUp(stored.columns, storage.columnUnit);
    if (isRecording) {
        TimeStore(call, storage, window);
    }
    const Runs runs = RunsOf(storage, stored, values.type);
    const Data data = Arranged(storage, window, stored, values);
    Core& core = ThisCore();
    core.counters.copies += 1;
    if (storage.tensor.isLocal) {
        Barrier(call, PIPE_ALL);
        Instruction copy(call, PIPE_MTE2);
        if (isRecording) {
            Recording::Await({LastStore(), Dependence::kOnEnd, static_cast<float>(RatesOfChip()->signal)});
        }
        return copy.Write("C", storage.tensor.local, runs, data);
    }
    // A vector core's own atomic mode does not reach the cube core.
    const Modes before = core.modes;
    if (atomic != Atomic::kNone || core.type == AIV) {
        core.modes.atomic = atomic;
        core.modes.atomicType = values.type;
    }
    OnCube(call, PIPE_FIX).Write("C", storage.tensor.global, runs, data);
    core.modes = before;
}

}  // namespace AscendC::Model
