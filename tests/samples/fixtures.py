"""Writes, into the current folder, models that pass their inputs through, and samples in every form that users save."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
MANY = 200


def save_model(path, nodes, inputs, outputs, weights=()):
    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "fixture", inputs, outputs, list(weights))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def save_copier(path, **inputs):
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    save_model(path, nodes, inputs, [f"{name}_out" for name in inputs])


def write_models():
    save_copier("free.onnx", x=(FLOAT, ["n", 2, 3]))
    save_copier("fixed.onnx", x=(FLOAT, [4, 2, 3]))
    save_copier("text.onnx", ids=(INT64, ["n", "t"]), mask=(INT64, ["n", "t"]))
    save_copier("picture.onnx", x=(FLOAT, ["n", 3, "h", "w"]))
    save_copier("small.onnx", x=(FLOAT, [1, 3, 8, 8]))
    save_copier("nhwc.onnx", x=(TensorProto.UINT8, [1, 8, 8, 3]))
    save_copier("grey.onnx", x=(FLOAT, [1, 1, 8, 8]))
    save_copier("deep.onnx", x=(TensorProto.UINT16, [1, 1, 8, 8]))
    others = {"sizes": (INT64, ["n", 2]), "factors": (FLOAT, ["n", 2]), "mask": (INT64, ["n", "h", "w"])}
    save_copier("detector.onnx", x=(FLOAT, ["n", 3, "h", "w"]), **others, threshold=(FLOAT, []))
    save_copier("odd.onnx", **{"größe/a b:0": (FLOAT, [2])})
    save_copier("block.onnx", x=(FLOAT, ["n", 3, 50, 70]))
    save_copier("many.onnx", **{f"x{i}": (INT64, ["n"]) for i in range(MANY)})
    total = helper.make_node("ReduceSum", ["x"], ["total"], keepdims=0)
    save_model("total.onnx", [total], {"x": (FLOAT, [4, 2, 3])}, ["total"])
    table = numpy_helper.from_array(np.arange(20, dtype=np.float32).reshape(5, 4), "table")
    pick = helper.make_node("Gather", ["x", "ids"], ["rows"])
    save_model("edges.onnx", [pick], {"x": (FLOAT, ["n", 2, 3]), "ids": (INT64, [2])}, ["rows"])
    lookup = helper.make_node("Gather", ["table", "ids"], ["rows"])
    save_model("lookup.onnx", [lookup], {"ids": (INT64, ["n", "t"])}, ["rows"], [table])


def folder(name):
    Path(name).mkdir(parents=True)
    return Path(name)


def write_arrays(x):
    np.save("x.npy", x)
    same = folder("same")
    np.savez(same / "named.npz", labels=np.arange(3), x=x)
    np.savez(same / "unnamed.npz", x)
    np.savez_compressed(same / "compressed.npz", x=x)
    np.savez_compressed(same / "fortran.npz", x=np.asfortranarray(x))
    np.save(same / "double.npy", x.astype(np.float64))
    np.save(same / "big-endian.npy", x.astype(">f4"))
    np.save(same / "half.npy", x.astype(np.float16))
    np.save(same / "stacked.npy", x.reshape(10, 1, 2, 3))
    with open(same / "version 3.NPY", "wb") as file:
        np.lib.format.write_array(file, x, version=(3, 0))
    lines = [json.dumps({"id": "a", "x": row.tolist()}) for row in x]
    (same / "rows.jsonl").write_text("\n".join(lines))
    (same / "windows.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines) + "\r\n", encoding="utf-8")
    rows = folder("same/rows of x")
    for i, row in enumerate(x):
        np.save(rows / f"{i + 1}.npy", row)
        tensor = numpy_helper.from_array(row[None])
        case = folder(f"same/case/test_data_set_{i}")
        onnx.save_tensor(tensor, case / "input_0.pb")
        onnx.save_tensor(tensor, case / "output_0.pb")
    for stray in (".DS_Store", "._1.npy", "README.txt", "Thumbs.db"):
        (rows / stray).write_bytes(b"\0\1junk")
    np.savez("edges.npz", x=x, ids=[9, 3])
    np.savez("odd.npz", **{"größe/a b:0": x[0, 0, :2]})


def write_labelled(x):
    """Each array of labels would fit the input as one row."""
    for name, samples, labels, dtype in [
        ("named", "images", "train_labels", np.float32),
        ("beside", "x", "weights", np.float32),
        ("unnamed", "images", "classes", np.int64),
    ]:
        files = folder(f"labelled/{name}")
        np.save(files / samples, x)
        np.save(files / labels, np.ones((2, 3), dtype))


def write_text():
    ids = np.arange(12).reshape(3, 4) + 2**40
    np.savez("text.npz", ids=ids, mask=ids % 2)
    np.savez("text-narrow.npz", mask=ids % 2 == 1, ids=ids.astype(np.float64))
    files = folder("text-files")
    np.save(files / "ids.npy", ids)
    np.save(files / "mask.npy", (ids % 2).astype(np.int32))
    Path("ragged.jsonl").write_text('{"ids": [1, 2], "mask": [1, 1]}\n{"ids": [3, 4, 5], "mask": [1, 1, 0]}\n')
    np.savez("mistyped.npz", ids=ids, masks=ids)
    np.savez("fraction.npz", ids=ids + 0.5, mask=ids)


def write_large_arrays(random):
    """Too large to be read whole in passing."""
    block = random.standard_normal((9, 3, 50, 70), np.float32)
    np.save("block.npy", block)
    blocks = folder("blocks")
    np.savez(blocks / "beside others.npz", notes=np.array([{}]), other=block + 1, x=block, labels=np.arange(9))
    np.savez_compressed(blocks / "fortran.npz", x=np.asfortranarray(block))
    np.save(blocks / "fortran.npy", np.asfortranarray(block, ">f8"))
    many = {f"x{i}": np.array([i, -i]) for i in range(MANY)}
    np.savez("many.npz", **many)
    files = folder("many")
    for name, array in many.items():
        np.save(files / name, array)


def write_bad_arrays(x):
    np.save("objects.npy", np.array([{"x": x}], dtype=object))
    Path("pickle.npy").write_bytes(pickle.dumps(x))
    np.save("strings.npy", np.array(["a"]))
    np.save("huge.npy", np.full((1, 2, 3), 1e300))
    np.save("wrong.npy", np.zeros((4, 3, 3)))
    np.save("nhwc.npy", np.zeros((1, 8, 8, 3), np.float32))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    np.savez("damaged.npz", x=x)
    Path("damaged.npz").write_bytes(Path("damaged.npz").read_bytes().replace(x[3].tobytes(), x[4].tobytes()))
    with zipfile.ZipFile("escape.zip", "w") as archive:
        archive.write("x.npy", "../../escaped.npy")


def write_pictures(random):
    coarse = Image.fromarray(random.integers(0, 256, (30, 50, 3), np.uint8))
    photo = coarse.resize((501, 333), Image.Resampling.BICUBIC)
    pictures = folder("pictures")
    photo.save(pictures / "0 wide.JPG")
    photo.save(pictures / "1.jpeg", progressive=True)
    photo.convert("L").save(pictures / "2.jpg")
    photo.convert("CMYK").save(pictures / "3.jpg")
    coarse.convert("RGBA").save(pictures / "4.png")
    coarse.convert("P").save(pictures / "5.PNG")
    coarse.convert("LA").save(pictures / "6.png")
    Image.fromarray(np.asarray(coarse.convert("L")).astype(np.uint16) * 257).save(pictures / "7.png")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        coarse.save(pictures / f"8-{orientation}.{'png' if orientation == 6 else 'jpg'}", exif=exif)
    Image.fromarray(np.arange(1000, 1064, dtype=np.uint16).reshape(8, 8)).save("deep.png")
    coarse.crop((0, 0, 8, 8)).save("tiny.png")
    coarse.save(folder("mixed") / "1.png")
    coarse.save("mixed/2.bmp")
    Path("cut.jpg").write_bytes((pictures / "0 wide.JPG").read_bytes()[:3000])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = (np.arange(60, dtype=np.float32).reshape(10, 2, 3) - 7) / 4
    write_models()
    write_arrays(x)
    write_labelled(x)
    write_text()
    write_large_arrays(random)
    write_bad_arrays(x)
    write_pictures(random)
