"""Damaged specs. Most of the damage keeps the grammar, so that it reaches the checker."""

import functools
import re
from collections import defaultdict
from pathlib import Path

import fuzzing

from opdsl import OpdslError
from opdsl.check.functions import Builtin, Function
from opdsl.check.modules import library
from opdsl.numerics.dtypes import DTYPES
from opdsl.support.errors import Source, Span
from opdsl.support.resources import LIBRARY, SPECS
from opdsl.syntax import lalr, tree

MISTAKES = Path(__file__).parents[1] / "language/mistakes"
FRAME = (MISTAKES / "frame.template").read_text("utf-8")
TOKEN = re.compile(r'\s*(?:"[^"\n]*"|[\w.]+|[=!<>]=|\*\*|//|<<|>>|\S)')
NUMBERS = """0 1 2 3 -1 -2 7 16 33 0.5 -0.0 1e38 1e308 5e-324 inf nan (2**31) (-2**31) (2**62)
(2**63) (2**64) (2**1023) (2**1023+(2**1023-1))""".split()  # noqa: SIM905
ODD_VALUES = """true none [] [0] [[1,2],[3]] [-1,-1] {} {1:[2]} "" "{M}" "{1:09}" std relu x i M K
T eps (M-K) (M/K) (K//0) (M*0) sqrt(K) x[:0] x.shape (x>0) [x,x] ([1]*32) ([1]*65536)""".split()  # noqa: SIM905
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "==", "<", "in"]
WRAPPERS = [
    *("-%s", "~%s", "(not %s)", "[%s]", "%s[0]", "%s[::-1]", "%s[none]", "%s[..., 1:]", "%s[:0]"),
    *("%s[[0, -1]]", "%s[::2**70]", "%s.shape", "%s.size", "%s.dtype", '"{%s}"', "(%s if true)"),
    *("[%s for a in range(2)]", "[a for a in %s]", "scan(maximum, %s, 0)", "zip(%s, [1])"),
]
BLOCKS = [
    *("if true { %s }", "for a in [1, x] { %s }", "for a, b in enumerate([M]) { %s }"),
    *("repeat 2 { %s }", "repeat 0 as t { %s }", "repeat K as t { %s\ncollect c = t }"),
    *("while eps > 1 limit 3 { %s }", "%s for a in range(2)", "%s optional", "%s after x"),
]
DTYPE_NAMES = [dtype.name for dtype in DTYPES]
WORDS = [f" {word}" for word in [*NUMBERS, *ODD_VALUES, *OPERATORS, *"()[]{},:=~\n", "if", "as"]]


def _uncommented(text):
    return re.sub(r"(?m)(^| +)#.*", "", text).strip()


@functools.cache
def seeds():
    """The stock specs and ports; the specs with known mistakes; and the library's functions."""
    stock = [_uncommented(path.read_text("utf-8")) for path in sorted(SPECS.rglob("*.op"))]
    chunks = [
        re.sub(r"\n *(\^+|hint:) .*", "", chunk)
        for path in sorted(MISTAKES.glob("*.txt"))
        for chunk in path.read_text("utf-8").rstrip().split("\n\n")
    ]
    definitions = [
        definition.strip()
        for path in sorted(LIBRARY.glob("*.op"))
        for definition in re.split(r"\n(?=\w)", _uncommented(path.read_text("utf-8")))
        if definition.startswith("fn ")
    ]
    return stock, [FRAME % chunk if chunk[0] == " " else chunk for chunk in chunks], definitions


@functools.cache
def functions():
    values = {name: binding.value for name, binding in sorted(library().bindings.items())}
    return {name: v.parameters for name, v in values.items() if isinstance(v, Function | Builtin)}


@functools.lru_cache(maxsize=1024)
def _nodes(text):
    """The spans of a text's statements and expressions, by kind."""
    found = defaultdict(list)
    try:
        parsed = lalr.parse(Span(Source("seed", text), 0, len(text)), "module")
    except OpdslError:
        return found
    for node in (node for level in tree.levels(parsed) for node in level):
        if isinstance(node, tree.Statement):
            found[tree.Statement].append(node.span)
        elif _takes_any_value(node):
            found[tree.Expression].append(node.span)
        found[type(node)].append(node.span)
    return found


