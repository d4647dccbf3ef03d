"""The softmax family's kernels on the CPU model. Padding is compared too, and must be zeros."""

import pytest

# One element, ragged rows, several tiles and a tail, and padding narrower and wider than a block.
SHAPES = """(M, K, ori_M, ori_K) = (1, 1, 1, 1) | (301, 37, 301, 37) | (19, 70, 17, 67)
                                 | (40, 1200, 3, 21)"""
WHOLE_CHIP = [(None, None)]


def test_softmax_in_every_form(stock, passes):
    forms = """(T, Stat, layout) =
      | (f32, f32, ND) | (f16, f32, ND) | (f16, f16, ND) | (f32, none, ND)
      | (f16, none, ND) | (f32, f32, NZ) | (f16, f16, NZ) | (f16, none, NZ)"""
    passes(stock("softmax", forms, SHAPES))


def test_2002_copies_whole_blocks_and_leaves_other_rows_to_fused_code(stock, passes):
    forms = """(T, layout, M, K, ori_M, ori_K) =
      | (f16, ND, 1, 16, 1, 1) | (f16, ND, 301, 48, 301, 48)
      | (f16, ND, 19, 1200, 17, 67) | (f16, ND, 70, 100, 70, 100) | (f32, NZ, 40, 70, 17, 37)"""
    passes(stock("softmax", forms), "2002", ["tmp=shared"])  # an option keeps the call for f16


def test_log_softmax(stock, passes):
    passes(stock("log_softmax", "(T, base) = (f32, 10) | (f16, 10) | (f32, e)", SHAPES))


def test_log_softmax_takes_masks_and_values_beyond_the_range_of_its_api(passes):
    passes("""op masked { dim M = 40, K = 37; param T: f32 | f16
      draw plain: T[M, K] ~ uniform(-9, 9)
      row, column = positions(plain, 0), positions(plain, 1)
      odd = where(column % 2 == 0, cast(-inf, T), plain)
      huge = plain * 1e12 if T == f32 else plain
      input x: T[M, K] = where(row == 3, -inf, where(row == 9, huge, where(row == 5, odd, plain)))
      output y: T[M, K] = cast(log10(softmax(cast(x, f32))), T)
      cases "{T}" { T = f32 | f16 } }""")


def test_flash_in_every_form(stock, passes):
    forms = """(T, Stat, update, stats) = (f32, f32, false, lanes) | (f32, f32, true, ND)
      | (f16, f32, true, lanes) | (f16, f16, true, lanes) | (f16, f16, false, ND)"""
    shapes = "(M, K, ori_M, ori_K) = (1, 1, 1, 1) | (99, 70, 97, 67)"
    passes(stock("softmax_flash_v2", forms, shapes))


def test_flash_on_nz_data_with_its_statistics_updated_in_place(passes):
    passes("""op block { dim M = 1, K = 1; param T: f32 | f16
      input scores: T[M, K] as NZ(16) ~ uniform(-9, 9)
      input top: f32[M, 1] as lanes ~ uniform(5, 12)
      input total: f32[M, 1] as lanes ~ uniform(1, 9)
      output p: T[M, K] as NZ(16) updates scores
      output new_top: f32[M, 1] as lanes updates top
      output new_total: f32[M, 1] as lanes updates total
      weights, new_top, new_total, rescale = softmax_flash_update(cast(scores, f32), top, total)
      p = cast(weights, T)
      cases "{index}" { T = f32 | f16; (M, K) = (1, 1) | (70, 150) } }""")


@pytest.mark.parametrize(
    "name, form, arch",
    [
        ("softmax", "Stat = none", "3002"),  # which lacks the call without statistics
        ("softmax_flash_v2", "update = true", "3113"),  # which has half as many buffers
    ],
)
def test_what_a_chip_lacks_is_worked_round(stock, passes, name, form, arch):
    passes(stock(name, form, "(M, K) = (99, 70)"), arch, chips=[(2, None)])


@pytest.mark.parametrize(
    "options",
    [pytest.param("basic_block tmp=stack", marks=pytest.mark.sweep), "config=8x128 reuse_source"],
)
@pytest.mark.parametrize(
    "name, forms",
    [
        ("softmax", "(T, Stat) = (f16, f32) | (f32, none)"),
        ("softmax_flash_v2", "(T, update, stats) = (f32, false, lanes) | (f16, true, ND)"),
    ],
    ids=["softmax", "flash"],
)
def test_an_option_serves_the_shapes_that_suit_it_and_others(stock, passes, name, forms, options):
    shapes = "(M, K) = (16, 128) | (16, 130) | (203, 128)"
    suited, *_ = passes(stock(name, forms, shapes), options=options.split())
    assert len(suited.cores) == 2  # tiles of eight rows


def test_rows_that_fit_are_read_once_on_all_cores_and_longer_ones_by_fused_code(stock, passes):
    spec = stock("softmax", "Stat = none", "(M, K) = (2003, 513) | (2, 70001)")
    fitting, long = passes(spec, chips=WHOLE_CHIP)
    assert fitting.bytes_read == fitting.bytes_written == 2003 * 513 * 4
    assert fitting.balance > 0.95
    assert len(long.cores) == 48  # each holds its part of a row, and so reads it once
    assert long.bytes_read < 1.05 * (2 * 70001 * 4)


def test_a_long_row_of_fractals_gets_fused_code_too(stock, passes):
    passes(stock("softmax", "(layout, M, K) = (NZ, 1, 70001)"), chips=WHOLE_CHIP)


def test_leading_axes_count_as_rows(passes):
    passes("""op probabilities { dim B = 3, H = 5, S = 7, K = 33
      input logits: f16[B, H, S, K] ~ uniform(-5, 5)
      output p: f16[B, H, S, K] = softmax(logits, acc = f32) }""")


def test_adjust_in_every_form(stock, passes):
    forms = """(T, Stat, layout, stats) = (f32, f32, ND, lanes) | (f16, f32, NZ, lanes)
      | (f16, f16, ND, ND) | (f32, f32, NZ, lanes)"""
    # The first has no match. In the second, the match is not among the last core's rows.
    shapes = "(M, K, to) = (1, 1, 0) | (3, 9001, 0.5) | (301, 37, -2)"
    passes(stock("adjust_softmax_res", forms, shapes))


def test_adjust_finds_a_match_in_any_tile_of_another_core(passes):
    passes(
        """op unmask { dim M = 1500, at = 0
          input p: f32[M, 8] ~ uniform(0, 1)
          input top: f32[M, 1] as lanes = where(arange(M)[:, none] == at, cast(-inf, f32), 1)
          output q: f32[M, 8]
          output any_masked: bool[]
          q, any_masked = adjust_softmax(p, top, 0xFF800000, 0)
          cases "{at}" { at = 0 | 999 | 1499 | 1500 } }"""
    )


def test_adjust_on_2002_which_copies_whole_blocks(stock, passes):
    passes(
        stock("adjust_softmax_res", "(T, Stat) = (f16, f32)", "(M, K) = (40, 48) | (40, 50)"),
        "2002",
    )
