"""Times each feature through each interface, on a small input and a large one, and writes CSV.

A time is a run's median in microseconds, or the whole process for plan-run. A cell is empty where that interface cannot
run the feature here. The last column is the largest difference between two interfaces' outputs, over their norm.
Quench's tools and the built tests/unit/caller.c must be on PATH, and python/ and tests/ on PYTHONPATH.
"""

import argparse
import contextlib
import csv
import importlib.util
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from callers import CALLERS, Built
from features import FEATURES, Arrays

Record = dict[str, Any]
FAILED = "failed"
TOLERANCE = 0.01  # the provider builds a plan of its own, which may round otherwise
COLUMNS = ["feature", "size", "device", *(f"{name}_us" for name in CALLERS), "difference"]


def difference(one: Arrays, other: Arrays) -> float:
    if {name: y.shape for name, y in one.items()} != {name: y.shape for name, y in other.items()}:
        return np.inf
    return float(np.max([np.linalg.norm(np.float64(y) - other[name]) / np.linalg.norm(y) for name, y in one.items()]))


@contextlib.contextmanager
def noting_failure(record: Record, name: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        traceback.print_exc()
        record[f"{name}_us"] = FAILED


def work(feature: str, size: tuple[int, ...], seconds: float, folder: Path, parent: Connection) -> None:
    """Gets every interface ready, and times them when it is told to."""
    os.setpgid(0, 0)
    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    built, timers, outputs = Built(FEATURES[feature][0](*size), seconds), {}, []
    record: Record = {"device": built.plan.device}
    for name, get_ready in CALLERS.items():
        with noting_failure(record, name):
            timers[name] = get_ready(built)
    parent.send(record)
    parent.recv()
    for name, timer in timers.items():
        with noting_failure(record, name):
            if timer:
                taken, given = timer()
                record[f"{name}_us"] = round(taken * 1e6, 1)
                outputs += [given] if given else []
    largest = np.max([difference(outputs[0], other) for other in outputs])
    parent.send(record | {"difference": float(f"{largest:.2g}")})
    signal.pause()  # leaving a GPU would disturb the next row


class Row:
    """A feature at one size, in a process group of its own, so that no failure reaches another row."""

    def __init__(self, feature: str, size: tuple[int, ...], seconds: float, root: str) -> None:
        self.record: Record = {"feature": feature, "size": "x".join(map(str, size))}
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = feature, size, seconds, self.folder, theirs
        self.process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        self.process.start()
        theirs.close()

    def hear(self, deadline: float) -> None:
        try:
            if not self.pipe.poll(max(deadline - time.monotonic(), 0)):
                raise TimeoutError
            self.record |= self.pipe.recv()
        except (EOFError, OSError) as error:
            self.record["difference"] = "timed out" if isinstance(error, TimeoutError) else FAILED
            self.stop()

    def measure(self, timeout: float) -> bool:
        """Returns whether every interface ran, and all agree."""
        if "difference" not in self.record:
            with contextlib.suppress(OSError):
                self.pipe.send("go")
            self.hear(time.monotonic() + timeout)
        largest = self.record["difference"]
        is_right = FAILED not in self.record.values() and not isinstance(largest, str) and largest <= TOLERANCE
        if not is_right:
            print(f"{self.record} is wrong:\n{(self.folder / 'log').read_text()}", file=sys.stderr, flush=True)
        return is_right

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="?", default="", help="a pattern for the rows to time, which are named as in nms:small")
    add("--seconds", type=float, default=0.04, help="that each interface is timed for")
    add("--ready-timeout", type=float, default=300, help="seconds for a row to build and load its plans")
    add("--timeout", type=float, default=120, help="seconds for a row to be timed")
    return parser.parse_args()


def main(options: argparse.Namespace, root: str) -> bool:
    """A row for each core gets ready. Then they are timed one by one, while the others sleep."""
    chosen = [
        (feature, size)
        for feature, (_, *sizes) in FEATURES.items()
        for name, size in zip(("small", "large"), sizes)
        if re.search(options.rows, f"{feature}:{name}")
    ]
    table, cores, all_right = csv.DictWriter(sys.stdout, COLUMNS, lineterminator="\n"), os.cpu_count() or 1, True
    table.writeheader()
    sys.stdout.flush()
    for first in range(0, len(chosen), cores):
        start, rows = time.monotonic(), [Row(*row, options.seconds, root) for row in chosen[first : first + cores]]
        try:
            for row in rows:
                row.hear(start + options.ready_timeout)
            print(f"{len(rows)} rows got ready in {time.monotonic() - start:.1f} s", file=sys.stderr)
            for row in rows:
                all_right &= row.measure(options.timeout)
                table.writerow(row.record)
                sys.stdout.flush()
        finally:
            for row in rows:
                row.stop()
    return all_right


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if shutil.which("nvidia-smi") and importlib.util.find_spec("torch"):
        importlib.import_module("torch")  # once, for all rows
    with tempfile.TemporaryDirectory() as folder:
        os.environ["QUENCH_CACHE"] = f"{folder}/cache"
        sys.exit(not main(parse_options(), folder))
