"""Takes ViT-6B, 22 GB in a file a weight, through the five tools, and prints each one's time and anonymous memory."""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from weights import POOL_SIZE, Weight, cycle, read_table
from workloads import random_inputs

MEMORY_LIMIT_MB = 4096
SAMPLES = 4


def scatter(graph: Path, folder: Path) -> Path:
    """Fills in the graph's weights, each in a file of its own."""
    model = onnx.load(graph, load_external_data=False)
    for tensor in model.graph.initializer:
        entries = {entry.key: entry for entry in tensor.external_data}
        if entries:
            entries["location"].value, entries["offset"].value = f"{entries['offset'].value}.bin", "0"
    (folder / graph.name).write_bytes(model.SerializeToString())

    def write(weight: Weight) -> None:
        values, count = cycle(weight), math.prod(weight.shape)
        with (folder / f"{weight.offset}.bin").open("wb") as file:
            file.writelines(values[: count - start].data for start in range(0, count, POOL_SIZE))

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, read_table(graph)))
    return folder / graph.name


def anonymous_mb(pid: int) -> float:
    """NaN where the kernel does not say."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else math.nan


def run_step(words: list[str], manifest: Path) -> bool:
    """Replaces the manifest with the tool's. Memory is sampled fifty times a second."""
    start, sizes = time.monotonic(), []
    with manifest.open() as given, manifest.with_suffix(".next").open("w") as made:
        tool = subprocess.Popen(words, stdin=given, stdout=made)
        while tool.poll() is None:
            sizes.append(anonymous_mb(tool.pid))
            time.sleep(0.02)
    manifest.with_suffix(".next").replace(manifest)
    peak = max((size for size in sizes if size >= 0), default=math.nan)
    print(f"{Path(words[0]).name:11} {time.monotonic() - start:6.1f} s {peak:6.0f} MB", flush=True)
    return tool.returncode == 0 and not peak > MEMORY_LIMIT_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    parser.add_argument("--graph", type=Path, default="build/bench/graphs/vit-6b.onnx", help="as export.py wrote it")
    parser.add_argument("--work", type=Path, default="build", help="a folder with 45 GB free")
    parser.add_argument("--qdq", default="--int8 --fp8 --max-error inf", help="options for onnx-qdq")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        work, start = Path(name), time.monotonic()
        model, manifest, samples = scatter(options.graph, work), work / "manifest.jsonl", work / "samples"
        sizes = [file.stat().st_size for file in work.glob("*.bin")]
        print(f"{sum(sizes) / 1e9:.1f} GB in {len(sizes)} files, made in {time.monotonic() - start:.1f} s", flush=True)
        samples.mkdir()
        for seed in range(SAMPLES):
            np.savez(samples / f"{seed}.npz", **random_inputs(options.graph.stem, (1,), seed))
        manifest.write_text(json.dumps({"model": str(model)}))
        out = ["--out-dir", str(work / "out")]
        steps = {
            "onnx-split": out,
            "onnx-calib": [*out, "--data", str(samples)],
            "onnx-qdq": out + options.qdq.split(),
            "plan-build": out,
            "plan-bench": ["--duration", "0.5"],
        }
        passed = [run_step([str(options.tools / tool), *words], manifest) for tool, words in steps.items()]
        print(manifest.read_text(), end="")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
