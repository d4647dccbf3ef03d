// Matmul. As in CANN, ASCENDC_CUBE_ONLY decides whether a cube core or a vector core makes its calls.
#pragma once

#include "kernel_operator.h"
#include "lib/matmul_engine.h"

namespace AscendC {

template <TPosition POSITION, CubeFormat FORMAT, typename TYPE, bool ISTRANS = false,
          LayoutMode LAYOUT = LayoutMode::NONE, bool IBSHARE = false, TPosition = TPosition::GM>
struct MatmulType {
    using T = TYPE;
    static constexpr TPosition pos = POSITION;
    static constexpr CubeFormat format = FORMAT;
    static constexpr bool isTrans = ISTRANS;
    static constexpr LayoutMode layout = LAYOUT;
    static constexpr bool ibShare = IBSHARE;
};

template <auto copyOut = nullptr, auto copyA = nullptr, auto copyB = nullptr>
struct MatmulCallBackFunc {
    static constexpr Model::CopyOutCallback kCopyOut = copyOut;
    static constexpr bool kCopiesIn = copyA != nullptr || copyB != nullptr;
};

// These two differ only in their schedule.
namespace Impl::Detail {
template <const auto&, typename...>
struct MatmulPolicy {};
template <const auto&, typename...>
struct NBuffer33MatmulPolicy {};
}  // namespace Impl::Detail

// The plainest tiling with the shapes of `config`: L1 holds one base block of each input.
template <class A, class B, class C, class Bias>
constexpr MatmulApiStaticTiling GetMatmulApiTiling(const MatmulConfig& config, int32_t /*l1Size*/ = 0)
{
    MatmulApiStaticTiling tiling;
    tiling.cfg = config;
    if (config.basicM && config.basicN && config.basicK) {
        tiling.baseM = config.basicM;
        tiling.baseN = config.basicN;
        tiling.baseK = config.basicK;
        const int64_t rowBytes = config.basicK * Model::BitsOf(Model::kTypeOf<typename A::T>) / 8, halfOfL0 = 32 * 1024;
        tiling.dbL0A = config.basicM * rowBytes <= halfOfL0 ? 2 : 1;
        tiling.dbL0B = config.basicN * rowBytes <= halfOfL0 ? 2 : 1;
        tiling.isBias = config.enableSetBias;
    }
    if (config.singleCoreM && config.singleCoreN && config.singleCoreK) {
        tiling.M = tiling.singleCoreM = config.singleCoreM;
        tiling.N = tiling.singleCoreN = config.singleCoreN;
        tiling.Ka = tiling.Kb = tiling.singleCoreK = config.singleCoreK;
        tiling.stepM = tiling.stepN = tiling.stepKa = tiling.stepKb = tiling.depthA1 = tiling.depthB1 = tiling.dbL0C = 1;
        tiling.iterateOrder = 0;
    }
    return tiling;
}

namespace Model {

template <class Type>
constexpr MatrixType kMatrixType{Type::pos, Type::format, kTypeOf<typename Type::T>, Type::isTrans, Type::layout, Type::ibShare};

constexpr MatmulApiStaticTiling FixedPartOf(const MatmulApiStaticTiling& tiling) { return tiling; }
constexpr MatmulApiStaticTiling FixedPartOf(const MatmulConfig& config)
{
    MatmulApiStaticTiling tiling;
    tiling.cfg = config;
    return tiling;
}

// The calls that both kinds of Matmul have. `Tensor` is GlobalTensor or LocalTensor.
template <class A, class B, class C, class Bias, const auto& config, class Callbacks, bool isClient>
class MatmulCalls {
public:
    static constexpr bool kIsClient = isClient;

    void Init(const TCubeTiling* tiling, TPipe* = nullptr, OPDSL_SITE) { engine.Init({"Init", site}, tiling); }

    void SetOrgShape(int m, int n, int k, OPDSL_SITE) { SetOrgShape(m, n, k, k, 0, site); }
    void SetOrgShape(int m, int n, int ka, int kb, int kc = 0, OPDSL_SITE)
    {
        engine.SetOrgShape({"SetOrgShape", site}, m, n, ka, kb, kc);
    }
    void SetSingleShape(int m, int n, int k, OPDSL_SITE) { engine.SetSingleShape({"SetSingleShape", site}, m, n, k); }
    void SetTail(int m = -1, int n = -1, int k = -1, OPDSL_SITE) { engine.SetSingleShape({"SetTail", site}, m, n, k); }

    template <template <typename> class Tensor>
    void SetTensorA(const Tensor<typename A::T>& a, bool isTranspose = false, OPDSL_SITE)
    {
        engine.SetTensorA({"SetTensorA", site}, a.view, isTranspose);
    }
    template <template <typename> class Tensor>
    void SetTensorB(const Tensor<typename B::T>& b, bool isTranspose = false, OPDSL_SITE)
    {
        engine.SetTensorB({"SetTensorB", site}, b.view, isTranspose);
    }
    template <template <typename> class Tensor>
    void SetBias(const Tensor<typename Bias::T>& bias, OPDSL_SITE) { engine.SetBias({"SetBias", site}, bias.view); }
    void DisableBias(OPDSL_SITE) { engine.SetBias({"DisableBias", site}, {}); }
    void ClearBias(OPDSL_SITE) { DisableBias(site); }

    void SetQuantScalar(uint64_t word, OPDSL_SITE) { engine.SetQuantScalar({"SetQuantScalar", site}, word); }
    void SetQuantVector(const GlobalTensor<uint64_t>& words, OPDSL_SITE)
    {
        engine.SetQuantVector({"SetQuantVector", site}, words.view);
    }

