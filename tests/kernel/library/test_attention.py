"""The online softmax in its spellings, what masks let it leave out, and extreme values."""

import re
from dataclasses import replace

import pytest

import opdsl
from opdsl.ir.sizes import ONE
from opdsl.kernel.loops import panels, picking, pipelines, turns
from opdsl.kernel.tile.interpreter.values import Fault

HEADS = """dim B = 2, S = 7, L = 11, D = 4; attr rate: f32 = 0.4
  input q: f16[B, S, D]; input k: f16[B, L, D] ~ keys; input v: f16[B, L, D] ~ values
  scores = matmul(q, transposed(k), f32); gap = arange(L) - arange(S)[:, none]"""
FUNCTIONS = """fn mixed(weights, v) = matmul(cast(weights, f16), v, f32)
fn nan_to(number, x) = where(isnan(x), number, minimum(maximum(x, f32.min), f32.max))
fn with_row(x, row, value) = where(positions(x, -2) == row and positions(x, -1) == 0, value, x)"""
FLASH = """s = tril(scores, 2, -inf); top = max(s, -1, true); w = 2 ** ((s - top) * rate)
  output lse: f32[...] = top * rate + log2(sum(w, -1, true))
  y = mixed(w, v) / sum(w, -1, true)"""
ADDED = "y = mixed(softmax(scores / 2 + tril(zeros([S, L], f32), fill = -inf)), v)"
CAUSAL = "y = mixed(softmax(tril(scores, fill = -inf)), v)"
FINITE = [
    CAUSAL.replace("-inf", "f32.min"),
    ADDED.replace("-inf", "-1e4"),
    "y = mixed(softmax(scores + (1 - cast(gap <= 0 and gap > -99, f32)) * -1e9), v)",
]


