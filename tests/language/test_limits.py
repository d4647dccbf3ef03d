"""At each limit a spec works, and one step past it is refused at a place."""

import os
import re
import shutil
from pathlib import Path

import pytest

import opdsl
from opdsl import OpdslError, SpecText
from opdsl.check import spec as spec_module
from opdsl.support import limits


def op(body, top=""):
    return f"{top}\nop t {{\ndim M = 2\ninput x: f32[M] = 1\n{body}\noutput y: f32[M] = x\n}}"


def lines(line, count):
    return "".join(line.format(at, at + 1) + "\n" for at in range(count))


def chain_of_calls(count, body="g{1}(a)"):
    return lines(f"fn g{{0}}(a) = {body}", count - 1) + f"fn g{count - 1}(a) = a"


def chain_of_imports(count):
    files = {f"{at}.op": f'import "{at + 1}.op"' for at in range(count - 1)}
    return op("", 'import "0.op"'), files | {f"{count - 1}.op": ""}


def many_imports(count):
    return op("", lines('import "{}.op"', count)), {f"{at}.op": "" for at in range(count)}


def split_between_two_files(size):
    spec = op("", 'import "a.op"')
    return spec, {"a.op": "#" * (size - len(spec))}


NESTS = "this nests more than 128 levels deep"
# The limit, the start of the message, and a spec that comes to a given count. The op, the
# statement and the innermost value are three levels of nesting.
LIMITS = {
    "bytes": (65_536, "t.op is too long", lambda n: op("").ljust(n)),
    "bytes with imports": (65_536, "a.op is too long", split_between_two_files),
    "imports": (100, "a spec imports 100 files", many_imports),
    "import depth": (16, "imports nest 16 deep", chain_of_imports),
    "operator chain": (125, NESTS, lambda n: op("z = x" + " + x" * n)),
    "unary chain": (125, NESTS, lambda n: op("z = " + "-" * n + "x")),
    "arguments": (125, NESTS, lambda n: op("z = " + "abs(" * n + "x" + ")" * n)),
    "comparisons": (125, NESTS, lambda n: op("z = " + "(true == " * n + "true" + ")" * n)),
    "conditionals": (125, NESTS, lambda n: op("z = " + "1 if false else " * n + "1")),
    "if chain": (125, NESTS, lambda n: op("if false {} else " * n + "{ z = 1 }")),
    "nesting through a call": (
        24,
        NESTS,
        lambda n: op(f"z = {'-' * n}f(x)", f"fn f(a) = {'-' * 100}a"),
    ),
    "call depth": (32, "calls nest 32 deep", lambda n: op("z = g0(x)", chain_of_calls(n))),
    "settings": (256, "an op has 256 dims", lambda n: op(lines("dim D{} = 1", n - 1))),
    "columns": (
        256,
        "a `cases` block has 256 columns",
        lambda n: op(f"cases 'c' {{ {lines('c{} = 1', n)} skip if [{lines('c{},', n)}] == 0 }}"),
    ),
    "files": (
        4096,
        "a case has 4,096 files",
        lambda n: op(f"extra e: u8[] = 0 for _ in range({n - 3})"),
    ),
    "path": (
        512,
        "a file's path has 512",
        lambda n: op(f"input z: u8[] file '{'a/' * 200:b<{n}}'"),
    ),
    "integer": (1024, "this number has over 1024 bits", lambda n: op(f"z = 1 << {n - 1}")),
    "string": (4096, "a string has 4,096", lambda n: op(f"z = '{{1:09}}{'a' * (n - 9)}'")),
    "list": (65_536, "a list has 65,536 items", lambda n: op(f"z = [0] * {n}")),
    "joined list": (65_536, "a list has 65,536", lambda n: op(f"z = [0] * {n - 1} + [0]")),
    "list depth": (32, "lists and maps nest 32 deep", lambda n: op("z = 0\n" + "z = [z]\n" * n)),
    "size": (200, "a size has 200 factors", lambda n: op("z = 1\n" + "z = z * M\n" * n)),
    "size depth": (16, "in a size, `//`", lambda n: op("z = M\n" + "z = (z + 1) // 2\n" * n)),
    "axes": (32, "a tensor has 32 axes", lambda n: op(f"input z: f32[[1] * {n}]")),
    "elements": (2**63 - 1, "a tensor has 2^63 - 1", lambda n: op(f"input z: u8[{n}]")),
    "elements of a case": (2**62 - 1, "a tensor has 2^63", lambda n: op(f"input z: u8[M, {n}]")),
}


def refusal(load, text, files=None):
    with pytest.raises(OpdslError) as caught:
        load(text, files).check()
    return caught.value.diagnostics


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit(load, name):
    most, message, make = LIMITS[name]
    inside, past = ((s,) if isinstance(s, str) else s for s in (make(most), make(most + 1)))
    assert load(*inside).check()
    first = refusal(load, *past)[0]
    assert first.message.startswith(message)
    assert first.span or name == "bytes"


