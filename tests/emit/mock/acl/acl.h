#pragma once

#include <algorithm>
#include <cstring>

#include "device.h"

using aclError = int;
using aclrtStream = void*;
enum { ACL_SUCCESS, ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST };

inline aclError aclInit(const char*) { return 0; }
inline aclError aclFinalize() { return 0; }
inline aclError aclrtSetDevice(int) { return 0; }
inline aclError aclrtResetDevice(int) { return 0; }
inline aclError aclrtCreateStream(aclrtStream*) { return 0; }
inline aclError aclrtDestroyStream(aclrtStream) { return 0; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return mock::trapped; }

inline aclError aclrtMalloc(void** address, size_t bytes, int)
{
    *address = std::malloc(bytes);
    mock::allocations[static_cast<uint8_t*>(*address)].resize(bytes);
    return 0;
}

inline aclError aclrtFree(void* address)
{
    mock::allocations.erase(static_cast<uint8_t*>(address));
    std::free(address);
    return 0;
}

inline aclError aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, int direction)
{
    if (direction == ACL_MEMCPY_DEVICE_TO_HOST) {
        const auto& stored = mock::allocations.at(static_cast<const uint8_t*>(from));
        mock::Check(std::count(stored.begin(), stored.end(), false) == 0, "all of a result is stored");
    }
    std::memcpy(to, from, bytes);
    return 0;
}
