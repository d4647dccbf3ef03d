"""What leaves with a case: all that the op can use, and nothing else."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from opdsl import SpecText
from opdsl.check.locating import stock_specs
from opdsl.check.spec import Spec
from opdsl.ir.interpreter import interpret

UNUSED = "# SECRET above\nfn secret(x) = x * SECRET_K  # SECRET beside\nSECRET_K = 1234\n"


def op(value, lines=""):
    return f"op t {{\n{lines}\noutput y: i32[] = {value}\n}}\n"


def stored(spec):
    return Spec(SpecText(spec.origin.text), spec.origin.imports)


def value_of(spec, **settings):
    (case,) = spec.instantiate([(None, settings)])
    return interpret([case.program.ports[-1].value], case.bindings)[0].item()


TWO = "fn up(x) = x + 1\nfn down(x) = x - 1\n"
# The spec, the file a.op, and the value by hand at each setting of `act`.
USES = {
    "a function": ('import "a.op"\n' + op("up(1)"), "fn up(x) = x + 1", 2),
    "an alias": ('import "a.op" as a\n' + op("a.k"), "k = 3", 3),
    "private names": ('import "a.op"\n' + op("k"), "fn _f(x) = x * 2\n_j = 4\nk = _f(_j)", 8),
    "a default": ('import "a.op"\n' + op("f(1)"), "_k = 5\nfn f(x, by = _k) = x * by", 5),
    "a nested import": ('import "a.op"\n' + op("k"), 'import "lib/b.op"\nk = seven', 7),
    "an import with a hole": (
        'import "a.op"\nimport "{dir}/b.op"\n' + op("seven"),
        'dir = "lib"',
        7,
    ),
    "an alias as a value": ('import "a.op" as a\nfn of(m) = m.k\n' + op("of(a)"), "k = 3", 3),
    "an alias passed on": ('import "a.op"\n' + op("b.seven"), 'import "lib/b.op" as x\nb = x', 7),
    "a constant assigned twice": ('import "a.op"\nk = k + 1\nk = k * 2\n' + op("k"), "k = 3", 8),
    "an import until it is hidden": (
        'import "a.op"\nfn f() = k\nj = f()\nk = 9\n' + op("j"),
        "k = 3",
        3,
    ),
    "a local made from a constant": ('import "a.op"\n' + op("k", "k = k + 1"), "k = 3", 4),
    "a local of one branch": ('import "a.op"\n' + op("k", "if false { k = 0 }"), "k = 3", 3),
    "a dim's default": ('import "a.op"\n' + op("k", "dim k = k"), "k = 3", 3),
    "an attr's dtype": ('import "a.op"\n' + op("n", "attr n: Word = 6"), "Word = i32", 6),
    "a message": ('import "a.op"\n' + op("N", 'dim N = 2\nrequire N > 0, "{k}"'), "k = 3", 2),
    "a case": ('import "a.op"\n' + op("N", 'dim N = 2\ncases "{j}" { N = k }'), "k = 3; j = 1", 2),
    "a step": ('import "a.op"\n' + op("x", "input x: i32[] ~ up"), "fn up(x) = x", None),
    "one of a pair": ('import "a.op"\n' + op("k"), "SECRET, k = 1234, (1 + 2) * (\n2)", 6),
    "both of one value": ('import "a.op"\n' + op("k"), "fn f() = [1, 2]\nj, k = f()", 2),
    "one line": ('import "a.op"\n' + op("j + k"), "j = 1; SECRET = 2; k = 3", 4),
    "a last comma": ('import "a.op"\n' + op("j + k"), "j = 1,\nfn SECRET() = 0\nk = 3", 4),
    "a # in a string": ('import "a.op"\n' + op('k["#"]'), 'k = {"#": 3}  # SECRET', 3),
    "a label": (
        'import "a.op"\n' + op("act(5)", "param act: up | down, note: str = ''"),
        TWO,
        {"up": 6, "down": 4},
    ),
    "a label that is called elsewhere": (
        'import "a.op"\n' + op("apply(act)", "param act: _up | _down"),
        TWO.replace("fn ", "fn _") + "fn apply(f) = f(5)",
        {"_up": 6, "_down": 4},
    ),
    "a label for a constant": (
        'import "a.op"\nplus = up\n' + op("act(5)", "param act: plus | down"),
        TWO,
        {"plus": 6, "down": 4},
    ),
    "a string with a hole": (
        'import "a.op"\n' + op('"go_{act}"(5)', "param act: up | down"),
        TWO.replace("fn ", "fn go_"),
        {"up": 6, "down": 4},
    ),
    "a parameter's label": (
        'import "a.op"\n' + op("f()"),
        TWO + "fn f(g: up | down = down) = g(5)",
        4,
    ),
    "a parameter of that name": ("fn f(secret) = secret\n" + op("f(2)"), "", 2),
    "a local of that name": ('import "a.op"\n' + op("secret", "secret = 2"), "", 2),
    "a keyword of that name": ('import "a.op"\n' + op("f(secret = 2)"), "fn f(secret) = secret", 2),
    "a hidden import": ('import "a.op"\nk = 2\n' + op("k"), "k = 1234", 2),
}


@pytest.mark.parametrize(("text", "imported", "wanted"), USES.values(), ids=USES)
def test_what_is_used_is_kept_and_no_more(load, text, imported, wanted):
    files = {"a.op": f"{UNUSED}{imported}\n# SECRET last", "lib/b.op": "seven = 7\nSECRET = 0"}
    spec = load(f'import "SECRET.op"\n{text}{UNUSED}', files | {"SECRET.op": "hidden = 1"})
    assert not re.search(r"SECRET|1234", json.dumps([spec.origin.text, spec.origin.imports]))
    again = stored(spec)
    assert len(again.check()) == len(spec.check())
    if isinstance(wanted, dict):
        assert {act: value_of(again, act=act) for act in wanted} == wanted
    elif wanted is not None:
        assert value_of(again) == wanted


def test_a_param_that_takes_any_string_can_call_any_function(load):
    spec = load('import "a.op"\n' + op("act(5)", 'param act = "up"'), {"a.op": f"{TWO}k = 1234"})
    assert spec.origin.imports == {"a.op": TWO}
    assert value_of(stored(spec), act="down") == 4


def test_lines_keep_their_numbers_and_the_op_its_comments(load):
    text = "# Opening.\n\n# About f.\nfn f() {\n  return 1\n}\n\n# About t.\n" + op("g(1)  # why")
    spec = load(text + 'import "a.op"\n', {"a.op": "# a\nk = 1\nfn g(x) {  # b\n  return x\n}\n"})
    assert (
        spec.origin.text
        == "# Opening." + "\n" * 7 + text[text.index("# About t") :] + 'import "a.op"\n'
    )
    assert spec.origin.imports == {"a.op": "\n\nfn g(x) {\n  return x\n}\n"}


def test_a_linked_file_brings_its_imports_under_the_name_that_is_used(load):
    Path("lib").mkdir()
    Path("link").symlink_to("lib")
    files = {"lib/a.op": 'import "b.op"\nk = j', "lib/b.op": "j = 3"}
    spec = load('import "lib/a.op" as a\nimport "link/a.op" as b\n' + op("b.k"), files)
    assert list(spec.origin.imports) == ["link/a.op", "link/b.op"]
    assert value_of(stored(spec)) == 3


def test_stock_specs_use_all_that_they_define():
    for name, path in stock_specs().items():
        assert Spec(name).origin.text == path.read_text(encoding="utf-8"), name


def _generated(chance):
    """Files of random definitions; the value of the op; and the definitions that it needs."""
    files, exports = {}, {}
    for number in range(5):
        lines, visible = [], [("1", 1, set())]
        for other in chance.sample(sorted(exports), chance.randint(0, len(exports))):
            alias = chance.choice(["", f"m{other}"])
            lines.append(f'import "f{other}.op"' + f" as {alias}" * bool(alias))
            visible += [(f"{alias}.{use}".lstrip("."), *rest) for use, *rest in exports[other]]
        exports[number] = []
        for at in range(6):
            name = chance.choice(["", "_"]) + f"d{number}_{at}"
            (a, one, needs), (b, other, more) = chance.choices(visible, k=2)
            line, use = chance.choice(
                [
                    (f"{name} = {a} + {b}", name),
                    (f"fn {name}(x = {a}) = x + {b}", f"{name}()"),
                    (f"fn {name}(x) {{  # remark\n  return {a} +\n  {b} }}", f"{name}(0)"),
                ]
            )
            lines.append(line)
            visible.append((use, one + other, {name, *needs, *more}))
            exports[number] += [] if name.startswith("_") else visible[-1:]
        files[f"f{number}.op"] = "".join(
            line + chance.choice(["\n", "; ", " # remark\n\n"]) for line in lines
        )
    use, value, needs = chance.choice(visible[-6:])
    return files.pop("f4.op") + "\n" + op(use), files, value, needs


@pytest.mark.parametrize("seed", range(25))
def test_generated_files_keep_just_what_the_op_needs(load, seed):
    text, files, value, needs = _generated(random.Random(seed))
    spec = load(text, files)
    imported = "".join(spec.origin.imports.values())
    assert set(re.findall(r"_?d\d_\d", spec.origin.text + imported)) == needs
    assert set(spec.origin.imports) == {f"f{name[-3]}.op" for name in needs} - {"f4.op"}
    assert "remark" not in imported
    assert value_of(stored(spec)) == value


def test_no_command_writes_what_is_unused_and_the_case_keeps_its_bounds(cli, snapshot):
    Path("a.op").write_text(f"{UNUSED}fn third(x) = x / 3  # SECRET\n")
    Path("t.op").write_text(
        f'import "a.op"\n{UNUSED}op t {{ input x: f32[64]; output y: f32[64] = third(x) }}'
    )
    for command in ("eval", "export", "emit"):
        cli(f"{command} t.op -o out/{command}")
    assert [name for name, data in snapshot("out").items() if b"SECRET" in data] == []
    cli("check out/export/spec/t.op")
    golden = np.fromfile("out/eval/output/golden.bin", np.float32)
    for factor, status in ((1 + 2**-23, 0), (1 + 2**-12, 1)):
        (golden * np.float32(factor)).tofile("out/eval/output/output.bin")
        cli("verify out/eval", status)
