"""CUDA arrays of any library, read in place through DLPack."""

import contextlib
import ctypes
import math
import sys
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ._arrays import LEGACY_STREAM, check_gpu
from ._library import DEVICE

_CUDA_DEVICES = {2, 13}  # DLPack's numbers for a GPU's own memory and for managed memory
_TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CTensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = [
        ("data", c_void_p),
        ("device_kind", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
    ]


@dataclass
class _Borrowed:
    """The capsule is never consumed, so it keeps the memory until it is dropped."""

    capsule: object
    address: int
    shape: tuple[int, ...]
    dtype: str
    is_dense: bool


def cuda_owner(value: Any) -> Literal["torch", "dlpack"] | None:
    """How to reach an array that is on a GPU. PyTorch's have a quicker way than DLPack, on their own stream."""
    if type(value) is np.ndarray:
        return None
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return "torch" if value.is_cuda else None
    is_cuda = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICES
    return "dlpack" if is_cuda else None


def _borrow(value: Any, gpu: int) -> _Borrowed:
    """The array's library makes the run's stream wait for the work that is writing it."""
    check_gpu(value.__dlpack_device__()[1], gpu)
    capsule = value.__dlpack__(stream=LEGACY_STREAM)
    tensor = _CTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if tensor.code not in _TYPE_CODES or tensor.lanes != 1:
        raise TypeError(f"no plan takes elements of DLPack's type {tensor.code}, with {tensor.lanes} lanes")
    shape = tuple(tensor.shape[: tensor.rank])
    is_dense = (
        not tensor.strides
        or 0 in shape
        or all(size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
    )
    dtype = _TYPE_CODES[tensor.code].format(tensor.bits)
    return _Borrowed(capsule, (tensor.data or 0) + tensor.offset, shape, dtype, is_dense)


def _library_of(value: Any) -> Any:
    """What can make more arrays like this one, or None."""
    if hasattr(value, "__array_namespace__"):
        return value.__array_namespace__()
    package = sys.modules.get(type(value).__module__.partition(".")[0])
    return package if all(hasattr(package, name) for name in ("empty", "asarray", "from_dlpack")) else None


class DlpackArrays:
    """Arrays of one library. It makes the outputs too, so that its own rules on streams and memory hold for them."""

    memory = DEVICE

    def __init__(self, example: Any, gpu: int) -> None:
        self._gpu = gpu
        self.library = _library_of(example)
        # CuPy's devices are entered, and those of the array API standard are an argument.
        device = getattr(example, "device", None)
        is_entered = hasattr(device, "__enter__")
        self._scope: Any = device if is_entered else contextlib.nullcontext()
        self._placement = {} if is_entered or device is None else {"device": device}

    def take(self, value: Any) -> tuple[Any, int]:
        array = _borrow(value, self._gpu)
        if not array.is_dense:
            if not hasattr(self.library, "ascontiguousarray"):
                raise ValueError("an input on the GPU is not dense and row-major: give a contiguous copy of it")
            with self._scope:
                array = _borrow(self.library.ascontiguousarray(value), self._gpu)
        return array, array.address

    def new(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        with self._scope:
            made = self.library.empty(shape, dtype=np.dtype(dtype), **self._placement)
            array = _borrow(made, self._gpu)
        if array.dtype != dtype or not array.is_dense:
            raise TypeError(f"an output is {dtype}, and {self.library.__name__} made no dense array of that type")
        return made, array.address

    def stream(self) -> int | None:
        return LEGACY_STREAM
