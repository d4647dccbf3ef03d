#include "lib/fill.h"

#include <cstring>

#include "lib/vector_library.h"

namespace AscendC::Model {

// The value is spread over the stack, and copied out from there.
void FillGlobal(const Call& call, const Global& tensor, int64_t count, const void* value)
{
    if (CoreType() == AIC) {
        return;
    }
    Require(call, Trait::kVectorLibrary);
    RequireType(call, tensor.type, kFloats | SetOf(kI16, kU16, kI32, kU32), SetOf(kBf16, kI8, kU8, kI64, kU64));
    if (!ThisCore().buffers.empty()) {
        Object(call, Rule::kProtocol, {"it must come before any InitBuffer"});
    }
    const Local stack = RequireScratch(call, nullptr, kBlock, {});
    const int64_t size = BitsOf(tensor.type) / 8, staged = Std::min(count * size, stack.Bytes());
    BeginLibraryCall(call).UseAsScratch(stack, staged);
    Data data(tensor.type, count);
    for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&data.bytes[i * size], value, size);
    }
    const TEventID id = FreeEvent(call, HardEvent::V_MTE3);
    Set(call, HardEvent::V_MTE3, id);
    Wait(call, HardEvent::V_MTE3, id);
    Instruction store(call, PIPE_MTE3);
    store.Read("the stack", stack, {{0, staged}});
    store.Write("the tensor", tensor, {{0, count * size}}, data);
    store.core.counters.copies += 1;
    Barrier(call, PIPE_MTE3);
}

}  // namespace AscendC::Model
