#include "model/chip.h"

#include <cstdlib>

#include "tiling/platform/platform_ascendc.h"

namespace AscendC::Model {
namespace {

constexpr int64_t kMiB = kKiB * kKiB;

constexpr uint32_t kOfRegisters = kFlushesSubnormals | kFusesProducts | kShortGatherIndices;

// The core counts of the last three are not published.
constexpr Chip kChips[] = {
    {2002, 8, 8, 256 * kKiB, 248 * kKiB, 1024 * kKiB, 256 * kKiB, 2 * kMiB, 8, kAlwaysSaturates},
    {2201, 48, 24, 192 * kKiB - 256, 184 * kKiB, 512 * kKiB, 128 * kKiB, 16 * kMiB, 8, kOrderedNotEqual | kRoundingDropsSign},
    {3002, 1, 1, 248 * kKiB, 184 * kKiB, 1024 * kKiB, 128 * kKiB, 2 * kMiB, 8, kShortGatherIndices},
    {3510, 64, 32, 248 * kKiB, 248 * kKiB, 512 * kKiB, 256 * kKiB, 16 * kMiB, 8, kOfRegisters},
    {3003, 1, 1, 118 * kKiB, 118 * kKiB, 1024 * kKiB, 128 * kKiB, 0, 4, 0},
    {3113, 1, 1, 118 * kKiB, 118 * kKiB, 512 * kKiB, 64 * kKiB, 0, 4, 0},
    {5102, 8, 8, 248 * kKiB, 248 * kKiB, 1024 * kKiB, 256 * kKiB, 2 * kMiB, 8, kOfRegisters},
};

Chip Configured()
{
    Chip chip{};
    for (const Chip& each : kChips) {
        chip = each.arch == kArch ? each : chip;
    }
    if (const char* cores = std::getenv("OPDSL_MODEL_CORES")) {
        const int ratio = chip.vectorCores / chip.cubeCores;
        chip.vectorCores = std::atoi(cores);
        chip.cubeCores = (chip.vectorCores + ratio - 1) / ratio;
    }
    if (const char* bytes = std::getenv("OPDSL_MODEL_UB_BYTES")) {
        chip.ubBytes = std::atoll(bytes);
        chip.ubBudget = chip.ubBytes < chip.ubBudget ? chip.ubBytes : chip.ubBudget;
    }
    return chip;
}

}  // namespace

bool Chip::Is(std::initializer_list<int> archs) const
{
    for (int each : archs) {
        if (each == arch) {
            return true;
        }
    }
    return false;
}

const Chip& ThisChip()
{
    static const Chip chip = Configured();
    return chip;
}

void RefuseOn(const Call& call, std::initializer_list<int> archs)
{
    if (ThisChip().Is(archs)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, " does not have it"});
    }
}

void RequireArch(const Call& call, std::initializer_list<int> archs)
{
    if (!ThisChip().Is(archs)) {
        RefuseOn(call, {kArch});
    }
}

void RequireType(const Call& call, DType type, Types everywhere, Types wide)
{
    if (!(SetOf(type) & (everywhere | (ThisChip().HasWideTypes() ? wide : 0)))) {
        Fail(call, Rule::kUnsupported, {"it does not take ", NameOf(type), " on ", kArch});
    }
}

}  // namespace AscendC::Model

namespace platform_ascendc {

using AscendC::Model::ThisChip;

uint32_t PlatformAscendC::GetCoreNumAiv() const { return ThisChip().vectorCores; }
uint32_t PlatformAscendC::GetCoreNumAic() const { return ThisChip().cubeCores; }
uint32_t PlatformAscendC::GetLibApiWorkSpaceSize() const { return ThisChip().systemWorkspace; }

uint32_t PlatformAscendC::CalcTschBlockDim(uint32_t slices, uint32_t cubeCores, uint32_t vectorCores) const
{
    const uint32_t ratio = cubeCores == 0 || vectorCores < cubeCores ? 1 : vectorCores / cubeCores;
    return (slices + ratio - 1) / ratio;
}

void PlatformAscendC::GetCoreMemSize(const CoreMemType& memory, uint64_t& bytes) const
{
    switch (memory) {
        case CoreMemType::UB: bytes = ThisChip().ubBytes; break;
        case CoreMemType::L1: bytes = ThisChip().l1Bytes; break;
        case CoreMemType::L0_C: bytes = ThisChip().l0cBytes; break;
        default: bytes = 64 * AscendC::Model::kKiB;
    }
}

SocVersion PlatformAscendC::GetSocVersion() const
{
    switch (ThisChip().arch) {
        case 2002: return SocVersion::ASCEND310P;
        case 3002: return SocVersion::ASCEND310B;
        case 3510: return SocVersion::ASCEND950;
        case 3003: return SocVersion::KIRINX90;
        case 3113: return SocVersion::KIRIN9030;
        case 5102: return SocVersion::MC62;
        default: return SocVersion::ASCEND910B;
    }
}

PlatformAscendC* PlatformAscendCManager::GetInstance(const char*)
{
    static PlatformAscendC platform(nullptr);
    return &platform;
}

}  // namespace platform_ascendc
