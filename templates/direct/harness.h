// What `main` needs around a kernel: a case's settings, the device, and tensors to and from files.
#ifndef OPDSL_HARNESS_H
#define OPDSL_HARNESS_H

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "acl/acl.h"
#include "op_host/opdsl_chip.h"
#include "tiling/platform/platform_ascendc.h"

namespace opdsl {

using Path = std::filesystem::path;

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

// The flat "settings" object of the manifest that `opdsl eval` writes.
class Settings {
public:
    explicit Settings(const Path& manifest)
    {
        std::ifstream in(manifest);
        std::string name;
        char mark = 0;
        while (name != "settings" || mark != ':') {
            while (in && in.peek() != '"') {
                in.ignore();
            }
            Require(bool(in >> std::quoted(name) >> mark), "cannot read the settings in " + manifest.string());
        }
        in >> mark;
        while (mark != '}' && (in >> std::ws).peek() == '"') {
            in >> std::quoted(name) >> mark >> std::ws;
            std::string& value = values_[name];
            if (in.peek() == '"') {
                in >> std::quoted(value) >> mark;
            }
            while (mark == ':' && in >> mark && mark != ',' && mark != '}') {
                value += mark;
                mark = ':';
            }
        }
    }

    bool Are(const std::map<std::string, std::string>& params) const
    {
        for (const auto& param : params) {
            if (Text(param.first) != param.second) {
                return false;
            }
        }
        return true;
    }

    template <typename T>
    void Read(const std::string& name, T& field) const
    {
        const std::string& text = Text(name);
        if constexpr (std::is_same_v<T, bool>) {
            field = text == "true";
        } else if constexpr (std::is_floating_point_v<T>) {
            field = static_cast<T>(std::strtod(text.c_str(), nullptr));
        } else if constexpr (std::is_signed_v<T>) {
            field = static_cast<T>(std::stoll(text));
        } else {
            field = static_cast<T>(std::stoull(text));
        }
    }

private:
    const std::string& Text(const std::string& name) const
    {
        Require(values_.count(name) != 0, "the manifest has no setting " + name + "; is it of this op?");
        return values_.at(name);
    }

    std::map<std::string, std::string> values_;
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
    explicit DeviceTensor(int64_t bytes) : DeviceTensor(std::vector<char>(bytes, '\xFF')) {}

    DeviceTensor(int64_t bytes, const Path& file) : DeviceTensor(Contents(file, bytes)) {}

    uint8_t* Address() const { return static_cast<uint8_t*>(memory_.get()); }

    void Save(const Path& file) const
    {
        std::vector<char> data(bytes_);
        RequireSuccess(aclrtMemcpy(data.data(), bytes_, Address(), bytes_, ACL_MEMCPY_DEVICE_TO_HOST),
                       "copy a result from the device");
        std::filesystem::create_directories(file.parent_path());
        std::ofstream out(file, std::ios::binary);
        Require(bool(out.write(data.data(), bytes_).flush()), "cannot write " + file.string());
    }

private:
    explicit DeviceTensor(const std::vector<char>& data) : bytes_(data.size())
    {
        void* memory = nullptr;
        RequireSuccess(aclrtMalloc(&memory, bytes_, ACL_MEM_MALLOC_HUGE_FIRST), "allocate a tensor");
        memory_.reset(memory);
        RequireSuccess(aclrtMemcpy(memory, bytes_, data.data(), bytes_, ACL_MEMCPY_HOST_TO_DEVICE),
                       "copy a tensor to the device");
    }

    static std::vector<char> Contents(const Path& file, int64_t bytes)
    {
        const int64_t found = std::filesystem::file_size(file);
        Require(found == bytes, file.string() + " has " + std::to_string(found) + " bytes, not " + std::to_string(bytes));
        std::vector<char> data(bytes);
        Require(bool(std::ifstream(file, std::ios::binary).read(data.data(), bytes)), "cannot read " + file.string());
        return data;
    }

    size_t bytes_;
    std::unique_ptr<void, aclError (*)(void*)> memory_{nullptr, aclrtFree};
};

}  // namespace opdsl

#endif
