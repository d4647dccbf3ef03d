// What a registered operator's tiling and inference functions are told, and what they answer.
#pragma once

#include <cstring>
#include <initializer_list>
#include <vector>

#include "graph/types.h"
#include "tiling/platform/platform_ascendc.h"

namespace gert {

struct Shape {
    Shape() = default;
    Shape(std::initializer_list<int64_t> given) : sizes(given) {}

    size_t GetDimNum() const { return sizes.size(); }
    int64_t GetDim(size_t axis) const { return axis < sizes.size() ? sizes[axis] : INT64_MIN; }
    int64_t operator[](size_t axis) const { return GetDim(axis); }
    int64_t GetShapeSize() const
    {
        int64_t count = 1;
        for (const int64_t size : sizes) {
            count *= size;
        }
        return count;
    }
    void SetDimNum(size_t rank) { sizes.resize(rank); }
    void SetDim(size_t axis, int64_t size) { sizes.at(axis) = size; }
    Shape& AppendDim(int64_t size) { return sizes.push_back(size), *this; }
    bool operator==(const Shape& other) const { return sizes == other.sizes; }
    bool operator!=(const Shape& other) const { return sizes != other.sizes; }

    std::vector<int64_t> sizes;
};

// The vendor has a class for its shapes, one for its dtype and formats, and one for both.
struct Tensor {
    Tensor(ge::DataType dtype = ge::DT_UNDEFINED, Shape shape = {}) : dtype(dtype), origin(shape), storage(shape) {}

    ge::DataType GetDataType() const { return dtype; }
    const Shape& GetOriginShape() const { return origin; }
    const Shape& GetStorageShape() const { return storage; }
    int64_t GetShapeSize() const { return storage.GetShapeSize(); }
    ge::Format GetOriginFormat() const { return originFormat; }
    ge::Format GetStorageFormat() const { return storageFormat; }

    ge::DataType dtype;
    Shape origin, storage;
    ge::Format originFormat = ge::FORMAT_ND, storageFormat = ge::FORMAT_ND;
};
using StorageShape = Tensor;
using CompileTimeTensorDesc = Tensor;

struct ContinuousVector {
    const void* GetData() const { return data; }
    size_t GetSize() const { return size; }

    const void* data;
    size_t size;
};

struct RuntimeAttrs {
    template <typename T>
    const T* GetAttrPointer(size_t index) const { return index < values.size() ? static_cast<const T*>(values[index]) : nullptr; }
    const int64_t* GetInt(size_t index) const { return GetAttrPointer<int64_t>(index); }
    const float* GetFloat(size_t index) const { return GetAttrPointer<float>(index); }
    const bool* GetBool(size_t index) const { return GetAttrPointer<bool>(index); }
    const char* GetStr(size_t index) const { return GetAttrPointer<char>(index); }
    size_t GetAttrNum() const { return values.size(); }

    std::vector<const void*> values;
};

struct AnchorInstanceInfo {
    size_t GetInstanceStart() const { return start; }
    size_t GetInstanceNum() const { return count; }

    size_t start, count;
};

class TilingData {
public:
    void Reserve(size_t capacity) { words_.resize((capacity + 7) / 8), capacity_ = capacity; }
    size_t GetCapacity() const { return capacity_; }
    size_t GetDataSize() const { return size_; }
    void SetDataSize(size_t size) { size_ = size; }
    void* GetData() { return words_.data(); }

    template <typename T>
    ge::graphStatus Append(const T* items, size_t count)
    {
        if (size_ + count * sizeof(T) > capacity_) {
            return ge::GRAPH_FAILED;
        }
        std::memcpy(static_cast<char*>(GetData()) + size_, items, count * sizeof(T));
        size_ += count * sizeof(T);
        return ge::GRAPH_SUCCESS;
    }

private:
    std::vector<int64_t> words_;
    size_t capacity_ = 0, size_ = 0;
};

// A call's inputs or outputs. An operand of the definition has no tensor, one, or a list of them.
struct Operands {
    void Add(const std::vector<Tensor>& members)
    {
        anchors.push_back({tensors.size(), members.size()});
        tensors.insert(tensors.end(), members.begin(), members.end());
    }
    Tensor* At(size_t index) { return index < tensors.size() ? &tensors[index] : nullptr; }
    Tensor* Of(size_t operand, size_t member)
    {
        return operand < anchors.size() && member < anchors[operand].count ? At(anchors[operand].start + member) : nullptr;
    }
    const AnchorInstanceInfo* Anchor(size_t operand) const { return operand < anchors.size() ? &anchors[operand] : nullptr; }

