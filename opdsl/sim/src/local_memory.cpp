// Checked access to the memories of a core.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <tuple>
#include <utility>

#include "model/machine.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

std::vector<Origin> origins{{"memory that no tensor has been given, used by", {"a call", {"", 0}}}};

constexpr struct {
    const char* name;
    int64_t alignment;
    int grainBits;
    Area holder;  // whose position its tensors have
} kAreaFacts[kAreas] = {
    {"global memory", 1, 0, kGm},
    {"the unified buffer", kBlock, 5, kUb},
    {"L1", kBlock, 5, kL1},
    {"L0A", 512, 9, kL0a},
    {"L0B", 512, 9, kL0b},
    {"L0C", 64, 10, kL0c},
    {"the bias table", 64, 5, kBiasTable},
    {"the Fixpipe buffer", 128, 5, kFixpipeBuffer},
    {"the scales of L0A", kBlock, 5, kL0a},
    {"the scales of L0B", kBlock, 5, kL0b},
    {"the sparse indices of L0B", 128, 7, kL0b},
};

[[gnu::noinline]] void Allocate(Memory& memory, Area area)
{
    const int64_t bytes = RoundUp(CapacityOf(area), kBlock);
    memory.grainBits = kAreaFacts[area].grainBits;
    memory.bytes.resize(bytes);
    memory.undefined.resize(bytes, 0xFF);
    memory.origins.resize(bytes / kBlock);
    memory.isPlaced.resize(bytes / kBlock);
    memory.uses.resize(bytes >> memory.grainBits);
}

inline Memory& Allocated(Memories& memories, Area area)
{
    if (memories[area].bytes.empty()) {
        Allocate(memories[area], area);
    }
    return memories[area];
}

int64_t ReachOf(const Call& call, const char* role, const Runs& runs)
{
    int64_t reach = 0;
    for (const Run& run : runs) {
        if (run.offset < 0) {
            Fail(call, Rule::kBounds, {"it reaches ", -run.offset, " bytes below the start of ", role});
        }
        reach = Std::max(reach, run.offset + run.bytes);
    }
    return reach;
}

// The cube moves whole fractals and knows nothing of a tensor's size, so their padding may lie in memory that nothing else has.
[[gnu::noinline]] void JudgeOverrun(const Call& call, const char* role, const Local& tensor, int64_t reach, int64_t end, int64_t limit,
                                    const Memory& memory, Area area)
{
    const bool isTolerable = area != kUb && tensor.address + reach <= limit;
    if (isTolerable && tensor.buffer < 0 && !ThisCore().pipe) {
        const auto first = memory.isPlaced.begin() + end / kBlock, last = memory.isPlaced.begin() + CeilDiv(tensor.address + reach, kBlock);
        if (tensor.address < end && std::find(first, last, true) == last) {
            return;
        }
    }
    (isTolerable ? Object : Fail)(call, Rule::kBounds, {"it needs ", reach, " bytes of ", role, ", which has ", Std::max<int64_t>(end - tensor.address, 0)});
}

[[gnu::always_inline]] inline void RequireInside(const Call& call, const char* role, const Local& tensor, int64_t reach, int64_t alignment,
                                                 const Memory& memory, Area area = kUb)
{
    RequireOwned(call, role, tensor);
    if (tensor.Where() != kAreaFacts[area].holder) {
        RequireIn(call, role, tensor, area);
    }
    if (!IsMultiple(tensor.address, alignment)) {
        Fail(call, Rule::kAlignment, {role, " starts at byte ", tensor.address, " of ", NameOf(area), ", which is not a multiple of ", alignment});
    }
    // A tensor owns all of its last block, but SetSize cannot stretch it past its buffer.
    const int64_t limit = tensor.buffer < 0 ? memory.bytes.size() : ThisCore().buffers[tensor.buffer].whole.end;
    const int64_t end = RoundUp(tensor.end, kBlock) < limit ? RoundUp(tensor.end, kBlock) : limit;
    if (reach > 0 && tensor.address + reach > end) {
        JudgeOverrun(call, role, tensor, reach, end, limit, memory, area);
    }
    if (area == kUb && tensor.buffer < 0 && reach > 0 && tensor.address + reach > RoundUp(ThisChip().ubBudget, kBlock)) {
        Object(call, Rule::kPipe, {role, " reaches byte ", tensor.address + reach, " of the unified buffer, of which a kernel may take ", ThisChip().ubBudget});
    }
}

