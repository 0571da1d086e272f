"""Checks a Q/DQ model and describes it as JSON: inspect_model.py QUANTIZED FLOAT SAMPLES.npz

`faults` lists what TensorRT's importer would refuse, and `error` is the worst output's in ONNX Runtime.
"""

import json
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def attribute(node, name, otherwise):
    return next((entry.i for entry in node.attribute if entry.name == name), otherwise)


def scale_faults(node, constants):
    scale, zero = (constants.get(name) for name in (*node.input[1:], "")[:2])
    if scale is None or scale.data_type != TensorProto.FLOAT:
        yield "its scale is no float32 constant"
    elif not (np.isfinite(values := numpy_helper.to_array(scale)) & (values >= np.finfo(np.float32).tiny)).all():
        yield "a scale is not positive"
    elif node.input[0] not in constants and values.size != 1:
        yield "an activation has more than one scale"
    if zero and (zero.data_type == TensorProto.UINT8 or numpy_helper.to_array(zero).astype(np.float32).any()):
        yield "it has a zero point"


def product_faults(node, constants, writers):
    weights = writers.get(node.input[1])
    if not weights or weights.op_type != "DequantizeLinear":
        return
    outputs_axis = {"Conv": 0, "Gemm": 1 - attribute(node, "transB", 0)}.get(node.op_type, 1)
    if not attribute(weights, "block_size", 0) and attribute(weights, "axis", 1) != outputs_axis:
        yield "its weights' scales are not by output channel"
    if any(name not in constants or constants[name].data_type != TensorProto.FLOAT for name in node.input[2:]):
        yield "its bias is no float32 constant"


def faults(graph):
    constants = {tensor.name: tensor for tensor in graph.initializer}
    writers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            yield from (f"{node.name}: {fault}" for fault in scale_faults(node, constants))
        if node.op_type in PRODUCTS:
            yield from (f"{node.name}: {fault}" for fault in product_faults(node, constants, writers))


def run(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def output_error(expected, got, mask):
    if not np.isfinite(got).all():
        return 1e30
    if mask is not None and expected.ndim == 3:
        expected, got = expected[mask > 0], got[mask > 0]
    return float(np.sqrt(np.mean((got - expected) ** 2.0)) / (expected.std() or 1))


def main(quantized, source, samples):
    model, inputs = onnx.load(quantized), dict(np.load(samples))
    onnx.checker.check_model(model, full_check=True)
    pairs = zip(run(source, inputs), run(quantized, inputs), strict=True)
    writers = {name: node.op_type for node in model.graph.node for name in node.output}
    description = {
        "faults": list(faults(model.graph)),
        "error": max(output_error(expected, got, inputs.get("attention_mask")) for expected, got in pairs),
        "opset": next(entry.version for entry in model.opset_import if not entry.domain),
        "operators": Counter(node.op_type for node in model.graph.node),
        "types": Counter(TensorProto.DataType.Name(tensor.data_type) for tensor in model.graph.initializer),
        "reads": {node.name: [writers.get(name) for name in node.input] for node in model.graph.node},
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main(*sys.argv[1:])
