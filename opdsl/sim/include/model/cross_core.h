// Ordering between cores. Only SyncAll checks the workspaces that it takes.
#pragma once

#include "model/arch.h"
#include "model/events.h"
#include "model/tensors.h"

namespace AscendC {
namespace Model {

void MeetInHardware(const Call& call, bool isVectorOnly, pipe_t trigger = PIPE_ALL, pipe_t held = PIPE_ALL);
void MeetInMemory(const Call& call, bool isVectorOnly, const Global& flags, const Local& scratch, int64_t usedCores);
void SetBlockFlag(const Call& call, int64_t block, int id);
void WaitBlockFlag(const Call& call, int64_t block, int id);
void SetCoreFlag(const Call& call, int mode, pipe_t pipe, int id);
void WaitCoreFlag(const Call& call, int mode, pipe_t pipe, int id);

}  // namespace Model

#if OPDSL_HAS_REGISTERS
struct SyncAllConfig {
    pipe_t triggerPipe;
    pipe_t waitPipe;
};
inline constexpr SyncAllConfig DEFAULT_SYNC_ALL_CONFIG = {PIPE_ALL, PIPE_ALL};

template <bool isAIVOnly = true, const SyncAllConfig& config = DEFAULT_SYNC_ALL_CONFIG>
void SyncAll(OPDSL_SITE) { Model::MeetInHardware({"SyncAll", site}, isAIVOnly, config.triggerPipe, config.waitPipe); }
#else
template <bool isAIVOnly = true>
void SyncAll(OPDSL_SITE) { Model::MeetInHardware({"SyncAll", site}, isAIVOnly); }
#endif
template <bool isAIVOnly = true>
void SyncAll(const GlobalTensor<int32_t>& gmWorkspace, const LocalTensor<int32_t>& ubWorkspace, int32_t usedCores = 0, OPDSL_SITE)
{
    Model::MeetInMemory({"SyncAll", site}, isAIVOnly, gmWorkspace.view, ubWorkspace.view, usedCores);
}

template <bool isAIVOnly = true>
void IBSet(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t block, int32_t id, OPDSL_SITE)
{
    Model::SetBlockFlag({"IBSet", site}, block, id);
}
template <bool isAIVOnly = true>
void IBWait(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t block, int32_t id, OPDSL_SITE)
{
    Model::WaitBlockFlag({"IBWait", site}, block, id);
}

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id, OPDSL_SITE) { Model::SetCoreFlag({"CrossCoreSetFlag", site}, mode, pipe, id); }
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, OPDSL_SITE) { Model::WaitCoreFlag({"CrossCoreWaitFlag", site}, mode, pipe, id); }

inline void InitDetermineComputeWorkspace(GlobalTensor<int32_t>&, LocalTensor<int32_t>&) {}
void WaitPreBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, OPDSL_SITE);
void NotifyNextBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, OPDSL_SITE);

}  // namespace AscendC
