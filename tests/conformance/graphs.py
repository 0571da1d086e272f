"""Writes the graphs of graphs/*.onnxtxt as cases, with ONNX Runtime's outputs: graphs.py FOLDER.

They cover what ONNX's node tests do not. Graphs are separated by blank lines, and `# opset N` or `# tolerance X`
before one sets that. An input whose name starts with `w_` becomes a random weight.
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
from harness import Tolerance
from onnx import numpy_helper
from oracle import oracle_case

SIZES = [{"N": 2, "H": 7, "W": 10, "T": 5}, {"N": 1, "H": 12, "W": 9, "T": 11}, {"N": 3, "H": 6, "W": 6, "T": 1}]


def random_tensor(port, sizes, random):
    """Floats are normal, but scales positive; 8-bit integers fill their range, and wider ones are 0 or 1."""
    tensor = port.type.tensor_type
    shape = [sizes[size.dim_param] if size.dim_param else size.dim_value for size in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "f":
        values = random.uniform(0.01, 0.02, shape) if "scale" in port.name else random.standard_normal(shape)
    else:
        values = random.integers(0, 256 if dtype.itemsize == 1 and dtype.kind != "b" else 2, shape)
    return np.asarray(values).astype(dtype)


def parse(text, opset=17, scale_weights=False):
    """The model, with its weights filled in. Scaled weights keep the signal's variance through a product."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1, "local" : 1]>\n'
    model, random = onnx.parser.parse_model(header + text), np.random.default_rng(0)
    for port in [port for port in model.graph.input if port.name.startswith("w_")]:
        values = random_tensor(port, {}, random)
        if scale_weights and values.ndim > 1:
            values /= np.sqrt(len(values) if values.ndim == 2 else values[0].size)
        model.graph.initializer.append(numpy_helper.from_array(values, port.name))
        model.graph.input.remove(port)
    return model


def random_samples(model, sizes):
    random = np.random.default_rng(1)
    return [{port.name: random_tensor(port, size, random) for port in model.graph.input} for size in sizes]


def main(folder):
    for path in sorted(Path(__file__).with_name("graphs").glob("*.onnxtxt")):
        for text in path.read_text().strip().split("\n\n"):
            given = dict(re.findall(r"^# (opset|tolerance) (\S+)$", text, re.MULTILINE))
            model = parse(text, int(given.get("opset", 17)))
            tolerance = Tolerance(of_largest=float(given.get("tolerance", 1e-4)), steps=1)
            oracle_case(folder / model.graph.name, model.SerializeToString(), random_samples(model, SIZES), tolerance)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
