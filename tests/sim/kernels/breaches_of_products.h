// Kernels that misuse Mmad and Fixpipe. breaches.asc explains the comments.

inline FixpipeParamsV220 Flagged(int unitFlag)
{
    FixpipeParamsV220 params = AsNd();
    params.unitFlag = unitFlag;
    return params;
}

KERNEL(product_before_its_load)
{
    ON_CUBE;
    Operands(in);
    LoadData(L0b(), L1(1), LoadData2DParams(0, 1, 1, 0, 0, false, 0));
    if (!broken) {
        Order<HardEvent::MTE1_M>();
    }
    Mmad(L0c(), L0a(), L0b(), Fresh());  // sync: HardEvent::MTE1_M
}

KERNEL(load_over_an_operand_in_use)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    if (!broken) {
        Order<HardEvent::M_MTE1>();
    }
    LoadData(L0a(), L1(0), LoadData2DParams(0, 1, 1, 0, 0, false, 0));  // sync: HardEvent::M_MTE1
}

KERNEL(small_products_without_a_barrier)
{
    ON_CUBE;
    const int m = broken ? 144 : 160;
    Operands(in, m, 16, 16);
    Mmad(L0c(), L0a(), L0b(), Fresh(m, 16, 16));
    Mmad(L0c(), L0a(), L0b(), Added(m, 16, 16));  // copy-order~ PipeBarrier<PIPE_M>
}

KERNEL(product_with_swapped_operands)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), broken ? L0b() : L0a(), L0b(), Fresh());  // unsupported: fm lies in L0B
}

KERNEL(product_off_a_fractal_of_l0c)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c()[broken ? 128 : 256], L0a(), L0b(), Fresh());  // alignment: not a multiple of 1024
}

KERNEL(product_too_deep)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c(), L0a(), L0b(), Fresh(1, 1, 4096));  // argument: is 4096
    }
}

KERNEL(product_of_mixed_types)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c(), L0a(), L0b<bfloat16_t>(), Fresh());  // unsupported: half and bfloat16_t
    }
}

KERNEL(product_of_int4_on_3510)
{
    ON_CUBE;
    if (broken) {
        Mmad(L0c<int32_t>(), L0a<int4b_t>(), L0b<int4b_t>(), Fresh());  // unsupported on 3510: int4b_t and int4b_t
    }
}

KERNEL(bias_that_is_ignored)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), BiasTable(), broken ? Fresh() : Added());  // argument~ starts from 0
}

KERNEL(scaled_product_of_half_a_group)
{
    ON_CUBE;
    MmadMx(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(16, 16, broken ? 32 : 64));  // fractal on 3510: k is 32
}

KERNEL(scaled_product_off_its_scales)
{
    ON_CUBE;
    MmadMx(L0c(), L0a<fp8_e5m2_t>()[broken ? 512 : 1024], L0b<fp8_e5m2_t>(), Fresh(16, 16, 64));  // alignment on 3510: not a multiple of 1024
}

KERNEL(scaled_product_without_scales)
{
    ON_CUBE;
    Operands<fp8_e5m2_t>(in, 32, 32, 64);
    broken ? MmadMx(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(32, 32, 64)) : Mmad(L0c(), L0a<fp8_e5m2_t>(), L0b<fp8_e5m2_t>(), Fresh(32, 32, 64));
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd());  // undefined on 3510~ element 0 of the 1024
}

KERNEL(sparse_product_of_one_row)
{
    ON_CUBE;
    MmadWithSparse(L0c<int32_t>(), L0a<int8_t>(), L0b<int8_t>(), Fresh(2 - broken, 16, 64));  // unsupported: as a vector
}

KERNEL(sums_added_to_nothing)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), broken ? Added() : Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd());  // undefined~ unwritten memory
}

KERNEL(product_over_rows_that_were_not_copied)
{
    ON_CUBE;
    Operands(in, 20);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(20 + broken));  // undefined~ element 640 of the 672
}

KERNEL(product_over_columns_that_were_not_copied)
{
    ON_CUBE;
    Operands(in, 32, 20);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(32, 20 + broken));  // undefined~ element 20 of the 672
}

KERNEL(sums_beyond_n)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 30));
    Order<HardEvent::M_FIX>();
    Fixpipe(Gm(in.z), L0c(), AsNd(32, 30 + broken));  // undefined~ beyond m and n of Mmad
}

