"""Times the steps that make a plan, from the command line and from Python, and writes CSV of processor seconds.

The models are a small encoder and one of BERT-base's size. GPU plans are untuned, and compiled with cold caches.
"""

import csv
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import quench
from quench._options import arguments
from runtime import bench_shapes

MODELS = {"2 layers of 128": (2, 128), "12 layers of 768": (12, 768)}
TOOLS = {quench.quantize: "onnx-qdq", quench.build: "plan-build", quench.diff: "plan-diff"}
QUANTIZE = {"random": 20, "shapes": "ids:1x64", "max_shapes": "ids:1x64", "max_error": "inf", "device": "cpu"}
METRIC = {"metric": "cosine", "max_loss": 1}
STEPS = {
    "quantize": (quench.quantize, "0.onnx", QUANTIZE | {"output": "old.onnx"}),
    "quantize with --metric": (quench.quantize, "0.onnx", QUANTIZE | METRIC | {"output": "judged.onnx"}),
    "quantize with a recipe": (
        quench.quantize,
        "1.onnx",
        QUANTIZE | {"recipe": "old.recipe.json", "output": "new.onnx"},
    ),
    "build for sm_90": (
        quench.build,
        "old.onnx",
        {"target": "sm_90", "no_tune": True, "shapes": "ids:8x128", "output": "gpu.plan"},
    ),
    "refit for sm_90": (quench.build, "new.onnx", {"refit": "gpu.plan", "output": "refitted.plan"}),
    "build for the CPU": (quench.build, "old.onnx", {"target": "cpu", "output": "cpu.plan"}),
    "refit for the CPU": (quench.build, "new.onnx", {"refit": "cpu.plan", "output": "refitted.plan"}),
    "compare": (quench.diff, "cpu.plan", {"against": "0.onnx", "data": "ids.npz"}),
    "compare with --metric": (quench.diff, "cpu.plan", {"against": "0.onnx", "data": "ids.npz"} | METRIC),
}


def processor_seconds(call: Callable[[], object]) -> float:
    def so_far() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(QUENCH_CACHE=cache, CUDA_CACHE_DISABLE="1")
        start = so_far()
        call()
        return round(so_far() - start, 3)


def main() -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["model", "step", "command_s", "python_s"])
    np.savez("ids.npz", ids=np.random.default_rng(0).integers(bench_shapes.VOCABULARY, size=(16, 64)))
    for name, (layers, width) in MODELS.items():
        for seed in 0, 1:
            bench_shapes.write(f"{seed}.onnx", layers, seed, width)
        for step, (function, source, options) in STEPS.items():
            command = [quench.paths.tool(TOOLS[function]), source, *arguments(options)]
            ways = partial(subprocess.check_output, command), partial(function, source, **options)
            table.writerow([name, step, *map(processor_seconds, ways)])
            sys.stdout.flush()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        main()
