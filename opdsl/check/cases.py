"""Expands an op's `cases` blocks into named settings."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from opdsl.check import paths
from opdsl.check.budget import Budget, gathering
from opdsl.check.builder import Builder
from opdsl.check.evaluator import Evaluator
from opdsl.check.scope import Binding, OutOfReach, Scope
from opdsl.check.settings import Settings
from opdsl.check.values import Value, is_integer, show
from opdsl.ir.outlines import depth_of
from opdsl.ir.program import Setting
from opdsl.ir.sizes import Size
from opdsl.support.cache import remembered
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, error, suggestion_or_list
from opdsl.support.limits import MOST_CASES, MOST_SETTINGS
from opdsl.syntax import tree

_Row: TypeAlias = tuple[dict[str, Setting], dict[str, Value]]  # settings and labels
_NO_EARLIER_COLUMN = OutOfReach("a cell sees only the columns before it")
_NO_INDEX_YET = OutOfReach("only the template sees it, since skipped cases are not counted")


@dataclass(frozen=True)
class DeclaredCase:
    name: str
    block: tree.Cases
    index: int
    given: Mapping[str, Setting]
    labels: Mapping[str, Value]  # the columns that are not settings

    def settings_beside_labels(self) -> set[str]:
        """What a name stands for unseen: the row of each label in it, or all if it has no hole."""
        if not (holes := _names_in(self.block.template)):
            return set(self.given)
        named = holes & set(self.labels)
        tables = [{column.text for column in table.columns} for table in self.block.tables]
        return {column for columns in tables if columns & named for column in columns}


class _Naming(Evaluator):
    """In a case's name a list setting is `8x64`, which needs no quotes in a shell or a glob."""

    def __init__(self, builder: Builder, settings: Settings) -> None:
        super().__init__(builder)
        self._lists = {name for name, each in settings.declared.items() if each.values.item}

    def _hole(self, hole: tree.Hole, scope: Scope) -> str | Size:
        if self._lists and self._lists & _names_in(hole.value):
            value = self.evaluate(hole.value, scope)
            if isinstance(value, tuple):
                return _compact(value)
        return super()._hole(hole, scope)


def _compact(value: Value) -> str:
    if not isinstance(value, tuple):
        return show(value)
    return ("_" if depth_of(value) > 1 else "x").join(map(_compact, value)) or "scalar"


class Cases:
    def __init__(self, op: tree.Op, settings: Settings, spec_digest: str) -> None:
        self._settings = settings
        self._evaluator = _Naming(Builder(op.name.span), settings)
        self.declared: list[DeclaredCase] = []
        self._names: set[str] = set()
        self._unset = dict.fromkeys(settings.declared, Binding(_NO_EARLIER_COLUMN))
        self.declared = remembered(lambda: self._expand_all(op), spec_digest)

    def _expand_all(self, op: tree.Op) -> list[DeclaredCase]:
        blocks = [block for block in op.body if isinstance(block, tree.Cases)]
        count = 0
        for block in blocks:
            count += math.prod(len(table.rows) for table in block.tables)
            if count > MOST_CASES:
                message = f"a spec has {MOST_CASES:,} cases at most, counting skipped ones"
                raise error(message, block.template.span)
        found: list[Diagnostic] = []
        for block in blocks:
            with gathering(found):
                self._expand(block)
        if found:
            raise OpdslError(*dict.fromkeys(found))
        return self.declared

    def name_of(self, case: DeclaredCase, values: Mapping[str, Setting]) -> str:
        self._evaluator.builder.budget = Budget()
        scope = self._scope(values, {"index": case.index, **case.labels})
        return self._evaluator.text(case.block.template, scope)

    def _scope(self, values: Mapping[str, Setting], labels: Mapping[str, Value]) -> Scope:
        scope = self._settings.scope_of(values)
        others = {name: Binding(value) for name, value in labels.items()} | self._unset
        if not scope.find("index"):
            others.setdefault("index", Binding(_NO_INDEX_YET))
        scope.bindings = others | scope.bindings
        return scope

    def _expand(self, block: tree.Cases) -> None:
        self._check_columns(block)
        at = block.template.span
        index = self.declared[-1].index + 1 if self.declared else 1
        if block.first_index:
            if not is_integer(block.first_index.value):
                raise error("an index is a whole number", block.first_index.span)
            index = block.first_index.value
        earlier_count = len(self.declared)
        for given, labels in self._product(block.tables):
            values = self._settings.resolve(given)
            scope = self._scope(values, labels)
            if any(self._evaluator.decide(skip, scope) for skip in block.skips):
                continue
            case = DeclaredCase("", block, index, given, labels)
            name = self.name_of(case, values)
            with self._evaluator.builder.at(at):
                paths.check_name(name, "a case's name")
                if paths.folded(name) == paths.MANIFEST:
                    raise Mistake(f"a case's folder cannot be named {name}, as a manifest is")
            if paths.folded(name) in self._names:
                raise error(
                    f"two cases are named {name}", at, "name what differs, or add `{index}`"
                )
            self._names.add(paths.folded(name))
            self.declared.append(dataclasses.replace(case, name=name))
            index += 1
        if len(self.declared) == earlier_count:
            raise error("every one of these cases is skipped", at)

    def _check_columns(self, block: tree.Cases) -> None:
        used = _names_in((block.template, block.skips, tuple(table.rows for table in block.tables)))
        seen = Scope()
        for column in (column for table in block.tables for column in table.columns):
            seen.declare(column, None, "column")
            if len(seen.bindings) > MOST_SETTINGS:
                raise error(f"a `cases` block has {MOST_SETTINGS} columns at most", column.span)
            if column.text not in self._settings.declared and column.text not in used:
                raise error(
                    f"`{column.text}` is no dim, param or attr, and nothing here uses it",
                    column.span,
                    suggestion_or_list(column.text, self._settings.declared),
                )

    def _product(self, tables: tuple[tree.Table, ...]) -> Iterator[_Row]:
        """The first table changes slowest."""
        unread: list[Iterator[_Row]] = [iter([({}, {})])]  # what is left of each table so far
        while unread:
            if (row := next(unread[-1], None)) is None:
                unread.pop()
            elif len(unread) <= len(tables):
                unread.append(self._rows(tables[len(unread) - 1], *row))
            else:
                yield row
                self._evaluator.builder.budget = Budget()

    def _rows(
        self, table: tree.Table, given: dict[str, Setting], labels: dict[str, Value]
    ) -> Iterator[_Row]:
        """The earlier columns, which a cell sees, with each row of `table`."""
        earlier = self._scope(given, labels)
        for row in table.rows:
            row_given, row_labels, scope = dict(given), dict(labels), Scope(earlier.parent)
            scope.bindings = dict(earlier.bindings)
            for column, cell in zip(table.columns, row.items, strict=True):
                setting = self._settings.declared.get(column.text)
                due = setting.domain if setting else None
                value = self._evaluator.evaluate(cell, scope, due)
                if setting:
                    with self._evaluator.builder.at(cell.span):
                        value = row_given[column.text] = setting.admit(value)
                    scope.bindings[column.text] = setting.binding(value)
                else:
                    row_labels[column.text] = value
                    scope.bindings[column.text] = Binding(value)
            yield row_given, row_labels


def _names_in(part: object) -> set[str]:
    nodes = (node for level in tree.levels(part) for node in level)
    return {node.text for node in nodes if isinstance(node, tree.Name)}