def _takes_any_value(node):
    """Roughly: where it is not a declared name, a choice or a template."""
    text, at = node.span.source.text, node.span
    if isinstance(node, tree.String) or re.search(r"([.|:]|op|fn) *$", text[: at.start][-8:]):
        return False
    return not (isinstance(node, tree.Name) and re.match(r"[\w, ]*\)? *(=[^=]|:)", text[at.end :]))


def _call(rng, name, first):
    """A call of a library function, with arguments that often suit it."""
    arguments = [first]
    for parameter in functions().get(name, ())[1:]:
        if not parameter.is_optional or rng.random() < 0.3:
            options = parameter.domain.options if parameter.domain else ()
            fitting = {"shape": ["[M, K]", "[-1]", "[0, K]"], "dtype": DTYPE_NAMES, "index": ["i"]}
            pool = [str(option).lower() for option in options] or fitting.get(parameter.name)
            pool = pool or rng.choice([NUMBERS[:6], NUMBERS[:6], [first], NUMBERS, ODD_VALUES])
            arguments.append(f"{parameter.name} = {rng.choice(pool)}")
    return f"{name}({', '.join(arguments)})"


def _computing(rng, value):
    """An op with an output that is `value`, whatever its type."""
    return FRAME % f"  z = {value}\n  output w: z.dtype[z.shape] = z"


def _seed(rng):
    stock, mistakes, definitions = seeds()
    if rng.random() < 0.45:
        return rng.choice(stock if rng.random() < 0.7 else mistakes)
    operand = rng.choice(["x", "x", "i", f"cast(x, {rng.choice(DTYPE_NAMES)})", "x[0]", "x[:0]"])
    definition = rng.choice(definitions)
    if rng.random() < 0.5:
        return _computing(rng, _call(rng, rng.choice(list(functions())), operand))
    return f"{definition}\n" + _computing(
        rng, _call(rng, re.findall(r"\w+", definition)[1], operand)
    )


def _mutate_tree(rng, text):
    nodes = _nodes(text)
    kind = rng.choice([tree.Expression] * 3 + [tree.Number] * 3 + [tree.Name, tree.Statement])
    if not nodes[kind]:
        return text
    at, other = rng.choice(nodes[kind]), rng.choice(nodes[kind]).text
    old = f"({at.text})"
    if kind is tree.Statement:
        borrowed = rng.choice(_nodes(rng.choice(seeds()[0]))[kind]).text
        changed = rng.choice(["", other, f"{at.text}\n{borrowed}", rng.choice(BLOCKS) % at.text])
    elif kind is tree.Number:
        changed = rng.choice(rng.choice([NUMBERS[:9], NUMBERS]))
    elif kind is tree.Name:
        changed = rng.choice(DTYPE_NAMES) if at.text in DTYPE_NAMES else other
    else:
        spare = rng.choice([other, old, rng.choice(NUMBERS), rng.choice(ODD_VALUES)])
        changed = rng.choice(
            [
                spare,
                f"({old} {rng.choice(OPERATORS)} {spare})",
                f"({spare} {rng.choice(OPERATORS)} {old})",
                rng.choice(WRAPPERS) % old,
                _call(rng, rng.choice(list(functions())), old),
            ]
        )
    return text[: at.start] + changed + text[at.end :]


def _mutate_tokens(rng, text):
    tokens = TOKEN.findall(text)
    return "".join(fuzzing.mutate(rng, tokens, rng.choice([WORDS, tokens or WORDS])))


def _mutate_lines(rng, text):
    spares = rng.choice(seeds()[0]).splitlines(keepends=True)
    return "".join(fuzzing.mutate(rng, text.splitlines(keepends=True), spares))


def mutant(rng):
    """A spec's bytes, which differ from those of its seed."""
    text = seed = _seed(rng)
    mutators = [_mutate_tree, _mutate_tokens, _mutate_lines, fuzzing.mutate_text]
    while text == seed or rng.random() < 0.1:
        text = rng.choices(mutators, [24, 3, 1, 2])[0](rng, text)
    return fuzzing.mutate_bytes(rng, text.encode()) if rng.random() < 0.03 else text.encode()
