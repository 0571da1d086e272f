"""Writes the small models that the suites on reading, upgrading and cutting use: fixtures.py GROUP FOLDER."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)


def parse(opset, text, more=""):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{more}]> {text}')


def weight(name, *sizes):
    return numpy_helper.from_array((RANDOM.normal(size=sizes) / np.sqrt(sizes[0])).astype(np.float32), name)


def external_weight(name, dims, **entries):
    listed = [onnx.StringStringEntryProto(key=key, value=value) for key, value in entries.items()]
    return TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=dims, data_location=TensorProto.EXTERNAL, external_data=listed
    )


def model_of(nodes, weights, width, output):
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in ("x", output)]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def residual(blocks=8, width=32):
    """Blocks that widen fourfold inside, so that the least data crosses between them. Each uses the input's shape."""
    nodes, weights = [helper.make_node("Shape", ["x"], ["shape"]), helper.make_node("Identity", ["x"], ["h0"])], []
    for i in range(blocks):
        weights += [weight(f"up{i}", width, 4 * width), weight(f"down{i}", 4 * width, width)]
        steps = [
            ("MatMul", [f"h{i}", f"up{i}"], f"wide{i}"),
            ("Relu", [f"wide{i}"], f"active{i}"),
            ("MatMul", [f"active{i}", f"down{i}"], f"narrow{i}"),
            ("Reshape", [f"narrow{i}", "shape"], f"shaped{i}"),
            ("Add", [f"h{i}", f"shaped{i}"], f"h{i + 1}"),
        ]
        nodes += [helper.make_node(op, reads, [made], f"{op}_{made}") for op, reads, made in steps]
    return model_of(nodes, weights, width, f"h{blocks}")


def chain(count, planted):
    """Each node also reads one from far back. `planted` gives the operators of some."""
    nodes = []
    for i in range(count):
        last, earlier = (f"t{k}" if k >= 0 else "x" for k in (i - 1, i - 7))
        op = planted.get(i, "Max" if i % 2 else "Tanh")
        nodes.append(helper.make_node(op, [last, earlier] if op == "Max" else [last], [f"t{i}"], f"n{i}"))
    return model_of(nodes, [], 4, f"t{count - 1}")


def external(model, path, **options):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, **options)


def cutting():
    model = residual()
    onnx.save(model, "residual.onnx")
    external(model, "scattered/model.onnx", all_tensors_to_one_file=False)
    onnx.save(chain(500, {337: "Softsign"}), "planted.onnx")
    onnx.save(chain(60, {10: "Softsign", 50: "Softplus"}), "pair.onnx")
    onnx.save(chain(60, {20: "Mystery", 40: "Enigma"}), "unsupported.onnx")
    onnx.save(parse(17, 'g (float[2] x) => (float[2] y) { "a,b" = Neg(x) c = Exp("a,b") y = Abs(c) }'), "commas.onnx")
    body = '"/a/0" = Neg(x) "/b/0" = Exp(x) "/c/0" = Tanh("/a/0") y = Add("/b/0", "/c/0")'
    onnx.save(parse(17, f"g (float[n,32] x) => (float[n,32] y) {{ {body} }}"), "slashes.onnx")
    np.savez("x.npz", x=RANDOM.normal(size=(3, 32)).astype(np.float32))
    os.mkdir("samples")
    for i in range(12):
        np.savez(f"samples/{i:02}.npz", x=RANDOM.normal(size=(1 + i % 3, 32)).astype(np.float32))


def heavy(layers=34, width=4096):
    """2.3 GB of weights, a file a layer, with samples and the output for the first. Holds one layer at a time."""
    os.mkdir("heavy")
    os.mkdir("samples")
    samples = RANDOM.standard_normal((2, 4, width), np.float32)
    values = RANDOM.standard_normal(width * width + layers, np.float32) / np.float32(8 * np.sqrt(width))
    nodes, weights, state, last = [], [], samples[0], "x"
    for i in range(layers):
        matrix = values[i : i + width * width].reshape(width, width)
        matrix.tofile(f"heavy/w{i}")
        state = state + state @ matrix
        weights.append(external_weight(f"w{i}", [width, width], location=f"w{i}"))
        nodes.append(helper.make_node("MatMul", [last, f"w{i}"], [f"p{i}"], f"layer{i}"))
        nodes.append(helper.make_node("Add", [last, f"p{i}"], [last := f"h{i}" if i + 1 < layers else "y"]))
    onnx.save(model_of(nodes, weights, width, "y"), "heavy/model.onnx")
    np.save("y.npy", state)
    for i, sample in enumerate(samples):
        np.savez(f"samples/{i}.npz", x=sample)


