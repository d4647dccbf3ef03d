// Local and global tensors: typed views, whose every access goes through the model.
#pragma once

#include "model/breach.h"
#include "model/keywords.h"
#include "model/numbers.h"

namespace AscendC {

enum class TPosition : uint8_t {
    GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC, SPM, TSCM,
    C2PIPE2GM, C2PIPE2LOCAL, MAX,
};
using QuePosition = TPosition;
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX };
enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };

constexpr int K_MAX_DIM = 8;
constexpr int K_MAX_SHAPE_DIM = 8;

struct ShapeInfo {
    ShapeInfo() = default;
    ShapeInfo(uint8_t rank, const uint32_t sizes[], uint8_t originalRank, const uint32_t originalSizes[],
              DataFormat format, OPDSL_SITE);
    ShapeInfo(uint8_t rank, const uint32_t sizes[], DataFormat format = DataFormat::ND, OPDSL_SITE)
        : ShapeInfo(rank, sizes, rank, sizes, format, site) {}

    uint8_t shapeDim = 0;
    uint8_t originalShapeDim = 0;
    uint32_t shape[K_MAX_SHAPE_DIM] = {};
    uint32_t originalShape[K_MAX_SHAPE_DIM] = {};
    DataFormat dataFormat = DataFormat::ND;
};

struct TBuffAddr {
    uint32_t dataLen;
    uint32_t bufferAddr;
    uint8_t logicPos;
};

uint64_t GetShapeSize(const ShapeInfo& info);

namespace Model {

// The memories of a core. The last three have no position: each lies beside L0A or L0B, whose addresses it follows.
enum Area : uint8_t { kGm, kUb, kL1, kL0a, kL0b, kL0c, kBiasTable, kFixpipeBuffer, kScalesOfA, kScalesOfB, kSparseIndices, kAreas };

constexpr Area AreaOf(TPosition position)
{
    constexpr Area areas[] = {kGm, kL1, kL0a, kL1, kL0b, kL1, kBiasTable, kL0c, kGm, kUb, kUb, kUb, kGm, kL1, kFixpipeBuffer, kGm, kGm};
    return areas[static_cast<int>(position)];
}

// A part of one of them, in bytes.
struct Local {
    DType type;
    TPosition position = TPosition::MAX;  // until the tensor is given memory
    int64_t address = 0;
    int64_t end = 0;
    int buffer = -1;     // of the TPipe, if it came from one
    uint32_t lease = 0;  // tells one AllocTensor of that buffer from the next

    Local From(int64_t element) const;
    Local As(DType other) const;
    int64_t Bytes() const { return end > address ? end - address : 0; }
    Area Where() const { return AreaOf(position); }
};

struct Global {
    DType type;
    uint8_t* base = nullptr;  // as given to SetGlobalBuffer: it names the allocation
    int64_t offset = 0;
    int64_t end = -1;  // from `base`, if a size was given
    bool bypassesL2 = false;

    Global From(int64_t element) const;
};

Local PlaceTensor(const Call& call, DType type, TPosition position, int64_t address, int64_t count);
void GetElement(const Call& call, const Local& tensor, int64_t index, void* value);
void SetElement(const Call& call, const Local& tensor, int64_t index, const void* value);
void GetElement(const Call& call, const Global& tensor, int64_t index, void* value);
void SetElement(const Call& call, const Global& tensor, int64_t index, const void* value);

// Stands for the reference that `tensor(i)` gives, so that reads can be told from writes.
template <typename T, typename View>
struct Element {
    operator T() const
    {
        T value;
        GetElement({"operator()", site}, view, index, &value);
        return value;
    }
    void operator=(T value) const { SetElement({"operator()", site}, view, index, &value); }
    void operator=(const Element& other) const { *this = T(other); }

    View view;
    int64_t index;
    Site site;
};

}  // namespace Model

template <typename T>
class LocalTensor {
public:
    using PrimType = T;

    LocalTensor() = default;
    explicit LocalTensor(const Model::Local& part) : view(part.As(Model::kTypeOf<T>)) {}
    LocalTensor(TPosition position, uint32_t address, uint32_t count, OPDSL_SITE)
        : view(Model::PlaceTensor({"LocalTensor", site}, Model::kTypeOf<T>, position, address, count)) {}

    LocalTensor operator[](uint32_t offset) const { return LocalTensor(view.From(offset)); }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const { return LocalTensor<U>(view); }

    T GetValue(uint32_t index, OPDSL_SITE) const
    {
        T value;
        Model::GetElement({"GetValue", site}, view, index, &value);
        return value;
    }
    template <typename S>
    void SetValue(uint32_t index, S value, OPDSL_SITE) const
    {
        const T converted = static_cast<T>(value);
        Model::SetElement({"SetValue", site}, view, index, &converted);
    }
    Model::Element<T, Model::Local> operator()(uint32_t index, OPDSL_SITE) const { return {view, index, site}; }

    uint64_t GetPhyAddr(uint32_t offset = 0) const { return view.From(offset).address; }
    int32_t GetPosition() const { return static_cast<int32_t>(view.position); }
    uint32_t GetSize() const { return view.Bytes() * 8 / Model::BitsOf(view.type); }
    void SetSize(uint32_t count) { view.end = view.From(count).address; }
    void SetBufferLen(uint32_t bytes) { view.end = view.address + bytes; }
    void SetAddr(const TBuffAddr& at) { view = {view.type, TPosition(at.logicPos), at.bufferAddr, at.bufferAddr + at.dataLen}; }
    void SetShapeInfo(const ShapeInfo& info) { shape_ = info; }
    ShapeInfo GetShapeInfo() const { return shape_; }

    Model::Local view{Model::kTypeOf<T>};

private:
    ShapeInfo shape_;
};

template <typename T>
class GlobalTensor {
public:
    using PrimType = T;

    void SetGlobalBuffer(T* buffer) { view = {view.type, (uint8_t*)buffer}; }
    void SetGlobalBuffer(T* buffer, uint64_t count)
    {
        SetGlobalBuffer(buffer);
        view.end = (count * Model::BitsOf(view.type) + 7) / 8;
    }

    GlobalTensor operator[](uint64_t offset) const
    {
        GlobalTensor rest;
        rest.view = view.From(offset);
        return rest;
    }
    template <typename U>
    GlobalTensor<U> ReinterpretCast() const
    {
        GlobalTensor<U> other;
        other.view = {Model::kTypeOf<U>, view.base, view.offset, view.end, view.bypassesL2};
        return other;
    }

    T GetValue(uint64_t index, OPDSL_SITE) const
    {
        T value;
        Model::GetElement({"GetValue", site}, view, index, &value);
        return value;
    }
    void SetValue(uint64_t index, T value, OPDSL_SITE) { Model::SetElement({"SetValue", site}, view, index, &value); }
    Model::Element<T, Model::Global> operator()(uint64_t index, OPDSL_SITE) const
    {
        return {view, static_cast<int64_t>(index), site};
    }

    T* GetPhyAddr(uint64_t offset = 0) const { return (T*)(view.base + view.From(offset).offset); }
    uint64_t GetSize() const { return view.end < 0 ? 0 : (view.end - view.offset) * 8 / Model::BitsOf(view.type); }
    void SetShapeInfo(const ShapeInfo& info) { shape_ = info; }
    ShapeInfo GetShapeInfo() const { return shape_; }
    template <CacheRwMode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode mode) { view.bypassesL2 = mode == CacheMode::CACHE_MODE_DISABLE; }

    Model::Global view{Model::kTypeOf<T>};

private:
    ShapeInfo shape_;
};

}  // namespace AscendC
