"""Builds and runs cases, and fails unless they match ONNX Runtime: check.py CASE.. [-- plan-build's options].

A case is a name from cases.py or decoders.py, a group of those (see GROUPS), or a model.
Each leaves CASE.plan.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cases import ENCODERS, KERNELS, NORMS, ORDERED, QUANTIZED, awkward_mask
from decoders import DECODERS, TIED

GROUPS = {
    "kernels": KERNELS,
    "encoders": ENCODERS,
    "ordered": ORDERED,
    "quantized": QUANTIZED,
    "norms": NORMS,
    "decoders": DECODERS,
    "tied": TIED,
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def exported(path):
    model, random = onnx.load(path), np.random.default_rng(0)
    if model.graph.input[0].name == "pixel_values":
        return model, {"pixel_values": random.standard_normal((5, 3, 12, 12), np.float32)}
    return model, {"input_ids": random.integers(0, 32, (6, 19)), "attention_mask": awkward_mask(19).astype(np.int64)}


def expected_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def check(case, options):
    name = Path(case).stem
    model, inputs = exported(case) if case.endswith(".onnx") else CASES[case]()
    onnx.save(model, f"{name}.onnx")
    np.savez(f"{name}.npz", **inputs)
    shapes = ",".join(f"{key}:{'x'.join(map(str, array.shape))}" for key, array in inputs.items())
    for command in (
        ["plan-build", f"{name}.onnx", "--opt-shapes", shapes, *options, "-o", f"{name}.plan"],
        ["plan-run", f"{name}.plan", "--data", f"{name}.npz", "-o", f"{name}-outputs.npz"],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found, error = np.load(f"{name}-outputs.npz"), 0.0
    for port, expected in zip(model.graph.output, expected_outputs(model, inputs), strict=True):
        shown = inputs["mask"][:, :, None] if "--zero-padding" in options and expected.ndim == 3 else 1
        difference = np.where(np.isnan(found[port.name]) & np.isnan(expected), 0, found[port.name] - expected * shown)
        errors = np.abs(difference) / np.nanmax(np.abs(expected))
        # A score or a weight at the edge of a step may round either way, which moves its row a little.
        worst = np.max([np.quantile(errors, 0.99), errors.max() / 500]) if case in QUANTIZED else errors.max()
        error = np.max([error, worst])
    print(f"{name}: error {error:.1e}", flush=True)
    return error <= (5e-3 if "--fp16" in options else 1e-4)


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    cases = [case for word in words[: words.index("--")] for case in GROUPS.get(word, [word])]
    sys.exit(sum(not check(case, words[words.index("--") + 1 : -1]) for case in cases))
