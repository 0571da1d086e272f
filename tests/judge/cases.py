"""Models whose error is easy to misjudge: cases.py FOLDER.

Each NAME/ gets model.onnx, samples/ with a file for each inference, and fresh/ with others. expected.npz has ONNX
Runtime's outputs for those, with NaN where a token is padding.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from quant.fixtures import Builder

WIDTH, TOKENS, SAMPLES = 32, 12, 40
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


class Layers(Builder):
    def dense(self, x, outputs=WIDTH):
        return self.linear(x, None, WIDTH, outputs)

    def mlp(self, x):
        return self.dense(self.node("Relu", self.dense(x)))

    def fragile(self, x):
        """A layer that INT8 ruins: it cancels a large term that all channels of its input share."""
        common = self.node("MatMul", x, self.normal(WIDTH, 1, scale=10))
        return self.linear(self.node("Add", self.dense(x), common), "fragile", WIDTH, WIDTH, balanced=True)

    def cut(self, x, start, end, axis=0, step=1):
        end = end if isinstance(end, str) else self.integers(end)
        return self.node("Slice", x, self.integers(start), end, self.integers(axis), self.integers(step))

    def lift(self, x, *axes):
        return self.node("Unsqueeze", x, self.integers(*axes))

    def attend(self, x, mask, memory=None):
        """One layer of attention, whose scores go through `mask`."""
        memory = memory or x
        scores = self.node("MatMul", self.dense(x), self.node("Transpose", self.dense(memory), perm=[0, 2, 1]))
        weights = self.node("Softmax", mask(self.node("Mul", scores, self.constant(WIDTH**-0.5))))
        return self.node("Add", x, self.dense(self.node("MatMul", weights, self.dense(memory))))

    def hide(self, hidden):
        return lambda scores: self.node("Where", self.lift(hidden, 1), self.constant(-np.inf), scores)

    def finish(self, inputs, **outputs):
        model = self.model(inputs, outputs)
        del model.graph.output[:]
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
        return model


def noise(random, *shape):
    return random.normal(size=shape).astype(np.float32)


def rows(count):
    return lambda random: {"x": noise(random, count, WIDTH)}


ROWS = {"x": (FLOAT, ["rows", WIDTH])}
SEQUENCES = {"x": (FLOAT, ["batch", "tokens", WIDTH])}


def pairs(b):
    x = b.mlp("x")
    return b.finish(ROWS, y=b.fragile(b.node("Sub", b.cut(x, 0, 1 << 60, step=2), b.cut(x, 1, 1 << 60, step=2)))), rows(
        4
    )


def reversed_rows(b):
    return b.finish(ROWS, y=b.mlp(b.node("Sub", "x", b.cut("x", -1, -(1 << 60), step=-1)))), rows(6)


def time_first(b):
    positions = b.cut(
        b.constant(noise(b.random, 64, WIDTH) * np.linspace(1, 6, 64)[:, None]), 0, b.node("Shape", "x", end=1)
    )
    return b.finish(ROWS, y=b.mlp(b.node("Add", "x", positions))), rows(10), rows(64)


def growing_positions(b):
    """Its table of positions ends at 200, and grows towards that end."""
    table = b.constant(noise(b.random, 200, WIDTH) * np.linspace(0.2, 8, 200)[:, None])
    y = b.mlp(
        b.attend(b.node("Add", "x", b.node("Mul", b.node("Gather", table, "places"), b.constant(0.5))), lambda s: s)
    )

    def sample(length):
        return lambda random: {"x": noise(random, 1, length, WIDTH), "places": np.arange(length)[None]}

    return b.finish(SEQUENCES | {"places": (INT64, ["batch", "tokens"])}, y=y), sample(TOKENS), sample(200)


def square_mask(b):
    """Its causal mask is an input, with the length on two axes."""
    table = b.constant(noise(b.random, 100, WIDTH) * np.linspace(0.5, 4, 100)[:, None])
    x = b.node("Add", "x", b.cut(table, 0, b.node("Shape", "x", start=1, end=2)))
    y = b.mlp(b.attend(x, lambda scores: b.node("Add", scores, "mask")))

    def sample(length):
        mask = np.triu(np.full((1, length, length), -np.inf, np.float32), 1)
        return lambda random: {"x": noise(random, 1, length, WIDTH), "mask": mask}

    return b.finish(SEQUENCES | {"mask": (FLOAT, ["batch", "tokens", "tokens"])}, y=y), sample(TOKENS), sample(100)


def long_table(b):
    """It takes more tokens than are tried on a model with no limit, and its last positions stand out."""
    table = b.constant(noise(b.random, 2500, WIDTH) * np.where(np.arange(2500) < 2100, 0.3, 6)[:, None])
    y = b.dense(b.node("Add", "x", b.cut(table, 0, b.node("Shape", "x", end=1))))
    return b.finish(ROWS, y=y), rows(TOKENS), rows(2500)


def near_repeats(b):
    """Its samples are six rows, over and over, with a little noise."""
    six = noise(b.random, 6, 1, WIDTH)
    return (
        b.finish(ROWS, y=b.mlp("x")),
        lambda random: {"x": random.choice(six) + noise(random, 1, WIDTH) / 50},
        rows(8),
    )


def heavy_tail(b):
    def sample(random):
        return {"x": noise(random, 1, WIDTH) * np.float32(random.lognormal(0, 0.5))}

    return (
        b.finish(ROWS, y=b.mlp("x")),
        sample,
        lambda random: {"x": np.concatenate([sample(random)["x"] for _ in range(20)])},
    )


def heavier_tail(b):
    def sample(count):
        return lambda random: {"x": noise(random, count, WIDTH) * random.lognormal(0, 1, (count, 1)).astype(np.float32)}

    return b.finish(ROWS, y=b.mlp("x")), sample(1), sample(50)


def full_scale(b):
    """As in speech, its samples' sizes are spread widely, and stop short of 1."""

    def sample(count):
        def make(random):
            sizes = np.minimum(random.lognormal(-2, 1.3, (count, 1)), random.uniform(0.6, 0.9, (count, 1)))
            return {"x": (random.uniform(-1, 1, (count, WIDTH)) * sizes).astype(np.float32)}

        return make

    return b.finish(ROWS, y=b.dense("x")), sample(1), sample(50)


