"""bench_refit.py [resnet50|bert].. : refits an INT8 plan of random weights with others, with no NVRTC and no GPU.

It prints the time of the whole process, and whether the outputs are those of a fresh build with the same kernels.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import bench_shapes
import numpy as np
import onnx


def write_resnet(path, seed):
    random, lines, weights = np.random.default_rng(seed), [], {}

    def convolve(x, inputs, outputs, taps, stride=1, gain=1.4):
        y = f"c{len(lines)}"
        weights[f"{y}w"] = random.standard_normal((outputs, inputs, taps, taps)) * gain / (taps * inputs**0.5)
        weights[f"{y}b"] = 0.05 * random.standard_normal(outputs)
        lines.append(f"{y} = Conv<strides = {[stride] * 2}, pads = {[taps // 2] * 4}>({x}, {y}w, {y}b)")
        return y

    def apply(operator, *operands):
        lines.append(f"v{len(lines)} = {operator}({', '.join(operands)})")
        return f"v{len(lines) - 1}"

    x, channels = apply("Relu", convolve("x", 3, 64, 7, 2)), 64
    x = apply("MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", x)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = apply("Relu", convolve(apply("Relu", convolve(x, channels, width, 1)), width, width, 3, stride))
            skip = x if block else convolve(x, channels, 4 * width, 1, stride)
            x, channels = apply("Relu", apply("Add", convolve(y, width, 4 * width, 1, gain=0.3), skip)), 4 * width
    logits = convolve(apply("GlobalAveragePool", x), channels, 1000, 1)
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        resnet (float[n, 3, 224, 224] x) => (float[n, 1000] y) {{ {" ".join(lines)} y = Flatten({logits}) }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    onnx.save(model, path)


# How to write each, the shapes that it is built for, and those of its samples.
NETWORKS = {
    "resnet50": (write_resnet, "x:8x3x224x224", "x:1x3x224x224"),
    "bert": (lambda path, seed: bench_shapes.write(path, seed=seed), "ids:8x128", "ids:1x64"),
}
QUANTIZE = ("--int8", "--random", "32", "--rounding", "nearest", "--max-error", "inf", "--unchecked")


def tool(*words, **variables):
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)


def measure(name):
    write, shapes, sampled = NETWORKS[name]
    for seed, (model, *recipe) in enumerate((("old",), ("new", "--recipe", "old.recipe.json"))):
        write("float.onnx", seed)
        tool("onnx-qdq", "float.onnx", *QUANTIZE, *recipe, "--shapes", sampled, "-o", f"{model}.onnx")
    build = ("--shapes", shapes, "--timing-cache", "times.json")
    tool("plan-build", "old.onnx", *build, "-o", "old.plan")
    start = time.monotonic()
    hidden = {"QUENCH_NVRTC": "/none", "CUDA_VISIBLE_DEVICES": ""}
    tool("plan-build", "new.onnx", "--refit", "old.plan", "-o", "new.plan", **hidden)
    seconds = time.monotonic() - start
    tool("plan-build", "new.onnx", *build, "-o", "fresh.plan")
    outputs = {}
    for plan in ("old", "new", "fresh"):
        tool("plan-run", f"{plan}.plan", "--shapes", shapes, "-o", "outputs.npz")
        outputs[plan] = np.load("outputs.npz")["y"]
    alike = {f"same_as_{plan}": np.array_equal(outputs["new"], outputs[plan]) for plan in ("fresh", "old")}
    print(json.dumps({"network": name, "refit_s": round(seconds, 2), **alike}), flush=True)


with tempfile.TemporaryDirectory() as work:
    os.chdir(work)
    for network in sys.argv[1:] or NETWORKS:
        measure(network)
