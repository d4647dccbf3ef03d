// The arithmetic of the softmax family: in float, whatever the operands' type.
#include <cmath>
#include <cstring>

#include "lib/softmax_rules.h"
#include "model/recording.h"

namespace AscendC::Model {
namespace {

using Floats = std::vector<float>;

constexpr float kLog10OfE = 0.4342944819f;
constexpr float kLogSoftMaxInputLimit = 2147483647.0f;

int64_t Place(const SoftMaxShapeInfo& shape, bool isNz, int64_t row, int64_t column)
{
    return isNz ? (column / kNzWidth * shape.srcM + row) * kNzWidth + column % kNzWidth : row * shape.srcK + column;
}

// The library passes no config to Exp and Div.
float Underflowed(float value) { return Has(Trait::kFlushesSubnormals) ? Flushed(kF32, value) : value; }

// Repeats are added lane by lane, and then the lanes in pairs.
float SumOf(const Floats& row)
{
    float lanes[kFloatLanes] = {};
    for (size_t i = 0; i < row.size(); ++i) {
        lanes[i % kFloatLanes] += row[i];
    }
    for (int count = kFloatLanes / 2; count > 0; count /= 2) {
        for (int i = 0; i < count; ++i) {
            lanes[i] = lanes[2 * i] + lanes[2 * i + 1];
        }
    }
    return lanes[0];
}

class Computation {
public:
    Computation(const SoftmaxCall& softmax, const CheckedSoftmax& checked)
        : softmax_(softmax), checked_(checked), shape_(checked.shape), instruction_(BeginLibraryCall(softmax.call)),
          padding_{"the padding of", softmax.call}, flaws_(shape_.oriSrcM), sum_(shape_.srcM), max_(sum_), tileMax_(sum_),
          expMax_(sum_) {}

    void Run()
    {
        const bool isUpdate = softmax_.kind == SoftmaxCall::kFlashUpdate;
        ReadSource();
        if (isUpdate) {
            sum_ = ReadStatistic("inSum", *softmax_.inSum);
            max_ = ReadStatistic("inMax", *softmax_.inMax);
        }
        for (int64_t row = 0; row < shape_.oriSrcM && !skipsArithmetic; ++row) {
            ComputeRow(row, isUpdate);
        }
        instruction_.UseAsScratch(checked_.scratch, checked_.scratch.Bytes());
        if (softmax_.reusesSource) {
            GiveUpSource(instruction_, checked_.src, checked_.dst);
        }
        WriteResult();
        WriteStatistic("sum", softmax_.sum, sum_);
        WriteStatistic("max", softmax_.max, max_);
        if (isUpdate) {
            WriteStatistic("expMax", softmax_.expMax, expMax_);
            WriteStatistic("outReduceMax", softmax_.tileMax, tileMax_);
        }
        // Max, subtract, exp and sum; divide; log and scale; two casts.
        const int passes = 4 + !softmax_.expMax + 2 * (softmax_.kind == SoftmaxCall::kLog) + 2 * (softmax_.src->type == kF16);
        instruction_.CountVectorWork(passes * shape_.srcM * CeilDiv(shape_.srcK, kFloatLanes));
    }

private:
    int64_t At(int64_t row, int64_t column) const { return Place(shape_, softmax_.isNz, row, column); }
    int64_t LanesOf(DType type) const { return checked_.isCompact ? 1 : kBlock * 8 / BitsOf(type); }

    void ReadSource()
    {
        const Data source = instruction_.Read("src", *softmax_.src, {{0, checked_.src.bytes}});
        values_ = source.Floats();
        for (int64_t row = 0; row < shape_.oriSrcM && !source.IsDefined(); ++row) {
            for (int64_t column = 0; column < shape_.oriSrcK; ++column) {
                if (!source.IsDefined(At(row, column))) {
                    flaws_[row] = source.origin;
                }
            }
        }
    }

    Floats ReadStatistic(const char* role, const Local& tensor)
    {
        const int64_t lanes = LanesOf(tensor.type), size = BitsOf(tensor.type) / 8;
        const Data data = instruction_.Read(role, tensor, {{0, shape_.srcM * lanes * size}});
        const Floats all = data.Floats();
        Floats firsts(shape_.srcM);
        for (int64_t row = 0; row < shape_.oriSrcM; ++row) {
            firsts[row] = all[row * lanes];
            for (int64_t i = row * lanes; i < (row + 1) * lanes; ++i) {
                if (!data.IsDefined(i)) {
                    flaws_[row] = data.origin;
                } else if (std::memcmp(&all[i], &firsts[row], sizeof(float)) != 0 && data.IsDefined(row * lanes)) {
                    Fail(softmax_.call, Rule::kArgument, {"row ", row, " of ", role, " is not one value repeated over its block"});
                }
            }
        }
        return firsts;
    }

