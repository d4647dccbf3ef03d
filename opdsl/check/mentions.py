"""What one top-level statement asks of the rest of its file, at any setting."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from opdsl.check.domains import KINDS, WORDS, option_values
from opdsl.syntax import tree

# Each name that is surely bound inside the statement, with its choices if it lists them.
_Locals: TypeAlias = Mapping[str, Sequence[tree.Expression]]
# The fixed parts of a string, between which anything may stand.
Pattern: TypeAlias = tuple[str, ...]
_ANYTHING: Pattern = ("", "")


class Mentions:
    """A label or a string can name a function too, and finds it in the file that calls it."""

    def __init__(self, root: tree.Op | tree.Function | tree.Expression) -> None:
        self.names: set[str] = set()
        self.qualified: set[tuple[str, str]] = set()  # `owner.member`, where the owner is a name
        self.members: set[str] = set()  # of any other owner
        self.callees: set[str] = set()  # those of `names` that are called
        self.called_labels: set[str] = set()
        self.calls_strings = False  # whether it calls a value that may be any of `strings`
        self.strings: set[Pattern] = set()
        if isinstance(root, tree.Op):
            self._op(root)
        elif isinstance(root, tree.Function):
            self._block(root.body, self._settings(root.parameters))
        else:
            self._value(root, {})

    def _op(self, op: tree.Op) -> None:
        lines = [line for line in op.body if isinstance(line, tree.Settings)]
        settings = [setting for line in lines for setting in line.settings]
        attrs = {s.name for line in lines if line.kind == "attr" for s in line.settings}
        bound = self._settings(settings, attrs)
        if any(
            _takes_any_string(s) for line in lines if line.kind == "param" for s in line.settings
        ):
            self.strings.add(_ANYTHING)
        for block in op.body:
            if isinstance(block, tree.Cases):
                self._cases(block, bound)
        self._block(op.body, bound)

    def _settings(
        self, settings: Iterable[tree.Setting], attrs: Iterable[tree.Name] = ()
    ) -> _Locals:
        bound: dict[str, Sequence[tree.Expression]] = {}
        for setting in settings:
            if setting.name in attrs:  # whose one option is a dtype, and no label
                self._value(setting.options, bound)
            else:
                self.strings |= {(label,) for label in _labels(setting.options)}
            self._value(setting.default, bound)
            is_kind = len(setting.options) == 1 and setting.options[0].span.text in KINDS
            bound[setting.name.text] = () if is_kind else setting.options
        return bound

    def _cases(self, block: tree.Cases, settings: _Locals) -> None:
        bound = {"index": (), **settings}
        for table in block.tables:
            for at, column in enumerate(table.columns):
                self._value(tuple(row.items[at] for row in table.rows), bound)
                bound.setdefault(column.text, ())
        self._value(block.skips, bound)
        self._text(block.template, bound)

    def _block(self, block: tree.Block, outer: _Locals) -> _Locals:
        """Gives the names that are bound after it."""
        bound = dict(outer)
        for statement in block:
            match statement:
                case tree.Assign(_, targets, value):
                    self._value(value, bound)
                    for target in targets:
                        bound[target.text] = ()
                case tree.If(_, condition, then, otherwise):
                    self._value(condition, bound)
                    one, other = self._block(then, bound), self._block(otherwise, bound)
                    bound = {n: c if c is other[n] else () for n, c in one.items() if n in other}
                case tree.For(_, targets, items, body):
                    self._value(items, bound)
                    self._block(body, {**bound, **_bound(targets)})
                case tree.Loop(_, condition, count, counter, body):
                    inside = {**bound, **_bound([counter] if counter else [])}
                    self._value(count, bound)
                    self._value(condition, inside)
                    self._block(body, inside)
                case tree.Collect(_, _, value):
                    self._value(value, bound)
                case tree.Require(_, condition, message):
                    self._value(condition, bound)
                    self._text(message, bound)
                case tree.Return(_, value):
                    self._value(value, bound)
                case tree.Tensor():
                    self._tensor(statement, bound)
                    bound[statement.name.text] = ()
        return bound

    def _tensor(self, tensor: tree.Tensor, bound: _Locals) -> None:
        bound = self._generator(tensor.generator, bound) if tensor.generator else bound
        self._value((tensor.dtype, tensor.shape), bound)
        for keyword, clause in tensor.clauses.items():
            for value in clause.values:
                if keyword in ("file", "actual"):
                    self._text(value, bound)
                else:
                    self._value(value, bound)
                if keyword in ("~", "as"):
                    self._step(value, bound)

    def _generator(self, generator: tree.Generator, outer: _Locals) -> _Locals:
        self._value(generator.items, outer)
        self._value(generator.condition, bound := {**outer, **_bound(generator.targets)})
        return bound

    def _step(self, step: tree.Expression | None, bound: _Locals) -> None:
        if isinstance(step, tree.Conditional):
            self._step(step.then, bound)
            self._step(step.otherwise, bound)
        elif step and not isinstance(step, tree.Call):
            self._callee(step, bound)

    def _text(self, text: tree.Expression, bound: _Locals) -> None:
        """A string that nothing can call."""
        self._value(text.parts if isinstance(text, tree.String) else text, bound)

    def _value(self, root: object, bound: _Locals) -> None:
        unread = list(tree.outermost([root]))
        while unread:
            node = unread.pop()
            parts: Iterable[object] = vars(node).values()
            match node:
                case tree.Name(_, name) if name not in bound:
                    self.names.add(name)
                case tree.Member(_, tree.Name(_, owner), member) if owner not in bound:
                    self.qualified.add((owner, member.text))
                    parts = ()
                case tree.Member(_, owner, member):
                    self.members.add(member.text)
                    parts = (owner,)
                case tree.Comprehension(_, item, generator):
                    self._value(item, self._generator(generator, bound))
                    parts = ()
                case tree.Map(_, _, values):
                    parts = values
                case tree.Call(_, callee, arguments):
                    self._callee(callee, bound)
                    parts = (callee, *(argument.value for argument in arguments))
                case tree.String(_, pieces):
                    marked = "".join(p if isinstance(p, str) else "\n" for p in pieces)
                    self.strings.add(tuple(marked.split("\n")))
            unread += tree.outermost(parts)

    def _callee(self, callee: tree.Expression, bound: _Locals) -> None:
        match callee:
            case tree.Name(_, name) if name not in bound:
                self.callees.add(name)
            case tree.Name(_, name) if bound[name]:
                self.called_labels.update(_labels(bound[name]))
            case tree.Member(_, tree.Name(_, owner), member) if owner not in bound:
                self.callees.add(f"{owner}.{member.text}")
            case _:
                self.calls_strings = True


def _bound(names: Iterable[tree.Name]) -> _Locals:
    return {name.text: () for name in names}


def _takes_any_string(param: tree.Setting) -> bool:
    if param.options or param.default is None:
        return [option.span.text for option in param.options] == ["str"]
    is_number = isinstance(param.default, tree.Number | tree.Unary)
    return not is_number and param.default.span.text not in WORDS


def _labels(options: Sequence[tree.Expression]) -> list[str]:
    choices = option_values([option for option in options if not isinstance(option, tree.List)])
    return [choice for choice in choices if isinstance(choice, str)]
