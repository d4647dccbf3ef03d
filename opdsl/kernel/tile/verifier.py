"""The rules that every kernel in the tile IR keeps, before and after each pass.

What depends on the sizes, such as a race between pipes, is for the interpreter to find.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.sizes import Opaque, Size
from opdsl.kernel.target import operations
from opdsl.kernel.target.chips import Arch, per_block
from opdsl.kernel.target.conversions import instructions
from opdsl.kernel.target.operations import ARITHMETIC, RELATIONS, VECTOR
from opdsl.kernel.tile import cube
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.printer import print_statement
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.routines import (
    CORE,
    DEPTH,
    EXCHANGE,
    PARTS,
    TEAMS,
    Routine,
    TiledKernel,
    TiledStage,
)
from opdsl.kernel.tile.statements import Body, Formula, Place, Register, Scalar, Statement, View
from opdsl.numerics.dtypes import BOOL, F16, F32, I16, I32, I64, U1, U32, U64, DType

_Variables = Mapping[str, DType]


class Malformed(Exception):
    """A fault of the compiler. Each line is a statement, and a rule that it breaks."""


def verify(kernel: TiledKernel, arch: Arch) -> None:
    known = dict.fromkeys(kernel.choices | kernel.core_counts, I64)
    if problems := list(_Verifier(kernel, arch).block(kernel.body, known, is_in_loop=False)):
        raise Malformed("\n".join(dict.fromkeys(problems)))


def _dtype_of(value: Scalar) -> DType:
    return I64 if isinstance(value, Size) else value.dtype


class _Verifier:
    """Of the kernel's own statements, or of those of one routine of a stage."""

    def __init__(
        self,
        kernel: TiledKernel,
        arch: Arch,
        stage: TiledStage | None = None,
        routine: Routine | None = None,
        given: Collection[str] = (),
    ) -> None:
        self._kernel, self._arch, self._stage, self._given = kernel, arch, stage, given
        self._buffers = routine.buffers if routine else {}
        # The value of each variable in a whole tile of the largest size, where that is plain.
        self._largest = {x.name: x.most for x in routine.sizes} if routine else {}
        statements = tile.statements_in(routine.body if routine else ())
        self._changing = {x.target for x in statements if isinstance(x, tile.Set)}

    def block(self, body: Body, outer: _Variables, is_in_loop: bool) -> Iterator[str]:
        known = dict(outer)
        for statement in body:
            own = replace(statement, body=()) if hasattr(statement, "body") else statement  # type: ignore[call-arg]
            counter = {statement.name: I64} if isinstance(statement, tile.For) else {}
            problems = [*self._names(own, known, counter), *self._rules(own, is_in_loop)]
            problems += self._hidden(own, known)
            yield from (f"{print_statement(own)}: {problem}" for problem in problems)
            match statement:
                case tile.Let(name, dtype, value):
                    known[name] = dtype
                    self._note_largest(name, value)
                case tile.For(body=inside) | tile.If(body=inside):
                    yield from self.block(inside, known | counter, is_in_loop or bool(counter))
                case tile.Run(number):
                    yield from self._routines(self._kernel.stages[number], known)

    def _routines(self, stage: TiledStage, known: _Variables) -> Iterator[str]:
        for routine in (*stage.routines, *stage.cube_routines):
            chosen = {
                *(x.name for x in routine.sizes),
                *map(str, (TEAMS, PARTS, DEPTH, cube.CORES, *cube.KEEPS)),
            }
            counts = [buffer.count for buffer in routine.buffers.values()]
            of_host = variables_of([routine.jobs, routine.naturals, routine.exchanged, counts])
            yield from (f"the host does not know {name}" for name in sorted(of_host - chosen))
            given = {**known, **dict.fromkeys([*chosen, str(CORE)], I64)}
            verifier = _Verifier(self._kernel, self._arch, stage, routine, given)
            yield from verifier.block(routine.body, given, is_in_loop=False)

    def _hidden(self, statement: Statement, known: _Variables) -> Iterator[str]:
        """A routine may place its tile anew with `let`. No other name can have two meanings."""
        if isinstance(statement, tile.For | tile.Let):
            taken = known if isinstance(statement, tile.For) else self._given
            yield from [f"it hides {statement.name}"] * (statement.name in taken)

    def _note_largest(self, name: str, value: Scalar) -> None:
        self._largest.pop(name, None)
        is_changing = Register(name, I64) in self._changing
        match value:
            case Size() if value.dims <= self._largest.keys() and not is_changing:
                self._largest[name] = value.evaluate(self._largest)
            case Size((((Opaque("minimum", limit),), 1),)) if limit.dim in self._largest:
                self._largest[name] = limit.evaluate(self._largest)

    def _names(self, own: Statement, known: _Variables, counter: _Variables) -> Iterator[str]:
        for part in tile.parts_of(own):
            match part:
                case Size():
                    visible = {**known, **counter} if part is getattr(own, "step", None) else known
                    for name in sorted(x for x in part.dims if x[0] in "$#@"):
                        yield from _variable(name, I64, visible)
                case Register(name, dtype) if name[0] == "$":
                    yield from _variable(name, dtype, known)
                case Register(name) if name not in self._kernel.settings:
                    yield f"the host has no scalar {name}"
                case View(buffer) | tile.Flip(buffer) if buffer not in self._buffers:
                    yield f"%{buffer} is not declared"
                case tile.Flip(buffer) if not self._buffers[buffer].is_doubled:
                    yield f"%{buffer} is not doubled"
                case Place(memory) if self._stage and memory not in (EXCHANGE, cube.PARTIAL_SUMS):
                    is_store = isinstance(own, tile.Store) or part is getattr(own, "result", None)
                    memories = self._stage.writes if is_store else self._stage.reads
                    if isinstance(own, cube.Fetch):  # of a chain, perhaps what it has just written
                        memories += self._stage.writes[1:]
                    if memory not in (each.name for each in memories):
                        yield f"the stage does not {'write' if is_store else 'read'} @{memory}"
                case Formula():
                    yield from _formula(part)

    def _rules(self, statement: Statement, is_in_loop: bool) -> Iterator[str]:
        match statement:
            case tile.Let(_, dtype, value):
                yield from _typed([value], [dtype])
            case tile.Set(target, value):
                yield from _typed([value], [target.dtype])
            case tile.If(condition):
                yield from _typed([condition], [BOOL])
            case tile.Leave() if not is_in_loop:
                yield "it is in no loop"
            case tile.Copy(view, place, length, runs, _, pitch):
                yield from _typed([view], [place.dtype])
                yield from ["a copy moves whole bytes"] * (view.dtype.bits < 8)
                yield from self._room([view], (runs - 1) * pitch + length)
            case tile.Vector(result, operation, operands, count):
                yield from self._vector(statement)
                yield from self._room(operands, count)
                each = per_block(result.dtype) if operation == "spread" else 1
                yield from self._room([result], count * each)
            case tile.Rowwise(result, operation, operands, _, rows, pitch):
                is_move = operation == "move"
                dtypes = ARITHMETIC[operation].dtypes if operation in ARITHMETIC else ()
                dtypes = (I16,) if operation == "&" else dtypes
                yield from _among(result.dtype, (I16, I32) if is_move else dtypes, operation)
                yield from _typed(operands, [result.dtype] * (2 - is_move))
                yield from self._room([result], rows * pitch)
            case tile.Reduce(result, operation, source, rows, length, pitch):
                dtypes = (F32, I32) if operation in ("+", "*", "maximum", "minimum") else ()
                yield from _among(source.dtype, dtypes, operation)
                yield from _typed([result], [source.dtype])
                yield from ["it needs scratch space"] * (not statement.scratch)
                yield from self._room([source], (rows - 1) * pitch + length)
                yield from self._room([result], rows)
            case tile.Gather(result, source, offsets, _, count, is_of_blocks):
                yield from ["a gather takes 16 or 32 bits"] * (result.dtype.bits not in (16, 32))
                yield from _typed([source, offsets], [result.dtype, U32])
                yield from self._room([result, *[offsets] * (not is_of_blocks)], count)
                if is_of_blocks and not self._arch.gathers_blocks:
                    yield f"{self._arch.number} does not gather blocks"
            case tile.Unzip(result, source, _, count):
                yield from _among(result.dtype, (I16, I32), "unzip")
                yield from _typed([source], [result.dtype])
                yield from self._room([result], count)
                yield from self._room([source], count * 2)
            case tile.Turn(result, source, rows, pitch):
                yield from _among(result.dtype, (I16, I32), "turn")
                yield from _typed([source], [result.dtype])
                yield from self._room([result, source], rows * pitch)
            case tile.Compress(result, kept, source, mask, count):
                yield from _among(result.dtype, (I16, I32), "compress")
                yield from _typed([kept, source, mask], [I64, result.dtype, U1])
                if isinstance(statement, tile.Split) and not self._arch.splits:
                    yield f"{self._arch.number} does not split"
                yield from self._room([result, source, mask], count)
            case tile.Peaks(result, source, count):
                yield from _typed([result, source], [F32, F32])
                yield from self._room([result], count)
                yield from self._room([source], count * per_block(F32))
            case tile.Sort(result, scores, labels, rows, pitch, kept):
                yield from _typed([result, scores, labels], [I32, F32, I32])
                yield from [f"{self._arch.number} does not sort"] * (not self._arch.sorts)
                yield from ["it needs scratch space"] * (not statement.scratch)
                yield from self._room([scores, labels], rows * pitch)
                yield from self._room([result], rows * (kept if statement.is_compact else pitch))
            case tile.Ramp(result, runs, pitch):
                yield from _typed([result], [I32])
                yield from self._room([result], runs * pitch)

    def _vector(self, step: tile.Vector) -> Iterator[str]:
        name, result, operands = step.operation, step.result.dtype, step.operands
        if name not in VECTOR:
            yield f"the vector unit has no `{name}`"
            return
        operation, source = VECTOR[name], _dtype_of(operands[-1])
        if operation.dtypes:
            yield from _among(source, operation.dtypes, name)
        if name.startswith("cast_"):
            if name.removeprefix("cast_").upper() not in self._cast_modes(source, result):
                yield f"{self._arch.number} has no such cast from {source} to {result}"
        elif name == "where":
            yield from _among(result, (F16, F32), name)
            yield from _typed(operands, [U1, result, result])
        elif name in RELATIONS:
            yield from _typed([step.result, operands[0]], [U1, source])
        else:
            is_mask = name == "fill" and result is U1
            yield from _typed(operands, [BOOL if is_mask else result] * len(operands))
        if name == "axpy" and operands[0] != step.result:
            yield "it adds to its result"
        takes_scalar = operation.takes_scalar or name in ("where", "fill", *operations.SHIFTS)
        if not all(isinstance(x, View) for x in operands[: len(operands) - takes_scalar]):
            yield f"`{name}` takes no scalar there"
        if not self._has(name, result):
            yield f"{self._arch.number} has no `{name}` of {result}"
        yield from ["it needs scratch space"] * (bool(operation.scratch) and not step.scratch)

    def _cast_modes(self, source: DType, result: DType) -> Sequence[str]:
        if source is result is F32 and self._arch.rounds_in_f32:
            return ("RINT", "FLOOR", "CEIL", "ROUND", "TRUNC")
        return instructions(self._arch).get((source, result), ())

    def _has(self, operation: str, dtype: DType) -> bool:
        if operation in operations.SHIFTS:
            return self._arch.has_shifts
        if operation in operations.MATH_LIBRARY:
            return self._arch.has_math_library
        return operation != "spread" or dtype.bits in self._arch.spread_bits

    def _room(self, operands: Sequence[Scalar], count: Size) -> Iterator[str]:
        for view in (x for x in operands if isinstance(x, View) and x.buffer in self._buffers):
            room = replace(self._buffers[view.buffer], is_doubled=False).byte_count * 8
            spare = room - (view.offset + count) * view.dtype.bits
            if spare.dims <= self._largest.keys() and spare.evaluate(self._largest) < 0:
                yield f"%{view.buffer} has no room for {view.offset + count} of {view.dtype}"


