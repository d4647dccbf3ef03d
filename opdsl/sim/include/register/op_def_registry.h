// A registered operator's definition, which is only recorded. This is C++11, as host code is.
#pragma once

#include <cstdio>
#include <list>
#include <string>

#include "register/contexts.h"

namespace ops {

enum Option { REQUIRED, OPTIONAL, DYNAMIC };

struct OpParamDef {
    OpParamDef& ParamType(Option option) { return presence = option, *this; }
    OpParamDef& DataType(std::vector<ge::DataType> columns) { return dtypes = columns, *this; }
    OpParamDef& Format(std::vector<ge::Format> columns) { return formats = columns, *this; }
    OpParamDef& UnknownShapeFormat(std::vector<ge::Format>) { return *this; }
    OpParamDef& AutoContiguous() { return isMadeContiguous = true, *this; }
    OpParamDef& IgnoreContiguous() { return *this; }
    OpParamDef& OutputShapeDependOnCompute() { return isReported = true, *this; }

    std::string name;
    Option presence = REQUIRED;
    std::vector<ge::DataType> dtypes;
    std::vector<ge::Format> formats;
    bool isMadeContiguous = false, isReported = false;
};

struct OpAttrDef {
    OpAttrDef& AttrType(Option option) { return presence = option, *this; }
    OpAttrDef& Int(int64_t value = 0) { return Of("Int", std::vector<int64_t>{value}); }
    OpAttrDef& Float(float value = 0) { return Of("Float", std::vector<float>{value}); }
    OpAttrDef& Bool(bool value = false) { return Of("Bool", std::vector<bool>{value}); }
    OpAttrDef& String(const char* value = "") { return kind = "String", defaults = {value}, *this; }
    OpAttrDef& ListInt(std::vector<int64_t> items = {}) { return Of("ListInt", items); }
    OpAttrDef& ListFloat(std::vector<float> items = {}) { return Of("ListFloat", items); }
    OpAttrDef& ListBool(std::vector<bool> items = {}) { return Of("ListBool", items); }

    std::string name, kind;
    Option presence = REQUIRED;
    std::vector<std::string> defaults;  // the value or its items, as text

private:
    static std::string Spelt(int64_t value) { return std::to_string(value); }
    static std::string Spelt(bool value) { return value ? "1" : "0"; }
    static std::string Spelt(float value)
    {
        char text[32];
        return std::snprintf(text, sizeof text, "%.9g", value), text;
    }

    template <typename T>
    OpAttrDef& Of(const char* itsKind, const std::vector<T>& items)
    {
        kind = itsKind, defaults.clear();
        for (const T item : items) {
            defaults.push_back(Spelt(item));
        }
        return *this;
    }
};

struct OpAICoreDef {
    OpAICoreDef& SetTiling(ge::graphStatus (*function)(gert::TilingContext*)) { return tile = function, *this; }
    OpAICoreDef& AddConfig(const char* family) { return families.push_back(family), *this; }

    ge::graphStatus (*tile)(gert::TilingContext*) = nullptr;
    std::vector<std::string> families;
};

class OpDef {
public:
    explicit OpDef(const char* name) { record.name = name, Registered().push_back(&record); }
    OpDef(const OpDef&) = delete;

    OpParamDef& Input(const char* name) { return Named(record.inputs, name); }
    OpParamDef& Output(const char* name) { return Named(record.outputs, name); }
    OpAttrDef& Attr(const char* name) { return Named(record.attrs, name); }
    OpDef& SetInferShape(ge::graphStatus (*function)(gert::InferShapeContext*)) { return record.inferShape = function, *this; }
    OpDef& SetInferDataType(ge::graphStatus (*function)(gert::InferDataTypeContext*)) { return record.inferDataType = function, *this; }
    OpAICoreDef& AICore() { return record.core; }

    struct Record {
        std::string name;
        std::list<OpParamDef> inputs, outputs;
        std::list<OpAttrDef> attrs;
        ge::graphStatus (*inferShape)(gert::InferShapeContext*) = nullptr;
        ge::graphStatus (*inferDataType)(gert::InferDataTypeContext*) = nullptr;
        OpAICoreDef core;
    };

    static std::vector<const Record*>& Registered()
    {
        static std::vector<const Record*> all;
        return all;
    }

private:
    template <typename T>
    static T& Named(std::list<T>& all, const char* name)
    {
        for (T& each : all) {
            if (each.name == name) {
                return each;
            }
        }
        all.emplace_back();
        return all.back().name = name, all.back();
    }

    Record record;
};

}  // namespace ops

#define OP_ADD(type) static type definitionOf##type(#type)
