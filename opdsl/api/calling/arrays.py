"""Between the arrays of NumPy or PyTorch and those in which opdsl holds values."""

from __future__ import annotations

import math
import sys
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


def _viewed_tensor(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise error(f"`{name}` is on the device {tensor.device}, but one on the CPU is expected")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else str(tensor.layout)
        raise error(f"`{name}` is a {kind} tensor, but a dense one is expected")
    dtype = BY_SPELLING.get(str(tensor.dtype).removeprefix("torch."))
    if not dtype or dtype in _STAND_INS:
        raise error(f"`{name}` is {tensor.dtype}, but a dtype that opdsl can read is expected")
    bits = tensor.detach().resolve_neg().view(getattr(torch, f"int{dtype.bits}"))
    array = np.from_dlpack(bits)  # `Tensor.numpy` would forbid the caller ever to resize it
    return named(array, dtype) if dtype.is_coded else array.view(dtype.carrier)


def only_element(value: Any) -> object:
    """Of an array or a tensor. Any other value is itself."""
    if not (is_tensor(value) or isinstance(value, np.ndarray | np.generic)):
        return value
    if math.prod(value.shape) != 1:
        raise Mistake(f"expected one value, found an array of shape {spell_shape(value.shape)}")
    return value.item()


def offer_of(array: Array, name: str) -> Offer:
    if not (dtype := dtype_of(array)):
        raise error(f"`{name}` is {array.dtype}, but a dtype that opdsl can read is expected")
    narrower = frozenset(small for small, wide in _STAND_INS.items() if wide is dtype)
    return Offer(dtype, narrower, array.ndim)


def held(array: Array, dtype: DType, name: str) -> Array:
    """Contiguous, as if read from a file, so that no stride can change the order of a sum."""
    return np.require(held_as(array, dtype, array.shape, f"`{name}`"), requirements="A")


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
    return torch.from_numpy(values).view(getattr(torch, _name_of(dtype)))


def _widened(values: Array, dtype: DType) -> Array:
    return np.asarray(dtype.decode(values), _STAND_INS[dtype].carrier)


def _name_of(dtype: DType) -> str:
    """In NumPy, ml_dtypes and PyTorch alike."""
    return dtype.aliases[0] if dtype.kind != "bool" else dtype.name
