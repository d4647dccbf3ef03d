"""Reads an operator prototype in msopgen's JSON. What msopgen forgives draws a warning here."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from opdsl.interchange import spellings
from opdsl.interchange.descriptions import (
    AttrDesc,
    Column,
    OpDesc,
    TensorDesc,
    attr_value,
    check_member_count,
    identifier,
    listed,
)
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.project.registered_names import snake_case
from opdsl.support.errors import Mistake, error, suggestion, suggestion_or_list
from opdsl.support.json_files import read_json
from opdsl.support.limits import (
    MOST_SIGNATURES,
)

_Member = TypeVar("_Member", TensorDesc, AttrDesc)
_MEMBERS = {"input_desc": "an input", "output_desc": "an output", "attr": "an attr"}
_PRESENCES = ("required", "optional", "dynamic")


def read_prototype(path: Path, chosen: str | None) -> OpDesc:
    reader = _Reader()
    document = read_json(path, reader.warnings)
    try:
        return reader.operator(_choose(document, chosen))
    except Mistake as mistake:
        raise error(f"{path}: {mistake.message}", hint=mistake.hint) from None


def _choose(document: object, chosen: str | None) -> dict[str, Any]:
    entries = [e for e in listed(document) if isinstance(e, dict) and isinstance(e.get("op"), str)]
    if any("case_name" in entry for entry in entries):
        raise Mistake(
            "this holds msopst cases, not a prototype", "import the file that msopgen reads"
        )
    by_name = {entry["op"].strip(): entry for entry in entries}  # the last wins
    by_name = {n: entry for n, entry in by_name.items() if _is_op_name(n)} or by_name
    if not by_name:
        raise Mistake('no operator here has an "op"', 'a prototype is [{"op": "Name", ...}]')
    if chosen is None and len(by_name) > 1:
        raise Mistake(f"there are several operators: {', '.join(by_name)}", "choose one with --op")
    if chosen is not None and chosen not in by_name:
        raise Mistake(f"there is no operator `{chosen}`", suggestion_or_list(chosen, by_name))
    return by_name[chosen or next(iter(by_name))]


def _is_op_name(text: str) -> bool:
    """As msopgen has it, less what could choose a path."""
    return bool(re.fullmatch(r"[A-Za-z0-9_.:()=-]+", text)) and ".." not in text


class _Reader:
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def operator(self, entry: dict[str, Any]) -> OpDesc:
        written = entry["op"].strip()
        name = self._respelt(written) if _is_op_name(written) else written
        check_member_count(sum(len(listed(entry.get(key))) for key in _MEMBERS))
        inputs, outputs = (
            self._unique([self._tensor(*each, key) for each in self._members(entry, key)])
            for key in ("input_desc", "output_desc")
        )
        attrs = self._unique([self._attr(*each) for each in self._members(entry, "attr")])
        if not (inputs and outputs):  # msopgen does not compare the lists' lengths then
            inputs, outputs = self._evened(inputs), self._evened(outputs)
        names = {tensor.name for tensor in inputs}
        outputs = [
            replace(output, updates=output.name if output.name in names else None)
            for output in outputs or [self._implied_output(inputs)]
        ]
        tensors = self._signatures(inputs + outputs)
        for key in entry:
            if key not in _MEMBERS and (meant := _meant_key(key)):
                self.warnings.append(f'ignored "{key}", as msopgen does; the key is "{meant}"')
        snake = snake_case(identifier(name, "the name of an operator"))
        own = snake.removesuffix("_custom") or snake  # which `emit` and `export` put back
        warnings = tuple(dict.fromkeys(self.warnings))
        return OpDesc(own, f"the prototype of {name}", tensors, tuple(attrs), warnings)

    def _respelt(self, text: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", text)
        if name != text:
            self.warnings.append(f"{text!r:.200} is no C identifier, and becomes `{name:.200}`")
        return name

    def _members(self, entry: dict[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
        """Those that have a name and a type."""
        members = []
        for item in listed(entry.get(key)):
            if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
                self.warnings.append(f'left out an entry of "{key}" that has no "name"')
                continue
            role = "an attr" if key == "attr" else "a tensor"
            name = identifier(item["name"].strip(), f"the name of {role}")
            if isinstance(item.get("type"), str | list):
                members.append((name, item))
            else:
                self.warnings.append(f'left out `{name}`, {_MEMBERS[key]} that has no "type"')
        return members

    def _unique(self, members: Sequence[_Member | None]) -> list[_Member]:
        by_name: dict[str, _Member] = {}
        for member in filter(None, members):
            if member.name in by_name:
                self.warnings.append(f"`{member.name}` is declared twice; the last counts")
            by_name[member.name] = member
        return list(by_name.values())

    def _evened(self, tensors: list[TensorDesc]) -> list[TensorDesc]:
        count = max((len(tensor.columns) for tensor in tensors), default=0)
        evened = []
        for tensor in tensors:
            if 1 < len(columns := tensor.columns) < count:
                self.warnings.append(f"`{tensor.name}` has too few types; its last is repeated")
            evened.append(replace(tensor, columns=columns + columns[-1:] * (count - len(columns))))
        return evened

    def _implied_output(self, inputs: list[TensorDesc]) -> TensorDesc:
        """An operator with no output works in place, and does not say on which input."""
        if not inputs:
            self.warnings.append("the operator has no tensors, so the draft makes up an output")
            return TensorDesc("y", True, (Column("f32"),))
        # CANN ends the name of such an input with `Ref`.
        updated = min(
            inputs,
            key=lambda t: (t.is_optional, not t.name.endswith(("Ref", "_ref"))),
        )
        self.warnings.append(
            f'the operator has no "output_desc", so the draft updates `{updated.name}` in place; '
            "declare an output with `updates` for each input that it changes"
        )
        return replace(updated, is_output=True, is_optional=False)

    def _signatures(self, tensors: list[TensorDesc]) -> tuple[TensorDesc, ...]:
        """The tensors with the columns that opdsl has every dtype of, each once."""
        signatures = _parallel([(f"`{t.name}`", t.columns) for t in tensors], "types")
        kept = [row for row in signatures if all(column.dtype in BY_SPELLING for column in row)]
        lacking = sorted({c.dtype for row in signatures for c in row} - set(BY_SPELLING))
        if not kept:
            stand_ins = spellings.STAND_INS
            kept = [
                tuple(replace(c, dtype=stand_ins.get(c.dtype, c.dtype)) for c in row)
                for row in signatures
            ]
            for dtype in lacking:
                parts = "; give such a tensor a last axis of 2" * dtype.startswith("complex")
                self.warnings.append(
                    f"opdsl has no {dtype}, so {stand_ins[dtype]} stands in{parts}"
                )
        elif lacking:
            dropped = f"left out {len(signatures) - len(kept)} of {len(signatures)} signatures"
            self.warnings.append(f"{dropped}: opdsl has no {', '.join(lacking)}")
        by_tensor = zip(tensors, zip(*dict.fromkeys(kept), strict=True), strict=True)
        return tuple(replace(tensor, columns=columns) for tensor, columns in by_tensor)

    def _tensor(self, name: str, entry: dict[str, Any], key: str) -> TensorDesc:
        if not (types := list(filter(None, _words(entry["type"])))):
            raise Mistake(f'`{name}` has no "type"')
        formats = _words(entry.get("format")) or ["ND"]
        columns = []
        pairs = _parallel([('"type"', types), ('"format"', formats)], f"columns of `{name}`")
        for written, layout in pairs:
            dtypes, layout = spellings.tensor_types(written, layout)
            if not dtypes:
                hint = suggestion(written, BY_SPELLING)
                raise Mistake(f"`{name}` has the unknown type {written!r}", hint)
            # The draft must leave TODO undefined.
            layout = "TODO_" if layout == "TODO" else self._respelt(layout or "ND")
            columns += [Column(dtype, identifier(layout, "a format")) for dtype in dtypes]
            if len(columns) > MOST_SIGNATURES:
                raise Mistake(f"`{name}` has more than {MOST_SIGNATURES:,} types and formats")
        presence = str(entry.get("param_type") or "required").strip().lower()
        if presence not in _PRESENCES:
            unknown = f'`{name}` has the unknown "param_type" {presence!r:.200}'
            hint = suggestion_or_list(presence, _PRESENCES)
            self.warnings.append(f"{unknown}, and counts as required; {hint}")
        is_optional, is_list = presence == "optional", presence == "dynamic"
        return TensorDesc(name, key == "output_desc", tuple(columns), is_optional, is_list)

    def _attr(self, name: str, entry: dict[str, Any]) -> AttrDesc | None:
        written, default = str(entry["type"]), entry.get("default_value")
        if not (kind := spellings.attr_kind(written)) or kind.endswith("tensor"):
            known = "int, float, bool, string, type, or one of them after `list_`"
            self.warnings.append(f"left out the attr `{name}`: {written!r:.200} is none of {known}")
            return None
        if default is None or (default == "" and kind != "string"):
            return AttrDesc(name, kind, None)
        try:
            return AttrDesc(name, kind, attr_value(default, kind))
        except (ValueError, OverflowError, Mistake) as failure:
            cause = f" ({failure.message})" if isinstance(failure, Mistake) else ""
            shown = f"{json.dumps(default):.200}{cause}"
            self.warnings.append(f"left out the default of `{name}`, which is no {kind}: {shown}")
            return AttrDesc(name, kind, None)


def _meant_key(key: str) -> str | None:
    stem = re.sub(r"(_?desc)?s?$", "", key.lower())
    return next((each for each in _MEMBERS if each.removesuffix("_desc") == stem), None)


def _parallel(lists: Sequence[tuple[str, Sequence[Any]]], what: str) -> list[tuple[Any, ...]]:
    """Position by position. A single entry goes with every position."""
    count = max(len(each) for _, each in lists)
    if any(len(each) not in (1, count) for _, each in lists):
        counts = ", ".join(f"{name} has {len(each)}" for name, each in lists)
        raise Mistake(f"the {what} are parallel lists, but {counts}")
    return list(zip(*([*each] * (count // len(each)) for _, each in lists), strict=True))


def _words(given: object) -> list[str]:
    """Of a list, or of a string with commas. An entry with none is an empty word."""
    words = []
    for item in listed(given):
        parts = item.split(",") if isinstance(item, str) else []
        words += [part.strip() for part in parts if part.strip()] or [""]
    return words
