// Checked access to the unified buffer.
#include <cstdio>
#include <cstring>

#include "model/machine.h"

namespace AscendC::Model {
namespace {

void RequireInside(const Call& call, const char* role, const Local& tensor, const Runs& runs, int64_t alignment)
{
    RequireOwned(call, role, tensor);
    if (tensor.address % alignment != 0) {
        Fail(call, Rule::kAlignment, {role, " starts at byte ", tensor.address, " of the unified buffer, which is not a multiple of ", alignment});
    }
    // A tensor owns all of its last block, but SetSize cannot stretch it past its buffer.
    const Core& core = ThisCore();
    const int64_t limit = tensor.buffer < 0 ? core.memory.size() : core.buffers[tensor.buffer].whole.end;
    const int64_t end = RoundUp(tensor.end, kBlock) < limit ? RoundUp(tensor.end, kBlock) : limit;
    int64_t reach = 0;
    for (const Run& run : runs) {
        reach = run.offset + run.bytes > reach ? run.offset + run.bytes : reach;
    }
    if (reach > 0 && tensor.address + reach > end) {
        Fail(call, Rule::kBounds, {"it needs ", reach, " bytes of ", role, ", which has ",
                                   end > tensor.address ? end - tensor.address : 0});
    }
}

// Calls `visit` with each block that a run touches, and a bit for each of its bytes in the run.
template <typename Visit>
void ForEachBlock(int64_t start, int64_t bytes, Visit visit)
{
    const int64_t first = start / kBlock, last = (start + bytes - 1) / kBlock;
    for (int64_t block = first; block <= last; ++block) {
        const uint32_t head = block == first ? ~0U << start % kBlock : ~0U;
        const uint32_t tail = block == last ? ~0U >> (kBlock - 1 - (start + bytes - 1) % kBlock) : ~0U;
        visit(block, head & tail);
    }
}

bool IsAllZero(const uint8_t* bytes, int64_t count)
{
    return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, count - 1) == 0;
}

}  // namespace

void Append(Runs& runs, int64_t offset, int64_t bytes)
{
    if (!runs.empty() && runs.back().offset + runs.back().bytes == offset) {
        runs.back().bytes += bytes;
    } else if (bytes > 0) {
        runs.push_back({offset, bytes});
    }
}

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
    RequireInside(call, role, tensor, runs, alignment);
    const Clock known = core.pipes.known[pipe];
    Data data(kU8, TotalBytes(runs));
    data.type = tensor.type;
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        ForEachBlock(start, run.bytes, [&](int64_t block, uint32_t mask) {
            BlockUse& use = core.uses[block];
            if (use.written > known[use.writer] && (use.writer != pipe || (use.writtenMask & mask))) {
                RequireAfter(use.writer, use.written, "reads", role, "writing");
            }
            if (pipe == PIPE_V) {
                use.vectorReadMask = mask | (use.read[PIPE_V] > known[PIPE_V] ? use.vectorReadMask : 0);
            }
            use.read[pipe] = tick;
        });
        std::memcpy(&data.bytes[done], &core.memory[start], run.bytes);
        if (!IsAllZero(&core.undefined[start], run.bytes)) {
            if (data.IsDefined()) {
                int64_t first = start;
                while (core.undefined[first] == 0) {
                    ++first;
                }
                data.origin = core.origins[first / kBlock];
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
    RequireInside(call, role, tensor, runs, alignment);
    const Clock known = core.pipes.known[pipe];
    int64_t done = 0;
    for (const Run& run : runs) {
        if (run.bytes == 0) {
            continue;
        }
        const int64_t start = tensor.address + run.offset;
        const bool isDefined = data.IsDefined() || IsAllZero(&data.undefined[done], run.bytes);
        ForEachBlock(start, run.bytes, [&](int64_t block, uint32_t mask) {
            BlockUse& use = core.uses[block];
            for (pipe_t reader : {PIPE_V, PIPE_MTE3, PIPE_S}) {
                if (use.read[reader] > known[reader] && (reader != pipe || (use.vectorReadMask & mask))) {
                    RequireAfter(reader, use.read[reader], "overwrites", role, "reading");
                }
            }
            const bool isPending = use.written > known[use.writer];
            if (isPending && (use.writer != pipe || (use.writtenMask & mask))) {
                RequireAfter(use.writer, use.written, "overwrites", role, "writing");
            }
            use.writtenMask = mask | (isPending ? use.writtenMask : 0);
            use.written = tick;
            use.writer = pipe;
            if (!isDefined) {
                core.origins[block] = data.origin;
            }
        });
        std::memcpy(&core.memory[start], &data.bytes[done], run.bytes);
        if (isDefined) {
            std::memset(&core.undefined[start], 0, run.bytes);
        } else {
            std::memcpy(&core.undefined[start], &data.undefined[done], run.bytes);
        }
        done += run.bytes;
    }
}

void Instruction::UseAsScratch(const Local& tensor, int64_t bytes)
{
    Write("the scratch buffer", tensor, {{0, bytes}}, Data::Undefined(bytes, {"the scratch buffer of", call}));
}

void Forget(const Local& tensor, const Origin& origin)
{
    Core& core = ThisCore();
    std::memset(&core.undefined[tensor.address], 0xFF, tensor.Bytes());
    for (int64_t block = tensor.address / kBlock; block < CeilDiv(tensor.end, kBlock); ++block) {
        core.origins[block] = origin;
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
    Instruction get(call, PIPE_S);
    const int64_t size = CeilDiv(BitsOf(tensor.type), 8);
    const Data data = get.Read("the tensor", tensor, {{index * BitsOf(tensor.type) / 8, size}}, size);
    RequireDefined(call, "reads", data);
    std::memcpy(value, data.bytes.data(), size);
    get.core.counters.scalarAccesses += 1;
}

void SetElement(const Call& call, const Local& tensor, int64_t index, const void* value)
{
    Instruction set(call, PIPE_S);
    Data data(tensor.type, 1);
    const int64_t size = data.bytes.size();
    std::memcpy(data.bytes.data(), value, size);
    set.Write("the tensor", tensor, {{index * BitsOf(tensor.type) / 8, size}}, data, size);
    set.core.counters.scalarAccesses += 1;
}

// It only looks, so it needs no synchronisation and adds none.
void Dump(const Call& call, const Local& tensor, uint32_t label, uint32_t count)
{
    Data data(tensor.type, count);
    RequireInside(call, "the tensor", tensor, {{0, static_cast<int64_t>(data.bytes.size())}}, 1);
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
