// Copies of a box between global memory and the unified buffer. They move bytes, whatever the dtype.
#ifndef OPDSL_COPIES_H
#define OPDSL_COPIES_H

#include "kernel_operator.h"

#define OPDSL_INLINE __aicore__ inline
#include "opdsl_tiles.h"

namespace opdsl {

using GlobalData = AscendC::GlobalTensor<uint8_t>;
using LocalData = AscendC::LocalTensor<uint8_t>;

__aicore__ inline AscendC::DataCopyExtParams CopyParams(const Bursts& bursts, bool isLoad)
{
    const uint32_t gap = static_cast<uint32_t>(bursts.gap);
    return {static_cast<uint16_t>(bursts.count), static_cast<uint32_t>(bursts.length),
            isLoad ? gap : 0, isLoad ? 0 : gap, 0};
}

// The bytes between the end of a row and the next block are undefined.
template <int Rank>
__aicore__ inline void Load(
    const LocalData& local, const GlobalData& global, const Box<Rank>& box)
{
    for (int64_t row = 0; row < box.Rows();) {
        const Bursts bursts = box.BurstsFrom(row);
        AscendC::DataCopyPad(local[bursts.local], global[bursts.global], CopyParams(bursts, true),
                             AscendC::DataCopyPadExtParams<uint8_t>{false, 0, 0, 0});
        row += bursts.rows;
    }
}

template <int Rank>
__aicore__ inline void Store(
    const LocalData& local, const GlobalData& global, const Box<Rank>& box)
{
    for (int64_t row = 0; row < box.Rows();) {
        const Bursts bursts = box.BurstsFrom(row);
        AscendC::DataCopyPad(global[bursts.global], local[bursts.local], CopyParams(bursts, false));
        row += bursts.rows;
    }
}

}  // namespace opdsl

#endif
