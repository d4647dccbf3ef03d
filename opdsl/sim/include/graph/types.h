// The dtypes and formats of the operator registry. This is C++11, as a registered operator's host code is.
#pragma once

#include <cstdint>

#define OPDSL_GE_DTYPES(X) \
    X(UNDEFINED) X(FLOAT) X(FLOAT16) X(BF16) X(DOUBLE) X(BOOL) X(INT8) X(INT16) X(INT32) X(INT64) X(UINT8) X(UINT16) X(UINT32) \
    X(UINT64) X(INT4) X(INT2) X(UINT2) X(UINT1) X(HIFLOAT8) X(FLOAT8_E4M3FN) X(FLOAT8_E5M2) X(FLOAT8_E8M0) X(FLOAT4_E2M1) X(FLOAT4_E1M2)
#define OPDSL_GE_FORMATS(X) \
    X(ND) X(NCL) X(NCHW) X(NHWC) X(HWCN) X(CHWN) X(NCDHW) X(NDHWC) X(DHWCN) X(DHWNC) \
    X(FRACTAL_NZ) X(FRACTAL_ZZ) X(NC1HWC0) X(NDC1HWC0) X(FRACTAL_Z) X(FRACTAL_Z_3D) X(RESERVED)

namespace ge {

using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF;

#define OPDSL_DTYPE(name) DT_##name,
#define OPDSL_FORMAT(name) FORMAT_##name,
enum DataType { OPDSL_GE_DTYPES(OPDSL_DTYPE) };
enum Format { OPDSL_GE_FORMATS(OPDSL_FORMAT) };
#undef OPDSL_DTYPE
#undef OPDSL_FORMAT

inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xFF; }

}  // namespace ge
