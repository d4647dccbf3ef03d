"""Matrix products as steps for the cube unit, with the places of their operands in memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Reshape, Slice, Windows
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.epilogues import Epilogue, epilogues
from opdsl.kernel.loops.factors import Factors
from opdsl.kernel.loops.indices import (
    broadcast_index,
    is_known_to_host,
    larger,
    substituted,
)
from opdsl.kernel.loops.masks import Mask, combined, masks_before, slack_of
from opdsl.kernel.loops.matrices import (
    VIEWS,
    Matrix,
    joined_lengths,
    matrix_of,
    narrowest,
)
from opdsl.kernel.loops.microscaled import Microscaled, microscaled, scales_in
from opdsl.kernel.loops.narrowing import narrowed
from opdsl.kernel.loops.nest import Access, Axes, Delegated, Exactly, Memory
from opdsl.kernel.loops.operands import Dtypes, dtypes_for
from opdsl.kernel.loops.picking import Gathered, gathered
from opdsl.kernel.loops.preparing import prepared
from opdsl.kernel.loops.spans import Span
from opdsl.kernel.loops.tensors import Ragged
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.loops.windowed import Windowed, has_channels_as_rows, windowed, with_windows
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.cube import CubeUnit
from opdsl.numerics.dtypes import F32, I8, I32, U8


@dataclass(frozen=True, eq=False)
class Product(Delegated):
    """`c = a @ b` over the axes `row` and `column`, for each index of `batch`."""

    a: Matrix
    b: Matrix
    c: Matrix
    batch: Axes
    row: str
    column: str
    extents: dict[str, Size]
    depth: Size
    inner: str  # the axis of the terms
    bias: Access | None = None
    word: Access | Node | None = None  # a node is a scalar of dims and attrs
    is_per_column: bool = False  # whether the words are
    has_relu: bool = False
    saturates: bool = False
    ends: Access | None = None  # of the groups, along the first of `batch`
    has_groups_of_terms: bool = False  # and not of rows
    first_row: Size = ZERO  # of a panel, among `all_rows`, which the ends count
    all_rows: Size = ZERO
    # Where these are not negative, a mask hides a block of the result, or a run of its terms.
    hides_block: Size | None = None
    hides_terms: Size | None = None
    taps: dict[str, Size] = field(default_factory=dict)  # further axes, each with `depth` terms
    scales: tuple[Access, Access] | None = None  # of MX operands
    further: tuple[Product, ...] = ()  # with more terms of the same sums, from other memories
    first: Product | None = None  # the product that makes `a`, which nothing else needs
    is_called: bool = False  # the vendor's Matmul does it, where it suits the sizes

    @property
    def accesses(self) -> list[Access]:
        """The result's is the last."""
        others = (x for x in (self.bias, self.word, self.ends) if isinstance(x, Access))
        sources = self.first.accesses[:-1] if self.first else [self.a.access]
        more = (x.access for each in self.further for x in (each.a, each.b))
        return [*sources, *self.b.accesses, *more, *(self.scales or ()), *others, self.c.access]

    @property
    def has_groups_of_rows(self) -> bool:
        return self.ends is not None and not self.has_groups_of_terms

    @property
    def turns(self) -> list[str]:
        """The variables of the loops around it that it uses."""
        accesses = [self.a.access, *self.accesses]
        sizes = [*(x.address for x in accesses), self.hides_block, self.hides_terms]
        sizes.append(self.first_row)
        return sorted({name for x in sizes if x for name in x.dims if name.startswith("$turn")})

    def with_accesses(self, change: Callable[[Access], Access]) -> Product:
        a, b, c = (x.with_accesses(change) for x in (self.a, self.b, self.c))
        bias, ends = (x and change(x) for x in (self.bias, self.ends))
        word = change(self.word) if isinstance(self.word, Access) else self.word
        scales = self.scales and (change(self.scales[0]), change(self.scales[1]))
        new = replace(self, a=a, b=b, c=c, bias=bias, word=word, ends=ends, scales=scales)
        new = replace(new, first=self.first and self.first.with_accesses(change))
        new = replace(new, further=tuple(x.with_accesses(change) for x in self.further))
        *reads, result = (access.memory for access in new.accesses)
        writes = (result, *[a.access.memory] * bool(self.first))
        return replace(new, reads=(*dict.fromkeys(reads),), writes=writes)

    def lines(self) -> list[str]:
        a, b, c = (f"{x.access.memory.name}[{x.access.address}]" for x in (self.a, self.b, self.c))
        after = [f"plus {x.a.access.memory.name} @ {x.b.access.memory.name}" for x in self.further]
        after += [f"plus {self.bias.memory.name}"] if self.bias else []
        after += [f"or picked from {x.table.memory.name}" for x in [self.b.picks] if x]
        flags = {
            "with MX scales": self.scales is not None,
            "relu": self.has_relu,
            "quantised": self.word is not None,
            "saturated": self.saturates,
            "by groups": self.ends is not None,
            "but for hidden blocks": bool(self.hides_block or self.hides_terms),
        }
        ranges = ", ".join(f"{axis} < {n}" for axis, n in (self.extents | self.taps).items())
        own = ", ".join([f"matmul {c} = {a} @ {b}", *after, *filter(flags.get, flags)])
        return [*(self.first.lines() if self.first else ()), f"{own} for {ranges}"]


