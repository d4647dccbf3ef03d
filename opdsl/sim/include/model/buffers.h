// Who owns which part of a core's memories: TPipe, its queues and buffers, and static allocation.
#pragma once

#include "model/events.h"
#include "model/tensors.h"

namespace AscendC {
namespace Model {

// The core keeps the state, so that a queue which outlives its TPipe is harmless.
struct Queue {
    TPosition from;
    TPosition to;
    int depth;
    int id = -1;

    Local Alloc(const Call& call) const;
    void EnQue(const Call& call, const Local& tensor, TPosition source, TPosition target) const;
    Local DeQue(const Call& call, const Local* inPlace = nullptr) const;
    void Free(const Call& call, const Local& tensor) const;
    void FreeEvents(const Call& call) const;
    int Queued(const Call& call) const;
    int Idle(const Call& call) const;
};

// A range of one memory that is handed out from its start.
struct Arena {
    int64_t start = 0;
    int64_t next = 0;
    int64_t end = 0;
    Area area = kUb;
    bool isOfPipe = false;  // then it stands for the core's arenas in the other memories too

    void InitQueue(const Call& call, Queue& queue, int64_t buffers, int64_t bytes);
    Local InitBuffer(const Call& call, TPosition position, int64_t bytes);
    Arena Carve(const Call& call, TPosition position, int64_t bytes, const Arena* shared = nullptr);
    void Reset(const Call& call);
};

Local PartOfBuffer(const Call& call, const Local& whole, int64_t offset, int64_t bytes);

// All that lies above the last InitBuffer, as bytes. It may be empty.
Local StackSpace(const Call& call);

// Where the tensors of a TQue come from.
constexpr TPosition SourceFor(TPosition position)
{
    const Area area = AreaOf(position);
    return position == TPosition::VECIN || area == kL1 ? TPosition::GM : area == kUb || area == kL0c ? position : TPosition::A1;
}

template <typename T>
constexpr int64_t BytesOf(int64_t count) { return (count * BitsOf(kTypeOf<T>) + 7) / 8; }

}  // namespace Model

template <TPosition from, TPosition to, int32_t depth, auto mask = 0>
class TQueBind {
public:
    template <typename T>
    LocalTensor<T> AllocTensor(OPDSL_SITE) { return LocalTensor<T>(queue.Alloc({"AllocTensor", site})); }
    template <typename T>
    void AllocTensor(LocalTensor<T>& tensor, OPDSL_SITE) { tensor = AllocTensor<T>(site); }

    template <typename T>
    bool EnQue(const LocalTensor<T>& tensor, OPDSL_SITE) { return EnQue<from, to>(tensor, site); }
    template <TPosition source, TPosition target, typename T>
    bool EnQue(const LocalTensor<T>& tensor, OPDSL_SITE)
    {
        queue.EnQue({"EnQue", site}, tensor.view, source, target);
        return true;
    }

    template <typename T>
    LocalTensor<T> DeQue(OPDSL_SITE) { return LocalTensor<T>(queue.DeQue({"DeQue", site})); }
    template <TPosition source, TPosition target, typename T>
    LocalTensor<T> DeQue(OPDSL_SITE) { return DeQue<T>(site); }
    template <typename T>
    void DeQue(LocalTensor<T>& tensor, OPDSL_SITE) { queue.DeQue({"DeQue", site}, &tensor.view); }

    template <typename T>
    void FreeTensor(LocalTensor<T>& tensor, OPDSL_SITE) { queue.Free({"FreeTensor", site}, tensor.view); }
    void FreeAllEvent(OPDSL_SITE) { queue.FreeEvents({"FreeAllEvent", site}); }

    int32_t GetTensorCountInQue(OPDSL_SITE) { return queue.Queued({"GetTensorCountInQue", site}); }
    bool HasTensorInQue(OPDSL_SITE) { return queue.Queued({"HasTensorInQue", site}) > 0; }
    bool VacantInQue(OPDSL_SITE) { return queue.Queued({"VacantInQue", site}) < depth; }
    bool HasIdleBuffer(OPDSL_SITE) { return queue.Idle({"HasIdleBuffer", site}) > 0; }

