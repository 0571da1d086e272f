"""Takes one network of the sweep through the shipped tools."""

import argparse
import fcntl
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import graphs
import numpy as np
from catalogue import KNOWN_ROWS, KNOWN_SEED, Network

Record = dict[str, Any]
# The most that a row's output may be off, as a share of the difference between two rows.
TOLERANCES = {"int8": 0.5, "fp16": 0.05}
QUANTIZING = ("--int8", "--max-error", "inf", "--unchecked", "--effort", "quick", "--rounding", "nearest")


class ToolError(Exception):
    """One of Quench's tools failed."""


@contextmanager
def turn_on_the_gpu() -> Iterator[None]:
    """Builds take the same lock to time their kernels."""
    folder = os.open(os.environ["QUENCH_CACHE"], os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def suspects(kernels: list[Record]) -> Record:
    """What a plan shows without being run."""

    def listed(key: str) -> list[str]:
        chosen = [kernel for kernel in kernels if kernel.get(key)]
        return [f"{k['precision']} {k['kind']} {k['shape']} [{k['tactic']}] {k['name']}".strip() for k in chosen]

    return {"ordinary_cores": listed("ordinary_cores"), "spills": listed("stack_bytes"), "copies": listed("only_moves")}


@dataclass
class Steps:
    network: Network
    options: argparse.Namespace

    @property
    def folder(self) -> Path:
        return Path(self.options.work, self.network.name)

    def tool(self, name: str, record: Record, *arguments: object) -> Record:
        command = [str(self.options.tools / name), *map(str, arguments)]
        done = subprocess.run(command, input=json.dumps(record), capture_output=True, text=True, check=False)
        if done.returncode:
            raise ToolError(f"{name} ended with status {done.returncode}: {done.stderr[-400:]}")
        return dict(json.loads(done.stdout))

    def model(self) -> Record:
        model, kept = self.folder / "model.onnx", graphs.KEPT / f"{self.network.name}.onnx.gz"
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.options.kept_graphs:
            model = self.folder / "refilled.onnx"
            graphs.refill(kept, model)
        elif not (self.folder / "known.npz").exists():
            import builders  # the kept graphs need no PyTorch

            builders.export(self.network, self.folder)
        return {"name": self.network.name, "model": str(model)}

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> Path:
        np.savez(self.folder / name, allow_pickle=False, **arrays)
        return self.folder / name

    def plan(self, precision: str) -> Record:
        record, out = self.model(), ("--out-dir", self.folder)
        if precision == "int8":
            # On the rows that are checked: ranges from others could clip them, and so hide a kernel's fault.
            samples = self.save("calibration.npz", self.network.random_inputs(KNOWN_ROWS, KNOWN_SEED))
            record = self.tool("onnx-calib", record, "--data", samples, "--device", "cpu", *out)
            record = self.tool("onnx-qdq", record, *QUANTIZING, "--device", "cpu", *out)
        arguments = ["--shapes", self.network.shapes(self.network.batch), "-o", self.folder / f"{precision}.plan"]
        arguments += ["--fp16"] * (precision == "fp16") + ["--target", "sm_90"] * self.options.static
        return self.tool(
            "plan-build", record, *arguments, *["--no-tune"] * (self.options.static or not self.options.tune)
        )

    def time_and_check(self, plan: Record) -> Record:
        """The first and last rows of the timed batch are those whose float outputs are known."""
        inputs, ends = self.network.random_inputs(self.network.batch, 3), [0, -1]
        with np.load(self.folder / "known.npz") as known:
            for name, rows in inputs.items():
                rows[ends] = known[name]
            wanted = known["output"]
        data, results = self.save("timed.npz", inputs), self.folder / "outputs.npz"
        self.tool("plan-run", plan, "--data", data, "-o", results)
        with np.load(results) as outputs:
            got = outputs["output"][ends]
        results.unlink()
        error = max(np.linalg.norm(row) for row in got - wanted) / np.linalg.norm(wanted[0] - wanted[1])
        timing = ("--duration", self.options.duration, "--warm-up", 50, "--repeats", 1, "--noDataTransfers")
        with turn_on_the_gpu():
            bench = self.tool("plan-bench", plan, "--data", data, "--profile", *timing)["bench"]
        figures = {"ms": bench["median_ms"], "over_limits": bench["median_ms"] / bench["limit_ms"]}
        return figures | {"error": float(error), "corners": bench["corners"], "layers": bench["layers"]}

    def row(self, precision: str) -> Record:
        row: Record = {"network": self.network.name, "batch": self.network.batch, "precision": precision}
        try:
            plan = self.plan(precision)
            kernels = self.tool("plan-info", plan, "--json")["info"]["programs"][0]["kernels"]
            row |= {"launches": len(kernels), "share": plan["build"]["share"]} | suspects(kernels)
            if not self.options.static:
                row |= self.time_and_check(plan)
                if not row["error"] <= TOLERANCES[precision]:
                    row["failure"] = "its outputs are wrong"
        except ToolError as failure:
            row["failure"] = str(failure)
        return row
