"""Files: their top-level definitions, their imports, and the library that all of them see."""

from __future__ import annotations

import functools
import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import cast

from opdsl.check.builder import Builder
from opdsl.check.builtins import BUILTINS
from opdsl.check.domains import WORDS, declared_domain
from opdsl.check.evaluator import Evaluator, misplaced
from opdsl.check.scope import Binding, Scope
from opdsl.check.values import Function, Namespace, Value
from opdsl.errors import Mistake, Source, Span, error
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.resources import LIBRARY
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module, parse_statements


@dataclass(eq=False, repr=False)
class Module:
    source: Source
    scope: Scope
    ops: list[tree.Op] = field(default_factory=list)

    @property
    def exports(self) -> dict[str, Binding]:
        return {name: b for name, b in self.scope.bindings.items() if not name.startswith("_")}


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
        module = Module(source, shared)
        _define_lazily(module)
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
            _define(module, parse_statements(whole))


def _parse_function(span: Span) -> tree.Function:
    (definition,) = parse_statements(span)
    return cast(tree.Function, definition)


def _define(module: Module, statements: tree.Block) -> None:
    for statement in statements:
        if isinstance(statement, tree.Function):
            module.scope.declare(statement.name, _function(statement, module.scope), "function")
    for statement in statements:
        evaluator = Evaluator(Builder(statement.span))
        with evaluator.builder.at(statement.span):
            if isinstance(statement, tree.Op):
                module.ops.append(statement)
            elif isinstance(statement, tree.Assign):
                evaluator.execute(statement, module.scope)
            elif not isinstance(statement, tree.Function | tree.Import):
                raise misplaced(statement)


def _function(definition: tree.Function, scope: Scope) -> Function:
    seen = Scope()
    for parameter in definition.parameters:
        seen.declare(parameter.name, None, "parameter")
        declared_domain(parameter.options)  # a mistake in it shows even if nothing calls this
    return Function(definition.name.text, scope, lambda: definition)


class Loader:
    """Reads a spec and, once each, the files that it imports."""

    def __init__(self, texts: Mapping[str, str] | None = None) -> None:
        self._texts = texts  # an earlier loader's `imported`, to be read in place of files
        self.imported: dict[str, str] = {}  # text, by path from the spec's folder
        self.sources: list[Source] = []
        self._modules: dict[Path, Module | None] = {}  # None while it is being read

    def load(self, path: Path, source: Source, relative: str = "") -> Module:
        self._modules[path.resolve()] = None
        self.sources.append(source)
        statements = parse_module(source)
        imports = Scope(library())
        for statement in statements:
            if isinstance(statement, tree.Import):
                self._import(statement, path, relative, imports)
        module = self._modules[path.resolve()] = Module(source, Scope(imports))
        _define(module, statements)
        return module

    def _import(self, statement: tree.Import, importer: Path, relative: str, scope: Scope) -> None:
        at = statement.path.span
        builder = Builder(at)
        written = Evaluator(builder).text(statement.path, scope)
        with builder.at(at):
            if PureWindowsPath(written).anchor or not written.isprintable():
                raise Mistake("an import is a path from this file's folder", 'as in "common.op"')
            path = importer.parent / written
            if path.resolve() not in self._modules:
                relative = posixpath.normpath(posixpath.join(posixpath.dirname(relative), written))
                if self._texts is None:
                    source = read_source(path, str(path), at)
                elif relative in self._texts:
                    source = Source(relative, self._texts[relative])
                else:
                    raise Mistake(f"the text of {relative} was not kept")
                self.imported[relative] = self.load(path, source, relative).source.text
            if (module := self._modules[path.resolve()]) is None:
                raise Mistake(f"this import is circular: {written} is already being read")
            if statement.alias:
                members = {name: binding.value for name, binding in module.exports.items()}
                scope.declare(statement.alias, Namespace(statement.alias.text, members), "import")
                return
            for name, binding in module.exports.items():
                if (earlier := scope.bindings.setdefault(name, binding)) is not binding:
                    message = f"`{name}` is defined at {earlier.span} and at {binding.span}"
                    raise Mistake(message, f'keep them apart: `import "{written}" as name`')


def read_source(path: Path, shown: str, at: Span | None = None) -> Source:
    try:
        return Source(shown, path.read_text(encoding="utf-8-sig"))
    except OSError as failure:
        raise error(f"cannot read {shown}: {failure.strerror}", at) from None
    except UnicodeDecodeError as failure:
        line = failure.object.count(b"\n", 0, failure.start) + 1
        raise error(f"{shown}:{line}: this is not UTF-8 text", at, "save it as UTF-8") from None
