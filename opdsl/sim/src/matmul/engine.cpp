// The order of a Matmul's calls, and its walk over the base blocks of C.
#include "lib/matmul_engine.h"

#include <algorithm>

#include "lib/matmul_parts.h"
#include "lib/workspace.h"
#include "model/launch.h"

namespace AscendC::Model {
namespace {

constexpr int kMostObjects = 4;
constexpr int64_t kLongestPitch = 65535;

// The object that holds this core's L1 and L0, and the call that took them. A core is a thread.
thread_local const MatmulEngine* holder = nullptr;
thread_local Call holdingSince{};

void RequireEnabled(const Call& call, bool isEnabled, const char* option)
{
    if (!isEnabled) {
        Fail(call, Rule::kProtocol, {"its MatmulConfig leaves this call out: see ", option});
    }
}

void NoteComplete(pipe_t pipe)
{
    Pipes& pipes = ThisCore().pipes;
    pipes.known[PIPE_S][pipe] = pipes.issued[pipe];
    if (isRecording && ThisCore().type == AIC) {
        Recording::Overlook(pipe);
    }
}

// The matrices of a batch lie one after another, or side by side in rows of `heads` x `width` elements.
Storage InBatch(Storage storage, LayoutMode layout, int64_t index, int64_t size, int64_t sequences, int64_t heads, int64_t width)
{
    const bool isInterleaved = layout == LayoutMode::BSNGD || layout == LayoutMode::SBNGD;
    if (isInterleaved) {
        storage.rowPitch = (layout == LayoutMode::SBNGD ? sequences : 1) * heads * width;
    }
    storage.tensor = storage.tensor.From(index * (isInterleaved ? width : size));
    return storage;
}

int64_t SizeOf(const Storage& storage, int64_t rows, int64_t columns)
{
    if (storage.isTransposed) {
        std::swap(rows, columns);
    }
    return storage.stripPitch ? CeilDiv(columns, storage.stripWidth) * storage.stripPitch : rows * storage.rowPitch;
}

}  // namespace

bool RegisterMatmuls(const Call& call, bool areClients, int count, const void* pipe, const void* workspace)
{
    RequireRange(call, Rule::kArgument, "the number of objects", count, 1, kMostObjects);
    const Core& core = ThisCore();
    if (!pipe || pipe != core.pipe) {
        Fail(call, Rule::kPipe, {"it needs the kernel's TPipe"});
    }
    const KernelMetaType type = InferKernelType(areClients ? KERNEL_TYPE_MIX_AIC_1_2 : KERNEL_TYPE_AIC_ONLY);
    if (!areClients) {
        return true;
    }
    if (type != KERNEL_TYPE_MIX_AIC_1_1 && type != KERNEL_TYPE_MIX_AIC_1_2) {
        Fail(call, Rule::kProtocol, {"without ASCENDC_CUBE_ONLY, Matmul needs both cube and vector cores, or it would hang"});
    }
    if (!core.buffers.empty()) {
        Object(call, Rule::kProtocol, {"it must come before any InitBuffer"});
    }
    if (workspace != &runtimeWorkspace) {
        const Global space{kU8, static_cast<uint8_t*>(const_cast<void*>(workspace))};
        Instruction(call, PIPE_M).Read("the system workspace", space, {{ThisChip().systemWorkspace, 0}});
    }
    return core.type != AIC;
}

MatmulEngine::~MatmulEngine() { End(); }

void MatmulEngine::Register()
{
    isRegistered_ = true;
    controlAtRegistration_ = ThisCore().control;
}

void MatmulEngine::Init(const Call& call, const TCubeTiling* tiling)
{
    if (traits_.isClient && !isRegistered_) {
        Fail(call, Rule::kProtocol, {"REGIST_MATMUL_OBJ must come first"});
    }
    RequireMatmulTypes(call, traits_);
    if (!tiling && traits_.fixed.singleCoreM < 0) {
        Fail(call, Rule::kArgument, {"the tiling is null, and not fixed at compile time"});
    }
    tiling_ = tiling ? *tiling : TCubeTiling{};
#define OPDSL_FIELD(name) tiling_.name = traits_.fixed.name < 0 ? tiling_.name : traits_.fixed.name;
    OPDSL_CUBE_TILING_FIELDS(OPDSL_FIELD)
#undef OPDSL_FIELD
    RequireValidTiling(call, traits_, tiling_);
    hasTiling_ = true;
    orgM_ = tiling_.M;
    orgN_ = tiling_.N;
    orgKa_ = tiling_.Ka;
    orgKb_ = tiling_.Kb;
    orgKc_ = 0;
    SetSingleShape(call, tiling_.singleCoreM, tiling_.singleCoreN, tiling_.singleCoreK);
}

// A cube core that serves vector cores runs none of the kernel's code after the registration.
const Control& MatmulEngine::CubeControl() const { return traits_.isClient ? controlAtRegistration_ : ThisCore().control; }

void MatmulEngine::RequireTiling(const Call& call) const
{
    if (!hasTiling_) {
        Fail(call, Rule::kProtocol, {"the object has no tiling yet, from REGIST_MATMUL_OBJ or Init"});
    }
}

void MatmulEngine::Restart()
{
    nextBlock_ = 0;
    isAsync_ = false;
    aPanel_.first = bPanel_.first = -1;
}

void MatmulEngine::SetOrgShape(const Call& call, int m, int n, int ka, int kb, int kc)
{
    RequireTiling(call);
    RequireEnabled(call, traits_.fixed.cfg.enableSetOrgShape, "enableSetOrgShape");
    RequireRange(call, Rule::kArgument, "the least size", std::min({m, n, ka, kb}), 1, INT32_MAX);
    if (unusedInput_.name) {
        Object(call, Rule::kProtocol, {"it must come before ", unusedInput_});
    }
    orgM_ = m;
    orgN_ = n;
    orgKa_ = ka;
    orgKb_ = kb;
    orgKc_ = kc;
}

void MatmulEngine::SetSingleShape(const Call& call, int m, int n, int k)
{
    RequireTiling(call);
    single_ = {m == -1 ? single_.m : m, n == -1 ? single_.n : n, k == -1 ? single_.k : k};
    if (std::min({single_.m, single_.n, single_.k}) < 1) {
        Fail(call, Rule::kEmpty, {"one core's shape is ", single_.m, " x ", single_.n, " x ", single_.k});
    }
    Restart();
}

void MatmulEngine::SetTensorA(const Call& call, const Tensor& tensor, bool isTransposed)
{
    RequireTiling(call);
    RequireMemory(call, "A", traits_.a, tensor);
    RequireTranspose(call, traits_.a, isTransposed, tiling_, kTransposesA);
    a_ = tensor;
    isATransposed_ = isTransposed;
    unusedInput_ = call;
    Restart();
}

void MatmulEngine::SetTensorB(const Call& call, const Tensor& tensor, bool isTransposed)
{
    RequireTiling(call);
    RequireMemory(call, "B", traits_.b, tensor);
    RequireTranspose(call, traits_.b, isTransposed, tiling_, kTransposesB);
    b_ = tensor;
    isBTransposed_ = isTransposed;
    unusedInput_ = call;
    Restart();
}

void MatmulEngine::SetBias(const Call& call, const Tensor& tensor)
{
    RequireTiling(call);
    if (tensor.isSet) {
        RequireEnabled(call, traits_.fixed.cfg.enableSetBias, "enableSetBias");
        if (!tiling_.isBias) {
            Fail(call, Rule::kProtocol, {"the tiling was made without EnableBias(true)"});
        }
        RequireBiasType(call, traits_);
        RequireMemory(call, "the bias", traits_.bias, tensor);
        unusedInput_ = call;
        Restart();
    }
    bias_ = tensor;
}

void MatmulEngine::RequireQuantisation(const Call& call, bool isVector) const
{
    RequireTiling(call);
    RequireEnabled(call, traits_.fixed.cfg.enableQuantVector, "enableQuantVector");
    if (!IsQuantised(traits_)) {
        Fail(call, Rule::kUnsupported, {"it would be ignored: ", NameOf(traits_.a.element), " to ", NameOf(traits_.c.element),
                                        " is not scaled"});
    }
    if ((tiling_.mxTypePara & kNoted) && isVector != bool(tiling_.mxTypePara & kQuantisesByColumn)) {
        Fail(call, Rule::kArgument, {"it needs SetDequantType(DequantType::", isVector ? "TENSOR" : "SCALAR", ") on the host"});
    }
}

void MatmulEngine::SetQuantScalar(const Call& call, uint64_t word)
{
    RequireQuantisation(call, false);
    hasQuantScalar_ = true;
    quantScalar_ = word;
    quantVector_ = {};
}

void MatmulEngine::SetQuantVector(const Call& call, const Tensor& words)
{
    RequireQuantisation(call, true);
    quantVector_ = words;
}

// What every call that multiplies needs.
void MatmulEngine::Begin(const Call& call)
{
    RequireTiling(call);
    if (!a_.isSet || !b_.isSet) {
        Fail(call, Rule::kProtocol, {a_.isSet ? "SetTensorB" : "SetTensorA", " must come first"});
    }
    if (IsQuantised(traits_) && !(IsFloat(traits_.a.element) && IsFloat(traits_.c.element)) && !hasQuantScalar_ && !quantVector_.isSet) {
        Fail(call, Rule::kProtocol, {NameOf(traits_.a.element), " to ", NameOf(traits_.c.element),
                                     " needs SetQuantScalar or SetQuantVector first"});
    }
    if (!traits_.isClient) {
        InferKernelType(KERNEL_TYPE_AIC_ONLY);
        if (CoreType() == AIV) {
            Fail(call, Rule::kProtocol, {"with ASCENDC_CUBE_ONLY it is for cube cores; put it under `if ASCEND_IS_AIC`"});
        }
    }
    if (holder && holder != this) {
        Object(call, Rule::kProtocol, {"another Matmul has had no End() since ", holdingSince});
    }
    holder = this;
    holdingSince = call;
    unusedInput_ = {};
    if (isRecording) {
        TimeRequest(call, traits_);
    }
    if (Has(Trait::kMatmulThroughBuffer) && tiling_.transLength > 0) {
        const int64_t room = localWorkspace_.local.Bytes(), needed = 2 * tiling_.transLength;
        if (room < needed) {
            (room < tiling_.transLength ? Fail : Object)(call, Rule::kScratch,
                {"it needs ", needed, " bytes from SetLocalWorkspace, and has ", room});
        }
        Barrier(call, PIPE_ALL);
        Instruction(call, PIPE_V).UseAsScratch(localWorkspace_.local, room);
        Barrier(call, PIPE_ALL);
    }
}

void MatmulEngine::RequireDestination(const Call& call, const Destination& to) const
{
    RequireMemory(call, "C", traits_.c, to.tensor);
    RequireRange(call, Rule::kArgument, "enAtomic", to.atomic, 0, to.tensor.isLocal ? 0 : 3);
    if (to.isSequential && !Has(Trait::kFullMatmul)) {
        Fail(call, Rule::kUnsupported, {"architecture ", kArch, " does not have enSequentialWrite"});
    }
    const bool movesWholeBlocks = Has(Trait::kMatmulThroughBuffer) || (to.tensor.isLocal && Has(Trait::kRegisters));
    if (movesWholeBlocks && traits_.c.format == CubeFormat::ND && single_.n % ElementsPerBlock(traits_.c.element) != 0) {
        Fail(call, Rule::kAlignment, {"a row of C has ", single_.n, " ", NameOf(traits_.c.element),
                                      ", which are not the whole 32-byte blocks that ", kArch, " needs"});
    }
}

// An operand in the unified buffer, or in a batch, is one core's share and no more. In the unified
// buffer, each row starts a block.
MatmulEngine::Operands MatmulEngine::Inputs(const Call& call) const
{
    const auto stored = [&](const char* role, const MatrixType& type, const Tensor& tensor, bool isTransposed, Window whole, Window share) {
        const Window& size = tensor.isLocal || type.layout != LayoutMode::NONE ? share : whole;
        const CubeFormat format = tensor.isLocal && type.format == CubeFormat::ND ? CubeFormat::ND_ALIGN : type.format;
        const Storage storage = Stored(call, role, tensor, format, size.rows, size.columns, isTransposed, ElementsPerBlock(type.element));
        if (storage.rowPitch > kLongestPitch && !traits_.fixed.cfg.intrinsicsCheck && !Has(Trait::kRegisters)) {
            Fail(call, Rule::kArgument, {"a row of ", role, " has ", storage.rowPitch, " elements; above 65535 it needs intrinsicsCheck"});
        }
        return storage;
    };
    return {stored("A", traits_.a, a_, isATransposed_, {0, 0, orgM_, orgKa_}, {0, 0, single_.m, single_.k}),
            stored("B", traits_.b, b_, isBTransposed_, {0, 0, orgKb_, orgN_}, {0, 0, single_.k, single_.n}), bias_};
}

Storage MatmulEngine::Output(const Call& call, const Tensor& tensor, int64_t rows, int64_t columns) const
{
    const int64_t natural = ElementsPerBlock(traits_.c.element);
    const int64_t width = traits_.fixed.cfg.isEnableChannelSplit ? natural : std::max(natural, kFractalRows);
    return Stored(call, "C", tensor, traits_.c.format, rows, columns, false, width);
}

Storage MatmulEngine::WholeOutput(const Call& call, const Tensor& tensor) const
{
    return tensor.isLocal ? Output(call, tensor, single_.m, single_.n) : Output(call, tensor, orgM_, orgKc_ ? orgKc_ : orgN_);
}

bool MatmulEngine::MultiplyNextBlock(const Call& call, const Operands& operands, bool addsToLast)
{
    const int64_t depth = traits_.fixed.cfg.isPartialOutput ? tiling_.baseK : single_.k;
    const int64_t down = CeilDiv(single_.m, tiling_.baseM), across = CeilDiv(single_.n, tiling_.baseN), slices = CeilDiv(single_.k, depth);
    if (nextBlock_ == down * across * slices) {
        return hasBlock_ = false;
    }
    const IterateOrder order = traits_.fixed.cfg.iterateOrder;
    const bool goesAcross = order == IterateOrder::UNDEF ? tiling_.iterateOrder == 1 : order == IterateOrder::ORDER_N;
    const int64_t index = nextBlock_ / slices, firstK = nextBlock_ % slices * depth;
    const int64_t row = (goesAcross ? index / across : index % down) * tiling_.baseM;
    const int64_t column = (goesAcross ? index % across : index / down) * tiling_.baseN;
    block_ = {row, column, std::min<int64_t>(tiling_.baseM, single_.m - row), std::min<int64_t>(tiling_.baseN, single_.n - column)};
    nextBlock_ += 1;

    if (isRecording) {
        const TimedBlock timed{{&operands.a, &operands.b}, {aPanel_.first == row, bPanel_.first == column}, block_, firstK, std::min(depth, single_.k - firstK)};
        TimeBlock(call, traits_, tiling_, timed);
    }
    if (skipsArithmetic) {
        aPanel_.first = row;
        bPanel_.first = column;
        sums_.resize(block_.rows * block_.columns);
        return hasBlock_ = true;
    }
    if (aPanel_.first != row) {
        aPanel_ = {row, LoadWindow(call, "A", operands.a, {row, 0, block_.rows, single_.k})};
    }
    if (bPanel_.first != column) {
        bPanel_ = {column, LoadWindow(call, "B", operands.b, {0, column, single_.k, block_.columns})};
    }
    const size_t count = block_.rows * block_.columns;
    if (addsToLast && (sums_.size() != count || down * across > 1)) {
        Fail(call, Rule::kProtocol, {"enPartialSum needs a result of one base block, and an earlier Iterate of the same shape"});
    }
    if (!addsToLast) {
        sums_.assign(count, 0);
    }
    if (operands.bias.isSet && !addsToLast && firstK == 0) {
        const int64_t size = BitsOf(traits_.bias.element) / 8;
        const Data bias = Load(call, "the bias", operands.bias, {{column * size, block_.columns * size}});
        const auto spread = [&](const auto& values) {
            for (size_t first = 0; first < count; first += values.size()) {
                std::copy(values.begin(), values.end(), &sums_[first]);
            }
        };
        IsFloat(bias.type) ? spread(bias.Floats()) : spread(bias.Integers());
    }
    MultiplyAdd(call, CubeControl(), traits_.a.element, &aPanel_.values[firstK], single_.k,
                &bPanel_.values[firstK * block_.columns], block_.rows, block_.columns, std::min(depth, single_.k - firstK), sums_.data());
    return hasBlock_ = true;
}

void MatmulEngine::StoreBlock(const Call& call, const Storage& c, const Destination& to)
{
    std::vector<int64_t> words(hasQuantScalar_ ? block_.columns : 0, quantScalar_);
    if (quantVector_.isSet) {
        words = Load(call, "the quantisation vector", quantVector_, {{block_.column * 8, block_.columns * 8}}).Integers();
    }
    if (traits_.copyOut) {
        return HandOverBlock(call, c, to, words);
    }
    const Data values = Fixpiped(call, CubeControl(), sums_, block_.columns, !IsFloat(traits_.a.element), words,
                                 traits_.fixed.cfg.enableRelu, traits_.c.element);
    const Atomic atomic = static_cast<Atomic>(to.atomic);
    if (to.isSequential) {
        StoreWindow(call, Output(call, c.tensor, block_.rows, block_.columns), {0, 0, block_.rows, block_.columns}, values, atomic);
    } else {
        StoreWindow(call, c, block_, values, atomic);
    }
}

// Until the core waits, its other pipes may not touch what the cube unit reads or writes.
void MatmulEngine::Finish(const Call& call, const Destination& to)
{
    isPending_ = true;
    if (to.waits) {
        Wait(call);
    }
    if (to.waits && to.tensor.isLocal) {
        NoteComplete(PIPE_MTE2);
    }
}

void MatmulEngine::Wait(const Call& call)
{
    if (!isPending_) {
        Fail(call, Rule::kProtocol, {"nothing asynchronous is under way, so the core would hang"});
    }
    isPending_ = false;
    NoteComplete(PIPE_M);
    NoteComplete(PIPE_FIX);
    if (a_.isLocal || b_.isLocal || bias_.isLocal) {
        NoteComplete(PIPE_MTE3);
    }
}

bool MatmulEngine::Iterate(const Call& call, bool waits, bool addsToLast)
{
    RequireEnabled(call, traits_.fixed.cfg.iterateMode & ITERATE_MODE_NORMAL, "iterateMode");
    if (traits_.fixed.cfg.scheduleType == ScheduleType::OUTER_PRODUCT) {
        Fail(call, Rule::kUnsupported, {"the model has OUTER_PRODUCT for IterateAll only"});
    }
    Begin(call);
    if (!waits && !workspace_.isSet) {
        Fail(call, Rule::kProtocol, {"the asynchronous form needs SetWorkspace first"});
    }
    // Asynchronous blocks are multiplied when they are fetched.
    isAsync_ = !waits;
    const bool hasMore = isAsync_ || MultiplyNextBlock(call, Inputs(call), addsToLast);
    NoteComplete(PIPE_M);
    return hasMore;
}

void MatmulEngine::GetTensorC(const Call& call, const Destination& to)
{
    RequireEnabled(call, traits_.fixed.cfg.enableGetTensorC, "enableGetTensorC");
    if (isAsync_ ? !MultiplyNextBlock(call, Inputs(call), false) : !hasBlock_) {
        Fail(call, Rule::kProtocol, {"no Iterate has left a block to fetch"});
    }
    RequireDestination(call, to);
    // From the workspace, a block comes on its own.
    StoreBlock(call, WholeOutput(call, to.tensor), {to.tensor, to.atomic, to.isSequential || (isAsync_ && to.tensor.isLocal), to.waits});
    hasBlock_ = false;
    Finish(call, to);
}

void MatmulEngine::IterateAll(const Call& call, const Destination& to)
{
    RequireEnabled(call, traits_.fixed.cfg.iterateMode & ITERATE_MODE_ALL, "iterateMode");
    Begin(call);
    RequireDestination(call, to);
    Restart();
    const Operands operands = Inputs(call);
    const Storage c = WholeOutput(call, to.tensor);
    while (MultiplyNextBlock(call, operands, false)) {
        StoreBlock(call, c, to);
    }
    Finish(call, to);
}

void MatmulEngine::IterateBatch(const Call& call, const Destination& to, const Batch& batch)
{
    RequireEnabled(call, traits_.fixed.cfg.iterateMode & ITERATE_MODE_BATCH, "iterateMode");
    RequireBatch(call, traits_, tiling_, batch);
    Begin(call);
    RequireDestination(call, to);
    const TCubeTiling& t = tiling_;
    const Operands first = Inputs(call);
    const Storage c = Output(call, to.tensor, single_.m, single_.n);
    const int64_t sizeA = batch.strideA ? batch.strideA : SizeOf(first.a, single_.m, single_.k);
    const int64_t sizeB = batch.strideB ? batch.strideB : SizeOf(first.b, single_.k, single_.n);
    const int64_t count = std::max(batch.a, batch.b);
    for (int64_t i = 0; i < count; ++i) {
        const Operands operands{
            InBatch(first.a, traits_.a.layout, i * batch.a / count, sizeA, t.ALayoutInfoB, t.ALayoutInfoN * t.ALayoutInfoG, t.ALayoutInfoD),
            InBatch(first.b, traits_.b.layout, i * batch.b / count, sizeB, t.BLayoutInfoB, t.BLayoutInfoN * t.BLayoutInfoG, t.BLayoutInfoD),
            bias_.isSet && traits_.fixed.cfg.isBiasBatch ? bias_.From(i * single_.n) : bias_};
        const Storage result = InBatch(c, to.isSequential ? LayoutMode::NORMAL : traits_.c.layout, i, SizeOf(c, single_.m, single_.n),
                                       t.CLayoutInfoB, t.CLayoutInfoN * t.CLayoutInfoG, t.CLayoutInfoS2);
        for (Restart(); MultiplyNextBlock(call, operands, false);) {
            StoreBlock(call, result, {to.tensor, to.atomic, false, to.waits});
        }
    }
    Finish(call, to);
}

void MatmulEngine::End()
{
    holder = holder == this ? nullptr : holder;
    hasBlock_ = false;
    Restart();
}

}  // namespace AscendC::Model
