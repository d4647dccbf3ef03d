// Reductions, in the order that the vendor documents. Each partial sum is rounded to its type.
#include "model/reductions.h"

#include <cmath>
#include <cstring>

#include "model/lanes.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr Types kWideTypes = SetOf(kI16, kU16, kI32, kU32);

// A double holds every element type that can be reduced.
struct Partial {
    double value = 0;
    int64_t index = -1;  // of the extremum; negative if no lane took part
    bool isDefined = true;
};

struct Reducer {
    [[gnu::always_inline]] void Combine(Partial& into, const Partial& other) const
    {
        if (other.index < 0) {
            return;
        }
        const bool isFirst = into.index < 0;
        into.isDefined = (isFirst || into.isDefined) & other.isDefined;
        if (kind == ReduceType::SUM && !isFirst) {
            const double sum = into.value + other.value;
            into.value = type == kF32 ? static_cast<float>(sum) : type == kF16 ? AsHalf(sum, into.isDefined) : sum;
            return;
        }
        const bool stays = std::isnan(into.value) | (kind == ReduceType::MAX ? into.value >= other.value : into.value <= other.value);
        const Partial* const winners[] = {&other, &into};  // chosen without a branch, which could not be predicted
        const Partial& winner = *winners[stays & !isFirst];
        into.value = winner.value;
        into.index = winner.index;
    }

    // As the result of one instruction, or of one addition: a half is rounded, and may saturate.
    [[gnu::noinline]] float AsHalf(double value, bool isDefined) const
    {
        return Decode(type, ThisCore().control.Encode(call, type, value, RoundMode::CAST_RINT, isDefined));
    }

    // Neighbours first, then neighbouring results. It uses `parts` as its scratch.
    Partial Tree(Partial* parts, int64_t count) const
    {
        for (int64_t step = 1; step < count; step *= 2) {
            for (int64_t i = 0; i + step < count; i += 2 * step) {
                Combine(parts[i], parts[i + step]);
            }
        }
        Partial result = count > 0 ? parts[0] : Partial();
        if (type == kF16 && result.index >= 0) {
            result.value = AsHalf(result.value, result.isDefined);
        }
        return result;
    }

    // For a block with no lane, on the chips that write one.
    double Identity() const
    {
        const double most = type == kF16 && Has(Trait::kFiniteHalfIdentity) ? 65504 : INFINITY;
        return kind == ReduceType::SUM ? 0 : kind == ReduceType::MAX ? -most : most;
    }

    Call call;
    ReduceType kind;
    DType type;
};

// Every lane of every repeat, active or not.
std::vector<Partial> Leaves(const Lanes& lanes, const Data& data)
{
    const std::vector<float> floats = IsFloat(data.type) ? data.Floats() : std::vector<float>();
    const std::vector<int64_t> integers = IsFloat(data.type) ? std::vector<int64_t>() : data.Integers();
    std::vector<Partial> leaves(lanes.repeats * lanes.width);
    int64_t next = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t lane, int64_t length) {
        for (int64_t i = repeat * lanes.width + lane; length-- > 0; ++i, ++next) {
            leaves[i] = {floats.empty() ? static_cast<double>(integers[next]) : floats[next], i, data.IsDefined(next)};
        }
    });
    return leaves;
}

// The codes of results, each of which may be undefined.
class Results {
public:
    Results(DType type, const Origin& origin) : type_(type), origin_(origin) {}

    void AddValue(const Partial& part)
    {
        Add(IsFloat(type_) ? Encode(type_, part.value) : static_cast<int64_t>(part.value), part.isDefined);
    }

    void Add(int64_t code, bool isDefined)
    {
        if (!isDefined) {
            spoilt_.push_back(codes_.size());
        }
        codes_.push_back(code);
    }

    Data Packed() const
    {
        Data data = Data::Of(type_, codes_);
        for (int64_t element : spoilt_) {
            data.Spoil(element, origin_);
        }
        return data;
    }

private:
    DType type_;
    Origin origin_;
    std::vector<int64_t> codes_, spoilt_;
};

