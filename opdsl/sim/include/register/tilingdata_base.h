// Macro-style tiling data: a host class with accessors, whose bytes are those of the kernel's struct.
#pragma once

#include <cstring>

#include "model/breach.h"

namespace AscendC::Model {

template <typename Record>
struct TilingRecord {
    size_t GetDataSize() const { return sizeof(Record); }

    void SaveToBuffer(void* buffer, size_t capacity, OPDSL_SITE) const
    {
        // The buffer may lack the record's last padding.
        if (capacity + alignof(Record) <= sizeof(Record)) {
            Fail({"SaveToBuffer", site}, Rule::kBounds, {"the tiling has ", sizeof(Record), " bytes, and the buffer ", capacity});
        }
        std::memcpy(buffer, static_cast<const Record*>(this), capacity < sizeof(Record) ? capacity : sizeof(Record));
    }
};

}  // namespace AscendC::Model

#define BEGIN_TILING_DATA_DEF(name) struct name : ::AscendC::Model::TilingRecord<name> {
#define END_TILING_DATA_DEF };
#define REGISTER_TILING_DATA_CLASS(op, name)

#define TILING_DATA_FIELD_DEF(type, name)            \
    void set_##name(type value) { name##_ = value; } \
    type get_##name() const { return name##_; }      \
    type name##_{};

#define TILING_DATA_FIELD_DEF_ARR(type, count, name)                                      \
    void set_##name(const type* values) { std::memcpy(name##_, values, sizeof name##_); } \
    type* get_##name() { return name##_; }                                                \
    type name##_[count]{};

#define TILING_DATA_FIELD_DEF_STRUCT(type, name) alignas(8) type name;
