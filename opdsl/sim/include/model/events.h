// Ordering between the pipes of one core.
#pragma once

#include "model/breach.h"

enum pipe_t : uint8_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

namespace AscendC {

#define OPDSL_EVENT(from, to) from##_##to = PIPE_##from * PIPE_ALL + PIPE_##to
#define OPDSL_EVENTS(one, other) OPDSL_EVENT(one, other), OPDSL_EVENT(other, one)
enum class HardEvent : uint8_t {
    OPDSL_EVENTS(MTE2, V), OPDSL_EVENTS(MTE3, V), OPDSL_EVENTS(MTE2, MTE3), OPDSL_EVENT(V, V),
    OPDSL_EVENTS(S, V), OPDSL_EVENTS(S, MTE2), OPDSL_EVENTS(S, MTE3),
    OPDSL_EVENTS(MTE1, MTE2), OPDSL_EVENTS(MTE1, MTE3), OPDSL_EVENTS(MTE1, V), OPDSL_EVENTS(MTE1, M),
    OPDSL_EVENTS(M, V), OPDSL_EVENTS(M, MTE2), OPDSL_EVENT(M, S), OPDSL_EVENTS(FIX, M),
    OPDSL_EVENTS(FIX, MTE1), OPDSL_EVENTS(FIX, MTE2), OPDSL_EVENT(FIX, MTE3), OPDSL_EVENT(FIX, S), OPDSL_EVENT(FIX, FIX),
    MAX = PIPE_ALL * PIPE_ALL,
};
#undef OPDSL_EVENTS
#undef OPDSL_EVENT

using TEventID = int8_t;
using MutexID = uint8_t;

namespace Model {

constexpr HardEvent EventBetween(pipe_t from, pipe_t to) { return HardEvent(from * PIPE_ALL + to); }

void Set(const Call& call, HardEvent event, int id);
void Wait(const Call& call, HardEvent event, int id);
void Barrier(const Call& call, pipe_t pipe);
TEventID FreeEvent(const Call& call, HardEvent event);
TEventID ReserveEvent(const Call& call, HardEvent event);
void ReleaseEvent(const Call& call, HardEvent event, int id);
void Lock(const Call& call, pipe_t pipe, int id);
void Unlock(const Call& call, pipe_t pipe, int id);

}  // namespace Model

template <HardEvent event>
void SetFlag(int32_t id, OPDSL_SITE) { Model::Set({"SetFlag", site}, event, id); }

template <HardEvent event>
void WaitFlag(int32_t id, OPDSL_SITE) { Model::Wait({"WaitFlag", site}, event, id); }

template <pipe_t pipe>
void PipeBarrier(OPDSL_SITE) { Model::Barrier({"PipeBarrier", site}, pipe); }

template <pipe_t from, pipe_t to>
struct TQueSync {
    void SetFlag(TEventID id, OPDSL_SITE) { Model::Set({"SetFlag", site}, Model::EventBetween(from, to), id); }
    void WaitFlag(TEventID id, OPDSL_SITE) { Model::Wait({"WaitFlag", site}, Model::EventBetween(from, to), id); }
};

struct Mutex {
    template <pipe_t pipe>
    static void Lock(MutexID id, OPDSL_SITE) { Model::Lock({"Mutex::Lock", site}, pipe, id); }
    template <pipe_t pipe>
    static void Unlock(MutexID id, OPDSL_SITE) { Model::Unlock({"Mutex::Unlock", site}, pipe, id); }
};

MutexID AllocMutexID(OPDSL_SITE);
void ReleaseMutexID(MutexID id, OPDSL_SITE);

}  // namespace AscendC
