// What `main` needs around a kernel: a case's settings, the device, and tensors to and from files.
#ifndef OPDSL_HARNESS_H
#define OPDSL_HARNESS_H

// C's files, since <filesystem> and the streams would take most of the time of a build.
#include <sys/stat.h>

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "acl/acl.h"
#include "op_host/opdsl_chip.h"
#include "tiling/platform/platform_ascendc.h"

namespace opdsl {

inline void Require(bool holds, const std::string& failure)
{
    if (!holds) {
        throw std::runtime_error(failure);
    }
}

inline void RequireSuccess(aclError status, const std::string& action)
{
    Require(status == ACL_SUCCESS, "cannot " + action + ": ACL error " + std::to_string(status));
}

inline std::string Contents(const std::string& file)
{
    std::FILE* in = std::fopen(file.c_str(), "rb");
    Require(in != nullptr, "cannot read " + file);
    std::string data;
    char chunk[1 << 16];
    while (const size_t count = std::fread(chunk, 1, sizeof chunk, in)) {
        data.append(chunk, count);
    }
    const bool isWhole = !std::ferror(in);
    std::fclose(in);
    Require(isWhole, "cannot read " + file);
    return data;
}

inline void WriteWhole(const std::string& file, const std::string& data)
{
    for (size_t slash = file.find('/', 1); slash != file.npos; slash = file.find('/', slash + 1)) {
        mkdir(file.substr(0, slash).c_str(), 0777);
    }
    std::FILE* out = std::fopen(file.c_str(), "wb");
    Require(out != nullptr, "cannot write " + file);
    const bool isWhole = std::fwrite(data.data(), 1, data.size(), out) == data.size();
    if (std::fclose(out) != 0 || !isWhole) {
        std::remove(file.c_str());
        Require(false, "cannot write " + file);
    }
}

// The flat "settings" object of the manifest that `opdsl eval` writes.
class Settings {
public:
    explicit Settings(const std::string& manifest) : json_(Contents(manifest))
    {
        while (Token(start_) != "settings" || Token(start_) != ":" || Token(start_) != "{") {
            Require(start_ < json_.size(), "cannot read the settings in " + manifest);
        }
    }

    bool Has(const char* name, const char* value) const { return Text(name) == value; }

    template <typename T>
    void Read(const char* name, T& field) const
    {
        const std::string text = Text(name);
        bool fits = false;
        if constexpr (std::is_same_v<T, bool>) {
            field = text == "true";
            fits = field || text == "false";
        } else if constexpr (std::is_floating_point_v<T>) {
            char* end = nullptr;
            field = static_cast<T>(std::strtod(text.c_str(), &end));
            fits = !text.empty() && *end == '\0';
        } else {
            field = static_cast<T>(std::strtoull(text.c_str(), nullptr, 10));
            fits = std::to_string(field) == text;
        }
        Require(fits, std::string("the tiling data cannot hold ") + name + " = " + text);
    }

private:
    // A mark, a bare word, or a string without its quotes but with its escapes.
    std::string Token(size_t& at) const
    {
        const auto next = [&] { return at < json_.size() ? json_[at] : '\0'; };
        while (std::isspace(static_cast<unsigned char>(next()))) {
            ++at;
        }
        if (next() != '"') {
            const size_t start = at < json_.size() ? at : json_.size();
            at = json_.find_first_of("{}[]:, \t\r\n", start);
            at += at == start;
            return json_.substr(start, at - start);
        }
        std::string text;
        for (++at; next() != '"' && next() != '\0'; ++at) {
            if (next() == '\\') {
                text += json_[at++];
            }
            text += next();
        }
        ++at;
        return text;
    }

    std::string Text(const std::string& name) const
    {
        size_t at = start_;
        do {
            const std::string key = Token(at), colon = Token(at), value = Token(at);
            if (key == name && colon == ":") {
                return value;
            }
        } while (Token(at) == ",");
        throw std::runtime_error("the manifest has no setting " + name + "; is it of this op?");
    }

    std::string json_;
    size_t start_ = 0;
};

class Device {
public:
    Device()
    {
        RequireSuccess(aclInit(nullptr), "start ACL");
        RequireSuccess(aclrtSetDevice(kId), "open the device");
        RequireSuccess(aclrtCreateStream(&stream), "create a stream");
        auto* platform = platform_ascendc::PlatformAscendCManager::GetInstance();
        Require(platform != nullptr, "cannot read the platform's sizes");
        uint64_t ubBytes = 0;
        platform->GetCoreMemSize(platform_ascendc::CoreMemType::UB, ubBytes);
        chip = {platform->GetCoreNumAiv(), static_cast<int64_t>(ubBytes), platform};
    }

    Device(const Device&) = delete;

    ~Device()
    {
        aclrtDestroyStream(stream);
        aclrtResetDevice(kId);
        aclFinalize();
    }

    void Wait() const
    {
        RequireSuccess(aclrtSynchronizeStream(stream), "finish the kernel (is Compute filled in?)");
    }

    aclrtStream stream = nullptr;
    Chip chip{};

private:
    static constexpr int32_t kId = 0;
};

class DeviceTensor {
public:
    // All bits set, a NaN in the IEEE formats, so that what the kernel leaves unwritten shows.
    explicit DeviceTensor(int64_t bytes) : bytes_(bytes)
    {
        RequireSuccess(aclrtMalloc(&memory_, bytes > 0 ? bytes : 1, ACL_MEM_MALLOC_HUGE_FIRST), "allocate a tensor");
        Fill(std::string(bytes_, '\xFF'));
    }

    DeviceTensor(int64_t bytes, const std::string& file) : DeviceTensor(bytes)
    {
        const std::string data = Contents(file);
        Require(data.size() == bytes_, file + " has " + std::to_string(data.size()) + " bytes, not " + std::to_string(bytes));
        Fill(data);
    }

    DeviceTensor(const DeviceTensor&) = delete;
    ~DeviceTensor() { aclrtFree(memory_); }

    uint8_t* Address() const { return static_cast<uint8_t*>(memory_); }

    void Save(const std::string& file) const
    {
        std::string data(bytes_, 0);
        if (bytes_ > 0) {
            RequireSuccess(aclrtMemcpy(data.data(), bytes_, memory_, bytes_, ACL_MEMCPY_DEVICE_TO_HOST),
                           "copy a result from the device");
        }
        WriteWhole(file, data);
    }

private:
    void Fill(const std::string& data)
    {
        if (bytes_ > 0) {
            RequireSuccess(aclrtMemcpy(memory_, bytes_, data.data(), bytes_, ACL_MEMCPY_HOST_TO_DEVICE),
                           "copy a tensor to the device");
        }
    }

    size_t bytes_;
    void* memory_ = nullptr;
};

struct Case {
    std::string Input(const char* file) const { return folder + "/" + file; }
    std::string Result(const char* golden, const char* own) const
    {
        return keepsResultsApart ? folder + "/actual/" + golden : folder + "/" + own;
    }

    std::string folder;
    bool keepsResultsApart;
};

}  // namespace opdsl

#endif
