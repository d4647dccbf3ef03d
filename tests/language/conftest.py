"""Fixtures that run expressions and specs.

agrees("x + y", lambda x, y: x + y)     the arguments' names pick from SAMPLES
evaluate("K // 2", K=7)                 arrays are tensors and ints are dims
run("output y: f32[] = 1")["y"]         the body of an op, or a whole file
"""

import inspect
import re
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from opdsl.check.builder import Builder
from opdsl.check.evaluator import Evaluator
from opdsl.check.modules import library
from opdsl.check.scope import Binding, Scope
from opdsl.check.spec import Spec
from opdsl.golden.values import recover
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Along, At, Bindings, Node, TensorType, walk
from opdsl.ir.primitives.indexing import Gather, Scatter
from opdsl.ir.primitives.reductions import GroupedMatmul
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import BF16, BY_SPELLING
from opdsl.support.errors import Source, Span
from opdsl.syntax import lalr


def _samples():
    chance = np.random.default_rng(0)
    x, y = chance.uniform(-4, 4, (2, 5, 7)).astype(np.float32)
    i, j = chance.integers(-50, 50, (2, 5, 7), np.int32)
    edges = np.array([0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan], np.float32)
    return {
        "x": x,
        "y": y,
        "positive": np.abs(x) + np.float32(0.125),
        "row": y[0],
        "column": y[:, :1],
        "cube": chance.uniform(-4, 4, (3, 7, 4)).astype(np.float32),
        "half": x.astype(np.float16),
        "brain": x.astype(ml_dtypes.bfloat16),
        "i": i,
        "j": np.where(j == 0, np.int32(1), j),
        "byte": chance.integers(-128, 128, (5, 7), np.int8),
        "word": chance.integers(0, 2**64, (5, 7), np.uint64),
        "mask": x > 0,
        "edges": edges,
    }


SAMPLES = _samples()


def _typed(held, dtype):
    return held.view(ml_dtypes.bfloat16) if dtype is BF16 else held


def _lower(expression, given, symbolic):
    """The expression's value and its bindings. If `symbolic`, an axis of size 5 is the dim D5."""
    scope, dims, tensors = Scope(library()), {}, {}
    source = Span(Source("expression", expression), 0, len(expression))
    builder = Builder(source)
    for name, value in given.items():
        if isinstance(value, int):
            dims[name] = value
            scope.bindings[name] = Binding(Size.of(name) if symbolic else value)
            continue
        dtype = BY_SPELLING[value.dtype.name]
        dims |= {f"D{size}": size for size in value.shape}
        shape = tuple(Size.of(f"D{n}" if symbolic and n != 1 else n) for n in value.shape)
        tensors[name] = np.array(value).view(dtype.carrier)
        tensors[name].flags.writeable = False
        scope.bindings[name] = Binding(builder.apply(Tensor(name, TensorType(dtype, shape))))
    value = Evaluator(builder).evaluate(lalr.parse(source, "expression"), scope)
    bindings = Bindings(dims, tensors=tensors)
    for requirement in builder.requirements.values():
        if requirement.binds_cases:
            assert interpret([requirement.condition], bindings)[0], requirement.message
    return value, bindings


def _needed(need, block, bindings):
    if isinstance(need, Along):
        offset, part = need.offset.evaluate(bindings.dims), block[need.axis]
        return slice(0 if need.running else max(0, part.start + offset), max(0, part.stop + offset))
    if isinstance(need, At):
        position = need.position.evaluate(bindings.dims)
        return slice(position, position + 1)
    return slice(None)


