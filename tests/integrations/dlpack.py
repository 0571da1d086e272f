"""Runs a GPU plan on arrays that it reaches through DLPack: dlpack.py PLAN cupy|jax.numpy|emulated.

The plan is `lookup` of tests/runtime/models.py.
"""

import importlib
import sys
from types import SimpleNamespace

import numpy as np
import quench
from integrations.lent import Lent
from integrations.provider import fails


class Emulated(Lent):
    def __array_namespace__(self):
        return emulated

    def __getitem__(self, index):
        return Emulated(self.array[index])

    def get(self):
        return self.array


emulated = SimpleNamespace(
    ndarray=Emulated,
    empty=lambda shape, dtype: Emulated(np.empty(shape, dtype)),
    asarray=lambda x: Emulated(x.copy()),
    ascontiguousarray=lambda x: Emulated(np.ascontiguousarray(x.array)),
)
library = emulated if sys.argv[2] == "emulated" else importlib.import_module(sys.argv[2])
plan = quench.Plan(sys.argv[1], "cuda")
ids, scores = np.array([9, 0, 3]), np.array([0, 2, 5], np.float32)
expected = plan.run({"ids": ids, "scores": scores})
on_gpu = {"ids": library.asarray(ids), "scores": library.asarray(scores)}


def check(inputs, kind=library.ndarray):
    outputs = plan.run(inputs)
    plan.run({**inputs, "ids": ids[::-1]})  # which must leave the earlier outputs alone
    for name, got in outputs.items():
        assert isinstance(got, kind), type(got)
        assert np.array_equal(got.get() if hasattr(got, "get") else got, expected[name]), name


def check_streams():
    """The run waits for a slow kernel that writes its input on another stream."""
    import torch

    slow = library.RawKernel(
        """extern "C" __global__ void slow(long long *to, const long long *from) {
            for (long long start = clock64(); clock64() - start < 100000000;) continue;
            to[threadIdx.x] = from[threadIdx.x]; }""",
        "slow",
    )
    with library.cuda.Stream(non_blocking=True):
        late = library.zeros(3, np.int64)
        slow((1,), (3,), (late, on_gpu["ids"]))
        check({**on_gpu, "ids": late})
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.from_numpy(ids).cuda()
        torch.cuda._sleep(100_000_000)
        check({**on_gpu, "ids": source * 1})


check(on_gpu)
check({**on_gpu, "ids": ids})
check({**on_gpu, "ids": library.asarray(np.array([7, 9, 0, 3]))[1:]})
strided = library.asarray(ids.repeat(2))[::2]
check({**on_gpu, "ids": strided})


def lent(x, gpu=0):
    return Lent(x.array if library is emulated else x, gpu)


check({name: lent(x) for name, x in on_gpu.items()}, np.ndarray)
fails("an input is on cuda:1, and the plan runs on cuda:0", plan.run, {"ids": lent(on_gpu["ids"], 1), "scores": scores})
fails('"ids" is float32 3', plan.run, {**on_gpu, "ids": on_gpu["scores"]})
if sys.argv[2] != "jax.numpy":  # whose arrays are always dense
    fails("give a contiguous copy", plan.run, {"ids": lent(strided), "scores": scores})
if sys.argv[2] == "cupy":
    check_streams()