def spiky_values(b):
    """Each value is log-normal by itself, in channels of unlike scales."""
    scales = np.geomspace(0.1, 10, WIDTH)

    def sample(count):
        return lambda random: {"x": (random.lognormal(0, 1, (count, WIDTH)) * scales).astype(np.float32)}

    return b.finish(ROWS, y=b.mlp(b.node("Div", "x", b.constant(scales)))), sample(1), sample(50)


def growing_table(b):
    return b.constant(noise(b.random, 200, WIDTH) * np.linspace(1, 4, 200)[:, None])


def with_positions(b):
    return b.node("Add", "x", b.cut(growing_table(b), 0, b.node("Shape", "x", start=1, end=2)))


def tokens(length, **others):
    return lambda random: {name: noise(random, 1, size, WIDTH) for name, size in ({"x": length} | others).items()}


def late_lookup(b):
    """The table that sets its limit comes from a product."""
    table = b.node("Add", growing_table(b), b.node("ReduceMean", b.dense("x"), axes=[0, 1], keepdims=0))
    length = b.node("Squeeze", b.node("Shape", "x", start=1, end=2))
    places = b.node("Range", b.constant(0, np.int64), length, b.constant(1, np.int64))
    return (
        b.finish(SEQUENCES, y=b.mlp(b.node("Add", "x", b.node("Gather", table, places)))),
        tokens(TOKENS),
        tokens(200),
    )


def whole_windows(b):
    """It takes a first token, and then whole windows of eight."""
    windows = b.node("Reshape", b.cut(with_positions(b), 1, 1 << 60, axis=1), b.integers(0, -1, 8, WIDTH))
    return b.finish(SEQUENCES, y=b.mlp(windows)), tokens(17), tokens(193)


TWO_SEQUENCES = SEQUENCES | {"other": (FLOAT, ["batch", "others", WIDTH])}


def one_token_more(b):
    y = b.mlp(b.node("Add", with_positions(b), b.cut("other", 1, 1 << 60, axis=1)))
    return b.finish(TWO_SEQUENCES, y=y), tokens(TOKENS, other=TOKENS + 1), tokens(200, other=201)


def a_third_as_many(b):
    y = b.mlp(b.node("Add", with_positions(b), b.node("Concat", *["other"] * 3, axis=1)))
    return b.finish(TWO_SEQUENCES, y=y), tokens(12, other=4), tokens(198, other=66)


def cannot_be_joined(b):
    """Another input has the square of its length."""
    length = b.node("Shape", "x", start=1, end=2)
    pairs = b.node("Reshape", "other", b.node("Concat", b.integers(1), length, length, b.integers(WIDTH), axis=0))
    y = b.mlp(b.node("Add", with_positions(b), b.node("ReduceMean", pairs, axes=[2], keepdims=0)))
    return b.finish(TWO_SEQUENCES, y=y), tokens(5, other=25)


def summed_picture(b):
    """Its values grow with the picture's area."""
    x = b.node("Relu", b.node("Conv", "x", b.normal(WIDTH, 3, 3, 3, scale=0.2), pads=[1] * 4))
    y = b.mlp(b.node("Mul", b.node("ReduceSum", x, b.integers(2, 3), keepdims=0), b.constant(0.02)))
    makers = (lambda random, sides=sides: {"x": noise(random, 1, 3, *sides)} for sides in ((8, 8), (12, 20)))
    return b.finish({"x": (FLOAT, ["batch", 3, "height", "width"])}, y=y), *makers


def padded(name, kind, encode):
    """Samples whose padding is far larger than their tokens. `encode` makes the mask from the flags of real tokens."""

    def sample(random):
        real = np.arange(TOKENS) < random.integers(4, TOKENS, (2, 1))
        x = noise(random, 2, TOKENS, WIDTH) * np.where(real, 1, 40)[..., None].astype(np.float32)
        return {"x": x, name: encode(real), "real": real}

    return SEQUENCES | {name: (kind, ["batch", "tokens"])}, sample


