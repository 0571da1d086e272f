"""Times the tools' start-up and reading beside the Python libraries that read the same files: bench.py FOLDER [WORD..].

Prints a Markdown table of processor time on one thread, the least of a few runs. A tool is timed as a whole process,
and its peer as a call in an interpreter that has started already. Words pick the cases whose titles hold one.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from split.fixtures import residual

RANDOM = np.random.default_rng(0)
IMAGE = (3, 224, 224)
DISCARD = f"-o {os.devnull}"


def run(command):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(command.split(), check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, **quiet)


def milliseconds(work, whose):
    spent, end = [], time.monotonic() + 1
    while len(spent) < 6 or (len(spent) < 20 and time.monotonic() < end):
        before = sum(resource.getrusage(whose)[:2])
        work()
        spent.append(sum(resource.getrusage(whose)[:2]) - before)
    return 1e3 * min(spent)


def reader(shape, kind=TensorProto.FLOAT, names=("x",), whole=False):
    """The command that runs a plan on samples. It gives each row's first element, or the `whole` of its inputs."""
    bounds = {"starts": 0, "ends": 2**40 if whole else 1}
    weights = [numpy_helper.from_array(np.full(len(shape), value), name) for name, value in bounds.items()]
    weights.append(numpy_helper.from_array(np.arange(len(shape)) + 1, "axes"))
    nodes = [helper.make_node("Slice", [name, *bounds, "axes"], [f"{name}_out"]) for name in names]
    inputs = [helper.make_tensor_value_info(name, kind, ["n", *shape]) for name in names]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "reader", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "reader.onnx")
    run("plan-build reader.onnx --target cpu -o reader.plan")
    return f"plan-run reader.plan {DISCARD} --data"


def files():
    return sorted(Path("samples").iterdir())


def start_up(tool):
    return f"{tool} --version", None


def model(command, blocks, width, peer=None):
    onnx.save(residual(blocks, width), "model.onnx")
    if command.startswith("plan-"):
        run("plan-build model.onnx --target cpu -o model.plan")
    return command, peer


def load_and_split():
    onnx.save(onnx.load("model.onnx"), "peer.onnx", save_as_external_data=True, location=f"{time.time()}.weights")


def load_and_infer():
    onnx.shape_inference.infer_shapes(onnx.load("model.onnx"))


def array(save, dtype="f4", order="C", whole=False):
    """128 images as one array."""
    path = "x.npy" if save is np.save else "x.npz"
    save(path, RANDOM.integers(0, 256, (128, *IMAGE)).astype(dtype, order=order))

    def peer():
        loaded = np.load(path)
        rows = np.ascontiguousarray(loaded if save is np.save else loaded["arr_0"], np.float32)
        if whole:
            np.savez("peer.npz", x=rows)

    return f"{reader(IMAGE, whole=whole)} {path} --batch 8".replace(os.devnull, "y.npz"), peer


def small_files(count, inputs):
    names = [f"x{i}" for i in range(inputs)]
    for i in range(count):
        np.savez(f"samples/{i}.npz", **{name: RANDOM.integers(0, 30000, (1, 128)) for name in names})
    return f"{reader([128], TensorProto.INT64, names)} samples", lambda: [dict(np.load(path)) for path in files()]


def lines(rows, kind):
    Path("x.jsonl").write_text("".join(json.dumps({"x": row.tolist()}) + "\n" for row in rows))

    def peer():
        return [np.array(json.loads(line)["x"], rows.dtype) for line in Path("x.jsonl").read_text().splitlines()]

    return f"{reader(rows.shape[1:], kind)} x.jsonl", peer


def preprocess(path):
    image = Image.open(path).convert("RGB")
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    pixels = np.asarray(
        image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    )
    return (pixels.transpose(2, 0, 1).astype(np.float32) / 255 - 0.45) / 0.225


