"""Seeded random specs of every kind of vector step, on ragged shapes.

python tests/kernel/compositions.py [--count 300] [--first 0] [--arch 2201] [--model] [--show]

Each runs in the tile IR's interpreter, on random tilings. With `--model` it runs on the CPU model
instead, as the host tiles it for the whole chip and for one of three cores and a small buffer.
"""

import argparse
import itertools
import random
import tempfile
import traceback
from pathlib import Path

import interpreted

import opdsl

# Each step, with the least rank that it takes and the axes that it adds; None leaves one.
# `{a}` is an axis of `x`,
# `{axes}` are some, and `{at}` starts a subscript on `{a}`. The values stay small and whole.
KEEPING_SHAPE = [
    ("flip(x, {a})", 1, 0),
    ("roll(x, 2, {a})", 1, 0),
    ("tril(x)", 2, 0),
    ("x + cast(positions(x, {a}) % 3, T)", 1, 0),
    ("where(x > 0, x, -x - x)", 0, 0),
    ("x - max(x, {axes}, true)", 1, 0),
    ("x + min(x, {axes}, true)", 1, 0),
    ("cast(cumsum(x, {a}, W), T)", 1, 0),
    ("scan(maximum, x, {a})", 1, 0),
    ("take_along(x, cast(abs(x), i32) % x.shape[{a}], {a})", 1, 0),
    ("scatter(-x, x, cast(abs(x), i32) % x.shape[{a}], {a})", 1, 0),
    ("scatter(x, x, ranked(x, {a}) * 2 % x.shape[{a}], {a}, max)", 1, 0),
    ("cast(sum(x, {axes}, true, W) + cast(x, W), T)", 1, 0),
    ("reshape(transpose(x, {order}), x.shape)", 2, 0),
    ("x + max(given)", 0, 0),
    ("where(max(x, [{a}], true) > 2, x, 1)", 1, 0),
    ("scatter(x, x, ranked(x, {a}) // 2, {a}, sum)", 1, 0),
    ("sort(x, {a})", 1, 0),
    ("take_along(-x, argsort(x, {a}, true), {a})", 1, 0),
    ("cast(argsort(abs(x), {a}) % 9, T)", 1, 0),
    ("scatter(x, x, argsort(x, {a}), {a})", 1, 0),
    ("compress(x, x > 0)[0]", 1, 0),
    ("max_pool(x, [3], [1], [1, 1])", 1, 0),
    ("cast(sum(patches(x, [2, 3], [1, 1], [1, 0, 2, 2], [1, 2]), [-2, -1], acc = W), T)", 2, 0),
    ("take(x, relu(arange(x.shape[{a}]) * 2 // 3 - 1), {a})", 1, 0),
    ("cast(cast(x, i64) * 3000000000 // 7 % 5, T)", 0, 0),
    ("cast(gcd(cast(x, i32), 12), T)", 0, 0),
    ("cast(where(softmax(cast(x, f32), {a}) > 2, 1, rint(cast(x, f32))), T)", 1, 0),
]
STEPS = [
    *KEEPING_SHAPE,
    ("transpose(x, {order})", 2, 0),
    ("x[{at}1:]", 1, 0),
    ("x[{at}:-1]", 1, 0),
    ("x[{at}::2]", 1, 0),
    ("x[{at}1::3]", 1, 0),
    ("x[{at}-1]", 1, -1),
    ("x[{at}1:] - x[{at}:-1]", 1, 0),
    ("concat([x, x + x], {a})", 1, 0),
    ("concat([x[{at}:1], x], {a})", 1, 0),
    ("stack([x, -x], {a})", 1, 1),
    ("stack([x, -x, x + x], -1)", 0, 1),
    ("interleave([x, -x], {a})", 1, 0),
    ("padded(x, [n + 3 for n in x.shape[{a}:]])", 1, 0),
    ("insert(x, full([n + 3 for n in x.shape], 1, T), [2] * x.ndim)", 1, 0),
    ("merge_axes(x, 0)", 2, -1),
    ("merge_axes(x, x.ndim - 2)", 2, -1),
    ("reshape(x, x.shape[::-1])", 2, 0),
    ("split_axis(x, {a}, 4)", 1, 1),
    ("repeat(x, 3, {a})", 1, 0),
    ("tile(x, 2, {a})", 1, 0),
    ("broadcast(expand_dims(x, -1), x.shape + [3])", 0, 1),
    ("windows(x, {a}, 2)", 1, 1),
    ("windows(x, {a}, 3, 2)", 1, 1),
    ("merge_axes(merge_axes(NZ(x), -2), -3)", 2, 0),
    ("cast(sum(x, {a}, acc = W), T)", 1, -1),
    ("cast(sum(x, {axes}, true, W), T)", 1, 0),
    ("max(x, [{a}])", 1, -1),
    ("cast(argmax(x, {a}), T)", 1, -1),
    ("stack(cummin(x, {a})[:1], 0)", 1, 1),
    ("cast(max(x > 0, [{a}]), T)", 1, -1),
    ("scatter(max(x, [{a}], true), x, reshape(ids[:1], [1] * x.ndim), {a}, last, skip)", 1, 0),
    ("cast(matmul(x, transposed(x), W), T)", 2, 0),
    ("take(x, ids % x.shape[{a}], {a})", 1, 0),
    ("take(x, ids, {a}, skip)", 1, 0),
    ("top_k(x, 2, {a})[0]", 1, 0),
    ("cast(top_k(x, 3, {a}, false)[1] % 9, T)", 1, 0),
    ("unique(x)[0]", 1, None),
    ("cast(histogram(x, 5), T)", 1, 0),
    ("cast(segment_sum(x, ids[arange(x.shape[0]) % I], 11, W), T)", 1, 0),
    ("repeat_by(x, cast(arange(x.shape[{a}]) % 3, i32), 12, {a})", 1, 0),
    ("max_pool(x, [2, 3], [2, 2], [1, 0, 1, 1])", 2, 0),
    ("windows(concat([x, -x], {a}), {a}, 3, 2)", 1, 1),
    ("adaptive_max_pool(x, [3])", 1, 0),
    ("cast(resized(cast(x, f32), [13], nearest), T)", 1, 0),
]
RANKED = "fn ranked(x, a) = reshape(positions(x, a), [1] * a + positions(x, a).shape)"
LOOPS = ("repeat 2", "repeat turns", "while k < turns limit 3")
LAYOUTS = ("NZ", "ZZ", "transposed", "channels_last")
DTYPES = {
    "f32": "f32",
    "f16": "f32",
    "i32": "i32",
    "i16": "i32",
    "i8": "i32",
    "i64": "i64",
    "bf16": "f32",
}
MOST_RANK = 4


