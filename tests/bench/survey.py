"""Times on a GPU what the headline benchmark leaves out, and writes JSON Lines.

The modules of survey_cases.py run beside PyTorch, as one CUDA graph and with TF32 off. The models that
MODELS/inputs.tsv lists run beside ONNX Runtime on the CPU. Each plan's outputs are checked against its peer's.
Quench's tools and its Python module must be on their paths.
"""

import argparse
import json
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import quench
import torch
from onnxruntime import quantization
from peer import channels_last, replay_milliseconds
from survey_cases import CASES, Case, resnet
from workloads import size_text

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]
Peer = tuple[Arrays, list[np.ndarray], Callable[[], float]]  # the inputs, its outputs, and what times it
SECONDS = 0.05  # that each side is timed for
NEGLIGIBLE = 1e-5  # beside the error of an output that is nearly all zeros
TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "fp8": 0.1, "foreign": 0.1, "its own": 0.05}
UNCALIBRATED = ("--max-error", "inf", "--unchecked", "--include", ".*", "--device", "cpu", "--random", "1")


def tool(name: str | Path, *arguments: object, text: str = "") -> list[Record]:
    done = subprocess.run([name, *map(str, arguments)], input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return list(map(json.loads, done.stdout.splitlines()))


def export(module: torch.nn.Module, x: torch.Tensor, model: Path, *, any_rows: bool) -> None:
    axes = {"x": {0: "rows"}} if any_rows else {}
    torch.onnx.export(module, (x,), model, input_names=["x"], dynamic_axes=axes, opset_version=18, dynamo=False)


def build(model: Path, inputs: Arrays, plan: Path, options: list[str]) -> Record:
    shapes = ",".join(f"{name}:{size_text(x.shape)}" for name, x in inputs.items() if x.ndim)
    return tool("plan-build", model, "--shapes", shapes, "--no-tune", "-o", plan, *options)[0]


class ModuleRow:
    """A case, with PyTorch for its peer."""

    def __init__(self, case: Case) -> None:
        self.case, self.precision = case, case.precision
        self.name = f"{case.name}:{size_text(case.shape)}:{case.precision}"

    def build(self, plan: Path) -> Record:
        module, x = self.case.module_and_input()
        model, few = plan.with_suffix(".onnx"), x[:2].numpy()
        quantized = self.precision in ("fp8", "foreign")
        export(module, x[:2] if quantized else x, model, any_rows=quantized)
        if self.precision == "foreign":
            samples = iter([{"x": few}, None])
            reader = SimpleNamespace(get_next=lambda: next(samples))
            quantization.quantize_static(model, model, reader, per_channel=True)
        if self.precision == "fp8":
            source, model = model, plan.with_suffix(".fp8.onnx")
            shapes = f"x:{size_text((64, *x.shape[1:]))}"
            tool("onnx-qdq", source, "--fp8", *UNCALIBRATED, "--shapes", shapes, "--out-dir", plan.parent, "-o", model)
        return build(model, {"x": x.numpy()}, plan, ["--fp16"] * (self.precision == "fp16"))

    def ready_peer(self) -> Peer:
        module, x = self.case.module_and_input()
        outputs = [module.cuda()(on_gpu := x.cuda()).cpu().numpy()]
        if self.precision != "fp32":
            module, on_gpu = module.half().to(memory_format=torch.channels_last), channels_last(on_gpu.half())
        replay_milliseconds(module, [on_gpu], 0)  # cuDNN picks its algorithms
        return {"x": x.numpy()}, outputs, partial(replay_milliseconds, module, [on_gpu], SECONDS)


class FileRow:
    """A line of inputs.tsv, with ONNX Runtime for its peer."""

    precision = "its own"

    def __init__(self, folder: Path, line: str) -> None:
        self.name, ports = line.split("\t")
        self.model, self.inputs, random = folder / f"{self.name}.onnx", {}, np.random.default_rng(0)
        for name, dtype, shape, values in (port.rsplit(":", 3) for port in ports.split(",")):
            limits = [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", values)] or [0]
            sizes = tuple(map(int, re.findall(r"\d+", shape)))
            self.inputs[name] = np.asarray(random.uniform(limits[0], limits[-1], sizes), dtype)

    def build(self, plan: Path) -> Record:
        return build(self.model, self.inputs, plan, [])

    def ready_peer(self) -> Peer:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = min(8, os.cpu_count() or 1)
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # between runs
        run = partial(onnxruntime.InferenceSession(self.model, settings).run, None, self.inputs)
        return self.inputs, run(), lambda: 1e3 * float(np.median(timeit.repeat(run, number=1, repeat=15)))


Row = ModuleRow | FileRow


def chosen_rows(options: argparse.Namespace) -> list[Row]:
    table = options.models / "inputs.tsv"
    lines = table.read_text().splitlines()[1:] if table.exists() else []
    rows: list[Row] = [*map(ModuleRow, CASES), *(FileRow(options.models, line) for line in lines)]
    return [row for row in rows if re.search(options.rows, row.name)]


def start_worker() -> None:
    os.nice(10)
    torch.set_num_threads(1)


def build_row(options: argparse.Namespace, work: Path, number: int) -> Record:
    """Rows do not pickle, so a worker finds its own."""
    return chosen_rows(options)[number].build(work / f"{number}.plan")


def output_error(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """Integer outputs are a detector's picks, whose rows a small error reorders, so its outputs are sorted."""
    flatten = partial(np.sort, axis=None) if any(y.dtype.kind == "i" for y in theirs) else np.ravel
    pairs = [[flatten(x.astype(np.float32)) for x in pair] for pair in zip(ours, theirs, strict=True)]
    return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(abs(y) + NEGLIGIBLE) for x, y in pairs]))


