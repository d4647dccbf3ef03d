// TPipe and the queue protocol. A queue orders its pipes with the same flags that a kernel can use.
#include "model/machine.h"

namespace AscendC::Model {
namespace {

constexpr int kMostBuffers = 64;

HardEvent Forward(TPosition from, TPosition to)
{
    const Area target = AreaOf(to);
    switch (AreaOf(from)) {
        case kGm: return target == kUb ? HardEvent::MTE2_V : target == kL1 ? HardEvent::MTE2_MTE1 : HardEvent::MTE2_M;
        case kUb: return target == kGm ? HardEvent::V_MTE3 : target == kL1 ? HardEvent::MTE3_MTE1 : HardEvent::MTE2_MTE3;
        case kL1: return target == kUb ? HardEvent::MTE1_V : target == kFixpipeBuffer ? HardEvent::MTE1_FIX : HardEvent::MTE1_M;
        default: return HardEvent::M_FIX;
    }
}

HardEvent Reversed(HardEvent event)
{
    return EventBetween(pipe_t(static_cast<int>(event) % PIPE_ALL), pipe_t(static_cast<int>(event) / PIPE_ALL));
}

void Signal(const Call& call, Buffer& buffer, HardEvent event)
{
    buffer.event = event;
    buffer.eventId = ReserveEvent(call, event);
    Set(call, event, buffer.eventId);
}

void Await(const Call& call, Buffer& buffer)
{
    if (buffer.eventId >= 0) {
        Wait(call, buffer.event, buffer.eventId);
        ReleaseEvent(call, buffer.event, buffer.eventId);
        buffer.eventId = -1;
    }
}

QueueState& StateOf(const Call& call, const Queue& queue)
{
    Core& core = ThisCore();
    if (queue.id < 0 || queue.id >= static_cast<int>(core.queues.size())) {
        Fail(call, Rule::kProtocol, {"the queue has had no InitBuffer"});
    }
    QueueState& state = core.queues[queue.id];
    if (const Buffer& first = core.buffers[state.buffers[0]]; first.state == Buffer::kRetired) {
        Fail(call, Rule::kProtocol, {"the queue's buffers were given up by ", first.lastCall});
    }
    return state;
}

Buffer& HeldBuffer(const Call& call, const Queue& queue, const Local& tensor)
{
    StateOf(call, queue);
    if (tensor.buffer < 0 || ThisCore().buffers[tensor.buffer].queue != queue.id) {
        Fail(call, Rule::kProtocol, {"the tensor is not from this queue"});
    }
    RequireOwned(call, "the tensor", tensor);
    return ThisCore().buffers[tensor.buffer];
}

Area ModelledArea(const Call& call, TPosition position)
{
    const Area area = AreaOf(position);
    if (area != kUb && !Has(Trait::kSeparateCubes)) {
        Fail(call, Rule::kUnsupported, {"on ", kArch, " the model has the unified buffer only: VECIN, VECOUT and VECCALC"});
    }
    if (area == kGm) {
        Fail(call, Rule::kUnsupported, {"its position is not in the memory of a core"});
    }
    return area;
}

Arena& ArenaFor(const Call& call, Arena& arena, TPosition position)
{
    const Area area = ModelledArea(call, position);
    if (area != arena.area && !arena.isOfPipe) {
        Fail(call, Rule::kPipe, {"it asks for ", NameOf(area), " from a pool in ", NameOf(arena.area)});
    }
    return area == arena.area ? arena : ThisCore().arenas[area];
}

int64_t Claim(const Call& call, Arena& arena, int64_t bytes)
{
    if (bytes <= 0) {
        Fail(call, Rule::kPipe, {"the length is 0"});
    }
    const int64_t start = arena.next;
    arena.next += RoundUp(bytes, kBlock);
    if (arena.next > arena.end) {
        // The vendor's own kernels take the part that its vector calls may use as scratch.
        const bool isTolerable = arena.area == kUb && arena.end == ThisChip().ubBudget && arena.next <= ThisChip().ubBytes;
        (isTolerable ? Object : Fail)(call, Rule::kPipe, {"the buffers now take ", arena.next - arena.start, " bytes, and there are ", arena.end - arena.start});
    }
    if (arena.area == kUb) {
        ThisCore().counters.ubBytes = Std::max(ThisCore().counters.ubBytes, arena.next);
    }
    return start;
}

int AddBuffer(const Call& call, Arena& given, TPosition position, int64_t bytes, int queue)
{
    Arena& arena = ArenaFor(call, given, position);
    Core& core = ThisCore();
    int live = 0, alike = 0;
    for (const Buffer& each : core.buffers) {
        live += each.state != Buffer::kRetired;
        alike += each.state != Buffer::kRetired && each.queue >= 0 && each.whole.position == position;
    }
    if (live == kMostBuffers) {
        Fail(call, Rule::kPipe, {"a kernel may have ", kMostBuffers, " buffers"});
    }
    if (queue >= 0 && alike == ThisChip().queueBuffers) {
        Fail(call, Rule::kBufferCount, {"the queues of one position may have ", alike, " buffers in all on ", kArch});
    }
    const int id = core.buffers.size();
    const int64_t start = Claim(call, arena, bytes);
    const Local whole{kU8, position, start, arena.next, id};
    core.buffers.push_back({whole, queue < 0 ? Buffer::kPlain : Buffer::kFree, queue, call});
    Forget(whole, {"unwritten memory, set aside by", call});
    return id;
}

}  // namespace

void RequireOwned(const Call& call, const char* role, const Local& tensor)
{
    if (tensor.position == TPosition::MAX) {
        Fail(call, Rule::kProtocol, {role, " has not been given memory"});
    }
    if (tensor.buffer < 0) {
        return;
    }
    const Buffer& buffer = ThisCore().buffers[tensor.buffer];
    if (buffer.state == Buffer::kFree || buffer.state == Buffer::kRetired) {
        Fail(call, Rule::kProtocol, {role, " was given up by ", buffer.lastCall});
    }
    if (tensor.lease != buffer.whole.lease) {
        Fail(call, Rule::kProtocol, {role, " was freed, and its buffer has since been through ", buffer.lastCall});
    }
    if (buffer.state == Buffer::kQueued) {
        Fail(call, Rule::kProtocol, {role, " is still in its queue, after ", buffer.lastCall});
    }
}

Local Queue::Alloc(const Call& call) const
{
    QueueState& state = StateOf(call, *this);
    for (size_t tried = 0; tried < state.buffers.size(); ++tried) {
        Buffer& buffer = ThisCore().buffers[state.buffers[state.cursor++ % state.buffers.size()]];
        if (buffer.state == Buffer::kFree) {
            Await(call, buffer);
            buffer.state = Buffer::kHeld;
            buffer.lastCall = call;
            buffer.whole.lease += 1;
            Forget(buffer.whole, {"unwritten memory, handed out by", call});
            return buffer.whole;
        }
    }
    Fail(call, Rule::kProtocol, {"all ", state.buffers.size(), " of the queue's buffers are out, so the core would hang"});
}

void Queue::EnQue(const Call& call, const Local& tensor, TPosition source, TPosition target) const
{
    Buffer& buffer = HeldBuffer(call, *this, tensor);
    QueueState& state = StateOf(call, *this);
    if (depth > 0 && static_cast<int>(state.queued.size()) == depth) {
        Fail(call, Rule::kDepth, {"the queue is full: its depth is ", depth});
    }
    const bool staysInVectorUnit = (source != from || target != to) && AreaOf(source) == kUb && AreaOf(target) == kUb;
    Signal(call, buffer, staysInVectorUnit ? HardEvent::V_V : Forward(source, target));
    buffer.state = Buffer::kQueued;
    buffer.lastCall = call;
    state.queued.push_back(tensor.buffer);
}

Local Queue::DeQue(const Call& call, const Local* inPlace) const
{
    std::vector<int>& queued = StateOf(call, *this).queued;
    auto next = queued.begin();
    while (inPlace && next != queued.end() && *next != inPlace->buffer) {
        ++next;
    }
    if (next == queued.end()) {
        Fail(call, Rule::kProtocol, {inPlace ? "the tensor is not in the queue" : "the queue is empty"});
    }
    Buffer& buffer = ThisCore().buffers[*next];
    queued.erase(next);
    Await(call, buffer);
    buffer.state = Buffer::kHeld;
    buffer.lastCall = call;
    return buffer.whole;
}

void Queue::Free(const Call& call, const Local& tensor) const
{
    Buffer& buffer = HeldBuffer(call, *this, tensor);
    Signal(call, buffer, Reversed(Forward(from, to)));
    buffer.state = Buffer::kFree;
    buffer.lastCall = call;
}

void Queue::FreeEvents(const Call& call) const
{
    for (int each : StateOf(call, *this).buffers) {
        if (Buffer& buffer = ThisCore().buffers[each]; buffer.state == Buffer::kFree) {
            Await(call, buffer);
        }
    }
}

int Queue::Queued(const Call& call) const { return StateOf(call, *this).queued.size(); }

int Queue::Idle(const Call& call) const
{
    int idle = 0;
    for (int each : StateOf(call, *this).buffers) {
        idle += ThisCore().buffers[each].state == Buffer::kFree;
    }
    return idle;
}

void Arena::InitQueue(const Call& call, Queue& queue, int64_t buffers, int64_t bytes)
{
    RequireRange(call, Rule::kPipe, "the number of buffers", buffers, 1, kMostBuffers);
    queue.id = ThisCore().queues.size();
    QueueState state;
    for (int i = 0; i < buffers; ++i) {
        state.buffers.push_back(AddBuffer(call, *this, AreaOf(queue.to) == kGm ? queue.from : queue.to, bytes, queue.id));
    }
    ThisCore().queues.push_back(state);
}

Local Arena::InitBuffer(const Call& call, TPosition position, int64_t bytes)
{
    const int id = AddBuffer(call, *this, position, bytes, -1);
    return ThisCore().buffers[id].whole;
}

Arena Arena::Carve(const Call& call, TPosition position, int64_t bytes, const Arena* shared)
{
    Arena& whole = ArenaFor(call, *this, position);
    if (shared) {
        RequireRange(call, Rule::kPipe, "the length", bytes, 1, shared->end - shared->start);
    }
    const int64_t first = shared ? shared->start : Claim(call, whole, bytes);
    return {first, first, first + RoundUp(bytes, kBlock), whole.area};
}

void Arena::Reset(const Call& call)
{
    for (Buffer& buffer : ThisCore().buffers) {
        if (buffer.state == Buffer::kRetired || buffer.whole.Where() != area || buffer.whole.address < start || buffer.whole.address >= next) {
            continue;
        }
        if (buffer.state == Buffer::kHeld || buffer.state == Buffer::kQueued) {
            Object(buffer.lastCall, Rule::kProtocol, {"this tensor is never freed"});
        }
        Await(call, buffer);
        buffer.state = Buffer::kRetired;
        buffer.lastCall = call;
    }
    next = start;
}

Local PartOfBuffer(const Call& call, const Local& whole, int64_t offset, int64_t bytes)
{
    RequireOwned(call, "the TBuf", whole);
    if (offset % kBlock != 0) {
        Fail(call, Rule::kAlignment, {"the offset is ", offset, " bytes, which is not a multiple of 32"});
    }
    if (offset + bytes > whole.Bytes()) {
        Fail(call, Rule::kBounds, {"it asks for ", offset + bytes, " bytes of a TBuf that has ", whole.Bytes()});
    }
    return {kU8, whole.position, whole.address + offset, whole.address + offset + bytes, whole.buffer};
}

Local StackSpace(const Call& call)
{
    const TPipe* pipe = ThisCore().pipe;
    if (!pipe) {
        Fail(call, Rule::kScratch, {"it takes its scratch space from a TPipe, and there is none"});
    }
    return {kU8, TPosition::VECCALC, pipe->arena.next, pipe->arena.end};
}

Local PlaceTensor(const Call& call, DType type, TPosition position, int64_t address, int64_t count)
{
    const Area area = ModelledArea(call, position);
    Core& core = ThisCore();
    const Local tensor{type, position, address, address + CeilDiv(count * BitsOf(type), 8)};
    if (const int64_t budget = area == kUb ? ThisChip().ubBudget : CapacityOf(area); tensor.end > budget) {
        (tensor.end > CapacityOf(area) ? Fail : Object)(call, Rule::kPipe,
            {"it ends at byte ", tensor.end, " of ", NameOf(area), ", of which a kernel may take ", budget});
    }
    Memory& memory = OwnMemory(area);
    const uint32_t origin = NumberOf({"unwritten memory, set aside by", call});
    for (int64_t block = address / kBlock; block < CeilDiv(tensor.end, kBlock); ++block) {
        memory.origins[block] = memory.origins[block] == 0 ? origin : memory.origins[block];
        memory.isPlaced[block] = true;
    }
    core.counters.ubBytes = Std::max(core.counters.ubBytes, area == kUb ? tensor.end : 0);
    return tensor;
}

}  // namespace AscendC::Model

