"""Layers of today's transformers, in the spellings that exporters give them: name -> (model, inputs)."""

from functools import partial

import numpy as np
from cases import LOWEST, Builder
from onnx import TensorProto, helper

WIDTH, LENGTH, HEADS = 64, 150, 4


def columns(b, x, first, end, step=1):
    return b.Slice(x, [first], [end], [-1], [step])


def rotated(b, x, angles, spelling, size):
    cos, sin, half = b.Cos(angles), b.Sin(angles), size // 2
    if spelling == "halves":
        turned = b.Concat(b.Neg(columns(b, x, half, size)), columns(b, x, 0, half), axis=-1)
        return b.Add(b.Mul(x, b.Concat(cos, cos, axis=-1)), b.Mul(turned, b.Concat(sin, sin, axis=-1)))
    paired = spelling == "pairs"
    first = columns(b, x, 0, size, 2) if paired else columns(b, x, 0, half)
    second = columns(b, x, 1, size, 2) if paired else columns(b, x, half, size)
    parts = b.Sub(b.Mul(first, cos), b.Mul(second, sin)), b.Add(b.Mul(second, cos), b.Mul(first, sin))
    if paired:
        return b.Reshape(b.Concat(*(b.Unsqueeze(part, [-1]) for part in parts), axis=-1), [0, 0, 0, -1])
    return b.Concat(*parts, axis=-1)


def rms_norm(b, x, size):
    return b.Mul(b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), [-1]), 1e-6))), 1 + b.noise(size) / 8)


def repeated(b, x, size, group):
    return b.Reshape(b.Tile(b.Unsqueeze(x, [2]), [1, 1, group, 1, 1]), [0, HEADS, -1, size]) if group > 1 else x


def tanh_gelu(b, x):
    inner = b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), 0.044715)), 0.7978845608)
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1.0))


def gated(b, x, gate):
    if gate == "halves":
        both = b.dense(x, WIDTH, 192)
        return b.Mul(columns(b, both, 0, 96), tanh_gelu(b, columns(b, both, 96, 192)))
    gates = b.dense(x, WIDTH, 96)
    return b.Mul(b.Mul(gates, b.Sigmoid(gates)) if gate == "silu" else tanh_gelu(b, gates), b.dense(x, WIDTH, 96))


def masked_weights(b, scores, places, mask, masking):
    distance = b.Sub(b.Unsqueeze(places, [1]), places)
    seen = b.LessOrEqual(b.Abs(distance), 20) if masking == "window" else b.GreaterOrEqual(distance, 0)
    keep = b.And(seen, b.Unsqueeze(b.Cast(mask, to=TensorProto.BOOL), [1, 2]))
    if masking == "lowest":
        return b.Softmax(b.Add(scores, b.Mul(b.Sub(1.0, b.Cast(keep, to=TensorProto.FLOAT)), LOWEST)))
    weights = b.Softmax(b.Add(scores, b.Where(keep, 0.0, -np.inf)))
    return b.Where(b.IsNaN(weights), 0.0, weights)


def layer(size, *, rotary="halves", turned=None, fused=False, norm=None, group=1, masking="causal", cap=0, gate="silu"):
    b, place, turned = Builder(), np.arange(LENGTH), turned or size
    x = b.input("x", b.noise(3, LENGTH, WIDTH), "batch", "length")
    mask = b.input("mask", np.stack([place >= 0, place < 40, place > 70]).astype(np.int64), "batch", "length")
    places = b.Range(0, b.Gather(b.Shape(x), 1), 1)
    edges = np.cumsum([0, HEADS, HEADS // group, HEADS // group]) * size
    whole = b.dense(x, WIDTH, edges[-1]) if fused else None
    q, k, v = (
        columns(b, whole, first, end) if fused else b.dense(x, WIDTH, end - first)
        for first, end in zip(edges, edges[1:])
    )
    if norm == "token":
        q, k = rms_norm(b, q, edges[1]), rms_norm(b, k, edges[2] - edges[1])
    q, k, v = (b.heads(y, size) for y in (q, k, v))
    if fused == "by head":
        q, k, v = (columns(b, b.heads(whole, 3 * size), at * size, (at + 1) * size) for at in range(3))
    if norm in ("rms", "layer"):
        q, k = (
            rms_norm(b, y, size) if norm == "rms" else b.LayerNormalization(y, 1 + b.noise(size) / 8) for y in (q, k)
        )
    if rotary:
        angles = b.Mul(b.Unsqueeze(b.Cast(places, to=TensorProto.FLOAT), [1]), 0.8 ** np.arange(turned // 2))
        q, k = (
            rotated(b, y, angles, rotary, size)
            if turned == size
            else b.Concat(
                rotated(b, columns(b, y, 0, turned), angles, rotary, turned), columns(b, y, turned, size), axis=-1
            )
            for y in (q, k)
        )
    scores = b.Mul(b.products(q, repeated(b, k, size, group)), size**-0.5)
    if cap:
        scores = b.Mul(b.Tanh(b.Div(scores, cap)), cap)
    mixed = b.merge(b.MatMul(masked_weights(b, scores, places, mask, masking), repeated(b, v, size, group)))
    x = b.Add(x, b.dense(mixed, HEADS * size, WIDTH))
    return b.finish(b.Add(x, b.dense(gated(b, rms_norm(b, x, WIDTH), gate), 96, WIDTH)))


def tied_nibbles(*, packed):
    """Embeddings and an output layer from one table of 4 bits: GenAI's bytes with zero points, or ONNX's own type."""
    b, words, width = Builder(), 8200, 256
    ids = b.input("ids", np.array([[8199, -2]]), "batch", "length")
    scales = b.random.uniform(0.1, 0.3, (words, width // 32))
    if not packed:
        steps = b.random.integers(-8, 8, (words, width)).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
        table = b.DequantizeLinear(steps, scales, axis=1, block_size=32)
        x = b.Gather(table, ids)
        return b.finish(x, b.MatMul(x, b.Transpose(table)), opset=21)
    codes, zeros = (b.random.integers(0, 256, (words, count // 2), np.uint8) for count in (width, width // 32))
    settings = {"bits": 4, "block_size": 32, "domain": "com.microsoft"}
    x = b.Identity(b.GatherBlockQuantized(codes, ids, scales, zeros, quantize_axis=1, **settings))
    return b.finish(x, b.MatMulNBits(x, codes.reshape(words, -1, 16), scales, zeros, K=width, N=words, **settings))


TIED = {"tied-bytes": partial(tied_nibbles, packed=True), "tied-int4": partial(tied_nibbles, packed=False)}
DECODERS = {
    "llama": partial(layer, 64, group=2),
    "head-norm": partial(layer, 64, norm="rms", group=4, masking="lowest", cap=3.0, gate="gelu"),
    "fused-window": partial(layer, 32, fused=True, masking="window", gate="halves"),
    "pairs": partial(layer, 32, rotary="pairs"),
    "head-layer-norm": partial(layer, 32, rotary="parts", norm="layer"),
    "partly-turned": partial(layer, 64, rotary="parts", turned=32, fused=True),
    "parts-by-head": partial(layer, 64, turned=16, fused="by head"),
    "token-norm": partial(layer, 128, norm="token", group=2),
    "normed-pairs": partial(layer, 32, rotary="pairs", norm="layer"),
    "odd-heads": partial(layer, 36, rotary=None, fused=True),
}
