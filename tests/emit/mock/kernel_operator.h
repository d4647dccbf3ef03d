// The part of Ascend C that a skeleton calls, with its limits checked.
#pragma once

#include <cmath>
#include <cstring>
#include <deque>
#include <initializer_list>

#include "device.h"

#define __aicore__
#define __global__
#define KERNEL_TASK_TYPE_DEFAULT(type)

using GM_ADDR = uint8_t*;
struct half { uint16_t bits; };
struct bfloat16_t { uint16_t bits; };
enum { PIPE_ALL };

enum QuantMode_t { REQ8, VREQ8, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE };

namespace AscendC {

struct FixpipeParamsV220 {
    uint64_t mSize, nSize, srcStride, dstStride, quantPre, deqScalar, reluEn, ndNum;
};

using mock::Check;

enum class TPosition { VECIN, VECOUT, VECCALC };

inline int64_t GetBlockIdx() { return mock::core; }
inline void Trap() { throw mock::Trapped{}; }
template <int Pipe>
void PipeBarrier() {}

template <typename T>
struct GlobalTensor {
    T* address;
    void SetGlobalBuffer(T* start) { address = start; }
    GlobalTensor operator[](int64_t offset) const { return {address + offset}; }
};

template <typename T>
struct LocalTensor {
    T* address;
    int64_t count;

    LocalTensor operator[](int64_t offset) const
    {
        Check(offset * sizeof(T) % 32 == 0, "a local tensor starts on a block");
        return {address + offset, count - offset};
    }

    template <typename U>
    LocalTensor<U> ReinterpretCast() const
    {
        return {reinterpret_cast<U*>(address), int64_t(count * sizeof(T) / sizeof(U))};
    }

    T& At(int64_t index) const
    {
        Check(0 <= index && index < count, "an access stays inside its buffer");
        return address[index];
    }
};

struct Buffers {
    std::vector<std::vector<uint8_t>> memory;
    std::deque<LocalTensor<uint8_t>> free, queued;
};

template <TPosition Position, int Depth>
struct TQue : Buffers {
    template <typename T>
    LocalTensor<T> AllocTensor()
    {
        const LocalTensor<T> tensor = Pop(free, "a queue has a free buffer");
        std::memset(tensor.address, 0xA5, tensor.count);
        return tensor;
    }

    void EnQue(LocalTensor<uint8_t> tensor)
    {
        Check(queued.size() < Depth, "a queue has room");
        queued.push_back(tensor);
    }

    template <typename T>
    LocalTensor<T> DeQue() { return Pop(queued, "a queue is not empty"); }
    void FreeTensor(LocalTensor<uint8_t> tensor) { free.push_back(tensor); }

    static LocalTensor<uint8_t> Pop(std::deque<LocalTensor<uint8_t>>& tensors, const char* rule)
    {
        Check(!tensors.empty(), rule);
        const LocalTensor<uint8_t> tensor = tensors.front();
        tensors.pop_front();
        return tensor;
    }
};

template <TPosition Position>
struct TBuf : Buffers {
    template <typename T>
    LocalTensor<T> Get() { return free[0].template ReinterpretCast<T>(); }
};

class TPipe {
public:
    template <TPosition Position, int Depth>
    void InitBuffer(TQue<Position, Depth>& queue, uint8_t count, uint32_t bytes)
    {
        Check((counts_[Position] += count) <= 8, "a position has 8 buffers at most");
        Take(queue, count, bytes);
    }

    template <TPosition Position>
    void InitBuffer(TBuf<Position>& buffer, uint32_t bytes) { Take(buffer, 1, bytes); }
    void Reset() { *this = {}; }

private:
    void Take(Buffers& buffers, int count, int64_t bytes)
    {
        Check(bytes > 0 && bytes % 32 == 0, "a buffer is some whole blocks");
        Check((taken_ += count * bytes) <= mock::UbBytes(), "the buffers fit");
        buffers.memory.assign(count, std::vector<uint8_t>(bytes));
        for (auto& memory : buffers.memory) {
            buffers.free.push_back({memory.data(), bytes});
        }
    }

    std::map<TPosition, int> counts_;
    int64_t taken_ = 0;
};

struct DataCopyExtParams {
    uint16_t blockCount;
    uint32_t blockLen, srcStride, dstStride, rsv;
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad;
    uint8_t leftPadding, rightPadding;
    T paddingValue;
};

using Local = LocalTensor<uint8_t>;
using Global = GlobalTensor<uint8_t>;

inline void Copy(Local local, Global global, DataCopyExtParams params, bool stores)
{
    Check(1 <= params.blockCount && params.blockCount <= 4095, "a copy has 1 to 4095 bursts");
    const int64_t length = params.blockLen, blocks = (length + 31) / 32;
    for (int64_t i = 0; i < params.blockCount; ++i) {
        const Local near = local[i * 32 * (blocks + (stores ? params.srcStride : params.dstStride))];
        uint8_t* far = global.address + i * (length + (stores ? params.dstStride : params.srcStride));
        near.At(32 * blocks - 1);
        mock::Touch(far, length, stores);
        std::memcpy(stores ? far : near.address, stores ? near.address : far, length);
    }
}

inline void DataCopy(Local to, Global from, uint32_t count) { Copy(to, from, {1, count / 32 * 32}, false); }
inline void DataCopy(Global to, Local from, uint32_t count) { Copy(from, to, {1, count / 32 * 32}, true); }

#ifndef MOCK_LACKS_DATA_COPY_PAD
inline void DataCopyPad(Local to, Global from, DataCopyExtParams params, DataCopyPadExtParams<uint8_t>)
{
    Copy(to, from, params, false);
}
inline void DataCopyPad(Global to, Local from, DataCopyExtParams params) { Copy(from, to, params, true); }
#endif

}  // namespace AscendC

// For the Compute steps that tests fill in: an element of a tile, by its place in the whole tensor.
template <typename T, typename Box>
T& Element(const AscendC::LocalTensor<T>& tile, const Box& box, std::initializer_list<int64_t> place)
{
    mock::Check(place.size() == std::size(box.axis), "a place names every axis of its box");
    int64_t index = 0;
    const auto* range = box.axis;
    for (const int64_t at : place) {
        mock::Check(range->start <= at && at < range->start + range->count, "a tile holds what it needs");
        const bool isLast = range + 1 == std::end(box.axis);
        index = index * (isLast ? box.Pitch() / int64_t(sizeof(T)) : range->count) + at - range->start;
        ++range;
    }
    return tile.At(index);
}

#define EACH(i, loop) for (int64_t i = tile.span[loop].start; i < tile.span[loop].start + tile.span[loop].count; ++i)
#define AT(name, ...) Element(name##Local, name##Box(t, tile), {__VA_ARGS__})
