"""Writes, into the current folder, models, plans and samples that each pass one limit. The large files are sparse."""

import io
import json
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image
from samples.fixtures import FLOAT, save_copier
from split.fixtures import calls, parse, residual, with_weight

GIB = 1 << 30


def field(number, payload):
    length, prefix = len(payload), bytearray([number << 3 | 2])
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes(prefix) + bytes([length]) + payload


def raw_model(name, graph):
    Path(name).write_bytes(field(7, graph) + field(8, b"\x10\x11"))


def model(nodes="y = Neg(x)", constants="", ports="(float[2] x) => (float[2] y)"):
    return parse(17, f"g {ports} {constants} {{ {nodes} }}")


def nested_loops(depth):
    """Loops of eight passes, one within another, around a node that builds nothing."""
    if not depth:
        return "y0 = Identity(x)"
    body = f"b (int64 i{depth}, bool c{depth}, float[2] s{depth}) => (bool c{depth}, float[2] y{depth - 1})"
    return f'y{depth} = Loop(eight, "", x) <body = {body} {{ {nested_loops(depth - 1)} }}>'


def thirds(count):
    """Each step makes a size that is a quotient of the one before it."""
    steps = (f"a{i} = Concat<axis=0>(t{i}, x) t{i + 1} = Slice(a{i}, zero, end, zero, three)" for i in range(count))
    constants = f"<int64[1] zero = {{0}}, int64[1] end = {{{2**63 - 1}}}, int64[1] three = {{3}}>"
    return model(f"t0 = Neg(x) {' '.join(steps)} y = Neg(t{count})", constants, "(float[n] x) => (float[m] y)")


def write_files():
    nested = b""
    for _ in range(2000):
        nested = field(1, field(5, field(6, nested)))
    raw_model("deep.onnx", nested)
    raw_model("nodes.onnx", field(1, b"") * 1_000_001)
    raw_model("records.onnx", field(13, b"") * 8_000_001)
    raw_model("fields.onnx", field(3, b"") * 32_000_001)
    raw_model("hungry.onnx", field(5, b"") * 7_000_000)
    with open("wordy.onnx", "wb") as file:
        file.write(b"\x32\x80\x80\x80\x80\x08")  # a doc_string of 2 GiB
        file.truncate(file.tell() + 2 * GIB)
    calls("laughs.onnx", 30, 2)
    calls("wide_laughs.onnx", 17, 2, last="Sum")
    wide = onnx.load("wide_laughs.onnx")
    wide.functions[-1].node[0].input.extend(["t0"] * 50_000)
    onnx.save(wide, "wide_laughs.onnx")
    calls("deep_calls.onnx", 40, 1)
    with_weight("rank.onnx", dims=[1] * 13, raw_data=bytes(4))
    with_weight("huge.onnx", dims=[1 << 32, 1 << 32], raw_data=b"")


def write_graphs():
    cube = "float[1,1,2,2,2,2,2]"
    models = {
        "attributes": model(),
        "opsets": model(),
        "sparse": model(),
        "list": model("y = Transpose(x)"),
        "sizes": model("s = ConstantOfShape<value = int64[1] {1}>(n) y = Reshape(x, s)", "<int64[1] n = {65537}>"),
        "axes": model("y = Unsqueeze(x, a)", "<int64[12] a = {0,1,2,3,4,5,6,7,8,9,10,11}>"),
        "elements": model("y = Expand(x, s)", f"<int64[3] s = {{{2**24}, {2**24}, 2}}>"),
        "spatial": model("y = Conv(x, x)", ports=f"({cube} x) => ({cube} y)"),
        "nested_sizes": thirds(3000),
        "deepest_sizes": thirds(995),
        "unrolled": model(f"{nested_loops(8)} y = Neg(y8)", "<int64 eight = {8}>"),
    }
    models["attributes"].graph.node[0].attribute.extend(helper.make_attribute(f"a{i}", i) for i in range(1025))
    models["opsets"].opset_import.extend(helper.make_opsetid(f"d{i}", 1) for i in range(4096))
    models["list"].graph.node[0].attribute.append(helper.make_attribute("perm", range(65537)))
    values, places = numpy_helper.from_array(np.ones(1, "f4"), "w"), numpy_helper.from_array(np.zeros(1, "i8"))
    models["sparse"].graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [1 << 29]))
    for name, size, body in (
        ("fold_bytes", 100_000, "m = CumSum(c, zero)"),
        ("fold_memory", 20_000, "m = CumSum(c, zero)"),
        ("fold_sum", 1_000_000, "m = Sin(c)"),
        ("fold_product", 30_000, "m = MatMul(c, c)"),
    ):
        constants = f"<float[1] one = {{1}}, int64 zero = {{0}}, int64[2] sizes = {{{size}, {size}}}>"
        models[name] = model(f"c = Expand(one, sizes) {body} s = ReduceMax<keepdims=0>(m) y = Add(x, s)", constants)
    for name, made in models.items():
        onnx.save(made, f"{name}.onnx")


def write_tar(path, **members):
    """A member is its bytes, or the number of zeros that it holds."""
    with open(path, "wb") as file:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = data if isinstance(data, int) else len(data)
            file.write(entry.tobuf())
            end = file.tell() + entry.size + -entry.size % tarfile.BLOCKSIZE
            file.write(b"" if isinstance(data, int) else data)
            file.seek(end)
        file.write(bytes(2 * tarfile.BLOCKSIZE))


def write_arrays():
    for name, shape, fortran_order in (
        ("vast", (2**40, 2**40, 3), False),
        ("long", (2**40, 2, 3), False),
        ("fortran", (2**28, 2, 3), True),
        ("axes", (1,) * 13, False),
        ("hungry", (2**27, 2, 3), False),
        ("hungry_fortran", (2**27, 2, 3), True),
    ):
        with open(f"{name}.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": fortran_order, "shape": shape})
    Path("header.npy").write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", GIB))
    Path("axes.jsonl").write_text(json.dumps({"x": np.ones((1,) * 13).tolist()}))
    np.save("x.npy", np.ones((1, 2, 3), "f4"))
    write_tar("npz.tar", **{"x.npz": 4 * GIB + 1})


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(path, width, height, notes=b""):
    """It holds the pixels of one that is 1 by 1."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(bytes(2)))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + header + notes + pixels + png_chunk(b"IEND", b""))


def write_images():
    write_png("wide.png", 65537, 1)
    write_png("vast.png", 2**14, 2**13 + 1)
    write_png("hungry.png", 2**14, 2**13)
    write_png("notes.png", 1, 1, png_chunk(b"zTXt", b"note\0\0" + zlib.compress(b"a" * 7_000_000)) * 900)
    Image.new("L", (1000, 1)).save("thin.png")
    Image.new("L", (8, 8)).save(encoded := io.BytesIO(), "JPEG", progressive=True)
    data = encoded.getvalue()
    Path("scans.jpg").write_bytes(data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 500 + data[-2:])
    with open("heavy.png", "wb") as file:
        file.truncate(4 * GIB + 1)


if __name__ == "__main__":
    save_copier("rows.onnx", x=(FLOAT, ["n", 2, 3]))
    save_copier("picture.onnx", x=(FLOAT, ["n", 3, "h", "w"]))
    save_copier("long_name.onnx", **{"x" * 70_000: (FLOAT, ["n", 2, 3])})
    write_tar("program.plan", format=b"quench plan 1\n", **{"program.json": GIB + 1})
    onnx.save(residual(150, 18), "parts.onnx")
    write_files()
    write_graphs()
    write_arrays()
    write_images()
