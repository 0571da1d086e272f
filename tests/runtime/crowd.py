"""crowd.py PLAN SECONDS: eight threads run the `normed` model at ever new shapes, beside two threads of PyTorch's."""

import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import quench
import torch

THREADS, BATCHES, LENGTHS = 8, 32, 512
plan = quench.Plan(sys.argv[1], "cuda")
x = np.random.default_rng(0).normal(size=(BATCHES, LENGTHS, 64)).astype(np.float32)
expected = torch.from_numpy(quench.Plan(sys.argv[1], "cpu").run({"x": x})["y"]).cuda()
on_gpu = torch.from_numpy(x).cuda()
torch.cuda.synchronize()
shapes = itertools.cycle(np.random.default_rng(1).permutation(BATCHES * LENGTHS).tolist())
deadline = time.monotonic() + float(sys.argv[2])


def until_deadline(step):
    with torch.cuda.stream(torch.cuda.Stream()):
        return sum(step() or 1 for _ in iter(lambda: time.monotonic() > deadline, True))


def serve():
    """A shape's three runs launch kernel by kernel, take a graph, and replay it."""
    batch, length = (size + 1 for size in divmod(next(shapes), LENGTHS))
    given = on_gpu[:batch, :length].contiguous()
    first, *later = (plan.run({"x": given})["y"] for _ in range(3))
    assert (first - expected[:batch, :length]).abs().max() < 0.03, (batch, length)
    assert all(torch.equal(first, y) for y in later), (batch, length)


def multiply():
    ones = torch.ones(1024, 1024, device="cuda")
    assert (ones @ ones).min() == 1024


def check_capture():
    given, context, graph = on_gpu[:2, :9].clone(), quench.Context(plan), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = context.run({"x": given}, wait=False)["y"]
    given.copy_(on_gpu[2:4, :9])
    graph.replay()
    assert (y - expected[2:4, :9]).abs().max() < 0.03


with ThreadPoolExecutor(THREADS + 2) as pool:
    *served, synchronized, multiplied = pool.map(until_deadline, [serve] * THREADS + [torch.cuda.synchronize, multiply])
assert min(*served, synchronized, multiplied) > 0
check_capture()
print(json.dumps({"shapes": sum(served), "synchronized": synchronized, "multiplied": multiplied}))