// A bit for each byte of a block that lies from `first` to `last`.
inline uint32_t MaskOf(uint64_t block, uint64_t first, uint64_t last)
{
    return (block == first / kBlock ? ~0U << first % kBlock : ~0U) & (block == last / kBlock ? ~0U >> (kBlock - 1 - last % kBlock) : ~0U);
}

// The first and last bytes of a run, in a space in which each grain of the memory is one block.
inline std::pair<uint64_t, uint64_t> SpanOf(const Memory& memory, uint64_t first, uint64_t bytes)
{
    const int bits = memory.grainBits;
    const uint64_t last = first + bytes - 1;
    return 1 << bits == kBlock ? std::pair{first, last} : std::pair{(first >> bits) * kBlock, (last >> bits) * kBlock + kBlock - 1};
}

[[gnu::noinline]] void RequireAfterCore(const Instruction& access, int other, pipe_t pipe, Stamp earlier, const char* verb, const char* role,
                                        const char* otherVerb, bool isTolerable = false)
{
    if (other == access.core.id) {
        return access.RequireAfter(pipe, earlier, verb, role, otherVerb);
    }
    if (earlier.tick > CompleteOnOther(access.pipe, other, pipe)) {
        (isTolerable ? Object : Fail)(access.call, Rule::kCrossCore, {"it ", verb, " ", role, ", which ", ThisLaunch().KindOf(other),
                                      ThisLaunch().IndexOf(other), " may be ", otherVerb, " with ", CallOf(earlier)});
    }
}

[[gnu::always_inline]] inline void NoteRead(const Instruction& reader, Memory& memory, const char* role, uint64_t start, uint64_t bytes)
{
    const pipe_t pipe = reader.pipe;
    const Clock& known = reader.core.pipes.known[pipe];
    BlockUse* const uses = memory.uses.data();
    const Stamp stamp = reader.stamp;
    const auto [first, last] = SpanOf(memory, start, bytes);
    for (uint64_t block = first / kBlock; block <= last / kBlock; ++block) {
        BlockUse& use = uses[block];
        const uint32_t mask = MaskOf(block, first, last);
        if (use.guest) {
            RequireAfterCore(reader, use.guest - 1, use.writer, use.written, "reads", role, "writing");
        } else if (use.written.tick > known[use.writer] && (use.writer != pipe || (pipe != PIPE_S && (use.writtenMask & mask)))) {
            reader.RequireAfter(use.writer, use.written, "reads", role, "writing");
        }
        if (pipe == PIPE_V) {
            use.vectorReadMask = mask | (use.read[PIPE_V].tick > known[PIPE_V] ? use.vectorReadMask : 0);
        }
        use.ReadBy(pipe) = stamp;
    }
}

using Readers = std::array<pipe_t, 4>;

constexpr Readers ReadersOf(Area area)
{
    return area == kUb ? Readers{PIPE_V, PIPE_MTE3, PIPE_S, PIPE_MTE2} : Readers{PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_MTE3};
}

[[gnu::always_inline]] inline void NoteWrite(const Instruction& writer, Memory& memory, const Readers readers, const char* role, uint64_t start,
                                             uint64_t bytes)
{
    const pipe_t pipe = writer.pipe;
    const Clock& known = writer.core.pipes.known[pipe];
    BlockUse* const uses = memory.uses.data();
    const Stamp stamp = writer.stamp;
    const auto [first, last] = SpanOf(memory, start, bytes);
    for (uint64_t block = first / kBlock; block <= last / kBlock; ++block) {
        BlockUse& use = uses[block];
        const uint32_t mask = MaskOf(block, first, last);
#pragma GCC unroll 4
        for (pipe_t reader : readers) {
            if (use.ReadBy(reader).tick > known[reader] && (reader != pipe || (pipe == PIPE_V && (use.vectorReadMask & mask)))) {
                writer.RequireAfter(reader, use.ReadBy(reader), "overwrites", role, "reading");
            }
        }
        const bool isPending = !use.guest && use.written.tick > known[use.writer];
        if (use.guest) {
            RequireAfterCore(writer, std::exchange(use.guest, 0) - 1, use.writer, use.written, "overwrites", role, "writing");
        } else if (isPending && (use.writer != pipe || (pipe != PIPE_S && (use.writtenMask & mask)))) {
            writer.RequireAfter(use.writer, use.written, "overwrites", role, "writing");
        }
        use.writtenMask = mask | (isPending ? use.writtenMask : 0);
        use.written = stamp;
        use.writer = pipe;
    }
}

