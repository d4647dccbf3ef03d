// Device allocations, and checked access to them from the cores and from the host.
#include <cstdlib>
#include <cstring>
#include <list>

#include "acl/acl.h"
#include "model/either_mode.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kSlack = 2 * kBlock;  // the runtime rounds a size up and adds a block

struct Access {
    Call call;
    int core;
    int64_t coreIndex;
    pipe_t pipe;
    uint32_t tick;
    bool isAtomic;
};

// Of the current launch. An id is a position here, and 0 is nobody.
std::vector<Access> accesses(1);
using Ids = std::vector<uint32_t>;

struct Allocation {
    uint8_t* memory;
    int64_t size;
    Bytes undefined;
    // For each byte, from the first write of a launch on. Until then reads are only listed, so that
    // a tensor that is never written costs nothing.
    Ids writers, readers;
    std::vector<std::pair<Run, uint32_t>> earlyReads;
};

std::list<Allocation> allocations;

Allocation* Holding(const void* pointer)
{
    for (Allocation& each : allocations) {
        if (reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(each.memory) < uintptr_t(each.size + kSlack)) {
            return &each;
        }
    }
    return nullptr;
}

// One instruction's access to one tensor.
class Visit {
public:
    Visit(const Instruction& instruction, const char* role, const Global& tensor, const Runs& runs, bool writes)
        : instruction_(instruction), role_(role), id_(accesses.size()), others_(OthersAt(Completed(instruction.pipe)))
    {
        const Call& call = instruction.call;
        const Core& core = instruction.core;
        allocation = Holding(tensor.base);
        if (!allocation) {
            Fail(call, Rule::kBounds, {role, tensor.base ? " is not in memory from aclrtMalloc" : " has no SetGlobalBuffer"});
        }
        start = tensor.base - allocation->memory + tensor.offset;
        if (start % CeilDiv(BitsOf(tensor.type), 8) != 0) {
            Fail(call, Rule::kAlignment, {role, " starts at byte ", start, " of its allocation, inside an element"});
        }
        for (const Run& run : runs) {
            const int64_t first = start + run.offset, end = first + run.bytes;
            if (first < 0 || end > allocation->size) {
                const bool isInSlack = first >= 0 && end <= RoundUp(allocation->size, kBlock) + kBlock;
                (isInSlack ? Object : Fail)(call, Rule::kBounds, {"it ", writes ? "writes" : "reads", " bytes ", first,
                    " to ", end, " of the allocation of ", role, ", which has ", allocation->size});
            }
            if (tensor.end >= 0 && tensor.offset + run.offset + run.bytes > tensor.end) {
                Object(call, Rule::kBounds, {"it reaches byte ", tensor.offset + run.offset + run.bytes, " of ", role,
                                             ", to which SetGlobalBuffer gave ", tensor.end});
            }
        }
        const bool isAtomic = writes && instruction.pipe != PIPE_S && core.modes.atomic != Atomic::kNone;
        accesses.push_back({call, core.id, core.index, instruction.pipe, instruction.tick, isAtomic});
    }

    void Read(const Run& run)
    {
        if (allocation->writers.empty()) {
            allocation->earlyReads.emplace_back(run, id_);
            return;
        }
        RequireAfter(allocation->writers, run, "reads", "writing");
        NoteRead(run, id_);
    }

    void Write(const Run& run, const uint8_t* bytes)
    {
        if (allocation->writers.empty()) {
            allocation->writers.resize(allocation->size + kSlack);
            for (const auto& [earlier, id] : allocation->earlyReads) {
                NoteRead(earlier, id);
            }
        }
        const bool isSame = std::memcmp(allocation->memory + run.offset, bytes, run.bytes) == 0;
        RequireAfter(allocation->writers, run, "writes", "writing", isSame);
        if (!allocation->readers.empty()) {
            RequireAfter(allocation->readers, run, "writes", "reading");
        }
        if (instruction_.pipe == PIPE_S) {
            RequireOwnLine(run.offset);
        }
        std::fill_n(&allocation->writers[run.offset], run.bytes, id_);
    }

