"""Quantizes random graphs under default settings, and scores each written file against its source in ONNX Runtime.

Fails if a file does not load under default options, or if its error on fresh inputs is past 1.5 times the budget.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from cases import BOOL, FLOAT, INT64, WIDTH, Layers, noise, open_session, without_flags, write_samples
from score import error

SLACK, FRESH, LONGEST = 1.5, 32, 40
MASKS = {  # the type, the values at real tokens, and the value at padding
    "ones": (INT64, [1], 0),
    "true_at_padding": (BOOL, [False], True),
    "three_levels": (INT64, [1, 2], 0),
    "added": (FLOAT, [0.0], -1e4),
    "infinite": (FLOAT, [0.0], -np.inf),
}


class RandomGraph(Layers):
    """Blocks on [rows, tokens, width]. Any of the three axes may be mixed along."""

    def __init__(self, seed):
        super().__init__(seed)
        self.mask, self.mask_name = self.pick(*MASKS), self.pick("attention_mask", "mask", "pad_mask", "input_2")
        self.hides = False

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def axis(self):
        return self.pick(0, 1, 2)

    def flags(self):
        """True at padding."""
        kind, _, padding = MASKS[self.mask]
        if kind == FLOAT:
            return self.node("Less", self.mask_name, self.constant(-1))
        return self.mask_name if kind == BOOL else self.node("Equal", self.mask_name, self.constant(padding, np.int64))

    def flip(self, x, axis):
        return self.cut(x, -1, -(1 << 60), axis, -1)

    def activated(self, x):
        return self.node(self.pick("Relu", "Tanh", "Sigmoid", "Softplus", "HardSwish"), self.dense(x))

    def residual(self, x):
        return self.node("Add", x, self.mlp(x))

    def gated(self, x):
        return self.node("Mul", self.dense(x), self.node("Sigmoid", self.dense(x)))

    def uneven(self, x):
        return self.dense(self.node("Mul", x, self.constant(self.random.lognormal(-1, 1.5, WIDTH))))

    def cancelling(self, x):
        common = self.node("MatMul", x, self.normal(WIDTH, 1, scale=self.pick(0.3, 1, 3, 10)))
        return self.linear(self.node("Add", self.dense(x), common), None, WIDTH, WIDTH, balanced=True)

    def normed(self, x):
        return self.node("LayerNormalization", x, self.constant(np.ones(WIDTH)))

    def convolved(self, x):
        order = self.pick([0, 2, 1], [1, 2, 0])
        weights = self.normal(WIDTH, WIDTH, 3, scale=(3 * WIDTH) ** -0.5)
        y = self.node("Conv", self.node("Transpose", x, perm=order), weights, pads=[1, 1])
        return self.node("Transpose", y, perm=np.argsort(order).tolist())

    def centred(self, x):
        return self.dense(self.node("Sub", x, self.node(self.pick("ReduceMean", "ReduceMax"), x, axes=[self.axis()])))

    def weighted(self, x):
        return self.dense(self.node("Mul", x, self.node("Softmax", self.dense(x), axis=self.axis())))

    def running(self, x):
        return self.dense(
            self.node("Mul", self.node("CumSum", x, self.constant(self.axis(), np.int64)), self.constant(0.4))
        )

    def mirrored(self, x):
        return self.dense(self.node("Sub", x, self.flip(self.dense(x), self.axis())))

    def positioned(self, x):
        axis = self.pick(0, 1)
        table = self.cut(self.normal(LONGEST, WIDTH, scale=2), 0, self.node("Shape", "x", start=axis, end=axis + 1))
        return self.dense(self.node("Add", x, self.lift(table, 1 - axis)))

    def attended(self, x):
        self.hides = True
        if MASKS[self.mask][0] == FLOAT:
            return self.attend(x, lambda scores: self.node("Add", scores, self.lift(self.mask_name, 1)))
        return self.attend(x, self.hide(self.flags()))

    def across_rows(self, x):
        turned = self.node("Transpose", x, perm=[1, 0, 2])
        return self.node("Transpose", self.attend(turned, lambda scores: scores), perm=[1, 0, 2])

    def chosen(self, x):
        return self.node("Where", self.lift(self.flags(), 2), self.cancelling(x), self.dense(x))

    def filled(self, y):
        places = self.random.permutation(WIDTH) < self.pick(1, 3, 20)
        fill = self.pick(-1e3, -1e4, -1e9, 3e4, np.finfo(np.float32).min)
        if self.pick(True, False):
            return self.node("Where", self.constant(places, bool), self.constant(fill), y)
        return self.node("Add", y, self.constant(places * fill))

    def build(self):
        blocks = [
            self.activated, self.residual, self.gated, self.uneven, self.cancelling, self.normed, self.convolved,
            self.centred, self.weighted, self.running, self.mirrored, self.positioned, self.attended, self.attended,
            self.across_rows, self.chosen,
        ]  # fmt: skip
        y = self.dense("x")
        for _ in range(self.random.integers(1, 6)):
            y = self.pick(*blocks)(y)
        inputs = {"x": (FLOAT, ["rows", "tokens", WIDTH]), self.mask_name: (MASKS[self.mask][0], ["rows", "tokens"])}
        return self.finish(inputs, y=self.filled(y) if self.pick(True, False) else y)

    def sample(self, rows, tokens, tail):
        """Samples differ in their overall size, by a factor whose logarithm has the deviation `tail`."""
        kind, levels, padding = MASKS[self.mask]
        real = np.arange(tokens) < self.random.integers(tokens // 2, tokens + 1, (rows, 1))
        mask = np.where(real, self.random.choice(levels, real.shape), padding)
        sample = {
            "x": noise(self.random, rows, tokens, WIDTH) * np.float32(self.random.lognormal(0, tail)),
            self.mask_name: mask.astype(onnx.helper.tensor_dtype_to_np_dtype(kind)),
        }
        return sample | {"real": real if self.hides else np.ones_like(real)}


def outputs(model, samples):
    session = open_session(model)
    return np.concatenate([session.run(None, without_flags(sample))[0][sample["real"]] for sample in samples])


def trial(seed, folder, keeps=False):
    """Returns the manifest's figures and the true error."""
    graph = RandomGraph(seed)
    onnx.save(graph.build(), source := folder / "model.onnx")
    rows, tokens, tail = graph.pick(2, 4), graph.pick(6, 12), graph.pick(0, 0, 0.2)
    samples = [graph.sample(rows, tokens, tail) for _ in range(graph.pick(12, 24, 40))]
    write_samples(folder / "samples", samples * graph.pick(1, 1, 1, 2))
    command = ["onnx-qdq", source, "--data", folder / "samples", "--max-shapes", f"x:{rows}x{LONGEST}x{WIDTH}"]
    done = subprocess.run([*command, "-o", folder / "q.onnx"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    length = graph.pick(tokens, tokens, LONGEST)
    fresh = [graph.sample(rows, length, tail) for _ in range(FRESH)]
    if keeps:
        write_samples(folder / "fresh", fresh)
    return json.loads(done.stdout)["quant"], error(outputs(source, fresh), outputs(folder / "q.onnx", fresh))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="a folder to leave each graph's files in")
    options = parser.parse_args()
    failures, figures = 0, []
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / str(seed)).mkdir(parents=True)
            try:
                quant, truth = trial(seed, folder, bool(options.keep))
            except Exception as failure:  # noqa: BLE001 - ONNX Runtime's errors share no class
                print(f"seed {seed}: {failure}", flush=True)
                failures += 1
                continue
        figures.append((truth / quant["max_error"], truth / max(quant["error"], 1e-4), quant["share"].get("int8", 0)))
        if truth > SLACK * quant["max_error"]:
            print(f"seed {seed}: the error is {truth:.3g}, and {quant['error']:.3g} was reported", flush=True)
            failures += 1
    budgets, reports, shares = np.array(figures).reshape(-1, 3).T
    print(
        f"{options.count} graphs, {failures} failed; {np.sum(budgets > 1)} over the budget, the worst at "
        f"{budgets.max(initial=0):.2f} times it; {np.sum(reports > 2)} over twice the reported error; "
        f"{shares.mean():.0%} INT8 on average"
    )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