void NoteWriteOn(int owner, const Instruction& writer, Memory& memory, Area area, const char* role, int64_t first, int64_t bytes, bool isSame)
{
    for (int64_t block = first / kBlock; block < CeilDiv(first + bytes, kBlock); ++block) {
        BlockUse& use = memory.uses[block];
        for (pipe_t reader : ReadersOf(area)) {
            if (use.ReadBy(reader).tick != 0) {
                RequireAfterCore(writer, owner, reader, use.ReadBy(reader), "overwrites", role, "reading");
            }
        }
        RequireAfterCore(writer, use.guest ? use.guest - 1 : owner, use.writer, use.written, "overwrites", role, "writing", isSame);
        use = {{}, writer.stamp, ~0U, 0, writer.pipe, writer.core.id + 1};
    }
}

// Notes an access for the timeline, and tells whether that is all to be done.
bool IsOnlyTimed(Area area, bool writes, DType type, const Runs& runs)
{
    if (isRecording) {
        Recording::NoteLocal(area, writes, type, runs);
    }
    return area == kUb ? IsSkipped(type) : skipsArithmetic;
}

Data Gathered(const Instruction& reader, Area area, const char* role, const Local& tensor, const Runs& runs, int64_t alignment)
{
    Memory& memory = Allocated(*reader.core.memories, area);
    RequireInside(reader.call, role, tensor, ReachOf(reader.call, role, runs), alignment, memory, area);
    Data data(kU8, TotalBytes(runs));
    data.type = tensor.type;
    if (IsOnlyTimed(area, false, tensor.type, runs)) {
        return data;
    }
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        NoteRead(reader, memory, role, start, run.bytes);
        CopyBytes(&data.bytes[done], &memory.bytes[start], run.bytes);
        if (!IsAllZero(&memory.undefined[start], run.bytes)) {
            if (data.IsDefined()) {
                data.origin = origins[memory.origins[(start + FirstNonZero(&memory.undefined[start], run.bytes)) / kBlock]];
                data.undefined.resize(data.bytes.size());
            }
            std::memcpy(&data.undefined[done], &memory.undefined[start], run.bytes);
        }
        done += run.bytes;
    }
    return data;
}

// `note(start, bytes, values)` checks the order of each run.
template <typename Note>
void Scatter(Memory& memory, const Local& tensor, const Runs& runs, const Data& data, Note note)
{
    uint32_t origin = 0;
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        note(start, run.bytes, &data.bytes[done]);
        CopyBytes(&memory.bytes[start], &data.bytes[done], run.bytes);
        if (data.IsDefined() || IsAllZero(&data.undefined[done], run.bytes)) {
            std::memset(&memory.undefined[start], 0, run.bytes);
        } else {
            CopyBytes(&memory.undefined[start], &data.undefined[done], run.bytes);
            origin = origin == 0 ? NumberOf(data.origin) : origin;
            std::fill(&memory.origins[start / kBlock], &memory.origins[(start + run.bytes - 1) / kBlock] + 1, origin);
        }
        done += run.bytes;
    }
}

}  // namespace

Runs Strided(int64_t count, int64_t bytes, int64_t pitch)
{
    Runs runs;
    for (int64_t i = 0; i < count; ++i) {
        Append(runs, i * pitch, bytes);
    }
    return runs;
}

int64_t TotalBytes(const Runs& runs)
{
    int64_t total = 0;
    for (const Run& run : runs) {
        total += run.bytes;
    }
    return total;
}

const char* NameOf(Area area) { return kAreaFacts[area].name; }

int64_t CapacityOf(Area area)
{
    constexpr int64_t kL0Bytes = 64 * kKiB;
    const Chip& chip = ThisChip();
    const int64_t capacities[kAreas] = {0, chip.ubBytes + chip.ubReserve, chip.l1Bytes, kL0Bytes, kL0Bytes, chip.l0cBytes, chip.biasTableBytes,
                                        chip.fixpipeBufferBytes, kL0Bytes / 16, kL0Bytes / 16, kL0Bytes / 4};
    return capacities[area];
}

