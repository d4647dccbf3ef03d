// What passes between a package's Python and an operator's host code: lists of 64-bit words.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "op_host/opdsl_chip.h"
#include "tiling/platform/platform_ascendc.h"

#define OPDSL_EXPORT extern "C" __attribute__((visibility("default")))

namespace opdsl {

using Words = std::vector<int64_t>;

inline void Require(const std::string& failure)
{
    if (!failure.empty()) {
        throw std::invalid_argument(failure);
    }
}

inline Chip CurrentChip()
{
    auto* platform = platform_ascendc::PlatformAscendCManager::GetInstance();
    Require(platform != nullptr ? "" : "cannot read the platform's sizes");
    uint64_t ubBytes = 0;
    platform->GetCoreMemSize(platform_ascendc::CoreMemType::UB, ubBytes);
    return {platform->GetCoreNumAiv(), static_cast<int64_t>(ubBytes), platform};
}

// The count of members, and then the settings of each.
class Question {
public:
    Question(const int64_t* words, bool onlyShapes) : members(words[0]), onlyShapes(onlyShapes), next_(words + 1) {}

    void Read(const char*, Words& list)
    {
        list.assign(next_ + 1, next_ + 1 + *next_);
        next_ += 1 + *next_;
    }

    template <typename T>
    void Read(const std::string& name, T& field)
    {
        const bool isFloat = *next_++;
        const int64_t whole = *next_++;
        double real = 0;
        std::memcpy(&real, &whole, sizeof real);
        if constexpr (std::is_floating_point_v<T>) {
            field = isFloat ? static_cast<T>(real) : static_cast<T>(whole);
        } else {
            field = static_cast<T>(whole);
            const bool fits = !isFloat && std::to_string(field) == std::to_string(whole);
            Require(fits ? "" : "`" + name + "` cannot be " + (isFloat ? std::to_string(real) : std::to_string(whole)));
        }
    }

    const int64_t members;
    const bool onlyShapes;

private:
    const int64_t* next_;
};

// Its own length, the bytes of the workspace, the tiling data, the table of the members, and their shapes.
class Answer {
public:
    template <typename Tiling>
    Answer(int64_t workspaceBytes, const Tiling& tiling, const Words& table) : words_{0, workspaceBytes}
    {
        Words data((sizeof tiling + 7) / 8);
        std::memcpy(data.data(), &tiling, sizeof tiling);
        Add(data);
        Add(table);
    }

    Answer& WithMember(const std::vector<Words>& shapes)
    {
        words_.push_back(shapes.size());
        for (const Words& shape : shapes) {
            Add(shape);
        }
        return *this;
    }

    Words Finished()
    {
        words_[0] = words_.size();
        return words_;
    }

private:
    void Add(const Words& list)
    {
        words_.push_back(list.size());
        words_.insert(words_.end(), list.begin(), list.end());
    }

    Words words_;
};

}  // namespace opdsl
