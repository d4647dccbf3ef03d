"""Seeded random specs that the fused tier should take, run on the CPU model.

    python tests/kernel/vector/fusable_specs.py [--count 200] [--first 0] [--arch 2201] [--show]

Specs go several to an op, as the branches of a param, so that one program serves them all.
"""

import argparse
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import opdsl

FLOATS = ("f32", "f16", "bf16")
BATCH = 10
# Each with a bound on its magnitude, given its operands' bounds. That keeps f16 from overflowing.
UNARY = {
    "-{}": lambda a: a,
    "abs({})": lambda a: a,
    "relu({})": lambda a: a,
    "exp(-abs({}))": lambda a: 1,
    "sqrt(abs({}))": lambda a: a + 1,
    "rsqrt(abs({}) + 1)": lambda a: 1,
    "log(abs({}) + 2)": lambda a: a + 1,
    "log2(abs({}) + 2)": lambda a: a + 1,
    "softplus({})": lambda a: a + 1,
    "elu({})": lambda a: a + 1,
    "tanh({})": lambda a: 1,
    "erf({})": lambda a: 1,
    "arcsinh({})": lambda a: a,
    "lgamma(minimum(abs({}), 6) + 0.5)": lambda a: 6,
    "sigmoid({})": lambda a: 1,
    "gelu({})": lambda a: a,
    "floor({})": lambda a: a + 1,
    "rint({})": lambda a: a + 1,
    "sign({})": lambda a: 1,
    "clip({}, -1.5, 2)": lambda a: 2,
    "{} ** 2": lambda a: a * a,
    "3 - {}": lambda a: a + 3,
    "{} / 3": lambda a: a,
    "{} / 4 - 0.5": lambda a: a + 1,
    "{} / sqrt(K)": lambda a: a,
}
BINARY = {
    "{} + {}": lambda a, b: a + b,
    "{} - {}": lambda a, b: a + b,
    "{} * {}": lambda a, b: a * b,
    "{} / (abs({}) + 1)": lambda a, b: a,
    "arctan2({}, abs({}) + 1)": lambda a, b: 2,
    "maximum({}, {})": max,
    "minimum({}, {})": max,
}
ON_INTEGERS = ("{} + {}", "{} - {}", "{} * {}", "maximum({}, {})", "abs({}) + -{}")
ON_BITS = ("{} & {}", "{} | ~{}", "{} ^ {}")
DIVIDING = ("{} // {}", "{} % {}", "fmod({}, {})", "gcd({}, {})", "{} >> ({} & 3)")
RELATIONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple  # every axis, with "1" where it broadcasts
    bound: float


