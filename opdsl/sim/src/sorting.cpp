#include "model/sorting.h"

#include <algorithm>
#include <cmath>

#include "model/machine.h"
#include "tiling/sort_tiling.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kRecordBytes = 8, kIndexBytes = 4;
constexpr int64_t kGroup = 32;
constexpr int64_t kLongestList = 4095;

int64_t SizeOf(DType type) { return BitsOf(type) / 8; }

struct Entry {
    float score;
    uint32_t place;

    // Equal scores keep their order.
    bool operator<(const Entry& other) const { return score > other.score || (score == other.score && place < other.place); }
};

// The scores of records, or the elements of a tensor.
std::vector<Entry> EntriesOf(const Call& call, const char* verb, const Data& data, int64_t step)
{
    Data scores(data.type, data.Count() / step);
    std::vector<Entry> entries(scores.Count());
    for (size_t i = 0; i < entries.size(); ++i) {
        scores.Take(i, data, i * step);
    }
    RequireDefined(call, verb, scores);
    const std::vector<float> values = scores.Floats();
    for (size_t i = 0; i < entries.size(); ++i) {
        entries[i] = {values[i], static_cast<uint32_t>(i)};
        if (std::isnan(values[i])) {
            Object(call, Rule::kUndefined, {"score ", i, " is NaN, to which the manual gives no place"});
            entries[i].score = INFINITY;
        }
    }
    return entries;
}

void RequireSorting(const Call& call, DType type, int64_t repeats)
{
    Require(call, Trait::kSortsRecords);
    RequireType(call, type, kFloats);
    RequireVectorCore(call);
    RequireWork(call, "repeatTime", repeats);
    RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, MAX_REPEAT_TIMES);
}

void SortInGroupsOf(int64_t group, Instruction& sort, const Local& dst, const Local& scores, const Local& indices, int64_t count)
{
    const int64_t size = SizeOf(dst.type), step = kRecordBytes / size;
    RequireApart(sort.call, "dst", dst, count * kRecordBytes, "the scores", scores, count * size);
    RequireApart(sort.call, "dst", dst, count * kRecordBytes, "the indices", indices, count * kIndexBytes);
    const Data keys = sort.Read("src0", scores, {{0, count * size}}), labels = sort.Read("src1", indices, {{0, count * kIndexBytes}});
    std::vector<Entry> entries = EntriesOf(sort.call, "sorts", keys, 1);
    for (int64_t first = 0; first < count; first += group) {
        std::sort(entries.begin() + first, entries.begin() + first + group);
    }
    Data sorted(dst.type, count * step);
    for (int64_t i = 0; i < count; ++i) {
        sorted.Take(i * step, keys, entries[i].place);
        sorted.Take(i * step + step / 2, labels, entries[i].place * step / 2, step / 2);
    }
    sort.Write("dst", dst, {{0, count * kRecordBytes}}, sorted);
}

void RequireRepeatable(const Call& call, const Local (&lists)[4], const MrgSort4Info& params)
{
    bool isRegular = params.validBit == 15 && !params.ifExhaustedSuspension;
    for (int i = 1; i < 4; ++i) {
        isRegular &= params.elementLengths[i] == params.elementLengths[0] &&
                     lists[i].address == lists[0].address + i * params.elementLengths[0] * kRecordBytes;
    }
    if (!isRegular) {
        Fail(call, Rule::kRepeat, {"it repeats only over four lists of one length that follow each other, and without ifExhaustedSuspension"});
    }
}

// Cuts a merged order after the last record of the list that runs out first. Returns how many each list has given.
std::vector<uint16_t> StopAtFirstEnd(std::vector<Entry>& entries, const uint16_t* lengths, int used)
{
    std::vector<uint16_t> given(4);
    size_t done = 0;
    for (bool hasEnded = std::count(lengths, lengths + used, 0) > 0; !hasEnded; ++done) {
        int list = 0;
        for (int64_t place = entries[done].place; place >= lengths[list];) {
            place -= lengths[list++];
        }
        hasEnded = ++given[list] == lengths[list];
    }
    entries.resize(done);
    return given;
}

}  // namespace

void SortGroups(const Call& call, const Local& dst, const Local& scores, const Local& indices, int64_t repeats)
{
    RequireSorting(call, dst.type, repeats);
    Instruction sort(call, PIPE_V);
    sort.CountVectorWork(repeats);
    SortInGroupsOf(kGroup, sort, dst, scores, indices, repeats * kGroup);
}

