"""Looks for slow corners in networks of many builds. Writes a line of JSON for each plan, and says what it found."""

import argparse
import json
import os
import random
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from catalogue import Network, select
from peers import time_peers
from steps import Record, Steps


def rows_for(network: Network, options: argparse.Namespace) -> list[Record]:
    return [Steps(network, options).row(precision) for precision in options.precisions]


def summarize(row: Record) -> str:
    text = f"{row['network']:32} {row['precision']}"
    if "launches" in row:
        text += f" {row['launches']:4} launches, {len(row['copies']):3} only copy"
    if "ms" in row:
        text += f" {row['ms']:8.3f} ms, {row['over_limits']:4.1f} times its limits, error {row['error']:.3f}"
    if "speedup" in row:
        text += f", {row['speedup']:.2f}x the peer"
    lines = [text, *(f"    on the ordinary cores: {kernel}" for kernel in row.get("ordinary_cores", []))]
    lines += [f"    spills registers: {kernel}" for kernel in row.get("spills", [])]
    for corner in row.get("corners", []):
        kernel = "{count} x {precision} {kind} {shape} [{tactic}] {name}".format(**corner)
        lines.append(f"    {corner['time_share']:3.0%} at {corner['limit_share']:3.0%}, {corner['cause']}: {kernel}")
    if "failure" in row:
        lines.append(f"    FAILED: {row['failure']}")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("networks", nargs="+", help="all, a task such as detector, or a network")
    add("--static", action="store_true", help="only the half that needs no GPU: build for sm_90 and read the plans")
    add("--kept-graphs", action="store_true", help="take the graphs of testdata/zoo, which need no PyTorch")
    add("--draw", type=int, help="take so many of the networks at random")
    add("--seed", type=int, default=0, help="for --draw")
    add("--peer", action="store_true", help="time compiled PyTorch FP16 too")
    add("--precisions", type=lambda text: text.split(","), default="int8", help="int8, fp16 or both")
    add("--tune", action=argparse.BooleanOptionalAction, default=True, help="time candidates while building")
    add("--duration", default="0.2", help="seconds to time each plan for")
    add("--jobs", type=int, default=os.cpu_count(), help="networks to work on at once")
    add("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    add("--work", type=Path, default="build/zoo", help="the folder for models and plans")
    options = parser.parse_args()
    if options.kept_graphs and not options.static:
        parser.error("the kept graphs have no known outputs, so --kept-graphs goes with --static")
    return options


def main() -> int:
    options = parse_options()
    networks = select(options.networks)
    if options.draw:
        networks = random.Random(options.seed).sample(networks, options.draw)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # many tools share the cores
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    Path(os.environ.setdefault("QUENCH_CACHE", str(options.work / "cache"))).mkdir(parents=True, exist_ok=True)
    peers, rows = time_peers(networks, options.jobs) if options.peer else {}, []
    with ProcessPoolExecutor(options.jobs) as pool:
        for done in as_completed([pool.submit(rows_for, network, options) for network in networks]):
            for row in done.result():
                if "ms" in row and (peer := peers.get(row["network"])):
                    row |= {"peer_ms": peer, "speedup": peer / row["ms"]}
                print(json.dumps(row), flush=True)
                print(summarize(row), file=sys.stderr, flush=True)
                rows.append(row)
    speedups = [row["speedup"] for row in rows if "speedup" in row and row["precision"] == "int8"]
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"over the peer: at least {min(speedups):.2f}x, geometric mean {mean:.2f}x", file=sys.stderr)
    return any("failure" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
