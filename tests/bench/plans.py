"""Quench's side of the benchmark: builds, times and checks plans through the shipped tools."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np
from weights import fill
from workloads import IMAGE_SIDES, TRANSFORMERS, Size, Workload, input_shapes, random_inputs, size_text

Record = dict[str, Any]
RECIPES = Path(__file__).parent / "recipes"
# The most that an output may differ from the reference, as a share of the difference that another input makes.
TOLERANCES = {"quantized": 0.3, "fp16": 0.03}
ROW_ALLOWANCE = 2  # times that, for any one row. A row that is another input's is off by 1.
CALIBRATION_BATCHES = 2
PICTURE_BATCHES = 16  # with fewer, the strongest tints go unseen and their rows are clipped
QUICK_QUANTIZING = ["--max-error", "inf", "--unchecked", "--effort", "quick", "--rounding", "nearest"]  # as fast a plan


class ToolError(Exception):
    """One of Quench's tools failed."""


def common_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    add("--graphs", type=Path, default="build/bench/graphs", help="the folder that export.py wrote")
    add("--work", type=Path, default="build/bench/work", help="the folder for models and plans")
    add("--commit", default="unknown", help="that the tools were built from")
    add("--verbose", action="store_true", help="show what the tools say")
    return parser


def shapes_text(network: str, size: Size) -> str:
    return ",".join(f"{name}:{size_text(shape)}" for name, shape in input_shapes(network, size).items())


def distances(outputs: list[np.ndarray], reference: list[np.ndarray], other: list[np.ndarray]) -> tuple[float, float]:
    """For the worst output, and for the worst row of any. An output that only one side has is an error."""
    wholes, rows = [], []
    for x, y, z in zip(outputs, reference, other, strict=True):
        errors, spreads = (np.linalg.norm((w.reshape(y.shape) - y).reshape(len(y), -1), axis=1) for w in (x, z))
        wholes.append(np.linalg.norm(errors) / np.linalg.norm(spreads))
        rows.append(np.max(errors / spreads))
    return float(np.max(wholes)), float(np.max(rows))


