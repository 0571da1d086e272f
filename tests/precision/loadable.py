"""Files that mean what their source does, and that ONNX Runtime loads under its default options: loadable.py CHECK.."""

import re
import subprocess
from pathlib import Path

import onnx
from trial import Trial, main, tool

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
TENSORFLOW = (
    'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "{}"> (x, none, mixed)'
)
# The opset, and nodes from x, which is positive and [2, 4, 5, 10], to y.
OLD_FORMS = [
    (10, "y = Resize (x, mixed)"),
    (10, "s = Concat <axis = 0> (ones, shrink) y = Resize (x, s)"),
    (10, "least = ReduceMin <keepdims = 0> (x) z = Floor (least) s = Add (mixed, z) y = Resize (x, s)"),
    (10, 'y = Resize <mode = "linear"> (x, mixed)'),
    (11, TENSORFLOW.format("floor")),
    (12, TENSORFLOW.format("round_prefer_floor")),
    (7, "y = Upsample <scales = [1.0, 1.0, 1.5, 2.5]> (x)"),
    (9, 's = Concat <axis = 0> (ones, grow) y = Upsample <mode = "linear"> (x, s)'),
    (8, "y = MeanVarianceNormalization <normalize_variance = 1> (x)"),
    (9, "d, mask = Dropout <ratio = 0.5> (x) z = Sub (mask, mask) y = Add (d, z)"),
    (9, "y = Slice <starts = [1, -4], ends = [100, -1], axes = [1, 3]> (x)"),
    (9, "y, at = TopK <k = 3, axis = 2> (x)"),
    (10, "y = Clip <max = 0.5> (x)"),
    (
        10,
        'p = Pad <pads = [0,0,1,-2,0,0,0,1], value = 2.0> (x) y = Pad <pads = [0,0,1,2,0,0,2,1], mode = "reflect"> (p)',
    ),
    (10, "v, at = TopK (x, two) z = Neg (v) y = Scatter <axis = 3> (x, at, z)"),
    (12, "a = Softmax (x) b = LogSoftmax <axis = -2> (x) c = Hardmax <axis = 2> (x) y = Sum (a, b, c)"),
    (12, "u = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze <axes = [0, 5]> (u)"),
    (12, "a, b = Split <axis = 2, split = [2, 3]> (x) c, y = Split <axis = -1> (b)"),
    (7, "y = BatchNormalization <spatial = 1> (x, mixed, mixed, mixed, mixed)"),
    (15, "y = RoiAlign <output_height = 2, output_width = 3> (x, box, first)"),
    (19, 'g = Slice (x, first, two, last) y = GridSample <mode = "bilinear"> (x, g)'),
    (19, "g = Slice (x, first, two, last) y = DFT (g)"),
    (18, "y = GroupNormalization <num_groups = 2> (x, grow, shrink)"),
    *((12, f"y = Reduce{name} <axes = [1, -1]> (x)") for name in REDUCTIONS),
]
# Quench runs only their newer forms, so the judge has no source to compare with.
WITHDRAWN = [
    (8, "y = Affine <alpha = 2.0, beta = 1.0> (x)"),
    (8, "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0, 4.0]> (x)"),
]
CONSTANTS = """float[4] mixed = {1, 1, 0.6, 1.7}, float[2] ones = {1, 1}, float[2] shrink = {0.6, 0.7},
    float[2] grow = {1.5, 2}, float[0] none = {}, int64[1] two = {2},
    int64[1] first = {0}, int64[1] last = {3}, float[1,4] box = {0.5, 1, 7, 3}"""


def old_form(name, opset, nodes):
    text = f"{name} (float[2,4,5,10] x) => (float[?,?,?,?] y) <{CONSTANTS}> {{ {nodes} }}"
    return Trial(text, opset, x=lambda x: abs(x) + 0.001)


def upgrades():
    """Every change in the upgrader's table has a form here, unless it is refused."""
    for number, (opset, nodes) in enumerate(OLD_FORMS):
        old_form(f"form{number}", opset, nodes).build().is_within(1e-4).quantize("--fp16").is_within(1e-4)
    for number, (opset, nodes) in enumerate(WITHDRAWN):
        old_form(f"withdrawn{number}", opset, nodes).quantize("--fp16").is_within(1e-4)
    table = (Path(__file__).parents[2] / "lib/onnx/upgrade.c").read_text()
    for changed, operator in re.findall(r'\{(\d+), "(\w+)", (?!refuse)', table):
        assert any(opset < int(changed) and f"= {operator} " in nodes for opset, nodes in OLD_FORMS + WITHDRAWN), (
            operator
        )


def refusal(path):
    done = subprocess.run(["onnx-qdq", path, "--fp16"], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    return done.stderr


def refusals():
    assert "no newer form" in refusal(old_form("rounded_up", 11, TENSORFLOW.format("ceil")).path)


def function_opsets():
    """A function's nodes mean what they do in its own opset."""
    model = old_form("caller", 13, "y = local.normalize (x)").model
    text = '<domain: "local", opset_import: ["" : 11]> normalize (a) => (b) { b = Softmax (a) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="local", version=1)
    onnx.save(model, "caller.onnx")
    plain = old_form("plain", 11, "y = Softmax (x)")
    plain.manifest = tool("onnx-split", "caller.onnx")
    plain.build().is_within(1e-4).quantize("--fp16").is_within(1e-4)


def optimized():
    """What ONNX Runtime's optimizer rearranges around a DQ."""
    text = """layers (float[1,16,32] x, float[32,32] w_a, float[32] w_b, float[32,32] w_c)
        => (float[1,16,32] a, float[1,16,32] y) {
        a = MatMul (x, w_a)
        b = Add (a, w_b)
        c = MatMul (b, w_c)
        y = Add (c, w_b)
    }"""
    trial = Trial(text).calibrate()
    for options in ((), ("--plain",), ("--zero-points",), ("--fp8",)):
        trial.quantize(*options).is_within(0.08)
    text = """pooled (float[1,16,8,8] x, float[16,16,3,3] w_a) => (float[1,16,3,3] y) {
        a = Conv (x, w_a)
        y = MaxPool <kernel_shape = [2,2], strides = [2,2]> (a)
    }"""
    trial = Trial(text).calibrate()
    for options in ((), ("--plain",), ("--plain", "--zero-points")):
        trial.quantize(*options).is_within(0.08)


def fused_attention():
    text = """masked (float[N,T,32] x, float[32,96] w_qkv, float[96] w_bias, int32[N] starts, int32[N,1] column,
        float[2,N,2,S,16] past) => (float[N,T,32] y, float[N,T,32] z, float[2,N,2,?,16] present) <int32 six = {6}> {
        ends = Add (starts, six)
        bounds = Concat <axis = 0> (ends, starts)
        y, present = com.microsoft.Attention <num_heads = 2> (x, w_qkv, w_bias, bounds, past)
        z = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, w_qkv, w_bias, column)
    }"""
    Trial(text).calibrate().quantize().has_share("int8", 0.5).is_within(0.08)


if __name__ == "__main__":
    main(globals())
