"""Writes the small models and samples of the CUDA back end's suites into the current folder."""

import numpy as np
import onnx
import onnx.parser

MODELS = {
    # Branches that may run side by side, and that meet again.
    "branches": """(float[n, 40] x) => (float[n, 40] y, int64[n, 3] best) <int64 one = {1}, int64[1] three = {3}> {
        a = CumSum(x, one)  b = Softmax(x)  c = CumSum<reverse = 1>(b, one)  d = CumSum(a, one)  e = CumSum(b, one)
        f = Sum(c, d, e)  y = CumSum(f, one)  values, best = TopK(c, three) }""",
    "lookup": "(float[5, 8] table, int64[n] ids) => (float[n, 8] y) { y = Gather(table, ids) }",
    "residual": """(float[n, m] x) => (float[n, m] y) <int64 one = {1}> { s = CumSum(x, one)  y = Sub(x, s) }""",
    "softmax": "(float[96, 256] x) => (float[96, 256] y) { y = Softmax(x) }",
    "rows": "(float[n, 32] x) => (float[n, 32] y) { y = Softmax(x) }",
    # A product in FP32, a copy and some arithmetic, each too large to share a launch.
    "corners": """(float[64, 256] x, float[256, 64] w, float[300, 300] a, float[90000] b)
        => (float[64, 64] y, float[300, 300] t, float[90000] r) { y = MatMul(x, w)  t = Transpose(a)  r = Relu(b) }""",
    "picked": """(float[40, 6] x) => (float[40, 5] y) <int64[5] picks = {3, 0, 5, 5, 1}> {
        y = Gather<axis = 1>(x, picks) }""",
    "blocks": """(float[n] x) => (float[m, 32] y) <int64[2] shape = {-1, 32}> {
        r = Reshape(x, shape)  y = Softmax(r) }""",
    "huge": """(float[1] x) => (float[1000000, 1000000] y) <int64[2] shape = {1000000, 1000000}> {
        y = Expand(x, shape) }""",
    # More than 2^31 terms, so positions need 64 bits.
    "outer": """(int64[m, 1] a, int64[1, n] b) => (int64[1, 1] y) { p = Mul(a, b)  y = ReduceSum(p) }""",
    "recurrent": """(float[steps, n, 6] x, float[1, 24, 6] w, float[1, 24, 8] r) => (float[steps, 1, n, 8] y) {
        y = GRU<hidden_size = 8>(x, w, r) }""",
}


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> model ' + text)


for name, text in MODELS.items():
    onnx.save(parse(text), f"{name}.onnx")

named = parse(MODELS["softmax"])
named.graph.node[0].name = named.graph.node[0].output[0] = named.graph.output[0].name = '*/ #error "injected"\n'
onnx.save(named, "named.onnx")

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


np.savez("branches.npz", x=normal(9, 40))
np.savez("picked.npz", x=np.arange(240, dtype=np.float32).reshape(40, 6))
np.savez("softmax.npz", x=normal(96, 256))
a, b = np.arange(70000).reshape(-1, 1) % 251, np.arange(65000).reshape(1, -1) % 241
np.savez("outer.npz", a=a, b=b)
np.savez("outer-expected.npz", y=[[a.sum() * b.sum()]])
np.savez("huge.npz", x=normal(1))
np.savez("recurrent.npz", x=normal(11, 3, 6), w=normal(1, 24, 6), r=normal(1, 24, 8))
np.savez("bad-id.npz", table=normal(5, 8), ids=[1, 10**12, 2])
