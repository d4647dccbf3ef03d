// A core's identity and modes, ordering between cores, and stopping or printing from a kernel.
#pragma once

#include <cstdio>

#include "model/events.h"
#include "model/tensors.h"

namespace AscendC {

enum class MaskMode : uint8_t { NORMAL, COUNTER };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class MemDsbT : uint8_t { ALL, DDR, UB, SEQ };

constexpr int32_t MIX = 0;
constexpr int32_t AIC = 1;
constexpr int32_t AIV = 2;

namespace Model {

enum class Atomic { kNone, kAdd, kMax, kMin };

int32_t CoreType();
void SetAtomic(const Call& call, Atomic kind, DType type);
void DropLines(const Call& call, const Global& tensor, CacheLine extent, const DcciDst* target);
[[noreturn]] void RefuseRegisters(const Call& call);
void AwaitMemory(const Call& call, MemDsbT memory);
void SetMaskBits(uint64_t high, uint64_t low);
void SetMaskLength(const Call& call, DType type, MaskMode mode, int64_t length);
void Dump(const Call& call, const Local& tensor, uint32_t label, uint32_t count);

template <typename T>
auto Printable(T value)
{
    if constexpr (std::is_class_v<T>) {
        return static_cast<float>(value);
    } else {
        return value;
    }
}

}  // namespace Model

constexpr uint32_t GetVecLen() { return 256; }

int64_t GetBlockIdx();
int64_t GetBlockNum();
int64_t GetSubBlockIdx();
int64_t GetSubBlockNum();
int64_t GetTaskRatio();
inline int64_t GetTaskRation() { return GetTaskRatio(); }
int64_t GetSystemCycle();  // times are worked out only afterwards, so this counts the core's calls
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

void InitSocState();
void SetMaskCount();
void SetMaskNorm();
void ResetMask();
void SetDeqScale(half scale);

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) { Model::SetMaskBits(high, low); }
template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t length, OPDSL_SITE)
{
    Model::SetMaskLength({"SetVectorMask", site}, Model::kTypeOf<T>, mode, length);
}

template <typename T>
void SetAtomicAdd(OPDSL_SITE) { Model::SetAtomic({"SetAtomicAdd", site}, Model::Atomic::kAdd, Model::kTypeOf<T>); }
template <typename T>
void SetAtomicMax(OPDSL_SITE) { Model::SetAtomic({"SetAtomicMax", site}, Model::Atomic::kMax, Model::kTypeOf<T>); }
template <typename T>
void SetAtomicMin(OPDSL_SITE) { Model::SetAtomic({"SetAtomicMin", site}, Model::Atomic::kMin, Model::kTypeOf<T>); }
void SetAtomicNone();
inline void DisableDmaAtomic() { SetAtomicNone(); }

template <typename T, CacheLine extent>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst, OPDSL_SITE)
{
    Model::DropLines({"DataCacheCleanAndInvalid", site}, dst.view, extent, nullptr);
}
template <typename T, CacheLine extent, DcciDst target>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst, OPDSL_SITE)
{
    const DcciDst given = target;
    Model::DropLines({"DataCacheCleanAndInvalid", site}, dst.view, extent, &given);
}
template <MemDsbT memory>
void DataSyncBarrier(OPDSL_SITE) { Model::AwaitMemory({"DataSyncBarrier", site}, memory); }

void Trap(OPDSL_SITE);

// One template, which loses to the C library's own where both are visible.
template <typename... Values>
void printf(const char* format, Values... values)
{
    std::printf(format, Model::Printable(values)..., 0);
}
template <typename... Values>
void PRINTF(const char* format, Values... values) { AscendC::printf(format, values...); }

template <typename T>
void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count, OPDSL_SITE)
{
    Model::Dump({"DumpTensor", site}, tensor.view, label, count);
}

}  // namespace AscendC

#define block_idx (::AscendC::GetBlockIdx())
#define block_num (::AscendC::GetBlockNum())
#define g_coreType (::AscendC::Model::CoreType())
#define ASCEND_IS_AIV (g_coreType != ::AscendC::AIC)
#define ASCEND_IS_AIC (g_coreType != ::AscendC::AIV)

#define OPDSL_ASSERT(name, condition)                                                                  \
    ((condition) ? void()                                                                              \
                 : ::AscendC::Model::Fail({name, {__FILE__, __LINE__}}, ::AscendC::Model::Rule::kTrap, \
                                          {"`" #condition "` is false"}))
#define ASCENDC_ASSERT(condition, ...) OPDSL_ASSERT("ASCENDC_ASSERT", condition)
#define ascendc_assert(condition, ...) OPDSL_ASSERT("ascendc_assert", condition)
#undef assert
#define assert(condition, ...) OPDSL_ASSERT("assert", condition)
#define ASSERT(condition) OPDSL_ASSERT("ASSERT", condition)

template <auto function, typename... Arguments>
void asc_vf_call(Arguments... arguments)
{
    function(arguments...);
}
