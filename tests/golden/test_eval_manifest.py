import hashlib
import json
from pathlib import Path
from unittest.mock import ANY

import opdsl


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_a_whole_manifest(cli, manifest, snapshot):
    cli("eval scale.op -o out --case f16_5 --seed 7")
    files = snapshot("out/f16_5")

    def entry(path, role, tensor, dtype, shape, size):
        described = dict(path=path, role=role, tensor=tensor, dtype=dtype, shape=shape)
        storage = dict(layout="ND", dtype=dtype, shape=shape, steps=[])
        return dict(
            described, storage=storage, source="spec", bytes=size, sha256=sha256(files[path])
        )

    assert manifest("out/f16_5") == {
        "format": "opdsl-case",
        "format_version": 1,
        "generator": {"name": "opdsl", "version": opdsl.__version__, "code": ANY},
        "op": "scale",
        "case": "f16_5",
        "settings": dict(M=5, N=3, T="f16", has_bias=False, factor=2.0),
        "seed": 7,
        "files": [
            entry("input/input_x.bin", "input", "x", "f16", [5, 3], 30),
            entry("input/shape.bin", "extra", "shape", "u32", [2], 8),
            entry("output/golden.bin", "output", "y", "f16", [5, 3], 30)
            | {"actual": "output/output.bin"},
        ],
        "spec": {"file": "scale.op", "text": Path("scale.op").read_text(), "imports": {}},
    }


def test_every_file_is_listed_with_its_hash(cli, manifest, snapshot):
    cli("eval scale.op -o out -D has_bias=true --text")
    files = snapshot("out")
    del files["manifest.json"]
    listed = {entry["path"]: entry["sha256"] for entry in manifest("out")["files"]}
    assert len(listed) == 8
    assert listed == {name: sha256(data) for name, data in files.items()}


def test_storage_updates_and_tolerance(cli, manifest):
    Path("stored.op").write_text(
        """op stored {
          input  x: f32[2, 3] as transposed, within([4, 5], at = [1, 2])
          output y: f32[4, 5] = 1 updates x actual "mine.bin" tolerance(rtol = 0.5)
        }"""
    )
    cli("eval stored.op -o out")
    x, y = manifest("out")["files"]
    assert (x["shape"], x["storage"]["shape"], x["bytes"]) == ([2, 3], [4, 5], 80)
    assert x["storage"]["steps"] == [
        {"step": "transpose", "shape": [3, 2], "axes": [1, 0]},
        {"step": "insert", "shape": [4, 5], "at": [1, 2]},
    ]
    assert (y["updates"], y["actual"]) == ("x", "mine.bin")
    assert y["tolerance"] == {"rtol": 0.5, "atol": 0}


def test_sources(cli, manifest):
    Path("x.bin").write_bytes(bytes(24))
    cli("eval scale.op -o supplied -D has_bias=true --input x=x.bin")
    cli("eval scale.op -o zeros -D M=2 --zeros")
    sources = {entry["tensor"]: entry["source"] for entry in manifest("supplied")["files"]}
    assert sources == dict(x="supplied", bias="spec", shape="spec", y="spec")
    x, shape = manifest("zeros")["files"]
    assert (x["source"], x["sha256"], x["bytes"], shape["source"]) == ("zeros", None, 24, "spec")


def test_an_infinite_setting_is_valid_json(cli, manifest):
    cli("eval scale.op -o out -D factor=-inf")
    assert manifest("out")["settings"]["factor"] == "-inf"


def test_a_manifest_is_enough_to_make_its_case_again(cli, manifest, snapshot, workdir):
    Path("lib").mkdir()
    Path("lib/inner.op").write_text("fn twice(x) = x + x\n")
    Path("lib/outer.op").write_text('import "inner.op"\nfn fourfold(x) = twice(twice(x))\n')
    Path("main.op").write_text(
        'import "lib/outer.op"\n'
        "op main {\n dim N = 1\n input x: f32[N]\n output y: f32[N] = fourfold(x)\n}"
    )
    cli(f"eval {workdir}/main.op -o {workdir}/out -D N=9 --seed 3")
    record = manifest("out")
    assert str(workdir) not in json.dumps(record)

    spec = record["spec"]
    for name, text in {spec["file"]: spec["text"], **spec["imports"]}.items():
        Path("copy", name).parent.mkdir(exist_ok=True)
        Path("copy", name).write_text(text)
    copy = Path("copy", spec["file"])
    opdsl.eval_spec(copy, "again", settings=record["settings"], seed=record["seed"])
    assert snapshot("again") == snapshot("out")
