"""The loops that are open while a routine is written, and where in them each value is computed.

A value goes in the outermost loop that has all its axes. If even there it would not change from
turn to turn, it goes under a condition, and keeps its buffer for as long as it is right.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import larger, smaller, substituted
from opdsl.kernel.loops.nest import Axes
from opdsl.kernel.lower.values import LAYERS, TILE_COLS, TILE_LAYERS, TILE_ROWS, count_of
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.tile.routines import CORE, EXCHANGE, PARTS, TEAMS, Buffer, TileSize
from opdsl.kernel.tile.statements import (
    For,
    Formula,
    If,
    Let,
    Meet,
    Place,
    Register,
    Scalar,
    Set,
    Statement,
    View,
    holds,
    updated,
)
from opdsl.numerics.dtypes import BOOL, I64, DType

_MOST_ROWS = 255 * 8  # of one `Brcb`
_MOST_COLUMNS = 1 << 16
_REPEAT = 128  # elements, at most


def inverse(condition: Scalar) -> Formula:
    return Formula("invert", BOOL, (condition,))


@dataclass(frozen=True)
class Leg:
    """A walk that starts `skipped` tiles on, and is left after about so many `turns`."""

    skipped: Size
    turns: Size


@dataclass(eq=False)
class Block:
    scope: Scope
    statements: list[Statement] = field(default_factory=list)
    values: dict[Hashable, Scalar] = field(default_factory=dict)


class Scope:
    """The body of a loop or a condition. `token` stands for it among a value's axes."""

    def __init__(self, origin: Block | None, axes: Axes, token: str) -> None:
        self.origin, self.axes, self.token = origin, axes, token
        self.parent = origin.scope if origin else None
        self.claimed: Axes = ()  # of a loop around it
        self.meetings: Size | None = None  # in each turn, if it walks tiles
        self.is_shared = False  # whether the cores of a team each take some of its turns
        self.is_apart = False  # whether nothing that it needs is computed before it
        self.main = Block(self)
        self.held: dict[frozenset[str], Block] = {}  # what stays while these axes do not move
        self.again = Block(self)  # what an earlier loop over the same axes has computed
        self.passes: dict[Axes, dict[Hashable, Scalar]] = {}  # the values of such loops inside it

    @property
    def chain(self) -> list[Scope]:
        """From itself outwards."""
        return [self, *self.parent.chain] if self.parent else [self]

    @property
    def earlier(self) -> Mapping[Hashable, Scalar]:
        return self.parent.passes.get(self.axes, {}) if self.parent and self.axes else {}


