"""Follows a body's variables, branches and loops, and takes a sample of a long loop's turns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from opdsl.ir.sizes import ONE, Size, ceil_div
from opdsl.kernel.estimate.formulas import function_of, guessed, scalar_function
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.statements import (
    Body,
    Compress,
    For,
    If,
    Leave,
    Let,
    Meet,
    Place,
    Register,
    Run,
    Scalar,
    Set,
    Statement,
    View,
    statements_in,
)
from opdsl.numerics.dtypes import I64

Action: TypeAlias = Callable[[], "bool | None"]  # true if the loop around it is to end
Turn: TypeAlias = dict[str, Any]  # the variables with which it starts
_Turn = TypeVar("_Turn")

_OPENING, _MOST_WHOLE = 2, 6  # turns
_UNHURRIED = 1500  # turns in all, after which a deep nest of loops gets the fewest samples
_MOST_FOLLOWED = 20_000  # of a loop whose turns depend on each other
# A fixed bound above the first is taken for a mere guard, and its loop to end after the second.
_LONGEST_MEANT, _OPEN_TURNS = 1024, 8
_NO_SKIPS = "the data lets the kernel skip no step"
_NO_DETOURS = "the data never makes the kernel take a slower path"
_TRIPS = "trips"
_GOLDEN = 0.6180339887


class Control:
    """Turns a body into a function. A subclass says what the other statements do."""

    most_samples = 8

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.guesses: dict[str, int] = {}  # for the variables that depend on data
        self.assumptions: dict[str, None] = {}
        self.turns_taken = 0
        self._is_in_doubt = False  # whether data may have ended the innermost loop
        self._is_ending = False  # whether it is taken to do so in this turn

    def action_of(self, statement: Statement) -> Action | None:
        raise NotImplementedError

    def stand_for(self, count: float, samples: Iterator[object]) -> None:
        """Each step of `samples` takes a turn. Together they stand for `count` turns."""
        raise NotImplementedError

    def around(self, loop: For, run: Action) -> Action:
        """What takes the place of a loop's own action."""
        return run

    def sizes(self, *sizes: Size) -> Callable[[], Any]:
        """A function that works them out, or guesses those that depend on data."""
        exact, variables = function_of(*sizes), self.variables

        def values() -> Any:
            try:
                return exact(variables)
            except (KeyError, ZeroDivisionError):
                found = [max(self.guess(size), 0) for size in sizes]
                return found if len(found) > 1 else found[0]

        return values

    def guess(self, size: Size) -> int:
        sources = self.guesses, self.variables
        return guessed(size, {x: own[x] for own in sources for x in size.dims if x in own})

    def forget(self, name: str, guess: int | None = None) -> None:
        self.variables.pop(name, None)
        self.guesses.pop(name, None)
        if guess is not None:
            self.guesses[name] = guess

    def block(self, body: Body, is_dry: bool = False) -> Action:
        """A dry one only sets variables. Many never run, so each is prepared at its first run."""
        waiting, actions = [*body], list[Action]()

        def run() -> bool:
            if waiting:
                actions.extend(x for each in waiting for x in self._actions(each, is_dry) if x)
                waiting.clear()
            for action in actions:  # noqa: SIM110  (a generator would double the time)
                if action():
                    return True
            return False

        return run

    def _actions(self, statement: Statement, is_dry: bool) -> Iterator[Action | None]:
        if not (is_dry or isinstance(statement, For | Leave)):
            yield self.action_of(statement)
        match statement:
            case Let(name, expected=Size() as usual):
                yield self._assignment(name, usual)
                yield lambda: self.assumptions.setdefault("scattered indices are spread evenly")
            case Let(name, dtype, View()) if statement.remark:  # the memory that it stands for
                yield self._assignment(name, Place(statement.remark, dtype))
            case Let(name, _, value) | Set(Register(name), value):
                yield self._assignment(name, value)
            case Compress(kept=Register(name)):
                yield lambda: self.forget(name)
            case If():
                yield self._branch(statement, is_dry)
            case For():
                run = _Loop(self, statement, is_dry).run
                yield run if is_dry else self.around(statement, run)
            case Leave():
                yield lambda: True

    def _assignment(self, name: str, value: Scalar) -> Action:
        function, variables = scalar_function(value), self.variables

        def assign() -> None:
            try:
                variables[name] = function(variables)
            except (KeyError, ZeroDivisionError):
                self.forget(name, self.guess(value) if isinstance(value, Size) else None)

        return assign

    def _branch(self, branch: If, is_dry: bool) -> Action:
        condition, variables = scalar_function(branch.condition), self.variables
        body, expected = self.block(branch.body, is_dry), self.sizes(branch.expected)
        leaves = any(isinstance(each, Leave) for each in branch.body)
        if branch.once_in != ONE and not is_dry:  # a sample of the turns might miss it
            once_in = self.sizes(branch.once_in)
            return lambda: self.stand_for(1 / once_in(), (body() for _ in range(1)))

        def choose() -> bool | None:
            try:
                is_taken = condition(variables)
            except (KeyError, ZeroDivisionError):
                is_taken = self._is_ending if leaves else expected() > 0
                self._is_in_doubt |= leaves
                if not (leaves or is_dry):
                    self.assumptions[_NO_SKIPS if is_taken else _NO_DETOURS] = None
            return body() if is_taken else None

        return choose