namespace AscendC {

TPipe::TPipe(Model::Site site) { Init(site); }

TPipe::~TPipe()
{
    if (Model::ThisCore().pipe == this) {
        Destroy(Model::ThisCore().pipeMaker.site);
    }
}

void TPipe::Init(Model::Site site)
{
    Model::Core& core = Model::ThisCore();
    if (core.pipe && core.pipe != this) {
        Model::Fail({"TPipe", site}, Model::Rule::kPipe, {"only one may be alive, and ", core.pipeMaker, " still is"});
    }
    core.pipe = this;
    core.pipeMaker = {"TPipe", site};
    arena = {0, 0, Model::ThisChip().ubBudget, Model::kUb, true};
    for (int each = Model::kL1; each < Model::kAreas; ++each) {
        const Model::Area area = Model::Area(each);
        core.arenas[area] = {0, 0, Model::CapacityOf(area) - (area == Model::kL1 ? Model::ThisChip().l1Reserve : 0), area};
    }
    InitSocState();
}

void TPipe::Reset(Model::Site site)
{
    arena.Reset({"Reset", site});
    for (Model::Arena& each : Model::ThisCore().arenas) {
        each.Reset({"Reset", site});
    }
    for (auto& ids : Model::ThisCore().pipes.flags) {
        for (Model::Flag& flag : ids) {
            flag.isReserved = false;
        }
    }
    InitSocState();
}

void TPipe::Destroy(Model::Site site)
{
    const Model::Modes modes = Model::ThisCore().modes;
    Reset(site);
    Model::Barrier({"Destroy", site}, PIPE_ALL);
    Model::ThisCore().modes = modes;
    Model::ThisCore().pipe = nullptr;
}

}  // namespace AscendC

AscendC::TPipe* GetTPipePtr(AscendC::Model::Site site)
{
    using namespace AscendC::Model;
    if (!ThisCore().pipe) {
        Fail({"GetTPipePtr", site}, Rule::kPipe, {"no TPipe is alive"});
    }
    return ThisCore().pipe;
}
