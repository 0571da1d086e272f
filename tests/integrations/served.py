"""Writes a model repository for Triton: served.py FOLDER TARGET KIND. The plans' outputs are easy to compute."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

folder, target, kind = Path(sys.argv[1]), *sys.argv[2:]
WAITING = "dynamic_batching { max_queue_delay_microseconds: 100000 }"


def instances(count=1):
    return f"instance_group [{{ kind: {kind}, count: {count} }}]"


def configure(name, *lines):
    (folder / name / "1").mkdir(parents=True)
    (folder / name / "config.pbtxt").write_text("\n".join(lines))


def serve(name, text, *config, options=(), **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, source := folder.parent / f"{name}.onnx")
    configure(name, 'backend: "quench"', *config)
    build = ["plan-build", source, "--target", target, "--no-tune", "-o", folder / name / "1/model.plan", *options]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)


def serve_scaled(name, *config):
    text = """g (float[n, length] x, int64[n] id) => (float[n, length] y, float[n] sum) {
        scale = Gather(scales, id)  y = Mul(x, scale)  sum = ReduceSum<keepdims = 0>(y, one) }"""
    weights = {"scales": np.arange(1, 17, dtype=np.float32)[:, None], "one": np.array([1])}
    serve(name, text, *config, options=["--max-shapes", "x:8x32"], **weights)


def step(x, y):
    return f"""{{ model_name: "scaled", model_version: -1, output_map {{ key: "y", value: "{y}" }},
        input_map [{{ key: "x", value: "{x}" }}, {{ key: "id", value: "id" }}] }}"""


ID = '{ name: "id", data_type: TYPE_INT64, dims: [1]%s }'
CENTRED = "g (float[n, 4] x) => (float[n, 4] y) { mean = ReduceMean(x, zero)  y = Sub(x, mean) }"

serve_scaled("bare", instances())
serve_scaled("scaled", WAITING, instances(2))
serve_scaled(
    "ragged",
    WAITING,
    instances(),
    "max_batch_size: 64",
    'input [{ name: "x", data_type: TYPE_FP32, dims: [-1], allow_ragged_batch: true },',
    ID % ", reshape { shape: [] }" + "]",
)
serve_scaled("mistyped", instances(), 'input [{ name: "x", data_type: TYPE_FP16, dims: [-1, -1] }]')
serve("centred", CENTRED, instances(), zero=np.array([0]))
serve("centred_in_batches", CENTRED, WAITING, instances(), "max_batch_size: 16", zero=np.array([0]))
serve(
    "above",
    """g (float[n] x, float limit) => (int64[1, k] places, int64 count) {
        more = Greater(x, limit)  places = NonZero(more)  count = Size(places) }""",
    instances(),
)
serve(
    "heavy",
    "g (int64[n] id) => (float[n, 4096] y) { y = Gather(table, id) }",
    instances(4),
    table=np.random.default_rng(0).random((2048, 4096), np.float32),
)
configure(
    "twice",
    'platform: "ensemble" max_batch_size: 8',
    'input [{ name: "x", data_type: TYPE_FP32, dims: [-1] },',
    ID % "" + "]",
    'output [{ name: "y", data_type: TYPE_FP32, dims: [-1] }]',
    f"ensemble_scheduling {{ step [{step('x', 'between')}, {step('between', 'y')}] }}",
)
configure("damaged", 'backend: "quench"', instances())
whole = (folder / "bare/1/model.plan").read_bytes()
(folder / "damaged/1/model.plan").write_bytes(whole[: len(whole) // 3])
