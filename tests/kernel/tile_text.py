"""Reads the text that `opdsl.kernel.tile.printer` writes for a routine."""

import operator
import textwrap
from dataclasses import replace

import lark

from opdsl.ir.sizes import ONE, ZERO, Size, apply
from opdsl.kernel.loops.nest import Memory
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.printer import WORDS
from opdsl.kernel.tile.routines import Buffer, Routine, TiledKernel, TiledStage, TileSize
from opdsl.numerics.dtypes import BOOL, BY_SPELLING

GRAMMAR = r"""
routine: _NL? (_declaration _NL)* body
_declaration: tile_size | jobs | require | exchanged | buffer
tile_size: "size" VARIABLE "of" size "by" NUMBER "to" NUMBER
jobs:      "jobs" size
require:   "require" size ">=" "0"
exchanged: "exchanged" size
buffer:    "buffer" BUFFER ":" dtype "[" size "]" NAME*

body: (statement _NL)*
?statement: "let" VARIABLE ":" dtype "=" value                               -> let
          | "set" (VARIABLE | view) "=" value                                -> set
          | "for" VARIABLE "from" size "to" size ["by" size] [TILED] _block  -> loop
          | "if" value _block                                                -> branch
          | "flip" BUFFER                                                    -> flip
          | "sync" NAME "->" NAME                                            -> sync
          | "forget" TENSOR                                                  -> forget
          | "meet"                                                           -> meet
          | "leave"                                                          -> leave
          | (view | place) "=" NAME ["." NAME] "(" _list{_argument} ")"  -> call
_block: "{" _NL body "}"
_argument: value | field
field: NAME "=" (value | spreads)
spreads: "(" COVER ("," COVER)? ")"

?value: scalar | scalar RELATION scalar -> relation
?scalar: size | view | place
       | "(" scalar RELATION scalar ")"       -> relation
       | NUMBER ":" dtype                     -> number
       | (HOST | VARIABLE) ":" dtype          -> register
       | dtype "." NAME "(" _list{value} ")"  -> formula
view:  BUFFER [":" dtype] ["[" size "]"]
place: TENSOR ":" dtype "[" size "]"
dtype: NAME

?size: term | size (PLUS | MINUS) term -> arithmetic
?term: factor | term TIMES factor      -> arithmetic
?factor: (NUMBER | NAME | VARIABLE)    -> atom
       | MINUS factor                  -> negative
       | NAME "(" size "," size ")"    -> function
       | "(" size ")"
_list{item}: item ("," item)*

NAME: /[A-Za-z_]\w*/
VARIABLE: /\$\w+/
HOST.2: /host\.\w+/
BUFFER: /%\w+/
TENSOR: /@\$?\w+/
NUMBER.2: /-?(\d+(\.\d+)?(e[-+]?\d+)?|(inf|nan)(?=:))/
RELATION: /[<>]=?|[=!]=/
TILED: "tiled"
COVER.2: /(tile|rows|columns)\b/
PLUS: "+"
MINUS: "-"
TIMES: /\*|\/\/|% /
_NL: /(\s*(#.*)?\n)+/
%ignore " "
"""
PARSER = lark.Lark(GRAMMAR, start="routine", parser="lalr")
SYMBOLS = {word: symbol for symbol, word in WORDS.items()}
ARITHMETIC = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"//": operator.floordiv, "% ": operator.mod},
}


def parse_routine(text):
    return _Builder().transform(PARSER.parse(textwrap.dedent(text).strip() + "\n"))


