"""Reads the `proto.yaml` of a cann-bench task. Its schema rules, and its lists add to that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from opdsl.interchange import spellings
from opdsl.interchange.descriptions import OpDesc, identifier, listed
from opdsl.interchange.schema_syntax import Argument, Schema, parse_schema
from opdsl.interchange.schemas import TENSOR, Detail, Details, described
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.project.registered_names import snake_case
from opdsl.support.errors import Mistake, OpdslError, error, reporting_os_errors, suggestion
from opdsl.support.limits import MOST_JSON_BYTES

_Entries = dict[str, dict[str, Any]]
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_MOST_VALUES = 100_000  # an alias in YAML can repeat a list any number of times
_LISTS = ("inputs", "attrs", "outputs")
_DOUBT = "the task lists each tensor's dtypes by themselves. Check how the cases pair them."


def read_task(path: Path) -> OpDesc:
    try:
        return _Task(_operator_in(path)).described()
    except Mistake as mistake:
        raise error(f"{path}: {mistake.message}", hint=mistake.hint) from None


def _operator_in(path: Path) -> dict[str, Any]:
    with reporting_os_errors(f"read {path}"), path.open("rb") as file:
        data = file.read(MOST_JSON_BYTES + 1)
    if len(data) > MOST_JSON_BYTES:
        raise Mistake(f"a YAML file has {MOST_JSON_BYTES >> 20} MiB at most")
    try:  # every scalar stays text, or a tensor named `on` would become true
        document = yaml.load(data, yaml.BaseLoader)
        if next(itertools.islice(_values(document), _MOST_VALUES, None), None) is not None:
            raise Mistake(f"a YAML file has {_MOST_VALUES:,} values at most")
    except yaml.MarkedYAMLError as failure:
        line = f":{failure.problem_mark.line + 1}" if failure.problem_mark else ""
        raise error(f"{path}{line}: this is not YAML: {failure.problem}") from None
    except yaml.reader.ReaderError as failure:
        if failure.encoding != "unicode":
            raise Mistake("this is not UTF-8 text", "save it as UTF-8") from None
        odd = f"the control character U+{failure.character:04X}"
        raise Mistake(f"YAML does not allow {odd}, at position {failure.position + 1}") from None
    except (ValueError, OverflowError):
        raise Mistake("an escape `\\U...` in a string names no character") from None
    except RecursionError:
        raise Mistake("its lists nest too deep") from None
    operator = document.get("operator") if isinstance(document, dict) else None
    if not isinstance(operator, dict):
        raise Mistake("there is no `operator:` at its top", "import a task's proto.yaml")
    return operator


def _values(node: object) -> Iterator[object]:
    yield node
    for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _values(each)


class _Task:
    def __init__(self, operator: dict[str, Any]) -> None:
        self._operator = operator
        self._warnings: list[str] = []
        self._inputs, self._attrs, self._outputs = map(self._entries, _LISTS)

    def described(self) -> OpDesc:
        schema, operator = self._schema(), self._operator
        details = Details(*map(self._details, (self._attrs | self._inputs, self._outputs)))
        op = described(schema, details)
        typed = {*self._inputs, *self._outputs}
        untyped = [t.name for t in op.tensors if t.name not in typed and not t.is_scalar]
        self._warnings += [f"the task gives `{name}` no dtype; choose one" for name in untyped]
        is_open = len({t.columns for t in op.tensors if len(set(t.columns)) > 1}) > 1
        return replace(
            op,
            origin=f"the benchmark task {_text(operator, 'name') or op.name}",
            warnings=(*self._warnings, *op.warnings),
            doubt_of_dtypes=_DOUBT * is_open,
            summary=_text(operator, "description"),
            shapes=_text(operator, "shape_support"),
            formula=f"{_text(operator, 'formula')}\n{_text(operator, 'note')}",
        )

    def _entries(self, key: str) -> _Entries:
        entries = {}
        for entry in [] if self._operator.get(key) in _NULLS else listed(self._operator.get(key)):
            if not (isinstance(entry, dict) and (name := _text(entry, "name"))):
                raise Mistake(f"an entry of `{key}` has no `name`")
            if name in entries:
                self._warnings.append(f"`{name}` is declared twice; the last counts")
            entries[identifier(name, f"a name in `{key}`")] = entry
        return entries

    def _schema(self) -> Schema:
        arguments = {name: _tensor(name, entry) for name, entry in self._inputs.items()}
        arguments |= {n: _attr(n, e) for n, e in self._attrs.items() if n not in arguments}
        results = [_tensor(name, entry) for name, entry in self._outputs.items()]
        if not (schema := self._written_schema()):
            if not (name := _text(self._operator, "name")):
                raise Mistake("the operator has no `name`")
            return Schema(snake_case(name), tuple(arguments.values()), tuple(results))
        for name in sorted(arguments.keys() - {each.name for each in schema.arguments}):
            self._warnings.append(f"left out `{name}`, which the schema does not have")
        merged = [_merged(each, arguments.get(each.name)) for each in schema.arguments]
        if len(results) == len(schema.results):  # a schema need not name them
            pairs = zip(schema.results, results, strict=True)
            by_name = {each.name: each for each in results}
            results = [_merged(own, by_name.get(own.name, other)) for own, other in pairs]
        elif schema.results:
            self._warnings.append("`outputs` and the schema differ in number; the schema counts")
        is_kept = len(results) == len(schema.results) or not schema.results
        return Schema(schema.name, tuple(merged), tuple(results) if is_kept else schema.results)

    def _written_schema(self) -> Schema | None:
        if not (text := _text(self._operator, "schema")):
            return None
        try:
            schema = parse_schema(text)
            described(schema, Details())
        except (OpdslError, Mistake) as failure:
            cause = failure if isinstance(failure, Mistake) else failure.diagnostics[0]
            self._warnings.append(f"went by the lists, and not by the schema: {cause.message}")
            return None
        return schema

    def _details(self, entries: _Entries) -> dict[str, Detail]:
        return {
            name: Detail(self._dtypes(name, entry), _note(entry)) for name, entry in entries.items()
        }

    def _dtypes(self, name: str, entry: dict[str, Any]) -> tuple[str, ...]:
        words = [w.strip() for each in listed(entry.get("dtype")) for w in str(each).split(",")]
        dtypes: list[str] = []
        for word in filter(None, words):
            if not (found := spellings.tensor_types(word.removeprefix("torch."), "ND")[0]):
                hint = suggestion(word, BY_SPELLING)
                raise Mistake(f"`{name}` has the unknown dtype {word!r:.200}", hint)
            dtypes += found
        for lacking in sorted(set(dtypes) - set(BY_SPELLING)):
            self._warnings.append(f"left out {lacking} for `{name}`: opdsl has no such dtype")
        if not dtypes and name not in self._attrs:
            self._warnings.append(f"the task gives `{name}` no dtype; choose one")
        return tuple(dtype for dtype in dtypes if dtype in BY_SPELLING)


def _text(entry: dict[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := entry.get(key), str) else ""


def _is_true(entry: dict[str, Any], key: str) -> bool:
    return _text(entry, key).lower() in ("true", "yes", "on")


def _note(entry: dict[str, Any]) -> str:
    shape = entry.get("shape", "")
    shape = f"[{', '.join(map(str, shape))}]" if isinstance(shape, list) else str(shape)
    return "  ".join(filter(None, [shape, _text(entry, "description")]))


def _tensor(name: str, entry: dict[str, Any]) -> Argument:
    depth, is_optional = int(_is_true(entry, "is_list")), _is_true(entry, "optional")
    return Argument(TENSOR, name, depth, is_optional=is_optional)


def _attr(name: str, entry: dict[str, Any]) -> Argument:
    kind = spellings.attr_kind(written := _text(entry, "type")) or written
    item, default = kind.replace("list_", ""), entry.get("default")
    is_null = default in _NULLS and (default != "" or item != "string")
    return Argument(
        TENSOR if item == "tensor" else item,
        name,
        kind.count("list_"),
        is_optional=is_null,
        default=None if is_null else default,
    )


def _merged(own: Argument, other: Argument | None) -> Argument:
    """The lists may have a default that the schema lacks, and know that a tensor is optional."""
    if not other:
        return own
    default = other.default if own.default is None and not own.is_optional else own.default
    is_optional = own.is_optional or other.is_optional
    return replace(own, name=other.name, default=default, is_optional=is_optional)