def swept(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(panels, "_ELEMENTS", 32)
    monkeypatch.setattr(panels, "_LEAST_ROWS", 8)
    monkeypatch.setattr(panels, "_MASKED_SIDES", (4, 4))
    monkeypatch.setattr(turns, "_SIDES", (1000, 0))


def spec(body, keys="normal(x)", values="normal(x)"):
    body = body.replace("y = ", "output y: f32[...] = ")
    drawn = f"fn keys(x) = {keys}\nfn values(x) = {values}"
    return f"op t {{ {HEADS}\n{body} }}\n{FUNCTIONS}\n{drawn}"


def loops(text):
    return opdsl.describe_kernel(opdsl.SpecText(text), "loops")


def grows_with_the_keys(shown):
    return bool(re.search(r"workspace \w+: \w+\[.*\bL\b", shown))


@pytest.mark.parametrize(
    "body",
    [
        FLASH,
        swept(
            "s = tanh(scores) * 3 + cast(gap, f32)\n"
            "y = mixed(masked_softmax(where(gap > -2 or gap < -4, -inf, s)), v)"
        ),
        swept("y = mixed(exp(scores - log_sum_exp(scores, -1, true)), v)"),
        swept("y = mixed(exp(log_softmax(scores)), v)"),
        swept("y = mixed(transposed(softmax(triu(mixed(k, transposed(q)), fill = -inf), -2)), v)"),
        swept(
            "input b: f32[S]; s = mixed(k, transposed(q)) * b\n"
            "y = mixed(transposed(v), cast(softmax(s, -2), f16))"
        ),
        swept("y = mixed(softmax(transposed(mixed(k, transposed(q)))), v)"),
        swept(
            "input b: f32[S]; s = transposed(tanh(mixed(k, transposed(q))) * b)\n"
            "y = mixed(softmax(tril(s + scores, fill = -inf)), v)"
        ),
        swept("y = mixed(exp(scores) / sum(exp(scores), -1, true), v)"),
        swept("y = mixed(softmax(cast(scores, f16), -1, f32), v)"),
        swept("input on: bool[S, L]; y = mixed(where(on, softmax(scores) * 2, 0), v)"),
        swept(
            "input b: f32[B, 1, L]\n"
            "y = mixed(softmax(b + matmul(q, transposed(v), f32) + scores), v)"
        ),
        swept(
            "top = maximum(max(scores, -1, true), 1); y = mixed(exp(scores - top), v) * exp(top)"
        ),
        swept(
            "input w: f16[D, D]; p = cast(matmul(q, w, f32), f16)\n"
            "first = attention(p, k, v, causal = true, acc = f32)\n"
            "y = mixed(first, w) - attention(q, v, k, acc = f32)"
        ),
    ],
)
def test_each_spelling_takes_its_keys_in_blocks(interpret, small_blocks, body):
    assert not grows_with_the_keys(loops(spec(body)))
    assert interpret(spec(body), seeds=[1])


@pytest.mark.parametrize(
    ("body", "products"),
    [
        ("y = mixed(softmax(concat([scores, cast(q[..., :1], f32)], -1))[..., :L], v)", 2),
        swept("y = mixed(exp(scores - max(scores, -1, true) + 3), v)", 2),
        swept("y = mixed(exp(rate - max(scores, -1, true) + scores), v)", 2),
        swept("e = exp(scores / 4); y = mixed(e, v) / sum(e, -1, true)", 2),
        swept("y = mixed(softmax(scores) * 1000, v)", 2),
        swept("y = mixed(softmax(scores) - 0.99 * softmax(mixed(q, transposed(v))), v)", 5),
        swept("y = mixed(nan_to(0, softmax(tril(scores, -2, -inf))), v)", 3),
        swept("y = mixed(nan_to(1, softmax(tril(scores, -2, -inf))), v)", 3),
        swept("y = mixed(cast(softmax(scores) * 100, i8), v)", 3),
        swept("y = mixed(softmax(scores) ** 2, v)", 3),
        swept("p = softmax(scores); y = mixed(where(p > 0.1, p, 0), v)", 3),
        swept("y = mixed(exp(scores - max(scores, -1, true) + cast(gap, f32) / 4), v)", 3),
        swept("y = mixed(softmax(scores - mean(scores, -1, true) * scores), v)", 3),
        swept("e = tril(softmax(scores * 9)); y = mixed(e / sum(e, -1, true), v)", 3),
    ],
)
def test_the_scores_are_computed_again_only_where_blocks_cannot_merge(
    interpret, small_blocks, body, products
):
    assert not grows_with_the_keys(shown := loops(spec(body)))
    assert shown.count("matmul") == 2 * products  # for one block of keys, and for more
    assert interpret(spec(body), seeds=[1])


@pytest.mark.sweep
@pytest.mark.parametrize("values", ["f16", "f8e4m3"])
def test_weights_of_eight_bits_are_rounded_as_the_goldens(interpret, small_blocks, values):
    weights = f"cast(cast(softmax(scores), f8e4m3), {values})"
    text = spec(f"y = matmul({weights}, cast(v, {values}), f32)")
    assert not grows_with_the_keys(
        opdsl.describe_kernel(opdsl.SpecText(text), "loops", arch="3510")
    )
    assert interpret(text, arch="3510", seeds=[1])


@pytest.mark.sweep
@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510"])
@pytest.mark.parametrize("keys", [4, 8, 11], ids=["one block", "two", "three"])
def test_the_model_finds_no_race_and_no_spare_flag_in_a_relay(tmp_path, small_blocks, arch, keys):
    text, settings = opdsl.SpecText(spec(CAUSAL)), {"B": 3, "S": 9, "L": keys}
    report = opdsl.run_spec(text, tmp_path, arch=arch, settings=settings, cores=6)
    assert report, report


@pytest.mark.sweep
def test_a_relay_without_its_spare_places_is_a_race(interpret, small_blocks, monkeypatch):
    def relay(pipeline, *arguments):
        return replace(turns.in_rings(pipeline, *arguments), is_relay=ONE)

    monkeypatch.setattr(turns, "_LEAST_TURNS", 1000)
    monkeypatch.setattr(pipelines, "in_rings", relay)
    with pytest.raises(Fault, match="is written with no meeting since it was read"):
        interpret(spec("y = mixed(softmax(scores), v)"), B=4)


def test_keys_may_be_a_product(interpret, small_blocks):
    body = "input w: f16[D, D]; y = attention(q, cast(mixed(k, w), f16), v, acc = f32)"
    assert not re.search(r"workspace .*S, L", loops(spec(body)))
    assert interpret(spec(body), seeds=[1])


@pytest.mark.parametrize("factor", ["1e6", swept("where(gap < 99, cast(1e6, f32), 0)")])
def test_a_large_factor_does_not_overflow_a_blocks_weights(interpret, small_blocks, factor):
    body = f"y = mixed(softmax(scores / 99) * ({factor}), v)"
    assert interpret(spec(body), seeds=[1], S=2, L=40)


@pytest.mark.parametrize(
    "heads",
    [
        swept("attention(q, repeat(k, N // K, 0), repeat(v, N // K, 0), causal = true, acc = f32)"),
        swept("attention(reshape(q, [K, N // K, S, D]), k[:, none], v[:, none], acc = f32)"),
        swept(
            "mixed(reshape(softmax(tril(reshape(mixed(reshape(q, rows + [D]), transposed(k)),\n"
            "  [N, S, L]), L - S, -inf)), rows + [L]), v)"
        ),
    ],
)
def test_heads_that_share_their_keys_are_rows_of_one_product(interpret, small_blocks, heads):
    text = f"""op t {{ dim N = 4, K = 2, S = 3, L = 7, D = 4; require N % K == 0, "whole groups"
      input q: f16[N, S, D]; input k: f16[K, L, D]; input v: f16[K, L, D]; rows = [K, N // K * S]
      output y: f32[...] = {heads} }}\n{FUNCTIONS}"""
    assert not grows_with_the_keys(shown := loops(text))
    assert re.search(r"workspace block_max: f32\[.*3 \* .*, panel_K, panel_size, 1\]", shown)
    assert interpret(text, seeds=[1])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mla", {"S": 3, "S_kv": 4}),
        swept("mla", {"S": 1, "S_kv": 4, "N": 40}),
        swept("mla", {"S": 3, "S_kv": 11}),
        swept("mla", {"S": 2, "S_kv": 3, "D_rope": 0}),
        swept("gqa", {"S": 7, "S_kv": 4}),
    ],
)
def test_the_cube_cores_take_heads_and_latent_parts_where_they_lie(
    interpret, small_blocks, name, settings
):
    settings |= {"T": "f16", "is_causal": True} | ({"inputLayout": "BSND"} if name == "mla" else {})
    shown = opdsl.describe_kernel(f"cann_bench/{name}", "loops", settings=settings)
    assert not re.search(r"store .* = (q_|k_|query|key)", shown)
    assert "matmul y[" in shown
    assert interpret(f"cann_bench/{name}", seeds=[1], **settings)


