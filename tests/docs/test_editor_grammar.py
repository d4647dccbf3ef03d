"""The editor's grammar keeps up with the language. Python's `re` reads its patterns as they are."""

import json
import re
from pathlib import Path

import pytest

from opdsl.check.domains import WORDS
from opdsl.numerics.dtypes import BY_SPELLING

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "editors/vscode"


def read(name):
    return json.loads((EXTENSION / name).read_text(encoding="utf-8"))


GRAMMAR = read("opdsl.tmLanguage.json")
RULES = GRAMMAR["repository"]
KEYWORD_RULES = ("definition", "declaration", "statement", "clause", "conditional", "logical")


def words(*rules):
    """The alternatives of the rules' capturing groups."""
    patterns = " ".join(RULES[rule]["match"] for rule in rules)
    return {word for group in re.findall(r"\(([\w|]+)\)", patterns) for word in group.split("|")}


def test_it_has_the_keywords_of_the_parser():
    parser = (ROOT / "opdsl/syntax/grammar.lark").read_text(encoding="utf-8")
    assert words(*KEYWORD_RULES) == set(re.findall(r'"([a-z]+)"', parser))


def test_it_has_every_dtype_and_constant():
    assert words("dtype") == set(BY_SPELLING)
    assert words("constant") == {*WORDS, "inf", "nan"}


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("op add {", "op"),
        ("input input: f32[M] as NZ file 'a.bin'", "input as file"),
        ("output file: f32[M] updates input tolerance(rtol = 0)", "output updates tolerance"),
        ("cases 'a' from 3 { skip if M > 1 }", "cases from skip if"),
        ("output = input if draw else file + from", "if else"),
        ("skip, cases = f(dim, op)", ""),
        ("for a, b in zip(p, q) { c = [a for a in b if a] }", "for in for in if"),
        ("repeat N as i { collect ys = repeat(x, 2) }", "repeat as collect"),
        ("while any(b != 0) limit 96 {", "while limit"),
        ("input b: T[K] optional after a", "input optional after"),
        ("output y: T[K] constant = x", "output constant"),
        ("input x: T[K] ~ constant(1)", "input"),
        ("limit, after = clip(optional, -limit, limit) * repeat(constant, 2)", ""),
    ],
)
def test_a_keyword_is_a_plain_name_elsewhere(line, keywords):
    pattern = "|".join(RULES[rule]["match"] for rule in KEYWORD_RULES)
    assert [found[0].split()[0] for found in re.finditer(pattern, line)] == keywords.split()


def test_the_parts_name_each_other():
    (language,), (grammar,), configuration = read("package.json")["contributes"].values()
    script = (EXTENSION / read("package.json")["main"]).read_text(encoding="utf-8")
    asked = re.findall(r'getConfiguration\("(\w+)"\).get\("(\w+)"\)', script)
    assert [".".join(each) for each in asked] == [*configuration["properties"]]
    assert read(language["configuration"])["comments"] == {"lineComment": "#"}
    assert read(grammar["path"])["scopeName"] == grammar["scopeName"]
    assert (grammar["language"], language["extensions"]) == (language["id"], [".op"])
    assert set(re.findall(r'"include": "#(\w+)"', json.dumps(GRAMMAR))) == set(RULES)
