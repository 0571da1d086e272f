"""The tools, as calls. Each takes a file or an earlier step's manifest, and returns its own manifest.

>>> quench.build(quench.quantize("model.onnx", data="samples", int8=True), output="model.plan")

Keyword arguments are the tool's options, with _ for -. Its summary goes to standard error.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, TypedDict

from . import paths
from ._error import Error, failure
from ._options import Value, arguments

__all__ = ["Manifest", "bench", "build", "calibrate", "diff", "info", "quantize", "split"]


class Manifest(TypedDict, total=False):
    """A model's record, whose keys docs/reference/tools.md describes."""

    manifest_version: int
    name: str
    model: str
    source: str
    data: str
    image: str
    shapes: dict[str, str]
    calib: str
    samples: str
    quant: dict[str, Any]
    plan: str
    build: dict[str, Any]
    bench: dict[str, Any]
    diff: dict[str, Any]
    info: dict[str, Any]


Source = str | os.PathLike[str] | Mapping[str, Any]


def _run(tool: str, source: Source, options: Mapping[str, Value]) -> list[Manifest]:
    command = [str(paths.tool(tool)), *arguments(options)]
    if isinstance(source, Mapping):
        given = json.dumps(dict(source), default=os.fspath) + "\n"
    else:
        given, command = "", [*command, "--", os.fspath(source)]
    process = subprocess.run(command, input=given, capture_output=True, encoding="utf-8", errors="replace", check=False)
    records = [json.loads(line) for line in process.stdout.split("\n") if line.startswith("{")]
    for error in (record["error"] for record in records if "error" in record):
        raise failure(f"{error['tool']}: {error['message']}", error.get("hint", ""))
    if process.returncode or not records:
        raise Error(process.stderr.strip() or f"{tool} ended with status {process.returncode}")
    print(process.stderr, end="", file=sys.stderr)
    return records


def _step(tool: str, source: Source, options: Mapping[str, Value]) -> Manifest:
    records = _run(tool, source, options)
    if len(records) > 1:
        raise Error(f"{tool} gave {len(records)} manifests, and this call returns one: give it one model at a time")
    return records[0]


def split(model: Source, **options: Value) -> list[Manifest]:
    """onnx-split. There is a manifest for each part: one, unless the model is cut."""
    return _run("onnx-split", model, options)


def calibrate(model: Source, **options: Value) -> Manifest:
    """onnx-calib."""
    return _step("onnx-calib", model, options)


def quantize(model: Source, **options: Value) -> Manifest:
    """onnx-qdq."""
    return _step("onnx-qdq", model, options)


def build(model: Source, **options: Value) -> Manifest:
    """plan-build."""
    return _step("plan-build", model, options)


def bench(plan: Source, **options: Value) -> Manifest:
    """plan-bench."""
    return _step("plan-bench", plan, options)


def diff(plan: Source, **options: Value) -> Manifest:
    """plan-diff."""
    return _step("plan-diff", plan, options)


def info(plan: Source) -> Manifest:
    """plan-info --json."""
    return _step("plan-info", plan, {"json": True})
