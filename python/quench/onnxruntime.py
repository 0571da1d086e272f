"""Quench as an execution provider of ONNX Runtime.

>>> session = quench.onnxruntime.session("model.onnx")
"""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import paths
from ._options import Shapes, shapes_text

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["PROVIDER", "register", "session"]

PROVIDER = "QuenchExecutionProvider"
_lock = threading.Lock()


def register() -> None:
    """Makes PROVIDER a name that `providers` may hold, for libraries that make their own sessions."""
    import onnxruntime

    with _lock:
        if all(device.ep_name != PROVIDER for device in getattr(onnxruntime, "get_ep_devices", list)()):
            _check_release(onnxruntime.__version__)
            onnxruntime.register_execution_provider_library(PROVIDER, str(paths.provider()))


def _check_release(version: str) -> None:
    oldest = (1, 25)  # the first whose Python takes a plugin by its name
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise ImportError(f"Quench needs onnxruntime {oldest[0]}.{oldest[1]} or later, and this is {version}")


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: "onnxruntime.SessionOptions | None" = None,
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    provider_options: Sequence[Mapping[str, Any]] | None = None,
    *,
    device: str | None = None,
    fp16: bool = False,
    tune: bool = True,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    **others: Any,
) -> "onnxruntime.InferenceSession":
    """An InferenceSession in which Quench runs every node that it can, and `providers` the rest.

    The arguments that InferenceSession has are its own. The others are the provider's options.
    """
    import onnxruntime

    register()
    shapes = {"min_shapes": min_shapes, "opt_shapes": opt_shapes, "max_shapes": max_shapes}
    own = {"fp16": fp16, "tune": tune, **{name: shapes_text(value) for name, value in shapes.items() if value}}
    if device:
        own["device"] = device
    rest = zip(providers or [], provider_options, strict=True) if provider_options else providers or []
    may_retry = others.pop("enable_fallback", True)

    # ONNX Runtime's own rewrites would quantize layers that the model keeps in float.
    options = sess_options or onnxruntime.SessionOptions()
    level = options.graph_optimization_level
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        made = onnxruntime.InferenceSession(
            path_or_bytes, options, [(PROVIDER, own), *rest], enable_fallback=False, **others
        )
    finally:
        options.graph_optimization_level = level
    if may_retry:
        made.enable_fallback()
    return made
