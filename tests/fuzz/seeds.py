"""Writes valid inputs for each fuzz target to start from: seeds.py FOLDER. The tools must be on PATH."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "split"))
import fixtures  # noqa: E402

MOST_BYTES = 16_000


def shell(command):
    return subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True, stdout=subprocess.PIPE).stdout


def models():
    """ONNX's node tests, as they are and as exporters would write them: with constant operands and free sizes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    for test in tests:
        yield test.model.SerializeToString()
        graph, arrays = test.model.graph, test.data_sets[0][0]
        if arrays and all(isinstance(array, np.ndarray | np.generic) for array in arrays):
            for port, array in zip(graph.input[1:], arrays[1:]):
                graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
            for size in graph.input[0].type.tensor_type.shape.dim[:1]:
                size.dim_param = "n"
            yield test.model.SerializeToString()
    fixtures.old()
    yield from (path.read_bytes() for path in Path().glob("*.onnx"))


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def archives(members):
    def tar(buffer):
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))

    def zipped(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)

    return {4: saved(tar), 5: saved(zipped)}


def arrays():
    """The first byte is as targets/arrays.c reads it."""
    x, ids = np.arange(12.0).reshape(3, 4), np.arange(6, dtype=np.int32).reshape(3, 2)
    files = {
        0: saved(lambda to: np.save(to, np.asfortranarray(x.astype(">f4")))),
        1: saved(lambda to: np.savez_compressed(to, x=x, ids=ids)),
        2: json.dumps({"x": x.tolist(), "ids": ids.tolist()}).encode(),
        3: numpy_helper.from_array(x, "x").SerializeToString(),
    }
    files |= archives({"a.npy": files[0], "b.npz": files[1], "test_data_set_0/input_0.pb": files[3]})
    yield from (bytes([kind + 8 * inputs]) + data for kind, data in files.items() for inputs in range(3))
    yield b"\x08" + saved(lambda to: np.save(to, ids))
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind, form, modes in ((6, "PNG", ("RGBA", "P", "I;16")), (7, "JPEG", ("RGB", "L", "CMYK"))):
        for mode in modes:
            Image.new(mode, (9, 5)).save(buffer := io.BytesIO(), form, exif=exif)
            yield bytes([kind + 24]) + buffer.getvalue()


def programs(models):
    """One model in forty, and the first's whole archive. A blob is named by its size, as targets/plans.c reads it."""
    yield Path("m.plan").read_bytes()
    for model in models[::40]:
        Path("p.onnx").write_bytes(model)
        if subprocess.run(["plan-build", "p.onnx", "--target", "cpu", "-o", "p.plan"], capture_output=True).returncode:
            continue
        with tarfile.open("p.plan") as archive:
            text = archive.extractfile("program.json").read().decode()
            for member in archive:
                text = text.replace(f'"{member.name}"', f'"{member.size}"') if "/" in member.name else text
        yield json.dumps(json.loads(text)["programs"][0], separators=(",", ":")).encode()


def statistics():
    for path in ("m.calib", "m.samples"):
        yield Path(path).read_bytes()
        with zipfile.ZipFile(path) as archive:
            yield b"\n--\n".join(name.encode() + b"\n" + archive.read(name) for name in archive.namelist())


def main():
    folder = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        onnx.save(fixtures.residual(1, 4), "m.onnx")
        manifest = shell(
            "onnx-calib m.onnx --random 8 --tensorrt-cache cache -o m.calib | "
            "onnx-qdq --max-error inf -o q.onnx | "
            "plan-build --target cpu -o m.plan | plan-bench --profile --duration 0"
        )
        small = [model for model in models() if len(model) < MOST_BYTES]
        seeds = {
            "onnx": small,
            "arrays": arrays(),
            "plans": programs(small),
            "statistics": statistics(),
            "caches": [Path("cache").read_bytes()],
            "recipes": [Path("q.recipe.json").read_bytes()],
            "manifests": [manifest + b'{"name": "<script>", "error": {"tool": "t", "message": "m"}}\n' + manifest],
            "shapes": [b"ids:1x1,'a:0':1x3x4\nids:8x64,rate:scalar\nids:16x128,a:0:16x3x9\nyolo,size=8x8,mean=1:2:3"],
        }
        for target, files in seeds.items():
            (folder / target).mkdir(parents=True, exist_ok=True)
            for number, data in enumerate(files):
                (folder / target / str(number)).write_bytes(data)


if __name__ == "__main__":
    main()
