// Ordering between cores. The workspaces that these calls take are not touched.
#pragma once

#include "model/events.h"
#include "model/tensors.h"

namespace AscendC {
namespace Model {

void MeetOtherCores(const Call& call, bool isVectorOnly, int64_t usedCores = 0);
void SetBlockFlag(const Call& call, int64_t block, int id);
void WaitBlockFlag(const Call& call, int64_t block, int id);
void SetCoreFlag(const Call& call, int mode, pipe_t pipe, int id);
void WaitCoreFlag(const Call& call, int mode, pipe_t pipe, int id);

}  // namespace Model

template <bool isAIVOnly = true>
void SyncAll(OPDSL_SITE) { Model::MeetOtherCores({"SyncAll", site}, isAIVOnly); }
template <bool isAIVOnly = true>
void SyncAll(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t usedCores = 0, OPDSL_SITE)
{
    Model::MeetOtherCores({"SyncAll", site}, isAIVOnly, usedCores);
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
