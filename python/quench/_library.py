"""quench.h, for ctypes."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

MAX_RANK = 12
CPU, ANY_DEVICE = -1, -2
HOST, DEVICE = 0, 1


class CError(ctypes.Structure):
    _fields_ = [("message", c_char * 2048), ("hint", c_char * 512)]


class CTensor(ctypes.Structure):
    _fields_ = [("type", c_int), ("rank", c_int), ("dims", c_int64 * MAX_RANK), ("data", c_void_p)]


@functools.cache
def tensor_packer(rank: int) -> Callable[..., bytes]:
    """Makes a CTensor's bytes from its type, rank, sizes and address, far sooner than setting its fields would."""
    if rank > MAX_RANK:
        raise ValueError(f"an array has {rank} axes, and no plan takes more than {MAX_RANK}")
    return struct.Struct(f"ii{rank}q{8 * (MAX_RANK - rank)}xP").pack


class CPort(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("type", c_int), ("rank", c_int), ("dims", c_int64 * MAX_RANK)]


def _load() -> ctypes.CDLL:
    """The library of the wheel, checkout or installation that holds this module, or else the system's."""
    name = "libquench.so.0"
    folders = Path(__file__).resolve().parents
    places = (folders[0] / "lib", *(root / "build" for root in folders[2:3]), *folders[3:4])
    nearby = [folder / name for folder in places]
    loaded = ctypes.CDLL(os.environ.get("QUENCH_LIBRARY") or next((str(p) for p in nearby if p.exists()), name))
    error, tensor = POINTER(CError), POINTER(CTensor)
    signatures: tuple[tuple[Any, ...], ...] = (
        (loaded.quench_type_name, c_char_p, c_int),
        (loaded.quench_tensor_bytes, c_size_t, tensor),
        (loaded.quench_plan_load, c_void_p, c_char_p, c_int, error),
        (loaded.quench_plan_free, None, c_void_p),
        (loaded.quench_plan_device, c_int, c_void_p),
        (loaded.quench_plan_input, POINTER(CPort), c_void_p, c_int),
        (loaded.quench_plan_optional_input, POINTER(CPort), c_void_p, c_int),
        (loaded.quench_plan_output, POINTER(CPort), c_void_p, c_int),
        (loaded.quench_context_new, c_void_p, c_void_p, error),
        (loaded.quench_context_free, None, c_void_p),
        (loaded.quench_output_shape, c_bool, c_void_p, c_int, tensor, error),
        (loaded.quench_set_output, c_bool, c_void_p, c_int, c_void_p, c_size_t, c_int, error),
        (loaded.quench_enqueue, c_bool, c_void_p, c_void_p, error),
        (loaded.quench_wait, c_bool, c_void_p, error),
        (loaded.quench_get_output, c_bool, c_void_p, c_int, c_int, tensor, error),
        (loaded.quench_copy_output, c_bool, c_void_p, c_int, c_void_p, c_size_t, c_int, error),
        (loaded.quench_plan_state, POINTER(CPort), c_void_p, c_int),
        (loaded.quench_state_reset, c_bool, c_void_p, c_int, error),
        (loaded.quench_state_length, c_int64, c_void_p, c_int),
        (loaded.quench_state_cut, c_bool, c_void_p, c_int, c_int64, error),
        (loaded.quench_state_read, c_bool, c_void_p, c_int, c_int, tensor, error),
        (loaded.quench_state_write, c_bool, c_void_p, c_int, c_char_p, error),
    )
    for function, result, *arguments in signatures:
        function.restype, function.argtypes = result, arguments
    # Declared arguments would double the time of this call, so its pointers are given as ctypes objects or bytes.
    loaded.quench_set_input.restype = c_bool
    return loaded


library = _load()
TYPE_NAMES: dict[int, str] = {n: name.decode() for n in range(64) if (name := library.quench_type_name(n))}
