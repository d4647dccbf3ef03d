"""Matmul kernels on the CPU model."""

import pytest

import opdsl
from opdsl import sim

SHAPES = "(B, M, N, K) = (1, 1, 1, 1) | (3, 17, 40, 33) | (1, 300, 270, 70)"
CHIPS = [(None, None), (4, None)]
QUANTISED = """op scaled { dim M = 1, N = 1, K = 1
  param In: i8 | f16, Out: i8 | f16
  param words: channels | one | first | given | made
  param act = false
  attr scale: f32 = 0.0625
  attr word: u64 = 0x40003D000000
  Sum = i32 if In == i8 else f32
  input a: In[M, K] ~ integers(-9, 9)
  input b: In[K, N] ~ integers(-9, 9)
  input bias: Sum[N] ~ integers(-50, 50)
  draw scales: f32[N] ~ uniform(-0.3, 0.3)
  if words in [channels, first] { input q: u64[N] = quant_word(scales, 3) }
  if words == one { input q: u64[] = quant_word(scales[0], -3) }
  if words in [channels, one] { w = q }
  if words == first { w = q[0] }
  if words in [given, made] { w = word if words == given else quant_word(scale, 5) }
  output c: Out[M, N] = fixpipe(matmul(a, b, acc = Sum) + bias, w, Out, relu = act)
  cases "{index}" { %s; (M, N, K) = (1, 1, 1) | (150, 290, 50) } }"""


def test_nd_with_transposes_bias_and_batch(stock, passes):
    forms = """(Out, trans_a, trans_b, has_bias) =
      | (f32, false, false, false) | (f16, true, false, true)
      | (f32, false, true,  true)  | (f16, true, true,  false)"""
    passes(stock("matmul", forms, SHAPES), chips=CHIPS)


def test_nz_of_each_matrix_and_channel_split(stock, passes):
    forms = """(a_layout, b_layout, c_layout, trans_a, trans_b, channel_split, Out) =
      | (NZ, ND, ND, false, false, false, f32) | (ND, NZ, ND, false, false, false, f32)
      | (ND, ND, NZ, false, true,  false, f16) | (NZ, NZ, NZ, true,  true,  false, f32)
      | (NZ, NZ, NZ, false, false, true,  f32)"""
    passes(stock("matmul", forms, SHAPES), chips=CHIPS, padding=False)


def test_a_transposed_nd_operand_needs_whole_fractals_in_an_nz_result(stock, built):
    program, (whole, ragged) = built(
        stock("matmul", "(trans_a, c_layout, N, K) = (true, NZ, 20, 9)", "M = 32 | 33")
    )
    program.run([whole])
    assert opdsl.verify_results(whole, whole / "actual")
    with pytest.raises(sim.KernelError, match="with its padding: 48, not 33"):
        program.run([ragged])


def test_rows_too_long_for_one_copy(stock, passes):
    passes(stock("matmul", "(M, N, K) = (2, 3, 70001) | (2, 70001, 3)"), chips=CHIPS[:1])


def test_a_batch_with_one_weight_and_each_operand_dtype(passes):
    spec = """op linear { dim B = 50, M = 5, N = 40, K = 33
      param T: f32 | bf16 | i8
      Out = i32 if T == i8 else T
      input x: T[B, M, K] ~ integers(-9, 9)
      input weight: T[K, N] as ZN ~ integers(-9, 9)
      output y: Out[B, M, N]
      y = matmul(x, weight, acc = i32) if T == i8 else cast(matmul(x, weight, acc = f32), T)
      cases "{T}" { T = f32 | bf16 | i8 } }"""
    passes(spec, chips=CHIPS)


def test_operands_that_the_body_transposes(passes):
    spec = """op scores { dim B = 3, M = 17, N = 40, K = 33
      param form: linear | both | twice | gram
      input a: f16[B, M, K] as transposed if form == twice
      input b: f16[N, K] as NZ if form == linear
      if form == both { input d: f16[B, K, M] }
      if form == twice { input e: f16[B, N, K] as transposed }
      if form == linear { left, right = a, b }
      if form == both { left, right = transposed(d), b }
      if form == twice { left, right = a, e }
      if form == gram { left, right = a, a }
      output c: f32[B, M, M if form == gram else N] = matmul(left, transposed(right), acc = f32)
      cases "{form}" { form = linear | both | twice | gram } }"""
    passes(spec, chips=CHIPS)


def test_a_batch_with_one_weight_reads_no_more_than_as_many_rows(passes):
    spec = """op decode { dim B = 1, M = 1, N = 64, K = 48
      input x: f16[B, M, K] as padded([M, K + 3])
      input w: f16[K, N]
      output y: f32[B, M, N] = matmul(x, w, acc = f32)
      cases "{B}" { (B, M) = (64, 1) | (1, 64) } }"""
    batch, rows = passes(spec, chips=CHIPS[:1])
    assert batch.bytes_read == rows.bytes_read


