"""Small graphs with attention, each with inputs that reach its corners: name -> (model, inputs)."""

from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LOWEST = np.finfo(np.float32).min


class Builder:
    """`b.MatMul(x, y)` adds a node. Arrays and numbers become constants."""

    def __init__(self):
        self.nodes, self.constants, self.ports, self.inputs = [], [], [], {}
        self.random = np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            self.nodes.append(
                helper.make_node(operator, list(map(self.name, operands)), [f"t{len(self.nodes)}"], **attributes)
            )
            return self.nodes[-1].output[0]

        return add

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def noise(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def input(self, name, array, *symbols):
        shape = [*symbols, *array.shape[len(symbols) :]]
        self.ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.inputs[name] = array
        return name

    def finish(self, *outputs, opset=18):
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", self.ports, ports, self.constants)
        imports = [helper.make_opsetid(domain, 1 if domain else opset) for domain in {n.domain for n in self.nodes}]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), self.inputs

    def heads(self, x, size):
        return self.Transpose(self.Reshape(x, [0, 0, -1, size]), perm=[0, 2, 1, 3])

    def products(self, q, k):
        return self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2]))

    def merge(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def dense(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.noise(inputs, outputs) / inputs**0.5), self.noise(outputs) / 4)


def awkward_mask(length):
    """Rows: whole, padded on the right, padded on the left, with holes, all masked, and one token."""
    place = np.arange(length)
    return np.stack(
        [place >= 0, place < length // 3, place > length - 9, place % 5 > 1, place < 0, place == length // 2]
    )


def weigh(b, scores, masking, mask):
    """The softmax of scores that are masked in one of the ways that models do it."""
    if masking == "guarded":
        weights = b.Softmax(b.Add(scores, b.Where(mask, 0.0, -np.inf)))
        return b.Where(b.IsNaN(weights), 0.0, weights)
    if masking == "lowest":
        scores = b.Add(scores, b.Mul(b.Sub(1.0, b.Cast(mask, to=TensorProto.FLOAT)), LOWEST))
    elif masking == "infinite":  # a row that is all masked gives NaN
        scores = b.Where(mask, scores, -np.inf)
    elif masking == "filled":
        scores = b.Where(b.Not(mask), -1e4, scores)
    elif masking == "filled-lowest":
        scores = b.Where(mask, scores, LOWEST)
    return b.Softmax(scores)


def bare(size, keys, masking=None, *, queries=None, value_size=None, key_heads=2, causal=False, bias=False):
    b, queries, value_size = Builder(), queries or keys, value_size or size
    q = b.heads(b.input("q", 2 * b.noise(6, queries, 2 * size), "batch", "queries"), size)
    k = b.heads(b.input("k", b.noise(6, keys, key_heads * size), "batch", "keys"), size)
    v = b.heads(b.input("v", b.noise(6, keys, key_heads * value_size), "batch", "keys"), value_size)
    scores, mask = b.Div(b.products(q, k), size**0.5), None
    if bias:
        scores = b.Add(scores, b.input("bias", b.noise(1, 2, queries, keys), 1, 2, "queries", "keys"))
    if causal:
        mask = b.input(
            "mask", awkward_mask(keys)[:, None, None] & np.tri(queries, keys, dtype=bool), "batch", 1, "queries", "keys"
        )
    elif masking:
        mask = b.Unsqueeze(b.input("mask", awkward_mask(keys), "batch", "keys"), [1, 2])
    return b.finish(b.merge(b.MatMul(weigh(b, scores, masking, mask), v)))


def positional(*, shared_queries):
    """A conformer's scores: a second product, with an encoding of each key's position."""
    b = Builder()
    projected = b.dense(b.input("x", b.noise(3, 63, 32), "batch"), 32, 384)
    q, k, v = (b.heads(b.Slice(projected, [at], [at + 128], [2]), 64) for at in (0, 128, 256))
    other = b.heads(b.input("other", b.noise(3, 63, 128), "batch"), 64)
    first, second = b.Add(q, b.noise(2, 1, 64)), b.Add(q if shared_queries else other, b.noise(2, 1, 64))
    scores = b.Div(b.Add(b.products(first, k), b.products(second, b.noise(1, 2, 63, 64))), 16.0)
    return b.finish(b.merge(b.MatMul(b.Softmax(scores), v)))


def merged_heads():
    """As torch.nn.MultiheadAttention has it, with sequences and heads on one axis."""
    b = Builder()
    q, k, v = (b.Reshape(b.heads(b.input(name, b.noise(3, 70, 96)), 32), [9, 70, 32]) for name in "qkv")
    weights = b.Softmax(b.MatMul(b.Mul(q, 0.2), b.Transpose(k, perm=[0, 2, 1])))
    return b.finish(b.merge(b.Reshape(b.MatMul(weights, v), [3, 3, 70, 32])))


def channels_first():
    """As convolutional networks have it, with the values on the left of the weights."""
    b = Builder()
    q, k, v = (b.input(name, b.noise(3, 2, size, 70)) for name, size in zip("qkv", (32, 32, 64)))
    weights = b.Softmax(b.Mul(b.MatMul(b.Transpose(q, perm=[0, 1, 3, 2]), k), 0.2))
    return b.finish(b.MatMul(v, b.Transpose(weights, perm=[0, 1, 3, 2])))


def head_factors():
    """Cosine attention has a temperature for each head."""
    b = Builder()
    q, k, v = (b.heads(b.input(name, b.noise(3, 64, 96)), 32) for name in "qkv")
    scores = b.Mul(b.products(q, k), np.array([0.3, 0.02, 0.1], np.float32).reshape(3, 1, 1))
    return b.finish(b.merge(b.MatMul(b.Softmax(b.Add(scores, b.noise(3, 64, 64))), v)))


def quantized(keys, rounded, kind=TensorProto.INT8, *, masking="guarded", causal=False):
    """Q/DQ on the tensors that `rounded` names, as other tools leave it. Some of the ranges clip."""
    b = Builder()
    spans = {"q": 7, "k": 6, "v": 8, "products": 50, "scaled": 9, "masked": 12.37, "softmax": 1, "weights": 0.617}

    def tensor(name, x):
        if name not in rounded.split():
            return x
        scale, zero = spans[name] / 255, 0 if kind == TensorProto.INT8 else 120
        if kind == TensorProto.FLOAT8E4M3FN:
            scale, zero = spans[name] / 448, 0
        elif name in ("softmax", "weights"):
            zero = -128 if kind == TensorProto.INT8 else 0
        zero = np.array(zero).astype(helper.tensor_dtype_to_np_dtype(kind))
        return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero), scale, zero)

    q, k, v = (tensor(name, b.heads(b.input(name, b.noise(6, keys, 128), "batch", "length"), 64)) for name in "qkv")
    mask = b.Unsqueeze(b.input("mask", awkward_mask(keys), "batch", "length"), [1, 2])
    if causal:
        places = b.Range(0, b.Gather(b.Shape(q), 2), 1)
        mask = b.And(mask, b.GreaterOrEqual(b.Unsqueeze(places, [1]), places))
    scores = tensor("scaled", b.Mul(tensor("products", b.products(q, k)), 0.2137))
    scores = b.Add(scores, b.Where(mask, 0.0, -np.inf if masking == "guarded" else LOWEST))
    weights = tensor("softmax", b.Softmax(tensor("masked", scores)))
    if masking == "guarded":
        weights = b.Where(b.IsNaN(weights), 0.0, weights)
    return b.finish(b.merge(b.MatMul(tensor("weights", weights), v)), opset=19)


