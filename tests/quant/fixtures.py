"""Writes small seeded models with their samples: fixtures.py FOLDER gives NAME.onnx, NAME.npz and NAME-test.npz."""

import sys
from pathlib import Path

import numpy as np
import onnx
from graphs import parse
from onnx import TensorProto, helper, numpy_helper

WIDTH, PADDING_ID = 128, 0


class Builder:
    def __init__(self, seed=0):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(seed)

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self.weights)}"))
        return self.weights[-1].name

    def integers(self, *values):
        return self.constant(values, np.int64)

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.normal(size=shape) * scale)

    def node(self, operator, *inputs, name=None, outputs=1, **attributes):
        name = name or f"{operator}{len(self.nodes)}"
        results = [f"{name}:{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def conv(self, x, inputs, outputs, size, name, group=1):
        """Its output channels differ in scale by up to 30 times, as trained ones do."""
        weights = self.random.normal(size=(outputs, inputs // group, size, size)) / np.sqrt(inputs / group) / size
        y = self.node("Conv", x, self.constant(weights), name=name, group=group, pads=[size // 2] * 4)
        scales = self.constant(np.geomspace(0.1, 3, outputs))
        shift, mean, variance = self.normal(outputs, scale=0.1), self.normal(outputs, scale=0.1), np.ones(outputs)
        return self.node("BatchNormalization", y, scales, shift, mean, self.constant(variance))

    def linear(self, x, name, inputs=WIDTH, outputs=WIDTH, balanced=False):
        weights = self.random.normal(size=(inputs, outputs)) / np.sqrt(inputs)
        y = self.node("MatMul", x, self.constant(weights - balanced * weights.mean(0)), name=name)
        return self.node("Add", y, self.normal(outputs, scale=0.1))

    def sensitive(self, x, source, name, outputs=WIDTH):
        """A layer that cancels a large term common to all of its input's channels, which no smoothing removes."""
        common = self.node("Mul", self.node("ReduceMean", source, axes=[1]), self.constant(400))
        return self.linear(self.node("Add", x, common), name, outputs=outputs, balanced=True)

    def norm(self, x):
        return self.node("LayerNormalization", x, self.constant(np.geomspace(0.3, 3, WIDTH)), self.normal(WIDTH))

    def model(self, inputs, outputs):
        ports = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        self.nodes += [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        graph = helper.make_graph(self.nodes, "fixture", ports, [], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        model.graph.output.extend(info for info in inferred if info.name in outputs)
        return model


def convolutional(seed=0):
    b = Builder(seed)
    x = b.node("Relu", b.conv("x", 3, 16, 3, "stem"))
    x = b.node("MaxPool", x, name="pool", kernel_shape=[2, 2], strides=[2, 2])
    x = b.node("Relu", b.node("Add", b.conv(x, 16, 16, 3, "branch"), x, name="skip"))
    kept, changed = b.node("Split", x, name="split", outputs=2, axis=1)
    changed = b.conv(changed, 8, 8, 3, "depthwise", group=8)
    changed = b.node("Mul", changed, b.node("Sigmoid", changed))
    x = b.node("Resize", b.node("Concat", kept, changed, name="concat", axis=1), "", b.constant([1, 1, 2, 2]))
    x = b.node("Relu", b.conv(x, 16, 32, 1, "mix"))
    up = b.node("ConvTranspose", x, b.normal(32, 4, 2, 2, scale=0.2), name="up", strides=[2, 2])
    pooled = b.node("Flatten", b.node("GlobalAveragePool", x))
    logits = b.node("Gemm", pooled, b.normal(16, 32), b.normal(16), name="classes", transB=1, alpha=0.5)
    return b.model({"x": (TensorProto.FLOAT, ["batch", 3, "height", "width"])}, {"map": up, "logits": logits})


def encoder():
    """Its padding token's embedding is a hundred times the size of the others."""
    b = Builder()
    table = b.random.normal(size=(50, WIDTH))
    table[PADDING_ID] *= 100
    x = b.node("Gather", b.constant(table), "input_ids", name="embed")
    q, k, v = (b.linear(x, name) for name in ("query", "key", "value"))
    mask = b.node("Unsqueeze", b.node("Cast", "attention_mask", to=TensorProto.FLOAT), b.integers(1))
    mask = b.node("Mul", b.node("Sub", b.constant(1), mask), b.constant(np.finfo(np.float32).min))
    scores = b.node("MatMul", q, b.node("Transpose", k, perm=[0, 2, 1]), name="scores")
    weights = b.node("Softmax", b.node("Add", b.node("Mul", scores, b.constant(WIDTH**-0.5)), mask))
    x = b.norm(b.node("Add", x, b.linear(b.node("MatMul", weights, v, name="context"), "out")))
    hidden = b.node("Relu", b.linear(x, "expand", outputs=2 * WIDTH))
    x = b.norm(b.node("Add", x, b.linear(hidden, "reduce", inputs=2 * WIDTH)))
    tokens = (TensorProto.INT64, ["batch", "length"])
    return b.model({"input_ids": tokens, "attention_mask": tokens}, {"y": x})


ROWS = {"x": (TensorProto.FLOAT, ["batch", WIDTH])}


def planted():
    b, x = Builder(), "x"
    for number in range(6):
        x = b.sensitive(x, "x", "planted") if number == 3 else b.linear(x, f"layer{number}")
        x = b.node("Tanh", x)
    return b.model(ROWS, {"y": x})


def detector():
    """Boxes in pixels and scores from a sensitive layer share one output, and the best scores are picked."""
    b = Builder()
    x = b.node("Tanh", b.linear("x", "trunk"))
    boxes = b.node("Mul", b.linear(x, "boxes", outputs=32), b.constant(640))
    scores = b.node("Sigmoid", b.sensitive(x, "x", "scores", outputs=32))
    both = b.model(ROWS, {"both": b.node("Concat", boxes, scores, axis=1)})
    _, places = b.node("TopK", scores, b.integers(4), outputs=2)
    return both, b.model(ROWS, {"picked": b.node("GatherElements", boxes, places, axis=1)})


def uneven():
    """One layer's rows differ in size by thousands of times, and a norm then makes the small ones count."""
    b = Builder()
    sizes = b.node("Exp", b.node("Mul", b.node("ReduceMean", "x", axes=[1]), b.constant(20)))
    x = b.node("Mul", b.node("Tanh", b.linear("x", "even")), sizes)
    return b.model(ROWS, {"y": b.norm(b.node("MatMul", x, b.normal(WIDTH, WIDTH, scale=0.1), name="uneven"))})


def overflowing():
    b = Builder()
    large = b.node("Mul", b.linear("x", "before"), b.constant(30000))
    return b.model(ROWS, {"y": b.linear(b.norm(b.linear(large, "large")), "after")})


def normalizing():
    """Gives zeros for an input of zeros, thanks to a constant that FP16 rounds to zero."""
    b = Builder()
    y = b.node("MatMul", "x", b.normal(WIDTH, WIDTH))
    length = b.node("Clip", b.node("ReduceL2", y, axes=[1]), b.constant(1e-12))
    y = b.node("Div", y, b.node("Expand", length, b.node("Shape", y)))
    return b.model(ROWS, {"y": b.linear(y, "after")})


def recurrent(*, given_state):
    """One step of an LSTM, which starts from zeros or from the data."""
    b = Builder()
    x = b.node("Unsqueeze", "x", b.integers(0))
    weights = [b.normal(1, 4 * WIDTH, WIDTH, scale=0.1) for _ in range(2)]
    results = b.node("LSTM", x, *weights, *["", "", x, x] * given_state, name="steps", outputs=3, hidden_size=WIDTH)
    return b.model(ROWS, {"y": b.linear(b.node("Squeeze", results[1], b.integers(0)), "after")})


def gated():
    """Most channels of its GELU are idle, just below zero, all through most samples."""
    b = Builder()
    x = b.node("Add", b.linear("x", "before", outputs=4 * WIDTH), b.constant(-2.5))
    gate = b.node("Add", b.node("Erf", b.node("Mul", x, b.constant(0.5**0.5))), b.constant(1))
    y = b.linear(b.node("Mul", x, gate), "after", inputs=4 * WIDTH)
    return b.model({"x": (TensorProto.FLOAT, ["batch", "length", WIDTH])}, {"y": y})


def speech():
    """Halves its time axis, and hides from attention the frames that lie past their row's length."""
    b = Builder()
    pairs = b.node("Reshape", b.node("Transpose", "audio", perm=[0, 2, 1]), b.integers(0, -1, 32))
    x = b.node("Relu", b.linear(pairs, "shorten", inputs=32))
    frames = b.node("Gather", b.node("Shape", x), b.constant(1, np.int64))
    starts = b.node("Range", b.constant(0, np.int64), b.node("Add", frames, frames), b.constant(2, np.int64))
    keep = b.node("Less", starts, b.node("Unsqueeze", "lengths", b.integers(1, 2)))
    scores = b.node("MatMul", b.linear(x, "query"), b.node("Transpose", x, perm=[0, 2, 1]))
    scores = b.node("Where", keep, b.node("Mul", scores, b.constant(WIDTH**-0.5)), b.constant(-1e9))
    y = b.linear(b.node("Add", x, b.node("MatMul", b.node("Softmax", scores), x)), "head")
    return b.model(
        {"audio": (TensorProto.FLOAT, ["batch", 16, "time"]), "lengths": (TensorProto.INT64, ["batch"])}, {"y": y}
    )


def fused():
    """As ONNX Runtime's optimizer writes them, with pixels for an input."""
    text = """fused (uint8[N,3,8,8] pixels, int32[N,T] ids, int32[N,T] mask,
        float[16,3,3,3] w_stem, float[16,16,1,1] w_mix,
        float[16] w_bias, float[1024,32] w_head, float[50,32] w_words, float[12,32] w_places, float[32] w_gain,
        float[32,96] w_qkv, float[96] w_qkv_bias, float[32,32] w_out, float[32] w_shift)
        => (float[N,32] classes, float[N,T,32] tokens) <float range = {255}> {
        whole = Cast <to = 1> (pixels)
        x = Div (whole, range)
        a = com.microsoft.FusedConv <activation = "Clip", activation_params = [0.0, 1.0], pads = [1,1,1,1]>
            (x, w_stem, w_bias)
        b = com.microsoft.FusedConv <activation = "HardSigmoid", activation_params = [0.4, 0.3]> (a, w_mix, w_bias, a)
        c = com.microsoft.QuickGelu (b)
        flat = Flatten (c)
        classes = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.5> (flat, w_head, w_shift)
        e, lengths = com.microsoft.EmbedLayerNormalization (ids, "", w_words, w_places, "", w_gain, w_shift, mask)
        f = com.microsoft.Attention <num_heads = 2> (e, w_qkv, w_qkv_bias, lengths)
        g = MatMul (f, w_out)
        h, "", "", sum = com.microsoft.SkipLayerNormalization (g, e, w_gain, w_shift, w_shift)
        i = com.microsoft.BiasGelu (h, w_shift)
        j = com.microsoft.FastGelu (sum)
        tokens = Add (i, j)
    }"""
    return parse(text, scale_weights=True)


def images(random, count):
    coarse = random.normal(size=(count, 3, 4, 4)).repeat(4, 2).repeat(4, 3)
    return {"x": (coarse + 0.2 * random.normal(size=coarse.shape)).astype(np.float32)}


def sentences(random, count):
    mask = (np.arange(12) < random.integers(3, 13, (count, 1))).astype(np.int64)
    return {"input_ids": random.integers(1, 50, mask.shape) * mask, "attention_mask": mask}


def captioned_pixels(random, count):
    ids, mask = (array.astype(np.int32) for array in sentences(random, count).values())
    return {"pixels": random.integers(0, 256, (count, 3, 8, 8), np.uint8), "ids": ids, "mask": mask}


def rows(random, count):
    return {"x": random.normal(size=(count, WIDTH)).astype(np.float32)}


def utterances(random, count):
    """Padded with a value far outside the data's range, as the logarithm of silence is."""
    lengths = 2 * random.integers(4, 21, count)
    audio = np.where(np.arange(40) < lengths[:, None, None], random.normal(size=(count, 16, 40)), -100)
    return {"audio": audio.astype(np.float32), "lengths": lengths}


def level_tokens(random, count):
    """The tokens of a sample are nearly alike, as they are deep in a transformer."""
    x = random.normal(size=(count, 1, WIDTH)) + 0.05 * random.normal(size=(count, 100, WIDTH))
    return {"x": x.astype(np.float32)}


def main(folder):
    both, picked = detector()
    fixtures = {
        "cnn": (convolutional(), images, 60),
        "retrained": (convolutional(seed=1), images, 60),
        "encoder": (encoder(), sentences, 100),
        "planted": (planted(), rows, 300),
        "uneven": (uneven(), rows, 300),
        "detector": (both, rows, 300),
        "picker": (picked, rows, 300),
        "overflowing": (overflowing(), rows, 100),
        "normalizing": (normalizing(), rows, 20),
        "recurrent": (recurrent(given_state=False), rows, 20),
        "streaming": (recurrent(given_state=True), rows, 20),
        "speech": (speech(), utterances, 50),
        "fused": (fused(), captioned_pixels, 50),
        "gated": (gated(), level_tokens, 1),
    }
    for name, (model, make_samples, count) in fixtures.items():
        onnx.save(model, folder / f"{name}.onnx")
        random = np.random.default_rng(1)
        np.savez(folder / f"{name}.npz", **make_samples(random, count))
        np.savez(folder / f"{name}-test.npz", **make_samples(random, 32))
    for count in (2, 10):
        np.savez(folder / f"gated{count}.npz", **level_tokens(random, count))
    samples = np.load(folder / "cnn.npz")["x"]
    np.savez(folder / "cnn-shuffled.npz", x=np.random.default_rng(2).permutation(samples))
    (folder / "mixed").mkdir()
    for size in (8, 12, 16):
        np.savez(folder / f"mixed/{size}.npz", x=samples[size : size + 4, :, :size, : size // 2])
    np.savez(folder / "cnn-channels-last.npz", x=samples.transpose(0, 2, 3, 1))
    samples[7, 1, 2, 3] = np.nan
    np.savez(folder / "cnn-nan.npz", x=samples)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
