"""What a PyTorch schema says of an operator, with what another description adds to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdsl.interchange import spellings
from opdsl.interchange.descriptions import (
    AttrDesc,
    Column,
    OpDesc,
    TensorDesc,
    attr_value,
    check_member_count,
    identifier,
)
from opdsl.interchange.schema_syntax import Argument, Schema, parse_schema
from opdsl.support.errors import Mistake, error
from opdsl.support.limits import MOST_AXES

TENSOR = "Tensor"
_USUAL_DTYPES = ("f32", "f16", "bf16")
_SCALAR_RESULTS = {"int": "i64", "float": "f32", "bool": "bool"}


@dataclass(frozen=True)
class Detail:
    dtypes: tuple[str, ...] = ()
    note: str = ""


@dataclass(frozen=True)
class Details:
    """Each by its name."""

    arguments: Mapping[str, Detail] = field(default_factory=dict)
    results: Mapping[str, Detail] = field(default_factory=dict)


def read_schema(text: str) -> OpDesc:
    try:
        op = described(parse_schema(text), Details())
    except Mistake as mistake:
        raise error(mistake.message, hint=mistake.hint) from None
    doubt = "a schema has no dtypes. Keep those that apply, and give an index or a mask its own."
    return replace(op, origin=f"the schema {' '.join(text.split())}", doubt_of_dtypes=doubt)


def described(schema: Schema, details: Details) -> OpDesc:
    check_member_count(len(schema.arguments) + len(schema.results))
    for argument in schema.arguments:
        identifier(argument.name, "the name of an argument")
    reader = _Reader(details)
    tensors = reader.tensors(schema)
    attrs = [reader.attr(each) for each in schema.arguments if each.type != TENSOR]
    name = identifier(schema.name, "the name of an operator")
    return OpDesc(name, name, _paired(tensors), (*filter(None, attrs),), tuple(reader.warnings))


class _Reader:
    def __init__(self, details: Details) -> None:
        self._details = details
        self.warnings: list[str] = []

    def tensors(self, schema: Schema) -> list[TensorDesc]:
        """An argument that is written is an output too. After `*`, as `out` is, it is only that."""
        given = [each for each in schema.arguments if each.type == TENSOR]
        written = [each for each in given if each.alias is not None]
        inputs = [each for each in given if not (each in written and each.is_keyword)]
        outputs: dict[str, TensorDesc] = {}
        for place, result in enumerate(schema.results):
            own = next((a for a in written if result.alias and a.alias == result.alias), None)
            stand_in = "y" if len(schema.results) == 1 else f"y{place}"
            name = own.name if own else identifier(result.name or stand_in, "the name of a result")
            while not own and (name in outputs or any(name == each.name for each in written)):
                name += "_"
            if output := self._output(own or replace(result, name=name), own in inputs):
                outputs[name] = output
        for each in written:
            if each.name not in outputs and (output := self._output(each, each in inputs)):
                outputs[each.name] = output
        if not outputs:
            self.warnings.append("the operator gives no tensor, so the draft makes up an output")
            outputs["y"] = self._tensor(Argument(TENSOR, "y"), is_output=True)
        return [*(self._tensor(each, is_output=False) for each in inputs), *outputs.values()]

    def _output(self, result: Argument, is_input: bool) -> TensorDesc | None:
        if is_input:
            twin = self._tensor(result, is_output=False)
            return replace(twin, is_output=True, updates=result.name, note="")
        if result.type == TENSOR:
            return self._tensor(result, is_output=True)
        if not result.depth and (dtype := _SCALAR_RESULTS.get(_kind_of(result) or "")):
            return TensorDesc(result.name, True, (Column(dtype),), is_scalar=True)
        self.warnings.append(f"left out the result `{result.name}`, which is {_spelt(result)}")
        return None

    def _tensor(self, tensor: Argument, is_output: bool) -> TensorDesc:
        details = self._details.results if is_output else self._details.arguments
        detail = details.get(tensor.name, Detail())
        if tensor.depth > 1 or tensor.has_optional_items:
            self.warnings.append(f"`{tensor.name}` becomes a flat list with no gaps")
        columns = tuple(map(Column, detail.dtypes or _USUAL_DTYPES))
        is_list = tensor.depth > 0
        return TensorDesc(
            tensor.name, is_output, columns, tensor.is_optional, is_list, note=detail.note
        )

    def attr(self, argument: Argument) -> AttrDesc | None:
        name, default = argument.name, argument.default
        if not (item := _kind_of(argument)):
            self.warnings.append(f"left out `{name}`: a spec has no setting for {_spelt(argument)}")
            return None
        note = self._details.arguments.get(name, Detail()).note
        attr = AttrDesc(name, "list_" * argument.depth + item, None, argument.is_optional, note)
        if default is None:
            return attr
        if isinstance(default, str):
            default = spellings.TORCH_CONSTANTS.get(item, {}).get(default, default)
            if argument.length and argument.depth == 1:  # as in `int[2] stride=1`
                default = [default] * argument.length
        try:
            return replace(attr, default=attr_value(default, attr.kind))
        except (ValueError, OverflowError, Mistake):
            shown = f"{argument.default!s:.200}"
            self.warnings.append(
                f"left out the default of `{name}`, which is no {attr.kind}: {shown}"
            )
            return replace(attr, is_optional=False)


def _kind_of(argument: Argument) -> str | None:
    kind = spellings.TORCH_KINDS.get(argument.type) or spellings.attr_kind(argument.type)
    is_plain = kind != "tensor" and "list" not in (kind or "")
    return kind if is_plain and argument.depth <= MOST_AXES else None


def _spelt(argument: Argument) -> str:
    return f"a `{argument.type}{'[]' * argument.depth}`"


def _paired(tensors: Sequence[TensorDesc]) -> tuple[TensorDesc, ...]:
    """Sets of dtypes as signatures: one for each dtype, which every tensor takes that can."""
    order = dict.fromkeys(column for tensor in tensors for column in tensor.columns)

    def choices(tensor: TensorDesc) -> tuple[Column, ...]:
        first = next(column for column in order if column in tensor.columns)
        return tuple(column if column in tensor.columns else first for column in order)

    return tuple(replace(tensor, columns=choices(tensor)) for tensor in tensors)
