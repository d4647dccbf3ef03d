"""Python's values, as a caller gives them for settings."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from opdsl.api.calling import arrays
from opdsl.check.domains import Domain
from opdsl.check.inference import Given, InferringSpec
from opdsl.check.settings import Declared
from opdsl.ir.program import Setting, spell, spell_given
from opdsl.support.errors import Mistake, OpdslError, error

_REPEATS = (2, 3)  # one for each axis of an image or a volume
_MOST_CHOICES = 256


def setting_from(value: object, setting: Declared) -> Setting:
    try:
        return setting.read(_spelled(value, setting.values))
    except Mistake as mistake:
        message = f"`{setting.name.text}`: {mistake.message}"
        raise error(message, setting.name.span, mistake.hint) from None


def _spelled(value: Any, domain: Domain) -> str:
    """As after `-D`."""
    if domain.item and _is_sequence(value):
        return spell([_spelled(item, domain.item) for item in value])
    text = spell_given(arrays.only_element(value))
    return text if domain.kind is str or text in domain.labels else text.removeprefix("torch.")


def is_lone(value: object) -> bool:
    return not (_is_sequence(value) or isinstance(value, str))


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or bool(getattr(value, "ndim", 0))


class ListLengths:
    """A lone number for a list is a list of one, as `dim=1` is, or repeats, as `stride=2` does."""

    def __init__(self, spec: InferringSpec) -> None:
        self._spec = spec
        self._lengths: dict[str, list[int]] = {}

    def choices(self, given: Given, arguments: Mapping[str, object]) -> Iterator[Given]:
        """The likeliest comes first."""
        lone = {
            name: value
            for name, value in given.items()
            if isinstance(value, tuple) and is_lone(arguments[name])
        }
        lengths = itertools.product(*map(self._possible_lengths, lone))
        for each in itertools.islice(lengths, _MOST_CHOICES):
            yield {**given, **{name: lone[name] * n for name, n in zip(lone, each, strict=True)}}

    def _possible_lengths(self, name: str) -> list[int]:
        if name not in self._lengths:
            default: Setting = None
            with contextlib.suppress(OpdslError):
                default = self._spec.default_of(name, {}, {})
            items = default if isinstance(default, tuple) else ()
            usual = [len(items)] if items else []
            # A list of axes never repeats a value, and nearly any length suits it.
            is_per_axis = name in self._spec.settings.names("dim") or len(set(items)) == 1
            lengths = [*usual, 1] if is_per_axis else [1, *usual]
            self._lengths[name] = list(dict.fromkeys([*lengths, *_REPEATS]))
        return self._lengths[name]