def composition(seed):
    """The text of a spec. It may be a mistaken one, such as a slice that leaves its axis."""
    rng = random.Random(seed)
    rank, dtype = rng.randint(1, 3), rng.choices(list(DTYPES), [6, 4, 3, 1, 1, 1, 1])[0]
    sizes = [rng.choice([0, *[1, 3, 4, 7, 9, 17] * 4]) for _ in range(rank)]
    sizes[rng.randrange(rank)] = rng.choice([5, 33, 40, 70])
    names = "ABC"[:rank]
    shape = [rng.choices([name, size], [4, 1])[0] for name, size in zip(names, sizes, strict=True)]
    lines = [
        f"dim {', '.join(map('{} = {}'.format, names, sizes))}, I = {rng.choice([1, 5, 20])}",
        f"param T: {dtype}; param W: {DTYPES[dtype]}; attr turns: i32 = {rng.randint(0, 3)}",
        f"input given: T[{', '.join(map(str, shape))}]{_layout(rng, rank)} ~ integers(-4, 5)",
        "input ids: i32[I] ~ integers(-2, 30)",
        "x = given; k = 0 * turns",
    ]
    for number in range(count := rng.randint(1, 4)):
        step, rank = _drawn(STEPS, rank, rng)
        lines.append(f"x = {step}")
        if (chance := rng.random()) < 0.3:
            one, other = (_drawn(KEEPING_SHAPE, rank, rng)[0] for _ in range(2))
            lines.append(f"x = maximum({one}, {other})")
            if chance < 0.1:
                lines[-1] = f"{rng.choice(LOOPS)} {{ {lines[-1]}; k = k + 1 }}"
        if number == count - 1 or rng.random() < 0.25:
            lines.append(f"output y{number}: T[...]{_layout(rng, rank)} = x")
    return "\n  ".join(["op composed {", *lines]) + f"\n}}\n{RANKED}\n"


def _layout(rng, rank):
    return f" as {rng.choice(LAYOUTS)}" if rank > 1 and rng.random() < 0.2 else ""


def _drawn(steps, rank, rng):
    """One of them, and the rank of its result."""
    template, _, added = rng.choice([x for x in steps if x[1] <= rank <= MOST_RANK - (x[2] or 0)])
    added = 1 - rank if added is None else added
    axis, order = rng.randrange(max(rank, 1)), rng.sample(range(rank), rank)
    axes = sorted(order[: axis + 1])
    return template.format(a=axis, at=":, " * axis, order=order, axes=axes), rank + added


def is_sound(text, folder):
    try:
        opdsl.eval_spec(opdsl.SpecText(text), folder, jobs=1)
    except opdsl.OpdslError:
        return False
    return True


def model_verdicts(spec, folder, arch):
    for chip in ({}, {"cores": 3, "ub_bytes": 64 * 1024}):
        report = opdsl.run_spec(spec, folder / "run", arch=arch, jobs=1, **chip)
        yield report, chip


def main(spec_of=composition, count=300, about=__doc__):
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("--count", type=int, default=count, help="of specs that are not mistaken")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--arch", default="2201")
    parser.add_argument("--model", action="store_true", help="run them on the CPU model")
    parser.add_argument("--show", action="store_true", help="print the specs, and run none")
    given, failures, done = parser.parse_args(), 0, 0
    for seed in itertools.count(given.first):
        if done == given.count:
            break
        text = spec_of(seed)
        with tempfile.TemporaryDirectory() as name:
            done += (is_tried := is_sound(text, folder := Path(name)))
            if given.show or not is_tried:
                print(text * is_tried, end="")
                continue
            verdicts = model_verdicts if given.model else interpreted.verdicts
            try:
                for verdict, tiling in verdicts(opdsl.SpecText(text), folder, arch=given.arch):
                    assert verdict, f"{verdict}\n{tiling}"
            except Exception:
                failures += 1
                print(f"seed {seed}\n{text}{traceback.format_exc(limit=-2)}", flush=True)
    if not given.show:
        print(f"{done - failures} of {done} pass")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
