"""Times Quench's plans beside compiled PyTorch FP16 on one GPU, checks their outputs, and writes JSON Lines."""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from weights import fill
from workloads import TRANSFORMERS, Size, Workload, input_shapes, random_inputs, select, size_text

Record = dict[str, Any]
RECIPES = Path(__file__).parent / "recipes"
# The most that an output may differ from the reference, as a share of the difference that another input makes.
TOLERANCES = {"quantized": 0.3, "fp16": 0.03}
CALIBRATION_BATCHES = 2


class ToolError(Exception):
    """One of Quench's tools failed."""


def shapes_text(network: str, size: Size) -> str:
    return ",".join(f"{name}:{size_text(shape)}" for name, shape in input_shapes(network, size).items())


def distance(outputs: list[np.ndarray], reference: list[np.ndarray], other: list[np.ndarray]) -> float:
    """For the worst output. An output that the exported module lacks, or the reverse, is an error."""
    triples = zip(outputs, reference, other, strict=True)
    return float(np.max([np.linalg.norm(x.reshape(y.shape) - y) / np.linalg.norm(y - z) for x, y, z in triples]))


@dataclass
class Bench:
    options: argparse.Namespace
    models: dict[str, Path] = field(default_factory=dict)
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

    def samples(self, network: str, size: Size, seed: int, folder: str = "inputs") -> Path:
        path = self.folder(network) / folder / f"{size_text(size)}-{seed}.npz"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            np.savez(path, allow_pickle=False, **random_inputs(network, size, seed))
        return path

    def quantize(self, workload: Workload) -> Record:
        network, out = workload.network, ("--out-dir", self.folder(workload.network))
        size = (1,) if network in ("vit-6b", "vectornet") else (4, 128)[: len(workload.size)]
        samples = [self.samples(network, size, 100 + seed, "calibration") for seed in range(CALIBRATION_BATCHES)]
        record = self.tool("onnx-split", {"name": network, "model": str(self.models[network])}, *out)
        record = self.tool("onnx-calib", record, "--data", samples[0].parent, *out)
        recipe = RECIPES / f"{network.removesuffix('-pooled')}.json"
        choices = ["--int8", *["--fp8"] * (network in TRANSFORMERS), "--max-error", "inf", "--unchecked"]
        choices += ["--effort", "quick", "--rounding", "nearest"]  # quicker, and the plan is as fast
        choices += ["--recipe", str(recipe)] * recipe.exists()
        return self.tool("onnx-qdq", record, *(self.options.qdq.split() or choices), *out)

    def plan(self, workload: Workload, precision: str) -> Record:
        network, sizes = workload.network, workload.plan_sizes
        if (network, sizes, precision) not in self.plans:
            arguments = [
                f"--{e}-shapes={shapes_text(network, s)}" for e, s in zip(("min", "opt", "max"), sizes, strict=True)
            ]
            arguments += ["-o", str(self.folder(network) / f"{precision}-{size_text(sizes[1])}.plan")]
            record = (
                self.quantized[network]
                if precision == "quantized"
                else {"name": network, "model": str(self.models[network])}
            )
            arguments += ["--fp16"] * (precision == "fp16") + self.options.build.split()
            self.plans[network, sizes, precision] = self.tool("plan-build", record, *arguments)
        return self.plans[network, sizes, precision]

    def build_all(self, workloads: list[Workload]) -> None:
        distinct = {(workload.network, workload.plan_sizes): workload for workload in workloads}.values()
        with ThreadPoolExecutor(self.options.jobs) as threads:
            list(threads.map(lambda job: self.plan(*job), itertools.product(distinct, self.options.precisions)))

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
                error = distance(self.outputs(workload, precision, 1), *(references or []))
                row[precision] |= {"output_error": error, "right": error <= TOLERANCES[precision]}
        except ToolError as failure:
            row["error"] = str(failure)


def serve_peer(*arguments: Any) -> None:  # noqa: ANN401 - passed on
    import peer  # noqa: PLC0415 - only the peer's processes load PyTorch

    peer.serve(*arguments)


def start_peers(bench: Bench, workloads: list[Workload]) -> dict[Workload, Connection]:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision", "torch._inductor.compile_fx", "transformers.modeling_utils"])
    ends = {}
    for workload in workloads:
        ends[workload], theirs = context.Pipe()
        arguments = (workload, bench.graph(workload.network), bench.models[workload.network], theirs)
        context.Process(target=serve_peer, args=arguments, daemon=True).start()
    return ends


