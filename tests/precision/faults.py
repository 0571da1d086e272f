"""Takes fault cases through the tools: faults.py FOLDER CHECK.."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from trial import error, tool

FOLDER = Path(sys.argv[1])


def build(name, limit, *options, manifest=None):
    """Checks the plan's outputs, and returns its shares."""
    case = FOLDER / name
    built = tool("plan-build", "--target", "cpu", *options, manifest=manifest or {"model": str(case / "model.onnx")})
    tool("plan-run", built["plan"], "--data", str(case / "inputs.npz"), "--device", "cpu", "-o", "outputs.npz")
    got = np.load("outputs.npz")
    for output, expected in np.load(case / "expected.npz").items() if limit else ():
        assert error(expected, got[output]) <= limit, f"{name}: {output} is off by {error(expected, got[output])}"
    return built["build"]["share"]


def quantize(name, *options, samples="samples"):
    """The file has to load in ONNX Runtime under its default options."""
    data = ("--data", str(FOLDER / name / samples), "--device", "cpu") if samples else ()
    manifest = tool("onnx-qdq", str(FOLDER / name / "model.onnx"), "-o", f"{name}.onnx", *data, *options)
    onnxruntime.InferenceSession(manifest["model"])
    return manifest


def narrow():
    for name in ("rotary_angles", "large_weights"):
        build(name, 0.002, "--fp16")
        assert build(name, 0.02, "--bf16")["bf16"] > 0.99


def half():
    build("nms_class_offset", None, manifest=quantize("nms_class_offset", samples="samples.npz"))
    files = map(np.load, (FOLDER / "nms_class_offset/expected.npz", "outputs.npz"))
    expected, got = (sum(len(file[name]) for name in file if "labels" in name) for file in files)
    assert abs(got - expected) <= 0.03 * expected, f"{got} boxes should be {expected}"
    shares = build("tiny_llama", 0.08, manifest=quantize("tiny_llama", samples="inputs.npz"))
    assert shares.get("fp32", 0) < 0.001, shares  # the angles
    assert "fp32" not in build("fp16_source", 0.25, manifest=quantize("fp16_source", "--int4", samples=None))
    assert build("celu", 0.002, manifest=quantize("celu", "--fp16")) == {"fp16": 1}


def loadable():
    for name in ("three_axis_mlp", "resize_opset_10", "sparse_weights"):
        assert build(name, 0.08, manifest=quantize(name)) == {"int8": 1}


def products():
    names = "merged_decoder products_after_sequence einsum_dense weights_with_unit_axes deform_conv zero_weights"
    for name in (*names.split(), "partly_quantized"):
        shares = build(name, 0.08, manifest=quantize(name))
        assert shares.get("int8", 0) >= 0.95, f"{name}: {shares}"


if __name__ == "__main__":
    for check in sys.argv[2:]:
        globals()[check]()
