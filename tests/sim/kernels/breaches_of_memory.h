// Kernels that misuse a workspace, the data cache or a list of tensors. breaches.asc explains the comments.

KERNEL_ON(0, workspace_that_nobody_wrote)
{
    const auto pass = [&](uint8_t* workspace) {
        MEETS;
        DataCopyPad(Gm(workspace)[8 * GetBlockIdx()], Loaded(0, in.x), DataCopyExtParams(1, broken ? 28 : 32, 0, 0, 0));
        SyncAll();
        DataCopy(Ub(1), Gm(workspace)[8 - 8 * GetBlockIdx()], 8);
        PipeBarrier<PIPE_ALL>();
        DataCopy(Gm(in.z)[8 * GetBlockIdx()], Ub(1), 8);  // undefined~ unwritten global memory, read by DataCopy
    };
    pass<<<2, 0, nullptr>>>(Unwritten(64));
}

KERNEL_ON(0, scalar_that_the_host_copied_from_nowhere)
{
    const auto read = [](uint8_t* workspace) { Gm(workspace).GetValue(1); };  // undefined~ which nothing has written
    uint8_t *source = Unwritten(64), *workspace = Unwritten(64);
    aclrtMemset(source, 64, 0, broken ? 7 : 8);
    aclrtMemcpy(workspace, 64, source, 64, ACL_MEMCPY_DEVICE_TO_DEVICE);
    read<<<1, 0, nullptr>>>(workspace);
}

KERNEL_ON(0, sum_into_an_unwritten_workspace)
{
    const auto add = [&](uint8_t* workspace) {
        auto x = Loaded(0, in.x);
        SetAtomicAdd<float>();
        DataCopy(Gm(workspace), x, 8);  // undefined~ accumulates into global memory that nothing has written
        SetAtomicNone();
    };
    add<<<1, 0, nullptr>>>(broken ? Unwritten(32) : in.z);
}

__global__ __vector__ void StoreBehindTheSystem(uint8_t* x, __kfc_workspace__ uint8_t* workspace);

KERNEL_ON(0, workspace_without_room_for_the_system)
{
    StoreBehindTheSystem<<<1, 0, nullptr>>>(in.x, Unwritten((broken ? 0 : 2 << 20) + 256));
}

__global__ __vector__ void StoreBehindTheSystem(uint8_t* x, __kfc_workspace__ uint8_t* workspace)
{
    DataCopy(Gm(GetUserWorkspace(workspace)), Loaded(0, x), 64);  // bounds on 2002: sets aside bytes 0 to 2097152
}

KERNEL(user_workspace_without_the_systems)
{
    if (!broken) {
        SetSysWorkspace(in.z);
    }
    GetUserWorkspace(in.z);  // protocol on 3003~ which is not set
}

template <CacheLine extent = CacheLine::SINGLE_CACHE_LINE, DcciDst target = DcciDst::CACHELINE_OUT>
void Drop(const GlobalTensor<float>& tensor) { DataCacheCleanAndInvalid<float, extent, target>(tensor); }

KERNEL(line_that_a_copy_has_outdated)
{
    Gm(in.z).GetValue(0);
    DataCopy(Gm(in.z)[8], Loaded(0, in.x), 8);
    PipeBarrier<PIPE_ALL>();
    Gm(in.z).GetValue(7);
    Drop(Gm(in.z)[broken ? 16 : 0]);
    Gm(in.z).GetValue(8);  // cache: may lack what core 0 wrote with DataCopy
}

// The store comes first in the model, but need not on a chip.
KERNEL_ON(2, line_fetched_beside_a_neighbours_store)
{
    MEETS;
    if (GetBlockIdx() == 0) {
        DataCopy(Gm(in.z)[8], Loaded(0, in.x), 8);
    } else {
        Gm(in.z).GetValue(broken ? 0 : 16);
    }
    SyncAll();
    Gm(in.z).GetValue(8);  // cache: may lack what core 0 wrote
}

