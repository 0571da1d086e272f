"""Where the rest of Quench lies. Each part is found from the runtime's library, so all are of one release."""

import ctypes
import functools
import os
from pathlib import Path

from ._library import library


class _SymbolInfo(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("unused", ctypes.c_void_p * 3)]


@functools.cache
def _library_folder() -> Path:
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(library.quench_plan_load, ctypes.byref(info))
    return Path(os.fsdecode(info.file)).resolve().parent


def _find(*names: str) -> Path:
    """The first of them in the library's folder or in the two above it."""
    folder = _library_folder()
    for path in (root / name for root in (folder, *folder.parents[:2]) for name in names):
        if path.exists():
            return path
    raise FileNotFoundError(f"there is no {names[0]} in or beside {folder}: install Quench again, or run make")


def tool(name: str) -> Path:
    """One of the tools, such as "plan-build"."""
    return _find(f"bin/{name}")


def provider() -> Path:
    """The execution provider for ONNX Runtime."""
    return _find("libquench_onnxruntime.so")


def backends() -> Path:
    """The folder to give Triton as --backend-directory."""
    return _find("backends/quench", "quench/backends/quench").parent


def farm() -> Path:
    """The makefile that a farm includes."""
    return _find("pipelines/farm.mk", "share/quench/pipelines/farm.mk")
