"""Where a variant's dims and lists of dims can be read off the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from opdsl.ir.sizes import Size
from opdsl.project.folding.rules import Each, Piece, axes_in
from opdsl.project.variants import Variant


def shown_dims(variant: Variant) -> dict[str, tuple[str, Size]]:
    """The input and the axis of each."""
    shown: dict[str, tuple[str, Size]] = {}
    for name, pieces in input_shapes(variant).items():
        for at, piece in enumerate(pieces):
            if isinstance(piece, Size) and piece.dim in variant.program.dims:
                shown.setdefault(str(piece.dim), (name, axes_in(pieces[:at])))
    return shown


def shown_lists(variant: Variant, given: Sequence[str] = ()) -> dict[str, tuple[str, Size, Size]]:
    """The input of each, and its other axes before and after. Each needs only those before it."""
    shown: dict[str, tuple[str, Size, Size]] = {}

    def is_known(piece: Piece) -> bool:
        if isinstance(piece, Each):
            return all(map(is_known, piece.segment.lists))
        return isinstance(piece, Size) or piece in (*given, *shown)

    for name, pieces in [*input_shapes(variant).items()] * len(variant.rule.lists):
        match [at for at, piece in enumerate(pieces) if not is_known(piece)]:
            case [at] if isinstance(whole := pieces[at], str):
                shown[whole] = name, axes_in(pieces[:at]), axes_in(pieces[at + 1 :])
    if missing := [name for name in variant.rule.lists if not is_known(name)]:
        return shown_lists(variant, [*given, missing[0]])
    return shown


def fixed_ranks(variant: Variant) -> dict[str, int]:
    ranks = {name: axes_in(pieces).constant for name, pieces in input_shapes(variant).items()}
    return {name: rank for name, rank in ranks.items() if rank is not None}


def input_shapes(variant: Variant) -> dict[str, Sequence[Piece]]:
    own = [each.format.origin_shape for each in variant.arguments]
    shapes = variant.rule.shapes.values() if variant.folding else own
    return {
        x.name: shape for x, shape in zip(variant.arguments, shapes, strict=True) if not x.is_output
    }
