"""Makes the steps of a product, and the pipeline in which the panels of a region take turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.movement import Reshape, Transpose
from opdsl.ir.sizes import Size
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.epilogues import Epilogue
from opdsl.kernel.loops.masks import Mask
from opdsl.kernel.loops.nest import Memory, Pipeline, Step
from opdsl.kernel.loops.panels import Region
from opdsl.kernel.loops.preparing import holder_of
from opdsl.kernel.loops.products import ProductMaker, narrowest
from opdsl.kernel.loops.sequencing import Sequencer, view_of
from opdsl.kernel.loops.tensors import InMemory, made
from opdsl.kernel.loops.turns import in_rings
from opdsl.kernel.target import host_scalars
from opdsl.numerics.dtypes import BOOL, F16


class Pipeliner(Sequencer):
    _cube: ProductMaker
    _sources: dict[Node, Node | None]

    def _placed(
        self,
        roots: Sequence[Node],
        views: Mapping[Node, Node],
        outputs: Mapping[Node, Node],
        new: dict[Node, Node],
    ) -> list[Node]:
        """With a view of a memory in place of each product."""
        raise NotImplementedError

    def _product(self, epilogue: Epilogue, view: Node | None, masks: list[Mask]) -> Node:
        view = view or view_of(self._workspace(epilogue.result, epilogue.result.dtype))
        word = epilogue.word if epilogue.word and host_scalars.spell(epilogue.word, str) else None
        step = self._cube.product(epilogue, view, word, masks)
        self._makers[step.writes[0].name] = lambda: [step]
        if epilogue.is_clipped:
            return tensors.applied("minimum", tensors.applied("maximum", view, F16.min), F16.max)
        return view

    def _in_panels(
        self, region: Region, new: Mapping[Node, Node], outputs: Mapping[Node, Node]
    ) -> dict[Node, Node]:
        """Gives what stands for each of its sinks."""
        turn = Size.of(name := "$" + self._fresh_name("turn"))
        panels = region.in_panels(self.tracer.facts)
        outside = {
            (x, at): new[y] for x in region.places for at, y in enumerate(x.operands) if y in new
        }
        for node, at in region.shared_factors:
            outside[node, at] = self._cube.in_memory(node, outside[node, at])
        inner, operands = panels.steps(turn, outside), walk(outside.values())
        self._sources |= {inner[node]: self._sources[node] for node in inner}
        wholes, roots = dict[Node, Node](), []
        for sink in region.sinks:
            is_output = sink in outputs and sink.dtype.bits >= 8
            narrow = narrowest(inner[sink])
            value = inner[sink] if is_output or narrow.dtype is BOOL else narrow
            holder = holder_of(value.dtype)
            wholes[sink] = outputs[sink] if is_output else view_of(self._workspace(sink, holder))
            roots.append(tensors.exactly(value, holder))
        places = [panels.part(whole, region.places[x], turn) for x, whole in wholes.items()]
        # A product that wrote what a later step reads would race it where two panels overlap.
        uses = Counter([*roots, *(x for node in walk(roots) for x in node.operands)])
        views = dict(
            _peeled(x, place, uses) for x, place in zip(roots, places, strict=True) if uses[x] == 1
        )
        values = self._placed(roots, views, {}, {x: x for x in operands})
        names = [_memory_in(whole).name for whole in wholes.values()]
        products = {name: self._makers[name] for name in names if name in self._makers}

        def steps() -> list[Step]:
            self._made |= {*names}
            before = self._sequence(
                x.primitive.memory.name for x in operands if isinstance(x.primitive, InMemory)
            )
            ends = [
                step
                for own, *pair in zip(names, values, places, strict=True)
                for step in (products[own]() if own in products else self._stages(*pair))
            ]
            once, body = self._turn(name, ends)
            return [
                *before,
                *once,
                in_rings(Pipeline(name, panels.count, body), names, self.tracer),
            ]

        self._makers |= dict.fromkeys(names, steps)
        return {x: tensors.exactly(whole, x.dtype) for x, whole in wholes.items()}


def _peeled(node: Node, place: Node, uses: Mapping[Node, int]) -> tuple[Node, Node]:
    """The tensor before any moves that only place it, and where that belongs."""
    while isinstance(move := node.primitive, Reshape | Transpose) and uses[node.operands[0]] == 1:
        node, place = node.operands[0], made(move.inverse(node, place).primitive, place)
    return node, place


def _memory_in(view: Node) -> Memory:
    assert isinstance(view.primitive, InMemory)
    return view.primitive.memory
