// What the driver puts in the place of `kernel<<<blocks, bytes, stream>>>`.
#pragma once

#include "model/breach.h"

enum KernelMetaType {
    KERNEL_TYPE_AIV_ONLY, KERNEL_TYPE_AIC_ONLY, KERNEL_TYPE_MIX_AIV_1_0, KERNEL_TYPE_MIX_AIC_1_0,
    KERNEL_TYPE_MIX_AIC_1_1, KERNEL_TYPE_MIX_AIC_1_2, KERNEL_TYPE_AICORE,
};

#define KERNEL_TASK_TYPE_DEFAULT(type) ::AscendC::Model::DeclareKernelType(type)

namespace AscendC::Model {

// The first core to run says which others there are, so this must be a kernel's first statement.
void DeclareKernelType(KernelMetaType type);
// For a kernel that uses the cube unit. Returns the declared type, if there is one.
KernelMetaType InferKernelType(KernelMetaType type);

void RunOnCores(const Call& call, int64_t blocks, void (*run)(const void*), const void* closure);

struct Grid {
    template <typename Extra = int>
    Grid(int64_t blocks, Extra = 0, void* = nullptr) : blocks(blocks) {}

    int64_t blocks;
};

template <typename Kernel>
auto Launch(Site site, Kernel kernel, Grid grid)
{
    return [=](auto... arguments) {
        const auto bound = [&] { kernel(arguments...); };
        const auto run = [](const void* closure) { (*static_cast<decltype(&bound)>(closure))(); };
        RunOnCores({"the launch", site}, grid.blocks, run, &bound);
    };
}

}  // namespace AscendC::Model
