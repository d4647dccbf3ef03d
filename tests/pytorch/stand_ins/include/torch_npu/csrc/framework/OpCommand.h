// A queue of one launch, which waits for `Drain`.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

static std::function<int()> queued;

extern "C" void Drain() { queued(), queued = nullptr; }

namespace at_npu::native {
struct OpCommand {
    static void RunOpApi(const std::string& name, std::function<int()> launch)
    {
        if (queued) {
            throw std::runtime_error("no room for " + name);
        }
        queued = launch;
    }
};
}  // namespace at_npu::native
