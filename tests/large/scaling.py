"""Builds graphs of several shapes at 10,000 and 100,000 nodes, in the current folder: scaling.py [SHAPE..].

Fails when the processor's time or the memory grows much faster than the nodes.
"""

import os
import resource
import subprocess
import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper
from split.fixtures import chain, model_of, residual


def with_weights(count, nodes, output):
    weights = [numpy_helper.from_array(np.full(4, i + 0.5, np.float32), f"w{i}") for i in range(count)]
    return model_of(nodes, weights, 4, output)


def branches(count):
    return [helper.make_node("Mul", ["x", f"w{i}"], [f"t{i}"]) for i in range(count)]


def fan(count):
    return with_weights(count, [*branches(count), helper.make_node("Sum", [f"t{i}" for i in range(count)], ["y"])], "y")


def outputs(count):
    model = with_weights(count, branches(count), "t0")
    model.graph.output.extend(helper.make_empty_tensor_value_info(f"t{i}") for i in range(1, count))
    return model


def weights(count):
    steps = [("Add" if i % 2 else "Mul", [f"t{i - 1}" if i else "x", f"w{i}"], [f"t{i}"]) for i in range(count)]
    return with_weights(count, [helper.make_node(*step) for step in steps], f"t{count - 1}")


SHAPES = {
    "layers": lambda count: residual(count // 5, 4),
    "chain": lambda count: chain(count, {}),
    "fan": fan,
    "weights": weights,
    "outputs": outputs,
}


def build(path):
    """The seconds, and the megabytes from GNU time: a child of Python's own would count Python's memory."""
    words = ["time", "-o", "peak", "-f", "%M", "plan-build", path, "--target", "cpu", "-o", os.devnull]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(words, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, np.loadtxt("peak") / 1024


def cost(shape, count):
    """The least of several runs, as a virtual machine's first use of its memory is slow."""
    onnx.save(SHAPES[shape](count), "model.onnx")
    return min(build("model.onnx") for _ in range(4))


for shape in sys.argv[1:] or SHAPES:
    small, large = cost(shape, 10_000), cost(shape, 100_000)
    print(f"# {shape}", *("{:.3f} s and {:.0f} MB".format(*each) for each in (small, large)), sep="; ", flush=True)
    assert large[0] < 20 * small[0], "quadratic work would give 100"
    assert large[1] < 11 * small[1]
