"""The kinds of memory that a run works on: NumPy's on the host, and PyTorch's on a GPU."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._library import DEVICE, HOST, TYPE_NAMES

_TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
LEGACY_STREAM = 1  # CUDA's name for the default stream, which PyTorch numbers 0


@functools.cache
def type_number(dtype: object) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in _TYPE_NUMBERS:
        raise TypeError(f"no plan takes elements of type {name}")
    return _TYPE_NUMBERS[name]


def check_gpu(holder: int, gpu: int) -> None:
    """That an input is on the plan's GPU."""
    if holder != gpu:
        raise ValueError(
            f"an input is on cuda:{holder}, and the plan runs on {'the CPU' if gpu < 0 else f'cuda:{gpu}'}"
        )


class HostArrays:
    memory = HOST

    def take(self, value: Any) -> tuple[Any, int]:
        """The value as a dense array, and its address."""
        if not hasattr(value, "__array__") and hasattr(value, "__dlpack__"):
            value = np.from_dlpack(value)
        array = np.asarray(value, order="C")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return array, array.ctypes.data

    def new(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        array = np.empty(shape, dtype)
        return array, array.ctypes.data

    def copy(self, shape: tuple[int, ...], dtype: str, source: int) -> Any:
        array, address = self.new(shape, dtype)
        ctypes.memmove(address, source, array.nbytes)
        return array

    def stream(self) -> int | None:
        return None


class GpuArrays:
    """Made only once a caller has given a CUDA tensor, so PyTorch is loaded."""

    memory = DEVICE

    def __init__(self, gpu: int) -> None:
        if gpu < 0:
            raise ValueError("an input is on a GPU, and the plan runs on the CPU")
        self.torch = sys.modules["torch"]
        self.gpu = gpu
        self.device = self.torch.device("cuda", gpu)
        # The call that PyTorch's own compiled code makes. The public one takes several microseconds.
        self._stream_of: Callable[[int], int] = getattr(
            self.torch._C, "_cuda_getCurrentRawStream", lambda gpu: self.torch.cuda.current_stream(gpu).cuda_stream
        )

    def take(self, value: Any) -> tuple[Any, int]:
        check_gpu(value.get_device(), self.gpu)
        tensor = value.contiguous()
        return tensor, tensor.data_ptr()

    def new(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        tensor = self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)
        return tensor, tensor.data_ptr()

    def stream(self) -> int | None:
        return self._stream_of(self.gpu) or LEGACY_STREAM
