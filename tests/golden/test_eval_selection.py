"""Which cases `eval` takes, and where it puts them."""

from pathlib import Path

import pytest

SCALE_CASES = {"f32_2", "f32_5", "f16_2", "f16_5", "biased"}


@pytest.mark.parametrize(
    ("arguments", "folders"),
    [
        ("scale.op", SCALE_CASES),
        ("negate.op", {"."}),
        ("scale.op -D M=7", {"."}),
        ("scale.op --case 'f16*'", {"f16_2", "f16_5"}),
        ("scale.op --case f16_2", {"f16_2"}),
        ("scale.op --case '*_5' --case 'f16_?'", {"f32_5", "f16_2", "f16_5"}),
        ("scale.op --case 'f16*' -D N=9", {"f16_2", "f16_5"}),
        ("scale.op --case f16_2 --flat", {"."}),
        ("negate.op --flat", {"."}),
        ("square.op negate.op", {"square/n1", "square/n8", "negate"}),
        ("square.op negate.op -D N=2", {"square", "negate"}),
        ("square.op scale.op --case n8", {"square/n8"}),
        ("square.op scale.op --flat", {"n1", "n8"} | SCALE_CASES),
    ],
)
def test_folders(cli, case_folders, arguments, folders):
    result = cli(f"eval {arguments} -o out")
    assert case_folders("out") == folders
    assert result.stdout.startswith(f"wrote {len(folders)} case")


def test_changes_alone_start_from_the_defaults(cli, manifest):
    cli("eval scale.op -o out -D M=7 -D factor=-0.5")
    assert manifest("out")["case"] is None
    assert manifest("out")["settings"] == dict(M=7, N=3, T="f32", has_bias=False, factor=-0.5)


def test_changes_apply_on_top_of_each_selected_case(cli, manifest):
    cli("eval scale.op -o out --case f16_5 -D N=9 -D M=5")
    assert manifest("out/f16_5")["settings"] == dict(M=5, N=9, T="f16", has_bias=False, factor=2)


def test_a_change_goes_to_each_spec_that_has_the_setting(cli, manifest):
    cli("eval scale.op negate.op -o out -D M=7")
    assert manifest("out/scale")["settings"]["M"] == 7
    assert manifest("out/negate")["settings"] == {"N": 4}


@pytest.mark.parametrize("spelling", ["f16", "half", "float16", "fp16"])
def test_dtype_spellings(cli, manifest, spelling):
    cli(f"eval scale.op -o out -D T={spelling}")
    assert manifest("out")["settings"]["T"] == "f16"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scale.op --case 'f16*' -D T=f32", "-D T=f32 would make the name f16_2 untrue"),
        ("scale.op --case '*_2' -D M=5", "-D M=5 would make the name f32_2 untrue"),
        ("scale.op --case biased -D has_bias=false", "would make the name biased untrue"),
        ("matmul --case nz -D a_layout=ND", "would make the name nz untrue"),
        ("scale.op --case biassed", "did you mean `biased`?"),
        ("scale.op --case biased --case 'x*'", "--case x*: matches no case of scale"),
        ("scale.op --case b\uff0a", "it has full-width characters; type `b*`"),
        ("scale.op --flat", "but 5 cases are selected"),
        ("scale.op negate.op --flat", "--flat would put negate in the output folder itself"),
        ("square.op square.op", "would both be written to square/n1"),
        ("quant_matmul cann_bench/quant_matmul", "two different specs have an op named quant_m"),
    ],
)
def test_refused_selections(refused, arguments, message):
    assert message in refused(f"eval {arguments} -o out")


def test_flat_refuses_two_specs_with_one_case_name(refused):
    Path("other.op").write_text(Path("square.op").read_text().replace("op square", "op other"))
    message = refused("eval square.op other.op --flat -o out")
    assert "square case n1 and other case n1 would both be written to n1" in message


def test_a_stock_name_is_not_hidden_by_a_folder(cli, manifest):
    Path("cumsum").mkdir()
    cli("eval cumsum -o cumsum -D M=2")
    assert manifest("cumsum")["op"] == "cumsum"
