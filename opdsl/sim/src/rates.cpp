// docs/timeline.md says where each figure comes from.
#include "model/rates.h"

#include <algorithm>
#include <string_view>

namespace AscendC::Model {
namespace {

// A line for each group of fields.
constexpr Rates kRates[] = {
    {2201, 1.85, 1300, 40, 400,
     1410, 5600, 150 << 20, 1.8, 512, 256, 240, 120, 90, 64, 128, 21, 5.6, 3,
     12, 11, 24, 16, 32, 5, 7,
     10, 2, 22, 128},
    {3510, 1.65, 1300, 10, 400,
     1620, 4700, 100 << 20, 1.8, 64, 128, 330, 150, 90, 64, 128, 39, 5.2, 1.5,
     12, 10, 34, 8, 16, 32, 1,
     9, 8, 39, 256},
};

constexpr double kPathBytes = 128, kL0aBytes = 256, kTableBytes = 32, kSumBytes = 256;  // in a cycle
constexpr int64_t kBankBlocks = 2048, kSampledRepeats = 16;
constexpr double kReadWriteClash = 0.8;

// About how many vector calls the vendor's source makes for each of these.
constexpr std::pair<std::string_view, int> kLibraryCalls[] = {
    {"Sigmoid", 6}, {"Log", 2},   {"Tanh", 10}, {"Sinh", 8},  {"Cosh", 8},  {"Erf", 28},  {"Sin", 30},
    {"Cos", 30},    {"Tan", 50},  {"Asin", 45}, {"Acos", 45}, {"Atan", 70}, {"Power", 45}, {"Fmod", 8},
    {"Gelu", 11},   {"FasterGelu", 5}, {"Swish", 5}, {"Silu", 5}, {"GeGLU", 9}, {"SwiGLU", 6}, {"AscendDequant", 2},
};

bool StartsWith(std::string_view name, std::string_view start) { return name.substr(0, start.size()) == start; }

double CyclesARepeat(const Rates& rates, std::string_view name, int bits)
{
    const double lanes = kRepeatBytes * 8 / Std::max(bits, 8);
    if (name == "Exp" || name == "Ln" || name == "Sqrt" || name == "Div") {
        return lanes / rates.slowLanes;
    }
    if (name == "Gather") {
        return lanes / rates.gatherLanes;
    }
    if (name == "Sort32" || name == "MrgSort" || name == "Sort") {
        return name == "Sort" ? 8 : 16;  // two records in a cycle; half of Sort's passes only copy
    }
    const bool isByBlock = StartsWith(name, "BlockReduce") || name == "ReduceDataBlock";
    if (isByBlock ? bits == 16 : StartsWith(name, "WholeReduce") || (StartsWith(name, "Reduce") && name != "ReducePairElem")) {
        return rates.rowReductionCycles;
    }
    if (name.find("oft") != name.npos) {  // the softmaxes, a third of whose passes are slow
        return 2;
    }
    return name == "Gatherb" ? 3 : name == "MulAddDst" || name == "GatherMask" ? 2 : 1;
}

// In a cycle, a group of banks gives one block and takes one, and a bank does not do both.
double BankCycles(const Rates& rates, const Work& work)
{
    const int64_t sampled = Std::min(work.repeats, kSampledRepeats);
    double total = 0;
    for (int64_t repeat = 1; repeat <= sampled; ++repeat) {
        int uses[2][16] = {}, most = 1;
        uint64_t banks[2] = {};
        for (const BankUse& operand : work.banks) {
            const int64_t first = operand.first + (repeat - operand.isWritten) * operand.repeatStride;  // writes trail by a repeat
            for (int64_t i = 0; i < (operand.blockStride == 0 ? 1 : operand.blocks); ++i) {
                const uint64_t block = first + i * operand.blockStride, group = block % rates.bankGroups;
                most = Std::max(most, ++uses[operand.isWritten][group]);
                banks[operand.isWritten] |= 1ULL << (block / kBankBlocks % 4 * 16 + group);
            }
        }
        total += most + (most == 1 && rates.bankGroups == 16 && (banks[0] & banks[1]) ? kReadWriteClash : 0);
    }
    return sampled > 0 ? total / sampled : 1;
}

double VectorCycles(const Rates& rates, std::string_view name, const Work& work)
{
    const auto* library = std::find_if(std::begin(kLibraryCalls), std::end(kLibraryCalls), [&](const auto& each) { return StartsWith(name, each.first); });
    if (library != std::end(kLibraryCalls)) {
        return library->second * (rates.vectorCycles + 1.5 * work.repeats);
    }
    const double computing = CyclesARepeat(rates, name, work.bits), fetching = BankCycles(rates, work);
    return rates.vectorCycles + work.repeats * (name == "Div" && rates.bankGroups == 16 ? computing * fetching : Std::max(computing, fetching));
}

}  // namespace

const Rates* RatesOfChip()
{
    const auto* found = std::find_if(std::begin(kRates), std::end(kRates), [](const Rates& each) { return each.arch == kArch; });
    return found == std::end(kRates) ? nullptr : found;
}

double CyclesOf(const Call& call, pipe_t pipe, const Work& work)
{
    const Rates& rates = *RatesOfChip();
    const auto& written = work.written;
    const double tables = (written[kBiasTable] + written[kFixpipeBuffer] + written[kScalesOfA] + written[kScalesOfB]) / kTableBytes;
    const double local = (written[kUb] + written[kL1]) / kPathBytes;
    switch (pipe) {
        case PIPE_V: return work.repeats > 0 ? VectorCycles(rates, call.name, work) : 0;
        case PIPE_M: return work.productCycles;
        case PIPE_MTE1: return rates.loadCycles + written[kL0a] / kL0aBytes + written[kL0b] / rates.l0bBytes + tables + local;
        case PIPE_FIX: return rates.loadCycles + Std::max(work.read[kL0c] / kSumBytes, local) + tables;
        default: return Std::max(rates.copyCycles, local);
    }
}

double ProductCycles(DType input, int64_t m, int64_t n, int64_t k, bool isHf32)
{
    const Rates& rates = *RatesOfChip();
    const int64_t fractals = CeilDiv(m, 16) * CeilDiv(n, 16) * CeilDiv(k * BitsOf(input), kBlock * 8);
    return rates.productCycles + fractals * (input == kF32 && !isHf32 ? rates.floatCycles : 1);
}

}  // namespace AscendC::Model