    void SetLocalWorkspace(const LocalTensor<uint8_t>& space) { engine.SetLocalWorkspace(space.view); }
    template <typename T>
    void SetWorkspace(GlobalTensor<T>& space) { engine.SetWorkspace(space.view); }
    template <typename T>
    void SetWorkspace(const T* space, int /*size*/) { engine.SetWorkspace({kTypeOf<T>, (uint8_t*)space}); }
    void SetSubBlockIdx(uint8_t index) { subBlock_ = index; }
    uint8_t GetSubBlockIdx() const { return subBlock_; }

    template <bool sync = true>
    bool Iterate(bool enPartialSum = false, OPDSL_SITE)
    {
        return engine.Iterate({"Iterate", site}, sync || !isClient, enPartialSum);
    }
    template <bool sync = true, template <typename> class Tensor>
    void GetTensorC(const Tensor<typename C::T>& c, uint8_t enAtomic = 0, bool enSequentialWrite = false, OPDSL_SITE)
    {
        engine.GetTensorC({"GetTensorC", site}, {c.view, enAtomic, enSequentialWrite, sync || !isClient});
    }
    template <bool sync = true, template <typename> class Tensor>
    void IterateAll(const Tensor<typename C::T>& c, uint8_t enAtomic = 0, bool enSequentialWrite = false,
                    bool /*waitIterateAll*/ = false, bool fakeMsg = false, OPDSL_SITE)
    {
        if (!fakeMsg) {
            engine.IterateAll({"IterateAll", site}, {c.view, enAtomic, enSequentialWrite, sync || !isClient});
        }
    }
    void End() { engine.End(); }

    MatmulEngine engine{{kMatrixType<A>, kMatrixType<B>, kMatrixType<C>, kMatrixType<Bias>, FixedPartOf(config), isClient,
                         Callbacks::kCopiesIn, Callbacks::kCopyOut}};

private:
    uint8_t subBlock_ = 0;
};

template <class Object>
void InitMatmuls(const Call&, Object& object) { object.engine.Register(); }

template <class Object, class... Others>
void InitMatmuls(const Call& call, Object& object, const TCubeTiling* tiling, Others&&... others)
{
    object.engine.Register();
    object.engine.Init(call, tiling);
    if constexpr (sizeof...(others) > 0) {
        InitMatmuls(call, others...);
    }
}

template <class Object, class... Others>
bool RegisterAndInit(const Call& call, const TPipe* pipe, const void* workspace, Object& object, Others&&... others)
{
    const bool goesOn = RegisterMatmuls(call, Object::kIsClient, 1 + sizeof...(others) / 2, pipe, workspace);
    InitMatmuls(call, object, others...);
    return goesOn;
}

}  // namespace Model

#define OPDSL_MATMUL_TEMPLATE                                                                                        \
    template <class A, class B, class C, class Bias = C, const auto& config = CFG_NORM,                              \
              class Callbacks = MatmulCallBackFunc<>, template <const auto&, typename...> class Policy = Impl::Detail::MatmulPolicy>

OPDSL_MATMUL_TEMPLATE
class MatmulImpl : public Model::MatmulCalls<A, B, C, Bias, config, Callbacks, false> {
public:
    void SetBatchNum(int32_t batchA, int32_t batchB) { batch_ = {batchA, batchB, 0, 0}; }

    template <template <typename> class Tensor>
    void IterateBatch(const Tensor<typename C::T>& c, bool /*enPartialSum*/, uint8_t enAtomic, bool enSequentialWrite,
                      uint32_t strideA = 0, uint32_t strideB = 0, uint32_t /*strideC*/ = 0, OPDSL_SITE)
    {
        this->engine.IterateBatch({"IterateBatch", site}, {c.view, enAtomic, enSequentialWrite, true},
                                  {batch_.a, batch_.b, strideA, strideB});
    }

private:
    Model::Batch batch_{};
};

OPDSL_MATMUL_TEMPLATE
class MatmulClient : public Model::MatmulCalls<A, B, C, Bias, config, Callbacks, true> {
public:
    template <bool sync = true, bool waitIterateBatch = false, template <typename> class Tensor>
    void IterateBatch(const Tensor<typename C::T>& c, uint32_t batchA, uint32_t batchB, bool enSequentialWrite,
                      uint32_t strideA = 0, uint32_t strideB = 0, uint32_t /*strideC*/ = 0, bool /*enPartialSum*/ = false,
                      uint8_t enAtomic = 0, OPDSL_SITE)
    {
        this->engine.IterateBatch({"IterateBatch", site}, {c.view, enAtomic, enSequentialWrite, sync},
                                  {batchA, batchB, strideA, strideB});
    }
    void WaitIterateAll(OPDSL_SITE) { this->engine.Wait({"WaitIterateAll", site}); }
    void WaitIterateBatch(OPDSL_SITE) { this->engine.Wait({"WaitIterateBatch", site}); }
};

OPDSL_MATMUL_TEMPLATE
#if OPDSL_HAS_SEPARATE_CUBES && !defined(ASCENDC_CUBE_ONLY)
using Matmul = MatmulClient<A, B, C, Bias, config, Callbacks, Policy>;
#else
using Matmul = MatmulImpl<A, B, C, Bias, config, Callbacks, Policy>;
#endif

#undef OPDSL_MATMUL_TEMPLATE

}  // namespace AscendC

namespace matmul = AscendC;

#define REGIST_MATMUL_OBJ(pipe, workspace, ...)                                                                      \
    if (!::AscendC::Model::RegisterAndInit({"REGIST_MATMUL_OBJ", {__FILE__, __LINE__}}, pipe, workspace, __VA_ARGS__)) { \
        return;                                                                                                      \
    }
#define REGIST_MATMUL_OBJ_STATIC REGIST_MATMUL_OBJ
#define REGIST_CUBE_OBJ REGIST_MATMUL_OBJ
