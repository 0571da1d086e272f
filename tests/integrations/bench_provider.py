"""Times one plan through ONNX Runtime and through the module, on NumPy arrays: bench_provider.py [MODEL..].

With no model it takes the small `mixer` of the runtime's tests. Free sizes are 1. The two take turns.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import quench

RUNS = 2001


def measure(model):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["QUENCH_CACHE"] = cache
        session = quench.onnxruntime.session(model)
        (path,) = Path(cache, "plans").iterdir()
        plan = quench.Plan(path)
    inputs = {port.name: np.ones([size or 1 for size in port.shape], port.dtype) for port in plan.inputs}
    ways = {"module_us": lambda: plan.run(inputs), "provider_us": lambda: session.run(None, inputs)}
    times = {name: [] for name in ways}
    for _ in range(RUNS):
        for name, run in ways.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    medians = {name: round(float(np.median(seconds)) * 1e6, 1) for name, seconds in times.items()}
    added = round(medians["provider_us"] - medians["module_us"], 1)
    print(json.dumps({"model": Path(model).stem, "device": plan.device, **medians, "added_us": added}), flush=True)


with tempfile.TemporaryDirectory() as work:
    subprocess.run([sys.executable, Path(__file__).resolve().parents[1] / "runtime/models.py"], cwd=work, check=True)
    for model in sys.argv[1:] or [f"{work}/mixer.onnx"]:
        measure(model)
