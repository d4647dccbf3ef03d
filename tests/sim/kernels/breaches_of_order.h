// Kernels that misuse buffers or pipes. breaches.asc explains the comments.

struct Queues {
    explicit Queues(int buffers = 1)
    {
        pipe.InitBuffer(loads, buffers, 256);
        pipe.InitBuffer(stores, buffers, 256);
    }

    TPipe pipe;
    TQue<TPosition::VECIN, 1> loads;
    TQue<TPosition::VECOUT, 1> stores;
};

KERNEL(two_pipes)
{
    TPipe first;
    if (!broken) {
        first.Destroy();
    }
    TPipe second;  // pipe: only one may be alive
}

KERNEL(buffer_of_no_length)
{
    TPipe pipe;
    TBuf<> buffer;
    pipe.InitBuffer(buffer, broken ? 0 : 1);  // pipe: the length is 0
}

KERNEL(buffers_past_the_budget)
{
    TPipe pipe;
    TBuf<> small, large;
    pipe.InitBuffer(small, broken ? 33 : 32);
    pipe.InitBuffer(large, 184 * 1024 - 32);  // pipe~ now take 188448 bytes, and there are 188416
}

KERNEL(too_many_buffers)
{
    TPipe pipe;
    TBuf<> buffers[65];
    for (int i = 0; i < 64 + broken; ++i) {
        pipe.InitBuffer(buffers[i], 32);  // pipe: may have 64 buffers
    }
}

KERNEL(ninth_buffer_of_a_position)
{
    Queues q(4);
    TQue<TPosition::VECIN, 1> more;
    q.pipe.InitBuffer(more, 4 + broken, 32);  // buffer-count: may have 8
}

KERNEL(fifth_buffer_on_a_phone)
{
    Queues q(2);
    TQue<TPosition::VECOUT, 1> more;
    q.pipe.InitBuffer(more, 2 + broken, 32);  // buffer-count on 3003: may have 4
}

KERNEL(deeper_than_the_queue)
{
    Queues q(2);
    auto first = q.loads.AllocTensor<float>(), second = q.loads.AllocTensor<float>();
    q.loads.EnQue(first);
    if (!broken) {
        q.loads.DeQue<float>();
    }
    q.loads.EnQue(second);  // depth: the queue is full
    q.loads.DeQue<float>();
    q.loads.FreeTensor(first);
    q.loads.FreeTensor(second);
}

KERNEL(all_buffers_out)
{
    Queues q(broken ? 1 : 2);
    auto first = q.loads.AllocTensor<float>();
    auto second = q.loads.AllocTensor<float>();  // protocol: all 1 of the queue's buffers are out
    q.loads.FreeTensor(first);
    q.loads.FreeTensor(second);
}

KERNEL(nothing_to_dequeue)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    if (!broken) {
        q.loads.EnQue(x);
    }
    x = q.loads.DeQue<float>();  // protocol: the queue is empty
    q.loads.FreeTensor(x);
}

KERNEL(use_after_free)
{
    Queues q;
    auto first = q.stores.AllocTensor<float>();
    q.stores.FreeTensor(first);
    auto second = q.stores.AllocTensor<float>();
    Duplicate(broken ? first : second, 0.0f, 8);  // protocol: dst was freed
    q.stores.FreeTensor(second);
}

KERNEL(use_while_queued)
{
    Queues q;
    auto z = q.stores.AllocTensor<float>();
    if (broken) {
        q.stores.EnQue(z);
    }
    Duplicate(z, 0.0f, 8);  // protocol: still in its queue
    q.stores.FreeTensor(z);
}

KERNEL(double_free)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    for (int i = 0; i <= broken; ++i) {
        q.loads.FreeTensor(x);  // protocol: was given up by FreeTensor
    }
}

KERNEL(freed_into_another_queue)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    broken ? q.stores.FreeTensor(x) : q.loads.FreeTensor(x);  // protocol: not from this queue
}

KERNEL(leak)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();  // protocol~ never freed
    if (!broken) {
        q.loads.FreeTensor(x);
    }
}

KERNEL(contents_left_by_the_last_tile)
{
    Queues q;
    for (int tile = 0; tile < 2; ++tile) {
        auto z = q.stores.AllocTensor<float>();
        Duplicate(z, 0.0f, tile == 1 && broken ? 56 : 64);
        q.stores.EnQue(z);
        z = q.stores.DeQue<float>();
        DataCopy(Gm(in.z)[64 * tile], z, 64);  // undefined~ handed out by AllocTensor
        q.stores.FreeTensor(z);
    }
}

KERNEL(load_that_skips_its_queue)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    DataCopy(x, Gm(in.x), 64);
    if (!broken) {
        q.loads.EnQue(x);
        x = q.loads.DeQue<float>();
    }
    Abs(x, x, 64);  // sync: nothing makes V wait for MTE2
    q.loads.FreeTensor(x);
}

