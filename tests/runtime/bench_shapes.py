"""Times the first runs at new shapes through Python, on an encoder of BERT-base's size with random weights.

bench_shapes.py write MODEL [LAYERS [SEED]]; bench_shapes.py time PLAN
"""

import json
import sys
import timeit
from functools import partial

import numpy as np

VOCABULARY, LATER_RUNS = 30522, 10
SHAPES = [(1, 96), (1, 77), (2, 128), (1, 200), (4, 64), (1, 31), (8, 128), (3, 90), (1, 384), (16, 100), (1, 111)]
NORM = "LayerNormalization"


def linear(out, x, rows, columns, weights):
    weights |= {f"{out}_w": (rows, columns), f"{out}_b": (columns,)}
    return f"{out}_p = MatMul({x}, {out}_w) {out} = Add({out}_p, {out}_b)"


def layer(n, width, weights):
    heads = [
        f"{linear(f'{name}{n}', f'x{n}', width, width, weights)} {name}{n}_r = Reshape({name}{n}, split) "
        f"{name}{n}_t = Transpose<perm = {order}>({name}{n}_r)"
        for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    ]
    return f"""{" ".join(heads)}
        s{n} = MatMul(q{n}_t, k{n}_t) t{n} = Mul(s{n}, eighth) p{n} = Softmax(t{n}) c{n} = MatMul(p{n}, v{n}_t)
        d{n} = Transpose<perm = [0, 2, 1, 3]>(c{n}) e{n} = Reshape(d{n}, joined)
        {linear(f"o{n}", f"e{n}", width, width, weights)} r{n} = Add(o{n}, x{n}) h{n} = {NORM}(r{n}, gain, bias)
        {linear(f"u{n}", f"h{n}", width, 4 * width, weights)} g{n} = Gelu(u{n})
        {linear(f"f{n}", f"g{n}", 4 * width, width, weights)} z{n} = Add(f{n}, h{n}) x{n + 1} = {NORM}(z{n}, gain, bias)
    """


def write(path, layers="12", seed="0", width=768):
    import onnx

    weights = {"words": (VOCABULARY, width), "gain": (width,), "bias": (width,)}
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        bert (int64[batch, length] ids) => (float[batch, {width}] y)
        <int64[4] split = {{0, 0, {width // 64}, 64}}, int64[3] joined = {{0, 0, {width}}}, float eighth = {{0.125}},
         int64 zero = {{0}}> {{
            embedded = Gather(words, ids) x0 = {NORM}(embedded, gain, bias)
            {" ".join(layer(n, width, weights) for n in range(int(layers)))}
            y = Gather<axis = 1>(x{layers}, zero)
        }}""")
    random = np.random.default_rng(int(seed))
    for name, shape in weights.items():
        values = (name == "gain") + 0.03 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)


def time(path):
    import quench

    context, ratios = quench.Context(quench.Plan(path)), []
    for shape in [(1, 128), *SHAPES]:
        run = partial(context.run, {"ids": np.random.default_rng(0).integers(VOCABULARY, size=shape)})
        seconds = timeit.repeat(run, number=1, repeat=3 + LATER_RUNS)
        later = np.median(seconds[3:])
        ratios.append(np.array(seconds[:3]) / later)
        print(json.dumps({"shape": shape, "later_ms": round(1e3 * later, 3), "runs": ratios[-1].round(2).tolist()}))
    new = np.array(ratios[1:])  # the context's very first shape also starts up the driver
    print(json.dumps({"median": np.median(new, 0).round(2).tolist(), "worst": new.max(0).round(2).tolist()}))


if __name__ == "__main__":
    {"write": write, "time": time}[sys.argv[1]](*sys.argv[2:])
