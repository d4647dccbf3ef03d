"""The Python that finds a variant's dims in a call, and the shapes of its tensors from those.

It takes symbolic sizes, so it serves the meta function too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from opdsl.check.inference import InferringSpec
from opdsl.ir.outlines import flattened, is_item_of
from opdsl.ir.sizes import ZERO, Size, product
from opdsl.kernel.loops.indices import substituted
from opdsl.project import shown
from opdsl.project.folding.axis_sets import AxisSetRule
from opdsl.project.folding.rules import MOST_RANK, Each, Piece, Rule, Segment, axes_in
from opdsl.project.folding.views import ViewRule
from opdsl.project.pytorch.schema import Schema
from opdsl.project.pytorch.spelling import size
from opdsl.project.variants import Variant

_PARTS = {
    "Whole": "list({})",
    "Kept": "reduced({}, {}, [])",
    "KeptWithOnes": "reduced({}, {}, [1])",
}


def fields_of(variant: Variant) -> dict[str, str]:
    """What the host reads, in order: each setting's variable here, and its place in a `Call`."""
    rule = variant.rule
    folded = [*(f"dim_{x}" for x in rule.lists), *(f"param_{x}" for x in rule.params)]
    return (
        {name: name for name in folded}
        | {f"dim_{dim}": f"t.dim_{dim}" for dim in variant.program.dims}
        | {f"attr_{attr}": f"t.{field}" for attr, field in variant.attr_fields.items()}
    )


def reading_code(spec: InferringSpec, schema: Schema, variant: Variant) -> str:
    """The body of a function of a `call`."""
    return "\n".join(_Reading(spec, schema, variant).lines())


class _Reading:
    def __init__(self, spec: InferringSpec, schema: Schema, variant: Variant) -> None:
        self._spec, self._schema, self._variant, self._rule = spec, schema, variant, variant.rule
        self._inputs = shown.input_shapes(variant)
        self._sizes = [
            (piece, name, axes_in(pieces[:at]))
            for name, pieces in self._inputs.items()
            for at, piece in enumerate(pieces)
            if isinstance(piece, Size)
        ]
        self._sizing = {dim for piece, _, _ in self._sizes for dim in piece.dims}
        self._known: set[str] = set()

    def lines(self) -> Iterator[str]:
        yield from self._folded()
        for name, pieces in self._inputs.items():
            if not any(isinstance(piece, Each) for piece in pieces):
                yield f"call.takes_rank({name!r}, {size(axes_in(pieces))})"
        for name in self._variant.members:
            first = cast(tuple[object, ...], self._variant.program.outlines.get(name, [""]))[0]
            if isinstance(first, tuple):
                item = self._given(f"{name}_0", str(first))
                yield f"call.takes(len({item}) == {len(first)})"
        yield from self._slots()
        while unknown := [dim for dim in self._variant.program.dims if dim not in self._known]:
            if not (found := next(self._formulas(unknown), None)):
                yield from self._derivations(unknown)
            dim, formula = found or (self._to_ask(unknown), "")
            self._known.add(dim)
            yield f"dim_{dim} = {self._given(dim, formula)}"
        for attr in self._variant.attr_fields:
            yield f"attr_{attr} = {self._given(attr)}"
        yield f"return [{', '.join(fields_of(self._variant))}], {self._shapes()}"

    def _owner(self, item: str) -> str:
        declared = self._spec.settings.declared
        return item if item in declared else next(x for x in declared if is_item_of(item, x))

    def _given(self, name: str, formula: str = "") -> str:
        if formula:
            return f"call.given({name!r}, lambda: {formula})"
        return f"call.required({name!r}, {self._owner(name)!r})"

    def _folded(self) -> Iterator[str]:
        rule, lists = self._rule, shown.shown_lists(self._variant)
        for name in rule.settings:
            if (parameter := self._schema.settings.get(name)) and parameter.takes_none:
                yield f"call.takes(call.has({name!r}))"
        for name in rule.params:
            yield f"param_{name} = {self._given(name)}"
        if rule.axis:
            yield f"given_axis = param_{rule.axis}"
        for name in rule.lists:
            if name not in lists:
                yield f"dim_{name} = {self._given(name)}"
        waiting = bool(rule.axis)
        for name, (tensor, before, after) in [*lists.items(), ("", ("", ZERO, ZERO))]:
            unread = [*lists][[*lists, ""].index(name) :]
            if waiting and not {*rule.axis_of} & {*unread}:
                waiting = False
                yield f"call.takes(-{size(rule.axis_rank)} <= given_axis < {size(rule.axis_rank)})"
                yield f"axis = given_axis % {size(rule.axis_rank)}"
            if name:
                found = f"call.sizes({tensor!r}, {size(before)}, {size(after)})"
                yield f"dim_{name} = {self._given(name, found)}"
        conditions = [
            *(f"len(dim_{name}) <= {MOST_RANK}" for name in rule.lists),
            *(f"len(param_{name}) > 0" for name in rule.optional),
            *(f"{x.least} <= {size(x.measure)} <= {x.most}" for x in rule.limits),
        ]
        if conditions:
            yield f"call.takes({' and '.join(conditions)})"

    def _slots(self) -> Iterator[str]:
        """A size outside a segment sees that segment's axes as one."""
        rules = [self._rule, *([self._rule.switch.rule] if self._rule.switch else [])]
        pieces = (piece for rule in rules for each in rule.shapes.values() for piece in each)
        used = {dim for piece in pieces if isinstance(piece, Size) for dim in piece.dims}
        for segment in self._rule.segments:
            for dim in filter(used.__contains__, segment.slots[-1]):
                self._known.add(dim)
                yield f"dim_{dim} = _math.prod({_each(segment, segment.lists, Size.of(dim))})"

    def _formulas(self, unknown: Sequence[str]) -> Iterator[tuple[str, str]]:
        """The best first: an axis, a size that has one unknown dim, and a default."""
        for piece, tensor, axis in sorted(self._sizes, key=lambda each: not each[0].dim):
            if len(missing := piece.dims - self._known) == 1 and (dim := min(missing)) in unknown:
                found = _size_in_call(tensor, axis)
                if root := _root(piece, dim, found):
                    yield dim, root
        for dim in unknown:
            owner = self._owner(dim)
            parameter = self._schema.settings.get(owner)
            if parameter and not parameter.is_inferred and parameter.default != (None,):
                yield dim, ""
            elif not any(owner == self._owner(x) for x in self._sizing - {*self._rule.slots}):
                default = self._default(owner, dim)
                if default is not None and default.dims <= self._known:
                    yield dim, size(default)

    def _derivations(self, unknown: Sequence[str]) -> Iterator[str]:
        """Of a size such as `H * D`, the caller chooses which dim to give."""
        rules = []
        for piece, tensor, axis in self._sizes:
            missing = sorted(piece.dims - self._known)
            for dim in missing if {*missing} <= {*unknown} else ():
                if root := _root(piece, dim, _size_in_call(tensor, axis)):
                    others = [each for each in missing if each != dim]
                    names = ", ".join(f"dim_{each}" for each in others)
                    rules.append(f"({dim!r}, {others}, lambda {names}: {root})")
        if rules:
            yield f"call.derive({', '.join(dict.fromkeys(rules))})"

    def _default(self, owner: str, dim: str) -> Size | None:
        """A folded setting has no one value here, so a formula that names one is not followed."""
        signature, variant = self._spec.signature, self._variant
        if {owner, *signature.named_by_default(owner)} & {*self._rule.settings, *variant.members}:
            return None
        settings = variant.forms[-1].program.variant
        sizes = signature.dim_defaults(owner, settings)
        items = flattened({owner: settings.get(owner, owner)})
        return sizes.get(dim) if sizes.keys() == items.keys() else None

    def _to_ask(self, unknown: Sequence[str]) -> str:
        """If a list must be given anyway, its other items may settle the remaining dims."""
        owners = {self._owner(dim) for dim in self._variant.program.dims if dim not in self._sizing}
        return max(reversed(unknown), key=lambda dim: self._owner(dim) in owners - {dim})

    def _shapes(self) -> str:
        rule = self._rule
        if isinstance(rule, ViewRule):
            return "None"
        if not self._variant.folding:
            stored = (each.port.storage.stored.shape for each in self._variant.arguments)
            return f"lambda: [{', '.join(map(_shape, stored))}]"
        if not (switch := rule.switch):
            return f"lambda: {_shapes_by(rule)}"
        condition = f"{'' if switch.value else 'not '}param_{switch.param}"
        return f"lambda: {_shapes_by(switch.rule)} if {condition} else {_shapes_by(rule)}"


