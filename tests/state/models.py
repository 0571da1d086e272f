"""Writes tiny models that carry a state, in the forms that exporters give: models.py NAME.. leaves NAME.onnx."""

import sys

import numpy as np
import onnx
from attention.cases import LOWEST, Builder
from onnx import TensorProto, helper

WORDS, WIDTH, HEADS, KEY_HEADS, SIZE, LAYERS, PLACES = 200, 128, 4, 2, 64, 2, 96
KINDS = ("key", "value")


class Decoder(Builder):
    def __init__(self):
        super().__init__()
        self.results, self.weights, self.count = [], {}, 0

    def __getattr__(self, operator):
        def add(*operands, outputs=1, **attributes):
            names = [f"t{self.count + k}" for k in range(outputs)]
            self.count += outputs
            self.nodes.append(helper.make_node(operator, list(map(self.name, operands)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def port(self, name, kind, *shape):
        self.ports.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def cache(self, name, length="past", size=SIZE):
        return self.port(f"past_key_values.{name}", TensorProto.FLOAT, "batch", KEY_HEADS, length, size)

    def result(self, name, x):
        self.nodes.append(helper.make_node("Identity", [x], [name]))
        self.results.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def model(self, opset=18):
        graph = helper.make_graph(self.nodes, "case", self.ports, self.results, self.constants)
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def matrix(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = self.name(self.noise(*shape) / shape[0] ** 0.5)
        return self.weights[name]

    def project(self, x, name, inputs, outputs):
        return self.MatMul(x, self.matrix(name, inputs, outputs))

    def norm(self, x):
        return self.Div(x, self.Sqrt(self.Add(self.ReduceMean(self.Mul(x, x), [-1]), 1e-6)))

    def attend(self, q, k, v, bias=0.0):
        spread = [1, 1, HEADS // KEY_HEADS, 1, 1]
        k, v = (self.Reshape(self.Expand(self.Unsqueeze(x, [2]), spread), [0, HEADS, -1, SIZE]) for x in (k, v))
        return self.merge(self.MatMul(self.Softmax(self.Add(self.Mul(self.products(q, k), SIZE**-0.5), bias)), v))

    def causal(self, past, tokens):
        total = self.Add(past, tokens)
        return self.LessOrEqual(self.Range(0, total, 1), self.Unsqueeze(self.Range(past, total, 1), [1]))

    def causal_rows(self, past, tokens):
        past, total = self.Unsqueeze(past, [0]), self.Unsqueeze(self.Add(past, tokens), [0])
        return self.Slice(self.Slice(np.tri(PLACES, dtype=bool), past, total, [0]), [0], total, [1])

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def layers(self, x, attention):
        for n in range(LAYERS):
            y, counts = self.norm(x), {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}
            qkv = [self.project(y, f"{part}{n}", WIDTH, heads * SIZE) for part, heads in counts.items()]
            x = self.Add(x, self.project(attention(n, *qkv), f"o{n}", HEADS * SIZE, WIDTH))
            y = self.norm(x)
            gate, up = (self.project(y, f"{part}{n}", WIDTH, 2 * WIDTH) for part in ("gate", "up"))
            x = self.Add(x, self.project(self.Mul(self.Mul(gate, self.Sigmoid(gate)), up), f"d{n}", 2 * WIDTH, WIDTH))
        return self.norm(x)

    def tied(self, ids, attention):
        """The output layer's weights are a transposed copy of the embeddings, as PyTorch's exporter leaves them."""
        table = np.random.default_rng(1).standard_normal((WORDS, WIDTH), np.float32)
        return self.MatMul(self.layers(self.Gather(table, ids), attention), table.T.copy())


def past(*, from_table=False):
    """Optimum's text generation with past."""
    b = Decoder()
    ids = b.port("input_ids", TensorProto.INT64, "batch", "tokens")
    mask = b.port("attention_mask", TensorProto.INT64, "batch", "past + tokens")
    places = b.port("position_ids", TensorProto.INT64, "batch", "tokens")
    caches = [[b.cache(f"{n}.{kind}") for kind in KINDS] for n in range(LAYERS)]
    keep = b.Unsqueeze(b.Cast(mask, to=TensorProto.BOOL), [1, 2])
    causal = b.causal_rows if from_table else b.causal
    bias = b.Where(b.And(causal(b.size(caches[0][0], 2), b.size(ids, 1)), keep), 0.0, LOWEST)
    angles = b.Mul(b.Unsqueeze(b.Cast(places, to=TensorProto.FLOAT), [1, 3]), 0.8 ** np.arange(SIZE // 2))
    cos, sin = (turn(b.Concat(angles, angles, axis=-1)) for turn in (b.Cos, b.Sin))

    def rotated(x):
        first, second = b.Split(x, axis=-1, num_outputs=2, outputs=2)
        return b.Add(b.Mul(x, cos), b.Mul(b.Concat(b.Neg(second), first, axis=-1), sin))

    def attention(n, *qkv):
        q, k, v = (b.heads(x, SIZE) for x in qkv)
        grown = [b.Concat(cache, x, axis=2) for cache, x in zip(caches[n], (rotated(k), v), strict=True)]
        for kind, x in zip(KINDS, grown, strict=True):
            b.result(f"present.{n}.{kind}", x)
        return b.attend(rotated(q), *grown, bias)

    b.result("logits", b.tied(ids, attention))
    return b.model()


def tabled():
    """As GPT-2 and GPT-Neo have it, with the causal mask cut from a table."""
    return past(from_table=True)


def merged():
    """Optimum's merged decoder of an encoder-decoder. With a past, it gives nothing for the encoder's cache."""
    b = Decoder()
    ids = b.port("input_ids", TensorProto.INT64, "batch", "tokens")
    heard = b.port("encoder_hidden_states", TensorProto.FLOAT, "batch", "frames", WIDTH)
    names = [f"{n}.{side}.{kind}" for n in range(LAYERS) for side in ("decoder", "encoder") for kind in KINDS]
    caches = {name: b.cache(name, "past" if "decoder" in name else "frames_out") for name in names}
    has_past = b.port("use_cache_branch", TensorProto.BOOL, 1)

    def branch(with_past):
        b.nodes, given = [], {}
        length = b.size(caches[names[0]], 2) if with_past else 0

        def attention(n, *qkv):
            q, *added = (b.heads(x, SIZE) for x in qkv)
            own, other = [], []
            for kind, x in zip(KINDS, added, strict=True):
                mine, theirs = f"{n}.decoder.{kind}", f"{n}.encoder.{kind}"
                given[mine] = b.Concat(caches[mine], x, axis=2) if with_past else x
                if with_past:
                    given[theirs] = b.Identity(np.zeros((0, KEY_HEADS, 1, SIZE)))
                else:
                    given[theirs] = b.heads(b.project(heard, theirs, WIDTH, KEY_HEADS * SIZE), SIZE)
                own.append(given[mine])
                other.append(caches[theirs] if with_past else given[theirs])
            return b.Add(b.attend(q, *own, b.Where(b.causal(length, b.size(ids, 1)), 0.0, LOWEST)), b.attend(q, *other))

        outputs = [b.tied(ids, attention), *(given[name] for name in names)]
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        return helper.make_graph(b.nodes, f"with_past_{with_past}", [], ports)

    branches = {"then_branch": branch(True), "else_branch": branch(False)}
    b.nodes = []
    outputs = b.If(has_past, outputs=1 + len(names), **branches)
    for name, x in zip(["logits", *(f"present.{name}" for name in names)], outputs, strict=True):
        b.result(name, x)
    return b.model()


class Packed(Decoder):
    def blocks(self, rows, columns):
        """The bytes and the scales of a matrix in 4 bits, by blocks of 32."""
        scales = self.random.uniform(0.1, 0.3, (rows, columns // 32)) / columns**0.5
        return self.random.integers(0, 256, (rows, columns // 2), np.uint8), scales

    def project(self, x, name, inputs, outputs):
        codes, scales = self.blocks(outputs, inputs)
        settings = {"K": inputs, "N": outputs, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
        return self.MatMulNBits(x, codes.reshape(outputs, -1, 16), scales, **settings)


def grouped():
    """ONNX Runtime GenAI's INT4 decoder."""
    b = Packed()
    ids = b.port("input_ids", TensorProto.INT64, "batch", "tokens")
    mask = b.port("attention_mask", TensorProto.INT64, "batch", "total")
    last = b.Cast(b.Sub(b.ReduceSum(mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = b.Cast(b.size(mask, 1), to=TensorProto.INT32)
    angles = np.arange(PLACES)[:, None] * 0.8 ** np.arange(SIZE // 2)
    turns = b.name(np.cos(angles)), b.name(np.sin(angles))

    def attention(n, *qkv):
        caches = [b.cache(f"{n}.{kind}", size="kv_cache_dim") for kind in KINDS]
        settings = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
        y, *grown = b.GroupQueryAttention(*qkv, *caches, last, total, *turns, outputs=3, **settings)
        for kind, x in zip(KINDS, grown, strict=True):
            b.result(f"present.{n}.{kind}", x)
        return y

    codes, scales = b.blocks(WORDS, WIDTH)
    x = b.GatherBlockQuantized(codes, ids, scales * 10, block_size=32, quantize_axis=1, domain="com.microsoft")
    b.result("logits", b.project(b.layers(x, attention), "head", WIDTH, WORDS))
    return b.model()


def static():
    """A cache of a fixed size, with TensorScatter and Attention."""
    b = Decoder()
    ids = b.port("input_ids", TensorProto.INT64, "batch", "tokens")
    starts = b.port("write_indices", TensorProto.INT64, "batch")
    lengths = b.Add(starts, b.size(ids, 1))
    places = b.Add(b.Unsqueeze(starts, [1, 2, 3]), b.Unsqueeze(b.Range(0, b.size(ids, 1), 1), [1]))
    keep = b.LessOrEqual(np.arange(PLACES), places)

    def attention(n, *qkv):
        q, *added = (b.heads(x, SIZE) for x in qkv)
        written = [b.TensorScatter(b.cache(f"{n}.{k}", PLACES), x, starts) for k, x in zip(KINDS, added, strict=True)]
        for kind, x in zip(KINDS, written, strict=True):
            b.result(f"present.{n}.{kind}", x)
        return b.merge(b.Attention(q, *written, keep, "", "", lengths))

    b.result("logits", b.tied(ids, attention))
    return b.model(24)


def bare(*, with_mask=False):
    """The least that has a growing cache and tied embeddings: few kernels, for the emulator."""
    b, table = Decoder(), np.random.default_rng(1).standard_normal((WORDS, WIDTH), np.float32) / 3
    ids = b.port("input_ids", TensorProto.INT64, "batch", "tokens")
    cache, x = b.cache("0.key"), b.heads(b.Gather(table, ids), SIZE)
    grown = b.Concat(cache, x, axis=2)
    b.result("present.0.key", grown)
    keep = b.causal(b.size(cache, 2), b.size(ids, 1))
    if with_mask:
        mask = b.port("attention_mask", TensorProto.INT64, "batch", "past + tokens")
        keep = b.And(keep, b.Unsqueeze(b.Cast(mask, to=TensorProto.BOOL), [1, 2]))
    scores = b.Where(keep, b.Mul(b.products(x, grown), 0.125), LOWEST)
    logits = b.MatMul(b.merge(b.MatMul(b.Softmax(scores), grown)), table.T.copy())
    b.result("logits", b.LogSoftmax(logits))  # a fourth launch: three would start with no graph
    return b.model()


def masked():
    """The same with an input that grows at each step."""
    return bare(with_mask=True)


def stream():
    """A convolution over the last frames, and a recurrent layer whose rows are its state's second axis."""
    b = Decoder()
    frames = b.Concat(
        b.port("conv_cache", TensorProto.FLOAT, "batch", 16, 2),
        b.port("x", TensorProto.FLOAT, "batch", 16, "frames"),
        axis=2,
    )
    x = b.Transpose(b.Conv(frames, b.noise(32, 16, 3) / 7), perm=[2, 0, 1])
    before = b.port("h0", TensorProto.FLOAT, 1, "batch", 32)
    y, after = b.GRU(x, b.noise(1, 96, 32) / 6, b.noise(1, 96, 32) / 6, "", "", before, hidden_size=32, outputs=2)
    b.result("y", b.Transpose(b.Squeeze(y, [1]), perm=[1, 0, 2]))
    b.result("conv_cache_out", b.Slice(frames, [-2], [2**31], [2]))
    b.result("hn", after)
    return b.model()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        makers = past, tabled, merged, grouped, static, bare, masked, stream
        onnx.save({make.__name__: make for make in makers}[name](), f"{name}.onnx")
