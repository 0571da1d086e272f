"""ONNX Runtime as the oracle, with its optimizations off. oracle.py CASE... writes the cases' expected outputs."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import write_case
from unsigned import with_unsigned_weights


def session(model):
    """`model` is a path or bytes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    source = str(model) if isinstance(model, Path) else model
    parsed = onnx.load(source, load_external_data=False) if isinstance(model, Path) else onnx.load_from_string(model)
    if not any(tensor.external_data for tensor in parsed.graph.initializer) and with_unsigned_weights(parsed):
        source = parsed.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, samples):
    """The outputs by name, for each sample."""
    runtime = session(model)
    names = [output.name for output in runtime.get_outputs()]
    return [dict(zip(names, runtime.run(names, sample), strict=True)) for sample in samples]


def oracle_case(folder, model, samples, tolerance=None, **extra):
    return write_case(folder, model, zip(samples, run(model, samples), strict=True), tolerance, **extra)


def add_expected(case):
    paths = sorted(case.glob("inputs*.npz"))
    for path, outputs in zip(paths, run(case / "model.onnx", [dict(np.load(path)) for path in paths]), strict=True):
        np.savez(path.with_name(path.name.replace("inputs", "expected")), **outputs)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        add_expected(Path(argument))