void RequireOrder(const Call& call, ReduceOrder order)
{
    const bool isLacking = order == ReduceOrder::ORDER_ONLY_INDEX    ? !Has(Trait::kReducesToIndex)
                           : order == ReduceOrder::ORDER_ONLY_VALUE  ? !Has(Trait::kReducesToValue)
                           : order == ReduceOrder::ORDER_INDEX_VALUE && !Has(Trait::kReducesIndexFirst);
    if (isLacking) {
        Fail(call, Rule::kUnsupported, {kArch, " does not have this ReduceOrder; every chip has ORDER_VALUE_INDEX"});
    }
}

// A result may land on its own repeat's source, but not on that of a later one.
void RequireReadFirst(const Call& call, const Lanes& lanes, const Operand& src, const Local& dst, int64_t pitch, int64_t bytes)
{
    if (dst.buffer != src.view.buffer) {
        return;
    }
    for (int64_t repeat = 1; repeat < lanes.repeats; ++repeat) {
        for (const Run& run : lanes.Only(repeat).RunsOf(src)) {
            const int64_t start = src.view.address + run.offset - dst.address;
            const int64_t writer = pitch == 0 || start < bytes ? 0 : (start - bytes) / pitch + 1;
            if (writer < repeat && writer * pitch < start + run.bytes && start < writer * pitch + bytes) {
                Fail(call, Rule::kOverlap, {"repeat ", repeat, " reads in src what repeat ", writer, " wrote"});
            }
        }
    }
}

int64_t ScratchBytes(ReduceType kind, const Extent& extent, const Lanes& lanes, bool withIndex)
{
    const int64_t size = kRepeatBytes / lanes.width;
    if (kind == ReduceType::SUM) {
        return extent.isCount && Has(Trait::kSumsInAccumulator) ? 0 : RoundUp(lanes.repeats * size, kBlock);
    }
    if (Has(Trait::kRegisters)) {
        return 0;
    }
    // Each round leaves a value and an index for each repeat. To find the index, all are kept.
    int64_t results = 2 * lanes.repeats, bytes = RoundUp(results * size, kBlock);
    while (withIndex && results > 2) {
        results = 2 * CeilDiv(results, lanes.width);
        bytes += RoundUp(results * size, kBlock);
    }
    return bytes;
}

Partial Total(const Reducer& reducer, const Extent& extent, const Lanes& lanes, std::vector<Partial> leaves)
{
    const bool isSum = reducer.kind == ReduceType::SUM;
    if (isSum && extent.isCount && Has(Trait::kRegisters) && lanes.repeats <= 4) {
        for (size_t i = lanes.width; i < leaves.size(); ++i) {
            reducer.Combine(leaves[i % lanes.width], leaves[i]);
        }
        return reducer.Tree(leaves.data(), Std::min<int64_t>(leaves.size(), lanes.width));
    }
    if (!isSum || (extent.isCount && Has(Trait::kSumsInAccumulator))) {
        Partial total;
        for (int64_t repeat = 0; repeat < lanes.repeats; ++repeat) {
            reducer.Combine(total, reducer.Tree(&leaves[repeat * lanes.width], lanes.width));
        }
        return total;
    }
    return reducer.Tree(leaves.data(), leaves.size());
}

}  // namespace

