// What host tiling code may ask about the chip.
#pragma once

#include <cstdint>

namespace fe {
class PlatFormInfos;
}

enum class NpuArch : uint32_t {
    DAV_2002 = 2002, DAV_2201 = 2201, DAV_3002 = 3002, DAV_3003 = 3003, DAV_3113 = 3113, DAV_3510 = 3510, DAV_5102 = 5102,
};

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, UB = 5 };
enum class SocVersion { ASCEND910B = 1, ASCEND310P, ASCEND310B, ASCEND950, ASCEND910_95 = ASCEND950, MC62, KIRINX90, KIRIN9030 };

class PlatformAscendC {
public:
    explicit PlatformAscendC(fe::PlatFormInfos*) {}

    uint32_t GetCoreNum() const { return GetCoreNumAiv(); }
    uint32_t GetCoreNumAiv() const;
    uint32_t GetCoreNumAic() const;
    uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cubeCores, uint32_t vectorCores) const;
    void GetCoreMemSize(const CoreMemType& memory, uint64_t& bytes) const;
    uint32_t GetLibApiWorkSpaceSize() const;
    SocVersion GetSocVersion() const;
    NpuArch GetCurNpuArch() const;
};

struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance(const char* socName = nullptr);
};

}  // namespace platform_ascendc
