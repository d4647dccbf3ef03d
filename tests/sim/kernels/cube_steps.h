// The steps of a product on the cube unit, for whichever chip it is built for.
#pragma once

#include "bench.h"

#define ON_CUBE KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY)
#define MIXED KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2)

constexpr bool kIsNew = __NPU_ARCH__ == 3510;
constexpr FixpipeConfig kToBuffer{CO2Layout::ROW_MAJOR, true};

template <typename T>
constexpr int kBitsOf = Model::BitsOf(Model::kTypeOf<T>);
template <typename T>
constexpr int kC0 = 256 / kBitsOf<T>;

template <typename T>
LocalTensor<T> At(TPosition position, uint32_t address, uint32_t bytes = kBytes)
{
    return LocalTensor<uint8_t>(position, address, bytes).ReinterpretCast<T>();
}

template <typename T = half>
LocalTensor<T> L1(int slot) { return At<T>(TPosition::A1, slot * kBytes); }
template <typename T = half>
LocalTensor<T> L0a() { return At<T>(TPosition::A2, 0); }
template <typename T = half>
LocalTensor<T> L0b() { return At<T>(TPosition::B2, 0); }
template <typename T = float>
LocalTensor<T> L0c() { return At<T>(TPosition::CO1, 0); }
template <typename T = float>
LocalTensor<T> BiasTable() { return At<T>(TPosition::C2, 0, 1024); }

// Each strip has `rows` rounded up to a multiple of `unit`.
template <typename T>
void Stage(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint16_t rows, uint16_t columns, uint16_t pitch, int unit = 16)
{
    const int packed = kBitsOf<T> == 4 ? 2 : 1;
    DataCopy(dst, src, Nd2NzParams(1, rows, columns / packed, 0, pitch / packed, AlignUp(rows, unit), 1, 0));
}

// From Nz of [m, k].
template <typename T>
void LoadLeft(const LocalTensor<T>& dst, const LocalTensor<T>& src, int m, int k)
{
    const int tall = Ceil(m, 16), strips = Ceil(k, kC0<T>);
    if (kIsNew) {
        return LoadData(dst, src, LoadData2DParamsV2(0, 0, tall, strips, tall, tall, false, 0));
    }
    for (int i = 0; i < tall; ++i) {
        LoadData(dst[i * strips * 16 * kC0<T>], src, LoadData2DParams(i, strips, tall, 0, 0, false, 0));
    }
}

// From Nz of [n, k].
template <typename T>
void LoadRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, int n, int k)
{
    kIsNew ? LoadLeft(dst, src, n, k) : LoadData(dst, src, LoadData2DParams(0, Ceil(n, 16) * Ceil(k, kC0<T>), 1, 0, 0, false, 0));
}

// Leaves x as [m, k] in L0A, and y as [n, k] in L0B.
template <typename T = half>
void Operands(const Arguments& in, int m = 32, int n = 32, int k = 32)
{
    Stage(L1<T>(0), Gm<T>(in.x), m, k, k);
    Stage(L1<T>(1), Gm<T>(in.y), n, k, k);
    Order<HardEvent::MTE2_MTE1>();
    LoadLeft(L0a<T>(), L1<T>(0), m, k);
    LoadRight(L0b<T>(), L1<T>(1), n, k);
    PipeBarrier<PIPE_ALL>();
}

inline MmadParams Fresh(int m = 32, int n = 32, int k = 32, int unitFlag = 0) { return MmadParams(m, n, k, unitFlag, false, true); }
inline MmadParams Added(int m = 32, int n = 32, int k = 32) { return MmadParams(m, n, k, 0, false, false); }
inline FixpipeParamsV220 AsNd(int m = 32, int n = 32) { return FixpipeParamsV220(n, m, AlignUp(m, 16), n, false); }

template <typename T = half, typename Sum = float>
void Sums(const Arguments& in, int m = 32, int n = 32, int k = 32)
{
    Operands<T>(in, m, n, k);
    Mmad(L0c<Sum>(), L0a<T>(), L0b<T>(), Fresh(m, n, k));
    Order<HardEvent::M_FIX>();
}

template <typename Sum = float>
void StoreSums(const Arguments& in, int m = 32, int n = 32)
{
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm<Sum>(in.z), L0c<Sum>(), AsNd(m, n));
}