class _Loop:
    def __init__(self, control: Control, loop: For, is_dry: bool) -> None:
        self._control, self._loop, self._is_dry = control, loop, is_dry
        self._bounds, self._step = function_of(loop.start, loop.stop), control.sizes(loop.step)
        self._start, self._expected = control.sizes(loop.start), control.sizes(loop.expected)
        self._body = control.block(loop.body, is_dry)
        self._set = {name for name, _ in _settings(loop.body, (Set,))}
        self._carried = carried = _carried(loop.body)
        self._is_regular = not (_leaves(loop.body) or loop.name in loop.step.dims)
        self._is_even = self._is_regular and not carried
        self._is_open = (loop.stop.constant or 0) > _LONGEST_MEANT
        needed = self._set if self._is_even else carried
        may_sort = carried and self._is_regular and not (is_dry or _meets(loop.body))
        body, self._trips = _counting_trips(loop) if may_sort else (loop.body, [])
        self._dry = control.block(_slice(body, needed.union(self._trips)), is_dry=True)

    def run(self) -> None:
        control, loop, variables = self._control, self._loop, self._control.variables
        try:
            start, stop = self._bounds(variables)
        except (KeyError, ZeroDivisionError):
            start, count = self._start(), self._expected()
            variables[loop.name] = start
            stop = start + count * max(self._step(), 1)
            self._assume(f"a loop whose length depends on data takes {_turns(count)}")
        if self._is_even or (self._is_regular and self._carries_only_data(start)):
            self._evenly(range(start, stop, max(self._step(), 1)))
            return
        was_in_doubt, control._is_in_doubt = control._is_in_doubt, False
        turns, count = self._followed(start, stop)
        ending: Turn | None = None  # the turn that only finds that the loop is done
        if control._is_in_doubt:
            how = f"takes {'all its ' * (not self._is_open)}{_turns(count)}"
            if loop.expected != ONE and (usual := self._expected()) < count:
                ending = turns[usual] if usual < len(turns) else None
                turns, count, how = turns[:usual], usual, f"takes {_turns(usual)}"
            self._assume(f"a loop that data may end {how}")
        if not self._is_dry:
            last = {name: variables[name] for name in self._set if name in variables}
            for alike in self._by_trips(turns) if count == len(turns) else [turns]:
                self._sampled(alike, count + len(alike) - len(turns), variables.update)
            if ending:
                variables.update(ending)
                was_ending, control._is_ending = control._is_ending, True
                self._body()
                control._is_ending = was_ending
            variables.update(last)
        control._is_in_doubt = was_in_doubt

    def _by_trips(self, turns: list[Turn]) -> Iterable[list[Turn]]:
        """A sample could miss the few turns that have jobs, as among the groups of a product."""
        kinds = defaultdict[int, list[Turn]](list)
        for turn in turns:
            kinds[min(turn.pop(_TRIPS, 0), 2)].append(turn)
        return kinds.values()

    def _carries_only_data(self, first: int) -> bool:
        """Whether its first turn leaves nothing known, so that following the rest tells nothing."""
        control = self._control
        before = [(each, dict(each)) for each in (control.variables, control.guesses)]
        control.variables[self._loop.name] = first
        self._dry()
        is_unknown = self._carried.isdisjoint(control.variables)
        for each, held in before:
            each.clear()
            each.update(held)
        return is_unknown

    def _assume(self, text: str) -> None:
        if not self._is_dry:
            self._control.assumptions[self._loop.premise or text] = None

    def _evenly(self, values: range) -> None:
        name, variables = self._loop.name, self._control.variables

        def enter(value: int) -> None:
            if self._set and values.index(value) >= _OPENING:  # what the turn before has left
                variables[name] = value - values.step
                self._dry()
            variables[name] = value

        if not self._is_dry:
            self._sampled(values, len(values), enter)
        elif values:
            variables[name] = values[-1]
            self._dry()

    def _followed(self, value: int, stop: int) -> tuple[list[Turn], int]:
        """The turns, or the first of very many, and how many there are."""
        name, variables, start = self._loop.name, self._control.variables, value
        turns: list[Turn] = []
        while value < stop:
            if len(turns) == _MOST_FOLLOWED:
                return turns, len(turns) * (stop - start) // (value - start)
            if len(turns) == _OPEN_TURNS and self._is_open and self._control._is_in_doubt:
                break
            variables[name] = value
            turns.append({x: variables[x] for x in (name, *self._set) if x in variables})
            if self._dry():
                break
            if self._trips:
                turns[-1][_TRIPS] = sum(variables.get(x, 0) for x in self._trips)
            value += max(self._step(), 1)
        return turns, len(turns)

    def _sampled(self, turns: Sequence[_Turn], count: int, enter: Callable[[_Turn], None]) -> None:
        def take(at: int) -> None:
            self._control.turns_taken += 1
            enter(turns[at])
            self._body()

        is_hurried = self._control.turns_taken > _UNHURRIED
        most, opening = (1, 1) if is_hurried else (self._control.most_samples, _OPENING)
        inner = len(turns) - opening - 1
        if count <= (opening + 2 if is_hurried else _MOST_WHOLE):
            for at in range(count):
                take(at)
            return
        # Steps of the golden ratio fall in with no period that the turns may have.
        spread = (int(inner * ((0.3 + n * _GOLDEN) % 1)) for n in range(most))
        places = range(inner) if inner <= most else spread
        for at in range(opening):
            take(at)
        self._control.stand_for(count - opening - 1, map(take, (opening + at for at in places)))
        take(len(turns) - 1)