void ReduceGroups(const Call& call, ReduceType kind, Group group, const Extent& extent, const Local& dst,
                  int64_t dstStride, const Operand& src, ReduceOrder order)
{
    const DType type = src.view.type;
    RequireType(call, type, kFloats, group == Group::kRepeat ? kWideTypes : 0);
    const bool widens = kind == ReduceType::SUM && (type == kI16 || type == kU16);
    RequireType(call, dst.type, SetOf(widens ? DType(type + 1) : type));
    if (kind == ReduceType::SUM) {
        order = ReduceOrder::ORDER_ONLY_VALUE;
    } else if (group == Group::kRepeat) {
        RequireOrder(call, order);
    }
    for (int64_t stride : {dstStride, src.blockStride, src.repeatStride}) {
        RequireRange(call, Rule::kRepeat, "a stride", stride, 0, 65535);
    }
    const Lanes lanes(call, extent, BitsOf(type));
    const int64_t groups = group == Group::kRepeat ? 1 : group == Group::kBlock ? DEFAULT_BLK_NUM : lanes.width / 2;
    const int64_t members = lanes.width / groups, size = BitsOf(dst.type) / 8;
    const int64_t resultBytes = order == ReduceOrder::ORDER_ONLY_VALUE ? size : order == ReduceOrder::ORDER_ONLY_INDEX ? 4 : 2 * size;
    const int64_t pitch = dstStride * groups * resultBytes;
    RequireReadFirst(call, lanes, src, dst, pitch, groups * resultBytes);

    Instruction reduce(call, PIPE_V);
    reduce.CountVectorWork(lanes.repeats);
    const Data source = lanes.Read(reduce, "src", src);
    if (IsSkipped(type)) {
        reduce.core.accumulator = Data(dst.type, 1);
        return;
    }
    std::vector<Partial> leaves = Leaves(lanes, source);
    const Reducer reducer{call, kind, dst.type};
    Results results(order == ReduceOrder::ORDER_ONLY_INDEX ? kU32 : dst.type, source.origin);
    Runs runs;
    Partial total;
    for (int64_t i = 0; i < lanes.repeats * groups; ++i) {
        Partial part = reducer.Tree(&leaves[i * members], members);
        if (part.index < 0 && Has(Trait::kSkipsEmptyBlocks)) {
            continue;
        }
        part.value = part.index < 0 ? reducer.Identity() : part.value;
        reducer.Combine(total, part);
        if (order == ReduceOrder::ORDER_INDEX_VALUE || order == ReduceOrder::ORDER_ONLY_INDEX) {
            results.Add(part.index % lanes.width, part.isDefined);
        }
        if (order != ReduceOrder::ORDER_ONLY_INDEX) {
            results.AddValue(part);
        }
        if (order == ReduceOrder::ORDER_VALUE_INDEX) {
            results.Add(part.index % lanes.width, part.isDefined);
        }
        Append(runs, i / groups * pitch + i % groups * resultBytes, resultBytes);
    }
    reduce.Write("dst", dst, runs, results.Packed(), Std::min(groups * resultBytes, kBlock));
    if (kind == ReduceType::SUM && group == Group::kRepeat) {
        Results sum(dst.type, source.origin);
        sum.AddValue(total);
        reduce.core.accumulator = sum.Packed();
    }
}

void ReduceAll(const Call& call, ReduceType kind, const Extent& extent, const Local& dst, const Operand& src,
               const Local& scratch, bool withIndex)
{
    RequireType(call, dst.type, kFloats, kind == ReduceType::SUM ? SetOf(kI32, kU32) : kWideTypes);
    RequireRange(call, Rule::kRepeat, "srcRepStride", src.repeatStride, 0, 65535);
    const Lanes lanes(call, extent, BitsOf(dst.type), INT32_MAX);
    const int64_t size = BitsOf(dst.type) / 8, needed = ScratchBytes(kind, extent, lanes, withIndex);
    if (RoundUp(scratch.Bytes(), kBlock) < needed) {
        Fail(call, Rule::kScratch, {"it needs ", needed, " bytes of sharedTmpBuffer, which has ", scratch.Bytes()});
    }
    if (lanes.Count() == 0) {
        return;
    }
    Instruction reduce(call, PIPE_V);
    reduce.CountVectorWork(lanes.repeats);
    const Data source = lanes.Read(reduce, "src", src);
    if (IsSkipped(dst.type)) {
        reduce.core.accumulator = Data(dst.type, 1);
        return;
    }
    const Partial total = Total({call, kind, dst.type}, extent, lanes, Leaves(lanes, source));
    Results results(dst.type, source.origin);
    results.AddValue(total);
    if (withIndex) {
        results.Add(total.index, total.isDefined);
    }
    const Data packed = results.Packed();
    reduce.UseAsScratch(scratch, needed);
    reduce.Write("dst", dst, {{0, packed.Count() * size}}, packed, packed.Count() * size);
    if (kind == ReduceType::SUM) {
        reduce.core.accumulator = packed;
    }
}

void ReadAccumulator(const Call& call, DType type, void* value)
{
    Require(call, Trait::kReadsAccumulator);
    const Data& sum = ThisCore().accumulator;
    if (sum.bytes.empty() || sum.type != type) {
        Fail(call, Rule::kUndefined, {"no sum of ", NameOf(type), " comes before it"});
    }
    RequireDefined(call, "reads", sum);
    std::memcpy(value, sum.bytes.data(), sum.bytes.size());
    ThisCore().counters.scalarAccesses += 1;
}

}  // namespace AscendC::Model
