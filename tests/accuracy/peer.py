"""ONNX Runtime as the float reference, and its static quantizer as the peer."""

import contextlib
import io
import logging

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

METHODS = ("MinMax", "Entropy", "Percentile")


def batches(folder):
    return (dict(np.load(path)) for path in sorted(folder.glob("*.npz")))


def run(model, folder):
    """Each output, joined over the folder's batches."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its 8-bit sums saturate without VNNI
    session = onnxruntime.InferenceSession(str(model), options)
    return [np.concatenate(parts) for parts in zip(*(session.run(None, b) for b in batches(folder)), strict=True)]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, folder):
        self.batches = batches(folder)

    def get_next(self):
        return next(self.batches, None)


def prepare(source, path):
    """What its guide asks for first: an opset with per-channel scales, and BatchNorm folded."""
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    for port in [port for port in model.graph.input if port.name in weights]:
        model.graph.input.remove(port)
    model.ir_version = max(model.ir_version, 7)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def quantize(prepared, folder, method, path, operators=None):
    """Q/DQ with per-channel weights and zero points on the activations."""
    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            prepared,
            path,
            Reader(folder),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=operators,
            calibrate_method=quantization.CalibrationMethod[method],
        )
