"""An operator's `verify` and `simulate`."""

import tempfile
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import opdsl
from opdsl.project import emitting as project

RNG = np.random.default_rng(0)
X = RNG.uniform(-4, 4, (6, 40)).astype(np.float32)


@pytest.fixture(autouse=True)
def leaves_no_temporary_file(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    yield
    assert list(folder.iterdir()) == []


def softmax(x):
    powers = np.exp(x - (top := x.max(1, keepdims=True)))
    return powers / (total := powers.sum(1, keepdims=True)), top, total


@pytest.mark.parametrize(("error", "passes"), [(0, True), (1e-3, False), (np.nan, False)])
def test_the_verdict_is_that_of_the_command(workdir, error, passes):
    spec = opdsl.SpecText("""op two { dim M = 1, K = 1
        input x: f32[M, K] as NZ
        output p: f32[M, K] = softmax(x)
        output total: f32[M] tolerance(rtol = 1e-2) = sum(exp(x), 1) }""")
    results = softmax(X)[0], np.exp(X).sum(1) * np.float32(1.005)
    results[0][2, 30:] *= 1 + error
    np.save("x.npy", X)
    opdsl.eval_spec(spec, ".", settings=dict(M=6, K=40), input_files={"x": "x.npy"})
    for name, result in zip(("output", "output_total"), results, strict=True):
        result.tofile(f"output/{name}.bin")
    expected = tuple(replace(file, actual=None) for file in opdsl.verify_results(".").files)
    verdict = opdsl.load(spec).verify(results, X)
    assert verdict.to_json() == opdsl.Verdict(expected).to_json()
    assert [file.passed for file in verdict.files] == [passes, True]


def test_results_may_be_named_and_settings_count():
    y, top, total = softmax(X)
    operator = opdsl.load("softmax")
    assert operator.verify({"sum": total, "max": top, "y": y}, X)
    assert operator.verify(y, X, Stat=None, layout="NZ")
    assert not operator.verify([y, total, top], X)


@pytest.mark.parametrize(
    ("result", "problem"), [(X.T, "has the shape [40, 6]"), (X.astype("f8"), "holds f64")]
)
def test_a_result_of_the_wrong_form_fails(op, result, problem):
    verdict = op("input x: f32[6, 40]\noutput y: f32[6, 40] = x").verify(result, X)
    assert not verdict
    assert problem in str(verdict)


@pytest.mark.parametrize("result", [X, (X, X), {"y": X}])
def test_every_output_needs_a_result(result):
    with pytest.raises(opdsl.OpdslError, match="softmax has the outputs y, max, sum, but"):
        opdsl.load("softmax").verify(result, X)


def test_a_square_with_a_transposed_layout_is_logical(op):
    x = X[:, :6]
    copy = op("input x: f32[6, 6] as transposed\noutput y: f32[6, 6] as transposed = x")
    assert copy.verify(x, x)
    assert not copy.verify(x.T, x)


def test_the_kernel_runs_at_each_size(op, compiler):
    step = op("""dim M = 1, K = 1; attr rate: f32 = 1
        input x: f32[M, K];  input g: bf16[M, K]
        output y: f32[M, K] updates x = x - rate * cast(g, f32)
        output z: bf16[M, K] as padded([M, K + 3]) = cast(x, bf16)""")
    for x in X.copy(), X[:2, ::3]:
        g, before = np.ones(x.shape, ml_dtypes.bfloat16), x.copy()
        y, z = step.simulate(x, g, 0.5)
        assert (x == before).all()
        assert (y == x - 0.5).all()
        assert z.dtype == g.dtype
        assert (z == x.astype(g.dtype)).all()


def test_a_skeleton_is_refused():
    with pytest.raises(opdsl.OpdslError, match="top_k has no kernel to simulate, only a skeleton"):
        opdsl.load("top_k", arch="2002").simulate(X[..., None])


def test_the_chip_is_the_one_that_was_loaded(op):
    body = "input x: bf16[6, 40]\noutput y: bf16[6, 40] = cast(cast(x, f32) * 2, bf16)"
    with pytest.raises(opdsl.OpdslError, match="3003"):
        op(body, arch=3003).simulate(X.astype(ml_dtypes.bfloat16))


def test_a_kernel_that_fails_is_an_error(op, compiler, monkeypatch):
    render = project.render

    def broken(plan):
        return {
            name: text.replace("AscendC::TPipe pipe;", "AscendC::Trap(); AscendC::TPipe pipe;")
            for name, text in render(plan).items()
        }

    monkeypatch.setattr(project, "render", broken)
    with pytest.raises(opdsl.OpdslError, match=r"(?s)failed on the CPU model of 2201.*Trap"):
        op("input x: f32[6, 40]\noutput y: f32[6, 40] = -x").simulate(X)