def measure(row: Row, record: Record, peer: Peer) -> Record:
    inputs, expected, time_peer = peer
    error = output_error(list(quench.Plan(record["plan"]).run(inputs).values()), expected)
    peer_ms, ms, layers = time_peer(), record["bench"]["median_ms"], record["bench"].get("layers")
    result = {"row": row.name, "ms": ms, "peer_ms": peer_ms, "speedup": peer_ms / ms, "output_error": error}
    result |= {"right": error <= TOLERANCES[row.precision], "build_seconds": record["build"]["seconds"]}
    summary = "{row:38} {ms:9.4f} ms, peer {peer_ms:9.4f} ms {speedup:7.2f}x, error {output_error:.1e}"
    print(summary.format(**result) + "  WRONG" * (not result["right"]), file=sys.stderr, flush=True)
    return result | ({"layers": layers} if layers else {})


def build_for_any_batch(plan: Path) -> None:
    model = plan.with_suffix(".onnx")
    export(resnet(), torch.zeros(2, 3, 224, 224), model, any_rows=True)
    tool("plan-build", model, "--fp16", "--no-tune", "--opt-shapes=x:8x3x224x224", "-o", plan)


def time_first_runs(plan: Path, unit: Path) -> list[Record]:
    """Each in a new process."""
    script = Path(__file__).with_name("first_runs.py")
    results = [*tool(unit, "first-runs", plan), *tool(sys.executable, script, plan)]
    print(*results, sep="\n", file=sys.stderr)
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="?", default="", help="a pattern for the names of the rows to time")
    add("--models", type=Path, default="../shared/models", help="a folder of ONNX files with an inputs.tsv")
    add("--unit", type=Path, help="the built tests/unit/runtime.c: also time loading a plan and its first runs")
    add("--profile", action="store_true", help="add each kernel's time")
    return parser.parse_args()


def main(options: argparse.Namespace, work: Path) -> bool:
    """The peers get ready while the plans are built. Nothing is timed until both are done."""
    rows, any_batch = chosen_rows(options), work / "any-batch.plan"
    with multiprocessing.get_context("fork").Pool(initializer=start_worker) as workers:
        spare = workers.map_async(build_for_any_batch, [any_batch] * bool(options.unit))
        plans = workers.starmap_async(build_row, [(options, work, number) for number in range(len(rows))], 1)
        torch.backends.cudnn.allow_tf32 = False
        torch.set_num_threads(1)
        peers = [row.ready_peer() for row in rows]
        manifests = "".join(json.dumps(record) + "\n" for record in plans.get())
        spare.get()
    timing = ["--warm-up", 20, "--duration", SECONDS, "--iterations", 3, "--repeats", 1, "--no-transfers"]
    records = tool("plan-bench", *timing, *["--profile"] * options.profile, text=manifests)
    results = list(map(measure, rows, records, peers))
    first_runs = time_first_runs(any_batch, options.unit) if options.unit else []
    print(*map(json.dumps, results + first_runs), sep="\n")
    return all(result["right"] for result in results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(parse_options(), Path(folder)))