@pytest.mark.parametrize(
    "body",
    [
        "output p: f32[...] = softmax(scores); y = mixed(p, v)",
        swept("y = mixed(softmax(flip(scores, -1)), v)"),
    ],
)
def test_what_needs_whole_rows_gets_them(interpret, small_blocks, body):
    assert grows_with_the_keys(loops(spec(body)))
    assert interpret(spec(body), seeds=[1])


@pytest.mark.sweep
def test_keys_may_be_joined_along_their_own_axis(interpret, small_blocks):
    body = "y = attention(q, concat([k, q], 1), concat([v, q], 1), causal = true, acc = f32)"
    assert interpret(spec(body), seeds=[1])


@pytest.mark.sweep
@pytest.mark.parametrize("tall", [1, 1000])
def test_chosen_keys_come_in_blocks_too(interpret, small_blocks, monkeypatch, tall):
    monkeypatch.setattr(picking, "_TALL", tall)
    body = """input at: i32[B, S, 9] ~ integers(-1, L); input heads: f16[B, S, 3, D]
      picked = [take_along(x[:, none], at[..., none], 2, outside = skip) for x in [k, v]]
      y = attention(heads, picked[0], picked[1], acc = f32)"""
    assert loops(spec(body)).count("matmul all_columns") == 2
    assert interpret(spec(body), seeds=[1])


@pytest.mark.sweep
def test_chosen_keys_need_no_room_for_the_others():
    shown = opdsl.describe_kernel("cann_bench/sparse_flash_attention", "loops", cases="BSND")
    assert shown.count("picked from") == 4
    assert not re.search(r"workspace (?!all_columns).*S_kv", shown)


