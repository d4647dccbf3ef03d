#include "kernel_operator_list_tensor_intf.h"

#include "model/chip.h"

namespace AscendC::Model {

uint64_t TensorList::Word(const Call& call, int64_t index) const
{
    uint64_t word;
    GetElement(call, words_, index, &word);
    return word;
}

// The first tensor's index holds the count, or 0 if the last one's tells it. A list without shapes
// has one entry of rank 0, whose size is 0xffffffff.
void TensorList::Open(const Call& call, void* data, uint32_t bytes, uint32_t tensors)
{
    Require(call, Trait::kTensorLists);
    words_.base = static_cast<uint8_t*>(data);
    const uint64_t offset = Word(call, 0), first = Word(call, 1);
    firstPointer_ = offset / 8;
    rank = static_cast<uint32_t>(first);
    const int64_t entry = rank == 0 ? 2 : int64_t{rank} + 1;
    const bool hasRoom = offset % 8 == 0 && firstPointer_ > entry;
    count = first >> 32 != 0 || !hasRoom ? first >> 32 : (Word(call, firstPointer_ - entry) >> 32) + 1;
    if (!hasRoom || (rank == 0 ? firstPointer_ != 3 || Word(call, 2) != 0xFFFFFFFF : firstPointer_ != 1 + entry * count)) {
        Fail(call, Rule::kArgument, {"the pointers start at byte ", offset, ", which does not fit ", count, " tensors, all of rank ", rank});
    }
    if (bytes != ~0U && tensors != ~0U && (tensors != count || bytes != offset + 8 * count)) {
        Fail(call, Rule::kArgument, {"the list has ", count, " tensors in ", offset + 8 * count, " bytes, not ", tensors, " in ", bytes});
    }
}

void* TensorList::Pointer(const Call& call, uint32_t index) const
{
    RequireRange(call, Rule::kBounds, "the index", index, 0, int64_t{count} - 1);
    return reinterpret_cast<void*>(Word(call, firstPointer_ + index));
}

void TensorList::ReadShape(const Call& call, uint32_t index, uint64_t* shape) const
{
    if (rank == 0) {
        Fail(call, Rule::kArgument, {"the list holds no shapes"});
    }
    if (!shape) {
        Fail(call, Rule::kProtocol, {"the TensorDesc has had no SetShapeAddr"});
    }
    for (uint32_t axis = 0; axis < rank; ++axis) {
        shape[axis] = Word(call, 2 + int64_t{index} * (rank + 1) + axis);
    }
}

}  // namespace AscendC::Model
