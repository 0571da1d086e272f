"""Writes graphs.onnxtxt into the current folder, as free/NAME.onnx, fixed/NAME.onnx (4 rows) and one/NAME.onnx.

ONNX Runtime confirms what each name claims: a graph that is `apart` gives the same results row by row, and others do
not. One that is `counted` depends on the number of rows alone, which a fixed batch does not change.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

sys.path.append(str(Path(__file__).parents[1] / "conformance"))
from graphs import parse, random_samples  # noqa: E402

ROWS, SIZES = 4, {"H": 9, "W": 8, "T": 3}
onnxruntime.set_default_logger_severity(3)


def is_apart(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    batched = {port.name for port in model.graph.input if port.type.tensor_type.shape.dim[0].dim_param == "N"}
    rows = [
        session.run(None, {name: x[[row]] if name in batched else x for name, x in inputs.items()})[0]
        for row in range(ROWS)
    ]
    return np.allclose(np.concatenate(rows), session.run(None, inputs)[0], atol=1e-4)


for folder in ("free", "fixed", "one"):
    Path(folder).mkdir()
for text in Path(__file__).with_name("graphs.onnxtxt").read_text().split("\n\n"):
    model = parse(text, scale_weights=True)
    name = model.graph.name
    [inputs] = random_samples(model, [SIZES | {"N": ROWS}])
    assert is_apart(model, inputs) == name.startswith("apart"), name
    onnx.save(model, f"free/{name}.onnx")
    [inputs] = random_samples(model, [SIZES | {"N": 7}])
    np.savez(f"{name}.in.npz", **inputs)
    np.savez(f"{name}.out.npz", y=onnxruntime.InferenceSession(f"free/{name}.onnx").run(["y"], inputs)[0])
    batches = [size for port in model.graph.input for size in port.type.tensor_type.shape.dim if size.dim_param == "N"]
    for folder, rows in ("fixed", ROWS), ("one", 1):
        for size in batches:
            size.dim_value = rows
        onnx.save(model, f"{folder}/{name}.onnx")

random = np.random.default_rng(2)
np.save("ten.npy", random.standard_normal((10, 4), np.float32))
np.save("steps.npy", random.standard_normal((40, 1, 4), np.float32))
np.save("numbers.npy", random.standard_normal(25, np.float32))
onnx.save(parse("softmax (float[10] x) => (float[] y) { y = Softmax(x) }"), "softmax.onnx")
onnx.save(parse("wide (float[64,4] x) => (float[] y) { y = Neg(x) }"), "wide.onnx")
Path("fours").mkdir()
for number in range(20):
    np.save(f"fours/{number}.npy", np.arange(16 * number, 16 * number + 16, dtype=np.float32).reshape(4, 4))