Memory& OwnMemory(Area area) { return Allocated(*ThisCore().memories, area); }

void RequireIn(const Call& call, const char* role, const Local& tensor, Area area)
{
    RequireOwned(call, role, tensor);
    if (tensor.Where() != area) {
        Fail(call, Rule::kUnsupported, {role, " lies in ", NameOf(tensor.Where()), ", and must lie in ", NameOf(area)});
    }
}

Data Instruction::Read(const char* role, const Local& tensor, const Runs& runs, int64_t alignment)
{
    return Gathered(*this, kUb, role, tensor, runs, alignment);
}

Data Instruction::Read(Area area, const char* role, const Local& tensor, const Runs& runs)
{
    return Gathered(*this, area, role, tensor, runs, kAreaFacts[area].alignment);
}

void Instruction::Write(const char* role, const Local& tensor, const Runs& runs, const Data& data, int64_t alignment)
{
    Memory& memory = Allocated(*core.memories, kUb);
    RequireInside(call, role, tensor, ReachOf(call, role, runs), alignment, memory);
    if (IsOnlyTimed(kUb, true, tensor.type, runs)) {
        return;
    }
    Scatter(memory, tensor, runs, data, [&](int64_t start, int64_t bytes, const void*) { NoteWrite(*this, memory, ReadersOf(kUb), role, start, bytes); });
}

void Instruction::Write(Area area, const char* role, const Local& tensor, const Runs& runs, const Data& data)
{
    if (area == kUb) {
        return Write(role, tensor, runs, data);
    }
    Memory& memory = Allocated(*core.memories, area);
    RequireInside(call, role, tensor, ReachOf(call, role, runs), kAreaFacts[area].alignment, memory, area);
    if (IsOnlyTimed(area, true, tensor.type, runs)) {
        return;
    }
    Scatter(memory, tensor, runs, data, [&](int64_t start, int64_t bytes, const void*) { NoteWrite(*this, memory, ReadersOf(kL1), role, start, bytes); });
}

void Instruction::WriteOn(int owner, Area area, const char* role, const Local& tensor, const Runs& runs, const Data& data)
{
    Memory& memory = Allocated(MemoriesOf(owner), area);
    RequireInside(call, role, tensor, ReachOf(call, role, runs), kAreaFacts[area].alignment, memory, area);
    if (IsOnlyTimed(area, true, tensor.type, runs)) {
        return;
    }
    Scatter(memory, tensor, runs, data, [&](int64_t start, int64_t bytes, const void* values) {
        NoteWriteOn(owner, *this, memory, area, role, start, bytes, std::memcmp(&memory.bytes[start], values, bytes) == 0);
    });
}

void Instruction::UseAsScratch(const Local& tensor, int64_t bytes)
{
    Write("the scratch buffer", tensor, {{0, bytes}}, Data::Undefined(bytes, {"the scratch buffer of", call}));
}

uint32_t NumberOf(const Origin& origin)
{
    static std::map<std::tuple<int, const void*, const void*, const void*>, uint32_t> numbers;
    const Call& call = origin.call;
    const auto [entry, isNew] = numbers.try_emplace({call.site.line, call.site.file, call.name, origin.what}, origins.size());
    if (isNew) {
        origins.push_back(origin);
    }
    return entry->second;
}

// What another core has put there may come later on a chip, so it stays.
void Forget(const Local& tensor, const Origin& origin)
{
    Memory& memory = OwnMemory(tensor.Where());
    const uint32_t number = NumberOf(origin);
    if (!Has(Trait::kSharesBuffers) || !ThisLaunch().HasBoth()) {
        std::memset(&memory.undefined[tensor.address], 0xFF, tensor.Bytes());
        std::fill(memory.origins.begin() + tensor.address / kBlock, memory.origins.begin() + CeilDiv(tensor.end, kBlock), number);
        return;
    }
    for (int64_t address = tensor.address; address < tensor.end; address += kBlock) {
        if (!memory.UseAt(address).guest) {
            std::memset(&memory.undefined[address], 0xFF, Std::min(kBlock, tensor.end - address));
            memory.origins[address / kBlock] = number;
        }
    }
}