    std::vector<Tensor> tensors;
    std::vector<AnchorInstanceInfo> anchors;
};

// One call. An index alone counts tensors, and `operand` counts the operands of the definition.
struct Node {
    Operands inputs, outputs;
    RuntimeAttrs attrs;
};

class ExtendedKernelContext {
public:
    explicit ExtendedKernelContext(Node& node) : node_(node) {}

    const Tensor* GetInputDesc(size_t index) const { return node_.inputs.At(index); }
    const Tensor* GetOptionalInputDesc(size_t operand) const { return node_.inputs.Of(operand, 0); }
    const Tensor* GetRequiredInputDesc(size_t operand) const { return node_.inputs.Of(operand, 0); }
    const Tensor* GetDynamicInputDesc(size_t operand, size_t member) const { return node_.inputs.Of(operand, member); }
    const Tensor* GetOutputDesc(size_t index) const { return node_.outputs.At(index); }
    const AnchorInstanceInfo* GetIrInputInstanceInfo(size_t operand) const { return node_.inputs.Anchor(operand); }
    const AnchorInstanceInfo* GetIrOutputInstanceInfo(size_t operand) const { return node_.outputs.Anchor(operand); }
    const RuntimeAttrs* GetAttrs() const { return &node_.attrs; }
    const char* GetNodeName() const { return "model"; }

protected:
    Node& node_;
};

struct TilingContext : ExtendedKernelContext {
    TilingContext(Node& node, size_t capacity) : ExtendedKernelContext(node) { data.Reserve(capacity); }

    const Tensor* GetInputShape(size_t index) const { return GetInputDesc(index); }
    const Tensor* GetInputTensor(size_t index) const { return GetInputDesc(index); }
    const Tensor* GetOptionalInputShape(size_t operand) const { return GetOptionalInputDesc(operand); }
    const Tensor* GetRequiredInputShape(size_t operand) const { return GetOptionalInputDesc(operand); }
    const Tensor* GetDynamicInputShape(size_t operand, size_t member) const { return GetDynamicInputDesc(operand, member); }
    const Tensor* GetOutputShape(size_t index) const { return GetOutputDesc(index); }
    fe::PlatFormInfos* GetPlatformInfo() const { return nullptr; }

    TilingData* GetRawTilingData() { return &data; }
    template <typename T>
    T* GetTilingData()
    {
        return sizeof(T) > data.GetCapacity() ? nullptr : (data.SetDataSize(sizeof(T)), static_cast<T*>(data.GetData()));
    }
    size_t* GetWorkspaceSizes(size_t count) { return count == 1 ? &workspaceBytes : nullptr; }
    ge::graphStatus SetTilingKey(uint64_t value) { return key = value, ge::GRAPH_SUCCESS; }
    ge::graphStatus SetBlockDim(uint32_t value) { return blocks = value, ge::GRAPH_SUCCESS; }
    ge::graphStatus SetScheduleMode(uint32_t) { return ge::GRAPH_SUCCESS; }

    TilingData data;
    size_t workspaceBytes = 0;
    uint64_t key = 0;
    uint32_t blocks = 0;
};

// It has only the origin shapes.
struct InferShapeContext : ExtendedKernelContext {
    using ExtendedKernelContext::ExtendedKernelContext;

    const Shape* GetInputShape(size_t index) const { return OriginOf(node_.inputs.At(index)); }
    const Shape* GetOptionalInputShape(size_t operand) const { return GetDynamicInputShape(operand, 0); }
    const Shape* GetRequiredInputShape(size_t operand) const { return GetDynamicInputShape(operand, 0); }
    const Shape* GetDynamicInputShape(size_t operand, size_t member) const { return OriginOf(node_.inputs.Of(operand, member)); }
    Shape* GetOutputShape(size_t index) { return OriginOf(node_.outputs.At(index)); }

private:
    static Shape* OriginOf(Tensor* tensor) { return tensor ? &tensor->origin : nullptr; }
};

struct InferDataTypeContext : ExtendedKernelContext {
    using ExtendedKernelContext::ExtendedKernelContext;

    ge::DataType GetInputDataType(size_t index) const { return TypeOf(GetInputDesc(index)); }
    ge::DataType GetOptionalInputDataType(size_t operand) const { return TypeOf(GetOptionalInputDesc(operand)); }
    ge::graphStatus SetOutputDataType(size_t index, ge::DataType dtype)
    {
        return node_.outputs.At(index) ? (node_.outputs.At(index)->dtype = dtype, ge::GRAPH_SUCCESS) : ge::GRAPH_FAILED;
    }

private:
    static ge::DataType TypeOf(const Tensor* tensor) { return tensor ? tensor->dtype : ge::DT_UNDEFINED; }
};

}  // namespace gert
