// The tiling records of the high-level APIs, as CANN 8's host code sees them.
#pragma once

#include "kernel_tiling/kernel_tiling.h"
#include "register/tilingdata_base.h"

namespace optiling {

#define OPDSL_FIELD(name) TILING_DATA_FIELD_DEF(uint32_t, name)
BEGIN_TILING_DATA_DEF(SoftMaxTiling)
OPDSL_SOFTMAX_TILING_FIELDS(OPDSL_FIELD)
END_TILING_DATA_DEF

BEGIN_TILING_DATA_DEF(LogSoftMaxTiling)
OPDSL_SOFTMAX_TILING_FIELDS(OPDSL_FIELD)
END_TILING_DATA_DEF
#undef OPDSL_FIELD

#define OPDSL_FIELD(name) TILING_DATA_FIELD_DEF(int32_t, name)
BEGIN_TILING_DATA_DEF(TCubeTiling)
OPDSL_CUBE_TILING_FIELDS(OPDSL_FIELD)
END_TILING_DATA_DEF
#undef OPDSL_FIELD

}  // namespace optiling

namespace AscendC::Model {

// Where a tiling function writes: the plain struct or the host class, which have the same bytes.
template <typename Plain, typename Host>
class EitherTiling {
public:
    static_assert(sizeof(Plain) == sizeof(Host));

    EitherTiling(Plain& tiling) : bytes_(&tiling) {}
    EitherTiling(Host& tiling) : bytes_(&tiling) {}

    void Set(const Plain& tiling) const { std::memcpy(bytes_, &tiling, sizeof tiling); }
    Plain Get() const
    {
        Plain tiling;
        std::memcpy(&tiling, static_cast<Plain*>(bytes_), sizeof tiling);
        return tiling;
    }

private:
    void* bytes_;
};

using AnySoftMaxTiling = EitherTiling<tiling::SoftMaxTiling, optiling::SoftMaxTiling>;
using AnyLogSoftMaxTiling = EitherTiling<tiling::LogSoftMaxTiling, optiling::LogSoftMaxTiling>;
using AnyCubeTiling = EitherTiling<tiling::TCubeTiling, optiling::TCubeTiling>;

}  // namespace AscendC::Model
