// Many kernels in one program: `program NAME N MODE [saturates]` runs one on x.bin and y.bin, and writes z.bin.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "acl/acl.h"
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t kBytes = 32 * 1024;  // of each of the three tensors

struct Arguments {
    uint8_t *x, *y, *z;
    int n, mode;
    bool saturates;
};

struct Entry {
    Entry(const char* name, void (*kernel)(const Arguments&), int blocks)
        : name(name), kernel(kernel), blocks(blocks), next(first)
    {
        first = this;
    }

    const char* name;
    void (*kernel)(const Arguments&);
    int blocks;
    Entry* next;
    static inline Entry* first = nullptr;
};

#define KERNEL_ON(blocks, name)                                    \
    void Kernel_##name(const Arguments&);                          \
    Entry entry_##name(#name, Kernel_##name, blocks);              \
    __global__ __aicore__ void Kernel_##name(const Arguments& in)
#define KERNEL(name) KERNEL_ON(1, name)
#define MEETS KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0)

template <typename T = float>
GlobalTensor<T> Gm(uint8_t* address)
{
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

template <typename T = float>
LocalTensor<T> Ub(int slot)
{
    return LocalTensor<uint8_t>(TPosition::VECCALC, slot * kBytes, kBytes).ReinterpretCast<T>();
}

template <typename T = float>
LocalTensor<T> Loaded(int slot, uint8_t* address)
{
    DataCopy(Ub<uint8_t>(slot), Gm<uint8_t>(address), kBytes);
    PipeBarrier<PIPE_ALL>();
    return Ub<T>(slot);
}

template <HardEvent event>
void Order()
{
    SetFlag<event>(EVENT_ID0);
    WaitFlag<event>(EVENT_ID0);
}

inline uint8_t* Unwritten(size_t bytes)
{
    void* memory;
    aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    return static_cast<uint8_t*>(memory);
}

inline uint8_t* OnDevice(const char* file)
{
    static char data[kBytes];
    std::memset(data, 0, kBytes);
    if (std::FILE* in = std::fopen(file, "rb")) {
        std::fread(data, 1, kBytes, in);
        std::fclose(in);
    }
    uint8_t* memory = Unwritten(kBytes);
    aclrtMemcpy(memory, kBytes, data, kBytes, ACL_MEMCPY_HOST_TO_DEVICE);
    return memory;
}

int main(int argc, char* argv[])
{
    const Entry* entry = Entry::first;
    while (std::strcmp(entry->name, argv[1]) != 0) {
        entry = entry->next;
    }
    const Arguments in{OnDevice("x.bin"), OnDevice("y.bin"), OnDevice(""), std::atoi(argv[2]), std::atoi(argv[3]), argc > 4};
    if (entry->blocks == 0) {
        entry->kernel(in);  // host code, which has a launch of its own
    } else {
        const auto kernel = entry->kernel;
        kernel<<<entry->blocks, 0, nullptr>>>(in);
    }
    static char data[kBytes];
    aclrtMemcpy(data, kBytes, in.z, kBytes, ACL_MEMCPY_DEVICE_TO_HOST);
    std::FILE* out = std::fopen("z.bin", "wb");
    std::fwrite(data, 1, kBytes, out);
    return std::fclose(out);
}