void MergeLists(const Call& call, const Local& dst, const Local (&lists)[4], const MrgSort4Info& params)
{
    RequireSorting(call, dst.type, params.repeatTimes);
    if (params.validBit != 3 && params.validBit != 7 && params.validBit != 15) {
        Fail(call, Rule::kArgument, {"validBit is ", params.validBit, ", not 3, 7 or 15"});
    }
    const int used = __builtin_popcount(params.validBit);
    const uint16_t* lengths = params.elementLengths;
    int64_t count = 0;
    for (int i = 0; i < used; ++i) {
        RequireRange(call, Rule::kArgument, "a list's length", lengths[i], 0, kLongestList);
        count += lengths[i];
    }
    if (params.repeatTimes > 1) {
        RequireRepeatable(call, lists, params);
    }
    const int64_t step = kRecordBytes / SizeOf(dst.type);
    Instruction merge(call, PIPE_V);
    merge.core.merged.clear();
    Data sorted(dst.type, count * params.repeatTimes * step);
    int64_t written = 0;
    for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
        Data records(dst.type, count * step);
        for (int64_t i = 0, done = 0; i < used; done += lengths[i++]) {
            if (lengths[i] > 0) {
                const Data list = merge.Read("a list", lists[i], {{repeat * count * kRecordBytes, lengths[i] * kRecordBytes}}, kRecordBytes);
                records.Take(done * step, list, 0, list.Count());
            }
        }
        std::vector<Entry> entries = EntriesOf(call, "merges", records, step);
        for (int64_t i = 0, done = 0; i < used; done += lengths[i++]) {
            const auto first = entries.begin() + done, last = first + lengths[i];
            if (!std::is_sorted(first, last)) {
                Fail(call, Rule::kArgument, {"list ", i + 1, " does not descend"});
            }
            std::inplace_merge(entries.begin(), first, last);
        }
        if (params.ifExhaustedSuspension) {
            merge.core.merged = StopAtFirstEnd(entries, lengths, used);
        }
        for (const Entry& entry : entries) {
            sorted.Take(written++ * step, records, entry.place * step, step);
        }
    }
    for (int i = 0; i < used; ++i) {
        const int64_t reach = params.repeatTimes > 1 ? count * params.repeatTimes - i * lengths[0] : lengths[i];
        RequireApart(call, "dst", dst, written * kRecordBytes, "a list", lists[i], reach * kRecordBytes);
    }
    merge.CountVectorWork(CeilDiv(written * kRecordBytes, kRepeatBytes));
    merge.Write("dst", dst, {{0, written * kRecordBytes}}, sorted);
}

uint16_t MergedFrom(const Call& call, int list)
{
    if (ThisCore().merged.empty()) {
        Fail(call, Rule::kUndefined, {"the last MrgSort must have had ifExhaustedSuspension"});
    }
    return ThisCore().merged[list];
}

void RequireSortLibrary(const Call& call, DType type, int64_t repeats)
{
    if (!Has(Trait::kSortsRecords)) {
        Fail(call, Rule::kUnsupported, {"on ", kArch, " it sorts region proposals, which the model does not have"});
    }
    Require(call, Trait::kVectorLibrary);
    RequireType(call, type, SetOf(kF16) | TypesIf(Trait::kFullMathLibrary, SetOf(kF32)));
    RequireRange(call, Rule::kRepeat, "repeatTime", repeats, 0, MAX_REPEAT_TIMES);
}

void SortScores(const Call& call, const Local& dst, const Local& scores, const Local& indices, const Local* scratch, int64_t repeats)
{
    RequireSortLibrary(call, dst.type, repeats);
    if (!scratch) {
        return SortGroups(call, dst, scores, indices, repeats);
    }
    RequireSorting(call, dst.type, repeats);
    const int64_t count = repeats * kGroup, bytes = count * kRecordBytes;
    if (scratch->Bytes() < bytes) {
        Fail(call, Rule::kScratch, {"it needs ", bytes, " bytes of tmp, which has ", scratch->Bytes()});
    }
    RequireApart(call, "tmp", *scratch, bytes, "dst", dst, bytes);
    // It copies the sorted groups to tmp, and then merges four at a time and copies again.
    int64_t passes = 2;
    for (int64_t lists = repeats; lists > 1; lists = CeilDiv(lists, 4)) {
        passes += 2;
    }
    Instruction sort(call, PIPE_V);
    sort.CountVectorWork(passes * repeats);
    SortInGroupsOf(count, sort, dst, scores, indices, count);
    sort.UseAsScratch(*scratch, bytes);
    Barrier(call, PIPE_V);
}