def _turns(count: int) -> str:
    return f"{count:,} turn{'s' * (count != 1)}"


def _settings(body: Body, kinds: tuple[type, ...] = (Let, Set)) -> Iterator[tuple[str, Scalar]]:
    for statement in statements_in(body):
        match statement:
            case Let(name, _, value) | Set(Register(name), value) if isinstance(statement, kinds):
                yield name, value


def sources_of(names: set[str], body: Body) -> set[str]:
    """With all the variables from which the body works those out."""
    settings = [(name, variables_of(value)) for name, value in _settings(body)]
    found = set(names)
    while more := {x for name, used in settings if name in found for x in used} - found:
        found |= more
    return found


def _carried(body: Body) -> set[str]:
    """The variables that a turn works out from what an earlier one has set."""
    own = {name for name, _ in _settings(body, (Let,))}
    changes = [(name, value) for name, value in _settings(body, (Set,)) if name not in own]
    return {name for name, value in changes if name in sources_of(variables_of(value), body)}


def _counting_trips(loop: For) -> tuple[Body, list[str]]:
    """Its body with a variable for the turns of each loop right inside, and their names."""
    body, names = list[Statement](), list[str]()
    for each in loop.body:
        if isinstance(each, For) and each.name not in each.step.dims:
            names.append(f"{each.name} {_TRIPS}")
            body.append(Let(names[-1], I64, larger(ceil_div(each.stop - each.start, each.step), 0)))
        body.append(each)
    return tuple(body), names


def _meets(body: Body) -> bool:
    return any(isinstance(each, Meet | Run) for each in statements_in(body))


def _leaves(body: Body) -> bool:
    return any(isinstance(x, Leave) or (isinstance(x, If) and _leaves(x.body)) for x in body)


def _slice(body: Body, names: set[str]) -> Body:
    """Just what settles these variables, and whether the loop around it ends."""

    def kept(statements: Body, needed: set[str]) -> Iterator[Statement]:
        for statement in statements:
            match statement:
                case Let(name) | Set(Register(name)) if name in needed:
                    yield statement
                case Compress(kept=Register(name)) if name in needed:
                    yield statement
                case Leave():
                    yield statement
                case If() | For() if inner := tuple(kept(statement.body, needed)):
                    if isinstance(statement, If) or any(_settings(inner, (Set,))):
                        yield replace(statement, body=inner)

    while more := variables_of(sliced := tuple(kept(body, names))) - names:
        names = names | more
    return sliced