def _check_block_rule(node, values, bindings, chance):
    """A block of the result stays the same when all that it does not need turns to noise."""
    result = values[node]
    block = tuple(slice(*sorted(chance.choice(n + 1, 2, replace=False))) for n in result.shape)
    operands = []
    for at, operand in enumerate(node.operands):
        needs, held = node.primitive.needs(node, at), values[operand]
        assert len(needs) == held.ndim
        needed = tuple(_needed(need, block, bindings) for need in needs)
        noise = chance.integers(0, 256, operand.dtype.byte_count(held.shape), np.uint8)
        operands.append(operand.dtype.from_bytes(noise, held.shape))
        if isinstance(node.primitive, Gather | Scatter) and at == 1:  # indices must stay in range
            operands[-1] = chance.choice(held.ravel(), held.shape)
        if isinstance(node.primitive, GroupedMatmul) and at == 2:  # and ends in order
            operands[-1] = held.copy()
        operands[-1][needed] = held[needed]
    with np.errstate(all="ignore"):
        again = np.asarray(node.primitive.evaluate(node, operands, bindings))
    assert again[block].tobytes() == result[block].tobytes(), node.primitive
    alone = BlockInterpreter([node], bindings, {x: values[x] for x in node.operands})
    (part,) = alone.evaluate([tuple(slice(int(each.start), int(each.stop)) for each in block)])
    assert (part.shape, part.tobytes()) == (result[block].shape, result[block].tobytes())


def _computed(value, bindings):
    """Also holds every node on the way to its type rule and its block rule."""
    if isinstance(value, tuple):
        return [_computed(item, bindings) for item in value]
    if not isinstance(value, Node):
        return value.evaluate(bindings.dims) if isinstance(value, Size) else value
    nodes = walk(expand([value]))
    values = dict(zip(nodes, interpret(nodes, bindings), strict=True))
    chance = np.random.default_rng(0)
    for node, held in values.items():
        assert (held.dtype, held.shape) == (node.dtype.carrier, bindings.sizes(node.shape))
        if node.operands and held.size:
            for _ in range(3):
                _check_block_rule(node, values, bindings, chance)
    return _typed(values[nodes[-1]], value.dtype)


def _assert_same(found, wanted, ulps):
    if isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            _assert_same(*pair, ulps)
        return
    wanted = np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if not BY_SPELLING[wanted.dtype.name].is_float:
        np.testing.assert_array_equal(found, wanted)
        return
    slack = ulps * float(ml_dtypes.finfo(wanted.dtype).eps)
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_allclose(found, wanted, rtol=slack)
    np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.fixture(scope="session")
def evaluate():
    """An expression's value, with the given arrays as tensors and the given ints as dims."""
    return lambda expression, **given: _computed(*_lower(expression, given, symbolic=True))


@pytest.fixture(scope="session")
def agrees():
    """Asserts that an expression has the dtype, shape and values that `reference` gives.

    The reference's parameters name the tensors and dims, which come from `given` or from SAMPLES.
    The expression is checked twice: with constant sizes and with symbolic ones.
    """

    def check(expression, reference, ulps=0, **given):
        names = inspect.signature(reference).parameters
        values = {name: (SAMPLES | given)[name] for name in names}
        with np.errstate(all="ignore"):
            wanted = reference(**values)
        for symbolic in (False, True):
            _assert_same(_computed(*_lower(expression, values, symbolic)), wanted, ulps)

    return check


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Reads a spec, saved as t.op beside `files`. Text without an op is the body of one."""
    monkeypatch.chdir(tmp_path)

    def spec(text, files=None):
        text = text if re.search(r"^\s*op \w", text, re.MULTILINE) else f"op t {{\n{text}\n}}"
        for name, content in {"t.op": text, **(files or {})}.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Spec("t.op")

    return spec


@pytest.fixture
def case(load):
    """A spec's checked case: its defaults, changed by settings as `-D` spells them."""

    def checked(text, files=None, **settings):
        spec = load(text, files)
        given = {key: spec.settings.declared[key].read(str(v)) for key, v in settings.items()}
        return spec.instantiate([(None, given)])[0]

    return checked


@pytest.fixture
def run(case):
    """A spec's tensors by name, as its body sees them or, if `stored`, as its files hold them."""

    def tensors(text, files=None, seed=0, stored=False, **settings):
        checked, logical, found = case(text, files, **settings), {}, {}
        bindings = replace(checked.bindings, tensors=logical, seed=seed)
        for port in sorted(checked.program.ports, key=lambda port: port.role.value != "input"):
            (logical[port.name],) = interpret([port.value], bindings)
            (laid_out,) = interpret([port.storage.stored], bindings)
            recovered = recover(port.storage, laid_out, bindings)
            np.testing.assert_array_equal(recovered, logical[port.name], strict=True)
            found[port.name] = _typed(laid_out if stored else recovered, port.type.dtype)
        return found

    return tensors