def encoder(reading, masking="guarded", orders=(None, None)):
    b, width = Builder(), 64
    ids = b.input("ids", b.random.integers(0, 50, (6, 200)), "batch", "length")
    mask = b.input("mask", awkward_mask(200).astype(np.int64), "batch", "length")
    keep = b.Unsqueeze(b.Cast(mask, to=TensorProto.BOOL), [1, 2])
    x = b.Add(b.Gather(b.noise(50, width), ids), b.Gather(b.noise(201, width), b.CumSum(mask, 1)))
    length = b.Gather(b.Shape(ids), 1)
    places = b.Range(0, length, 1)
    distance = b.Sub(b.Unsqueeze(places, [1]), places)
    near = {
        "causal": b.GreaterOrEqual(b.Unsqueeze(places, [1]), places),
        "window": b.LessOrEqual(b.Abs(distance), 20),
        "blocks": b.Equal(b.Div(b.Unsqueeze(places, [1]), 48), b.Div(places, 48)),
        "earlier": b.Greater(distance, 0),
        "table": b.Slice(np.tri(200, dtype=bool), [0, 0], b.Expand(length, [2])),
    }
    for order in orders:
        q, k, v = (b.heads(b.dense(x, width, width), 32) for _ in range(3))
        scores = b.Mul(b.products(q, k), 0.2)
        if order == "sloped":
            scores = b.Add(scores, b.Mul(b.Cast(b.Abs(distance), to=TensorProto.FLOAT), [[[-0.1]], [[-0.02]]]))
        mixed = b.merge(b.MatMul(weigh(b, scores, masking, b.And(keep, near[order]) if order in near else keep), v))
        x = b.LayerNormalization(b.Add(x, b.dense(mixed, width, width)), 1 + b.noise(width) / 8, b.noise(width) / 8)
        x = b.Add(x, b.dense(b.Relu(b.dense(x, width, 128)), 128, width))
    share = b.Unsqueeze(b.Cast(mask, to=TensorProto.FLOAT), [2])
    # A table is read at a position that each token works out, which in a skipped row is anything.
    code = b.Cast(
        b.ReduceSum(b.Cast(b.Greater(b.dense(x, width, 3), -1e6), to=TensorProto.FLOAT), [2], keepdims=0),
        to=TensorProto.INT64,
    )
    outputs = {
        "coded": b.ReduceSum(b.Mul(b.dense(b.Gather(b.noise(4, 48), code), 48, 8), share), [1]),
        "all": x,
        "mean": b.Div(b.ReduceSum(b.Mul(x, share), [1]), b.Max(b.ReduceSum(share, [1]), 1e-9)),
        "first": b.Tanh(b.dense(b.Gather(x, 0, axis=1), width, width)),
        "last": b.Gather(x, -1, axis=1),
        "last-unmasked": b.GatherND(x, b.ArgMax(b.CumSum(mask, 1), axis=1), batch_dims=1),
        "unmasked-mean": b.ReduceMean(x, [1]),
    }
    return b.finish(*(outputs[name] for name in reading))