    Allocation* allocation;
    int64_t start;

private:
    // Whether an access is by another core, which this instruction has not waited for.
    bool Races(const Access& access) const
    {
        const bool isKnown = access.core < static_cast<int>(others_.size()) && access.tick <= others_[access.core][access.pipe];
        return access.core != instruction_.core.id && !isKnown;
    }

    // Another core's read is kept in place of a later one, since it conflicts with more writes.
    void NoteRead(const Run& run, uint32_t id)
    {
        allocation->readers.resize(allocation->size + kSlack);
        uint32_t before = 0, after = id;
        for (int64_t i = run.offset; i < run.offset + run.bytes; ++i) {
            uint32_t& reader = allocation->readers[i];
            if (reader != before) {
                before = reader;
                after = before != 0 && Races(accesses[before]) ? before : id;
            }
            reader = after;
        }
    }

    void RequireAfter(const Ids& ids, const Run& run, const char* verb, const char* otherVerb, bool isHarmless = false) const
    {
        const Access& ours = accesses[id_];
        uint32_t checked = 0;
        for (int64_t i = run.offset; i < run.offset + run.bytes; ++i) {
            if (ids[i] == checked || (checked = ids[i]) == 0) {
                continue;
            }
            const Access& other = accesses[checked];
            if (ours.isAtomic && other.isAtomic) {
                continue;
            }
            if (other.core == ours.core) {
                instruction_.RequireAfter(other.pipe, other.tick, verb, role_, otherVerb);
            } else if (Races(other)) {
                (isHarmless ? Object : Fail)(ours.call, Rule::kCrossCore, {"core ", ours.coreIndex, " ", verb, " byte ", i, " of the allocation of ",
                     role_, ", which core ", other.coreIndex, " may be ", otherVerb, " with ", other.call});
            }
        }
    }

    void RequireOwnLine(int64_t offset) const
    {
        const Access& ours = accesses[id_];
        const int64_t line = offset / kCacheLine * kCacheLine;
        for (int64_t i = line; i < line + kCacheLine && i < allocation->size; ++i) {
            const uint32_t id = allocation->writers[i];
            if (id != 0 && Races(accesses[id])) {
                Fail(ours.call, Rule::kCrossCore, {"its 64-byte cache line goes back whole, over what core ",
                                                   accesses[id].coreIndex, " writes with ", accesses[id].call});
            }
        }
    }

    const Instruction& instruction_;
    const char* role_;
    uint32_t id_;
    const std::vector<Clock> others_;
};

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

// The host may touch device memory only inside one allocation, and its own never.
bool IsOn(bool device, const void* pointer, size_t bytes)
{
    const Allocation* allocation = Holding(pointer);
    if (!device || !allocation) {
        return !device && !allocation && pointer;
    }
    return static_cast<const uint8_t*>(pointer) + bytes <= allocation->memory + allocation->size;
}

void MarkDefined(void* pointer, size_t bytes)
{
    if (Allocation* allocation = Holding(pointer)) {
        std::memset(&allocation->undefined[static_cast<uint8_t*>(pointer) - allocation->memory], 0, bytes);
    }
}

}  // namespace

Global Global::From(int64_t element) const { return {type, base, offset + element * BitsOf(type) / 8, end}; }

Data Instruction::Read(const char* role, const Global& tensor, const Runs& runs)
{
    Visit visit(*this, role, tensor, runs, false);
    Data data(kU8, TotalBytes(runs));
    data.type = tensor.type;
    int64_t done = 0;
    for (const Run& run : runs) {
        const int64_t first = visit.start + run.offset;
        visit.Read({first, run.bytes});
        std::memcpy(&data.bytes[done], visit.allocation->memory + first, run.bytes);
        if (std::memchr(&visit.allocation->undefined[first], 0xFF, run.bytes)) {
            data.undefined.resize(data.bytes.size());
            data.origin = {"unwritten global memory, read by", call};
            std::memcpy(&data.undefined[done], &visit.allocation->undefined[first], run.bytes);
        }
        done += run.bytes;
    }
    core.counters.bytesRead += done;
    return data;
}

