"""Gates, which rise smoothly from 0, as `top / (1 + exp(power))`.

That form needs no choice between the tails and no call of the math library, and its division also
serves for the product with what is gated. But it ends a tail early, so a sigmoid whose tail counts
is `e / (e + 1)` with `e = exp(x)`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.nest import Read, Stage
from opdsl.kernel.loops.tensors import uses_in
from opdsl.kernel.lower.graph import number_in
from opdsl.kernel.lower.tails import Tails
from opdsl.kernel.lower.terms import Term, call, minimum
from opdsl.numerics.dtypes import BF16, F16, F32, I16

_MOST_SCALE = 16  # that may go into a fit's coefficients, and leave them far from f32's limits
_SATURATED = 20  # from here on, a sigmoid is 1 in f32


class _Gate(NamedTuple):
    top: float
    divisor: Term


class _Fit(NamedTuple):
    """With t = z², erfc(z) is about 2 / (1 + exp(z (a + b t + c / (t² + p t + q))))."""

    a: float
    b: float
    c: float
    p: float
    q: float


# Minimax fits, each inside the error that `verify` allows its function. The first is off by 1
# epsilon near 0. The second gives up to 8 there, to be right to 0.12% of values down to 3e-5.
_OF_ERF = _Fit(3.05154218, 0.1122761552, -60.11568821, 8.877647357, 75.63761316)
_OF_ERFC = _Fit(3.108782823, 0.1087202337, -69.23548026, 9.241764335, 81.25876995)


def cheaper_gates(stage: Stage, read_back: Collection[str]) -> dict[Node, Node]:
    """What to compute in the place of some elements."""
    finder = _Finder(stage, Tails(stage, read_back))
    forms = {x: finder.form_of(x) for x in stage.elements if x.dtype is F32}
    return {x: form.node for x, form in forms.items() if form is not None}


class _Finder:
    def __init__(self, stage: Stage, tails: Tails) -> None:
        self._uses = uses_in([value for store in stage.stores for value in store.values])
        self._free, self._tails = stage.free, tails

    def form_of(self, node: Node) -> Term | None:
        if gate := self._gate(node):
            return gate.top / gate.divisor
        match node.primitive, node.operands:
            case Elementwise("negative"), (x,):
                return self._negated(x)
            case Elementwise("*"), (a, b):
                return self._gated(a, b) or self._gated(b, a)
            case Elementwise("/"), _ if z := _under_sigmoid(node):
                rise = call("exp", minimum(Term(z), _SATURATED))
                return rise / (rise + 1)
        return None

    def _gated(self, factor: Node, node: Node) -> Term | None:
        scale, x = _scaled(factor)
        is_own = self._uses[node] == 1 and self._free[node] >= self._free[factor]
        if not is_own or not (gate := self._gate(node, gated=x)):
            return None
        if scale * gate.top == 1:
            return Term(x) / gate.divisor
        quotient = Term(factor) / gate.divisor
        return quotient if gate.top == 1 else quotient * gate.top

    def _gate(self, node: Node, gated: Node | None = None) -> _Gate | None:
        def is_free(argument: Node) -> bool:
            return self._tails.may_move(node, argument)

        match node.primitive, node.operands:
            # An erfc alone keeps its far tail, since that is what it is called for.
            case Elementwise("erfc"), (x,) if _scaled(x)[1] is gated and is_free(x):
                return _by_fit(_OF_ERFC, *_scaled(x))
            case Elementwise("+"), _ if (z := self._only_beside_one(node, "erf")) and is_free(z):
                scale, x = _scaled(z)
                return _by_fit(_OF_ERF, -scale, x)
            case Elementwise("+"), _ if (z := self._only_beside_one(node, "tanh")) and is_free(z):
                scale, x = _scaled(z)
                return _Gate(2, call("exp", Term(x) * (-2 * scale)) + 1)
            case Elementwise("*"), _ if (parts := _scaled(node))[0] == 0.5:
                whole = self._gate(parts[1], gated) if self._uses[parts[1]] == 1 else None
                return whole and whole._replace(top=whole.top / 2)
            case Elementwise("/"), (top, divisor) if number_in(top) == 1:
                return _Gate(1, Term(divisor)) if gated and _beside_one(divisor, "exp") else None
            case Elementwise("/"), _ if (z := _under_sigmoid(node)) and is_free(z):
                return _Gate(1, call("exp", self._negated(z, uses=2) or -Term(z)) + 1)
        return None

    def _only_beside_one(self, node: Node, operation: str) -> Node | None:
        """The argument of that operation, if nothing else needs its result."""
        term = _beside_one(node, operation)
        return term.operands[0] if term and self._uses[term] == 1 else None

    def _negated(self, x: Node, uses: int = 1) -> Term | None:
        """If that takes less than a pass over f32s, and nothing needs `x` beyond those `uses`."""
        match x.primitive if self._uses[x] <= uses else None, x.operands:
            case Cast(saturate=False), (Node(Read()) as narrow,) if narrow.dtype in (F16, BF16):
                return (Term(narrow).signed + I16.min).bitcast(narrow.dtype).to(F32)
            case Elementwise("*"), (a, b):
                for one, other in ((a, b), (b, a)):
                    if number := number_in(one):
                        return Term(other) * -number
                    if one.primitive == x.primitive and (negated := self._negated(one)):
                        return negated * Term(other)
        return None


def _by_fit(fit: _Fit, scale: float, x: Node) -> _Gate:
    """erfc(scale * x). Here `t` has the factor that saves the sum a product."""
    a, b, c, p, q = fit
    unit = scale * b
    t = Term(x) * (unit * scale**2) * Term(x)
    bend = c * scale * unit**2 / ((t + p * unit) * t + q * unit**2)
    return _Gate(2, call("exp", (bend + t + a * scale) * Term(x)) + 1)


def _scaled(node: Node) -> tuple[float, Node]:
    """As a moderate constant times the rest."""
    scale, rest = 1.0, node
    match node.primitive, node.operands:
        case Elementwise("*"), (x, Node(Constant()) as y) | (Node(Constant()) as y, x):
            scale, rest = number_in(y) or 0, x
        case Elementwise("/"), (x, y) if number := number_in(y):
            scale, rest = 1 / number, x
    return (scale, rest) if 1 / _MOST_SCALE <= abs(scale) <= _MOST_SCALE else (1, node)


def _beside_one(node: Node, operation: str) -> Node | None:
    """Its other term, if it is 1 plus a result of that operation."""
    match node.primitive, node.operands:
        case Elementwise("+"), (x, Node(Constant((1,)))) | (Node(Constant((1,))), x):
            return x if x.primitive == Elementwise(operation) else None
    return None


def _under_sigmoid(quotient: Node) -> Node | None:
    """The x for which it divides by 1 + exp(-|x|): that exponential below 0, and 1 above."""
    top, divisor = quotient.operands
    decay = _beside_one(divisor, "exp")
    match decay and decay.operands, top.primitive, top.operands:
        case (
            (Node(Elementwise("negative"), (Node(Elementwise("abs"), (x,)),)),),
            Where(),
            (Node(Compare(relation), (tested, Node(Constant((0,))))), a, b),
        ) if tested is x and relation in ("<", "<=", ">", ">="):
            below, above = (a, b) if "<" in relation else (b, a)
            return x if below is decay and number_in(above) == 1 else None
    return None
