"""Makes the steps of a product, and the pipeline in which the panels of a region take turns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdsl.ir.composites import sources_in
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.epilogues import Epilogue
from opdsl.kernel.loops.gradients import widened
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.loops.masks import (
    Mask,
    Premise,
    masks_that_give,
    slack_in_block,
    slack_of_rows,
)
from opdsl.kernel.loops.matrices import narrowest
from opdsl.kernel.loops.nest import (
    Blocks,
    Check,
    Exactly,
    Memory,
    Pipeline,
    Repeat,
    Stage,
    Step,
    earlier_in_run,
    names_of,
    takes_a_loop,
)
from opdsl.kernel.loops.online import Merger, when_hidden
from opdsl.kernel.loops.panels import Panels, Region
from opdsl.kernel.loops.premises import all_hold, below_seen, may_hide
from opdsl.kernel.loops.preparing import holder_of
from opdsl.kernel.loops.products import Product, ProductMaker
from opdsl.kernel.loops.sampling import sample_of
from opdsl.kernel.loops.sequencing import Sequencer, row_of, view_of
from opdsl.kernel.loops.tensors import InMemory, made
from opdsl.kernel.loops.turns import in_rings
from opdsl.kernel.loops.windowed import has_channels_as_rows
from opdsl.kernel.target import host_scalars
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import BOOL, F16, F32, I32, I64

_Maker = Callable[[], Step]
# Puts a view of a memory in place of each product, given where some belong and what is done.
Placer = Callable[
    [Sequence[Node], Mapping[Node, Node], Mapping[Node, Node], dict[Node, Node]], list[Node]
]


@dataclass
class _Operands:
    """What a region takes from outside, and what must be checked of that before it starts."""

    outside: Mapping[tuple[Node, int], Node]
    steps: Sequence[Node]  # by which those are computed
    checks: list[_Maker] = field(default_factory=list)
    verdicts: dict[Node, Size] = field(default_factory=dict)  # of the checks of these operands

    def whole_of(self, part: Node) -> Node | None:
        wholes = {*self.outside.values()}
        while part not in wholes and isinstance(part.primitive, Slice | Cast | Exactly):
            (part,) = part.operands
        return part if part in wholes else None


@dataclass
class _Turn:
    """What is gathered while the steps of a region's turn are made."""

    name: str
    given: _Operands
    hidden: Size | None = None  # not negative if it may be left out
    stored: dict[Node, Memory] = field(default_factory=dict)  # the results of one block of keys
    states: dict[Node, Memory] = field(default_factory=dict)  # what is carried for each of those
    carried: Mapping[Node, Node] = field(default_factory=dict)  # and its next value


