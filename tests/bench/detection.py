"""detection.py GRAPH FOLDER: writes the benchmark's YOLOv8s alone and with EfficientNMS_TRT, and a sample for them.

GRAPH is what export.py wrote. In `decoded` the boxes lie around their anchors, as in a real export. In `crowded` they
all lie on one spot, so that most are hidden and the suppression has to go through many candidates.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from weights import fill

SIZE, STRIDES, KEPT = 640, (8, 16, 32), 100
OUTPUTS = {
    "num_dets": (TensorProto.INT32, [1]),
    "det_boxes": (TensorProto.FLOAT, [KEPT, 4]),
    "det_scores": (TensorProto.FLOAT, [KEPT]),
    "det_classes": (TensorProto.INT32, [KEPT]),
}


def anchors() -> dict[str, NDArray[np.float32]]:
    """The corners are `centres + distances * steps`."""
    cells = [(x + 0.5, y + 0.5, stride) for stride in STRIDES for y, x in np.ndindex(SIZE // stride, SIZE // stride)]
    places, strides = np.hsplit(np.array(cells, np.float32), [2])
    return {"centres": np.tile(places * strides, 2), "steps": strides * np.array([-1, -1, 1, 1], np.float32)}


def add_suppression(model: onnx.ModelProto, decoded: bool) -> None:
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.array([4, 80]), "parts"))
    graph.node.append(helper.make_node("Transpose", [graph.output.pop().name], ["rows"], perm=[0, 2, 1]))
    graph.node.append(helper.make_node("Split", ["rows", "parts"], ["distances", "scores"], axis=2))
    if decoded:
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in anchors().items())
        graph.node.append(helper.make_node("Mul", ["distances", "steps"], ["offsets"]))
        graph.node.append(helper.make_node("Add", ["offsets", "centres"], ["corners"]))
    inputs = ["corners" if decoded else "distances", "scores"]
    node = helper.make_node("EfficientNMS_TRT", inputs, list(OUTPUTS), domain="TRT", box_coding=int(not decoded))
    settings = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": KEPT}
    node.attribute.extend(helper.make_attribute(name, value) for name, value in settings.items())
    graph.node.append(node)
    graph.output.extend(
        helper.make_tensor_value_info(n, kind, ["batch", *shape]) for n, (kind, shape) in OUTPUTS.items()
    )
    model.opset_import.append(helper.make_opsetid("TRT", 1))


if __name__ == "__main__":
    plain = fill(Path(sys.argv[1]), Path(sys.argv[2]))
    for name in ("decoded", "crowded"):
        variant = onnx.load(plain, load_external_data=False)
        add_suppression(variant, name == "decoded")
        plain.with_stem(name).write_bytes(variant.SerializeToString())
    np.save(plain.with_name("sample.npy"), np.random.default_rng(0).standard_normal((2, 3, SIZE, SIZE), np.float32))
