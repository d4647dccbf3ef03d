"""Which definitions and imports an op can reach. Only those leave with its cases."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase
from glob import escape
from typing import TypeAlias

from opdsl.check.functions import Builtin, Function
from opdsl.check.mentions import Mentions, Pattern
from opdsl.check.modules import Imported, Module
from opdsl.syntax import tree

_Part: TypeAlias = tree.Op | tree.Function | tree.Expression


def values_by_target(statement: tree.Assign) -> list[tuple[tree.Name, tree.Expression]]:
    """`a, b = 1, 2` is two definitions. In `a, b = f()`, each target needs the whole value."""
    targets, value = statement.targets, statement.value
    if len(targets) > 1 and isinstance(value, tree.List):
        return list(zip(targets, value.items, strict=True))
    return [(target, value) for target in targets]


class _File:
    def __init__(self, module: Module) -> None:
        self.definitions: dict[str, list[_Part]] = defaultdict(list)
        for statement in module.statements:
            if isinstance(statement, tree.Function):
                self.definitions[statement.name.text].append(statement)
            elif isinstance(statement, tree.Assign):
                for target, value in values_by_target(statement):
                    self.definitions[target.text].append(value)
        self.aliases: dict[str, Imported] = {}
        self.suppliers: dict[str, Imported] = {}
        for each in module.imports:
            if alias := each.statement.alias:
                self.aliases[alias.text] = each
            else:
                self.suppliers = dict.fromkeys(each.module.exports, each) | self.suppliers


class Usage:
    """It errs towards keeping: a branch counts whether or not any setting takes it."""

    def __init__(self, spec: Module) -> None:
        self._files: dict[Module, _File] = {}
        self._used: set[int] = set()  # by identity, since a tree is slow to hash
        self._read: set[tuple[int, bool]] = set()
        self._unread: list[tuple[Module, _Part, bool]] = []
        # What only the whole spec shows: any of these strings may be called in any of these
        # files, and any of these members read from any import that is passed around as a value.
        self._strings: set[Pattern] = set()
        self._callers: set[Module] = set()
        self._members: set[str] = set()
        self._passed: set[Module] = set()

        self._use(spec, spec.ops[0], early=False)
        while self._unread:
            while self._unread:
                self._follow(*self._unread.pop())
            self._follow_values()

    def __contains__(self, part: tree.Statement | tree.Expression) -> bool:
        """For an op, a function, an import, or the value of a constant."""
        return id(part) in self._used

    def _file(self, module: Module) -> _File:
        if module not in self._files:
            self._files[module] = _File(module)
        return self._files[module]

    def _use(self, module: Module, part: _Part, early: bool) -> None:
        """`early` is for what runs while a file is read, before its later constants exist."""
        early = early or isinstance(part, tree.Expression)
        self._used.add(id(part))
        if (id(part), early) not in self._read:
            self._read.add((id(part), early))
            self._unread.append((module, part, early))

    def _follow(self, module: Module, part: _Part, early: bool) -> None:
        mentions = Mentions(part)
        self._strings |= mentions.strings
        self._members |= mentions.members
        for name, member in [*((name, None) for name in mentions.names), *mentions.qualified]:
            found = self._named(module, name, member, early)
            is_called = (f"{name}.{member}" if member else name) in mentions.callees
            if is_called and not all(isinstance(each, tree.Function) for each in found):
                self._callers.add(module)
        for label in mentions.called_labels:
            self._function(module, label, early)
        if mentions.calls_strings:
            self._callers.add(module)

    def _named(self, module: Module, name: str, member: str | None, early: bool) -> list[_Part]:
        """Uses, and gives, the definitions that `name` or `name.member` may stand for."""
        file = self._file(module)
        own = self._defined(module, name, early)
        is_hidden = bool(own) and (not early or isinstance(own[0], tree.Function))
        if member and (own or name not in file.aliases):
            self._members.add(member)
        if is_hidden or not (imported := file.aliases.get(name) or file.suppliers.get(name)):
            return own
        self._import(module, imported)
        if wanted := member if imported.statement.alias else name:
            return own + self._defined(imported.module, wanted, early)
        self._passed.add(imported.module)
        return own

    def _defined(self, module: Module, name: str, early: bool) -> list[_Part]:
        parts = self._file(module).definitions.get(name, [])
        for part in parts:
            self._use(module, part, early)
        return parts

    def _import(self, module: Module, imported: Imported) -> None:
        if imported.statement not in self:
            self._used.add(id(imported.statement))
            for part in imported.statement.path.parts:
                if isinstance(part, tree.Hole):
                    self._use(module, part.value, early=True)

    def _function(self, module: Module, name: str, early: bool) -> None:
        """A string finds a function, even one that a constant hides."""
        if _is_function(module, name):
            self._defined(module, name, early)
        elif (each := self._file(module).suppliers.get(name)) and _is_function(each.module, name):
            self._import(module, each)
            self._defined(each.module, name, early)

    def _follow_values(self) -> None:
        for module in self._passed:
            for member in self._members & module.exports.keys():
                self._defined(module, member, early=True)
        plain = {string[0] for string in self._strings if len(string) == 1}
        patterns = ["*".join(map(escape, string)) for string in self._strings if len(string) > 1]
        for module in self._callers:
            file = self._file(module)
            for name in (*file.definitions, *file.suppliers):
                if name in plain or any(fnmatchcase(name, pattern) for pattern in patterns):
                    self._function(module, name, early=True)


def _is_function(module: Module, name: str) -> bool:
    binding = module.scope.bindings.get(name)
    return binding is not None and isinstance(binding.value, Function | Builtin)
