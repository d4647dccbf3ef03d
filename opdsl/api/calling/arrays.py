"""Between the arrays of NumPy or PyTorch and those in which opdsl holds values."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from opdsl.check.offers import Offer
from opdsl.golden.array_files import named
from opdsl.golden.arrays import dtype_of, held_as
from opdsl.ir.sizes import spell_shape
from opdsl.numerics.dtypes import (
    BY_SPELLING,
    F4E1M2,
    F4E2M1,
    F32,
    HIF8,
    I4,
    I8,
    U1,
    U2,
    U4,
    U8,
    Array,
    DType,
)
from opdsl.support.errors import Mistake, error

# For a dtype that NumPy or PyTorch lacks, the wider one in which its values may come and go.
_STAND_INS = {HIF8: F32, F4E2M1: F32, F4E1M2: F32, I4: I8, U4: U8, U2: U8, U1: U8}
_NOT_IN_ML_DTYPES = (HIF8, F4E1M2, U1)


def is_tensor(value: object) -> bool:
    """Whoever has a tensor of PyTorch has imported it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_numpy(value: object, name: str) -> Array:
    """A read-only view of an argument."""
    if is_tensor(value):
        array = _viewed_tensor(value, name)
    elif not isinstance(value, np.ndarray | np.generic):
        kind = type(value).__name__
        raise error(f"`{name}` is of type {kind}, but an array of NumPy or PyTorch is expected")
    elif type(value) is not np.ndarray and np.ma.is_masked(value):
        raise error(f"`{name}` has masked elements, but a value is expected for each")
    else:
        array = np.asarray(value).view()
    array.flags.writeable = False
    return array


def outline_of(value: Any, name: str) -> Array:
    """An array of the same shape and dtype. A tensor may be on the device `meta`."""
    if not (is_tensor(value) and value.is_meta):
        return as_numpy(value, name)
    element = sys.modules["torch"].empty((), dtype=value.dtype, device="cpu")
    return np.broadcast_to(as_numpy(element, name), tuple(value.shape))


def _viewed_tensor(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise error(f"`{name}` is on the device {tensor.device}, but one on the CPU is expected")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else str(tensor.layout)
        raise error(f"`{name}` is a {kind} tensor, but a dense one is expected")
    if not (types := _types_of(tensor.dtype)):
        raise error(f"`{name}` is {tensor.dtype}, but a dtype that opdsl can read is expected")
    bits, element = types
    # `Tensor.numpy` would forbid the caller ever to resize it.
    return np.from_dlpack(tensor.resolve_neg().view(bits)).view(element)


@functools.cache
def _types_of(torch_dtype: object) -> tuple[object, np.dtype[Any]] | None:
    """PyTorch's integer of the same width, and the dtype in NumPy."""
    dtype = BY_SPELLING.get(str(torch_dtype).removeprefix("torch."))
    if not dtype or dtype in _STAND_INS:
        return None
    empty = np.empty(0, dtype.carrier)
    element = named(empty, dtype).dtype if dtype.is_coded else empty.dtype
    return getattr(sys.modules["torch"], f"int{dtype.bits}"), element


def only_element(value: Any) -> object:
    """Of an array or a tensor. Any other value is itself."""
    if not (is_tensor(value) or isinstance(value, np.ndarray | np.generic)):
        return value
    if math.prod(value.shape) != 1:
        raise Mistake(f"expected one value, found an array of shape {spell_shape(value.shape)}")
    if is_tensor(value) and value.is_meta:
        raise Mistake("expected one value, found a tensor that holds none")
    return value.item()


def offer_of(array: Array, name: str) -> Offer:
    if not (dtype := dtype_of(array)):
        raise error(f"`{name}` is {array.dtype}, but a dtype that opdsl can read is expected")
    narrower = frozenset(small for small, wide in _STAND_INS.items() if wide is dtype)
    return Offer(dtype, narrower, array.ndim)


def holder(like: Array, dtype: DType, name: str) -> Callable[[Array], Array]:
    """For arrays of this type, a function that gives the values as opdsl holds them.

    They are contiguous, as if read from a file, so that no stride can change the order of a sum.
    """
    is_as_held = dtype_of(like) is dtype and dtype.bits >= 8 and like.dtype.isnative
    carrier = np.dtype(dtype.carrier)

    def held(array: Array) -> Array:
        if is_as_held and (flags := array.flags).c_contiguous and flags.aligned:
            return array.view(carrier)
        return np.require(held_as(array, dtype, array.shape, f"`{name}`"), requirements="A")

    return held


def to_numpy(values: Array, dtype: DType) -> Array:
    if dtype in _NOT_IN_ML_DTYPES:
        return _widened(values, dtype)
    if not (dtype.is_coded or dtype.bits < 8):
        return values
    import ml_dtypes  # which is slow, and most calls do without

    element = getattr(ml_dtypes, _name_of(dtype))
    return values.view(element) if dtype.is_coded else values.astype(element)


def to_torch(values: Array, dtype: DType) -> Any:
    torch = sys.modules["torch"]
    if dtype in _STAND_INS:
        values, dtype = _widened(values, dtype), _STAND_INS[dtype]
    tensor = torch.from_numpy(values)
    return tensor.view(getattr(torch, _name_of(dtype))) if dtype.is_coded else tensor


def _widened(values: Array, dtype: DType) -> Array:
    return np.asarray(dtype.decode(values), _STAND_INS[dtype].carrier)


def _name_of(dtype: DType) -> str:
    """In NumPy, ml_dtypes and PyTorch alike."""
    return dtype.aliases[0] if dtype.kind != "bool" else dtype.name
