"""Times each workload's quantized plan with dense weights and with 2:4 ones. It takes the options of bench.py."""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np
from bench import parse_options
from plans import Bench
from weights import fill, read_table
from workloads import Workload, select


def prune(graph: Path, model: Path) -> None:
    """Zeroes the smaller two of every four input channels, in each matrix and filter."""
    for weight in read_table(graph):
        axis = 0 if weight.transposed else 1
        if len(weight.shape) not in (2, 4) or weight.shape[axis] % 4:
            continue
        shape = (math.prod(weight.shape[: axis + 1]) // 4, 4, math.prod(weight.shape[axis + 1 :]))
        groups = np.memmap(model.with_suffix(".weights"), np.float32, "r+", weight.offset, shape)
        np.put_along_axis(groups, np.abs(groups).argsort(axis=1)[:, :2], 0, axis=1)
        groups.flush()


def prepare(options: argparse.Namespace, workload: Workload, kind: str) -> Bench:
    bench = Bench(argparse.Namespace(**vars(options) | {"work": options.work / kind}))
    graph = bench.graph(workload.network)
    model = fill(graph, bench.folder(workload.network))
    if kind == "sparse":
        prune(graph, model)
    bench.quantized[workload.network] = bench.quantize(workload)
    return bench


def main() -> int:
    options = parse_options()
    for workload in select(options.workloads):
        rows = {kind: prepare(options, workload, kind).time(workload, "quantized") for kind in ("dense", "sparse")}
        if any("error" in row for row in rows.values()):
            return 1
        print(json.dumps({"workload": workload.name, **rows, "speedup": rows["dense"]["ms"] / rows["sparse"]["ms"]}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