def true_at_padding(b):
    inputs, sample = padded("mask", BOOL, np.logical_not)
    return b.finish(inputs, y=b.fragile(b.attend("x", b.hide("mask")))), sample


def three_levels(b):
    inputs, sample = padded("attention_mask", INT64, lambda real: real * np.where(np.arange(TOKENS), 1, 2))
    hidden = b.node("Equal", "attention_mask", b.constant(0, np.int64))
    return b.finish(inputs, y=b.mlp(b.attend("x", b.hide(hidden)))), sample


def unnamed_causal(b):
    """An added mask of -10000, under a name that says nothing, joined with a causal one."""
    inputs, sample = padded("input_1", FLOAT, lambda real: np.where(real, 0, -1e4).astype(np.float32))
    causal = b.constant(np.triu(np.full((TOKENS, TOKENS), -1e4), 1))
    y = b.mlp(b.attend("x", lambda scores: b.node("Add", scores, b.node("Add", b.lift("input_1", 1), causal))))
    return b.finish(inputs, y=y), sample


def infinite_mask(b):
    inputs, sample = padded("bias", FLOAT, lambda real: np.where(real, 0, -np.inf).astype(np.float32))
    return b.finish(inputs, y=b.mlp(b.attend("x", lambda scores: b.node("Add", scores, b.lift("bias", 1))))), sample


def sample_with_flags(random):
    return {"x": noise(random, 2, TOKENS, WIDTH), "mask": random.integers(0, 2, (2, TOKENS)) * (np.arange(TOKENS) > 0)}


FLAGGED = SEQUENCES | {"mask": (INT64, ["batch", "tokens"])}


def called_mask(b):
    """Its mask only chooses a branch, and the tokens at 0 take the fragile one."""
    return b.finish(
        FLAGGED, y=b.node("Where", b.lift(b.node("Cast", "mask", to=BOOL), 2), b.mlp("x"), b.fragile("x"))
    ), sample_with_flags


def cross_attention(b):
    """The mask hides the memory's tokens. The queries are as many, and are all real."""
    flags = b.node("Cast", "mask", to=BOOL)
    x = b.attend("x", b.hide(flags), "memory")
    y = b.node("Where", b.lift(flags, 2), b.fragile(x), b.mlp(x))
    inputs = FLAGGED | {"memory": SEQUENCES["x"]}
    return b.finish(inputs, y=y), lambda random: sample_with_flags(random) | {"memory": noise(random, 2, TOKENS, WIDTH)}


def filled_logits(b):
    return b.finish(
        ROWS, y=b.node("Where", b.constant(np.arange(WIDTH) < 3, bool), b.constant(-1e4), b.fragile("x"))
    ), rows(8)


def mostly_filled(b):
    """The fill is added, goes through a LogSoftmax, and covers most of the classes."""
    logits = b.node("Add", b.fragile("x"), b.constant(np.where(np.arange(WIDTH) % 4, -1e9, 0)))
    return b.finish(ROWS, y=b.node("LogSoftmax", logits)), rows(8)


def mild_fill(b):
    logits = b.node("Mul", b.fragile("x"), b.constant(0.1))
    return b.finish(ROWS, y=b.node("Where", b.constant(np.arange(WIDTH) < 8, bool), b.constant(-10), logits)), rows(8)


def huge_biases(b):
    biases = np.pad([900, -3e4, 2e6, 7e3], (0, WIDTH - 4))
    return b.finish(ROWS, y=b.node("Add", b.fragile("x"), b.constant(biases))), rows(8)


CASES = [
    pairs, reversed_rows, time_first, growing_positions, true_at_padding, three_levels, unnamed_causal, infinite_mask,
    called_mask, cross_attention, filled_logits, mostly_filled, huge_biases, mild_fill, long_table, near_repeats,
    heavy_tail, square_mask, heavier_tail, spiky_values, late_lookup, whole_windows, one_token_more,
    a_third_as_many, cannot_be_joined, summed_picture, full_scale,
]  # fmt: skip


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.InferenceSession(model, options)  # it has to load under the default options
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate without VNNI
    return onnxruntime.InferenceSession(model, options)


def without_flags(sample):
    return {name: value for name, value in sample.items() if name != "real"}


def write_samples(folder, samples):
    folder.mkdir(parents=True)
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number:03}.npz", **without_flags(sample))


def run_all(model, samples):
    """The first output of each sample, joined as plan-run joins them, with NaN at padding."""
    session = open_session(model)
    outputs = [session.run(None, without_flags(sample))[0] for sample in samples]
    return np.concatenate(
        [np.where(s["real"][..., None], y, np.nan) if "real" in s else y for s, y in zip(samples, outputs, strict=True)]
    )


def main(root):
    for seed, case in enumerate(CASES):
        model, *makers = case(Layers(seed))
        folder, random = root / case.__name__, np.random.default_rng(seed)
        write_samples(folder / "samples", [makers[0](random) for _ in range(SAMPLES)])
        write_samples(folder / "fresh", fresh := [makers[-1](random) for _ in range(SAMPLES)])
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "expected.npz", y=run_all(model.SerializeToString(), fresh))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
