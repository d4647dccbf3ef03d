// Compare writes a bit for each lane, lowest first, and Select reads them.
#include "model/lanes.h"
#include "model/vector.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

constexpr Types kWideTypes = SetOf(kBf16, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64);

template <typename Value>
Bytes Outcomes(CMPMODE mode, const std::vector<Value>& a, const std::vector<Value>& b)
{
    // For each mode, a bit for each of: unordered, less, equal, greater.
    const int truth[] = {0b0010, 0b1000, 0b0100, 0b0110, 0b1100, Has(Trait::kOrderedNotEqual) ? 0b1010 : 0b1011};
    Bytes outcomes(a.size());
    for (size_t i = 0; i < a.size(); ++i) {
        outcomes[i] = truth[static_cast<int>(mode)] >> ((a[i] < b[i]) + 2 * (a[i] == b[i]) + 3 * (a[i] > b[i])) & 1;
    }
    return outcomes;
}

std::vector<int64_t> Ordered(const Data& data)
{
    std::vector<int64_t> values = data.Integers();
    for (int64_t& value : values) {
        value ^= data.type == kU64 ? INT64_MIN : 0;
    }
    return values;
}

}  // namespace

void CompareLanes(const Call& call, CMPMODE mode, const Extent& given, const Local* dst, const Operand& src0,
                  const Operand& src1)
{
    const DType type = src0.view.type;
    RequireType(call, type, kFloats | (Has(Trait::kComparesInt32) && mode == CMPMODE::EQ ? SetOf(kI32) : 0), kWideTypes);
    RequireType(call, src1.view.type, SetOf(type));
    Extent extent = given;
    if (extent.isCount && extent.mask.count * BitsOf(type) % (kRepeatBytes * 8) != 0) {
        Fail(call, Rule::kCompare, {extent.mask.count, " elements of ", NameOf(type), " are not a multiple of 256 bytes"});
    }
    if (!extent.isCount && dst && Has(Trait::kCompareIgnoresMask) && !ThisCore().modes.countsElements) {
        extent = {kRepeatBytes * 8 / BitsOf(type), extent.repeats, true};
    }
    const Lanes lanes(call, extent, BitsOf(type));
    Instruction compare(call, PIPE_V);
    compare.CountVectorWork(lanes.repeats);
    const Data a = lanes.Read(compare, "src0", src0), b = lanes.Read(compare, "src1", src1);
    const Bytes outcomes = IsFloat(type) ? Outcomes(mode, a.Floats(), b.Floats()) : Outcomes(mode, Ordered(a), Ordered(b));

    const int64_t bytes = lanes.repeats * lanes.width / 8;
    const Origin masked{"lanes that are masked off in", call};
    Data bits = Data::Undefined(bytes, !a.IsDefined() ? a.origin : !b.IsDefined() ? b.origin : masked);
    int64_t next = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t lane, int64_t length) {
        for (int64_t bit = repeat * lanes.width + lane; length-- > 0; ++bit, ++next) {
            bits.bytes[bit / 8] |= outcomes[next] << bit % 8;
            bits.undefined[bit / 8] ^= (a.IsDefined(next) && b.IsDefined(next)) << bit % 8;
        }
    });
    if (!dst) {
        compare.core.compareMask = bits;
        return;
    }
    RequireType(call, dst->type, SetOf(kI8, kU8, kU16, kU32, kU64));
    for (const Operand* src : {&src0, &src1}) {
        if (!src->IsScalar() && src->view.address != dst->address) {
            for (const Run& run : lanes.RunsOf(*src)) {
                RequireApart(call, "dst", *dst, bytes, "a source", src->view.As(kU8).From(run.offset), run.bytes);
            }
        }
    }
    compare.Write("dst", *dst, {{0, bytes}}, bits);
}

void StoreCompareMask(const Call& call, const Local& dst)
{
    Instruction store(call, PIPE_V);
    const Data& mask = store.core.compareMask;
    if (mask.bytes.empty()) {
        Fail(call, Rule::kUndefined, {"no Compare has set the mask register"});
    }
    store.Write("dst", dst, {{0, mask.Count()}}, mask);
}

void SelectLanes(const Call& call, SELMODE mode, const Extent& extent, const Operand& dst, const Local& bits,
                 const Operand& src0, const Operand& src1)
{
    const DType type = dst.view.type;
    RequireType(call, type, kFloats, kWideTypes);
    RequireType(call, bits.type, SetOf(kU8, kU16, kU32, kU64));
    if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) != (src0.IsScalar() || src1.IsScalar())) {
        Fail(call, Rule::kArgument, {"VSEL_TENSOR_SCALAR_MODE goes with a scalar, and the other modes with a tensor"});
    }
    const Lanes lanes(call, extent, BitsOf(type));
    lanes.CheckOverlap(dst, "src0", src0);
    lanes.CheckOverlap(dst, "src1", src1);
    const int64_t advance = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : lanes.width;
    int64_t reach = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t lane, int64_t length) { reach = Std::max(reach, repeat * advance + lane + length); });
    for (const Run& run : lanes.RunsOf(dst)) {
        RequireApart(call, "dst", dst.view.As(kU8).From(run.offset), run.bytes, "selMask", bits, CeilDiv(reach, 8));
    }

    Instruction select(call, PIPE_V);
    select.CountVectorWork(lanes.repeats);
    const Data choice = select.Read("selMask", bits, {{0, CeilDiv(reach, 8)}});
    const Data sources[] = {lanes.Read(select, "src1", src1), lanes.Read(select, "src0", src0)};
    if (IsSkipped(type)) {
        return lanes.Write(select, dst, sources[0]);
    }
    Data result(type, lanes.Count());
    int64_t next = 0;
    lanes.ForEachSpan([&](int64_t repeat, int64_t lane, int64_t length) {
        for (int64_t bit = repeat * advance + lane; length-- > 0; ++bit, ++next) {
            result.Take(next, sources[choice.bytes[bit / 8] >> bit % 8 & 1], next);
            if (!choice.IsDefined() && choice.undefined[bit / 8] >> bit % 8 & 1) {
                result.Spoil(next, choice.origin);
            }
        }
    });
    lanes.Write(select, dst, result);
}

}  // namespace AscendC::Model
