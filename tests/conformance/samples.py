"""Writes cases from the shared folder: its models, and its cases at larger shapes: samples.py SHARED FOLDER."""

import csv
import sys
from pathlib import Path

import numpy as np
import onnx
from harness import Tolerance
from oracle import oracle_case
from PIL import Image

RANDOM = np.random.default_rng(0)

# Other sizes for the inputs that have free axes.
OTHER_SHAPES = {
    "espcn-x3": {"input": (2, 1, 224, 224)},
    "kws-qdq": {"serving_default_input:0": (3, 1960)},
    "deimv2-atto": {"images": (2, 3, 320, 320), "orig_target_sizes": (2, 2)},
    "ppocr-det": {"x": (2, 3, 192, 256)},
    "ppocr-rec-en": {"x": (3, 3, 32, 100)},
    "silero-vad": {"input": (3, 576), "state": (2, 3, 128)},
}
# A quantized output may be a step off, and FP16 has 11 bits.
TOLERANCES = {
    "kws-qdq": Tolerance(absolute=1 / 255),
    "kws-qoperator": Tolerance(absolute=1 / 255),
    "squeezenet-fp16": Tolerance(of_largest=1e-2),
}


def described_input(entry, shapes):
    name, dtype, shape, values = entry.rsplit(":", 3)
    shape = shapes.get(name, () if shape == "scalar" else tuple(map(int, shape.split("x"))))
    if ".." in values:
        return name, RANDOM.uniform(*map(float, values.split("..")), shape).astype(dtype)
    return name, np.full(shape, 0 if values == "zeros" else float(values[1:]), dtype)


def page(shared, shape):
    """In noise the text detector finds nothing, and an output of zeros would show nothing."""
    image = Image.open(shared / "data/text/eurotext.jpg").convert("RGB").resize((shape[3], shape[2]))
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1) / 58 - 2
    return {"x": np.stack([pixels] * shape[0])}


def model_cases(shared, folder):
    with (shared / "models/inputs.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            name, entries = row["name"], row["inputs"].split(",")
            shapes = [{}, OTHER_SHAPES[name]] if name in OTHER_SHAPES else [{}]
            samples = [dict(described_input(entry, shape) for entry in entries) for shape in shapes]
            if name == "ppocr-det":
                samples = [page(shared, sample["x"].shape) for sample in samples]
            oracle_case(folder / name, shared / f"models/{name}.onnx", samples, TOLERANCES.get(name))


def enlarged(graph, sample):
    """The sample with each free axis 3 longer, filled with repeats of its elements."""
    free = {port.name: [bool(size.dim_param) for size in port.type.tensor_type.shape.dim] for port in graph.input}
    return {name: np.resize(x, np.add(x.shape, 3 * np.array(free[name], int))) for name, x in sample.items()}


def larger_cases(shared, folder):
    for path in sorted(shared.glob("cases/*/model.onnx")):
        sample = dict(np.load(path.with_name("inputs.npz")))
        larger = enlarged(onnx.load(path).graph, sample)
        if any(larger[name].shape != x.shape for name, x in sample.items()):
            oracle_case(folder / f"{path.parent.name}-larger", path, [larger])


if __name__ == "__main__":
    larger_cases(*map(Path, sys.argv[1:]))
    model_cases(*map(Path, sys.argv[1:]))