KERNEL_ON(2, line_that_a_neighbour_has_outdated)
{
    MEETS;
    for (int turn = 0; turn < 2; ++turn) {
        DataCopy(Gm(in.z)[16 * GetBlockIdx()], Loaded(0, in.x), 8);
        SyncAll();
        broken ? Drop<CacheLine::ENTIRE_DATA_CACHE, DcciDst::CACHELINE_UB>(Gm(in.x)) : Drop<CacheLine::ENTIRE_DATA_CACHE>(Gm(in.x));
        Gm(in.z).GetValue(16 - 16 * GetBlockIdx());  // cache: call DataCacheCleanAndInvalid first
        SyncAll();
    }
}

KERNEL_ON(2, scalar_read_of_a_neighbours_store)
{
    MEETS;
    if (GetBlockIdx() == 0) {
        Gm(in.z).GetValue(3);
    }
    broken ? PipeBarrier<PIPE_ALL>() : SyncAll();
    if (GetBlockIdx() == 1) {
        DataCopy(Gm(in.z), Loaded(0, in.x), 8);  // cross-core: may be reading with GetValue
    }
}

template <MemDsbT memory = MemDsbT::DDR>
void WriteBack(const GlobalTensor<float>& tensor)
{
    Drop(tensor);
    DataSyncBarrier<memory>();
}

KERNEL(scalar_store_left_in_the_cache)
{
    Gm(in.z).SetValue(15, 1);
    Gm(in.z).SetValue(15 + broken, 1);  // cache~ ends with this store in the data cache
    Drop(Gm(in.z));
}

KERNEL(copy_of_a_store_that_is_still_cached)
{
    Gm(in.z).SetValue(0, 1);
    WriteBack(Gm(in.z)[16 * broken]);
    Order<HardEvent::S_MTE2>();
    DataCopy(Ub(0), Gm(in.z), 8);  // cache: before core 0 has called DataCacheCleanAndInvalid
}

KERNEL(copy_that_a_dirty_line_undoes)
{
    auto x = Loaded(0, in.x);
    Gm(in.z).SetValue(0, 1);
    PipeBarrier<PIPE_ALL>();
    DataCopy(Gm(in.z)[broken ? 8 : 16], x, 8);  // cache: cache line goes back whole
    Drop(Gm(in.z));
}

KERNEL(store_to_a_line_that_a_copy_has_outdated)
{
    Gm(in.z).GetValue(16 * !broken);
    DataCopy(Gm(in.z)[8], Loaded(0, in.x), 8);
    PipeBarrier<PIPE_ALL>();
    Gm(in.z).SetValue(0, 1);  // cache: may lack what core 0 wrote with DataCopy
    Drop(Gm(in.z));
}

KERNEL(copy_that_only_follows_the_store)
{
    Gm(in.z).SetValue(0, 1);
    Order<HardEvent::S_MTE2>();
    WriteBack(Gm(in.z));
    if (!broken) {
        Order<HardEvent::S_MTE2>();
    }
    DataCopy(Ub(0), Gm(in.z), 8);  // auto-sync~ which DataSyncBarrier
}

KERNEL_ON(2, clean_that_nothing_waits_for)
{
    MEETS;
    Gm(in.z).SetValue(16 * GetBlockIdx(), 1);
    broken ? WriteBack<MemDsbT::UB>(Gm(in.z)[16 * GetBlockIdx()]) : WriteBack(Gm(in.z)[16 * GetBlockIdx()]);
    SyncAll();
    Gm(in.z).GetValue(16 - 16 * GetBlockIdx());  // cache~ may still be writing back
}

KERNEL_ON(2, line_fetched_before_a_neighbours_clean)
{
    MEETS;
    if (GetBlockIdx() == 0) {
        Gm(in.z).SetValue(0, 1);
    }
    SyncAll();
    GetBlockIdx() == 0 ? WriteBack(Gm(in.z)) : void(Gm(in.z).GetValue(broken ? 1 : 16));
    SyncAll();
    Gm(in.z).GetValue(0);  // cache: may lack what core 0 wrote with SetValue
}

KERNEL_ON(2, scalar_stores_to_one_line)
{
    const int at = GetBlockIdx() * (broken ? 15 : 16);
    Gm(in.z).SetValue(at, 1);  // cross-core: cache line goes back whole
    WriteBack(Gm(in.z)[at]);
}