@pytest.mark.parametrize(
    ("body", "drawn", "settings"),
    [
        (CAUSAL, {"values": "with_row(normal(x), 10, nan)"}, {}),
        swept(CAUSAL, {"values": "with_row(normal(x), 7, inf)"}, {"S": 11}),  # in two blocks
        swept(ADDED, {"keys": "with_row(normal(x), 10, nan)"}, {}),
        swept(FLASH, {}, {"rate": -0.4}),
        swept(CAUSAL, {"keys": "with_row(normal(x), 10, nan)"}, {}),
        swept(CAUSAL.replace("fill", "-5, fill"), {}, {}),
    ],
)
def test_what_a_mask_hides_has_the_goldens_effect(interpret, small_blocks, body, drawn, settings):
    assert "check" in loops(text := spec(body, **drawn))
    assert interpret(text, seeds=[1], **settings)


@pytest.mark.parametrize(
    "body",
    [
        "on = gap < -2; y = mixed(where(on, softmax(where(on, scores, -inf)), 0), v)",
        swept(
            "used = arange(L) > 2; p = softmax(where(used and gap < 1, scores, -inf))\n"
            "y = mixed(where(used, where(gap < 1, p, 0), 0), v)"
        ),
        swept(
            "s = tril(scores, -3, -inf); e = tril(exp(s - max(s, -1, true)), -3)\n"
            "y = mixed(e, v) / maximum(sum(e, -1, true), 1e-9)"
        ),
        swept("y = mixed(where(gap > 0, softmax(tril(scores, -3, -inf)), 0), v)"),
        swept("y = mixed(where(arange(S)[:, none] < 5, softmax(with_row(scores, 5, nan)), 0), v)"),
        swept(
            "s = with_row(scores, 5, inf)\n"
            "y = mixed(where(max(s, -1, true) < inf, softmax(s), 0), v)"
        ),
    ],
)
def test_a_mask_after_the_softmax_clears_a_row_of_nan(interpret, small_blocks, body):
    assert not grows_with_the_keys(loops(spec(body)))
    assert interpret(spec(body), seeds=[1])


@pytest.mark.parametrize(
    "weights", ["where(gap > 6, p, 0)", swept("where(gap > 6 and scores < 99, p, 0)")]
)
def test_a_row_of_nan_shows_through_a_mask_that_keeps_only_hidden_weights(
    interpret, small_blocks, weights
):
    body = f"p = softmax(tril(scores, -2, -inf)); y = mixed({weights}, v)"
    assert interpret(spec(body), seeds=[1], S=4, L=12)


def test_a_mask_may_drop_an_infinite_score(interpret, small_blocks):
    body = "s = with_row(scores, 5, inf); y = mixed(triu(exp(s - max(s, -1, true)), -4), v)"
    assert interpret(spec(body), seeds=[1])


@pytest.mark.parametrize(
    ("masked", "drawn"),
    [
        swept("tril(scores, -2, -1e9)", "normal(x)"),  # whose first rows weigh all keys alike
        swept("tril(scores, fill = -1e4)", "normal(x) * 9000"),
        swept("tril(scores, fill = -1e9)", "normal(x)"),
        swept("tril(scores, -2, f32.min) / 2", "normal(x)"),
        ("(scores + tril(zeros([S, L], f32), -2, f32.min)) * rate", "normal(x)"),
        swept("tril(scores, fill = -1e4) / 9999", "normal(x)"),
        swept("scores + cast(gap > 0, f32) * -1e4", "normal(x) * 9000"),
        swept("scores - 1e9 * (1 - cast(gap <= 0 and gap > -3, f32))", "normal(x)"),
    ],
)
def test_a_finite_mask_hides_only_what_has_no_weight(interpret, small_blocks, masked, drawn):
    assert "check" in loops(text := spec(f"y = mixed(softmax({masked}), v)", keys=drawn))
    assert interpret(text, seeds=[1], S=12, L=12)