void RequireApart(const Call& call, const char* role, const Local& one, int64_t bytes, const char* otherRole,
                  const Local& other, int64_t otherBytes)
{
    if (bytes > 0 && otherBytes > 0 && one.address < other.address + otherBytes && other.address < one.address + bytes) {
        Fail(call, Rule::kOverlap, {role, " overlaps ", otherRole});
    }
}

Local Local::From(int64_t element) const
{
    Local rest = *this;
    rest.address += element * BitsOf(type) / 8;
    return rest;
}

Local Local::As(DType other) const
{
    Local same = *this;
    same.type = other;
    return same;
}

void GetElement(const Call& call, const Local& tensor, int64_t index, void* value)
{
    const Instruction get(call, PIPE_S);
    Core& core = get.core;
    const int64_t size = CeilDiv(BitsOf(tensor.type), 8), offset = index * BitsOf(tensor.type) / 8, start = tensor.address + offset;
    Memory& memory = Allocated(*core.memories, kUb);
    RequireInside(call, "the tensor", tensor, offset + size, size, memory);
    NoteRead(get, memory, "the tensor", start, size);
    if (!IsAllZero(&memory.undefined[start], size)) {
        const Origin& origin = origins[memory.origins[start / kBlock]];
        Object(call, Rule::kUndefined, {UnitOf(tensor.type), " ", index, " that it reads is undefined; it comes from ", origin.what, " ", origin.call});
    }
    CopyBytes(value, &memory.bytes[start], size);
    core.counters.scalarAccesses += 1;
}

void SetElement(const Call& call, const Local& tensor, int64_t index, const void* value)
{
    constexpr uint64_t kDefined = 0;
    const Instruction set(call, PIPE_S);
    Core& core = set.core;
    const int64_t size = CeilDiv(BitsOf(tensor.type), 8), offset = index * BitsOf(tensor.type) / 8, start = tensor.address + offset;
    Memory& memory = Allocated(*core.memories, kUb);
    RequireInside(call, "the tensor", tensor, offset + size, size, memory);
    NoteWrite(set, memory, ReadersOf(kUb), "the tensor", start, size);
    CopyBytes(&memory.bytes[start], value, size);
    CopyBytes(&memory.undefined[start], &kDefined, size);
    core.counters.scalarAccesses += 1;
}

// It only looks, so it needs no synchronisation and adds none.
void Dump(const Call& call, const Local& tensor, uint32_t label, uint32_t count)
{
    RequireOwned(call, "the tensor", tensor);
    Data data(tensor.type, count);
    const Core& core = ThisCore();
    const Memory& memory = OwnMemory(tensor.Where());
    RequireInside(call, "the tensor", tensor, data.bytes.size(), 1, memory, tensor.Where());
    std::memcpy(data.bytes.data(), &memory.bytes[tensor.address], data.bytes.size());
    data.undefined.assign(&memory.undefined[tensor.address], &memory.undefined[tensor.address] + data.bytes.size());
    const bool isFloat = tensor.type < kE8m0;
    const std::vector<float> floats = isFloat ? data.Floats() : std::vector<float>();
    const std::vector<int64_t> integers = data.Integers();
    std::printf("DumpTensor %u, core %d:", label, static_cast<int>(core.index));
    for (uint32_t i = 0; i < count; ++i) {
        if (!data.IsDefined(i)) {
            std::printf(" ?");
        } else if (isFloat) {
            std::printf(" %g", floats[i]);
        } else {
            std::printf(" %lld", static_cast<long long>(integers[i]));
        }
    }
    std::printf("\n");
}

}  // namespace AscendC::Model

namespace AscendC {

ShapeInfo::ShapeInfo(uint8_t rank, const uint32_t sizes[], uint8_t originalRank, const uint32_t originalSizes[],
                     DataFormat format, Model::Site site)
    : shapeDim(rank), originalShapeDim(originalRank), dataFormat(format)
{
    Model::RequireRange({"ShapeInfo", site}, Model::Rule::kArgument, "the rank", Std::max(rank, originalRank), 0, K_MAX_SHAPE_DIM);
    std::memcpy(shape, sizes, rank * sizeof *sizes);
    std::memcpy(originalShape, originalSizes, originalRank * sizeof *sizes);
}

uint64_t GetShapeSize(const ShapeInfo& info)
{
    uint64_t size = 1;
    for (int i = 0; i < info.shapeDim; ++i) {
        size *= info.shape[i];
    }
    return size;
}

}  // namespace AscendC
