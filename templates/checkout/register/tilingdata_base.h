// Declares the host's class for each tiling structure. A checkout of asc-devkit lacks these macros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#define BEGIN_TILING_DATA_DEF(name)                      \
    struct name {                                        \
        void SaveToBuffer(void* data, size_t capacity);  \
        size_t GetDataSize() const;
#define TILING_DATA_FIELD_DEF(type, name) \
    type get_##name();                    \
    void set_##name(type value)
#define TILING_DATA_FIELD_DEF_ARR(type, length, name) \
    type* get_##name();                               \
    void set_##name(type* values)
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) type name
#define END_TILING_DATA_DEF };
#define REGISTER_TILING_DATA_CLASS(op, name)