def images(count, size, suffix):
    for i in range(count):
        coarse = Image.fromarray(RANDOM.integers(0, 256, (size[1] // 12, size[0] // 12, 3), np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(f"samples/{i}.{suffix}", quality=90, compress_level=1)
    return f"{reader(IMAGE)} samples --image imagenet", lambda: [preprocess(path) for path in files()]


def manifests(command):
    with open("all.jsonl", "w") as file:
        for i, (median, error) in enumerate(RANDOM.random((20_000, 2)).round(6)):
            record = {"name": f"m{i // 2}", "plan": f"out/{i}.plan", "bench": {"median_ms": median, "device": "cpu"}}
            record |= {"quant": {"error": error, "share": {"int8": 0.9}}} if i % 2 else {}
            print(json.dumps(record), file=file)
    return command, lambda: [json.dumps(json.loads(line)) for line in Path("all.jsonl").read_text().splitlines()]


def many_models():
    for i in range(2000):
        onnx.save(residual(1, 4), f"samples/{i}.onnx")
    return f"onnx-split {' '.join(map(str, files()))}", lambda: [onnx.save(onnx.load(p), "peer.onnx") for p in files()]


SPLIT, INFO = "onnx-split model.onnx -o split.onnx", "onnx-info model.onnx"
CASES = {
    **{
        f"`{tool}` starts": (start_up, tool)
        for tool in ("onnx-split", "onnx-calib", "onnx-qdq", "plan-build", "plan-run")
    },
    "`onnx-split`, 268 MB of weights": (model, SPLIT, 8, 1024, load_and_split),
    "`onnx-split`, 10,000 nodes": (model, SPLIT, 2000, 4, load_and_split),
    "`onnx-split`, 2,000 small models": (many_models,),
    "`onnx-info`, 268 MB of weights": (model, INFO, 8, 1024, load_and_infer),
    "`onnx-info`, 10,000 nodes": (model, INFO, 2000, 4, load_and_infer),
    "`plan-info`, 268 MB of weights": (model, "plan-info model.plan", 8, 1024, lambda: Path("model.plan").read_bytes()),
    "`plan-info`, 4,000 kernels": (model, "plan-info model.plan", 2000, 4),
    "`.npy`, 77 MB": (array, np.save),
    "`.npy`, float64": (array, np.save, "f8"),
    "`.npy`, float16": (array, np.save, "f2"),
    "`.npy`, uint8": (array, np.save, "u1"),
    "`.npy`, Fortran order": (array, np.save, "f4", "F"),
    "`.npz`, 77 MB": (array, np.savez),
    "`.npz`, compressed": (array, np.savez_compressed),
    "`.npz`, 77 MB in and out": (array, np.savez, "f4", "C", True),
    "2,000 `.npz` of 3 small arrays": (small_files, 2000, 3),
    "50 `.npz` of 100 small arrays": (small_files, 50, 100),
    "JSON Lines, 10,000 x 128 ids": (lines, RANDOM.integers(0, 30000, (10_000, 128)), TensorProto.INT64),
    "JSON Lines, 100 x 8,000 floats": (lines, RANDOM.standard_normal((100, 80, 100), np.float32), TensorProto.FLOAT),
    "200 JPEG images, 500 x 375": (images, 200, (500, 375), "jpg"),
    "8 JPEG images, 4,000 x 3,000": (images, 8, (4000, 3000), "jpg"),
    "40 PNG images, 640 x 480": (images, 40, (640, 480), "png"),
    "`plan-report`, 20,000 records": (manifests, "plan-report all.jsonl"),
    "`plan-report --html`, 20,000 records": (manifests, f"plan-report all.jsonl --html {DISCARD}"),
}


def main(folder, *words):
    print("| case | Quench, ms | peer, ms |\n| --- | --- | --- |")
    for title, (prepare, *arguments) in CASES.items():
        if words and not any(word in title for word in words):
            continue
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(f"{folder}/samples")
        os.chdir(folder)
        command, peer = prepare(*arguments)
        ours = milliseconds(lambda command=command: run(command), resource.RUSAGE_CHILDREN)
        theirs = f"{milliseconds(peer, resource.RUSAGE_SELF):.0f}" if peer else ""
        print(f"| {title} | {ours:.{1 if ours < 10 else 0}f} | {theirs} |", flush=True)


if __name__ == "__main__":
    main(os.path.abspath(f"{sys.argv[1]}/reading"), *sys.argv[2:])
