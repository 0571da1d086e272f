"""Times a product of a few rows with INT4 weights and with FP16 ones, in a stack of layers too large to stay in L2."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

ROWS = (1, 8, 16)
QUANTIZE = ("--int4", "--include", ".*", "--rounding", "nearest", "--max-error", "inf", "--unchecked", "--random", "1")


def write_stack(path: Path, layers: int, width: int, *, sparse: bool = False) -> None:
    """Sparse weights have two zeros in every four input channels."""
    random, kept = np.random.default_rng(0), np.arange(width)[:, None] % 4 < (2 if sparse else 4)
    values = (random.standard_normal((width, width), np.float32) / np.float32(kept.sum() ** 0.5) for _ in range(layers))
    weights = [numpy_helper.from_array(value * kept, f"w{i}") for i, value in enumerate(values)]
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"], f"layer{i}") for i in range(layers)]
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "stack", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def run_tool(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def milliseconds(tools: Path, model: Path, shapes: str) -> float:
    plan = model.with_suffix(".plan")
    run_tool(tools / "plan-build", model, "--fp16", "--shapes", shapes, "-o", plan)
    record = run_tool(tools / "plan-bench", plan, "--repeats", 1, "--duration", 0.2, "--no-transfers")
    return float(json.loads(record)["bench"]["median_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    parser.add_argument("--layers", type=int, default=12, help="in the stack")
    parser.add_argument("--width", type=int, default=4096, help="of each square weight")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        models = {"fp16": Path(work, "float.onnx"), "int4": Path(work, "int4.onnx")}
        write_stack(models["fp16"], options.layers, options.width)
        run_tool(
            options.tools / "onnx-qdq",
            models["fp16"],
            *QUANTIZE,
            "--shapes",
            f"x0:4x{options.width}",
            "--out-dir",
            work,
            "-o",
            models["int4"],
        )
        for rows in ROWS:
            times = {
                f"{name}_us": 1000 * milliseconds(options.tools, model, f"x0:{rows}x{options.width}") / options.layers
                for name, model in models.items()
            }
            print(json.dumps({"rows": rows, **times, "speedup": times["fp16_us"] / times["int4_us"]}), flush=True)


if __name__ == "__main__":
    main()
