"""The models that the CPU's benchmarks time, each with its inputs, and what they do with them.

Each argument is MODEL.onnx, MODEL.onnx=NAME:1x3x224x224,.. to give free sizes, or MODEL.onnx=INPUTS.npz. It may also
name a row of LAYERS. With none, the models are those listed in ../shared/models/inputs.tsv, and all of LAYERS.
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
from layers import LAYERS

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QUENCH_BIN", ROOT / "bin"))
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))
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


def layer_model(folder, name):
    shape, nodes, constants = LAYERS[name]
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> layer (float{list(shape)} x) => (y) {{ {nodes} }}'
    )
    for key, value in constants.items():
        array = random.normal(0, value[-1] ** -0.5, value).astype(np.float32) if type(value) is tuple else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(array), key))
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / f"{name}.onnx")
    return folder / f"{name}.onnx", {"x": random.normal(size=shape).astype(np.float32)}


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
        models = [layer_model(folder, name) if name in LAYERS else given_model(name) for name in sys.argv[1:]]
        for model, inputs in models or [*shared_models(), *(layer_model(folder, name) for name in LAYERS)]:
            name = model.parent.name if model.stem == "model" else model.stem
            print("|", " | ".join([name, *measure(model, inputs, folder)]), "|", flush=True)
