"""Keeps a few of the sweep's graphs without their weights, for machines with no PyTorch: graphs.py MODEL GRAPH"""

import gzip
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

KEPT = Path(__file__).parents[2] / "testdata" / "zoo"
SMALLEST_SEEDED = 16  # elements; smaller tensors are settings


def lighten(model: Path, graph: Path) -> None:
    """Each weight leaves only its mean and deviation, in its doc string."""
    proto = onnx.load(model)
    for tensor in proto.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= SMALLEST_SEEDED:
            tensor.doc_string = f"{values.mean():.3g} {values.std():.3g}"
            tensor.ClearField("raw_data")
    graph.write_bytes(gzip.compress(proto.SerializeToString(), mtime=0))


def refill(graph: Path, model: Path) -> None:
    proto, random = onnx.load_from_string(gzip.decompress(graph.read_bytes())), np.random.default_rng(0)
    for tensor in proto.graph.initializer:
        if tensor.doc_string:
            mean, deviation = map(float, tensor.doc_string.split())
            tensor.raw_data = (mean + deviation * random.standard_normal(tuple(tensor.dims), np.float32)).tobytes()
    onnx.save(proto, model)


if __name__ == "__main__":
    lighten(*map(Path, sys.argv[1:]))