    void ComputeRow(int64_t row, bool isUpdate)
    {
        const bool isLog = softmax_.kind == SoftmaxCall::kLog;
        Floats terms(shape_.oriSrcK);
        float largest = -INFINITY;
        for (size_t column = 0; column < terms.size(); ++column) {
            terms[column] = values_[At(row, column)];
            largest = Larger(largest, terms[column]);
            if (isLog && std::fabs(terms[column]) > kLogSoftMaxInputLimit && !flaws_[row].what) {
                flaws_[row] = {"an input beyond 2^31 of", softmax_.call};
            }
        }
        tileMax_[row] = largest;
        if (isUpdate) {
            largest = Larger(largest, max_[row]);
            expMax_[row] = Underflowed(std::exp(max_[row] - largest));
        }
        for (float& term : terms) {
            term = Underflowed(std::exp(term - largest));
        }
        max_[row] = largest;
        sum_[row] = expMax_[row] * sum_[row] + SumOf(terms);
        for (size_t column = 0; column < terms.size(); ++column) {
            const float share = softmax_.expMax ? terms[column] : Underflowed(terms[column] / sum_[row]);
            values_[At(row, column)] = isLog ? std::log(share) * kLog10OfE : share;
        }
    }

    Data Narrowed(DType type, const Floats& values) const
    {
        return Rounded(softmax_.call, type, values, {}, Has(Trait::kSoftmaxRoundsAway) ? RoundMode::CAST_ROUND : RoundMode::CAST_RINT);
    }

    // Why a whole row is undefined, if it is.
    const Origin* FlawOf(int64_t row) const
    {
        return row >= shape_.oriSrcM ? &padding_ : flaws_[row].what ? &flaws_[row] : nullptr;
    }

    void WriteResult()
    {
        Data result = Narrowed(softmax_.dst->type, values_);
        const Origin* blame = &padding_;
        for (int64_t row = 0; row < shape_.srcM; ++row) {
            const Origin* flaw = FlawOf(row);
            blame = flaw && blame == &padding_ ? flaw : blame;
            for (int64_t column = flaw ? 0 : shape_.oriSrcK; column < shape_.srcK; ++column) {
                result.Spoil(At(row, column), padding_);
            }
        }
        result.origin = *blame;
        instruction_.Write("dst", *softmax_.dst, {{0, checked_.dst.bytes}}, result);
    }

    void WriteStatistic(const char* role, const Local* tensor, const Floats& values)
    {
        if (!tensor) {
            return;
        }
        const int64_t lanes = LanesOf(tensor->type);
        Floats copies;
        for (float value : values) {
            copies.insert(copies.end(), lanes, value);
        }
        Data data = Narrowed(tensor->type, copies);
        for (size_t i = 0; i < copies.size(); ++i) {
            if (const Origin* flaw = FlawOf(i / lanes)) {
                data.Spoil(i, *flaw);
            }
        }
        instruction_.Write(role, *tensor, {{0, static_cast<int64_t>(data.bytes.size())}}, data);
    }

    const SoftmaxCall& softmax_;
    const CheckedSoftmax& checked_;
    const SoftMaxShapeInfo shape_;
    Instruction instruction_;
    const Origin padding_;
    std::vector<Origin> flaws_;
    Floats values_, sum_, max_, tileMax_, expMax_;
};

}  // namespace

void RunSoftmax(const SoftmaxCall& softmax)
{
    if (CoreType() != AIC) {
        const CheckedSoftmax checked = CheckSoftmax(softmax);
        Computation(softmax, checked).Run();
    }
}

bool AdjustRows(const Call& call, const Local& result, const Local& max, uint32_t from, const void* to,
                const SoftMaxShapeInfo& shape, bool isNz, bool isCompact)
{
    if (CoreType() == AIC) {
        return false;
    }
    Require(call, Trait::kFullSoftmax);
    RequireType(call, result.type, kFloats);
    RequireType(call, max.type, kFloats);
    RequireSoftmaxShape(call, shape, result.type, isNz);
    if (isNz && isCompact) {
        Fail(call, Rule::kUnsupported, {"stepSizeMode is for ND data only"});
    }
    const int64_t size = BitsOf(result.type) / 8, maxSize = BitsOf(max.type) / 8;
    Instruction instruction = BeginLibraryCall(call);
    const Data maxima = instruction.Read("max", max, Strided(shape.srcM, maxSize, isCompact ? maxSize : kBlock));
    const Runs whole{{0, shape.srcM * size * shape.srcK}};
    Data rows = instruction.Read("the result", result, whole);
    Data filling(result.type, 1);
    std::memcpy(filling.bytes.data(), to, size);

    int64_t matches = 0;
    for (int64_t row = 0; row < shape.srcM; ++row) {
        const bool isKnown = maxima.IsDefined(row);
        if (isKnown && std::memcmp(&maxima.bytes[row * maxSize], &from, maxSize) != 0) {
            continue;
        }
        matches += isKnown;
        for (int64_t column = 0; column < shape.srcK; ++column) {
            const int64_t at = Place(shape, isNz, row, column);
            isKnown ? rows.Take(at, filling, 0) : rows.Spoil(at, maxima.origin);
        }
    }
    instruction.Write("the result", result, whole, rows);
    instruction.CountVectorWork(CeilDiv(shape.srcM, kRowGroup) + matches * CeilDiv(shape.srcK * size, kRepeatBytes));
    return matches > 0;
}

}  // namespace AscendC::Model
