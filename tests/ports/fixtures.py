"""Writes, into the current folder, models that ONNX Runtime runs though they bend the rules, each with NAME.in.npz and
the outputs for it, NAME.out.npz; and small models whose ports the tests change."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

sys.path.append(str(Path(__file__).parents[1] / "conformance"))
from graphs import parse  # noqa: E402

onnxruntime.set_default_logger_severity(4)
random = np.random.default_rng(0)


def noise(*shape):
    return random.standard_normal(shape, np.float32)


def save(model, name=None, **inputs):
    name = name or model.graph.name
    onnx.save(model, f"{name}.onnx")
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    np.savez(f"{name}.in.npz", **inputs)
    np.savez(f"{name}.out.npz", **{port.name: y for port, y in zip(session.get_outputs(), session.run(None, inputs))})


model = parse("no_import (float[2,4] x) => (float[] y) { y = com.microsoft.Gelu(x) }")
del model.opset_import[1:]
save(model, x=noise(2, 4))

model = parse("repeated (float[2,4] x, float[4] w_a) => (float[] y) { y = Add(x, w_a) }")
model.graph.initializer.append(numpy_helper.from_array(noise(4), "w_a"))
save(model, x=noise(2, 4))

model = parse("""counter (float[12,4] x) => (float[] y) <int64 trips = {12}, bool go = {1}> {
    y = Loop<body = b (int64[1] i, bool going) => (bool again, float[] row) {
        again = Identity(going)
        row = Gather(x, i)
    }>(trips, go)
}""")
save(model, x=noise(12, 4))

model = parse("""cross (float[N,T,4] queries, float[N,T,4] memory, float[N,T] mask) => (float[] y)
<int64[1] one = {1}> {
    keys = Transpose<perm = [0, 2, 1]>(memory)
    scores = MatMul(queries, keys)
    bias = Unsqueeze(mask, one)
    biased = Add(scores, bias)
    weights = Softmax(biased)
    y = MatMul(weights, memory)
}""")
save(model, queries=noise(2, 3, 4), memory=noise(2, 9, 4), mask=noise(2, 9))

model = parse("""cache (float[N,T,4] x, float[N,T,4] past, float[N,T,1] mask) => (float[] y) {
    all = Concat<axis = 1>(past, x)
    y = Mul(all, mask)
}""")
save(model, x=noise(2, 2, 4), past=noise(2, 5, 4), mask=noise(2, 7, 1))

model = parse("""merged (float[N,T,4] x, float[N,T,4] past, bool[1] cached) => (float[] y) {
    y = If<then_branch = a () => (float[] sum) { sum = Add(x, past) },
           else_branch = b () => (float[] own) { own = Relu(x) }>(cached)
}""")
save(model, x=noise(2, 3, 4), past=noise(2, 0, 4), cached=np.array([False]))

model = parse("""tempered (float[N,32] x, float[1] gain, int64[1] k, float[32,32] w_a) => (float[] y, float[] best)
<float[1] gain = {1}, int64[1] k = {2}> { h = MatMul(x, w_a)  y = Mul(h, gain)  best, places = TopK(y, k) }""")
rows = noise(20, 32)
save(model, x=rows)
save(model, "overridden", x=rows, gain=np.float32([3]), k=np.array([5]))

model = parse("listed (float[N,4] x, float[4,4] w_a) => (float[] y) { y = MatMul(x, w_a) }")
model.graph.input.append(onnx.helper.make_tensor_value_info("w_a", onnx.TensorProto.FLOAT, [4, 4]))
save(model, x=noise(2, 4))
save(model, "reweighted", x=noise(2, 4), w_a=noise(4, 4))

model = parse("square (float[S,S] x) => (float[] y) { y = Softmax(x) }")
save(model, x=noise(2, 5))

model = parse("""layers (float[N,S,4] x, float[N,P,4] first, float[N,P,4] second, float[N,T,1] mask)
=> (float[] a, float[] b) {
    one = Concat<axis = 1>(first, x)
    two = Concat<axis = 1>(second, x)
    a = Mul(one, mask)
    b = Mul(two, mask)
}""")
onnx.save(model, "layers.onnx")

model = parse(
    """picture (float[1,3,8,8] x, float[4,3,3,3] w_a) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w_a) }"""
)
onnx.save(model, "picture.onnx")

model = parse("""coded (float[N,4] x) => (float[] y) <float step = {0.25}, int8 zero = {3}> {
    q = QuantizeLinear(x, step, zero)
    d = DequantizeLinear(q, step, zero)
    r = Relu(d)
    again = QuantizeLinear(r, step, zero)
    y = DequantizeLinear(again, step, zero)
}""")
onnx.save(model, "coded.onnx")
