"""agreement.py PLAN SHAPE: times a GPU plan of one float input with PyTorch's CUDA events, and with plan-bench.

Prints both medians as JSON. plan-bench and the quench module must be on their paths.
"""

import json
import statistics
import subprocess
import sys

import quench
import torch

RUNS, MEASUREMENTS = 10, 100


def by_events(plan: quench.Plan, shape: list[int]) -> float:
    context, inputs = quench.Context(plan), {plan.inputs[0].name: torch.randn(shape, device="cuda")}
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * MEASUREMENTS)]
    for event in events:
        for _ in range(RUNS):
            context.run(inputs, wait=False)
        event.record()
    torch.cuda.synchronize()
    warm = events[MEASUREMENTS:]
    return statistics.median(start.elapsed_time(end) for start, end in zip(warm, warm[1:])) / RUNS


def main(path: str, shape: str) -> None:
    plan = quench.Plan(path)
    command = ["plan-bench", path, "--shapes", f"{plan.inputs[0].name}:{shape}", "--duration", "0.5"]
    ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["bench"]["median_ms"]
    theirs = by_events(plan, [int(size) for size in shape.split("x")])
    print(json.dumps({"plan_bench_ms": ours, "events_ms": round(theirs, 5), "ratio": round(ours / theirs, 4)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
