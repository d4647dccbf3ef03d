// Stands in for what the vendor's compiler and its CPU debugging library declare, which a checkout
// of asc-devkit lacks. It is only for type-checking: nothing here has a definition or a true value.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <unistd.h>

#define __aicore__
#define __global__
#define __host__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __biasbuf__
#define __ssbuf__
#define __simd_vf__
#define __simd_callee__
#define __simt_vf__
#define __simt_callee__
#define __no_simd_vf_fusion__
#define __sync_alias__
#define __sync_noalias__
#define __check_sync_alias__
#define __sync_in__
#define __sync_out__
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __inout_pipe__(...)
#define __disable_kernel_type_autoinfer__
#define __BLOCK_LOCAL__
#define __WORKGROUP_LOCAL__
#define __VEC_SCOPE__
#define ASCENDC_HOST_AICORE

template <int kind, class Bits>
struct StubFloat {
    StubFloat() = default;
    constexpr StubFloat(double) : val() {}
    operator float() const;
    float ToFloat() const;
    StubFloat& operator+=(float);
    StubFloat& operator-=(float);
    StubFloat& operator*=(float);
    StubFloat& operator/=(float);
    Bits val;
};
using half = StubFloat<0, uint16_t>;
using bfloat16_t = StubFloat<1, uint16_t>;
using hifloat8_t = StubFloat<2, uint8_t>;
using fp8_e4m3fn_t = StubFloat<3, uint8_t>;
using fp8_e5m2_t = StubFloat<4, uint8_t>;
using fp8_e8m0_t = StubFloat<5, uint8_t>;
using fp4x2_e2m1_t = StubFloat<6, uint8_t>;
using fp4x2_e1m2_t = StubFloat<7, uint8_t>;
struct int4x2_t {
    uint8_t val;
};
namespace bfloat16 {
using Bf16T = bfloat16_t;
}

template <class Element>
struct StubRegister {
    Element lanes[256 / sizeof(Element)];
};
using vector_u8 = StubRegister<uint8_t>;
using vector_u16 = StubRegister<uint16_t>;
using vector_u32 = StubRegister<uint32_t>;
using vector_u64 = StubRegister<uint64_t>;
using vector_s8 = StubRegister<int8_t>;
using vector_s16 = StubRegister<int16_t>;
using vector_s32 = StubRegister<int32_t>;
using vector_s64 = StubRegister<int64_t>;
using vector_f16 = StubRegister<half>;
using vector_bf16 = StubRegister<bfloat16_t>;
using vector_f32 = StubRegister<float>;
using vector_hif8 = StubRegister<hifloat8_t>;
using vector_f8e4m3 = StubRegister<fp8_e4m3fn_t>;
using vector_f8e5m2 = StubRegister<fp8_e5m2_t>;
using vector_f8e8m0 = StubRegister<fp8_e8m0_t>;
using vector_f4e2m1x2 = StubRegister<fp4x2_e2m1_t>;
using vector_f4e1m2x2 = StubRegister<fp4x2_e1m2_t>;
using vector_s4x2 = StubRegister<char>;
using vector_align = StubRegister<bool>;
using vector_bool = uint8_t;
using vector_address = int32_t;

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX = 10 };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };
enum mem_t { L1, L0A, L0B, L0C, UB, BT };
enum pad_t { PAD_NONE };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum atomic_type_t { ATOMIC_NONE };
enum atomic_op_t { ATOMIC_SUM };
enum addr_cal_mode_t { inc, dec };
enum Order_t { VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX };
enum ub_addr8_t { VA0, VA1, VA2, VA3, VA4, VA5, VA6, VA7 };
enum vpart_t { L128, H128 };
enum QuantMode_post { NoConv };
enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, REQ8, VREQ8, QF322B8_PRE, VQF322B8_PRE,
    QF322F16_PRE, VQF322F16_PRE, QF322BF16_PRE, VQF322BF16_PRE, QF322F32_PRE, VQF322F32_PRE,
    QF322FP8_PRE, VQF322FP8_PRE, QF322HIF8_PRE, VQF322HIF8_PRE, QF322HIF8_PRE_HYBRID,
    VQF322HIF8_PRE_HYBRID, QS322BF16_PRE, VQS322BF16_PRE,
};
enum Literal {
    MODE_ZEROING, POST_UPDATE, LOWER, HIGHER, PART_EVEN, PAT_ALL, PAT_ALLF, ROUND_R, ROUND_Z, RS_DISABLE,
    LD_VST, ST_VLD, ST_VST, SV_ALL, VLD_ST, VLD_VST, VST_LD, VST_ST, VST_VLD, VST_VST, VS_ALL, VV_ALL,
};
enum class ROUND { CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD, CAST_HYBRID };
// The headers only cast their own enums to these.
enum class Bin;
enum class CpuMode;
enum class Dist;
enum class DistVST;
enum class HiloPart;
enum class Order;
enum class Part;
enum class Part_T;
enum class Pat;
enum class Pos;
enum class Post;
enum class RoundingSaturation;
enum class Spr;
enum class StoreMode;

enum class KernelMode { MIX_MODE, AIC_MODE, AIV_MODE, MIX_AIC_1_1 };
extern KernelMode g_kernelMode;
extern int64_t block_idx, block_num;
extern int32_t g_coreType, g_taskRation, sub_block_idx;
extern uint64_t g_tilingKey, g_fixpipeNdNzParam;
uint64_t VagCpuSim(...);
namespace AscendC {
extern const int MIX_TYPE, AIC_TYPE, AIV_TYPE;
extern bool g_isVdeq;
void* GmAlloc(size_t bytes);
void GmFree(void* address);
}  // namespace AscendC

#include "intrinsics.h"