def hear(peer: Connection) -> Any:  # noqa: ANN401 - whatever was sent
    try:
        return peer.recv()
    except EOFError:
        return "failed"


def measure(bench: Bench, workload: Workload, peer: Connection | None) -> tuple[Record, Any]:
    row: Record = {"workload": workload.name, "commit": bench.options.commit, "must": workload.must}
    references = None
    if peer:
        peer.send(None)
        row["peer_ms"], references = peer.recv()
    row |= {precision: bench.time(workload, precision) for precision in bench.options.precisions}
    for precision in bench.options.precisions:
        if peer and "ms" in row[precision]:
            row[precision]["speedup"] = row["peer_ms"] / row[precision]["ms"]
    return row, references


def summarize(workload: Workload, row: Record) -> str:
    text = f"{workload.name:24} peer {row.get('peer_ms', np.nan):8.3f} ms  must {workload.must:.1f}x"
    for precision in filter(row.__contains__, TOLERANCES):
        keys = ("ms", "speedup", "output_error", "share_8_bit", "build_seconds")
        figures = [row[precision].get(key, np.nan) for key in keys]
        text += "  | {} {:8.3f} ms {:5.2f}x, error {:.3f}, {:4.0%} in 8 bits, built in {:4.1f} s".format(
            precision, *figures
        )
    return text + "  FAILED" * failed(row)


def failed(row: Record) -> bool:
    return any("error" in part or not part.get("right", True) for part in (row, *(row.get(p, {}) for p in TOLERANCES)))


def run(bench: Bench, workloads: list[Workload]) -> list[Record]:
    options, networks = bench.options, {workload.network: workload for workload in workloads}
    bench.models = {name: fill(bench.graph(name), bench.folder(name)) for name in networks}
    peers = start_peers(bench, workloads) if options.peer else {}
    with ThreadPoolExecutor() as threads:
        if "quantized" in options.precisions:
            bench.quantized = dict(zip(networks, threads.map(bench.quantize, networks.values()), strict=True))
        bench.build_all(workloads)
        ready = {workload: peer for workload, peer in peers.items() if hear(peer) is None}
        measured = [measure(bench, workload, ready.get(workload)) for workload in workloads]
        list(threads.map(lambda workload, result: bench.check(workload, *result), workloads, measured))
    for workload, (row, _) in zip(workloads, measured, strict=True):
        if options.peer and workload not in ready:
            row["error"] = "the peer failed"
    return [row for row, _ in measured]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="+", help="all, headline, a network such as xlmr, or a workload such as xlmr:16x128")
    add("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    add("--graphs", type=Path, default="build/bench/graphs", help="the folder that export.py wrote")
    add("--work", type=Path, default="build/bench/work", help="the folder for models and plans")
    add("--commit", default="unknown", help="that the tools were built from")
    add("--peer", action=argparse.BooleanOptionalAction, default=True, help="time PyTorch and check against it")
    add("--precisions", type=lambda text: text.split(","), default="quantized,fp16", help="the plans to time")
    add("--jobs", type=int, default=1, help="plans to build at once; more is quicker, but adds to their build times")
    add("--profile", action="store_true", help="add each kernel's time")
    add("--duration", default="0.7", help="seconds to time each plan for")
    add("--qdq", default="", help="options for onnx-qdq, in place of the benchmark's")
    add("--build", default="", help="more options for plan-build")
    add("--verbose", action="store_true", help="show what the tools say")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # many tools share the cores
    workloads = select(options.workloads)
    rows = run(Bench(options), workloads)
    for workload, row in zip(workloads, rows, strict=True):
        print(json.dumps(row))
        print(summarize(workload, row), file=sys.stderr)
    speedups = [row.get("quantized", {}).get("speedup") for w, row in zip(workloads, rows, strict=True) if w.headline]
    if speedups and all(speedups):
        print(
            f"geometric mean of {len(speedups)} headline rows: {statistics.geometric_mean(speedups):.2f}x",
            file=sys.stderr,
        )
    return any(map(failed, rows))


if __name__ == "__main__":
    sys.exit(main())
