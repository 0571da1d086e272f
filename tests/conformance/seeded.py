"""Moves cases to a host that cannot fetch their weights: seeded.py strip|fill CASE...

`strip` replaces each large weight by its mean and deviation, and rounds the inputs so that they compress, in place.
`fill` draws such weights from a seed, and has ONNX Runtime write the expected outputs.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from oracle import add_expected

LARGE = 4096


def tensors(graph):
    constants = [attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")]
    return [t for t in [*graph.initializer, *constants] if t.data_type == t.FLOAT and np.prod(t.dims) > LARGE]


def strip(case):
    model = onnx.load(case / "model.onnx")
    for tensor in tensors(model.graph):
        values = numpy_helper.to_array(tensor)
        tensor.ClearField("float_data")
        tensor.raw_data = np.array([values.mean(), values.std()], np.float32).tobytes()
    for path in case.glob("inputs*.npz"):
        np.savez(path, **{name: x.round() for name, x in np.load(path).items()})
    for node in model.graph.node:
        node.ClearField("metadata_props")
    for path in [*case.glob("model.onnx*"), *case.glob("expected*.npz")]:
        path.unlink()
    (case / "graph.pb").write_bytes(model.SerializeToString())


def fill(case):
    model, random = onnx.load_from_string((case / "graph.pb").read_bytes()), np.random.default_rng(0)
    for tensor in tensors(model.graph):
        mean, deviation = np.frombuffer(tensor.raw_data, np.float32)
        tensor.raw_data = (random.standard_normal(tuple(tensor.dims), np.float32) * deviation + mean).tobytes()
    (case / "model.onnx").write_bytes(model.SerializeToString())
    add_expected(case)


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"strip": strip, "fill": fill}[sys.argv[1]](Path(argument))