class Code:
    """A routine, as it is being written."""

    def __init__(
        self,
        schedule: Schedule,
        extents: Mapping[str, Size],
        outer: Axes,
        is_mirrored: bool = False,
    ) -> None:
        """If it `is_mirrored`, a job has two tiles, so that a triangle is shared evenly."""
        self._mirrored = schedule.row_of(outer) if is_mirrored else None
        self.schedule, self.extents, self.outer, self._order = (
            schedule,
            extents,
            outer,
            schedule.order,
        )
        if layers := schedule.layers:
            self.extents = {**extents, LAYERS: extents[layers]}
            self.outer = tuple(LAYERS if axis == layers else axis for axis in outer)
            self._order = (*(LAYERS if axis == layers else axis for axis in self._order), layers)
        self.buffers: dict[str, Buffer] = {}
        self.aliases: dict[str, str] = {}  # buffers that turn out to be one
        self.naturals: list[Size] = []  # the host keeps each from being negative
        self.exchanged = ZERO  # bytes of the workspace for each team
        self.most = {TILE_ROWS: _MOST_ROWS, TILE_COLS: _MOST_COLUMNS, TILE_LAYERS: _MOST_ROWS}
        self.untiled: set[str] = set()  # axes of the schedule's tile that no loop walks
        self.other_sizes: dict[Size, TileSize] = {}  # which the host chooses beside the tile's
        self.root = Scope(None, (), "%root")
        self.block = self.root.main
        self._numbers = itertools.count(1)
        self._names: set[str] = set()
        self._suffixes: dict[str, int] = {}  # the last that each name has been given
        self._padded: set[str] = set()
        self._lets: dict[Size, Size] = {}
        self.jobs = product(map(self.tiles, self.outer))
        for axis in (x for x in schedule.order if schedule.has_one_tile and x not in outer):
            self.naturals += self.tile_size(axis) - extents[axis], extents[axis] - 1
            self.block.statements += self._positions(ZERO, (axis,))

    def emit(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    def limit(self, size: Size, most: int | None) -> None:
        self.most[size] = min(self.most[size], most or self.most[size])

    def leave_to_host(self, size: Size, extent: Size, granule: int, most: int) -> None:
        extent = (
            larger(extent, self.other_sizes[size].extent) if size in self.other_sizes else extent
        )
        self.other_sizes[size] = TileSize(str(size), extent, granule, most)

    def serial(self) -> int:
        return next(self._numbers)

    def name(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            number = self._suffixes[wanted] = self._suffixes.get(wanted, 1) + 1
            name = f"{wanted}{number}"
        self._names.add(name)
        return name

    def buffer(self, name: str, dtype: DType, count: Size, **marks: bool) -> View:
        self.buffers[name := self.name(name)] = Buffer(dtype, self.for_host(count), **marks)
        return View(name, dtype)

    def for_host(self, size: Size) -> Size:
        """The host adds up the room, and knows nothing of the kernel's constants."""
        values = {str(known): value for value, known in self._lets.items()}
        while size.dims & values.keys():
            size = substituted(size, values)
        return size

    def pad(self, view: View) -> None:
        """Gives its buffer room for a repeat after its last element."""
        if (name := view.buffer) not in self._padded:
            self._padded.add(name)
            self.buffers[name] = replace(
                self.buffers[name], count=self.buffers[name].count + _REPEAT
            )

    def reserve(self, dtype: DType, count: Size) -> Place:
        """Room in the workspace for this core's team alone."""
        count = ceil_div(self.for_host(count) * dtype.bits, 64) * (64 // dtype.bits)
        start = self.exchanged * TEAMS // (dtype.bits // 8) + self.team * count
        self.exchanged += count * (dtype.bits // 8)
        return Place(EXCHANGE, dtype, self.constant("ownRoom", start))

    def meet(self, times: Size = ONE) -> None:
        """`times` is how often this is reached in a turn of the loop over tiles around it."""
        self.emit(Meet())
        self._count_meetings(times)

    def _count_meetings(self, count: Size) -> None:
        for scope in [x for x in self.block.scope.chain if x.meetings is not None][:1]:
            scope.meetings = count + (scope.meetings or ZERO)

    def let(self, name: str, value: Scalar, dtype: DType = I64) -> Size:
        self.emit(Let(name := self.name(f"${name}"), dtype, value))
        return Size.of(name)

    def expecting(self, name: str, count: Size, expected: Size) -> Size:
        """`expected` has no variables but those that the host sets."""
        self.emit(Let(name := self.name(f"${name}"), I64, count, expected))
        return Size.of(name)

    def update(self, variable: Size, value: Scalar) -> None:
        self.emit(updated(variable, value))

    def constant(self, name: str, value: Size) -> Size:
        """A size that is the same throughout, worked out once."""
        if value.constant is not None or value.dim:
            return value
        if value not in self._lets:
            with self.at(self.root.main):
                self._lets[value] = self.let(name, value)
        return self._lets[value]

    def _role(self, axis: str) -> tuple[Size, str] | None:
        """If it is cut into tiles, their size, and the variable for where one starts."""
        if axis in self.schedule.rows:
            return TILE_ROWS, "$row"
        if axis in self.schedule.columns:
            return TILE_COLS, "$col"
        return (TILE_LAYERS, "$layer") if axis == LAYERS else None

    def tile_size(self, axis: str) -> Size:
        return role[0] if (role := self._role(axis)) else ONE

    def tiles(self, axis: str) -> Size:
        each = 2 if axis == self._mirrored else 1
        return ceil_div(self.extents[axis], self.tile_size(axis) * each)

    def team_place(self, is_shared: bool) -> tuple[Size, Size]:
        """This core's place among those that share a loop, and how many do."""
        return (self.part, PARTS) if is_shared else (ZERO, ONE)

    def turns(self, axes: Iterable[str], is_shared: bool) -> Size:
        """The most tiles of some inner axes that a core has."""
        return ceil_div(product(map(self.tiles, axes)), PARTS if is_shared else ONE)

    def turn(self, axes: Collection[str], is_shared: bool) -> Size:
        """Which of those the open loops are at."""
        number = ZERO
        for axis in (each for each in self._order if each in axes):
            number = number * self.tiles(axis) + self.size(Size.of(axis)) // self.tile_size(axis)
        return number // PARTS if is_shared else number

    def _variables(self, axis: str) -> tuple[Size, Size]:
        """Those that hold the tile's first index on an axis, and how many it has."""
        if role := self._role(axis):
            return Size.of(role[1]), Size.of(f"{role[1]}s")
        return Size.of(f"$at_{axis[1:]}"), ONE

    def size(self, size: Size) -> Size:
        """With variables in place of the axes."""
        axes = {name.rstrip("'") for name in size.dims if name[0] == "#"}
        pairs = (
            zip((axis, str(count_of(axis))), self._variables(axis), strict=True) for axis in axes
        )
        return substituted(size, dict(itertools.chain(*pairs)))

    def bind(self, axis: str, first: Size, count: Size = ONE) -> None:
        """Places the tile on an axis, for the rest of the open scope."""
        self.block.scope.claimed += (axis,)
        for variable, value in zip(self._variables(axis), (first, count), strict=True):
            if variable != ONE:
                self.emit(Let(str(variable), I64, value))

    def home(self, axes: frozenset[str]) -> Scope:
        chain = self.block.scope.chain
        own = (x for x in chain if x.is_apart or axes & {*x.axes, *x.claimed, x.token})
        return next(own, self.root)

    def open_in(self, scope: Scope) -> Block:
        """The block of a scope that holds what is now being written, at whatever depth."""
        block = self.block
        while block.scope is not scope and block.scope.origin:
            block = block.scope.origin
        return block

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        before, self.block = self.block, block
        try:
            yield
        finally:
            self.block = before

    @contextmanager
    def _inside(self, axes: Axes = ()) -> Iterator[Scope]:
        scope = Scope(self.block, axes, f"%{self.serial()}")
        with self.at(scope.main):
            yield scope

    @contextmanager
    def apart(self) -> Iterator[None]:
        """A long stretch of code that makes its own constants, so that they take no room beyond."""
        with self._inside() as scope:
            scope.is_apart = True
            yield
        self.block.statements += scope.main.statements

    @contextmanager
    def only_if(
        self, condition: Scalar, expected: Size = ONE, rebinding: Axes = (), remark: str = ""
    ) -> Iterator[None]:
        """What varies along `rebinding` is computed inside, and not before."""
        with self._inside() as scope:
            scope.claimed = rebinding
            yield
        self.emit(If(condition, tuple(scope.main.statements), expected, remark=remark))

    @contextmanager
    def now_and_then(self, condition: Scalar, once_in: Size) -> Iterator[None]:
        """The condition is expected to hold once in so many turns of the loop around it."""
        with self._inside() as scope:
            yield
        self.emit(If(condition, tuple(scope.main.statements), once_in=once_in))

    @contextmanager
    def seldom(self, condition: Scalar, times: Size, rebinding: Axes = ()) -> Iterator[None]:
        """The condition is expected to hold so many times on a core."""
        with self._inside() as scope:
            scope.claimed = rebinding
            yield
        self.emit(If(condition, tuple(scope.main.statements), ZERO, times))

    @contextmanager
    def counting(
        self,
        name: str,
        stop: Size,
        start: Size = ZERO,
        step: object = 1,
        expected: Size | None = None,
        premise: str = "",
        is_tiled: bool = False,
    ) -> Iterator[Size]:
        """`step` is a number, or a function of the variable."""
        variable = Size.of(name := self.name(f"${name}"))
        stride = step(variable) if callable(step) else Size.of(step)  # type: ignore[arg-type]
        with self._inside() as scope:
            yield variable
        turns = ceil_div(stop - start, stride) if expected is None else expected
        body = tuple(scope.main.statements)
        self.emit(For(name, start, stop, body, stride, is_tiled, expected=turns, premise=premise))

    @property
    def team(self) -> Size:
        return self.constant("team", CORE // PARTS) if self.schedule.shares_jobs else CORE

    @property
    def part(self) -> Size:
        return self.constant("part", CORE % PARTS)

    @property
    def own_jobs(self) -> tuple[Size, Size]:
        jobs = self.constant("jobs", self._count(self.outer))
        first = self.constant("firstJob", jobs * self.team // TEAMS)
        return first, self.constant("endJob", smaller(jobs * (self.team + 1) // TEAMS, jobs))

    def _count(self, axes: Sequence[str]) -> Size:
        return product(self.constant(f"tiles_{axis[1:]}", self.tiles(axis)) for axis in axes)

    @contextmanager
    def at_each_tile(self) -> Iterator[None]:
        """Of the outer axes: one for each job, or for each of its layers."""
        with self.walking(self.outer):
            if not (layers := self.schedule.layers):
                with self._with_mirror_image() if self._mirrored else nullcontext():
                    yield
                return
            with self._inside((layers,)) as scope:
                yield
            (first, count), name = self._variables(LAYERS), str(self._variables(layers)[0])
            body = (*self._head(scope, TILE_LAYERS), *scope.main.statements)
            self.emit(For(name, first, first + count, body, is_tiled=True, expected=TILE_LAYERS))

    @contextmanager
    def _with_mirror_image(self) -> Iterator[None]:
        """The job's own tile, and then the one across the centre, unless it is in the same row."""
        axes = (*self.schedule.rows, *self.schedule.columns)
        own = [self.let("own", self._variables(axis)[0]) for axis in axes]
        sizes = [(self.tile_size(axis), self.extents[axis]) for axis in axes]
        far = [(n - 1) // size * size - at for (size, n), at in zip(sizes, own, strict=True)]
        with self.counting("side", smaller(far[0] - own[0], 1) + 1, expected=Size.of(2)) as side:
            for axis, (size, extent), near, other in zip(axes, sizes, own, far, strict=True):
                count = smaller(size, extent - self._variables(axis)[0])
                self.bind(axis, near + side * (other - near), count)
            yield

    @property
    def tile_scope(self) -> Scope:
        """The one that `at_each_tile` has opened."""
        return self.block.scope.chain[-3 if self.schedule.layers else -2]

    @contextmanager
    def walking(
        self, axes: Sequence[str], is_shared: bool = False, leg: Leg | None = None
    ) -> Iterator[Size]:
        """One loop over the tiles of some axes. The outermost is that over a team's jobs."""
        ordered = tuple(axis for axis in self._order if axis in axes)
        is_job, count = self.block.scope is self.root, self._count(ordered)
        start, stop = self.own_jobs if is_job else (self.part if is_shared else ZERO, count)
        step = PARTS if is_shared else ONE
        turns = ceil_div(product(map(self.tiles, ordered)), TEAMS if is_job else step)
        skipped, turns = (leg.skipped, smaller(turns, leg.turns)) if leg else (ZERO, turns)
        around = sum(scope.meetings is not None for scope in self.block.scope.chain)
        name = "$job" if is_job else "$step" + "In" * (around - 1)
        with self._inside(ordered) as scope:
            scope.meetings, scope.is_shared = ZERO, is_shared
            yield (turn := Size.of(name))
        known = self.block.scope.passes.setdefault(ordered, {})
        known |= {key: x for key, x in scope.main.values.items() if isinstance(x, View)}
        head = self._head(scope, turns)
        if self.schedule.has_one_tile and not is_job:
            self.block.statements += (*head, *scope.main.statements)
            return
        if scope.again.statements:
            is_needed = smaller(turns - 1, 1)
            head.append(
                If(
                    holds(stop - start, ">", step),
                    tuple(scope.again.statements),
                    is_needed,
                    remark="else the last pass has left it here",
                )
            )
        body = (*self._positions(turn, ordered), *head, *scope.main.statements)
        self.emit(For(name, start + skipped, stop, body, step, is_tiled=True, expected=turns))
        if scope.meetings and scope.meetings != ZERO:
            most = self.constant("mostTurns", ceil_div(count, TEAMS if is_job else step))
            self._count_meetings(most * scope.meetings)
            idle = (most - ceil_div(larger(stop - start, 0), step)) * scope.meetings
            with self.only_if(holds(PARTS, ">", 1), ZERO), self.counting("idle", idle):
                self.emit(Meet(remark="for the cores that have a turn more"))

    @contextmanager
    def listing(self, axes: Sequence[str], is_shared: bool) -> Iterator[None]:
        """A plain loop over the tiles that `walking` would take inside a job."""
        ordered = tuple(axis for axis in self._order if axis in axes)
        start, step = self.team_place(is_shared)
        turns = self.turns(ordered, is_shared)
        with self.counting("ahead", self._count(ordered), start, step, turns) as turn:
            self.block.statements += self._positions(turn, ordered)
            yield

    def _positions(self, turn: Size, axes: Axes) -> Iterator[Let]:
        for place, axis in enumerate(axes):
            index = turn // self._count(axes[place + 1 :])
            index = index % self._count([axis]) if place else index
            first, count = self._variables(axis)
            yield Let(str(first), I64, index * self.tile_size(axis))
            if count != ONE:
                yield Let(
                    str(count), I64, smaller(self.tile_size(axis), self.extents[axis] - first)
                )

    def _head(self, scope: Scope, turns: Size) -> list[Statement]:
        """What a loop holds. That of fewer axes comes first, since the rest may follow from it."""
        return [self._while_held(scope, axes, turns) for axes in sorted(scope.held, key=len)]

    def _while_held(self, scope: Scope, axes: frozenset[str], turns: Size) -> Statement:
        where = ZERO
        for axis in (each for each in self._order if each in axes):
            where = where * self.extents[axis] + self._variables(axis)[0]
        with self.at(self.root.main):
            name = "_".join(["held", *(axis[1:] for axis in sorted(axes))])
            held = Register(str(self.let(name, -ONE)), I64)
        body = (Set(held, where), *scope.held[axes].statements)
        # It changes in every turn unless its own axes have one tile among those that move faster.
        opened = [axis for each in reversed(scope.chain) for axis in each.axes]
        last_ignored = max(place for place, axis in enumerate(opened) if axis not in axes)
        faster = [axis for axis in opened[last_ignored:] if axis in axes]
        is_inner = any(axis not in self.outer for axis in faster)
        moves = product(self.tiles(x) for x in faster if x in self.outer) * (
            turns if is_inner else 1
        )
        slower = product(self.tiles(axis) for axis in opened[:last_ignored] if axis in axes)
        once = ceil_div(
            slower, TEAMS
        )  # for each of a core's own tiles on the axes that move slower
        remark = "it stays while it is the same"
        return If(holds(held, "!=", where), body, smaller(moves - 1, 1), once, remark=remark)

    def keep(self, view: Scalar) -> None:
        """It must outlive the turn that computes it."""
        if isinstance(view, View):
            self.buffers[view.buffer] = replace(self.buffers[view.buffer], is_held=True)
