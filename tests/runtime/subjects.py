"""The models that the CPU's benchmarks time, each with its inputs, and what they do with them.

Each argument is MODEL.onnx, MODEL.onnx=NAME:1x3x224x224,.. to give free sizes, or MODEL.onnx=INPUTS.npz. With none,
the models are those listed in ../shared/models/inputs.tsv, and some recurrent layers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QUENCH_BIN", ROOT / "bin"))
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
RECURRENT = [("LSTM", 64, 1), ("LSTM", 256, 1), ("LSTM", 512, 16), ("GRU", 128, 1), ("GRU", 256, 32)]  # width, batch
STEPS = 100
clock = time.thread_time if THREADS == 1 else time.perf_counter  # CPU time is the steadier, where it will do
random = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(3)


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


def recurrent_model(folder, kind, width, batch):
    as_exported, rows = (", linear_before_reset = 1", 3 * width) if kind == "GRU" else ("", 4 * width)
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        layer (float[steps, batch, {width}] x) => (float[steps, 1, batch, {width}] y) {{
            y = {kind}<hidden_size = {width}{as_exported}>(x, w, r, b)
        }}"""
    )
    for name, shape in ("w", (1, rows, width)), ("r", (1, rows, width)), ("b", (1, 2 * rows)):
        weights = random.normal(0, width**-0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    path = folder / f"{kind.lower()}-{width}-batch-{batch}.onnx"
    onnx.save(model, path)
    return path, {"x": random.normal(size=(STEPS, batch, width)).astype(np.float32)}


def given_model(argument):
    path, _, shapes = argument.partition("=")
    if shapes.endswith(".npz"):
        return Path(path), dict(np.load(shapes))
    given = dict(shape.rsplit(":", 1) for shape in shapes.split(",") if shape)
    inputs = {}
    for port in onnxruntime.InferenceSession(path).get_inputs():
        shape = sizes(given[port.name]) if port.name in given else [n if type(n) is int else 1 for n in port.shape]
        integers = port.type == "tensor(int64)"
        inputs[port.name] = np.ones(shape, np.int64) if integers else random.normal(size=shape).astype(np.float32)
    return Path(path), inputs


def tool(name, *arguments):
    return subprocess.run([BIN / name, *arguments], capture_output=True).returncode == 0


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would spin through our turn
    return onnxruntime.InferenceSession(model, options)


def print_table(headings, measure):
    """`measure` takes a model, its inputs and a scratch folder, and gives a row's cells."""
    print("| model |", " | ".join(headings), "|\n" + "| --- " * (1 + len(headings)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = list(map(given_model, sys.argv[1:]))
        for model, inputs in models or [*shared_models(), *(recurrent_model(folder, *row) for row in RECURRENT)]:
            name = model.parent.name if model.stem == "model" else model.stem
            print("|", " | ".join([name, *measure(model, inputs, folder)]), "|", flush=True)