KERNEL(store_from_an_input_queue)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    DataCopy(x, Gm(in.x), 64);
    q.loads.EnQue(x);
    x = q.loads.DeQue<float>();
    if (!broken) {
        Order<HardEvent::V_MTE3>();
    }
    DataCopy(Gm(in.z), x, 64);  // sync: nothing makes MTE3 wait for MTE2
    q.loads.FreeTensor(x);
}

KERNEL(reload_while_the_vector_unit_reads)
{
    for (int tile = 0; tile < 2; ++tile) {
        DataCopy(Ub(0), Gm(in.x), 64);  // sync: nothing makes MTE2 wait for V
        Order<HardEvent::MTE2_V>();
        Abs(Ub(1 + tile), Ub(0), 64);
        if (!broken) {
            Order<HardEvent::V_MTE2>();
        }
    }
}

KERNEL(flag_set_too_early)
{
    if (broken) {
        SetFlag<HardEvent::V_MTE3>(0);
    }
    Duplicate(Ub(0), 1.0f, 64);
    if (!broken) {
        SetFlag<HardEvent::V_MTE3>(0);
    }
    WaitFlag<HardEvent::V_MTE3>(0);
    DataCopy(Gm(in.z), Ub(0), 64);  // sync: nothing makes MTE3 wait for V
}

KERNEL(reading_back_a_store)
{
    DataCopy(Gm(in.z), Loaded(0, in.x), 64);
    if (!broken) {
        Order<HardEvent::MTE3_MTE2>();
    }
    DataCopy(Ub(1), Gm(in.z), 64);  // sync: nothing makes MTE2 wait for MTE3
}

KERNEL(vector_calls_without_a_barrier)
{
    Duplicate(Ub(0), 1.0f, 64);
    if (!broken) {
        PipeBarrier<PIPE_V>();
    }
    Abs(Ub(1), Ub(0), 64);  // auto-sync~ put PipeBarrier<PIPE_V>() between them
}

KERNEL(results_side_by_side_in_a_block)
{
    auto x = Loaded(0, in.x);
    WholeReduceSum(Ub(1), x, 64, 1, 1, 1, 8);
    WholeReduceSum(Ub(1)[broken ? 0 : 1], x[64], 64, 1, 1, 1, 8);  // auto-sync~ it overwrites dst
}

KERNEL(scalar_read_without_an_event)
{
    Duplicate(Ub(0), 1.0f, 64);
    if (!broken) {
        Order<HardEvent::V_S>();
    }
    Ub(0).GetValue(0);  // auto-sync~ HardEvent::V_S
}

KERNEL(scalar_write_without_an_event)
{
    Ub(0)(0) = 1;
    if (!broken) {
        Order<HardEvent::S_V>();
    }
    Abs(Ub(1), Ub(0), 1);  // auto-sync~ HardEvent::S_V
}

KERNEL(loads_that_overlap)
{
    DataCopy(Ub(0), Gm(in.x), 64);
    if (!broken) {
        PipeBarrier<PIPE_MTE2>();
    }
    DataCopy(Ub(0)[56], Gm(in.y), 64);  // copy-order: PipeBarrier<PIPE_MTE2>
}

KERNEL(stores_that_overlap)
{
    DataCopy(Gm(in.z), Loaded(0, in.x), 8);
    if (!broken) {
        PipeBarrier<PIPE_MTE3>();
    }
    DataCopy(Gm(in.z)[7], Ub(0), 8);  // copy-order: PipeBarrier<PIPE_MTE3>
}

KERNEL(barrier_for_the_scalar_unit)
{
    broken ? PipeBarrier<PIPE_S>() : PipeBarrier<PIPE_ALL>();  // copy-order: no barrier for PIPE_S
}

KERNEL(one_id_fetched_twice)
{
    TPipe pipe;
    const auto first = broken ? pipe.FetchEventID(HardEvent::V_S) : pipe.AllocEventID<HardEvent::V_S>();
    const auto second = pipe.FetchEventID(HardEvent::V_S);
    SetFlag<HardEvent::V_S>(first);
    SetFlag<HardEvent::V_S>(second);  // event: V_S with id 0 is still set
    WaitFlag<HardEvent::V_S>(first);
    WaitFlag<HardEvent::V_S>(second);
}

KERNEL(id_that_a_queue_holds)
{
    Queues q;
    auto x = q.loads.AllocTensor<float>();
    q.loads.FreeTensor(x);
    const int id = broken ? EVENT_ID0 : q.pipe.FetchEventID(HardEvent::V_MTE2);
    SetFlag<HardEvent::V_MTE2>(id);  // event: still set by FreeTensor
    WaitFlag<HardEvent::V_MTE2>(id);
}

KERNEL(wait_for_another_id)
{
    SetFlag<HardEvent::V_S>(0);
    WaitFlag<HardEvent::V_S>(broken);  // event: nothing has set V_S with id 1
}

KERNEL(flag_left_set)
{
    SetFlag<HardEvent::V_S>(0);  // event: leak into the next kernel
    if (!broken) {
        WaitFlag<HardEvent::V_S>(0);
    }
}
