"""Mutated manifests, through `verify` and `eval`, and mutated prototypes, through `import`."""

import copy
import json
from pathlib import Path

import fuzzing
import numpy as np
import pytest

import opdsl
from opdsl.support.json_files import parse_json

SPEC = """\
import "twice.op"
op mixed {
  dim M = 3, N = 4
  param T: f16 | f32, order: ND | transposed
  attr gain: f32 = 0.5
  input  x: T[M, N] as order ~ uniform(1, 2)
  input  w: i4[N]            ~ integers(1, 7)
  extra  tiling: u32[2] = [M, N]
  output y: T[M, N] as padded([4, 8]), order = cast(exp(cast(x, f32)) * gain, T)
  output s: f32[M, 1] as within([4, 1], fill = 1), lanes = sum(cast(x, f32), 1, keepdims = true)
  output q: i8[N] as cast(i16), view(u8) tolerance(atol = 1) = twice(cast(w, i8))
}
"""
# Each is a result's name, and a byte of it whose change no bound or tolerance excuses.
FAULTS = [("output", 1), ("output_s", 3), ("output_s", 99), ("output_q", 0)]
PROTOTYPE = {
    "op": "ScaleCustom",
    "input_desc": [
        {"name": "x", "format": ["ND", "FRACTAL_NZ", "NHWC"], "type": ["fp16", "DT_FLOAT", "i8"]},
        {"name": "bias", "param_type": "optional", "format": "ND", "type": "float"},
    ],
    "output_desc": [{"name": "y", "param_type": "required", "type": "F16_5HD"}],
    "attr": [
        {"name": "gain", "type": "float", "default_value": "1e-5"},
        {"name": "mode", "type": "string", "default_value": "near"},
        {"name": "pads", "type": "list_int", "default_value": "{1, 2}"},
        {"name": "axis", "type": "int", "default_value": -1},
    ],
}
ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2, 1.5, 4.0, 2**31, 2**63, 10**400, 1e308, float("nan")),
    *(
        "",
        " ",
        "..",
        "../x.bin",
        "/x.bin",
        "C:x",
        "a\\b",
        "a\0",
        "\x1b[2J",
        "\ud800",
        "中",
        "x" * 5000,
    ),
    *("pad", "insert", "view", "cast", "broadcast", "transpose", "text", "zeros", "u1", "bool"),
    *("TODO", "all", "list_list_int", "list_type", "list_string", '"', "{T}", "\n", "op", "_"),
    *([], {}, [[]], [0], [1] * 40, [2**40, 2**40], [None], {"": None}, {"rtol": 0, "atol": 0}),
]


def places(value):
    """Each container and key below `value`."""
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutant(rng, document):
    """The bytes of `document` with some values replaced, dropped or retyped, or its text spoilt."""
    document, way = copy.deepcopy(document), rng.random()
    for _ in range(rng.choice([1, 1, 1, 2, 3]) if way < 0.75 else 0):
        if not (found := list(places(document))):
            break
        parent, key = rng.choice(found)
        value, (other, other_key) = parent[key], rng.choice(found)
        kin = [p[k] for p, k in found if k == key]
        match rng.choice(["drop", "odd", "odd", "other", "kin", "kin", "retype", "nudge"]):
            case "drop":
                del parent[key]
            case "odd":
                parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
            case "other":
                parent[key] = copy.deepcopy(other[other_key])
            case "kin":
                parent[key] = copy.deepcopy(rng.choice(kin))
            case "nudge" if type(value) is int:
                parent[key] += rng.choice([-1, 1, value])
            case "nudge" if type(value) is str:
                parent[key] = fuzzing.mutate_text(rng, value)
            case "nudge" if type(value) is list:
                parent[key] = fuzzing.mutate(rng, value, copy.deepcopy(value) or [1])[:50]
            case _:
                parent[key] = rng.choice([[value], {"value": value}, json.dumps(value)])
    text = json.dumps(document)
    if way > 0.9:
        return fuzzing.mutate_bytes(rng, text.encode())
    return (fuzzing.mutate_text(rng, text) if way >= 0.75 else text).encode()


def evaluate():
    return opdsl.eval_spec("mixed.op", "case", settings={"order": "transposed"}, text=True, jobs=1)


@pytest.fixture
def manifest(workdir):
    Path("mixed.op").write_text(SPEC)
    Path("twice.op").write_text("fn twice(x) = x + x")
    evaluate()
    return json.loads(Path("case/manifest.json").read_bytes())


def what_decides(manifest):
    tolerances = [file.get("tolerance") for file in manifest["files"] if file["role"] == "output"]
    return manifest["spec"]["text"], manifest["spec"]["imports"], manifest["settings"], tolerances


@pytest.mark.parametrize("release", ["this", "another"])
def test_no_mutated_manifest_passes_a_wrong_result(fuzz, manifest, release):
    goldens = {
        path.stem.replace("golden", "output"): np.fromfile(path, np.uint8)
        for path in Path("case/output").glob("*.bin")
    }
    if release == "another":
        manifest["generator"]["code"] = "0" * 64

    def verify(given):
        (spoilt, byte), data = given
        Path("case/manifest.json").write_bytes(data)
        for name, golden in goldens.items():
            is_wrong = (np.arange(golden.size) == byte) & (name == spoilt)
            (golden ^ is_wrong * np.uint8(0x10)).tofile(f"case/output/{name}.bin")
        verdict = opdsl.verify_results("case")
        assert str(verdict).replace("\n", "").isprintable()
        assert json.loads(verdict.to_json())["passed"] == verdict.passed
        if verdict.passed:
            assert what_decides(json.loads(data)) != what_decides(manifest)
        return "passes by other rules" if verdict.passed else "fails"

    for fault in FAULTS:
        assert verify((fault, json.dumps(manifest).encode())) == "fails"
    outcomes = fuzz(lambda rng: (rng.choice(FAULTS), mutant(rng, manifest)), verify, quick=200)
    assert outcomes["fails"] and outcomes["refused"]


def test_eval_refuses_a_mutated_manifest_or_leaves_the_right_files(fuzz, manifest, snapshot):
    whole = snapshot("case")

    def without_edits(files):
        read = parse_json(files["manifest.json"].decode("utf-8-sig"))
        for entry in read["files"]:
            entry.update(actual=None, tolerance=None)
        return files | {"manifest.json": read | {"warnings": None}}

    def run(data):
        Path("case/manifest.json").write_bytes(data)
        (case,) = evaluate()
        found = {name: Path("case", name).read_bytes() for name in whole}
        assert without_edits(found) == without_edits(whole)
        return "skipped" if case.skipped else "written"

    outcomes = fuzz(lambda rng: mutant(rng, manifest), run, quick=100)
    assert outcomes["written"] and outcomes["refused"]


def test_a_mutated_prototype_is_refused_or_gives_a_draft_that_lacks_only_formulas(fuzz, workdir):
    def run(data):
        Path("op.json").write_bytes(data)
        opdsl.import_prototype("op.json", "draft.op", force=True)
        with pytest.raises(opdsl.OpdslError) as raised:
            opdsl.check_spec("draft.op")
        assert {each.span and each.span.text for each in raised.value.diagnostics} == {"TODO"}
        return "drafted"

    outcomes = fuzz(lambda rng: mutant(rng, [PROTOTYPE]), run, quick=150)
    assert outcomes["drafted"] and outcomes["refused"]
