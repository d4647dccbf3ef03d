// A list of tensors in global memory, as 64-bit words: the offset of the pointers in bytes; for each
// tensor, its rank and index in one word, and its sizes; then a pointer to each.
#pragma once

#include "kernel_operator.h"

namespace AscendC {
namespace Model {

class TensorList {
public:
    void Open(const Call& call, void* data, uint32_t bytes, uint32_t tensors);
    void* Pointer(const Call& call, uint32_t index) const;
    void ReadShape(const Call& call, uint32_t index, uint64_t* shape) const;

    uint32_t rank = 0;
    uint32_t count = 0;

private:
    uint64_t Word(const Call& call, int64_t index) const;

    Global words_{kU64};
    int64_t firstPointer_ = 0;
};

}  // namespace Model

template <typename T>
class TensorDesc {
public:
    void SetShapeAddr(uint64_t* shape) { shape_ = shape; }
    uint64_t GetDim() { return rank_; }
    uint64_t GetIndex() { return index_; }
    uint64_t GetShape(uint32_t axis, OPDSL_SITE)
    {
        Model::RequireRange({"GetShape", site}, Model::Rule::kBounds, "the axis", axis, 0, int64_t{rank_} - 1);
        return shape_[axis];
    }
    T* GetDataPtr() { return data_; }
    GlobalTensor<T> GetDataObj()
    {
        uint64_t count = 1;
        for (uint32_t axis = 0; axis < rank_; ++axis) {
            count *= shape_[axis];
        }
        GlobalTensor<T> tensor;
        tensor.SetGlobalBuffer(data_, count);
        return tensor;
    }

private:
    friend class ListTensorDesc;

    uint64_t* shape_ = nullptr;
    uint32_t rank_ = 0, index_ = 0;
    T* data_ = nullptr;
};

class ListTensorDesc {
public:
    ListTensorDesc() = default;
    ListTensorDesc(void* data, uint32_t bytes = ~0U, uint32_t tensors = ~0U, OPDSL_SITE) { Init(data, bytes, tensors, site); }

    void Init(void* data, uint32_t bytes = ~0U, uint32_t tensors = ~0U, OPDSL_SITE)
    {
        list_.Open({"ListTensorDesc", site}, data, bytes, tensors);
    }
    uint32_t GetSize() { return list_.count; }
    template <typename T>
    T* GetDataPtr(uint32_t index, OPDSL_SITE) { return static_cast<T*>(list_.Pointer({"GetDataPtr", site}, index)); }
    template <typename T>
    void GetDesc(TensorDesc<T>& desc, uint32_t index, OPDSL_SITE)
    {
        desc.data_ = static_cast<T*>(list_.Pointer({"GetDesc", site}, index));
        list_.ReadShape({"GetDesc", site}, index, desc.shape_);
        desc.rank_ = list_.rank;
        desc.index_ = index;
    }

private:
    Model::TensorList list_;
};

}  // namespace AscendC