def _size_in_call(tensor: str, axis: Size) -> Size:
    return Size.of(f"$call.size({tensor!r}, {size(axis)})")


def _root(piece: Size, dim: str, found: Size) -> str | None:
    """Of `piece = found`, if that is linear in the dim. The check of the shapes tests it."""
    slope = rest = ZERO
    for factors, n in piece.terms:
        others = product(Size.of(each) for each in factors if each != dim) * n
        if dim in others.dims or factors.count(dim) > 1:
            return None
        slope, rest = (slope + others, rest) if dim in factors else (slope, rest + others)
    left = size(found - rest)
    return left if slope.constant == 1 else f"floor_div({left}, {size(slope)})"


def _shapes_by(rule: Rule) -> str:
    def shape(name: str, pieces: Sequence[Piece]) -> str:
        if isinstance(rule, AxisSetRule) and name in rule.parts:
            return _PARTS[rule.parts[name]].format(f"dim_{rule.sizes}", f"param_{rule.axes}")
        return _shape(pieces)

    return f"[{', '.join(shape(*each) for each in rule.shapes.items())}]"


def _shape(pieces: Iterable[Piece]) -> str:
    def spelt(piece: Piece) -> str:
        if isinstance(piece, Each):
            return f"*{_each(piece.segment, piece.lists, piece.size)}"
        return f"*dim_{piece}" if isinstance(piece, str) else size(piece)

    return f"[{', '.join(map(spelt, pieces))}]"


def _each(segment: Segment, longest_of: Sequence[str], formula: Size) -> str:
    column = {dim: Size.of(f"$n[{at}]") for at, dim in enumerate(segment.slots[-1])}
    lists, own = (", ".join(f"dim_{x}" for x in names) for names in (segment.lists, longest_of))
    axes = f"columns([{lists}], {size(segment.start)}, {size(segment.stop)}, [{own}])"
    return f"[{size(substituted(formula, column))} for n in {axes}]"
