// Checked copies to and from global memory.
#include "model/global_memory.h"

#include <algorithm>

#include "model/recording.h"

namespace AscendC::Model {
namespace {

void StoreAtomically(const Call& call, const Modes& modes, uint8_t* target, const uint8_t* source, int64_t bytes)
{
    const DType type = modes.atomicType;
    Data old(type, 0), fresh(type, 0);
    old.bytes.assign(target, target + bytes);
    fresh.bytes.assign(source, source + bytes);
    const auto combined = [&](auto values, const auto& others, auto larger, auto smaller) {
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = modes.atomic == Atomic::kAdd ? values[i] + others[i] : (modes.atomic == Atomic::kMax ? larger : smaller)(values[i], others[i]);
        }
        return values;
    };
    const Data result = IsFloat(type) ? Rounded(call, type, combined(old.Floats(), fresh.Floats(), Larger, Smaller))
                                      : Data::Of(type, combined(old.Integers(), fresh.Integers(), Std::max<int64_t>, Std::min<int64_t>));
    std::memcpy(target, result.bytes.data(), result.bytes.size());
}

// Notes a transfer for the timeline, and tells whether that is all to be done.
bool IsOnlyTimed(const Place& place, const Global& tensor, bool writes, const Runs& runs)
{
    if (isRecording) {
        Recording::NoteGlobal(place.allocation.memory, place.start, tensor, writes, runs);
    }
    return ThisCore().type == AIC ? skipsArithmetic : IsSkipped(tensor.type);
}

}  // namespace

Global Global::From(int64_t element) const { return {type, base, offset + element * BitsOf(type) / 8, end, bypassesL2}; }

Place Locate(const Call& call, const char* role, const Global& tensor, const Run* runs, size_t count, const char* verb, bool mayOverrun)
{
    Allocation* allocation = Holding(tensor.base);
    if (!allocation) {
        Fail(call, Rule::kBounds, {role, tensor.base ? " is not in memory from aclrtMalloc" : " has no SetGlobalBuffer"});
    }
    const int64_t start = tensor.base - allocation->memory + tensor.offset;
    if (!IsMultiple(start, CeilDiv(BitsOf(tensor.type), 8))) {
        Fail(call, Rule::kAlignment, {role, " starts at byte ", start, " of its allocation, inside an element"});
    }
    for (const Run* run = runs; run < runs + count; ++run) {
        const int64_t first = start + run->offset, end = first + run->bytes;
        if (first < 0 || end > allocation->size) {
            const bool isTolerable = first >= 0 && (mayOverrun || end <= RoundUp(allocation->size, kBlock) + kBlock);
            (isTolerable ? Object : Fail)(call, Rule::kBounds, {"it ", verb, " bytes ", first, " to ", end, " of the allocation of ", role,
                                                              ", which has ", allocation->size});
        }
        if (tensor.end >= 0 && tensor.offset + run->offset + run->bytes > tensor.end) {
            Object(call, Rule::kBounds, {"it reaches byte ", tensor.offset + run->offset + run->bytes, " of ", role,
                                         ", to which SetGlobalBuffer gave ", tensor.end});
        }
    }
    return {*allocation, start};
}

Data Instruction::Read(const char* role, const Global& tensor, const Runs& runs)
{
    // A copy for the cube may take the padding of its last fractals from beyond a matrix.
    const auto [allocation, start] = Locate(call, role, tensor, runs.data(), runs.size(), "reads", core.type == AIC && !skipsArithmetic);
    Visit visit(*this, role, allocation);
    Data data(kU8, TotalBytes(runs));
    data.type = tensor.type;
    core.counters.bytesRead += data.bytes.size();
    if (IsOnlyTimed({allocation, start}, tensor, false, runs)) {
        return data;
    }
    int64_t done = 0;
    for (const Run& each : runs) {
        const Run run{start + each.offset, std::clamp<int64_t>(allocation.size + kSlack - start - each.offset, 0, each.bytes)};
        if (run.bytes > 0) {
            visit.Read(run);
            CopyBytes(&data.bytes[done], allocation.memory + run.offset, run.bytes);
        }
        if (run.bytes > 0 && !allocation.IsDefined(run)) {
            allocation.SetDefined({run.offset, 0}, false);  // so that there is a mask to copy
            data.undefined.resize(data.bytes.size());
            data.origin = {"unwritten global memory, read by", call};
            CopyBytes(&data.undefined[done], &allocation.undefined[run.offset], run.bytes);
        }
        if (run.bytes < each.bytes) {
            data.undefined.resize(data.bytes.size());
            data.origin = {"memory past an allocation, read by", call};
            std::memset(&data.undefined[done + run.bytes], 0xFF, each.bytes - run.bytes);
        }
        done += each.bytes;
    }
    return data;
}

void Instruction::Write(const char* role, const Global& tensor, const Runs& runs, const Data& data)
{
    const auto [allocation, start] = Locate(call, role, tensor, runs.data(), runs.size(), "writes");
    core.counters.bytesWritten += TotalBytes(runs);
    if (IsOnlyTimed({allocation, start}, tensor, true, runs)) {
        return;
    }
    RequireDefined(call, "stores", data);
    const Modes& modes = core.modes;
    const bool isAtomic = modes.atomic != Atomic::kNone;
    Visit visit(*this, role, allocation, isAtomic ? Access::kAtomic + 4 * modes.atomicType + static_cast<int>(modes.atomic) : Access::kPlain);
    int64_t done = 0;
    for (const Run& each : runs) {
        if (each.bytes == 0) {
            continue;
        }
        const Run run{start + each.offset, each.bytes};
        visit.Write(run, &data.bytes[done]);
        if (isAtomic) {
            if (!IsMultiple(run.offset | run.bytes, BitsOf(modes.atomicType) / 8)) {
                Fail(call, Rule::kAlignment, {"it splits an element of ", NameOf(modes.atomicType), ", the type of ", modes.atomicSetter});
            }
            if (!allocation.IsDefined(run)) {
                Object(call, Rule::kUndefined, {"it accumulates into global memory that nothing has written"});
            }
            StoreAtomically(call, modes, allocation.memory + run.offset, &data.bytes[done], run.bytes);
        } else {
            CopyBytes(allocation.memory + run.offset, &data.bytes[done], run.bytes);
        }
        allocation.SetDefined(run, true);
        done += run.bytes;
    }
}

}  // namespace AscendC::Model