class Writer:
    """Writes one spec as a chain of steps, each of which uses the one before and others."""

    def __init__(self, seed, arch):
        self.random = random.Random(seed)
        self.floats = FLOATS[:2] if arch in ("2002", "3003", "3113") else FLOATS
        self.stores_blocks = arch == "2002"
        self.has_all_integers = arch in ("2201", "3510")
        self.lines, self.tensors = [], []
        self.rows = self.pick((), ("M",), ("M",), ("M",), ("B", "M"), ("B", "N", "M"))
        self.rows = (self.rows[-2:] or ("M",)) if self.stores_blocks else self.rows
        self.last = self.input((*self.rows, self.pick("K", "K", "2 * K")))
        steps = [self.unary, self.binary, self.binary, self.cast, self.select, self.select]
        steps += [self.reduce, self.reduce, self.integers, self.slice, self.join]
        for _ in range(self.random.randint(2, 9)):
            self.last = self.pick(*steps)(self.last)
        whole = [x for x in self.tensors if x.shape[:-1] == self.rows and x is not self.last]
        others = self.random.sample(whole, min(len(whole), self.pick(0, 0, 1, 2)))
        for number, x in enumerate([self.last, *others]):
            self.output(f"y{number}", x)

    def pick(self, *choices):
        return self.random.choice(choices)

    def define(self, expression, like, **changes):
        x = replace(like, name=f"v{len(self.tensors)}", **changes)
        self.lines.append(f"{x.name} = {expression}")
        self.tensors.append(x)
        if x.dtype in FLOATS and x.bound > 200:
            return self.define(f"clip({x.name}, -50, 50)", x, bound=50)
        return x

    def input(self, shape, dtype=None):
        dtype = dtype or self.pick(*self.floats, "f32", "i8", "u8")
        x = Tensor(f"x{len(self.tensors)}", dtype, shape, 4 if dtype in FLOATS else 9)
        drawn = {"bool": "chance(0.5)", "u8": "integers(0, 9)"}.get(dtype, "integers(-9, 9)")
        drawn = "uniform(-4, 4)" if dtype in FLOATS else drawn
        sizes = list(shape)
        while sizes[:1] == ["1"] and self.rows:
            sizes.pop(0)
        layout = self.layout(sizes) if dtype in FLOATS else ""
        self.lines.append(f"input {x.name}: {dtype}[{', '.join(sizes)}]{layout} ~ {drawn}")
        self.tensors.append(x)
        return x if dtype in (*FLOATS, "bool", "i16", "i32", "i64") else self.cast(x)

    def output(self, name, x):
        value, shape = x.name, list(x.shape)
        dtype = self.pick(x.dtype, x.dtype, *self.floats, "i8") if x.dtype in FLOATS else x.dtype
        if dtype != x.dtype:
            value = f"cast({value}, {dtype})"
        if shape[-1] == "1" and self.pick(True, False):
            value, shape = f"{value}[..., 0]", shape[:-1]
        layout = "" if self.stores_blocks and x.shape[-1] == "1" else self.layout(shape)
        self.lines.append(f"output {name}: {dtype}[{', '.join(shape)}]{layout} = {value}")

    def layout(self, sizes):
        if len(sizes) < 2 or self.random.random() < 0.8:
            return ""
        if sizes[-1] == "1" and self.pick(True, False):
            return " as lanes"
        frame = f"[{sizes[-2]} + N, {sizes[-1]} + N]"
        return self.pick(f" as padded({frame})", f" as within({frame}, [N // 2, N // 2], fill = 1)")

    def as_dtype(self, x, dtype):
        return x.name if x.dtype == dtype else f"cast({x.name}, {dtype})"

    def partner(self, x, dtype=None):
        """An old or new tensor that broadcasts against `x`, and their common shape."""
        width = x.shape[-1] if x.shape[-1] != "1" else "K"
        old = [y for y in self.tensors if y.shape[-1] in (width, "1") and y.dtype in FLOATS]
        if old and not dtype and self.pick(True, False):
            y = self.pick(*old)
        else:
            y = self.input(tuple(self.pick(size, size, "1") for size in (*self.rows, width)), dtype)
        return y, tuple(b if a == "1" else a for a, b in zip(x.shape, y.shape, strict=True))

    def unary(self, x):
        pattern = self.pick(*UNARY)
        return self.define(pattern.format(x.name), x, bound=UNARY[pattern](x.bound))

    def binary(self, x):
        pattern = self.pick(*BINARY)
        if self.random.random() < 0.2:
            scalar = self.pick("alpha", "alpha * 2 - 1", "1 / N")
            y, shape = Tensor(f"cast({scalar}, {x.dtype})", x.dtype, (), 2), x.shape
        else:
            y, shape = self.partner(x)
        a, b = self.pick((x, y), (y, x))
        expression = pattern.format(self.as_dtype(a, x.dtype), self.as_dtype(b, x.dtype))
        return self.define(expression, x, shape=shape, bound=BINARY[pattern](a.bound, b.bound))

    def cast(self, x):
        dtype = self.pick(*self.floats)
        return self.define(f"cast({x.name}, {dtype})", x, dtype=dtype)

    def select(self, x):
        y, shape = self.partner(x)
        other = self.as_dtype(y, x.dtype)
        test = f"{self.pick(x.name, other)} {self.pick(*RELATIONS)} {self.pick(other, '0.5')}"
        mask = self.define(test, x, dtype="bool", shape=shape)
        self.tensors.pop()  # its own shape may be smaller
        self.tensors.append(replace(mask, shape=("?",) * 5))
        if self.pick(True, False):
            flags, shape = self.partner(replace(x, shape=shape), "bool")
            test = f"{mask.name} {self.pick('and', 'or', '^', 'and not')} {flags.name}"
            mask = self.define(f"broadcast({test}, [{', '.join(shape)}])", mask, shape=shape)
        choices = self.pick((x.name, other), (x.name, "-1"), ("2", x.name), (other, x.name))
        chosen = f"broadcast(where({mask.name}, {', '.join(choices)}), [{', '.join(shape)}])"
        return self.define(chosen, x, shape=shape, bound=max(x.bound, y.bound, 2))

    def reduce(self, x):
        if x.shape[-1] == "1":
            return self.binary(x)
        function = self.pick("max", "min", "mean", "mean")
        wide = f"{function}({self.as_dtype(x, 'f32')}, -1, keepdims = true)"
        shape = (*x.shape[:-1], "1")
        y = self.define(f"cast({wide}, {x.dtype})", x, shape=shape)
        if self.random.random() < 0.25:
            return y
        pattern = self.pick(*BINARY)
        return self.define(
            pattern.format(x.name, y.name), x, bound=BINARY[pattern](x.bound, y.bound)
        )

    def integers(self, x):
        mode = self.pick("rint", "floor", "ceil", "round", "trunc")
        dtype = self.pick("i32", "i32", "i16", "i64") if self.has_all_integers else "i32"
        whole = self.define(f"cast({x.name}, {dtype}, {mode})", x, dtype=dtype, bound=x.bound + 1)
        y, shape = self.partner(whole, dtype)
        choice = f"where({{0}} {self.pick(*RELATIONS)} {{1}}, {{0}}, {self.pick('{1}', '7')})"
        pattern = self.pick(
            *ON_INTEGERS, *ON_BITS, *DIVIDING * self.has_all_integers, choice, choice
        )
        result = self.define(pattern.format(whole.name, y.name), whole, shape=shape)
        return self.define(
            f"cast({result.name}, f32)", result, dtype="f32", bound=result.bound * 16
        )

    def slice(self, x):
        parts = {
            "2 * K": [(":K", "K"), ("K:", "K"), ("1:K + 1", "K"), ("::2", "K"), ("1::2", "K")],
            "K + N": [(":K", "K"), ("K:", "N"), ("N:", "K"), (":N", "N")],
        }
        ends = [(":1", "1"), ("-1:", "1")] if x.shape[-1] in ("K", "1") else []
        subscript, width = self.pick(*parts.get(x.shape[-1], ends or [(":", x.shape[-1])]))
        return self.define(f"{x.name}[..., {subscript}]", x, shape=(*x.shape[:-1], width))

    def join(self, x):
        if x.shape[-1] != "K":
            return self.slice(x)
        if self.pick(True, False):
            y, width = self.unary(x), "2 * K"
        else:
            y, width = self.input((*x.shape[:-1], "N")), "K + N"
        second = f"broadcast({self.as_dtype(y, x.dtype)}, [{', '.join(y.shape)}])"
        shape, bound = (*x.shape[:-1], width), max(x.bound, y.bound)
        return self.define(f"concat([{x.name}, {second}], -1)", x, shape=shape, bound=bound)


