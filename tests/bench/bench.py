"""Times Quench's plans beside compiled PyTorch FP16 on one GPU, checks their outputs, and writes JSON Lines."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore
from typing import Any

import numpy as np
from plans import TOLERANCES, Bench, Record, common_options
from workloads import Workload, select

CHECKS_AT_ONCE = 6  # what the GPU has room for


def serve_peer(*arguments: Any) -> None:
    import peer  # only the peer's processes load PyTorch

    peer.serve(*arguments)


class Peer:
    """A process of peer.py, which starts to compile at once."""

    def __init__(self, bench: Bench, workload: Workload) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        arguments = (workload, bench.graph(workload.network), bench.model(workload.network), theirs)
        context.Process(target=serve_peer, args=arguments, daemon=True).start()

    def step(self) -> Any:
        """Has it take its next step, and gives the result; None once it has failed."""
        try:
            self.pipe.send(None)
            return self.pipe.recv()
        except (EOFError, OSError):
            return None


def measure(bench: Bench, workload: Workload, peer: Peer | None) -> Record:
    row: Record = {"workload": workload.name, "commit": bench.options.commit, "must": workload.must}
    if peer and (milliseconds := peer.step()):
        row["peer_ms"] = milliseconds
    for precision in bench.options.precisions:
        row[precision] = bench.time(workload, precision)
        if "peer_ms" in row and "ms" in row[precision]:
            row[precision]["speedup"] = row["peer_ms"] / row[precision]["ms"]
    print(f"timed {summarize(workload, row)}", file=sys.stderr, flush=True)
    return row


def check(bench: Bench, workload: Workload, peer: Peer | None, row: Record) -> Record:
    references = peer.step() if peer else None
    if peer and references is None:
        row["error"] = "the peer failed"
    bench.check(workload, row, references)
    return row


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
    peers = [Peer(bench, workload) if bench.options.peer else None for workload in workloads]
    networks = {w.network: [other for other in workloads if other.network == w.network] for w in workloads}
    builders = Semaphore(bench.options.jobs)
    with ThreadPoolExecutor(len(networks)) as threads:
        list(threads.map(lambda own: bench.prepare(own, builders), networks.values()))
    for peer in filter(None, peers):
        peer.step()
    rows = [measure(bench, workload, peer) for workload, peer in zip(workloads, peers, strict=True)]
    with ThreadPoolExecutor(CHECKS_AT_ONCE) as threads:
        return list(threads.map(lambda *each: check(bench, *each), workloads, peers, rows))


def parse_options() -> argparse.Namespace:
    parser = common_options(__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", help="all, headline, modern, a network such as xlmr, or a workload such as xlmr:16x128")
    add("--peer", action=argparse.BooleanOptionalAction, default=True, help="time PyTorch and check against it")
    add("--precisions", type=lambda text: text.split(","), default="quantized,fp16", help="the plans to time")
    add("--free-sizes", action="store_true", help="build each plan for every size up to its workload's")
    add("--jobs", type=int, default=3, help="plans to build at once; more is quicker, and 1 gives true build times")
    add("--profile", action="store_true", help="add each kernel's time")
    add("--duration", default="0.7", help="seconds to time each plan for")
    add("--qdq", default="", help="options for onnx-qdq, in place of the benchmark's")
    add("--build", default="", help="more options for plan-build")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # many tools share the cores
    workloads = select(options.workloads)
    rows = run(Bench(options), workloads)
    for workload, row in zip(workloads, rows, strict=True):
        print(json.dumps(row))
        print(summarize(workload, row), file=sys.stderr)
    for table in ("headline", "modern"):
        own = [row for workload, row in zip(workloads, rows, strict=True) if workload.table == table]
        speedups = [row.get("quantized", {}).get("speedup") for row in own]
        if speedups and all(speedups):
            mean = statistics.geometric_mean(speedups)
            print(f"geometric mean of {len(speedups)} {table} rows: {mean:.2f}x", file=sys.stderr)
    return any(map(failed, rows))


if __name__ == "__main__":
    sys.exit(main())