@pytest.mark.sweep
@pytest.mark.parametrize("last", ["0", "nan"])
def test_one_block_takes_its_mask_from_a_table(interpret, last):
    text = spec(CAUSAL, values=f"with_row(normal(x), 299, {last})")
    assert "workspace mask: bool" in loops(text)
    assert interpret(text, seeds=[1], S=20, L=300)


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "sums"), [("f16", "f32"), ("i8", "i32")])
def test_operands_that_are_joined_along_their_terms_are_not_copied(interpret, dtype, sums):
    text = f"""op t {{ dim M = 5, N = 20, K = 300, J = 7
      input a: {dtype}[M, K]; input b: {dtype}[M, J]; input w: {dtype}[K + J, N]
      output y: {sums}[M, N] = matmul(concat([a, b], 1), w, {sums}) }}"""
    assert "workspace" not in loops(text)
    assert interpret(text)


def test_a_tile_that_a_mask_keeps_whole_computes_no_mask(interpret):
    text = "op t { dim N = 70; input x: f32[N, N]; output y: f32[N, N] = tril(x * 2, 20, -1) }"
    shown = opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert re.search(r"\n( +)if .*\{.*\n(\1 .*\n)*\1 .* = where\(", shown)
    assert interpret(text)


def test_keys_without_queries_give_nothing(interpret):
    assert interpret(spec(CAUSAL), seeds=[1], S=0)


@pytest.mark.parametrize("body", [CAUSAL, swept(FLASH)])
def test_queries_without_keys_get_their_results(interpret, body):
    assert interpret(spec(body.replace("-1, true); w", "-1, true, -inf); w")), seeds=[1], L=0)


def test_a_large_maximum_does_not_swallow_the_logarithm_of_the_sum(interpret):
    body = "y = mixed(exp(log_softmax(where(gap > -2, -1e30, scores))), v)"
    assert interpret(spec(body), seeds=[1])


def test_no_block_is_left_out_that_one_of_two_totals_needs(interpret, small_blocks):
    body = """s = tril(scores, fill = -inf); output least: f32[...] = min(s, -1)
      y = mixed(softmax(s), v)"""
    assert interpret(spec(body), seeds=[1], S=8, L=8)


def test_a_product_leaves_out_no_term_that_is_not_finite(tmp_path):
    text = spec("y = mixed(tril(scores), v)", values="with_row(normal(x), 299, inf)")
    report = opdsl.run_spec(opdsl.SpecText(text), tmp_path, settings={"S": 130, "L": 300}, cores=4)
    assert report, report


@pytest.mark.parametrize("body", [*map(swept, [CAUSAL, ADDED, *FINITE])])
def test_the_vector_cores_leave_out_hidden_blocks(tmp_path, monkeypatch, body):
    monkeypatch.setattr(panels, "_MASKED_SIDES", (64, 64))
    repeats = []
    for last in ("0", "nan"):  # which has nothing left out
        text = opdsl.SpecText(spec(body, values=f"with_row(normal(x), 511, {last})"))
        settings = {"B": 1, "S": 512, "L": 512}
        report = opdsl.run_spec(text, tmp_path / last, settings=settings, cores=4)
        assert report, report
        repeats.append(sum(core.vector_repeats for core in report.cases[0].counters.cores))
    assert repeats[0] < 0.6 * repeats[1]


@pytest.mark.parametrize(
    ("dtype", "drawn", "options"),
    [
        ("bf16", "normal(0, 1e25)", "acc = f32"),
        swept("f16", "normal(0, 300)", "acc = f16"),
        swept("f32", "whole_range", "scale = -0.3"),
        swept("bf16", "constant(3e38)", "scale = 1e30, acc = f32"),
    ],
)
def test_scores_that_overflow_give_the_goldens_result(
    interpret, small_blocks, dtype, drawn, options
):
    inputs = "; ".join(f"input {name}: {dtype}[7, 4] ~ {drawn}" for name in "qkv")
    heads = f"attention(q, k, v, causal = true, {options})"
    assert interpret(f"op t {{ {inputs}; output y: f32[7, 4] = cast({heads}, f32) }}", seeds=[1])


def test_an_overflow_that_only_f64_could_mend_is_named(tmp_path):
    product, *_ = opdsl.emit_spec("mx_matmul", tmp_path, arch="3510").variants
    assert "overflows f32, only the golden goes on in f64" in product.reason
