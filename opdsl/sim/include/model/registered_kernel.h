// What the vendor's build generates around the kernel of a registered operator.
#pragma once

#include <cstring>
#include <functional>
#include <utility>

#include "kernel_operator.h"

namespace AscendC::Model {

struct Registration {
    size_t tilingCapacity = 0;
    uint64_t tilingKey = 0;
    bool testsKey = false, knowsKey = false;

    bool KeyIs(uint64_t key) { return testsKey = true, knowsKey |= key == tilingKey, key == tilingKey; }
};

inline Registration registration;

// Naming it anywhere sets the capacity before `main` starts.
template <typename Tiling>
inline const size_t kTilingCapacity = registration.tilingCapacity = sizeof(Tiling);

int RunFramework(std::function<void(GM_ADDR const*)> kernel, size_t parameters, int count, char** words);

template <typename Kernel, size_t... places>
auto Spread(Kernel kernel, std::index_sequence<places...>)
{
    return [=](GM_ADDR const* addresses) { kernel(addresses[places]...); };
}

template <typename... Address>
int RunRegistered(void (*kernel)(Address...), int count, char** words)
{
    return RunFramework(Spread(kernel, std::index_sequence_for<Address...>{}), sizeof...(Address), count, words);
}

}  // namespace AscendC::Model

#define REGISTER_TILING_DEFAULT(type) \
    using OpdslTilingData = type;     \
    (void)&::AscendC::Model::kTilingCapacity<type>
#define GET_TILING_DATA_WITH_STRUCT(type, name, address) \
    type name;                                           \
    std::memcpy(static_cast<void*>(&name), address, sizeof name)
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(OpdslTilingData, name, address)
#define TILING_KEY_IS(key) ::AscendC::Model::registration.KeyIs(key)
#define KERNEL_TASK_TYPE(key, type) (::AscendC::Model::registration.tilingKey == (key) ? KERNEL_TASK_TYPE_DEFAULT(type) : void())
