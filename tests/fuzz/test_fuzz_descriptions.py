"""Mutated schemas of PyTorch and tasks of cann-bench, through `import`."""

import json
import re
from pathlib import Path

import fuzzing
import pytest
import yaml
from test_fuzz_json_files import mutant

import opdsl

SCHEMAS = [
    "aten::add.out(Tensor self, Tensor? b=None, *, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)",
    "pool(Tensor x, int[2] stride=1, float[]? by=None, str mode='a\\'b') -> (Tensor y, Tensor)",
    "step_(Tensor(a!)[] w, Tensor?[] g, SymInt[] dims=[0, -1], bool[] on=[True]) -> ()",
    "made(SymInt n, ScalarType? dtype=long, Device? at=None, float eps=1e-05) -> (Tensor[], int)",
]
WORDS = [
    *("Tensor", "int", "float", "bool", "str", "None", "[]", "[0]", "[999]", "?", "!", "(a!)"),
    *("->", "...", "::", "list", "Dict(", "inf", "nan", "if", "T", "shape", "x_0", "has_b", "y"),
    *("f32", "ND", "each", "op", "dim", "input", "cases", "index", "name", "x" * 300),
]
TASK = {
    "operator": {
        "name": "ScaleRows",
        "description": "缩放",
        "formula": "y = x * gain",
        "schema": "scale_rows(Tensor[] x, Tensor? b=None, float gain=1.0, int[] pads) -> Tensor y",
        "inputs": [
            {"name": "x", "dtype": ["float16", "int8"], "is_list": True, "shape": ["M", 8]},
            {"name": "b", "dtype": "float32, complex64", "optional": True},
        ],
        "attrs": [
            {"name": "gain", "type": "float", "default": 1.0, "description": "a factor"},
            {"name": "pads", "type": "list_int", "default": [1, 2]},
            {"name": "mode", "type": "string", "default": "near"},
        ],
        "outputs": [{"name": "y", "dtype": ["float16"]}],
    }
}
YAML_MARKS = ["&a ", "*a", "!!binary ", "<<: ", "? ", "---\n", "|\n", "%YAML 9\n", '"\\U7fffffff"']


def drafted(source):
    opdsl.import_prototype(source, "draft.op", force=True)
    with pytest.raises(opdsl.OpdslError) as raised:
        opdsl.check_spec("draft.op")
    assert {each.span and each.span.text for each in raised.value.diagnostics} == {"TODO"}
    return "drafted"


def schema_mutant(rng, schema):
    if rng.random() < 0.2:
        return fuzzing.mutate_text(rng, schema)
    words = re.findall(r"\w+|->|\W", schema)
    if rng.random() < 0.5:
        return "".join(fuzzing.mutate(rng, words, [*WORDS, *words]))
    return schema.replace(rng.choice([*filter(str.isalnum, words)]), rng.choice([*WORDS, *words]))


def test_a_mutated_schema_is_refused_or_gives_a_draft_that_lacks_only_formulas(fuzz, workdir):
    outcomes = fuzz(lambda rng: schema_mutant(rng, rng.choice(SCHEMAS)), drafted, quick=40)
    assert outcomes["drafted"] and outcomes["refused"]


def task_mutant(rng):
    task = {"operator": dict(TASK["operator"])}
    if rng.random() < 0.3:
        task["operator"]["schema"] = rng.choice(["", schema_mutant(rng, SCHEMAS[1])])
    if rng.random() < 0.2:
        text = yaml.safe_dump(task, allow_unicode=True)
        text = fuzzing.mutate_text(rng, text, [*YAML_MARKS, *fuzzing.ODD_TEXT[:20]])
        return text.encode()
    data = mutant(rng, task)  # JSON is YAML too
    try:
        return yaml.safe_dump(json.loads(data)).encode()
    except (ValueError, RecursionError):
        return data


def test_a_mutated_task_is_refused_by_its_path_or_gives_such_a_draft(fuzz, workdir):
    def run(data):
        Path("proto.yaml").write_bytes(data)
        try:
            return drafted("proto.yaml")
        except opdsl.OpdslError as refusal:
            assert "proto.yaml" in str(refusal)
            raise

    outcomes = fuzz(task_mutant, run, quick=20)
    assert outcomes["drafted"] and outcomes["refused"]