KERNEL(data_barrier_that_the_chip_lacks)
{
    Gm(in.z).SetValue(0, 1);
    DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(Gm(in.z));
    broken ? DataSyncBarrier<MemDsbT::DDR>() : PipeBarrier<PIPE_ALL>();  // unsupported on 2002: does not have it
    DataCopy(Ub(0), Gm(in.z), 8);
}

KERNEL(cache_target_that_the_chip_lacks)
{
    DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(Gm(in.x));
    if (broken) {
        DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE, DcciDst::CACHELINE_OUT>(Gm(in.x));  // unsupported on 2002: with a DcciDst
    }
}

// Two tensors of rank 1, or none of their shapes. A raw pointer is not checked, so the kernel can write the list.
uint8_t* ListOfTwo(const Arguments& in, bool hasShapes = true, uint64_t offset = 40)
{
    const uint64_t shaped[] = {offset, 1, 8, 1 + (1ULL << 32), 16, uint64_t(in.x), uint64_t(in.z)};
    const uint64_t bare[] = {24, 2ULL << 32, 0xFFFFFFFF, uint64_t(in.x), uint64_t(in.z), 0, 0};
    return static_cast<uint8_t*>(std::memcpy(in.y, hasShapes ? shaped : bare, sizeof shaped));
}

KERNEL(tensor_past_the_list)
{
    ListTensorDesc(ListOfTwo(in)).GetDataPtr<float>(1 + broken);  // bounds: the index is 2, not from 0 to 1
}

KERNEL(list_of_another_length)
{
    ListTensorDesc list(ListOfTwo(in), 56, 2 + broken);  // argument: has 2 tensors in 56 bytes
}

KERNEL(list_with_a_wrong_offset)
{
    ListTensorDesc list(ListOfTwo(in, true, broken ? 32 : 40));  // argument: the pointers start at byte 32
}

KERNEL(shape_from_a_list_without_shapes)
{
    uint64_t shape[1];
    TensorDesc<float> desc;
    desc.SetShapeAddr(shape);
    ListTensorDesc(ListOfTwo(in, !broken)).GetDesc(desc, 1);  // argument: holds no shapes
}

KERNEL(shape_with_nowhere_to_go)
{
    uint64_t shape[1];
    TensorDesc<float> desc;
    desc.SetShapeAddr(broken ? nullptr : shape);
    ListTensorDesc(ListOfTwo(in)).GetDesc(desc, 1);  // protocol: no SetShapeAddr
}

KERNEL(axis_past_the_rank)
{
    uint64_t shape[1];
    TensorDesc<float> desc;
    desc.SetShapeAddr(shape);
    ListTensorDesc(ListOfTwo(in)).GetDesc(desc, 1);
    desc.GetShape(broken);  // bounds: the axis is 1
}

KERNEL(copy_past_a_listed_tensor)
{
    uint64_t shape[1];
    TensorDesc<float> desc;
    desc.SetShapeAddr(shape);
    ListTensorDesc(ListOfTwo(in)).GetDesc(desc, !broken);
    DataCopy(Ub(0), desc.GetDataObj(), 16);  // bounds~ gave 32
}

KERNEL(list_that_the_chip_lacks)
{
    if (broken) {
        ListTensorDesc list(ListOfTwo(in));  // unsupported on 3002: does not have it
    }
}

KERNEL(tensor_in_the_reserve_of_the_buffer)
{
    LocalTensor<uint8_t>(TPosition::VECCALC, 248 * 1024 - 32, 32 + broken);  // pipe on 3510~ of which a kernel may take 253952
}

KERNEL(tensor_past_the_buffer)
{
    LocalTensor<uint8_t>(TPosition::VECCALC, (broken ? 192 : 184) * 1024 - 32, 32 + broken);  // pipe: ends at byte 196609
}

KERNEL(tensor_stretched_into_the_reserve)
{
    LocalTensor<float> last(TPosition::VECCALC, 184 * 1024 - 32, 8);
    last.SetSize(16);
    Duplicate(last, 1.0f, 8 + broken);  // pipe~ dst reaches byte 188420 of the unified buffer
}
