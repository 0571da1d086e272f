"""Writes cases whose operators are their user's own, and several.onnx, which defines that of the second: own.py

Run examples/operators/define.py first. The kernel for the second is several.cu.
"""

from pathlib import Path

import numpy as np
import onnx
from conformance.harness import write_case

x = np.load("samples.npz")["x"]
first, second = map(onnx.numpy_helper.to_array, onnx.load("snake.onnx").graph.initializer)
runs = [({"x": rows}, {"y": (rows @ first + np.sin(2 * rows @ first) ** 2 / 2) @ second}) for rows in (x, x[:3])]
write_case(Path("snake"), Path("snake.onnx"), runs)

definition = """<domain: "mine", opset_import: ["" : 13]> Best <weights> (x) => (score, place, flags) {
    factors = Constant <value_floats: floats = @weights> ()
    weighted = Mul (x, factors)
    score = ReduceMax <axes = [-1]> (weighted)
    place = ArgMax <axis = -1> (weighted)
    flags = Less (x, weighted) }"""
onnx.save(onnx.ModelProto(ir_version=10, functions=[onnx.parser.parse_function(definition)]), "several.onnx")
model = """<ir_version: 10, opset_import: ["" : 18]> g (float[3,n] x) => (float[n,1] a, int64[n,1] b, bool[n,3] c) {
    turned = Transpose (x)
    a, b, c = Best <weights = [1.0, -2.0, 3.0], plugin_version = "1"> (turned) }"""
weighted = x[:5, :3] * np.float32([1, -2, 3])
expected = {"a": weighted.max(1, keepdims=True), "b": weighted.argmax(1, keepdims=True), "c": x[:5, :3] < weighted}
write_case(Path("several"), onnx.parser.parse_model(model).SerializeToString(), [({"x": x[:5, :3].T.copy()}, expected)])