void Instruction::Write(const char* role, const Global& tensor, const Runs& runs, const Data& data)
{
    Visit visit(*this, role, tensor, runs, true);
    RequireDefined(call, "stores", data);
    int64_t done = 0;
    for (const Run& run : runs) {
        const int64_t first = visit.start + run.offset;
        visit.Write({first, run.bytes}, data.bytes.data() + done);
        if (accesses.back().isAtomic) {
            if (std::memchr(&visit.allocation->undefined[first], 0xFF, run.bytes)) {
                Object(call, Rule::kUndefined, {"it accumulates into global memory that nothing has written"});
            }
            StoreAtomically(call, core.modes, visit.allocation->memory + first, &data.bytes[done], run.bytes);
        } else {
            std::memcpy(visit.allocation->memory + first, &data.bytes[done], run.bytes);
        }
        std::memset(&visit.allocation->undefined[first], 0, run.bytes);
        done += run.bytes;
    }
    core.counters.bytesWritten += done;
}

void GetElement(const Call& call, const Global& tensor, int64_t index, void* value)
{
    Instruction get(call, PIPE_S);
    const Data data = get.Read("the tensor", tensor.From(index), {{0, CeilDiv(BitsOf(tensor.type), 8)}});
    RequireDefined(call, "reads", data);
    std::memcpy(value, data.bytes.data(), data.bytes.size());
    get.core.counters.scalarAccesses += 1;
}

void SetElement(const Call& call, const Global& tensor, int64_t index, const void* value)
{
    Object(call, Rule::kCrossCore, {"a scalar write to global memory waits in this core's cache; write with a copy"});
    Instruction set(call, PIPE_S);
    Data data(tensor.type, 1);
    std::memcpy(data.bytes.data(), value, data.bytes.size());
    set.Write("the tensor", tensor.From(index), {{0, static_cast<int64_t>(data.bytes.size())}}, data);
    set.core.counters.scalarAccesses += 1;
}

GlobalImage SaveGlobalMemory()
{
    GlobalImage image;
    for (const Allocation& each : allocations) {
        image.emplace_back(Bytes(each.memory, each.memory + each.size), each.undefined);
    }
    return image;
}

void RestoreGlobalMemory(const GlobalImage& image)
{
    auto saved = image.begin();
    for (Allocation& each : allocations) {
        std::memcpy(each.memory, saved->first.data(), each.size);
        each.undefined = saved++->second;
    }
}

void ForgetGlobalAccesses()
{
    accesses.resize(1);
    for (Allocation& each : allocations) {
        each.writers = Ids();
        each.readers = Ids();
        each.earlyReads.clear();
    }
}

}  // namespace AscendC::Model

using namespace AscendC::Model;

aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy)
{
    if (!memory || bytes == 0) {
        return ACL_ERROR_INVALID_PARAM;
    }
    if (!(*memory = std::calloc(bytes + kSlack, 1))) {
        return ACL_ERROR_BAD_ALLOC;
    }
    allocations.push_back({static_cast<uint8_t*>(*memory), static_cast<int64_t>(bytes), Bytes(bytes + kSlack, 0xFF), {}, {}, {}});
    return ACL_SUCCESS;
}

aclError aclrtFree(void* memory)
{
    const Allocation* allocation = Holding(memory);
    if (!allocation || allocation->memory != memory) {
        return ACL_ERROR_INVALID_PARAM;
    }
    allocations.remove_if([&](const Allocation& each) { return &each == allocation; });
    std::free(memory);
    return ACL_SUCCESS;
}

aclError aclrtMallocHost(void** memory, size_t bytes)
{
    return (*memory = std::calloc(bytes, 1)) ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}

aclError aclrtFreeHost(void* memory)
{
    std::free(memory);
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind)
{
    const bool toDevice = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    const bool fromDevice = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    if (bytes > room || !IsOn(toDevice, dst, bytes) || !IsOn(fromDevice, src, bytes)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    std::memmove(dst, src, bytes);
    MarkDefined(dst, bytes);
    return ACL_SUCCESS;
}

aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t bytes)
{
    if (bytes > room || !IsOn(Holding(memory) != nullptr, memory, bytes)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    std::memset(memory, value, bytes);
    MarkDefined(memory, bytes);
    return ACL_SUCCESS;
}

float aclFloat16ToFloat(aclFloat16 code) { return Decode(kF16, code); }
aclFloat16 aclFloatToFloat16(float value) { return Encode(kF16, value); }
