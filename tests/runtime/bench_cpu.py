"""Times CPU plans, float and quantized, beside ONNX Runtime, as a Markdown table. For arguments see subjects.py.

Both sides are called from Python on the same inputs and threads (OMP_NUM_THREADS, or all cores), in alternating rounds,
and each figure is the best round's median. $PRECISION is onnx-qdq's option for the quantized plan: by default --int8.
"""

import os
import statistics

import numpy as np
import quench
from subjects import clock, peer_session, print_table, tool

ROUNDS, ROUND_SECONDS = 5, 0.03
QUANTIZING = [os.environ.get("PRECISION", "--int8"), "--max-error=inf", "--unchecked", "--device=cpu"]


def build(model, folder):
    return quench.Plan(folder / "plan") if tool("plan-build", model, "--target=cpu", "-o", folder / "plan") else None


def quantize(model, inputs, folder):
    """With the default placement and no error budget. Returns None for a model that is quantized already."""
    np.savez(folder / "sample.npz", **inputs)
    statistics_file, quantized = folder / "calib", folder / "quantized.onnx"
    done = tool("onnx-calib", model, "--data", folder / "sample.npz", "--device=cpu", "-o", statistics_file)
    done = done and tool("onnx-qdq", model, "--calib", statistics_file, *QUANTIZING, "-o", quantized)
    return build(quantized, folder) if done else None


def median_ms(run):
    times, end = [], clock() + ROUND_SECONDS
    while len(times) < 3 or clock() < end:
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times) * 1e3


def measure(model, inputs, folder):
    peer, plans = peer_session(model), [build(model, folder), quantize(model, inputs, folder)]
    runs = [lambda: peer.run(None, inputs)] + [lambda plan=plan: plan.run(inputs) for plan in plans if plan]
    theirs, ours, *quantized = np.min([[median_ms(run) for run in runs] for _ in range(ROUNDS)], axis=0)
    cells = [f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.2f}"]
    return cells + ([f"{quantized[0]:.3g}", f"{ours / quantized[0]:.2f}"] if quantized else ["", ""])


print_table(["ONNX Runtime, ms", "plan, ms", "speed-up", "quantized plan, ms", "speed-up over our float"], measure)
