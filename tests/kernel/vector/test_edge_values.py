"""Each elementwise primitive on all pairs of edge values, as tensors and as constants."""

import itertools

import numpy as np
import pytest
from edge_operations import CARRIERS, FLOATS, INTEGERS, ON_FLOATS, ON_INTEGERS, edges

import opdsl
from opdsl import sim
from opdsl.ir.primitives.elementwise import OPERATIONS
from opdsl.ir.primitives.sources import RELATIONS

LONG = {"//", "%", "fmod", "<<", ">>", "arctan2", "lgamma", "digamma"}
LONG |= {"arcsinh", "arccosh", "arctanh"}


def is_quick(name, dtype, form):
    """A long recipe is compiled once, in the 32 bits that narrower dtypes are widened to."""
    if dtype in INTEGERS and name in ("//", "%", "<<", ">>") and form in (("a", 1), ("a", 4)):
        return True
    is_long = name in LONG or (name == "**" and dtype in INTEGERS)
    return not is_long or (form == ("a", "b") and dtype in ("f32", "i32"))


class Batch:
    """A spec with an output for each operation, and its case.

    A form is the operands `a` and `b`, or has a constant in the place of one. The input `form`
    says which to use for each element, so that one output holds them all.
    """

    def __init__(self, dtype, folder, is_wanted=lambda name, dtype, form: True):
        values = edges(dtype)
        forms = [("a", "b"), *(("a", x) for x in values), *((x, "b") for x in values)]
        operations = ON_FLOATS if dtype in FLOATS else ON_INTEGERS
        self.rows = [
            (number, a, b)
            for number, form in enumerate(forms)
            for a, b in itertools.product(*(values if x in ("a", "b") else [x] for x in form))
        ]
        numbers, *self.operands = zip(*self.rows, strict=True)
        count, self.dtype, self.outputs = len(numbers), dtype, []
        lines = [f"input form: f32[{count}]", *(f"input {x}: {dtype}[{count}]" for x in "ab")]
        for name, operation in operations.items():
            own = forms if operation.arity == 2 else forms[:1]
            texts = {
                number: operation.text.format(*(f"({x})" for x in form))
                for number, form in enumerate(own)
                if is_wanted(name, dtype, form)
            }
            if texts:
                y, (first, *rest) = f"y{len(self.outputs)}", texts.items()
                lines += [f"{y}_all = {first[1]}"]
                lines += [f"{y}_all = where(form == {at}, {text}, {y}_all)" for at, text in rest]
                lines += [f'output {y}: {operation.result or dtype}[{count}] = {y}_all file "{y}"']
                self.outputs.append(operation)
        self.spec = opdsl.SpecText("op edges {\n" + "\n".join(lines) + "\n}")
        files = {name: folder / f"{name}.bin" for name in ("form", "a", "b")}
        np.array(numbers, np.float32).tofile(files["form"])
        for name, column in zip("ab", self.operands, strict=True):
            np.array(column, CARRIERS[dtype]).tofile(files[name])
        (case,) = opdsl.eval_spec(self.spec, folder / "case", input_files=files, jobs=1)
        self.case = case.folder

    def results(self, folder):
        return [
            np.fromfile(folder / f"y{at}", CARRIERS[operation.result or self.dtype])
            for at, operation in enumerate(self.outputs)
        ]

    def differences(self, results, expected, ulps):
        """Infinities, NaN and the sign of zero must agree even where the last bits need not."""
        found = []
        for operation, ours, theirs in zip(self.outputs, results, expected, strict=True):
            codes = [x.view(f"i{x.itemsize}").astype(np.int64) for x in (ours, theirs)]
            a, b = ours.astype(float), theirs.astype(float)
            most = ulps * (2 if "digamma" in operation.text else 1)  # -0.5 is near a root
            is_near = np.isfinite(a) & np.isfinite(b) & (abs(codes[0] - codes[1]) <= most)
            is_right = (codes[0] == codes[1]) | (np.isnan(a) & np.isnan(b))
            for at in np.flatnonzero(~(is_right | (is_near & (not operation.is_exact)))):
                form, *operands = self.rows[at]
                text = operation.text.format(*operands)
                found.append(f"{text} in form {form} is {a[at]}, not {b[at]}")
        return "\n".join(dict.fromkeys(found))


def test_every_primitive_is_here():
    assert {*OPERATIONS, *RELATIONS} <= {*ON_FLOATS, *ON_INTEGERS}


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_goldens_follow_c(dtype, tmp_path):
    batch = Batch(dtype, tmp_path)
    expected = [operation.expected(dtype, *batch.operands) for operation in batch.outputs]
    assert batch.differences(batch.results(batch.case), expected, ulps=1) == ""


@pytest.mark.parametrize(
    ("dtype", "arch"),
    [
        *[("f32", "2201"), ("f16", "3510"), ("i32", "2201")],
        *(pytest.param(x, "2201", marks=pytest.mark.sweep) for x in ("f16", "bf16", "i8")),
        *(pytest.param(x, "3510", marks=pytest.mark.sweep) for x in ("f32", "bf16", "i32")),
    ],
)
def test_kernels_follow_the_goldens(dtype, arch, tmp_path):
    batch = Batch(dtype, tmp_path, is_quick)
    project = opdsl.emit_spec(batch.spec, tmp_path / "kernel", arch=arch)
    assert [(v.tier, ";" in v.reason) for v in project.variants] == [("fused", False)], project
    sim.build(project.folder, arch).run([batch.case], cores=1)
    results = batch.results(batch.case / "actual")
    assert batch.differences(results, batch.results(batch.case), ulps=2) == ""
    verdict = opdsl.verify_results(batch.case, batch.case / "actual")
    assert verdict.passed, verdict