void SplitRecords(const Call& call, const Local& scores, const Local& indices, const Local& sorted, int64_t repeats)
{
    RequireSortLibrary(call, sorted.type, repeats);
    RequireSorting(call, sorted.type, repeats);
    const int64_t count = repeats * kGroup, size = SizeOf(sorted.type), step = kRecordBytes / size, bytes = count * kIndexBytes;
    RequireApart(call, "dstValue", scores, count * size, "sorted", sorted, count * kRecordBytes);
    RequireApart(call, "dstValue", scores, count * size, "dstIndex", indices, bytes);
    if (indices.address != sorted.address) {
        RequireApart(call, "dstIndex", indices, bytes, "sorted", sorted, count * kRecordBytes);
    }
    Instruction split(call, PIPE_V);
    split.CountVectorWork(2 * repeats);
    const Data records = split.Read("sorted", sorted, {{0, count * kRecordBytes}});
    Data values(sorted.type, count), labels(kU32, count);
    for (int64_t i = 0; i < count; ++i) {
        values.Take(i, records, i * step);
        labels.Take(i, records, 2 * i + 1);
    }
    split.Write("dstValue", scores, {{0, count * size}}, values);
    split.Write("dstIndex", indices, {{0, bytes}}, labels);
    // Without registers, the vendor's code takes the indices of halves in twice as many repeats as there are.
    if (sorted.type == kF16 && !Has(Trait::kRegisters)) {
        if (indices.Bytes() < 2 * bytes) {
            return Object(call, Rule::kBounds, {"for half it writes ", 2 * bytes, " bytes of dstIndex, which has ", indices.Bytes()});
        }
        split.Write("dstIndex", indices, {{bytes, bytes}}, Data::Undefined(bytes, {"the surplus indices of", call}));
    }
    if (!Has(Trait::kRegisters)) {
        SetMaskNorm();
    }
}

}  // namespace AscendC::Model

namespace AscendC {

// Elsewhere the host allows for region proposals, of eight elements each.
uint32_t GetConcatTmpSize(const platform_ascendc::PlatformAscendC&, uint32_t count, uint32_t typeSize)
{
    return Model::Has(Model::Trait::kHostSizesRecords) ? 0 : count * 8 * typeSize;
}

uint32_t GetSortTmpSize(const platform_ascendc::PlatformAscendC&, uint32_t count, uint32_t typeSize)
{
    return count * 8 * (Model::Has(Model::Trait::kHostSizesRecords) ? 1 : typeSize);
}

void GetSortMaxMinTmpSize(const ge::Shape& shape, TensorDataType values, TensorDataType indices, bool isReuseSource,
                          const SortConfig& config, uint32_t& most, uint32_t& least, Model::Site site)
{
    using Type = TensorDataType;
    const auto sizeOf = [](Type type) {
        return type == Type::DT_INT8 || type == Type::DT_UINT8                                ? 1
               : type == Type::DT_INT64 || type == Type::DT_UINT64                            ? 8
               : type == Type::DT_FLOAT || type == Type::DT_INT32 || type == Type::DT_UINT32 ? 4
                                                                                              : 2;
    };
    if (!Model::Has(Model::Trait::kRegisters)) {
        Model::Object({"GetSortMaxMinTmpSize", site}, Model::Rule::kUnsupported, {"on ", Model::kArch, " it sets neither size; use GetSortTmpSize"});
    }
    const bool makesIndices = config.hasDstIndex && !config.hasSrcIndex;
    const int copies = isReuseSource ? 0 : sizeOf(values) + (config.hasSrcIndex ? sizeOf(indices) : 0);
    const int perElement = sizeOf(values) == 1 ? (makesIndices ? 5 : 7) : 7 + copies + (makesIndices ? 4 : 0);
    const int64_t count = shape.GetShapeSize();
    most = least = config.type == SortType::MERGE_SORT ? 8 * count : Model::RoundUp(count, 32) * perElement + 512;
}

}  // namespace AscendC