class ProductMaker:
    """`stored` and `stored_at` are those of `Factors`."""

    def __init__(
        self,
        tracer: Tracer,
        target: Target,
        stored: Callable[[Node], Node],
        stored_at: Callable[[Node, Shape, Size], Memory],
        refusals: list[str],
    ) -> None:
        self._tracer, self._arch, self._stored = tracer, target.arch, stored
        self._factors = Factors(tracer, stored, stored_at, has_own_code=bool(target.arch.cube))
        self._refusals, self._may_call = refusals, target.tier == "library"
        self._cube = target.arch.cube
        self._is_on = bool(self._cube) or self._may_call
        # The ends of those epilogues that are whole outputs, and of those that feed a product.
        self._outputs, self._feeding = set[Node](), set[Node]()
        self._firsts: dict[Memory, Product] = {}

    def prepared(self, roots: Sequence[Node]) -> tuple[list[Node], list[Size]]:
        """With each product in a form that the cube unit takes. The sizes bound their positions."""
        facts = self._tracer.facts
        roots, bounds = narrowed(
            prepared(roots, lambda x: self._is_on and self.takes(x), gives_zeros=bool(self._cube))
        )
        if not self._cube or not any(type(x.primitive) is Matmul for x in walk(roots)):
            return roots, bounds
        new: dict[Node, Node] = {}
        for node in walk(roots):
            same = replace(node, operands=tuple(new[x] for x in node.operands))
            if type(node.primitive) is Matmul and not self._is_for_vectors(same):
                forms = filter(None, (find(same, facts) for find in (microscaled, windowed)))
                same = next((x for x in forms if self._dtypes(Epilogue(x, x), self._cube)), same)
            new[node] = same
        return [new[root] for root in roots], bounds

    def chosen(
        self, roots: Sequence[Node], views: Mapping[Node, Node]
    ) -> dict[Node, tuple[Epilogue, Node | None]]:
        """The longest epilogues that the chip takes, by their results, with the view to write."""
        found: dict[Node, tuple[Epilogue, Node | None]] = {}
        reshapes = (x for x in views if isinstance(x.primitive, Reshape))
        inner = {x.operands[0]: tensors.reshaped(views[x], x.operands[0].shape) for x in reshapes}
        views = {**inner, **views}
        for epilogue in (each for each in epilogues(roots) if each.sums not in found):
            if not self._is_on or self._is_for_vectors(epilogue.sums):
                continue
            is_bare = epilogue.result is epilogue.sums
            if self.takes(epilogue.sums) if is_bare else self._dtypes(epilogue, self._cube):
                has_own_place = epilogue.is_clipped or has_channels_as_rows(epilogue.sums)
                view = None if has_own_place else views.get(epilogue.result)
                is_written = view and self._can_write(epilogue, view, self._cube)
                found[epilogue.sums] = epilogue, view if is_written else None
        results = {epilogue.result: (epilogue, view) for epilogue, view in found.values()}
        self._outputs |= results.keys() & views.keys()
        if self._cube and len(found) > 1:
            self._feeding |= {x for x in _only_left_factors(roots, found) if x in results}
        return results

    def takes(self, sums: Node) -> bool:
        try:
            dtypes_for(Epilogue(sums, sums), self._arch, self._cube, self._can_read)
        except Unsupported as why:
            self._refusals.append(f"{why}, so the vector unit multiplies, which is slow")
            return False
        return True

    def in_memory(self, sums: Node, factor: Node, at: int) -> Node:
        """An operand of a product in panels, as a view of what the cube unit can take."""
        if not (dtypes := self._dtypes(Epilogue(sums, sums), self._cube)):
            return factor
        narrow = narrowest(factor)
        dtype = narrow.dtype if narrow.dtype in dtypes else dtypes.a
        view, is_plain = tensors.cast(narrow, dtype), type(sums.primitive) is Matmul
        parts = _cut(view, -1 - at, joined_lengths(view, -1 - at)) if is_plain else []
        if not all(self._factors.lies(x, has_runs=is_plain and not at) for x in parts or [view]):
            view = self._factors.operand(view, may_transpose=True, may_be_nz=True)
        return tensors.exactly(view, factor.dtype)

    def gathered(self, sums: Node) -> Gathered | None:
        """Its second operand, if the cube cores can pick the rows of that themselves."""
        if not self._cube or type(sums.primitive) is not Matmul:
            return None
        b, dtypes = narrowest(sums.operands[1]), self._dtypes(Epilogue(sums, sums), self._cube)
        return gathered(self._tracer, b, sums.shape) if dtypes and dtypes[1] is b.dtype else None

    def _with_picks(self, a: Node, b: Gathered, c: Node) -> Product:
        if not (_is_of_a_turn(a) and self._factors.lies(a, has_runs=True)):
            a = self._factors.operand(a, may_transpose=a.dtype is not I8, may_be_nz=True)
        step = self._plain(a, b.copy(self._stored), c, c.shape[:-2])
        index = tuple(map(Size.of, (*step.batch, step.inner, step.column)))
        return replace(step, b=replace(step.b, picks=b.picks(self._stored, index)))

    def _in_parts(self, a: Node, b: Node, c: Node) -> Product | None:
        """Operands that are joined along the terms stay apart. Their products add up in L0C."""
        lengths, has_runs = joined_lengths(b, -2) or joined_lengths(a, -1), _is_of_a_turn(a)
        rights = _cut(b, -2, lengths)
        if not lengths or not all(self._factors.lies(x, has_runs=False) for x in rights):
            return None
        if not all(self._factors.lies(x, has_runs) for x in _cut(a, -1, lengths)):
            a = self._stored(a)
        pairs = zip(_cut(a, -1, lengths), rights, strict=True)
        step, *further = (self._plain(*pair, c, c.shape[:-2]) for pair in pairs)
        turned = {(x.a.is_transposed, x.b.is_transposed) for x in (step, *further)}
        return replace(step, further=(*further,)) if len(turned) == 1 else None

    def _dtypes(self, epilogue: Epilogue, cube: CubeUnit | None) -> Dtypes | None:
        with suppress(Unsupported):
            return dtypes_for(epilogue, self._arch, cube, self._can_read)
        return None

    def _can_read(self, sums: Node) -> bool:
        """Whether the cube unit can take operands of four bits as they lie."""
        views, matrices = [narrowest(x) for x in sums.operands[:2]], []
        for view in views:
            index = self._factors.index(view.shape)
            if not (matrix := matrix_of(self._tracer, view, index)) or matrix.strip:
                return False
            along = str(index[-2] if matrix.is_transposed else index[-1])
            row_start = substituted(matrix.access.address, {along: ZERO})
            if row_start % 2 != ZERO:
                return False
            matrices.append(matrix)
        a, b = matrices
        if not sums.dtype.is_float:
            return not a.is_transposed and type(sums.primitive) is Matmul
        # The spare halves of two last bytes may hold anything, and would be multiplied.
        is_even = self._tracer.facts.divides(Size.of(2), views[0].shape[-1])
        return is_even or a.is_transposed or not b.is_transposed

    def _is_for_vectors(self, sums: Node) -> bool:
        """Whether it has windows and one filter, so that the cube unit would gain nothing."""
        if type(sums.primitive) is not Matmul:
            return False
        a, b = sums.operands
        once = [b] * (a.shape[-2] == ONE) + [a] * (b.shape[-1] == ONE)
        steps = walk(once, lambda x: x.operands if isinstance(x.primitive, (*VIEWS, Cast)) else ())
        return any(isinstance(x.primitive, Windows) for x in steps)

    def _can_write(self, epilogue: Epilogue, view: Node, cube: CubeUnit | None) -> bool:
        has_runs = bool(cube) and type(epilogue.sums.primitive) is Matmul and _is_of_a_turn(view)
        c, arch = (
            matrix_of(self._tracer, view, self._factors.index(view.shape), has_runs),
            self._arch,
        )
        if not c or c.is_transposed or not c.strip:
            return bool(c and not c.is_transposed)
        of_floats = (16, *[8] * arch.has_channel_split)
        widths = {F32: of_floats, I8: (32,), U8: (32,)}.get(view.dtype, (16,))
        has_relu = bool(cube) or arch.matmul_relu == "config"
        return c.strip in widths and (has_relu or not epilogue.has_relu)

    def product(
        self, epilogue: Epilogue, view: Node, word: Node | None, masks: list[Mask]
    ) -> Product:
        """`word` is the epilogue's, if the host can work that out. `masks` hide its result."""
        dtypes, kind = self._dtypes(epilogue, self._cube), epilogue.sums.primitive
        assert dtypes
        given, is_ragged = epilogue.sums.operands, isinstance(kind, Ragged)
        zeros = [*masks_before(given[0])] if type(kind) is Matmul else []
        a, b = (tensors.cast(narrowest(x), own) for x, own in zip(given, dtypes[:2], strict=False))
        if isinstance(kind, Windowed):
            matrices, axes, depth, taps = with_windows(self._factors, epilogue.sums, a, b, view)
            step = replace(self._bare(matrices, axes, depth), taps=taps)
        elif type(kind) is Matmul and not zeros and (in_parts := self._in_parts(a, b, view)):
            step = in_parts
        elif rows := self.gathered(epilogue.sums):
            step = self._with_picks(a, rows, view)
        else:
            if not (
                type(kind) is Matmul and _is_of_a_turn(a) and self._factors.lies(a, has_runs=True)
            ):
                may_transpose = not (dtypes.a is I8 and self._arch.matmul_uses_ub)
                a = self._factors.operand(a, may_transpose, not is_ragged)
            may_be_nz = not isinstance(kind, Ragged) or bool(self._cube and not kind.of_terms)
            b = self._factors.operand(b, may_transpose=True, may_be_nz=may_be_nz)
            if type(kind) is Matmul and not (masks or zeros):
                a, b, view = self._tall(a, b, view)
            step = self._plain(a, b, view, given[2].shape if is_ragged else view.shape[:-2])
        batch, row, column, inner = step.batch, step.row, step.column, step.inner
        if isinstance(kind, Microscaled):
            first, second = (
                scales_in(
                    self._factors.memory(x), (*map(Size.of, batch),), Size.of(line), Size.of(inner)
                )
                for x, line in zip(given[2:], (row, column), strict=True)
            )
            step = replace(step, scales=(first, second))
        if epilogue.bias and dtypes.bias:
            bias = tensors.cast(narrowest(epilogue.bias), dtypes.bias)
            step = replace(step, bias=self._factors.row(bias, column))
        if epilogue.word:
            word_or_row = word or self._factors.row(epilogue.word, column)
            is_per_column = product(epilogue.word.shape) != ONE
            step = replace(step, word=word_or_row, is_per_column=is_per_column)
        if isinstance(kind, Ragged):
            is_read = self._cube and narrowest(given[2]).dtype is I32
            ends = self._factors.row(narrowest(given[2]) if is_read else given[2], batch[0])
            step = replace(step, ends=ends, has_groups_of_terms=kind.of_terms)
            step = replace(step, first_row=kind.first_row, all_rows=kind.all_rows)
        elif not (self._arch.matmul_uses_ub or has_channels_as_rows(epilogue.sums)):
            hides_block = self._slack(masks, [*batch, row, column], "column")
            hides_terms = self._slack(zeros, [*batch, row, inner], "term")
            step = replace(step, hides_block=hides_block, hides_terms=hides_terms)
        step = replace(step, has_relu=epilogue.has_relu, saturates=epilogue.saturates)
        step = replace(step, first=self._first_of(step)).with_accesses(lambda access: access)
        if epilogue.result in self._feeding and not step.first:
            self._firsts[step.c.access.memory] = step
        return replace(step, is_called=not self._cube or self._is_one_call(step, epilogue, view))

    def _is_one_call(self, step: Product, epilogue: Epilogue, view: Node) -> bool:
        """Whether it makes an output from inputs, as the vendor's Matmul does on its own."""
        return (
            self._may_call
            and epilogue.result in self._outputs
            and all(memory.role == "input" for memory in step.reads)
            and type(epilogue.sums.primitive) is Matmul
            and not (step.first or step.further or step.turns)
            and self._dtypes(epilogue, None) == self._dtypes(epilogue, self._cube)
            and self._can_write(epilogue, view, None)
        )

    def _first_of(self, step: Product) -> Product | None:
        """The product whose result is `a`, row for row, in a dtype that Fixpipe writes to L1."""
        a, first = step.a, self._firsts.get(step.a.access.memory)
        if not first or a.is_transposed or a.access.memory.dtype.bits > 16 or step.taps:
            return None
        if any(x.ends or x.further or x.hides_block or x.hides_terms for x in (first, step)):
            return None
        is_alike = (first.batch, first.row) == (step.batch, step.row)
        is_whole = self._tracer.facts.are_equal(first.extents[first.column], step.depth)
        written = substituted(first.c.access.address, {first.column: Size.of(step.inner)})
        return first if is_alike and is_whole and written == a.access.address else None

    def _tall(self, a: Node, b: Node, c: Node) -> tuple[Node, Node, Node]:
        """One tall product reads `b` far less often than a batch of short ones does."""
        for at in range(-c.type.rank, -2):
            if product(b.shape[at:-2]) == ONE:
                left, result = (
                    tensors.reshaped(x, [*x.shape[:at], product(x.shape[at:-1]), x.shape[-1]])
                    for x in (a, c)
                )
                tall = left, tensors.reshaped(b, [*b.shape[:at], *b.shape[-2:]]), result
                if all(matrix_of(self._tracer, x, self._factors.index(x.shape)) for x in tall):
                    return tall
        return a, b, c

    def _plain(self, a: Node, b: Node, c: Node, lead: Shape) -> Product:
        *batch, row, column, inner = axes = self._factors.axes([*lead, *c.shape[-2:], a.shape[-1]])
        places = ((a, row, inner), (b, inner, column), (c, row, column))
        return self._bare(
            [self._factors.matrix(x, *batch, i, j) for x, i, j in places], axes, a.shape[-1]
        )

    def _bare(self, matrices: Sequence[Matrix], axes: Sequence[str], depth: Size) -> Product:
        (a, b, c), (*batch, row, column, inner) = matrices, axes
        extents = {axis: self._tracer.domains.extents[axis] for axis in axes[:-1]}
        return Product((), (), a, b, c, tuple(batch), row, column, extents, depth, inner)

    def _slack(self, masks: Sequence[Mask], axes: Sequence[str], across: str) -> Size | None:
        """Of the block that has `$rows` from `$row` on, and so on."""
        names = {axes[-2]: "$row", axes[-1]: f"${across}"}

        def along(axis: str) -> Span:
            if name := names.get(axis):
                return Span(Size.of(name), Size.of(name) + Size.of(f"{name}s") - 1, ONE)
            return Span.at(Size.of(f"$at_{axis[1:]}"))

        slacks = []
        for condition, truth in masks:
            index = broadcast_index(tuple(map(Size.of, axes)), condition.shape)
            with suppress(Unfusable, Refinement):
                slacks.append(slack_of(self._tracer.element(condition, index), truth, along))
        return combined(larger, slacks)


def _cut(view: Node, axis: int, lengths: Sequence[Size]) -> list[Node]:
    starts = itertools.accumulate(lengths, initial=ZERO)
    parts = zip(starts, lengths, strict=False)
    return [tensors.sliced(view, view.type.rank + axis, *part) for part in parts]


def _is_of_a_turn(view: Node) -> bool:
    steps = (x.primitive for x in walk([view]))
    return any(isinstance(x, Slice) and not is_known_to_host(x.start) for x in steps)


def _only_left_factors(roots: Sequence[Node], products: Collection[Node]) -> Iterator[Node]:
    """The tensors whose one use is as the first operand of one of these."""
    uses = tensors.uses_in(roots)
    for node in (each.operands[0] for each in products):
        while uses[node] == 1:
            yield node
            if not isinstance(node.primitive, Cast | Exactly | Reshape):
                break
            (node,) = node.operands


def with_operands(epilogue: Epilogue, new: Callable[[Node], Node]) -> Epilogue:
    sums = replace(epilogue.sums, operands=tuple(map(new, epilogue.sums.operands)))
    bias, word = (x and new(x) for x in (epilogue.bias, epilogue.word))
    return replace(epilogue, sums=sums, bias=bias, word=word)