class Pipeliner(Sequencer):
    target: Target
    _cube: ProductMaker
    _sources: dict[Node, Node | None]
    _under_way: _Operands | None = None

    def _for_blocks(
        self, roots: Sequence[Node], rewrite: Callable[[Sequence[Node]], Mapping[Node, Node]]
    ) -> list[Node]:
        """After a rewrite that lets more of them take their keys in blocks."""
        images = rewrite(roots)
        self._sources |= {x: self._sources.get(old) for x, old in sources_in(images).items()}
        return [images[root] for root in roots]

    def _product(self, epilogue: Epilogue, view: Node | None, masks: list[Mask]) -> Node:
        is_bare = not view and isinstance(epilogue.result.primitive, Matmul)
        view = view or view_of(self._workspace(epilogue.result, epilogue.result.dtype))
        word = epilogue.word if epilogue.word and host_scalars.spell(epilogue.word, str) else None
        step, checks = self._checked(self._cube.product(epilogue, view, word, masks), epilogue.sums)
        if has_channels_as_rows(epilogue.sums):
            step, view = widened(step, epilogue.sums, self.tracer.facts)
        make = self._or_sampled(step, epilogue.sums, view) if is_bare else lambda: [step]
        self._makers[step.writes[0].name] = lambda: [*(check() for check in checks), *make()]
        if epilogue.is_clipped:
            return tensors.applied("minimum", tensors.applied("maximum", view, F16.min), F16.max)
        return view

    def _or_sampled(self, step: Product, sums: Node, view: Node) -> Callable[[], list[Step]]:
        columns = self._cube.gathered(sums)
        sample = columns and sample_of(step, sums, columns, lambda x: self._workspace(x, x.dtype))
        if not sample:
            return lambda: [step]
        picking, whole, value = sample
        self._makers[whole.writes[0].name] = lambda: [whole]
        place = tensors.sliced(view, view.type.rank - 2, ZERO, value.shape[-2])
        return lambda: [picking, *self._stages(value, place)]

    def _checked(self, step: Product, sums: Node) -> tuple[Product, list[_Maker]]:
        """It leaves out terms only if the operand that they would multiply by 0 is finite."""
        given, slack = self._under_way, step.hides_terms
        if not slack or not sums.dtype.is_float:
            return step, []
        if not (whole := given.whole_of(sums.operands[1]) if given else sums.operands[1]):
            return replace(step, hides_terms=None), []
        checks = given.checks if given else []
        if not (verdict := given.verdicts.get(whole) if given else None):
            is_due = may_hide(slack, step.extents[step.row], step.depth, step.depth)
            verdict = self._check(all_hold([Premise(whole, sums)], lambda x: x), is_due, checks)
        return replace(step, hides_terms=smaller(slack, verdict - 1)), [] if given else checks

    def _check(self, test: Node | None, is_due: Size, checks: list[_Maker]) -> Size:
        """Gives a variable that is 1 if the test is due and holds, and otherwise 0."""
        assert test
        value, name = tensors.cast(test, I64), "$" + self._fresh_name("turnMaySkip")
        place = view_of(self._workspace(replace(value, name="verdict"), I64))
        checks.append(lambda: Check(name, is_due, tuple(self._stages(value, place))))
        return Size.of(name)

    def _in_panels(
        self, region: Region, new: Mapping[Node, Node], outputs: Mapping[Node, Node], placed: Placer
    ) -> dict[Node, Node]:
        """Gives what stands for each of its sinks."""
        picked = {x: rows for x in region.places if (rows := self._cube.gathered(x))}
        outside = self._outside(region, new, picked)
        given = _Operands(outside, walk(outside.values()))
        slack, test = self._mask_of(region, new)
        panels = region.in_panels(self.tracer.facts, bool(slack), picked)
        verdict = slack and self._verdict(panels, given, slack, test)
        wholes = {x: outputs[x] for x in region.sinks if x in outputs and x.dtype.bits >= 8}
        makers = []
        for way in panels.ways:
            turn = _Turn("$" + self._fresh_name("turn"), given)
            if slack and verdict and way.merges:
                turn.hidden = smaller(way.slack_in_turn(slack, Size.of(turn.name)), verdict - 1)
            makers.append(self._pipeline(way, turn, wholes, placed))
        names = [_memory_in(whole).name for whole in wholes.values()]

        def steps() -> list[Step]:
            self._made |= {*names}
            read = (x.primitive for x in given.steps if isinstance(x.primitive, InMemory))
            checks = [check() for check in given.checks]
            before = self._sequence((x.memory.name for x in read), checks)
            return [*before, *(step for make in makers for step in make())]

        self._makers |= dict.fromkeys(names, steps)
        return {x: tensors.exactly(whole, x.dtype) for x, whole in wholes.items()}

    def _pipeline(
        self, panels: Panels, turn: _Turn, wholes: dict[Node, Node], placed: Placer
    ) -> Callable[[], list[Step]]:
        """`wholes` has the place of each sink, and gets a workspace for those that have none."""
        region, at = panels.region, Size.of(turn.name)
        tables = panels.tables(turn.given.outside)
        inner = panels.steps(at, {**turn.given.outside, **tables})
        self._sources |= {inner[node]: self._sources[node] for node in inner}
        inner = self._merged(panels, turn, inner) if panels.merges else inner
        roots, places, names = list[Node](), list[Node](), list[str]()
        for sink in region.sinks:
            narrow = narrowest(inner[sink])
            value = inner[sink] if narrow.dtype is BOOL else narrow
            if sink not in wholes:
                wholes[sink] = view_of(self._workspace(sink, holder_of(value.dtype)))
            whole = wholes[sink]
            value = inner[sink] if whole.dtype is sink.dtype else value
            roots.append(tensors.exactly(value, whole.dtype))
            places.append(panels.part(whole, region.places[sink], at))
            names.append(_memory_in(whole).name)
        # A product that wrote what a later step reads would race it where two panels overlap.
        uses = tensors.uses_in(roots)
        views = dict(
            peeled(x, place, uses) for x, place in zip(roots, places, strict=True) if uses[x] == 1
        )
        views |= {x: view_of(memory) for x, memory in turn.stored.items()}
        roots += [*turn.carried.values(), *turn.stored]
        self._under_way, done = turn.given, {x: x for x in (*turn.given.steps, *tables.values())}
        values = dict(zip(roots, placed(roots, views, {}, done), strict=True))
        self._under_way = None
        self.keep(tables.values())  # only now, since the products had to see what they hide
        for own, memory in turn.stored.items():
            if memory.name not in self._makers:
                self._write(values[own], memory)
        products = {name: self._makers.pop(name) for name in names if name in self._makers}
        # Only the cube cores can write a panel whose rows are two axes of its memory.
        detours = {
            sink: self._workspace(sink, sink.dtype, panels.is_taken)
            for sink, name in zip(region.sinks, names, strict=True)
            if name not in products and not isinstance(wholes[sink].primitive, InMemory)
        }
        copying = "$" + self._fresh_name("turn") if detours else ""

        def steps() -> list[Step]:
            carrying = [
                step
                for own, value in turn.carried.items()
                for step in self._stages(values[value], view_of(turn.states[own]))
            ]
            once, body = self._turn(turn.name, carrying)
            ends, after = list[Step](), list[Step]()
            for sink, name, root, place in zip(region.sinks, names, roots, places, strict=False):
                if name in products:
                    ends += products[name]()
                elif sink in detours:
                    own = row_of(detours[sink], ZERO)
                    ends += self._stages(values[root], panels.part(own, region.places[sink], at))
                    after += self._stages(own, wholes[sink])
                else:
                    ends += self._stages(values[root], place)
            also_once, finishing = self._turn(turn.name, ends, body)
            states = {_earlier(x).name: x for x in turn.states.values()}
            body = tuple(sorted(body, key=lambda x: not names_of(x.reads).isdisjoint(states)))
            first = sum(names_of(x.reads).isdisjoint(states) for x in body)
            body = (*body[:first], *_together(body[first:]))
            blocks = Blocks(panels.blocks, turn.hidden, range(first, len(body))) if states else None
            pipeline = Pipeline(
                turn.name, panels.count, body + finishing, corner=panels.corner(at), blocks=blocks
            )
            results = [*names, *(x.name for x in detours.values())]
            l2_bytes = self.target.arch.assumed_rates.l2_bytes
            rings = in_rings(pipeline, results, states, panels.is_taken, self.tracer, l2_bytes)
            if after and panels.is_taken != ONE:
                after = [Repeat(copying, panels.is_taken, (*after,))]
            return [*once, *also_once, rings, *after]

        return steps

    def _outside(
        self, region: Region, new: Mapping[Node, Node], picked: Collection[Node]
    ) -> dict[tuple[Node, int], Node]:
        """What stands for each operand. One that many turns would compute lies in memory."""
        pairs = ((x, at) for x in region.places for at in range(len(x.operands)))
        outside = {(x, at): new[x.operands[at]] for x, at in pairs if x.operands[at] in new}
        for node, at in region.shared_factors:
            if not (at and node in picked):
                outside[node, at] = self._cube.in_memory(node, outside[node, at], at)
        for (node, at), x in outside.items() if region.keys else ():
            is_costly = any(isinstance(each.primitive, Reduce) for each in walk([x]))
            self.keep([x] if is_costly and region.key_axis(node, at) is None else [])
        return outside

    def _mask_of(self, region: Region, new: Mapping[Node, Node]) -> tuple[Size | None, Node | None]:
        """What says that a block adds nothing to any total, if a test holds."""
        if not (keys := region.keys):
            return None, None
        needs = [pair for x in keys.totals for pair in when_hidden(x, keys.late).items()]
        if len(wanted := dict(needs)) < len({*needs}):  # as for a maximum and a minimum
            return None, None
        products = (x for x in keys.totals if isinstance(x.primitive, Matmul))
        premises = [Premise(x.operands[1], x) for x in products]

        def at_hand(node: Node) -> Node | None:
            return new.get(node) or (node if not node.operands else None)

        shapes = {x.operands[0].shape for x in keys.totals}
        found = dict(masks_that_give(wanted) if len(shapes) == 1 else ())
        masks = {x: slack for x in found if (slack := slack_in_block(self.tracer, x, *shapes))}
        slacks = []
        for mask, slack in masks.items():
            own = [below_seen(x, [*masks]) for x in found[mask]]
            needed = slack_of_rows(self.tracer, [*masks], *shapes) if own != found[mask] else slack
            if needed and all_hold([*premises, *own], at_hand):
                premises += own
                slacks.append(smaller(slack, needed))
        if not slacks:
            return None, None
        return functools.reduce(larger, slacks), all_hold([*dict.fromkeys(premises)], at_hand)

    def _verdict(self, panels: Panels, given: _Operands, slack: Size, test: Node | None) -> Size:
        """1 if what the mask hides may be left out."""
        keys = panels.region.keys
        assert keys
        is_due = may_hide(slack, keys.totals[0].operands[0].shape[-2], keys.length, panels.block)
        verdict = self._check(test, is_due, given.checks)
        values = (given.outside.get((x, 1)) for x in keys.totals)
        given.verdicts |= dict.fromkeys(filter(None, values), verdict)
        return verdict

    def _merged(self, panels: Panels, turn: _Turn, inner: Mapping[Node, Node]) -> dict[Node, Node]:
        """With the totals of all the blocks so far in place of those of one."""
        keys = panels.region.keys
        assert keys
        earlier = smaller(Size.of(earlier_in_run(turn.name)), 1)
        is_first = tensors.compared(tensors.constant(earlier, I32), "==", 0)

        def memory_for(own: Node, memories: dict[Node, Memory], prefix: str) -> Memory:
            if own not in memories:
                kind = own.primitive.combine if isinstance(own.primitive, Reduce) else "product"
                memories[own] = self._workspace(replace(own, name=f"{prefix}_{kind}"), F32)
            return memories[own]

        def before(own: Node, nothing: float) -> Node:
            state = _earlier(memory_for(own, turn.states, "running"))
            return tensors.where(is_first, nothing, view_of(state))

        late, new = {inner[x] for x in keys.late}, dict[Node, Node]()
        merger = Merger(
            late,
            panels.overlap(Size.of(turn.name)),
            lambda own: view_of(memory_for(own, turn.stored, "block")),
            before,
        )
        for node, step in ((x, y) for x, y in inner.items() if y in late):
            if node in keys.totals:
                new[step] = merger.total(step, lambda x: new.get(x, x))
            else:
                new[step] = replace(step, operands=tuple(new.get(x, x) for x in step.operands))
            self._sources[new[step]] = self._sources[node]
        turn.carried = merger.carried
        return {node: new.get(step, step) for node, step in inner.items()}


