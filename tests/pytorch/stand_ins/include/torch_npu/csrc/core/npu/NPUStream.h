// The current stream is 77, for a caller who does not wait for the queue.
#pragma once

using aclrtStream = void*;

namespace c10_npu {
struct NPUStream {
    aclrtStream stream(bool waits) const { return reinterpret_cast<void*>(waits ? 0 : 77); }
};
inline NPUStream getCurrentNPUStream() { return {}; }
}  // namespace c10_npu
