"""Writes the small models of the runtime's tests, and a sample, to the current folder."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

random = np.random.default_rng(0)


def save(name, graph, **weights):
    model = parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + graph)
    for key, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), key))
    onnx.save(model, name)


save(
    "mixer.onnx",
    """mixer (float[batch, length, 8] x) => (float[batch, length, 8] y) {
        h = MatMul(x, up)
        r = Relu(h)
        s = Softmax<axis = 1>(r)
        y = MatMul(s, down)
    }""",
    up=(8, 24),
    down=(24, 8),
)
save(
    "lookup.onnx",
    """lookup (int64[n] ids, float[n] scores) => (float[n, 4] rows, int64[1, found] positions) {
        rows = Gather(table, ids)
        numbers = Cast<to = 1>(ids)
        zeros = Sub(numbers, numbers)
        paired = Add(scores, zeros)
        positions = NonZero(paired)
    }""",
    table=(10, 4),
)
save(
    "normed.onnx",
    """normed (float[batch, length, 64] x) => (float[batch, length, 64] y) <float small = {0.1}> {
        h = MatMul(x, up)
        n = LayerNormalization(h, gain, bias)
        wide = MatMul(n, down)
        t = Tanh(x)
        s = MatMul(t, side)
        narrow = Softmax(s)
        again = MatMul(narrow, side)
        scaled = Mul(wide, small)
        y = Add(scaled, again)
    }""",
    up=(64, 768),
    gain=(768,),
    bias=(768,),
    down=(768, 64),
    side=(64, 64),
)
save("flip.onnx", "flip (float[n, 64, 64] x) => (float[n, 64, 64] y) { y = Transpose<perm = [0, 2, 1]>(x) }")
save(
    "long.onnx",
    "long (float[3000, 1, 4] x) => (float[3000, 1, 1, 8] y) { y = RNN<hidden_size = 8>(x, w, r) }",
    w=(1, 8, 4),
    r=(1, 8, 8),
)
save(
    "tiny.onnx",
    """tiny (float[2, 1] x) => (float[2, 1] ordinary, float[2, 1] flushed, float[2, 1] after, float[1, 1] folded)
    <float[1, 1] two = {2}, float[1, 1] small = {1e-35}> {
        ordinary = MatMul(x, two)
        flushed = MatMul(x, small)
        after = Add(x, x)
        factor = Constant<value = float[1, 1] {1e-5}>()
        folded = MatMul(factor, small)
    }""",
)
sample = random.normal(size=(1, 1, 8)).astype(np.float32)
np.savez("sample.npz", x=sample)
sample.tofile("sample.raw")
