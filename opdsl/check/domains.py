"""The values that a setting, or a function's parameter, may take."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

from opdsl.check.values import Value, expected, is_integer, is_number, leaves, literal_for, same
from opdsl.ir.outlines import depth_of
from opdsl.ir.program import Setting, spell
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import BY_SPELLING, DTYPES, F64, I64, DType
from opdsl.support.errors import error, suggestion
from opdsl.syntax import tree

WORDS: dict[str, Setting] = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Domain:
    description: str
    options: tuple[Setting, ...] = ()
    kind: type | None = None  # where the options are too many to list
    item: Domain | None = None  # of a list
    is_optional: bool = False  # whether `none` is taken too

    @staticmethod
    def among(options: Sequence[Setting]) -> Domain:
        return Domain(" | ".join(map(spell, options)), tuple(options))

    def in_lists(self, depth: int) -> Domain:
        if not depth:
            return self
        return Domain("a list" + " of lists" * (depth - 1), item=self.in_lists(depth - 1))

    @property
    def depth(self) -> int:
        return self.item.depth + 1 if self.item else 0

    @property
    def takes_none(self) -> bool:
        return self.is_optional or None in self.options

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The options that are bare words, which mean something only where this domain is due."""
        return tuple(option for option in self.options if isinstance(option, str))

    def admit(self, value: Value) -> Setting:
        for option in self.options:
            if same(option, value):
                return option
        if value is None and self.is_optional:
            return None
        if self.item and isinstance(value, tuple):
            return tuple(map(self.item.admit, value))
        if self.kind is Size and is_integer(value) and 0 <= value <= I64.max:
            return value
        if self.kind is Real and isinstance(value, int | float):
            return value
        if self.kind is int and is_integer(value):
            return value
        if self.kind is float and is_number(value):
            return float(literal_for(value, F64))
        if self.kind is str and isinstance(value, str):
            return value
        hint = suggestion(value, map(spell, self.options)) if isinstance(value, str) else None
        raise expected(self.description, value, hint)


KINDS = {
    "bool": Domain("true or false", (False, True)),
    "int": Domain("a whole number", kind=int),
    "float": Domain("a number", kind=float),
    "str": Domain("a string", kind=str),
    "dtype": Domain("a dtype", DTYPES),
}
SIZES = Domain("a size, from 0 to 2^63 - 1", kind=Size)
NUMBERS = Domain("a number, true or false", kind=Real)  # an attr's range is checked with the params


def declared_domain(written: tree.Setting) -> Domain | None:
    """A kind, such as `int` or `[int]`, also takes `none` if that is the default."""
    if not written.options:
        return None
    item, depth = unlisted(written.options[0])
    word = item.text if isinstance(item, tree.Name) and len(written.options) == 1 else None
    if depth and word not in KINDS.keys() - {"str"}:
        raise error("a list holds `int`, `float`, `bool` or `dtype`", item.span)
    if word not in KINDS:
        return Domain.among(option_values(written.options))
    return or_none(KINDS[word].in_lists(depth), written.default)


def unlisted(option: tree.Expression) -> tuple[tree.Expression, int]:
    """`f32` and 2, for `[[f32]]`."""
    depth = 0
    while isinstance(option, tree.List):
        option, depth = option.items[0], depth + 1
    return option, depth


def or_none(domain: Domain, default: tree.Expression | None) -> Domain:
    is_none = isinstance(default, tree.Name) and default.text == "none"
    return replace(domain, is_optional=True) if is_none else domain


def domain_of(default: Value) -> Domain:
    kinds = {"dtype" if isinstance(x, DType) else type(x).__name__ for x in leaves(default)}
    kind, *others = {"float"} if kinds == {"int", "float"} else kinds or {"int"}
    depth = depth_of(default)
    if others or kind not in KINDS or (depth and kind == "str"):
        hint = "write its kind, as in `[int]`" if depth else "list the choices: `a | b`"
        raise expected("a bool, a number, a string or a dtype", default, hint)
    return KINDS[kind].in_lists(depth)


def option_values(options: Sequence[tree.Expression]) -> list[Setting]:
    """Bare words are dtypes if they all spell one, so that `half | full` is a pair of labels."""
    words = [option.text for option in options if isinstance(option, tree.Name)]
    are_dtypes = all(word in BY_SPELLING or word in WORDS for word in words)
    meanings = {**WORDS, **BY_SPELLING} if are_dtypes else WORDS
    if not are_dtypes and any(dtype.name in words for dtype in DTYPES if dtype.name != "bool"):
        odd = next(
            o for o in options if isinstance(o, tree.Name) and o.text not in meanings | BY_SPELLING
        )
        hint = suggestion(odd.text, BY_SPELLING) or "beside dtypes, quote a label or use `none`"
        raise error(f"`{odd.text}` is not a dtype", odd.span, hint)

    def value(option: tree.Expression) -> Setting:
        match option:
            case tree.Name(text=word):
                return meanings.get(word, word)
            case tree.Number(value=number):
                return number
            case tree.String(parts=parts) if all(isinstance(part, str) for part in parts):
                return "".join(map(str, parts))
        raise error("a choice cannot have a `{hole}`", option.span)

    choices = [value(option) for option in options]
    by_spelling: dict[str, Setting] = {}
    for option, choice in zip(options, choices, strict=True):
        if not same(by_spelling.setdefault(spell(choice), choice), choice):
            hint = "-D and the manifest could not tell them apart"
            raise error(f"two choices are spelled `{spell(choice)}`", option.span, hint)
    return choices
