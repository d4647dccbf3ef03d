"""That `needs` asks for no more than it must. `agrees` checks that it asks for enough."""

import pytest

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Along, At, Whole
from opdsl.ir.sizes import ONE, ZERO, Size

M, K = Size.of("M"), Size.of("K")
ROWS, COLUMNS = Along(0), Along(1)

# The result's shape, and what it needs of each operand.
RULES = {
    "x + x[0]": ("M, K", [[ROWS, COLUMNS], [COLUMNS]]),
    "x * x[:, :1]": ("M, K", [[ROWS, COLUMNS], [ROWS, At(ZERO)]]),
    "sum(x, 1, keepdims = true)": ("M, 1", [[ROWS, Whole(1)]]),
    "cumsum(x, 0)": ("M, K", [[Along(0, running=True), COLUMNS]]),
    "x @ transposed(x)": ("M, M", [[ROWS, Whole(0)], [Whole(0), COLUMNS]]),
    "transposed(x)": ("K, M", [[COLUMNS, ROWS]]),
    "x[:, 1:]": ("M, K - 1", [[ROWS, Along(1, ONE)]]),
    "x[-1:]": ("1, K", [[At(M - 1), COLUMNS]]),
    "x[:, ::2]": ("M, ceil(K / 2)", [[ROWS, Whole(1)]]),
    "x[none]": ("1, M, K", [[Along(1), Along(2)]]),
    "reshape(x, [M, K / 2, 2])": ("M, K / 2, 2", [[ROWS, Whole(1)]]),
    "reshape(x, [K, M])": ("K, M", [[Whole(0), Whole(1)]]),
    "concat([x, x], 1)": ("M, 2 * K", [[ROWS, COLUMNS], [ROWS, Along(1, -K)]]),
    "insert(x[:1], x, [1, 0])": ("M, K", [[Along(0, -ONE), COLUMNS], [ROWS, COLUMNS]]),
    "padded(x, [K + 1])": ("M, K + 1", [[ROWS, COLUMNS]]),
    "broadcast(x[:1], [M, K])": ("M, K", [[At(ZERO), COLUMNS]]),
}


@pytest.mark.parametrize("expression", RULES)
def test_needs(case, expression):
    shape, wanted = RULES[expression]
    spec = f"dim M = 3, K = 4; input x: f32[M, K]; output y: f32[{shape}] = {expression}"
    (node,) = expand([case(spec).program.ports[-1].value])
    assert [list(node.primitive.needs(node, at)) for at in range(len(node.operands))] == wanted
