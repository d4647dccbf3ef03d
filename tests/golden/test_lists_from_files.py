"""Ranks and lists of tensors that supplied NumPy files give."""

import json
from pathlib import Path

import numpy as np
import pytest

ROWS = "dim shape = [4, 6]\ninput x: f32[shape]\noutput y: f32[...] = sum(x, -1)"
EACH = (
    "dim shapes = [[2], [3]]\ninput x: f32[s] for s in shapes\noutput y: f32[] = sum(t) for t in x"
)


@pytest.fixture
def settings(cli):
    def evaluate(body, flags, **files):
        Path("t.op").write_text(f"op t {{\n{body}\n}}")
        Path("mine/input").mkdir(parents=True)
        for name, shape in files.items():
            np.save(
                f"mine/input/input_{name}.npy", np.arange(np.prod(shape), dtype="f4").reshape(shape)
            )
        cli(f"eval t.op -o out {flags}")
        return json.loads(Path("out/manifest.json").read_text())["settings"]

    return evaluate


@pytest.mark.parametrize("shape", [[5, 1, 3], [24], [2, 2, 6], [4, 6]])
def test_a_file_gives_the_rank_even_if_it_has_as_many_elements_as_the_default(settings, shape):
    assert settings(ROWS, "--inputs mine", x=shape) == {"shape": shape}
    expected = np.load("mine/input/input_x.npy").sum(-1)
    assert Path("out/output/golden.bin").read_bytes() == expected.tobytes()


def test_a_flat_file_fills_a_shape_that_is_given(settings):
    assert settings(ROWS, "--inputs mine -D shape=3,8", x=[24]) == {"shape": [3, 8]}


@pytest.mark.parametrize("shapes", [[[2], [3], [4, 5]], [[7, 1]]])
def test_a_list_is_as_long_as_its_files_are_many(settings, shapes):
    files = {f"x_{place}": shape for place, shape in enumerate(shapes)}
    assert settings(EACH, "--inputs mine", **files) == {"shapes": shapes}


def test_members_may_be_named(settings):
    flags = " ".join(f"--input x_{place}=mine/input/input_a.npy" for place in range(3))
    assert settings(EACH, flags, a=[4, 2]) == {"shapes": [[4, 2]] * 3}


def test_the_other_members_of_a_list_of_a_given_length_are_drawn(settings):
    body = "dim K = 2\nparam n = 2\ninput w: f32[K] for i in range(n)\noutput y: f32[K] = w[-1]"
    assert settings(body, "-D n=3 --input w_0=mine/input/input_a.npy", a=[5]) == {"K": 5, "n": 3}
