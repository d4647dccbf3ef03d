// Queues a launch on the current stream of the current NPU, behind what PyTorch has queued there.
#include <cstdint>
#include <exception>
#include <string>
#include <vector>

#include "torch_npu/csrc/core/npu/NPUStream.h"
#include "torch_npu/csrc/framework/OpCommand.h"

using Launch = void (*)(int64_t key, void* stream, const int64_t* tiling, const int64_t* addresses);

// Returns why it cannot, or else null. Another thread may make the launch later, so that gets copies.
extern "C" __attribute__((visibility("default"))) const char* opdsl_submit(
    const char* name, Launch launch, int64_t key, const int64_t* tiling, int64_t words, const int64_t* addresses, int64_t count)
{
    static thread_local std::string failure;
    try {
        // With `false` this does not wait for torch_npu's own queue, which the launch joins.
        const aclrtStream stream = c10_npu::getCurrentNPUStream().stream(false);
        const std::vector<int64_t> ownTiling(tiling, tiling + words), ownAddresses(addresses, addresses + count);
        at_npu::native::OpCommand::RunOpApi(name, [=]() -> int {
            launch(key, stream, ownTiling.data(), ownAddresses.data());
            return 0;
        });
        return nullptr;
    } catch (const std::exception& error) {
        return (failure = error.what()).c_str();
    }
}
