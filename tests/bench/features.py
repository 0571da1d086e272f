"""The features that interfaces.py times. Each writes a seeded model to the current folder, for one size of input."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import detection
import int4
import numpy as np
import onnx
import quench
from runtime import bench_shapes
from state import models

Arrays = dict[str, np.ndarray]
MODEL = Path("model.onnx")
OPERATORS = Path(__file__).resolve().parents[2] / "examples/operators"
LAYERS, WIDTH, DECODED_TOKENS, CANDIDATES, CLASSES = 4, 1024, 32, 8400, 80
UNCHECKED = {
    "include": ".*",
    "rounding": "nearest",
    "max_error": "inf",
    "unchecked": True,
    "random": 1,
    "device": "cpu",
}
random = np.random.default_rng(0)


@dataclass
class Subject:
    steps: list[Arrays]  # the inputs of each run in turn; several only with a state
    options: dict[str, Any] = field(default_factory=dict)  # plan-build's
    model: Path = MODEL
    has_provider: bool = True  # whether the provider can be asked for this feature


def noise(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def decoder(batch: int, cached: int) -> Subject:
    """A prompt, and then a token at a time."""
    onnx.save(models.past(), MODEL)
    ids = random.integers(models.WORDS, size=(batch, cached + DECODED_TOKENS))
    ends = range(cached, ids.shape[1] + 1)
    steps = [
        {
            "input_ids": ids[:, first:end].copy(),
            "attention_mask": np.ones((batch, end), np.int64),
            "position_ids": np.tile(np.arange(first, end), (batch, 1)),
        }
        for first, end in zip([0, *ends], ends)
    ]
    return Subject(steps, {"fp16": True, "state": "auto"})


def bf16(rows: int) -> Subject:
    int4.write_stack(MODEL, LAYERS, WIDTH)
    return Subject([{"x0": noise(rows, WIDTH)}], {"bf16": True}, has_provider=False)


def quantized_stack(rows: int, precision: str, *, sparse: bool = False) -> Subject:
    int4.write_stack(MODEL, LAYERS, WIDTH, sparse=sparse)
    record = quench.quantize(MODEL, shapes={"x0": (64, WIDTH)}, **{precision: True}, **UNCHECKED)
    return Subject([{"x0": noise(rows, WIDTH)}], model=Path(record["model"]))


def short_inputs(batch: int, length: int) -> Subject:
    """Layers as narrow as MiniLM's."""
    bench_shapes.write(MODEL, layers=2, width=384)
    return Subject([{"ids": random.integers(bench_shapes.VOCABULARY, size=(batch, length))}], {"fp16": True})


def write_text(graph: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    onnx.save(model, MODEL)
    return model


def nms(batch: int) -> Subject:
    """ONNX's operator, whose output has a size that depends on the data."""
    write_text(f"""nms (float[batch, {CANDIDATES}, 4] boxes, float[batch, 1, {CANDIDATES}] scores)
        => (int64[kept, 3] picks) <int64 most = {{100}}, float overlap = {{0.45}}, float least = {{2.0}}>
        {{ picks = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least) }}""")
    boxes = random.uniform([0, 0, 20, 20], [640, 640, 120, 120], (batch, CANDIDATES, 4)).astype(np.float32)
    return Subject([{"boxes": boxes, "scores": noise(batch, 1, CANDIDATES)}])


def plugin_nms(batch: int) -> Subject:
    """A YOLO's decoding, and TensorRT's EfficientNMS. ONNX Runtime does not load such a model."""
    head = f"float[batch, {4 + CLASSES}, {CANDIDATES}]"
    model = write_text(f"head ({head} x) => ({head} y) {{ y = Sigmoid(x) }}")
    detection.add_suppression(model, decoded=True)
    onnx.save(model, MODEL)
    x = noise(batch, 4 + CLASSES, CANDIDATES)
    x[:, 4:] -= 4.5  # so that a few hundred scores pass the threshold
    return Subject([{"x": x}], has_provider=False)


def own_kernel(rows: int) -> Subject:
    runpy.run_path(str(OPERATORS / "define.py"))
    options = {"operators": "operators.onnx", "plugins": OPERATORS / "kernels.cu"}
    return Subject([{"x": noise(rows, 64)}], options, Path("snake.onnx"), has_provider=False)


# Each one's maker, and its arguments for a small input and a large one.
FEATURES: dict[str, tuple[Callable[..., Subject], tuple[int, ...], tuple[int, ...]]] = {
    "decoder": (decoder, (1, 16), (8, 1024)),
    "bf16": (bf16, (1,), (2048,)),
    "int4": (lambda rows: quantized_stack(rows, "int4"), (1,), (2048,)),
    "sparse": (lambda rows: quantized_stack(rows, "int8", sparse=True), (16,), (2048,)),
    "short-inputs": (short_inputs, (1, 128), (32, 128)),
    "nms": (nms, (1,), (32,)),
    "plugin-nms": (plugin_nms, (1,), (8,)),
    "own-kernel": (own_kernel, (1,), (32768,)),
}
