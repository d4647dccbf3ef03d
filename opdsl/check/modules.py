"""Files: their top-level definitions, their imports, and the library that all of them see."""

from __future__ import annotations

import functools
import math
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import cast

from opdsl.check import scans as scans  # which registers `scan`
from opdsl.check.builder import Builder
from opdsl.check.builtins import BUILTINS
from opdsl.check.domains import WORDS, declared_domain
from opdsl.check.evaluator import Evaluator, Returned, misplaced
from opdsl.check.functions import Function
from opdsl.check.scope import Binding, Scope
from opdsl.check.sources import check_bytes, read_source, source_of
from opdsl.check.values import Namespace, Value
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, Source, Span
from opdsl.support.limits import MOST_IMPORT_DEPTH, MOST_IMPORTS
from opdsl.support.resources import LIBRARY
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module, parse_statements


@dataclass(eq=False, repr=False)
class Module:
    source: Source
    scope: Scope
    statements: tree.Block = ()
    imports: Sequence[Imported] = ()

    @property
    def ops(self) -> list[tree.Op]:
        return [statement for statement in self.statements if isinstance(statement, tree.Op)]

    @property
    def exports(self) -> dict[str, Binding]:
        return {name: b for name, b in self.scope.bindings.items() if not name.startswith("_")}


@dataclass(eq=False, repr=False)
class Imported:
    statement: tree.Import
    path: str  # as written, from the importer's folder
    module: Module

    def path_from_spec(self, importer: str) -> str:
        return _joined(importer, self.path)


def _joined(importer: str, written: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), written))


def _scope_of(values: dict[str, Value]) -> Scope:
    scope = Scope()
    scope.bindings = {name: Binding(value) for name, value in values.items()}
    return scope


@functools.cache
def library() -> Scope:
    """What every spec sees: the built-ins and `std/*.op`, directly and as members of `std`."""
    names: dict[str, Value] = {**BY_SPELLING, **WORDS, "inf": math.inf, "nan": math.nan, **BUILTINS}
    shared = Scope(_scope_of(names))
    for path in sorted(LIBRARY.glob("*.op")):
        source = Source(f"std/{path.name}", path.read_text(encoding="utf-8"), in_library=True)
        _define_lazily(module := Module(source, shared))
        names |= {name: binding.value for name, binding in module.exports.items()}
    return _scope_of({**names, "std": Namespace("std", names)})


def _define_lazily(module: Module) -> None:
    """In the library, and only there, a name at the start of a line starts a statement."""
    source = module.source
    heads = list(re.finditer(r"^(fn )?(\w+)", source.text, re.MULTILINE))
    ends = [*(head.start() for head in heads[1:]), len(source.text)]
    for head, end in zip(heads, ends, strict=True):
        whole = Span(source, head.start(), end)
        if head[1]:
            function = Function(head[2], module.scope, functools.partial(_parse_function, whole))
            name = tree.Name(Span(source, *head.span(2)), head[2])
            module.scope.declare(name, function, "function")
        else:
            _define(module, parse_statements(whole), Builder(whole))


def _parse_function(span: Span) -> tree.Function:
    (definition,) = parse_statements(span)
    return cast(tree.Function, definition)


def _define(module: Module, statements: tree.Block, builder: Builder) -> None:
    found: list[Diagnostic] = []
    others = []
    for statement in statements:
        if isinstance(statement, tree.Function):
            module.scope.declare(statement.name, _function(statement, module.scope), "function")
        elif not isinstance(statement, tree.Import | tree.Op):
            others.append(statement)
    _TopLevel(builder).run_past_mistakes(tuple(others), module.scope, found)
    if found:
        raise OpdslError(*found)


class _TopLevel(Evaluator):
    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        if not isinstance(statement, tree.Assign):
            with self.builder.at(statement.span):
                raise misplaced(statement)
        return super().execute(statement, scope)


def _function(definition: tree.Function, scope: Scope) -> Function:
    seen = Scope()
    for parameter in definition.parameters:
        seen.declare(parameter.name, None, "parameter")
        declared_domain(parameter)  # a mistake in it shows even if nothing calls this
    return Function(definition.name.text, scope, lambda: definition)


class Loader:
    """Reads a spec and, once each, the files that it imports."""

    def __init__(self, texts: Mapping[str, str] | None = None) -> None:
        self._texts = texts  # a manifest's imports, to be read in place of files
        self.imported: dict[str, str] = {}  # text, by path from the spec's folder
        self.sources: list[Source] = []
        self._modules: dict[str, Module | None] = {}  # by real path; None while it is being read
        self._builder = Builder(Span(Source("", ""), 0, 0))  # one budget for all the files

    @property
    def functions(self) -> list[Function]:
        """Those that the files define."""
        scopes = (module.scope for module in self._modules.values() if module)
        bindings = (binding for scope in scopes for binding in scope.bindings.values())
        return [cast(Function, b.value) for b in bindings if b.declared_as == "function"]

    def load(self, path: Path, source: Source, relative: str = "") -> Module:
        self._modules[real := os.path.realpath(path)] = None
        self.sources.append(source)
        statements = parse_module(source)
        outer = Scope(library())
        lines = (statement for statement in statements if isinstance(statement, tree.Import))
        imports = [self._import(line, path, relative, outer) for line in lines]
        module = self._modules[real] = Module(source, Scope(outer), statements, imports)
        _define(module, statements, self._builder)
        return module

    def _import(
        self, statement: tree.Import, importer: Path, relative: str, scope: Scope
    ) -> Imported:
        at = statement.path.span
        written = Evaluator(self._builder).text(statement.path, scope)
        with self._builder.at(at):
            if PureWindowsPath(written).anchor or not written.isprintable():
                raise Mistake("an import is a path from this file's folder", 'as in "common.op"')
            path = importer.parent / written
            relative = _joined(relative, written)
            if (real := os.path.realpath(path)) not in self._modules:
                self.load(path, self._read(path, relative, at), relative)
            if (module := self._modules[real]) is None:
                raise Mistake(f"this import is circular: {written} is already being read")
            self.imported[relative] = module.source.text  # links can give a file several names
            self._builder.budget.spend(len(module.scope.bindings))
            if statement.alias:
                members = {name: binding.value for name, binding in module.exports.items()}
                scope.declare(statement.alias, Namespace(statement.alias.text, members), "import")
            else:
                for name, binding in module.exports.items():
                    if (earlier := scope.bindings.setdefault(name, binding)) is not binding:
                        message = f"`{name}` is defined at {earlier.span} and at {binding.span}"
                        raise Mistake(message, f'keep them apart: `import "{written}" as name`')
        return Imported(statement, written, module)

    def _read(self, path: Path, relative: str, at: Span) -> Source:
        if len(self.sources) > MOST_IMPORTS:
            raise Mistake(f"a spec imports {MOST_IMPORTS} files at most")
        if sum(module is None for module in self._modules.values()) > MOST_IMPORT_DEPTH:
            raise Mistake(f"imports nest {MOST_IMPORT_DEPTH} deep at most")
        if self._texts is None:
            source = read_source(path, str(path), at)
        elif relative in self._texts:
            source = source_of(self._texts[relative], relative, at)
        else:
            raise Mistake(f"the text of {relative} was not kept")
        total = sum(len(each.text.encode()) for each in (*self.sources, source))
        check_bytes(total, source.name, at)
        return source