def kernel_around(routine, reads=(), writes=()):
    """Of one stage. Each tensor is a name, a dtype and a length."""

    def memories(tensors, role):
        return tuple(Memory(name, BY_SPELLING[x], (Size.of(n),), role) for name, x, n in tensors)

    stage = TiledStage(memories(reads, "input"), memories(writes, "output"), (routine,))
    return TiledKernel((stage,), (tile.Run(0),))


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    """The declarations come first, and so are known to the statements."""

    VARIABLE = NAME = RELATION = str

    def __init__(self):
        super().__init__()
        self._routine = Routine("", (), ONE, {}, ())
        self._variables = {}

    def _declare(self, **fields):
        self._routine = replace(self._routine, **fields)

    def routine(self, *parts):
        def typed(part):
            is_untyped = isinstance(part, tile.Register) and not part.dtype
            return replace(part, dtype=self._variables[part.name]) if is_untyped else part

        return replace(self._routine, body=tile.rebuilt(parts[-1], typed))

    def tile_size(self, name, extent, granule, most):
        size = TileSize(name, extent, int(granule), int(most))
        self._declare(sizes=(*self._routine.sizes, size))

    def jobs(self, size):
        self._declare(jobs=size)

    def require(self, size):
        self._declare(naturals=(*self._routine.naturals, size))

    def exchanged(self, size):
        self._declare(exchanged=size)

    def buffer(self, name, dtype, count, *marks):
        self._routine.buffers[name[1:]] = Buffer(dtype, count, **{f"is_{x}": True for x in marks})

    def body(self, *statements):
        return statements

    def let(self, name, dtype, value):
        self._variables[name] = dtype
        return tile.Let(name, dtype, value)

    def set(self, target, value):
        return tile.Set(tile.Register(target, None) if isinstance(target, str) else target, value)

    def loop(self, name, start, stop, step, tiled, body):
        return tile.For(name, start, stop, body, step or ONE, is_tiled=bool(tiled))

    def branch(self, condition, body):
        return tile.If(condition, body)

    def flip(self, buffer):
        return tile.Flip(buffer[1:])

    def sync(self, before, after):
        return tile.Sync(tile.Pipe(before), tile.Pipe(after))

    def forget(self, tensor):
        return tile.Forget(tensor[1:])

    def meet(self):
        return tile.Meet()

    def leave(self):
        return tile.Leave()

    def call(self, result, name, operation, *arguments):
        operands = tuple(each for each in arguments if not isinstance(each, tuple))
        fields = dict(each for each in arguments if isinstance(each, tuple))
        match name:
            case "load":
                return tile.Load(result, *operands, **fields)
            case "store":
                return tile.Store(*operands, result, **fields)
            case "gather" | "ramp" | "unzip" | "turn":
                return getattr(tile, name.capitalize())(result, *operands, **fields)
            case "reduce":
                return tile.Reduce(result, SYMBOLS.get(operation, operation), *operands, **fields)
            case "rowwise":
                return tile.Rowwise(result, SYMBOLS.get(operation, operation), operands, **fields)
        return tile.Vector(result, SYMBOLS.get(name, name), operands, **fields)

    def field(self, name, value):
        return name, value

    def spreads(self, *names):
        return tuple(map(tile.Spread, names))

    def relation(self, left, relation, right):
        return tile.Formula(relation, BOOL, (left, right))

    def number(self, text, dtype):
        return tile.Number(int(text) if text.lstrip("-").isdigit() else float(text), dtype)

    def register(self, name, dtype):
        return tile.Register(name.removeprefix("host."), dtype)

    def formula(self, dtype, name, *operands):
        return tile.Formula(SYMBOLS.get(name, name), dtype, operands)

    def view(self, name, dtype, offset):
        return tile.View(name[1:], dtype or self._routine.buffers[name[1:]].dtype, offset or ZERO)

    def place(self, name, dtype, offset):
        return tile.Place(name[1:], dtype, offset)

    def dtype(self, name):
        return BY_SPELLING[name]

    def arithmetic(self, left, symbol, right):
        return ARITHMETIC[symbol](left, right)

    def atom(self, text):
        return Size.of(int(text) if isinstance(text, lark.Token) else text)

    def negative(self, _, size):
        return -size

    def function(self, name, left, right):
        return apply(name, left, right)