TREE = chain_of_calls(30, "g{1}(a) + g{1}(a)")
EXPLOSIONS = {
    "call tree": (op("z = g0(1)", TREE), "checking this takes more than 250,000 steps"),
    "call tree of tensors": (op("z = g0(x)", TREE), "an op has 10,000 operations"),
    "join": (op("z = concat([x] * 65536)"), "an op has 10,000 operations"),
    "list of draws": (op("draw d: u8[] for _ in range(5000)"), "the lists of an op have 4,096"),
    "list": (op("z = 0\n" + "z = [z, z]\n" * 30), "a list has 65,536 items"),
    "map": (op("z = 0\n" + "z = {1: z, 2: z}\n" * 30), "a list has 65,536 items"),
    "repeat": (op("z = [0] * 2**1000"), "a list has 65,536 items"),
    "string": (op("z = 'a'\n" + "z = '{z}{z}'\n" * 60), "a string has 4,096"),
    "list in a string": (op("z = '{[2**1000] * 65536}'"), "a string has 4,096"),
    "power": (op("z = 9**9**9"), "this number has over 1024 bits"),
    "digits": (op("z = " + "9" * 5000), "this number is too large"),
    "polynomial": (op("z = M + 1\n" + "z = z * z\n" * 60), "this size has more"),
    "quotients": (op("z = M\n" + "z = z // 3 + z % 5\n" * 60), "this size has more"),
    "empty tensor": (op("z = zeros([2**62, 0], f32)"), "a tensor has 2^63 - 1 elements"),
    "brackets": (op("z = " + "[" * 2000 + "]" * 2000), NESTS),
    "cases": (op(f"cases 'c' {{ {lines('c{} = 1 | 2', 60)} }}"), "a spec has 100,000 cases"),
    "skipped cases": (
        op(f"cases 'c' {{ {lines('c{} = 1 | 2', 16)} skip if true }}\n" * 2),
        "a spec has 100,000 cases",
    ),
    "redraw": (op("input z: f32[M] ~ redraw"), "a distribution cannot draw from itself"),
    "float": (op("param p: float = 2**1023 + (2**1023 - 1)"), "1797693134862315907"),
}


@pytest.mark.parametrize("name", EXPLOSIONS)
def test_what_would_explode_is_refused_once(load, name):
    text, message = EXPLOSIONS[name]
    (found,) = refusal(load, text)
    assert found.message.startswith(message)
    assert found.span.source.name == "t.op"


def test_no_other_variant_is_tried_once_the_budget_has_run_out(load, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    body = "param n = 1; if n == 1 { z = g0(1) } else { z = undefined }; cases 'c' { n = 2 }"
    (found,) = refusal(load, op(body, TREE))
    assert "steps" in found.message


def test_each_case_has_a_budget_of_its_own(load, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100)
    values = " | ".join(map(str, range(1, 16)))
    spec = load(op(f"dim N = M + 1; cases '{{M}}_{{n}}' {{ M = {values}; n = {values} }}"))
    assert len(spec.check()) == 1 + 15 * 15


def test_each_tensor_of_a_list_adds_to_the_budget(load, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    monkeypatch.setattr(limits, "MOST_OPERATIONS", 100)
    assert load(op("input z: f32[M] for _ in range(30); n = [norm(each) for each in z]")).check()
    assert refusal(load, op("n = [norm(x) for _ in range(30)]"))


def test_twenty_mistakes_are_enough(load):
    assert len(refusal(load, op(lines("a{0} = 1 // 0", 50)))) == 20


def test_a_graph_deeper_than_pythons_stack_goes_through_every_stage(workdir):
    body = "input x: i32[2] = 1\nz = x\n" + "z = z + x\n" * 1200 + "output y: i32[2] = z"
    spec = SpecText(f"op t {{ {body} }}")
    assert opdsl.check_spec(spec).ir[0].count(" + ") == 1200
    opdsl.eval_spec(spec, "case", flat=True)
    assert Path("case/output/golden.bin").read_bytes() == (1201).to_bytes(4, "little") * 2
    shutil.copy("case/input/input_x.bin", "case/output/output.bin")
    assert not opdsl.verify_results("case")
    opdsl.emit_spec(spec, "kernel")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkdir, "it is a folder, a pipe or a device"),
        (os.mkfifo, "it is a folder, a pipe or a device"),
        (lambda name: Path(name).symlink_to("/dev/zero"), "it is a folder, a pipe or a device"),
        (lambda name: Path(name).symlink_to(name), "Too many levels of symbolic links"),
    ],
    ids=["folder", "pipe", "device", "loop of links"],
)
def test_only_a_plain_file_is_read(load, make, reason):
    make("a.op")
    (found,) = refusal(load, op("", 'import "a.op"'))
    assert (found.message, str(found.span)) == (f"cannot read a.op: {reason}", "t.op:1:8")
    with pytest.raises(OpdslError, match=reason):
        opdsl.check_spec("a.op")


def test_a_setting_from_outside_keeps_to_the_limits():
    for name, value in {"n": "9" * 400, "s": "a" * 5000}.items():
        with pytest.raises(OpdslError, match=r"over 1024 bits|a string has 4,096"):
            opdsl.check_spec(SpecText(op("param n = 1, s = 'a'")), settings={name: value})


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| .*? \| (\d[\d,^ -]*) \|$", page, re.MULTILINE)
    stated = [eval(most.replace(",", "").replace("^", "**")) for most in rows]
    assert stated == [most for name, most in vars(limits).items() if name.isupper()]


def test_a_mistake_in_every_variant_is_not_found_again_for_each(load, monkeypatch):
    checked, lower = [], spec_module.lower
    monkeypatch.setattr(spec_module, "lower", lambda *given: checked.append(1) or lower(*given))
    choices = " | ".join(map(str, range(100)))
    text = op(f"param k: int = 0\nz = f(x)\ncases 'c{{k}}' {{ k = {choices} }}", "fn f(a) = f(a)")
    assert len(refusal(load, text)) == 1
    assert len(checked) == 3