def normed(rows, width, *, centred=True, residual_out=False):
    """A product, a skip and a norm. The mean is far from 0 and differs between tiles of columns."""
    b = Builder()
    x, skip = b.input("x", b.noise(rows, 64), "rows"), b.input("skip", b.noise(rows, width), "rows")
    total = b.Add(b.Add(b.dense(x, 64, width), np.linspace(0, 6, width)), b.Tanh(skip))
    total = b.Cast(b.Cast(total, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    scale = 1 + b.noise(width) / 8
    if centred:
        y = b.LayerNormalization(total, scale, b.noise(width))
    else:
        y = b.Mul(b.Div(total, b.Sqrt(b.Add(b.ReduceMean(b.Mul(total, total), [-1]), 1e-6))), scale)
    return b.finish(y, *[b.Neg(total)] * residual_out)


def scaled_rows():
    """Small enough to run as one bundle, with factors that reach the GPU as parameters."""
    b = Builder()
    x = b.Softmax(b.Mul(b.dense(b.input("x", b.noise(4, 16)), 16, 16), 1.2345))
    return b.finish(b.Mul(b.dense(x, 16, 8), 0.777))


NORMS = {
    "scaled-rows": scaled_rows,
    "layer-norm": partial(normed, 333, 768),
    "tall-norm": partial(normed, 9001, 384, residual_out=True),
    "rms-norm": partial(normed, 200, 512, centred=False),
}
KERNELS = {
    "plain": partial(bare, 64, 300),
    "one-tile": partial(bare, 64, 128, "guarded"),
    "guarded": partial(bare, 32, 200, "guarded"),
    "lowest": partial(bare, 64, 140, "lowest"),
    "filled": partial(bare, 128, 150, "filled"),
    "odd-sizes": partial(bare, 40, 77, "filled-lowest", queries=131, value_size=24, bias=True),
    "one-query": partial(bare, 80, 333, "guarded", queries=1, key_heads=1),
    "causal": partial(bare, 64, 135, "guarded", causal=True),
    "position": partial(positional, shared_queries=True),
    "two-products": partial(positional, shared_queries=False),
    "merged-heads": merged_heads,
    "head-factors": head_factors,
    "channels-first": channels_first,
}
QUANTIZED = {
    "steps": partial(quantized, 200, "q k v weights"),
    "steps-one-tile": partial(quantized, 60, "q k v products weights", TensorProto.UINT8),
    "steps-causal": partial(quantized, 200, "q k v products scaled weights", causal=True),
    "steps-everywhere": partial(
        quantized, 140, "q k v products scaled masked softmax weights", TensorProto.UINT8, masking="lowest", causal=True
    ),
    "steps-fp8": partial(quantized, 150, "q k v weights", TensorProto.FLOAT8E4M3FN, masking="lowest"),
    "steps-first-product": partial(quantized, 70, "q k products"),
    "steps-second-product": partial(quantized, 70, "v weights"),
}
# Masks that vary by query, which only a GPU packs.
ORDERED = {
    "causal-window": partial(encoder, ["mean", "last-unmasked"], "guarded", ("causal", "window")),
    "sloped-blocks": partial(encoder, ["mean"], "filled-lowest", ("sloped", "blocks")),
    "window-and-all": partial(encoder, ["mean", "first"], "lowest", ("window", None)),
    "blind-first": partial(encoder, ["mean"], "filled-lowest", ("earlier", "causal")),
    "causal-table": partial(encoder, ["mean"], "guarded", ("table", "table")),
    "causal-last": partial(encoder, ["last"], "filled-lowest", ("causal", "causal")),
    "sloped-nan": partial(encoder, ["mean"], "infinite", ("sloped", "sloped")),
}
ENCODERS = {
    "mean": partial(encoder, ["mean"]),
    "mean-lowest": partial(encoder, ["mean"], "lowest"),
    "mean-and-last": partial(encoder, ["mean", "last"], "filled-lowest"),
    "one-nan": partial(encoder, ["mean"], "infinite"),
    "last-unmasked": partial(encoder, ["last-unmasked"]),
    "coded": partial(encoder, ["coded", "mean"]),
    "first": partial(encoder, ["first"]),
    "first-filled": partial(encoder, ["first"], "filled"),
    "all": partial(encoder, ["all", "first"]),
    "unmasked-mean": partial(encoder, ["unmasked-mean"]),
}
