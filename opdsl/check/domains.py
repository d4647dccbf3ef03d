"""The values that a param, or a function's parameter, may take."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opdsl.check.builder import literal_for
from opdsl.check.values import Value, expected, is_integer, is_number, same
from opdsl.errors import error, suggestion
from opdsl.ir.program import Setting, spell
from opdsl.numerics.dtypes import BY_SPELLING, DTYPES, F64, DType
from opdsl.records import record
from opdsl.syntax import tree

WORDS: dict[str, Setting] = {"true": True, "false": False, "none": None}


@record
class Domain:
    description: str
    options: tuple[Setting, ...] = ()
    kind: type | None = None  # where the options are too many to list

    @staticmethod
    def among(options: Sequence[Setting]) -> Domain:
        return Domain(" | ".join(map(spell, options)), tuple(options))

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The options that are bare words, which mean something only where this domain is due."""
        return tuple(option for option in self.options if isinstance(option, str))

    def admit(self, value: Value) -> Setting:
        for option in self.options:
            if same(option, value):
                return option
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


def declared_domain(options: Sequence[tree.Expression]) -> Domain | None:
    match options:
        case []:
            return None
        case [tree.Name(text=kind)] if kind in KINDS:
            return KINDS[kind]
    return Domain.among(option_values(options))


def domain_of(default: Value) -> Domain:
    kind = "dtype" if isinstance(default, DType) else type(default).__name__
    if kind not in KINDS:
        raise expected(
            "a bool, a number, a string or a dtype", default, "list the choices: `a | b`"
        )
    return KINDS[kind]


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
