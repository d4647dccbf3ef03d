"""The compiled side: an operator's library, and the device that runs its kernels."""

import ctypes
import functools
import importlib.util
import re
import struct
import threading
from typing import NamedTuple

import torch

from . import _target
from ._calls import Refusal

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_NPU = importlib.util.find_spec(f"{__package__}._npu")


class Plan(NamedTuple):
    workspace_bytes: int
    tiling: ctypes.Array
    table: list  # of the members of lists
    shapes: list  # for each member, that of each port


class Library:
    """It is loaded when it is first needed."""

    def __init__(self, locate):
        self._locate = locate

    @functools.cached_property
    def code(self):
        if not (path := self._locate()).exists():
            raise Refusal(f"{path} has not been built; install the package with pip")
        code = ctypes.CDLL(str(path))
        code.opdsl_plan.restype = ctypes.c_char_p
        return code

    def plan(self, key, members, only_shapes=False):
        """Has the host check the settings of each member, and tile them."""
        words = [len(members), *(word for values in members for x in values for word in _words(x))]
        answer = ctypes.POINTER(_WORD)()
        question = _WORD(key), only_shapes, _array(words), ctypes.byref(answer)
        if failure := self.code.opdsl_plan(*question):
            raise Refusal(failure.decode(errors="replace"))
        unread = iter(answer[1 : answer[0]])

        def items():
            return [next(unread) for _ in range(next(unread))]

        workspace_bytes, tiling, table = next(unread), _array(items()), items()
        shapes = [[items() for _ in range(next(unread))] for _ in members]
        return Plan(workspace_bytes, tiling, table, shapes)


def _words(value):
    """A list is its length and its items. A number is a mark for floats, and its bits."""
    if isinstance(value, tuple):
        return [len(value), *map(int, value)]
    if isinstance(value, (float, torch.SymFloat)):
        return [1, *struct.unpack("q", struct.pack("d", value))]
    return [0, int(value)]


def _array(words):
    return (_WORD * len(words))(*words)


class Npu:
    """For the time of one call."""

    name = type = "npu"
    _PLAIN_FORMATS, _ND = (0, 1, 2, 30), 2  # NCHW, NHWC, ND and NCDHW

    def __init__(self, where):
        self.where, self._current, self._kept = where, torch.npu.device(where), []

    def __enter__(self):
        self._current.__enter__()
        return self

    def __exit__(self, *failure):
        self._current.__exit__(*failure)

    def is_dense(self, tensor):
        return tensor.is_contiguous() and torch_npu.get_npu_format(tensor) in self._PLAIN_FORMATS

    def dense(self, tensor):
        if torch_npu.get_npu_format(tensor) not in self._PLAIN_FORMATS:
            tensor = torch_npu.npu_format_cast(tensor, self._ND)
        return tensor.contiguous()

    def use(self, library):
        _check_chip(self.where)
        self._launch = ctypes.cast(library.code.opdsl_launch, _ADDRESS)

    def upload(self, words):
        on_host = torch.tensor(words, dtype=torch.int64, device="cpu").pin_memory()
        return on_host.to(self.where, non_blocking=True)

    def place(self, tensor, is_read, is_written):
        """Once the launch is queued, only later work on its stream can reuse the memory."""
        self._kept.append(tensor)
        return tensor.data_ptr()

    def launch(self, name, key, tiling, addresses):
        lists = tiling, _WORD(len(tiling)), _array(addresses), _WORD(len(addresses))
        if failure := _submit()(name.encode(), self._launch, _WORD(key), *lists):
            raise Refusal(failure.decode(errors="replace"))


@functools.cache
def _check_chip(where):
    """A launch on the wrong chip would fail without a word."""
    chip, own = torch.npu.get_device_name(where), _target.OPTIONS["arch"]
    for pattern, arch in _target.ARCHITECTURES.items():
        if arch != own and re.fullmatch(pattern, chip.lower().removeprefix("ascend")):
            raise Refusal(f"the package is for {own}, not for {chip}; emit it with --arch {arch}")


@functools.cache
def _submit():
    function = ctypes.CDLL(_NPU.origin).opdsl_submit
    function.restype = ctypes.c_char_p
    return function


class Model:
    """opdsl's CPU model in the NPU's place. It has its own memory, and takes calls in turn."""

    name, type = "model", "cpu"
    _turn = threading.RLock()

    def __init__(self, where):
        self.where, self._placed = where, []

    def __enter__(self):
        self._turn.acquire()
        return self

    def __exit__(self, *failure):
        for address, _ in self._placed:
            self._code.opdsl_model_free(address)
        self._turn.release()

    def is_dense(self, tensor):
        return tensor.is_contiguous()

    def dense(self, tensor):
        return tensor.contiguous()

    def use(self, library):
        self._code = library.code
        self._code.opdsl_model_place.restype = _ADDRESS

    def upload(self, words):
        return torch.tensor(words, dtype=torch.int64, device="cpu")

    def place(self, tensor, is_read, is_written):
        data = _ADDRESS(tensor.data_ptr() if is_read else None)
        if not (address := self._code.opdsl_model_place(data, _WORD(tensor.nbytes))):
            raise Refusal(f"the model cannot allocate {tensor.nbytes} bytes")
        self._placed.append((_ADDRESS(address), tensor if is_written else None))
        return address

    def launch(self, name, key, tiling, addresses):
        self._code.opdsl_launch(_WORD(key), None, tiling, _array(addresses))
        for address, tensor in self._placed:
            if tensor is not None:
                self._code.opdsl_model_fetch(
                    _ADDRESS(tensor.data_ptr()), address, _WORD(tensor.nbytes)
                )


if _NPU:
    import torch_npu

Device = Npu if _NPU else Model
