"""Times CPU plans, float and INT8, beside ONNX Runtime, and prints a Markdown table.

Each argument is MODEL.onnx, or MODEL.onnx=NAME:1x3x224x224,.. to give free sizes. With none, the models listed in
../shared/models/inputs.tsv are timed. Both sides are called from Python on the same random inputs and threads
(OMP_NUM_THREADS, or all cores), in alternating rounds, and each figure is the best round's median.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import quench

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QUENCH_BIN", ROOT / "bin"))
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
ROUNDS, ROUND_SECONDS = 5, 0.1
clock = time.thread_time if THREADS == 1 else time.perf_counter  # CPU time is the steadier, where it will do
random = np.random.default_rng(0)


def sizes(text):
    return () if text == "scalar" else tuple(map(int, text.split("x")))


def listed_input(text):
    name, dtype, shape, values = text.rsplit(":", 3)
    low, _, high = ("0" if values == "zeros" else values.lstrip("=")).partition("..")
    return name, random.uniform(float(low), float(high or low), sizes(shape)).astype(dtype)


def shared_models():
    folder = Path(os.environ.get("SHARED", ROOT / "../shared")) / "models"
    for line in (folder / "inputs.tsv").read_text().splitlines()[1:]:
        name, inputs = line.split("\t")
        yield folder / f"{name}.onnx", dict(map(listed_input, inputs.split(",")))


def given_model(argument):
    path, _, shapes = argument.partition("=")
    given = dict(shape.rsplit(":", 1) for shape in shapes.split(",") if shape)
    inputs = {}
    for port in onnxruntime.InferenceSession(path).get_inputs():
        shape = sizes(given[port.name]) if port.name in given else [n if type(n) is int else 1 for n in port.shape]
        integers = port.type == "tensor(int64)"
        inputs[port.name] = np.ones(shape, np.int64) if integers else random.normal(size=shape).astype(np.float32)
    return Path(path), inputs


def tool(name, *arguments):
    return subprocess.run([BIN / name, *arguments], capture_output=True).returncode == 0


def build(model, folder):
    return quench.Plan(folder / "plan") if tool("plan-build", model, "--target=cpu", "-o", folder / "plan") else None


def quantize(model, inputs, folder):
    """With the default placement and no error budget. Returns None for a model that is quantized already."""
    np.savez(folder / "sample.npz", **inputs)
    statistics_file, quantized = folder / "calib", folder / "int8.onnx"
    done = tool("onnx-calib", model, "--data", folder / "sample.npz", "--device=cpu", "-o", statistics_file) and tool(
        "onnx-qdq", model, "--calib", statistics_file, "--int8", "--max-error=inf", "--unchecked", "-o", quantized
    )
    return build(quantized, folder) if done else None


def median_ms(run):
    times, end = [], clock() + ROUND_SECONDS
    while len(times) < 3 or clock() < end:
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times) * 1e3


def measure(model, inputs, folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would spin through our turn
    peer, plans = onnxruntime.InferenceSession(model, options), [build(model, folder), quantize(model, inputs, folder)]
    runs = [lambda: peer.run(None, inputs)] + [lambda plan=plan: plan.run(inputs) for plan in plans if plan]
    theirs, ours, *int8 = np.min([[median_ms(run) for run in runs] for _ in range(ROUNDS)], axis=0)
    quantized = f"{int8[0]:.3g} | {ours / int8[0]:.2f}" if int8 else " | "
    name = model.parent.name if model.stem == "model" else model.stem
    print(f"| {name} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f} | {quantized} |", flush=True)


onnxruntime.set_default_logger_severity(3)
print("| model | ONNX Runtime, ms | plan, ms | speed-up | INT8 plan, ms | speed-up over our float |")
print("| --- | --- | --- | --- | --- | --- |")
for model, inputs in map(given_model, sys.argv[1:]) if sys.argv[1:] else shared_models():
    with tempfile.TemporaryDirectory() as scratch:
        measure(model, inputs, Path(scratch))
