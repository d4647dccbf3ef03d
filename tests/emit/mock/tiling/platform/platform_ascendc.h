#pragma once

#include "device.h"

namespace platform_ascendc {

enum class CoreMemType { UB };

class PlatformAscendC {
public:
    explicit PlatformAscendC(void*) {}
    uint32_t GetCoreNumAiv() const { return mock::Cores(); }
    void GetCoreMemSize(CoreMemType, uint64_t& bytes) const { bytes = mock::UbBytes(); }
};

struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance()
    {
        static PlatformAscendC platform(nullptr);
        return &platform;
    }
};

}  // namespace platform_ascendc