OLD_FORMS = {
    "slice_topk": (9, "x) => (float[2,2,2] y) { s = Slice<starts=[1], ends=[3], axes=[1]>(x) y, i = TopK<k=2>(s) }"),
    "clip_pad": (9, "x) => (float[2,3,6] y) { c = Clip<min=-0.5>(x) y = Pad<pads=[0,0,1,0,0,1], value=2.0>(c) }"),
    "clip_double": (9, "x) => (double[2,3,4] y) { d = Cast<to=11>(x) y = Pad<pads=[0,0,0,0,0,0], value=1.0>(d) }"),
    "upsample": (7, "x) => (float[2,3,10] y) { y = Upsample<scales=[1.0,1.0,2.5]>(x) }"),
    "shrink": (10, "x) => (float[2,3,2] y) <float[3] s = {1,1,0.6}> { y = Resize(x, s) }"),
    "softmax": (11, "x) => (float[2,3,4] y) { a = Softmax(x) b = LogSoftmax<axis=-2>(a) y = Softmax<axis=2>(b) }"),
    "squeeze": (11, "x) => (float[2,1,4] y) { a = ReduceSum<axes=[1]>(x) b = Squeeze(a) y = Unsqueeze<axes=[1]>(b) }"),
    "split": (11, "x) => (float[2,2,2] y) { a, b = Split<axis=1, split=[1,2]>(x) c, y = Split<axis=2>(b) }"),
    "reduce": (13, "x) => (float[2] y) { a = ReduceMean<axes=[2]>(x) y = ReduceL2<axes=[1,2], keepdims=0>(a) }"),
    "dropout": (10, "x) => (float[2,3,4] y) { y, mask = Dropout<ratio=0.3>(x) }"),
    "scatter": (9, "x) => (float[2,3,4] y) <int64[1,1,1] i = {1}, float[1,1,1] v = {7}> { y = Scatter(x, i, v) }"),
    "dft": (17, "x) => (float[2,3,4,2] y) <int64[1] a = {3}> { u = Unsqueeze(x, a) y = DFT(u) }"),
    "grid_sample": (
        16,
        "x) => (float[1,2,1,1] y) <int64[1] a = {0}, float[1,1,1,2] at = {0.3,-0.2}>"
        '{ u = Unsqueeze(x, a) y = GridSample<mode="bicubic">(u, at) }',
    ),
    "roi_align": (
        10,
        "x) => (float[1,2,2,2] y) <float[1,4] box = {0.5,0.5,3,2}, int64[1] at = {0}>"
        "{ u = Unsqueeze<axes=[0]>(x) y = RoiAlign<output_height=2, output_width=2>(u, box, at) }",
    ),
    "group_norm": (
        18,
        "x) => (float[2,4,3] y) <float[2] s = {2,3}, float[2] b = {1,-1}>"
        "{ t = Transpose<perm=[0,2,1]>(x) y = GroupNormalization<num_groups=2>(t, s, b) }",
    ),
    "branch": (
        11,
        "x) => (float[2,1,4] y) <bool c = {1}> { y = If(c) <"
        "then_branch = t () => (float[2,1,4] a) { a = ReduceMax<axes=[1]>(x) },"
        "else_branch = e () => (float[2,1,4] b) { b = ReduceMin<axes=[1]>(x) }> }",
    ),
}


def old():
    for name, (opset, text) in OLD_FORMS.items():
        onnx.save(parse(opset, f"g (float[2,3,4] {text}"), f"{name}.onnx")
    imports = '<domain: "local", opset_import: ["": 13, "local": 1]>'
    text = f"""g (float[2,3,4] x) => (float[2,1,1] y) {{ a = local.outer<along=[1]>(x) y = local.outer<along=[2]>(a) }}
        {imports} outer <along> (p) => (q) {{ t = local.inner<which: ints = @along>(p) q = Neg(t) }}
        {imports} inner <which> (p) => (q) {{ t = Exp(p) q = ReduceMax<axes: ints = @which>(t) }}"""
    onnx.save(parse(13, text, ', "local": 1'), "functions.onnx")


def save_sum(name, tensor):
    onnx.save(model_of([helper.make_node("Add", ["x", "w"], ["y"])], [tensor], 4, "y"), name)


def with_weight(name, **fields):
    save_sum(name, TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))


def with_weight_at(name, **entries):
    save_sum(name, external_weight("w", [4], **entries))


def calls(name, depth, copies, last="Neg"):
    """Each function calls the next one `copies` times."""
    text = "g (float[2] x) => (float[2] y) { y = local.f0(x) }"
    for i in range(depth):
        op = f"local.f{i + 1}" if i + 1 < depth else last
        body = " ".join(f"t{k + 1} = {op}(t{k})" for k in range(copies))
        text += f'<domain: "local", opset_import: ["": 17, "local": 1]> f{i} (t0) => (t{copies}) {{ {body} }}'
    onnx.save(parse(17, text, ', "local": 1'), name)


def bad():
    calls("recursive.onnx", 2, 1, last="local.f0")
    with_weight("negative.onnx", dims=[-4], raw_data=bytes(16))
    with_weight("few_values.onnx", dims=[4], float_data=[1, 2])
    for name, body in {
        "cycle": "a = Add(x, y) y = Neg(a)",
        "undefined": "y = Add(x, ghost)",
        "twice": "y = Neg(x) y = Abs(x)",
        "no_output": "a = Neg(x)",
        "unsorted": "y = Exp(a) a = Neg(x)",
    }.items():
        onnx.save(parse(17, f"g (float[2] x) => (float[2] y) {{ {body} }}"), f"{name}.onnx")
    os.mkdir("inner")
    Path("outside.bin").write_bytes(bytes(16))
    Path("inner/short.bin").write_bytes(bytes(15))
    os.symlink("../outside.bin", "inner/link.bin")
    os.mkfifo("inner/pipe.bin")
    places = {"parent": "../outside.bin", "absolute": os.path.abspath("outside.bin")}
    for name in ("parent", "absolute", "link", "short", "missing", "pipe", "pointer"):
        with_weight_at(f"inner/{name}.onnx", location=places.get(name, f"{name}.bin"))
    with_weight_at("inner/far.onnx", location="short.bin", offset=str(2**63 - 1))
    for name in ("pointer.onnx", "inner/pointer.bin"):
        Path(name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n")
    external(residual(1), "hub/model.onnx", location="model.onnx_data")


if __name__ == "__main__":
    os.makedirs(sys.argv[2], exist_ok=True)
    os.chdir(sys.argv[2])
    {"cutting": cutting, "old": old, "bad": bad, "heavy": heavy}[sys.argv[1]]()