KERNEL(result_before_its_product)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh());
    if (!broken) {
        Order<HardEvent::M_FIX>();
    }
    Fixpipe(Gm(in.z), L0c(), AsNd());  // sync: HardEvent::M_FIX
}

KERNEL(product_over_a_result_in_use)
{
    ON_CUBE;
    Sums(in);
    Fixpipe(Gm(in.z), L0c(), AsNd());
    if (!broken) {
        Order<HardEvent::FIX_M>();
    }
    Mmad(L0c(), L0a(), L0b(), Fresh());  // sync: HardEvent::FIX_M
}

KERNEL(unit_flag_that_is_never_set)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, broken ? 2 : 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(3));  // unit-flag: no Mmad with unitFlag = 3
}

KERNEL(unit_flag_that_is_never_cleared)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(broken ? 2 : 3));
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 2));  // unit-flag: no Fixpipe with unitFlag = 3
}

KERNEL(unit_flag_on_one_side)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));
    Fixpipe(Gm(in.z), L0c(), Flagged(broken ? 0 : 3));  // sync: HardEvent::M_FIX
}

KERNEL(unit_flag_left_set)
{
    ON_CUBE;
    Operands(in);
    Mmad(L0c(), L0a(), L0b(), Fresh(32, 32, 32, 3));  // unit-flag~ still set
    if (!broken) {
        SetFixPipeConfig(L0c(), true);
    }
}

KERNEL(narrowing_without_a_mode)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? NoQuant : F322F16;
    Fixpipe(Gm<half>(in.z), L0c(), params);  // argument: does not take float to half
}

KERNEL(mode_of_3510_on_2201)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? QF322F16_PRE : F322F16;
    Fixpipe(Gm<half>(in.z), L0c(), params);  // unsupported: does not have this quantPre
}

KERNEL(mode_by_columns_without_words)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = broken ? VQF322B8_PRE : QF322B8_PRE;
    Fixpipe(Gm<uint8_t>(in.z), L0c(), params);  // argument: needs cbufWorkspace
}

KERNEL(words_before_their_copy)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.quantPre = VQF322B8_PRE;
    DataCopy(L1<uint64_t>(2), Gm<uint64_t>(in.x), 32);
    if (!broken) {
        Order<HardEvent::MTE2_FIX>();
    }
    Fixpipe(Gm<uint8_t>(in.z), L0c(), L1<uint64_t>(2), params);  // sync: HardEvent::MTE2_FIX
}

KERNEL(rows_that_overlap)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.dstStride -= broken;
    Fixpipe(Gm(in.z), L0c(), params);  // overlap: write byte 124 of dst twice
}

KERNEL(nz_result_of_half_a_strip)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.nSize = broken ? 8 : 16;
    Fixpipe<float, float, CFG_NZ>(Gm(in.z), L0c(), params);  // fractal: nSize is 8
}

KERNEL(nz_result_off_a_block)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.nSize = 16;
    Fixpipe<float, float, CFG_NZ>(Gm(in.z)[broken ? 4 : 8], L0c(), params);  // alignment: NZ needs a multiple of 32
}

KERNEL(channel_split_of_rows)
{
    ON_CUBE;
    Sums(in);
    auto params = AsNd();
    params.isChannelSplit = broken;
    Fixpipe(Gm(in.z), L0c(), params);  // argument: a channel split
}

KERNEL(rows_to_l1_on_2201)
{
    ON_CUBE;
    Sums(in);
    if (broken) {
        Fixpipe(L1<float>(2), L0c(), AsNd());  // unsupported: only as NZ
    }
}

KERNEL(copy_of_sums_without_its_setting)
{
    ON_CUBE;
    Sums(in);
    if (!broken) {
        SetFixpipeNz2ndFlag(1, 0, 0);
    }
    DataCopy(Gm(in.z), L0c(), DataCopyCO12DstParams(32, 32, 32, 32, NoQuant, 0, false, true));  // protocol: needs SetFixpipeNz2ndFlag
}

KERNEL(copy_of_sums_without_its_word)
{
    ON_CUBE;
    Sums(in);
    if (!broken) {
        SetFixpipePreQuantFlag(0);
    }
    DataCopy(Gm<uint8_t>(in.z), L0c(), DataCopyCO12DstParams(32, 32, 32, 32, QF322B8_PRE, 0, false, false));  // protocol: needs SetFixpipePreQuantFlag
}