@pytest.mark.parametrize("arch", ["2201", "3510", "3002"])
def test_vector_steps_before_between_and_after_products(passes, arch):
    passes(
        """op layers { dim M = 70, N = 300, K = 40
          input x: f16[M, K] ~ uniform(-1, 1)
          input w: i8[N, K] ~ integers(-9, 9)
          input v: f16[N, 24] ~ uniform(-1, 1)
          hidden = matmul(x * 0.125, transposed(cast(w, f16)), acc = f32)
          soft = cast(hidden / (1 + abs(hidden)), f16)
          output y: f32[M, 24] = matmul(soft, v, acc = f32) * 2 }""",
        arch,
        chips=CHIPS,
    )


def test_a_product_of_products_and_no_vector_step(passes):
    passes(
        "op cubed { dim M = 40; input a: f32[M, M]; output c: f32[M, M] = a @ a @ a }", chips=CHIPS
    )


def test_a_product_of_what_a_loop_has_carried(passes):
    spec = """op power { input a: f32[9, 9]; s = a; repeat 3 { s = s[::-1] * 0.5 + a }
      output c: f32[9, 9] = s @ a }"""
    passes(spec, chips=CHIPS[:1])


def test_an_empty_product_is_not_for_the_cube_unit(interpret, emitted):
    spec = "op none { input a: f32[4, 4]; output c: f32[4, 4] = a + a[:, :0] @ a[:0] }"
    assert emitted(spec).variants[0].reason.startswith("a matrix is always empty")
    assert interpret(spec)


def test_an_older_chip_skips_an_empty_result_and_names_a_product_without_terms(stock, built):
    spec = stock("matmul", "(M, N, K) = (0, 8, 8) | (8, 8, 0)")
    program, (empty, termless) = built(spec, "3002")
    program.run([empty])
    assert opdsl.verify_results(empty, empty / "actual")
    with pytest.raises(sim.KernelError, match="no product without terms"):
        program.run([termless])


def test_2002_copies_an_i8_operand_that_it_cannot_transpose():
    spec = opdsl.SpecText(
        """op gram { input a: i8[32, 64]; output c: i32[64, 64] = matmul(transposed(a), a, i32) }"""
    )
    texts = (opdsl.describe_kernel(spec, "loops", arch=arch) for arch in ("2201", "2002"))
    assert [text.count("\nstage ") for text in texts] == [1, 2]


def test_batches_broadcast_against_each_other(passes):
    passes(
        """op crossed { dim A = 2, B = 3, M = 5, N = 20, K = 9
      input a: f16[A, 1, M, K]; input b: f16[B, K, N + 4]
      output c: f32[A, B, M, N] = matmul(a, b[:, :, 4:], acc = f32) }""",
        chips=CHIPS,
    )


def test_constants_are_rounded_to_their_dtype_on_the_way_to_a_call(passes):
    # The fill is just above a tie of f16, on which it would land if it were made f32 first.
    passes(
        """op constants { input a: i8[4, 4] ~ integers(-9, 9)
      input x: f16[4, 16]; input m: f16[4, 1] ~ uniform(1, 2), planted(0, every = 2)
      output y: f16[4, 4] = fixpipe(matmul(a, a, acc = i32), quant_word(cast(0.3, bf16)), f16)
      output z: f16[4, 16] = adjust_softmax(x, m, 0, 1.00048828126)[0] }""",
        chips=CHIPS[:1],
    )


def test_every_source_of_quant_words(passes):
    forms = """(In, Out, words) = (i8, i8, channels) | (i8, f16, channels) | (f16, i8, one)
                              | (i8, f16, first) | (i8, i8, given) | (i8, i8, made)"""
    passes(QUANTISED % forms, chips=CHIPS)


@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_quantisation_with_relu(passes, arch):
    """Some scales are negative, so ReLU after the scaling would give other results."""
    forms = "act = true; (In, Out, words) = (i8, i8, channels) | (f16, i8, one) | (i8, f16, made)"
    passes(QUANTISED % forms, arch, chips=CHIPS)


def test_relu_without_quantisation(passes):
    spec = """op layer { dim M = 150, N = 290, K = 20; param Out: f32 | f16
      input x: f16[M, K] ~ uniform(-1, 1)
      input w: f16[K, N] ~ uniform(-1, 1)
      output y: Out[M, N] = cast(relu(matmul(x, w, acc = f32)), Out)
      cases "{Out}" { Out = f32 | f16 } }"""
    passes(spec, chips=[(2, None)])


def test_2002_takes_result_rows_of_whole_blocks(stock, built):
    spec = stock("matmul", "(B, M, K, has_bias) = (2, 37, 33, true)", "N = 104 | 100")
    program, (whole, ragged) = built(spec, "2002")
    program.run([whole])
    assert opdsl.verify_results(whole, whole / "actual")
    with pytest.raises(sim.KernelError, match="a multiple of 8 columns in `c`, not 100"):
        program.run([ragged])
