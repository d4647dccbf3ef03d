"""The one JSON reader, as `import` uses it."""

import json
from pathlib import Path

import pytest

import opdsl
from opdsl.support.json_files import read_json

CLEAN = """\
[{
  "op": "Scale",
  "note": "“缩放”\uff0c见 [1,] 和 {a,} \\\\",
  "input_desc": [{"name": "x", "type": ["float16"]}],
  "output_desc": [{"name": "y", "type": ["float16"]}],
  "attr": [{"name": "mode", "type": "string", "default_value": " a,] \\",} 模式 "}]
}]
"""


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").replace("  ", "\t").rstrip(),
        CLEAN.replace('"]', '",]').replace("}]", ",\n} , ]"),
        CLEAN.replace('"float16"', '"half"', 1).replace('"float16"', '"DT_FLOAT16"'),
        CLEAN.replace('"op": "Scale",', '"op": "Scale", "op": "Scale",'),
    ],
    ids=["BOM", "CRLF and tabs", "trailing commas", "dtypes", "a repeated pair"],
)
def test_the_draft_is_that_of_the_clean_file(cli, saved):
    Path("原型").mkdir()
    Path("原型/算子.json").write_bytes(saved.encode())
    Path("clean.json").write_bytes(CLEAN.encode())
    cli("import clean.json")
    cli("import 原型/算子.json -o 原型")
    assert Path("原型/scale.op").read_bytes() == Path("scale.op").read_bytes()
    assert '= " a,] \\",}} 模式 "' in Path("scale.op").read_text(encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_the_encodings_that_msopgen_reads(cli, encoding):
    Path("op.json").write_bytes(CLEAN.encode(encoding))
    cli("import op.json")
    assert "模式" in Path("scale.op").read_text(encoding="utf-8")


def test_another_encoding_is_named(refused):
    Path("op.json").write_bytes(CLEAN.encode("gbk"))
    assert "3: this is not UTF-8 text" in refused("import op.json")


def test_a_prototype_may_repeat_a_key_and_hold_an_infinity(cli):
    attr = '{"name": "a", "type": "int", "type": "float", "default_value": -Infinity}, '
    Path("op.json").write_bytes(CLEAN.replace('"attr": [', f'"attr": [{attr}').encode())
    assert "gives the key 'type' two values; the last counts" in cli("import op.json").stderr
    assert "attr a: f32 = -inf" in Path("scale.op").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": 1, "a": 2}', "gives the key 'a' two values"),
        (b"[NaN]", "NaN is no finite number"),
        (b"[-1e999]", "-1e999 is no finite number"),
        ("[{}]".encode("utf-16"), "not UTF-8"),
        ("[{}]".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_opdsls_own_files_may_not(workdir, data, message):
    Path("own.json").write_bytes(data)
    with pytest.raises(opdsl.OpdslError, match=message):
        read_json(Path("own.json"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Scale",', '"Scale"\uff0c', ":2:16: unexpected character `\uff0c` (fullwidth comma)"),
        ('"op":', '"op"\uff1a', ":2:7: unexpected character `\uff1a` (fullwidth colon)"),
        ('"op": ', '"op":\u3000', ":2:8: unexpected character ideographic space"),
        ("[{", "【{", ":1:1: unexpected character `【`"),
        ('"op"', "“op”", ":2:3: unexpected character `“`"),
        ('"op"', '"op”', ":2:6: unexpected character `”`"),
        ('"Scale"', '"Scale”', ":2:15: unexpected character `”`"),
        ('"Scale",', '"Scale",,', ":2:17: this is not JSON"),
        ('["float16"]', "[,]", ":4:41: this is not JSON"),
        ('"op"', "'op'", "no single quotes"),
        ("\n}]", "", "the text ends too soon"),
        (CLEAN, " \n", "op.json is empty"),
        ('"Scale"', "9" * 4301, "more than 4300 digits"),
        ('"Scale"', "[" * 31 + "]" * 31, "nest more than 32 deep"),
        ('"Scale"', "[" * 100_000 + "]" * 100_000, "nest more than 32 deep"),
        ('"Scale"', '"' + '\\"' * 100_000, "this is not JSON"),
        ('"Scale"', f'"{"S" * 101}"', "100 characters at most"),
        ('"attr": [', '"attr": [' + "{}," * 126, "128 tensors and attrs at most"),
        ('["float16"]', json.dumps(["all"] * 200), "more than 4,096 types"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_the_cause_is_named(refused, old, new, message):
    Path("op.json").write_bytes(CLEAN.replace(old, new, 1).encode())
    assert message in refused("import op.json")


def test_a_file_past_the_limit_is_not_read_to_its_end(workdir):
    with Path("op.json").open("wb") as file:
        file.truncate(1 << 35)
    with pytest.raises(opdsl.OpdslError, match="4 MiB at most"):
        opdsl.import_prototype("op.json")
    Path("op.json").unlink()


@pytest.mark.parametrize("name", ["/Add", "a/b", "..", "a\\b", "Add\nop x {}", "Add\x1b[2J", ""])
def test_an_operators_name_chooses_no_path_and_adds_no_code(refused, name):
    Path("op.json").write_bytes(CLEAN.replace('"Scale"', json.dumps(name)).encode())
    assert f"{name!r} cannot be the name of an operator" in refused("import op.json")