def shapes_for(seed, is_roomy):
    """Many short rows, and a few that are long. 2002 needs 32 bytes in each run that it stores."""
    draw, least = random.Random(seed).randint, 64 * is_roomy
    short = (draw(1, 3), least + draw(1, 70), least + draw(1, 70), least + draw(1, 5))
    long = (draw(1, 2), least // 2 + draw(1, 4), draw(500, 6000), least + draw(1, 3))
    return short, long


def batch_text(seeds, arch):
    lines = [
        "op random_fused {",
        "  dim B = 1, M = 1, K = 1, N = 1",
        f"  param seed: int = {seeds[0]}",
    ]
    lines.append("  attr alpha: f32 = 0.75")
    rows = []
    for seed in seeds:
        writer = Writer(seed, arch)
        lines += [f"  if seed == {seed} {{", *(f"    {line}" for line in writer.lines), "  }"]
        for b, m, k, n in shapes_for(seed, is_roomy=arch == "2002"):
            rows.append(str((seed, b, m, k, n)))
    table = f"(seed, B, M, K, N) = {' | '.join(rows)}"
    return "\n".join([*lines, f'  cases "{{seed}}_{{M}}x{{K}}" {{ {table} }}', "}"])


def failures(seeds, folder, arch="2201"):
    """What went wrong, by seed. The small buffer cuts the long rows into tiles."""
    spec, found = opdsl.SpecText(batch_text(seeds, arch)), {}
    for chip in ({}, {"cores": 3, "ub_bytes": 64 * 1024}):
        report = opdsl.run_spec(spec, folder, arch=arch, tier="fused", jobs=1, **chip)
        if report.failure:
            return dict.fromkeys(seeds, report.failure)
        for seed, variant in zip(seeds, report.variants, strict=False):
            if variant.tier != "fused":
                found.setdefault(seed, f"refused: {variant.reason}")
        for run in report.cases:
            if not run.passed:
                found.setdefault(int(run.case.name.split("_")[0]), f"{chip} {run}")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--arch", default="2201")
    parser.add_argument("--show", action="store_true", help="print the specs instead")
    given = parser.parse_args()
    seeds, failed = range(given.first, given.first + given.count), 0
    if given.show:
        print(batch_text(seeds, given.arch))
        return 0
    for start in range(0, len(seeds), BATCH):
        with tempfile.TemporaryDirectory() as folder:
            for seed, why in failures(
                seeds[start : start + BATCH], Path(folder), given.arch
            ).items():
                print(f"seed {seed}: {why}", flush=True)
                failed += 1
    print(f"{len(seeds) - failed} of {len(seeds)} random specs passed on the model of {given.arch}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
