// Checked access to the unified buffer.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <tuple>

#include "model/machine.h"

namespace AscendC::Model {
namespace {

std::vector<Origin> origins{{"memory that no tensor has been given, used by", {"a call", {"", 0}}}};

int64_t ReachOf(const Runs& runs)
{
    int64_t reach = 0;
    for (const Run& run : runs) {
        reach = Std::max(reach, run.offset + run.bytes);
    }
    return reach;
}

[[gnu::always_inline]] inline void RequireInside(const Call& call, const char* role, const Local& tensor, int64_t reach, int64_t alignment)
{
    RequireOwned(call, role, tensor);
    if (!IsMultiple(tensor.address, alignment)) {
        Fail(call, Rule::kAlignment, {role, " starts at byte ", tensor.address, " of the unified buffer, which is not a multiple of ", alignment});
    }
    // A tensor owns all of its last block, but SetSize cannot stretch it past its buffer.
    const Core& core = ThisCore();
    const int64_t limit = tensor.buffer < 0 ? core.memory.size() : core.buffers[tensor.buffer].whole.end;
    const int64_t end = RoundUp(tensor.end, kBlock) < limit ? RoundUp(tensor.end, kBlock) : limit;
    if (reach > 0 && tensor.address + reach > end) {
        Fail(call, Rule::kBounds, {"it needs ", reach, " bytes of ", role, ", which has ",
                                   end > tensor.address ? end - tensor.address : 0});
    }
}

// A bit for each byte of a block that lies from `first` to `last`.
inline uint32_t MaskOf(uint64_t block, uint64_t first, uint64_t last)
{
    return (block == first / kBlock ? ~0U << first % kBlock : ~0U) & (block == last / kBlock ? ~0U >> (kBlock - 1 - last % kBlock) : ~0U);
}

[[gnu::always_inline]] inline void NoteRead(const Instruction& reader, const char* role, uint64_t first, uint64_t bytes)
{
    const pipe_t pipe = reader.pipe;
    const Clock& known = reader.core.pipes.known[pipe];
    BlockUse* const uses = reader.core.uses.data();
    const Stamp stamp = reader.stamp;
    for (uint64_t block = first / kBlock, last = first + bytes - 1; block <= last / kBlock; ++block) {
        BlockUse& use = uses[block];
        const uint32_t mask = MaskOf(block, first, last);
        if (use.written.tick > known[use.writer] && (use.writer != pipe || (pipe != PIPE_S && (use.writtenMask & mask)))) {
            reader.RequireAfter(use.writer, use.written, "reads", role, "writing");
        }
        if (pipe == PIPE_V) {
            use.vectorReadMask = mask | (use.read[PIPE_V].tick > known[PIPE_V] ? use.vectorReadMask : 0);
        }
        use.read[pipe] = stamp;
    }
}

[[gnu::always_inline]] inline void NoteWrite(const Instruction& writer, const char* role, uint64_t first, uint64_t bytes)
{
    const pipe_t pipe = writer.pipe;
    const Clock& known = writer.core.pipes.known[pipe];
    BlockUse* const uses = writer.core.uses.data();
    const Stamp stamp = writer.stamp;
    for (uint64_t block = first / kBlock, last = first + bytes - 1; block <= last / kBlock; ++block) {
        BlockUse& use = uses[block];
        const uint32_t mask = MaskOf(block, first, last);
        for (pipe_t reader : {PIPE_V, PIPE_MTE3, PIPE_S}) {
            if (use.read[reader].tick > known[reader] && (reader != pipe || (pipe == PIPE_V && (use.vectorReadMask & mask)))) {
                writer.RequireAfter(reader, use.read[reader], "overwrites", role, "reading");
            }
        }
        const bool isPending = use.written.tick > known[use.writer];
        if (isPending && (use.writer != pipe || (pipe != PIPE_S && (use.writtenMask & mask)))) {
            writer.RequireAfter(use.writer, use.written, "overwrites", role, "writing");
        }
        use.writtenMask = mask | (isPending ? use.writtenMask : 0);
        use.written = stamp;
        use.writer = pipe;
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

Data Instruction::Read(const char* role, const Local& tensor, const Runs& runs, int64_t alignment)
{
    RequireInside(call, role, tensor, ReachOf(runs), alignment);
    Data data(kU8, TotalBytes(runs));
    data.type = tensor.type;
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        NoteRead(*this, role, start, run.bytes);
        CopyBytes(&data.bytes[done], &core.memory[start], run.bytes);
        if (!IsAllZero(&core.undefined[start], run.bytes)) {
            if (data.IsDefined()) {
                data.origin = origins[core.origins[(start + FirstNonZero(&core.undefined[start], run.bytes)) / kBlock]];
                data.undefined.resize(data.bytes.size());
            }
            std::memcpy(&data.undefined[done], &core.undefined[start], run.bytes);
        }
        done += run.bytes;
    }
    return data;
}

void Instruction::Write(const char* role, const Local& tensor, const Runs& runs, const Data& data, int64_t alignment)
{
    RequireInside(call, role, tensor, ReachOf(runs), alignment);
    uint32_t origin = 0;
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        NoteWrite(*this, role, start, run.bytes);
        CopyBytes(&core.memory[start], &data.bytes[done], run.bytes);
        if (data.IsDefined() || IsAllZero(&data.undefined[done], run.bytes)) {
            std::memset(&core.undefined[start], 0, run.bytes);
        } else {
            CopyBytes(&core.undefined[start], &data.undefined[done], run.bytes);
            origin = origin == 0 ? NumberOf(data.origin) : origin;
            std::fill(&core.origins[start / kBlock], &core.origins[(start + run.bytes - 1) / kBlock] + 1, origin);
        }
        done += run.bytes;
    }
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

void Forget(const Local& tensor, const Origin& origin)
{
    Core& core = ThisCore();
    std::memset(&core.undefined[tensor.address], 0xFF, tensor.Bytes());
    std::fill(core.origins.begin() + tensor.address / kBlock, core.origins.begin() + CeilDiv(tensor.end, kBlock), NumberOf(origin));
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
    RequireInside(call, "the tensor", tensor, offset + size, size);
    NoteRead(get, "the tensor", start, size);
    if (!IsAllZero(&core.undefined[start], size)) {
        const Origin& origin = origins[core.origins[start / kBlock]];
        Object(call, Rule::kUndefined, {UnitOf(tensor.type), " ", index, " that it reads is undefined; it comes from ", origin.what, " ", origin.call});
    }
    CopyBytes(value, &core.memory[start], size);
    core.counters.scalarAccesses += 1;
}

void SetElement(const Call& call, const Local& tensor, int64_t index, const void* value)
{
    constexpr uint64_t kDefined = 0;
    const Instruction set(call, PIPE_S);
    Core& core = set.core;
    const int64_t size = CeilDiv(BitsOf(tensor.type), 8), offset = index * BitsOf(tensor.type) / 8, start = tensor.address + offset;
    RequireInside(call, "the tensor", tensor, offset + size, size);
    NoteWrite(set, "the tensor", start, size);
    CopyBytes(&core.memory[start], value, size);
    CopyBytes(&core.undefined[start], &kDefined, size);
    core.counters.scalarAccesses += 1;
}

// It only looks, so it needs no synchronisation and adds none.
void Dump(const Call& call, const Local& tensor, uint32_t label, uint32_t count)
{
    Data data(tensor.type, count);
    RequireInside(call, "the tensor", tensor, data.bytes.size(), 1);
    const Core& core = ThisCore();
    std::memcpy(data.bytes.data(), &core.memory[tensor.address], data.bytes.size());
    data.undefined.assign(&core.undefined[tensor.address], &core.undefined[tensor.address] + data.bytes.size());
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
