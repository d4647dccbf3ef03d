// Device allocations, and the host's calls on them.
#include <cstdlib>

#include "acl/acl.h"
#include "model/either_mode.h"
#include "model/global_memory.h"

namespace AscendC::Model {
namespace {

std::list<Allocation> allocations;

// The host may touch device memory only inside one allocation, and its own never.
bool IsOn(bool device, const void* pointer, size_t bytes)
{
    const Allocation* allocation = Holding(pointer);
    if (!device || !allocation) {
        return !device && !allocation && pointer;
    }
    return static_cast<const uint8_t*>(pointer) + bytes <= allocation->memory + allocation->size;
}

// Of bytes that the host has written, or copied from `source`.
void NoteWritten(void* pointer, int64_t bytes, const void* source = nullptr)
{
    Allocation* to = Holding(pointer);
    if (!to) {
        return;
    }
    const Allocation* from = Holding(source);
    const Run run{static_cast<uint8_t*>(pointer) - to->memory, bytes};
    const int64_t origin = from ? static_cast<const uint8_t*>(source) - from->memory : 0;
    if (from && !from->IsDefined({origin, bytes})) {
        to->SetDefined({run.offset, 0}, false);
        std::memmove(&to->undefined[run.offset], &from->undefined[origin], bytes);
    } else if (bytes == to->size) {
        to->undefined = Bytes();
    } else {
        to->SetDefined(run, true);
    }
}

}  // namespace

std::list<Allocation>& Allocations() { return allocations; }

Allocation* Holding(const void* pointer)
{
    for (Allocation& each : allocations) {
        if (reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(each.memory) < uintptr_t(each.size + kSlack)) {
            return &each;
        }
    }
    return nullptr;
}

bool Allocation::IsDefined(const Run& run) const
{
    return undefined.empty() ? run.offset + run.bytes <= size : IsAllZero(&undefined[run.offset], run.bytes);
}

void Allocation::SetDefined(const Run& run, bool isDefined)
{
    if (undefined.empty() && !(isDefined && IsDefined(run))) {
        undefined.resize(size);
        undefined.resize(size + kSlack, 0xFF);
    }
    if (!undefined.empty()) {
        std::memset(&undefined[run.offset], isDefined ? 0 : 0xFF, run.bytes);
    }
}

GlobalImage SaveGlobalMemory()
{
    GlobalImage image;
    for (const Allocation& each : allocations) {
        image.emplace_back(Bytes(each.memory, each.memory + each.size), each.undefined);
    }
    return image;
}

void RestoreGlobalMemory(const GlobalImage& image)
{
    auto saved = image.begin();
    for (Allocation& each : allocations) {
        std::memcpy(each.memory, saved->first.data(), each.size);
        each.undefined = saved++->second;
    }
}

}  // namespace AscendC::Model

using namespace AscendC::Model;

aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy)
{
    if (!memory || bytes == 0) {
        return ACL_ERROR_INVALID_PARAM;
    }
    if (!(*memory = std::calloc(bytes + kSlack, 1))) {
        return ACL_ERROR_BAD_ALLOC;
    }
    allocations.push_back({static_cast<uint8_t*>(*memory), static_cast<int64_t>(bytes), Bytes(bytes + kSlack, 0xFF)});
    return ACL_SUCCESS;
}

aclError aclrtFree(void* memory)
{
    const Allocation* allocation = Holding(memory);
    if (!allocation || allocation->memory != memory) {
        return ACL_ERROR_INVALID_PARAM;
    }
    allocations.remove_if([&](const Allocation& each) { return &each == allocation; });
    std::free(memory);
    return ACL_SUCCESS;
}

aclError aclrtMallocHost(void** memory, size_t bytes)
{
    return (*memory = std::calloc(bytes, 1)) ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}

aclError aclrtFreeHost(void* memory)
{
    std::free(memory);
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind)
{
    const bool toDevice = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    const bool fromDevice = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    if (bytes > room || !IsOn(toDevice, dst, bytes) || !IsOn(fromDevice, src, bytes)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    std::memmove(dst, src, bytes);
    NoteWritten(dst, bytes, src);
    return ACL_SUCCESS;
}

aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t bytes)
{
    if (bytes > room || !IsOn(Holding(memory) != nullptr, memory, bytes)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    std::memset(memory, value, bytes);
    NoteWritten(memory, bytes);
    return ACL_SUCCESS;
}

float aclFloat16ToFloat(aclFloat16 code) { return Decode(kF16, code); }
aclFloat16 aclFloatToFloat16(float value) { return Encode(kF16, value); }
