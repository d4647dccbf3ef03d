// What the test programs of the high-level APIs share: `name=number` arguments, and files as device memory.
#pragma once

#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "acl/acl.h"

inline std::map<std::string, int64_t> options;

inline void ReadOptions(int argc, char** argv)
{
    for (int i = 2; i < argc; ++i) {
        const char* sign = std::strchr(argv[i], '=');
        options[std::string(argv[i], sign - argv[i])] = std::stoll(sign + 1);
    }
}

inline int64_t Option(const std::string& name, int64_t otherwise = 0)
{
    return options.count(name) ? options[name] : otherwise;
}

struct DeviceFile {
    explicit DeviceFile(const std::string& name) : path(name + ".bin")
    {
        if (std::FILE* file = std::fopen(path.c_str(), "rb")) {
            std::fseek(file, 0, SEEK_END);
            bytes.resize(std::ftell(file));
            std::rewind(file);
            std::fread(bytes.data(), 1, bytes.size(), file);
            std::fclose(file);
            aclrtMalloc((void**)&memory, bytes.size(), ACL_MEM_MALLOC_HUGE_FIRST);
            aclrtMemcpy(memory, bytes.size(), bytes.data(), bytes.size(), ACL_MEMCPY_HOST_TO_DEVICE);
        }
    }

    void Save()
    {
        aclrtMemcpy(bytes.data(), bytes.size(), memory, bytes.size(), ACL_MEMCPY_DEVICE_TO_HOST);
        std::FILE* file = std::fopen(path.c_str(), "wb");
        std::fwrite(bytes.data(), 1, bytes.size(), file);
        std::fclose(file);
    }

    std::string path;
    std::vector<uint8_t> bytes;
    uint8_t* memory = nullptr;
};
