// On this chip Matmul has no ReLU, though Fixpipe has. This callback stands in for the library's
// own copy of each base block from L0C to an ND result.
#pragma once

#include "kernel_operator.h"
#include "lib/matmul_intf.h"

namespace opdsl {

template <typename Result, typename Sum, QuantMode_t mode, bool isPerChannel>
__aicore__ inline void CopyOutWithRelu(const __gm__ void* target, const AscendC::LocalTensor<int8_t>& l0c,
                                       const void* parameters, const uint64_t, const uint64_t)
{
    const auto& block = *static_cast<const AscendC::DataCopyOutParams*>(parameters);
    // A burst is one strip of 16 columns, counted in blocks of 32 bytes.
    const uint16_t rows = block.burstLen * 32 / (16 * sizeof(Sum));
    AscendC::FixpipeParamsV220 params;
    params.nSize = block.oriNSize;
    params.mSize = rows;
    params.srcStride = (rows + 15) / 16 * 16;
    params.dstStride = block.dstStride;
    params.reluEn = true;
    params.quantPre = mode;
    params.unitFlag = block.enUnitFlag ? 3 : 0;

    AscendC::GlobalTensor<Result> result;
    result.SetGlobalBuffer(reinterpret_cast<__gm__ Result*>(const_cast<__gm__ void*>(target)));
    const AscendC::LocalTensor<Sum> sums = l0c.template ReinterpretCast<Sum>();
    if constexpr (isPerChannel) {
        AscendC::TBuffAddr address{};
        address.logicPos = static_cast<uint8_t>(AscendC::TPosition::C1);
        address.bufferAddr = block.cbufWorkspaceAddr;
        address.dataLen = block.cBurstNum * 16 * sizeof(uint64_t);
        AscendC::LocalTensor<uint64_t> words;
        words.SetAddr(address);
        AscendC::Fixpipe<Result, Sum, AscendC::CFG_ROW_MAJOR>(result, sums, words, params);
        // CANN 9 has already released the words, so hold back the copy of the next ones.
        const event_t id = static_cast<event_t>(GetTPipePtr()->FetchEventID(AscendC::HardEvent::FIX_MTE2));
        AscendC::SetFlag<AscendC::HardEvent::FIX_MTE2>(id);
        AscendC::WaitFlag<AscendC::HardEvent::FIX_MTE2>(id);
    } else {
        params.deqScalar = block.quantScalar;
        AscendC::Fixpipe<Result, Sum, AscendC::CFG_ROW_MAJOR>(result, sums, params);
    }
}

}  // namespace opdsl
