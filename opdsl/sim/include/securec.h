// The checked copy that CANN's host headers bring with them.
#pragma once

#include <cerrno>
#include <cstring>

constexpr int EOK = 0;

inline int memcpy_s(void* dst, size_t room, const void* src, size_t bytes)
{
    if (!dst || !src || bytes > room) {
        return dst && src ? ERANGE : EINVAL;
    }
    std::memcpy(dst, src, bytes);
    return EOK;
}
