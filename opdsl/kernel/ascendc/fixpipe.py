"""The parameters of the Fixpipe instruction that stand for a `fixpipe` of the library."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from opdsl.ir.composites import Call, Composite
from opdsl.ir.nodes import Node
from opdsl.ir.program import spell
from opdsl.ir.sizes import ONE, Size, product
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import DType
from opdsl.support.names import distinct

_CASTS = {("f32", "f16"): "F322F16", ("f32", "bf16"): "F322BF16"}
_SCALED = {
    **{("i32", byte): "REQ8" for byte in ("i8", "u8")},
    **{("f32", byte): "QF322B8_PRE" for byte in ("i8", "u8")},
    ("i32", "f16"): "DEQF16",
}
_SCALED_TO_ANY_FLOAT = {
    ("i32", "bf16"): "QS322BF16_PRE",
    ("f32", "f16"): "QF322F16_PRE",
    ("f32", "bf16"): "QF322BF16_PRE",
    ("f32", "f32"): "QF322F32_PRE",
    ("f32", "f8e4m3"): "QF322FP8_PRE",
    ("f32", "hif8"): "QF322HIF8_PRE",
}


def quant_mode(source: DType, result: DType, is_per_channel: bool | None) -> str:
    """The QuantMode_t. `is_per_channel` is None where nothing is scaled."""
    pair = source.name, result.name
    if is_per_channel is None:
        return _CASTS.get(pair, "NoQuant")
    return "V" * is_per_channel + (_SCALED | _SCALED_TO_ANY_FLOAT)[pair]


@dataclass(frozen=True)
class FixpipeStep:
    name: str  # what the spec calls the result
    source: DType
    result: DType
    columns: Size
    mode: str
    is_per_channel: bool
    has_relu: bool
    struct: str | None  # None where the chip cannot do the step
    notes: tuple[str, ...]


def fixpipe_steps(
    steps: Iterable[Node], arch: Arch, beside: Iterable[str]
) -> tuple[FixpipeStep, ...]:
    """Their functions stand `beside` other names."""
    calls = [
        (node, node.primitive.composite)
        for node in steps
        if isinstance(node.primitive, Call) and node.primitive.composite.function == "fixpipe"
    ]
    taken = [name.removesuffix("Fixpipe") for name in beside]
    names = distinct([node.name or "result" for node, _ in calls], beside=taken)
    return tuple(_step(name, *each, arch) for name, each in zip(names, calls, strict=True))


def _step(name: str, node: Node, call: Composite, arch: Arch) -> FixpipeStep:
    source, result, word = node.operands[0].dtype, node.dtype, call.arguments["word"]
    is_per_channel = isinstance(word, Node) and product(word.shape) != ONE
    mode, struct = quant_mode(source, result, is_per_channel), arch.fixpipe_struct
    notes = []
    if not struct:
        notes.append(f"{arch.number} has no documented Fixpipe")
    elif (
        source.name,
        result.name,
    ) in _SCALED_TO_ANY_FLOAT and not arch.fixpipe_scales_to_any_float:
        notes.append(f"{arch.number} has no Fixpipe that scales {source} to {result}")
        struct = None
    elif (model := spell(call.arguments["model"])) != "device":
        notes.append(f"the chip's Fixpipe follows the `device` model, not `{model}`")
    return FixpipeStep(
        name=name,
        source=source,
        result=result,
        columns=node.shape[-1] if node.shape else ONE,
        mode=mode,
        is_per_channel=is_per_channel,
        has_relu=bool(call.arguments["relu"]),
        struct=struct,
        notes=tuple(notes),
    )
