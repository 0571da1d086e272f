"""draws.py write | DEVICE: writes models that draw random numbers, or checks the plan of the first on a device."""

import itertools
import sys

import numpy as np
import onnx
import quench
from onnx import numpy_helper, parser

HEADER = '<ir_version: 10, opset_import: ["": 17, "own": 1]>'
NOISE = """<domain: "own", opset_import: ["": 17]>
    Noise (like) => (drawn) { r = RandomNormalLike(like)  drawn = Identity(r) }"""
SEEDED = {"seeded", "same_seed", "other_seed", "seeded_passes"}


def loop(trips, seed=""):
    return f"""Loop({trips}, "") <body = b (int64 i, bool c) => (bool c, float[64] r) {{
        r = RandomUniform<shape = [64] {seed}>() }}>"""


KINDS = {
    "uniform": "RandomUniform<shape = [64]>()",
    "twin": "RandomUniform<shape = [64]>()",
    "normal": "RandomNormal<shape = [64]>()",
    "uniform_like": "RandomUniformLike(x)",
    "normal_like": "RandomNormalLike(x)",
    "coins": "Bernoulli(x)",
    "classes": "Multinomial<sample_size = 64>(even)",
    "dropped": "Dropout(x, half, yes)",
    "called": "own.Noise(x)",
    "called_again": "own.Noise(x)",
    "unrolled": loop("three"),
    "rolled": loop("trips"),
    "seeded": "RandomUniform<shape = [64], seed = 1.0>()",
    "same_seed": "RandomUniform<shape = [64], seed = 1.0>()",
    "other_seed": "RandomUniform<shape = [64], seed = 2.0>()",
    "seeded_passes": loop("trips", ", seed = 1.0"),
}


def write():
    random = np.random.default_rng(0)

    def save(name, graph, **shapes):
        model = parser.parse_model(HEADER + graph + NOISE)
        for key, shape in shapes.items():
            model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.1, shape).astype("f"), key))
        onnx.save(model, name)

    nodes = "\n".join(f"{name} = {node}" for name, node in KINDS.items())
    save(
        "kinds.onnx",
        f"""g (float[64] x, int64 trips) => ({", ".join(KINDS)})
        <float[1, 4] even = {{0, 0, 0, 0}}, float half = {{0.5}}, bool yes = {{1}}, int64 three = {{3}}>
        {{ {nodes} }}""",
    )
    save("seeded.onnx", "g (float[1, n, 64] x) => (float[1, n, 64] y) { y = RandomUniformLike<seed = 1.0>(x) }")
    # The noise is as large as the signal. It comes from places that quantizing renames, inlines and keeps rolled.
    save(
        "noisy.onnx",
        """g (float[1, 64] x) => (float[1, 64] y) <int64 two = {2}> {
            latent = RandomNormal<shape = [1, 64]>()
            styled = MatMul(latent, style)
            h = MatMul(x, first)
            a = own.Noise(h)
            b = own.Noise(h)
            mixed = Sum(styled, h, a, b)
            stepped = Loop(two, "", mixed) <body = step (int64 i, bool c, float[1, 64] v) => (bool c, float[1, 64] w) {
                r = RandomNormalLike(v)
                shaken = Add(v, r)
                w = MatMul(shaken, inner)
            }>
            r = RandomNormalLike<seed = 3.0>(stepped)
            last = Add(stepped, r)
            y = MatMul(last, second)
        }""",
        **dict.fromkeys(["style", "first", "inner", "second"], (64, 64)),
    )
    np.savez("samples.npz", x=random.normal(size=(128, 64)).astype("f"))


def all_differ(rows):
    return not any(np.array_equal(a, b) for a, b in itertools.combinations(rows, 2))


def check(device):
    """Four runs reach the one that replays a CUDA graph."""
    plan, inputs = quench.Plan("kinds.plan", device), {"x": np.full(64, 0.5, "f"), "trips": np.array(3)}
    first, second = ([context.run(inputs) for _ in range(4)] for context in map(quench.Context, [plan, plan]))
    for name in SEEDED:
        assert all(np.array_equal(a[name], b[name]) for a, b in zip(first, second, strict=True)), name
    assert all(np.array_equal(run["seeded"], run["same_seed"]) for run in first)
    drawn = [run[name] for run in first for name in KINDS if name != "same_seed"]
    drawn += [run[name] for run in second for name in KINDS if name not in SEEDED]
    assert all_differ(np.concatenate([values.reshape(-1, 64) for values in drawn]))


if sys.argv[1] == "write":
    write()
else:
    check(sys.argv[1])
