"""The tensors in the files of safetensors and of PyTorch, each read by its own library."""

from __future__ import annotations

import functools
import importlib
import math
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opdsl.golden import capacity
from opdsl.numerics.dtypes import BY_SPELLING, F4E2M1, Array, DType
from opdsl.support.errors import Mistake

# By name, how to get each tensor, as opdsl holds its dtype. Only the one that is asked for is read.
Members = dict[str, Callable[[], tuple[Array, DType]]]

_FIRST_SAFE_TORCH = (2, 6)  # before it, a file could run code in spite of `weights_only`
_PAIRS_OF_F4 = "float4_e2m1fn_x2"
_ONLY_TENSORS = "save a tensor, or dicts and lists of tensors, such as `model.state_dict()`"


def in_safetensors(path: Path, data: Array) -> Members:
    """The library checks the header. Its own loader has no 8-bit floats, and would copy."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            types = {name: (part.get_dtype(), part.get_shape()) for name, part in parts.items()}
    except safetensors.SafetensorError as failure:
        raise Mistake(f"is a damaged safetensors file: {failure}") from None
    members: Members = {}
    end = data.size  # the format allows no gaps, and nothing after the last tensor
    for name, (code, shape) in reversed(types.items()):
        bits = int(width[0]) if (width := re.search("[0-9]+", code)) else 8
        start = end - math.prod(shape) * bits // 8
        spelling = "f4e2m1" if code == "F4" else code.lower().replace("_", "")
        members[name] = functools.partial(_held, data[start:end], spelling, shape)
        end = start
    return dict(sorted(members.items()))


def in_torch_file(path: Path, is_zipped: bool) -> Members:
    """Tensors within dicts and lists are named by their keys and places, as `layers.0.weight`."""
    torch = _torch()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipped)
        tensors = list(_tensors_in(loaded, (), set()))
    except pickle.UnpicklingError as failure:
        found = re.search(r"GLOBAL ([\w.]+)", str(failure))
        what = f"a `{found[1]}`" if found else "more than tensors"
        raise Mistake(f"holds {what}, and loading that could run code", _ONLY_TENSORS) from None
    except Exception as failure:  # its unpickler and its zip reader raise nearly any kind
        cause = re.split(r"\. |\n", str(failure))[0] or type(failure).__name__
        raise Mistake(f"is a file that PyTorch cannot load: {cause}", _ONLY_TENSORS) from None
    members: Members = {}
    for name, tensor in tensors:
        if name in members:
            raise Mistake(f"has two tensors under the name `{name}`", "save the tensor alone")
        members[name] = functools.partial(_from_torch, tensor, path)
    return members


def _torch() -> Any:
    elsewhere = "or save the tensor with `safetensors.torch.save_file`"
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        message = "is a file of PyTorch, which is not installed"
        raise Mistake(message, f"run `pip install torch`, {elsewhere}") from None
    if torch.__version__ < _FIRST_SAFE_TORCH:
        message = f"is a file of PyTorch, whose release {torch.__version__} cannot load it safely"
        raise Mistake(message, f"upgrade to 2.6 or later, {elsewhere}")
    return torch


def _tensors_in(value: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    if _torch().is_tensor(value):
        yield ".".join(keys), value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))  # a list may hold itself
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, (*keys, str(key)), seen)


def _from_torch(tensor: Any, path: Path) -> tuple[Array, DType]:
    torch = _torch()
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        raise Mistake("holds a sparse, nested, quantised or meta tensor", "save a dense one")
    if not tensor.is_contiguous():
        capacity.check_memory(path, tensor.nbytes)
    spelling, shape = str(tensor.dtype).removeprefix("torch."), [*tensor.shape]
    if spelling == _PAIRS_OF_F4:
        spelling, shape = F4E2M1.name, [*shape[:-1], 2 * math.prod(shape[-1:])]
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    data = flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy()
    return _held(data, spelling, shape)


def _held(data: Array, spelling: str, shape: Sequence[int]) -> tuple[Array, DType]:
    if not (dtype := BY_SPELLING.get(spelling)):
        raise Mistake(f"holds {spelling}, a dtype that opdsl lacks")
    if dtype.bits < 8:
        return dtype.from_bytes(np.asarray(data), [math.prod(shape)]).reshape(shape), dtype
    return data.view(dtype.carrier).reshape(shape), dtype
