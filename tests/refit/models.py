"""models.py NAME SEED [CHANGE]: writes NAME-SEED.onnx, with weights of that seed, and samples for it as NAME.npy."""

import sys

import numpy as np
import onnx
import onnx.parser

NORM = "LayerNormalization"
MODELS = {
    "maps": (
        """(float[n, 3, 16, 16] x) => (float[n, 10] y) {
        [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)
        [inner] b = Conv<pads = [1, 1, 1, 1]>(r, w2, b2)  s = Add(b, r)  [last] t = Relu(s)
        p = GlobalAveragePool(t)  f = Flatten(p)  y = Gemm<transB = 1>(f, w3, b3) }""",
        {"w1": (128, 3, 3, 3), "b1": (128,), "w2": (128, 128, 3, 3), "b2": (128,), "w3": (10, 128), "b3": (10,)},
        (40, 3, 16, 16),
    ),
    "tokens": (
        f"""(float[n, length, 64] x) => (float[n, length, 64] y) {{
        a = MatMul(x, w1)  b = Add(a, b1)  g = Gelu(b)  c = MatMul(g, w2)  s = Add(c, x)  y = {NORM}(s, gain, b2) }}""",
        {"w1": (64, 128), "b1": (128,), "w2": (128, 64), "gain": (64,), "b2": (64,)},
        (40, 9, 64),
    ),
}

name, seed, *change = sys.argv[1:]
text, weights, samples = MODELS[name]
text = text.replace(*change) if change else text
model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> model ' + text)
random = np.random.default_rng(int(seed))
for weight, shape in weights.items():
    values = (weight == "gain") + random.standard_normal(shape, np.float32) * np.float32(random.uniform(0.05, 0.2))
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
onnx.save(model, f"{name}-{seed}.onnx")
np.save(name, np.random.default_rng(0).standard_normal(samples, np.float32))
