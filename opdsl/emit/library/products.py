"""Recognises a matrix product with what the cube unit can do to it on its way out."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.emit.library.matching import (
    Scalar,
    before_narrowing,
    call_of,
    input_of,
    scalar_of,
    swaps_last_axes,
    widens,
)
from opdsl.ir.composites import Composite, expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.movement import Reshape, Slice
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.program import Port, Program, Role, spell
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.kernel import NoMatch, Unsupported
from opdsl.kernel.target.saturation import is_governed, saturates
from opdsl.numerics.dtypes import F16, F32, U64, DType

EPILOGUE_ADVICE = (
    "so emit the product without the later steps and add those as docs/library-kernels.md shows"
)


@dataclass(frozen=True)
class WordRecipe:
    """The arguments of a `quant_word` that the host can work out."""

    scale: Scalar
    offset: Scalar
    is_signed: bool


@dataclass(frozen=True)
class Quantisation:
    """Exactly one of the three gives the quant words."""

    words: Port | None = None
    word: Scalar | None = None
    recipe: WordRecipe | None = None
    is_per_channel: bool = False
    saturates: bool = True


@dataclass(frozen=True)
class Operand:
    port: Port
    is_transposed: bool  # by the body, on top of what its storage does


@dataclass(frozen=True)
class Product:
    a: Operand
    b: Operand
    depth: Size  # of the sums
    bias: Port | None
    result: Port
    acc: DType
    has_relu: bool
    is_clipped: bool  # to the range of f16
    quantisation: Quantisation | None

    @property
    def saturates(self) -> bool:
        """Whether its float result has the largest value for an overflow, and 0 for a NaN."""
        if self.quantisation:
            return self.quantisation.saturates and is_governed(self.result.type.dtype)
        return any(map(saturates, walk([self.result.value])))


def match_product(program: Program) -> Product:
    result, *others = program.ports_of(Role.OUTPUT)
    products = [n for n in walk(port.value for port in (result, *others)) if _is_product(n)]
    if len(products) != 1:
        raise NoMatch
    if others:
        raise Unsupported("Matmul has one result")
    a, b = (_operand(operand, program) for operand in products[0].operands)

    node, has_relu, is_clipped, quantisation = result.value, False, False, None
    columns = products[0].shape[-1]
    if call := call_of(node, "fixpipe"):
        quantisation = _quantisation(call.composite, columns, program)
        node, has_relu = node.operands[0], bool(call.composite.arguments["relu"])
    else:
        node, has_relu, is_clipped = _before_limits(node)
    node, bias = _without_bias(node, columns, program)
    if node is not products[0] or result.type.shape != node.shape:
        raise Unsupported(_what_remains(node))
    depth = products[0].operands[0].shape[-1]
    return Product(a, b, depth, bias, result, node.dtype, has_relu, is_clipped, quantisation)


def _is_product(node: Node) -> bool:
    return isinstance(node.primitive, Matmul)


def _operand(node: Node, program: Program) -> Operand:
    (node,), is_transposed = expand([node]), False
    while not (port := input_of(node, program)):
        if swaps_last_axes(node):
            is_transposed = not is_transposed
        elif not widens(node):
            raise Unsupported("Matmul takes operands that are inputs, or `transposed` inputs")
        (node,) = node.operands
    return Operand(port, is_transposed)


def _before_limits(result: Node) -> tuple[Node, bool, bool]:
    """The sums that `result` is made of, whether by `relu`, and whether clipped to fit f16."""
    has_relu, is_clipped = bool(call_of(result, "relu")), False
    node = before_narrowing(result.operands[0] if has_relu else result)
    while call_of(node, "relu") or (_clips_to_f16(node) and result.dtype is F16):
        has_relu |= bool(call_of(node, "relu"))
        is_clipped |= _clips_to_f16(node)
        node = node.operands[0]
    return node, has_relu, is_clipped


def _clips_to_f16(node: Node) -> bool:
    call = call_of(node, "clip")
    limits = [call.composite.arguments[name] for name in ("low", "high")] if call else []
    return limits == [F16.min, F16.max]


def _without_bias(node: Node, columns: Size, program: Program) -> tuple[Node, Port | None]:
    if node.primitive == Elementwise("+"):
        for total, term in (node.operands, node.operands[::-1]):
            if _is_product(total) and (bias := _row_input(term, columns, program)):
                return total, bias
    return node, None


def _row_input(node: Node, length: Size, program: Program) -> Port | None:
    """The input that `node` is, if that is one plain row."""
    port = input_of(node, program)
    is_row = product(node.shape[:-1]) == ONE and product(node.shape) == length
    return port if port and is_row and not port.storage.steps else None


def _what_remains(node: Node) -> str:
    if _clips_to_f16(node):
        return f"Matmul clips a result only by making it f16, {EPILOGUE_ADVICE}"
    if any(call_of(each, "dequantise", "quantise") for each in walk([node])):
        return "Matmul scales by 64-bit quant words, with 10 bits of mantissa, as `fixpipe` does"
    limit = "after its product, Matmul can only add a row of bias, then apply `relu` or `fixpipe`"
    return f"{limit}, {EPILOGUE_ADVICE}"


def _quantisation(call: Composite, columns: Size, program: Program) -> Quantisation:
    if (model := spell(call.arguments["model"])) != "device":
        raise Unsupported(
            f"Matmul quantises as the `device` model of `fixpipe` does, not `{model}`"
        )
    word, saturates = call.arguments["word"], bool(call.arguments["saturate"])
    if isinstance(word, int):
        return Quantisation(word=scalar_of(word, U64), saturates=saturates)
    if isinstance(word, Node) and word.dtype is U64:
        if scalar := scalar_of(word, U64):
            return Quantisation(word=scalar, saturates=saturates)
        if recipe := _recipe(word):
            return Quantisation(recipe=recipe, saturates=saturates)
        count = product(word.shape)
        if count == ONE and (first := _first_element_of(word, program)):
            return Quantisation(words=first, saturates=saturates)
        if (words := _row_input(word, columns, program)) and words.type.dtype is U64:
            return Quantisation(words=words, is_per_channel=True, saturates=saturates)
    raise Unsupported(
        "Matmul takes its quant words from a u64 input or attr, "
        "or from `quant_word` of scalars, with an f32 scale"
    )


def _recipe(word: Node) -> WordRecipe | None:
    if not (call := call_of(word, "quant_word")):
        return None
    arguments = call.composite.arguments
    scale, offset = scalar_of(arguments["scale"], F32), arguments["offset"]
    is_whole = offset.dtype.is_integer if isinstance(offset, Node) else isinstance(offset, int)
    if scale and is_whole and (whole := scalar_of(offset, U64)):
        return WordRecipe(scale, whole, bool(arguments["signed"]))
    return None


def _first_element_of(word: Node, program: Program) -> Port | None:
    (node,) = expand([word])
    while isinstance(step := node.primitive, Reshape) or (
        isinstance(step, Slice) and step.start == ZERO
    ):
        (node,) = node.operands
    port = input_of(node, program)
    return port if port and port.type.dtype is U64 and not port.storage.steps else None
