// What emitted host code calls of the operator registry, which the model lacks. A definition prints itself.
#pragma once

#include <cstdint>
#include <iostream>
#include <map>
#include <vector>

namespace ge {
enum graphStatus { GRAPH_SUCCESS, GRAPH_FAILED };
enum DataType { DT_UNDEFINED, DT_FLOAT, DT_FLOAT16, DT_INT32, DT_INT16 };
enum Format { FORMAT_ND };
}  // namespace ge

namespace gert {

struct Shape : std::vector<int64_t> {
    using vector::vector;
    size_t GetDimNum() const { return size(); }
    void SetDimNum(size_t rank) { resize(rank); }
    void AppendDim(int64_t size) { push_back(size); }
    int64_t GetDim(size_t axis) const { return axis < size() ? at(axis) : INT64_MIN; }
};

struct Operand : Shape {
    Operand(ge::DataType type = {}, Shape shape = {}) : Shape(shape), dtype(type) {}
    const Shape& GetStorageShape() const { return *this; }
    ge::DataType GetDataType() const { return dtype; }
    ge::DataType dtype;
};

struct ContinuousVector {
    const void* GetData() const { return data; }
    size_t GetSize() const { return size; }
    const void* data;
    size_t size;
};

struct AnchorInstanceInfo {
    size_t GetInstanceStart() const { return start; }
    size_t GetInstanceNum() const { return count; }
    size_t start, count;
};

struct Context {
    std::map<size_t, Operand> inputs, outputs;  // a list's first member stands for it among the inputs
    std::map<size_t, std::vector<Operand>> laterMembers;
    std::map<size_t, AnchorInstanceInfo> inputLists, outputLists;
    std::vector<int64_t> appended;
    std::vector<const void*> attrs;
    int64_t tiling[256];
    size_t workspace;
    int key, cores;

    const Operand* GetOptionalInputDesc(size_t i) { return inputs.count(i) ? &inputs[i] : nullptr; }
    const Operand* GetOptionalInputShape(size_t i) { return GetOptionalInputDesc(i); }
    const Operand* GetDynamicInputDesc(size_t i, size_t at) { return at ? &laterMembers.at(i).at(at - 1) : &inputs.at(i); }
    const Operand* GetDynamicInputShape(size_t i, size_t at) { return GetDynamicInputDesc(i, at); }
    const AnchorInstanceInfo* GetIrInputInstanceInfo(size_t i) { return &(inputLists[i] = {0, inputs.count(i) + laterMembers[i].size()}); }
    const AnchorInstanceInfo* GetIrOutputInstanceInfo(size_t i) { return &outputLists[i]; }
    Context* GetRawTilingData() { return this; }
    ge::graphStatus Append(const int64_t* words, size_t count) { return appended.assign(words, words + count), ge::GRAPH_SUCCESS; }
    ge::DataType GetOptionalInputDataType(size_t i) { return inputs.count(i) ? inputs[i].dtype : ge::DT_UNDEFINED; }
    Shape* GetOutputShape(size_t i) { return &outputs[i]; }
    void SetOutputDataType(size_t i, ge::DataType dtype) { outputs[i].dtype = dtype; }
    Context* GetAttrs() { return this; }
    template <typename T>
    const T* GetAttrPointer(size_t i) { return static_cast<const T*>(attrs.at(i)); }
    template <typename T>
    T* GetTilingData() { return reinterpret_cast<T*>(tiling); }
    std::nullptr_t GetPlatformInfo() { return nullptr; }
    size_t* GetWorkspaceSizes(size_t) { return &workspace; }
    void SetTilingKey(int value) { key = value; }
    void SetScheduleMode(unsigned) {}
    void SetBlockDim(int value) { cores = value; }
};

struct TilingContext : virtual Context {};
struct InferShapeContext : virtual Context {};
struct InferDataTypeContext : virtual Context {};
struct AnyContext : TilingContext, InferShapeContext, InferDataTypeContext {};

}  // namespace gert

namespace ops {

enum Option { REQUIRED, OPTIONAL, DYNAMIC };

struct OpDef {
    explicit OpDef(const char* name) { std::cout << name << ':'; }
    template <typename T>
    OpDef& Print(const char* before, T what) { return std::cout << before << what, *this; }

    OpDef& Input(const char* name) { return Print(" in ", name); }
    OpDef& Output(const char* name) { return Print(" out ", name); }
    OpDef& Attr(const char* name) { return Print(" attr ", name); }
    OpDef& ParamType(Option option) { return Print("", option == OPTIONAL ? "?" : option == DYNAMIC ? "*" : ""); }
    OpDef& AttrType(Option option) { return ParamType(option); }
    OpDef& DataType(std::vector<ge::DataType> dtypes) { return Print("/", dtypes.size()); }
    OpDef& Format(std::vector<ge::Format> formats) { return Print("/", formats.size()); }
    OpDef& OutputShapeDependOnCompute() { return Print("/", "reported"); }
    OpDef& Int() { return Print("/", "int"); }
    OpDef& Float() { return Print("/", "float"); }
    OpDef& Bool() { return Print("/", "bool"); }
    OpDef& String() { return Print("/", "string"); }
    OpDef& ListInt() { return Print("/", "ints"); }
    OpDef& ListInt(std::vector<int64_t> items) { return ListInt().Print("*", items.size()); }
    OpDef& ListFloat() { return Print("/", "floats"); }
    OpDef& ListFloat(std::vector<float> items) { return Print("/", "floats").Print("*", items.size()); }
    OpDef& Int(int64_t value) { return Int().Print("=", value); }
    OpDef& Float(float value) { return Float().Print("=", value); }
    OpDef& Bool(bool value) { return Bool().Print("=", value); }
    OpDef& String(const char* value) { return String().Print("=", value); }
    OpDef& SetInferShape(ge::graphStatus (*)(gert::InferShapeContext*)) { return *this; }
    OpDef& SetInferDataType(ge::graphStatus (*)(gert::InferDataTypeContext*)) { return *this; }
    OpDef& AICore() { return *this; }
    OpDef& SetTiling(ge::graphStatus (*)(gert::TilingContext*)) { return *this; }
    void AddConfig(const char* family) { Print(" on ", family).Print("", '\n'); }
};

}  // namespace ops

#define OP_ADD(type) static type definition(#type)
