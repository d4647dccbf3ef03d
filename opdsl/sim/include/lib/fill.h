// Sets global memory to one value, from a vector core.
#pragma once

#include "model/tensors.h"

namespace AscendC {
namespace Model {

void FillGlobal(const Call& call, const Global& tensor, int64_t count, const void* value);

}  // namespace Model

template <typename T>
void Fill(GlobalTensor<T>& tensor, uint64_t count, T value, OPDSL_SITE)
{
    Model::FillGlobal({"Fill", site}, tensor.view, count, &value);
}

// CANN 8's name.
template <typename T>
void InitGlobalMemory(GlobalTensor<T>& tensor, uint64_t count, T value, OPDSL_SITE)
{
    Model::FillGlobal({"InitGlobalMemory", site}, tensor.view, count, &value);
}

}  // namespace AscendC