@dataclass
class Bench:
    options: argparse.Namespace
    quantized: dict[str, Record] = field(default_factory=dict)
    plans: dict[object, Record] = field(default_factory=dict)

    def tool(self, name: str, record: Record, *arguments: object) -> Record:
        """Runs one stage on one manifest. A failed one passes through."""
        if "error" in record:
            return record
        command = [str(self.options.tools / name), *map(str, arguments)]
        start = time.monotonic()
        done = subprocess.run(command, input=json.dumps(record), capture_output=True, text=True, check=False)
        seconds = time.monotonic() - start
        if self.options.verbose or done.returncode:
            print(f"{' '.join(command)} ({seconds:.1f} s)\n{done.stderr}", end="", file=sys.stderr, flush=True)
        if done.returncode:
            return record | {"error": f"{name} ended with status {done.returncode}: {done.stderr[-300:]}"}
        return dict(json.loads(done.stdout), seconds=seconds)

    def graph(self, network: str) -> Path:
        return Path(self.options.graphs, f"{network}.onnx")

    def folder(self, network: str) -> Path:
        return Path(self.options.work, network)

    def model(self, network: str) -> Path:
        return self.folder(network) / f"{network}.onnx"

    def samples(self, network: str, size: Size, seed: int, folder: str = "inputs") -> Path:
        path = self.folder(network) / folder / f"{size_text(size)}-{seed}.npz"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            np.savez(path, allow_pickle=False, **random_inputs(network, size, seed))
        return path

    def quantize(self, workload: Workload) -> Record:
        network, out = workload.network, ("--out-dir", self.folder(workload.network))
        size = (
            (1,)
            if network in ("vit-6b", "vectornet", "sam", "whisper", "vae", "sd-unet")
            else (4, 128)[: len(workload.size)]
        )
        count = PICTURE_BATCHES if network in IMAGE_SIDES and size != (1,) else CALIBRATION_BATCHES
        samples = [self.samples(network, size, 100 + seed, "calibration") for seed in range(count)]
        record = self.tool("onnx-split", {"name": network, "model": str(self.model(network))}, *out)
        record = self.tool("onnx-calib", record, "--data", samples[0].parent, *out)
        recipe = RECIPES / f"{network.removesuffix('-pooled')}.json"
        choices = ["--int8", *["--fp8"] * (network in TRANSFORMERS), *QUICK_QUANTIZING]
        choices += ["--recipe", str(recipe)] * recipe.exists()
        return self.tool("onnx-qdq", record, *(self.options.qdq.split() or choices), *out)

    def plan(self, workload: Workload, precision: str) -> Record:
        network, sizes = workload.network, workload.plan_sizes
        if self.options.free_sizes:
            sizes = ((1,) * len(workload.size), *sizes[1:])
        if (network, sizes, precision) not in self.plans:
            arguments = [
                f"--{e}-shapes={shapes_text(network, s)}" for e, s in zip(("min", "opt", "max"), sizes, strict=True)
            ]
            arguments += ["-o", str(self.folder(network) / f"{precision}-{size_text(sizes[1])}.plan")]
            record = (
                self.quantized[network]
                if precision == "quantized"
                else {"name": network, "model": str(self.model(network))}
            )
            arguments += ["--fp16"] * (precision == "fp16") + self.options.build.split()
            self.plans[network, sizes, precision] = self.tool("plan-build", record, *arguments)
        return self.plans[network, sizes, precision]

    def prepare(self, workloads: list[Workload], builders: Semaphore) -> None:
        """Takes one network from its graph to all its plans."""
        network = workloads[0].network
        fill(self.graph(network), self.folder(network))
        for precision in sorted(self.options.precisions):
            if precision == "quantized":
                self.quantized[network] = self.quantize(workloads[0])
            for workload in workloads:
                with builders:
                    self.plan(workload, precision)

    def outputs(self, workload: Workload, precision: str, seed: int) -> list[np.ndarray]:
        path = self.folder(workload.network) / f"outputs-{size_text(workload.size)}.npz"
        samples = self.samples(workload.network, workload.size, seed)
        record = self.tool("plan-run", self.plan(workload, precision), "--data", samples, "-o", path)
        if "error" in record:
            raise ToolError(record["error"])
        with np.load(path) as arrays:
            return list(arrays.values())

    def time(self, workload: Workload, precision: str) -> Record:
        arguments = ["--data", self.samples(workload.network, workload.size, 1), "--duration", self.options.duration]
        arguments += ["--repeats", 1]  # one replay between two events, as for the peer
        record = self.tool(
            "plan-bench", self.plan(workload, precision), *arguments, *["--profile"] * self.options.profile
        )
        if "error" in record:
            return {"error": record["error"]}
        share = record.get("quant", {}).get("share", {})  # counts attention too; a layer that fell back fails the build
        row = {"ms": record["bench"]["median_ms"], "build_seconds": round(self.plan(workload, precision)["seconds"], 2)}
        return row | {"share_8_bit": share.get("int8", 0) + share.get("fp8", 0), "bench": record["bench"]}

    def check(self, workload: Workload, row: Record, references: list[list[np.ndarray]] | None) -> None:
        """Without the peer, the FP16 plan is the reference for the quantized one."""
        precisions = [p for p in self.options.precisions if "error" not in row[p]]
        try:
            if references is None and len(precisions) == len(TOLERANCES):
                references, precisions = [self.outputs(workload, "fp16", seed) for seed in (1, 2)], ["quantized"]
            for precision in precisions if references else []:
                error, worst_row = distances(self.outputs(workload, precision, 1), *(references or []))
                is_right = error <= TOLERANCES[precision] and worst_row <= ROW_ALLOWANCE * TOLERANCES[precision]
                row[precision] |= {"output_error": error, "worst_row_error": worst_row, "right": is_right}
        except ToolError as failure:
            row["error"] = str(failure)