def _together(carrying: Sequence[Step]) -> Sequence[Step]:
    """A stage for the rows' few statistics would only wait for its copies, so they join another."""
    stages = [x for x in carrying if isinstance(x, Stage)]
    stores = tuple(store for stage in stages for store in stage.stores)
    rows = min((store.axes for store in stores), key=len, default=())
    are_of_rows = rows and all(store.axes[: len(rows)] == rows for store in stores)
    has_loops = any(takes_a_loop(x) for stage in stages for x in stage.elements)
    if has_loops or not (are_of_rows and len(carrying) == len(stages) > 1):
        return carrying
    return [Stage(stores, rows, stages[0].extents)]


def _earlier(state: Memory) -> Memory:
    """As the turn before has left it."""
    return replace(state, name=f"{state.name}'")


def peeled(
    node: Node, place: Node, uses: Mapping[Node, int], ends: Collection[Node] = ()
) -> tuple[Node, Node]:
    """The tensor before any moves that only place it, or one of `ends`, and where that belongs."""
    while node not in ends and isinstance(move := node.primitive, Reshape | Transpose):
        if uses[node.operands[0]] > 1:
            break
        node, place = node.operands[0], made(move.inverse(node, place).primitive, place)
    return node, place


def _memory_in(view: Node) -> Memory:
    whole = walk([view])[0].primitive
    assert isinstance(whole, InMemory)
    return whole.memory