    Model::Queue queue{from, to, depth};
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue : public TQueBind<Model::SourceFor(position),
                             position == TPosition::VECOUT || position == TPosition::CO1 ? TPosition::GM : position, depth, mask> {};

template <TPosition position = TPosition::LCM>
class TBuf {
public:
    template <typename T>
    LocalTensor<T> Get(OPDSL_SITE) { return LocalTensor<T>(Model::PartOfBuffer({"Get", site}, whole, 0, whole.Bytes())); }
    template <typename T>
    LocalTensor<T> Get(uint32_t count, OPDSL_SITE)
    {
        return LocalTensor<T>(Model::PartOfBuffer({"Get", site}, whole, 0, Model::BytesOf<T>(count)));
    }
    template <typename T>
    LocalTensor<T> GetWithOffset(uint32_t count, uint32_t byteOffset, OPDSL_SITE)
    {
        return LocalTensor<T>(Model::PartOfBuffer({"GetWithOffset", site}, whole, byteOffset, Model::BytesOf<T>(count)));
    }

    Model::Local whole{Model::kU8};
};

namespace Model {

// What TPipe and TBufPool share.
class Allocator {
public:
    template <typename Que>
    bool InitBuffer(Que& que, int64_t buffers, uint32_t bytes, OPDSL_SITE)
    {
        arena.InitQueue({"InitBuffer", site}, que.queue, buffers, bytes);
        return true;
    }
    template <TPosition position>
    bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, OPDSL_SITE)
    {
        buffer.whole = arena.InitBuffer({"InitBuffer", site}, position, bytes);
        return true;
    }
    template <typename Pool>
    bool InitBufPool(Pool& pool, uint32_t bytes, OPDSL_SITE)
    {
        pool.arena = arena.Carve({"InitBufPool", site}, Pool::kPosition, bytes);
        return true;
    }
    template <typename Pool, typename Other>
    bool InitBufPool(Pool& pool, uint32_t bytes, Other& shared, OPDSL_SITE)
    {
        pool.arena = arena.Carve({"InitBufPool", site}, Pool::kPosition, bytes, &shared.arena);
        return true;
    }

    Arena arena;
};

}  // namespace Model

template <TPosition position, uint32_t bufIDSize = 4>
class TBufPool : public Model::Allocator {
public:
    static constexpr TPosition kPosition = position;

    void Reset(OPDSL_SITE) { arena.Reset({"Reset", site}); }
};

class TPipe : public Model::Allocator {
public:
    TPipe(OPDSL_SITE);
    TPipe(const TPipe&) = delete;
    ~TPipe();

    void Init(OPDSL_SITE);
    void Reset(OPDSL_SITE);
    void Destroy(OPDSL_SITE);

    TEventID FetchEventID(HardEvent event, OPDSL_SITE) { return Model::FreeEvent({"FetchEventID", site}, event); }
    template <HardEvent event>
    TEventID FetchEventID(OPDSL_SITE) { return FetchEventID(event, site); }
    template <HardEvent event>
    TEventID AllocEventID(OPDSL_SITE) { return Model::ReserveEvent({"AllocEventID", site}, event); }
    template <HardEvent event>
    void ReleaseEventID(TEventID id, OPDSL_SITE) { Model::ReleaseEvent({"ReleaseEventID", site}, event, id); }
};

template <typename T, TPosition position>
bool PopStackBuffer(LocalTensor<T>& tensor, OPDSL_SITE)
{
    tensor = LocalTensor<T>(Model::StackSpace({"PopStackBuffer", site}));
    return true;
}

template <Hardware hardware = Hardware::UB>
class LocalMemAllocator {
public:
    uint32_t GetCurAddr() const { return next_; }

    template <TPosition position, typename T>
    LocalTensor<T> Alloc(uint32_t count, OPDSL_SITE)
    {
        const LocalTensor<T> tensor(position, next_, count, site);
        next_ += AlignUp(Model::BytesOf<T>(count), ONE_BLK_SIZE);
        return tensor;
    }
    template <TPosition position, typename T, uint32_t count>
    LocalTensor<T> Alloc(OPDSL_SITE) { return Alloc<position, T>(count, site); }
    template <typename T>
    LocalTensor<T> Alloc(uint32_t count, OPDSL_SITE) { return Alloc<kPosition, T>(count, site); }
    template <typename T, uint32_t count>
    LocalTensor<T> Alloc(OPDSL_SITE) { return Alloc<kPosition, T>(count, site); }

private:
    static constexpr TPosition kPositions[] = {TPosition::GM, TPosition::VECCALC, TPosition::A1, TPosition::A2,
                                               TPosition::B2, TPosition::CO1, TPosition::C2, TPosition::C2PIPE2GM};
    static constexpr TPosition kPosition = kPositions[static_cast<int>(hardware)];
    uint32_t next_ = 0;
};

}  // namespace AscendC

AscendC::TPipe* GetTPipePtr(OPDSL_SITE);