def _variable(name: str, dtype: DType, known: _Variables) -> Iterator[str]:
    if name not in known:
        yield f"{name} is not defined"
    elif known[name] is not dtype:
        yield f"{name} is {known[name]}, not {dtype}"


def _typed(values: Sequence[Scalar], dtypes: Sequence[DType]) -> Iterator[str]:
    if (given := list(map(_dtype_of, values))) != list(dtypes):
        yield f"it has {', '.join(map(str, given))} in place of {', '.join(map(str, dtypes))}"


def _among(dtype: DType, dtypes: Sequence[DType], operation: str) -> Iterator[str]:
    if dtype not in dtypes:
        yield f"`{operation}` does not take {dtype}"


def _formula(formula: Formula) -> Iterator[str]:
    """The scalar unit computes in integers and f32. Other floats it can only move."""
    operation, dtype, operands = formula.operation, formula.dtype, formula.operands
    source = _dtype_of(operands[-1])
    is_native = source is F32 or not source.is_float
    if operation == "bitcast":
        is_possible = source.bits == dtype.bits
    elif operation in ("cast", "saturate") and source.is_float:
        is_possible = {source, dtype} <= {F16, F32} or (is_native and dtype is BOOL)
    elif operation in ("cast", "saturate"):
        is_possible = not dtype.is_float or (dtype is F32 and source is not U64)
    elif operation in RELATIONS:
        is_possible = is_native and dtype is BOOL
        yield from _typed(operands, [source] * 2)
    else:
        of_floats = ("where", *operations.SCALAR_FLOAT, *operations.CIRCULAR)
        is_possible = is_native and (source is not F32 or operation in of_floats)
        first = BOOL if operation == "where" else dtype
        yield from _typed(operands, [first, *[dtype] * (len(operands) - 1)])
    if not is_possible:
        yield f"the scalar unit has no `{operation}` from {source} to {dtype}"
