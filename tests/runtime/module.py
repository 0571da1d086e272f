"""Checks the Python module, given the folder with the plans of models.py and plan-run's outputs.

With --torch, also checks CUDA tensors.
"""

import os
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import quench

os.chdir(sys.argv[1])
mixer, lookup = quench.Plan("mixer.plan"), quench.Plan("lookup.plan")
x = np.random.default_rng(1).normal(size=(3, 5, 8)).astype(np.float32)
ids, scores = np.array([9, 0, 3]), np.array([0, 2, 5], np.float32)


def fails(words, function, *arguments):
    try:
        function(*arguments)
    except (quench.Error, ValueError, TypeError) as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with: {words}")


def check_arrays():
    assert mixer.inputs == (quench.Port("x", "float32", (None, None, 8)),)
    assert np.array_equal(mixer.run(dict(np.load("sample.npz")))["y"], np.load("outputs.npz")["y"])
    y = mixer.run({"x": x})["y"]
    np.testing.assert_allclose(y, onnxruntime.InferenceSession("mixer.onnx").run(None, {"x": x})[0], atol=1e-5)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for same in (np.asfortranarray(x), x.astype(">f4"), unaligned):
        assert np.array_equal(mixer.run({"x": same})["y"], y)
    assert not np.array_equal(mixer.run({"x": -x})["y"], y), "a later run changed an earlier one's outputs"
    assert mixer.run({"x": x[:0]})["y"].shape == (0, 5, 8)
    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(each["y"], y) for each in pool.map(mixer.run, [{"x": x}] * 64))


def check_subnormals():
    small = np.array([[1e-39], [1e-5]], np.float32)
    got = quench.Plan("tiny.plan").run({"x": small})
    assert small[0, 0] * 2 > 0, "a run left subnormal numbers flushed"
    assert np.array_equal(got["ordinary"], 2 * small) and np.array_equal(got["after"], 2 * small)
    exact = small[1, 0] * np.float32(1e-35)
    assert got["folded"].item() == exact > 0
    assert got["flushed"][1, 0] == (0 if platform.machine() == "x86_64" else exact)


def check_sizes_from_data():
    assert lookup.run({"ids": ids, "scores": scores})["positions"].tolist() == [[1, 2]]
    assert lookup.run({"ids": ids, "scores": 0 * scores})["positions"].shape == (1, 0)


def check_errors():
    fails("float64 3x5x8, and the plan takes float32", mixer.run, {"x": x.astype(np.float64)})
    fails("3x5x4", mixer.run, {"x": x[..., :4]})
    fails("takes the inputs ['x']", mixer.run, {"image": x})
    fails('but both are "n"', lookup.run, {"ids": ids, "scores": scores[:2]})
    fails("out of range", lookup.run, {"ids": ids + 1, "scores": scores})
    fails("not a Quench plan", quench.Plan, "mixer.onnx")
    fails("is no device", quench.Plan, "mixer.plan", "gpu")
    assert lookup.run({"ids": ids, "scores": scores})["rows"].shape == (3, 4)


def check_fork():
    """A child has none of its parent's threads, which by then are asleep."""
    large = {"x": np.resize(x, (64, 512, 8))}
    context = quench.Context(mixer)
    expected = context.run(large)["y"]
    time.sleep(0.05)
    if not (child := os.fork()):
        same = all(np.array_equal(context.run(large)["y"], expected) for _ in range(3))
        del context
        os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0


def check_torch():
    import torch

    on_gpu = torch.from_numpy(x).cuda()
    expected = mixer.run({"x": x})["y"]
    assert np.array_equal(mixer.run({"x": on_gpu})["y"].cpu().numpy(), expected)
    context = quench.Context(mixer)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)  # the run must wait for what is ahead of it on the stream
        assert np.array_equal(context.run({"x": on_gpu * 1}, wait=False)["y"].cpu().numpy(), expected)
    found = lookup.run({"ids": ids, "scores": torch.from_numpy(scores).cuda()})["positions"]
    assert found.is_cuda and found.tolist() == [[1, 2]]


check_arrays()
check_sizes_from_data()
check_errors()
if mixer.device == "cpu":
    check_subnormals()
    check_fork()
if "--torch" in sys.argv:
    check_torch()
