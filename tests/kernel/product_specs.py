"""Seeded random specs around one to three matrix products, on ragged shapes.

python tests/kernel/product_specs.py [--count 100] [--first 0] [--arch 2201] [--model] [--show]

They run as those of `compositions.py` do, with panels so small that there are several.
"""

import random

import compositions

from opdsl.kernel.loops import panels, turns

# Each takes an f32 `x`, and keeps its shape. `{row}` is a new input with a value for each column.
BETWEEN = [
    "relu(x + {row})",
    "x * {row} - x",
    "silu(x)",
    "gelu(x, tanh)",
    "rms_norm(x, {row})",
    "layer_norm(x)",
    "softmax(x)",
    "masked_softmax(tril(x, 1, -inf))",
    "softmax(tanh(x / 3) * 3)",
    "x - max(x, -2, true)",
    "x + sum(x, -1, true) / 8",
    "flip(x, -2)",
    "where(x > 0, x, {row})",
]
# `{right}` is new, and has the shape that follows it. `K` is the width of `x`, and `N` the new one.
PRODUCTS = [
    ("matmul(narrow(x), {right}, W)", "K, N"),
    ("matmul(narrow(x), transposed({right}), W)", "N, K"),
    ("matmul(narrow(x), {right}, W)", "lead, K, N"),
    ("matmul(narrow(x), transposed({right}), W)", "lead, N, K"),
    ("matmul(narrow(x), {right}[1:], W)", "K + 1, N"),
    ("matmul(narrow(x), narrow(cast({right}, f32) * 0.5), W)", "K, N"),
    ("reshape(grouped_matmul(rows(narrow(x)), {right}, ends, W), lead + [M, N])", "3, K, N"),
]
ENDS = ["x", "cast(x, f16)", "sum(x, -1)", "max(x, -2)", "transposed(x)"]
NARROW = {"i8": "cast(clip(x * 4, -9, 9), i8)"}


def around_products(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["f16", "f16", "bf16", "f32", "i8"])
    sizes = [rng.choice([1, 3, 16, 17, 40, 70]) for _ in range(5)]
    lead = [rng.choice([1, 2, 3]) for _ in range(rng.randint(0, 2))]
    values = "integers(-3, 4)" if dtype == "i8" else "uniform(-1, 1)"
    lines = [
        f"dim M = {sizes[4]}, {', '.join(map('K{} = {}'.format, range(4), sizes))}",
        *(f"dim B{at} = {size}" for at, size in enumerate(lead)),
        f"param W: {'i32' if dtype == 'i8' else 'f32'}",
        f"lead = [{', '.join(f'B{at}' for at in range(len(lead)))}]",
        f"input given: {dtype}[lead, M, K0] ~ {values}",
        "input ends: i32[3] = [M // 3, M // 3, product(lead) * M - M // 5]",
        "x = cast(given, f32)",
    ]
    for at in range(count := rng.randint(1, 3)):
        lines += _between(rng, f"before{at}", f"K{at}") if rng.random() < 0.6 else []
        step, shape = (
            text.replace("K", f"K{at}").replace("N", f"K{at + 1}") for text in rng.choice(PRODUCTS)
        )
        lines.append(f"input w{at}: {dtype}[{shape}] ~ {values}")
        lines.append(f"x = cast({step.format(right=f'w{at}')}, f32)")
        lines += [f"output side{at}: f32[...] = x"] * (rng.random() < 0.15)
    lines += _between(rng, "after", f"K{count}") if rng.random() < 0.7 else []
    end = rng.choice(ENDS)
    lines.append(f"output y: {'f16' if 'f16' in end else 'f32'}[...] = {end}")
    functions = [
        f"fn narrow(x) = {NARROW.get(dtype, f'cast(x, {dtype})')}",
        "fn rows(x) = reshape(x, [product(x.shape[:-1]), x.shape[-1]])",
    ]
    return "\n  ".join(["op multiplied {", *lines]) + "\n".join(["", "}", *functions, ""])


def _between(rng, name, width):
    step = rng.choice(BETWEEN)
    return [*[f"input {name}: f32[{width}]"] * ("{row}" in step), f"x = {step.format(row=name)}"]


if __name__ == "__main__":
    panels._ELEMENTS, panels._LEAST_ROWS = 1024, 24
    turns._SIDES = 1000, 0
    panels._MASKED_SIDES = 16, 16
    compositions.main(around_products, 100, __doc__)
