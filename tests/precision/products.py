"""Every product with constant weights is quantized: products.py CHECK.."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from trial import Trial, main

# An input, weights, the result's shape, and the nodes.
SPELLINGS = [
    ("N,T,32", "32,4,16", "N,T,4,16", 'y = Einsum <equation = "abc,cde->abde"> (x, w_a)'),
    ("N,4,T,16", "16,32,4", "N,T,32", 'y = Einsum <equation = "bhtd,deh->bte"> (x, w_a)'),
    ("N,32,H,W", "48,32", "N,48,H,W", 'y = Einsum <equation = "oc,bchw->bohw"> (w_a, x)'),
    ("N,T,32", "3,32,16", "3,N,T,16", 'y = Einsum <equation = "btc,scd->sbtd"> (x, w_a)'),
    ("N,T,4,32", "4,32,16", "N,T,4,16", 'y = Einsum <equation = "bthd,hde->bthe"> (x, w_a)'),
    ("N,4,T,32", "4,32,16", "N,4,T,16", "y = MatMul (x, w_a)"),
    ("T,32", "1,1,32,48", "1,1,T,48", "y = MatMul (x, w_a)"),
    ("N,1,T,32", "1,32,48", "N,1,T,48", "y = MatMul (x, w_a)"),
    ("N,32,T", "48,32", "N,48,T", "y = MatMul (w_a, x)"),
    ("32,T", "48,32", "48,T", "y = MatMul (w_a, x)"),
    ("T,32", "32,48", "48,T", "y = Gemm <transA = 1, transB = 1, alpha = 0.5> (w_a, x)"),
    ("T,32", "32,32", "T,32", "y = Gemm <beta = 0.5> (x, w_a, x)"),
    ("N,T,32", "48,32", "N,T,48", "y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (x, w_a)"),
]


def all_int8(trial):
    return trial.calibrate().quantize().has_share("int8", 0.95).is_within(0.05)


def spellings():
    for number, (x, weights, y, nodes) in enumerate(SPELLINGS):
        all_int8(Trial(f"spelling{number} (float[{x}] x, float[{weights}] w_a) => (float[{y}] y) {{ {nodes} }}"))
    x, weights, y, nodes = SPELLINGS[1]
    text = f"half (float16[{x}] x, float16[{weights}] w_a) => (float16[{y}] y) {{ {nodes} }}"
    all_int8(Trial(text))
    assert Trial(text).quantize("--int4").is_within(0.2).share == {"fp16": 1}


def after_other_types():
    text = """sequence (float[N,T,32] x, float[32,64] w_a, float[32,32] w_b) => (float[N,T,32] y)
        <int64 size = {32}, int64 second = {1}> {
        a = MatMul (x, w_a)
        halves = SplitToSequence <axis = 2> (a, size)
        half = SequenceAt (halves, second)
        y = MatMul (half, w_b)
    }"""
    all_int8(Trial(text))
    text = """pixels (int32[N,3,H,W] x, float[16,3,3,3] w_a, float[16,16,1,1] w_b) => (float[N,16,?,?] y) {
        real = Cast <to = 1> (x)
        a = Conv (real, w_a)
        y = Conv (a, w_b)
    }"""
    random = np.random.default_rng(0)
    all_int8(Trial(text, x=lambda x: random.integers(0, 256, x.shape)))


BRANCHES = """branches (float[N,T,32] x, bool[2] flags, float[32,32] w_a, float[32,32] w_b, float[32,32] w_c)
    => (float[N,T,32] y) <int64 first = {0}, int64 second = {1}> {
    a = MatMul (x, w_a)
    outer = Gather (flags, first)
    inner = Gather (flags, second)
    z = If (outer) <
        then_branch = yes () => (float[N,T,32] out) {
            [product] b = MatMul (a, w_b)
            c = Relu (b)
            out = If (inner) <
                then_branch = deep () => (float[N,T,32] d) { [product] d = MatMul (c, w_c) },
                else_branch = none () => (float[N,T,32] d) { d = Add (a, c) }>
        },
        else_branch = no () => (float[N,T,32] out) {
            [product] b = MatMul (x, w_c)
            out = Einsum <equation = "ntc,dc->ntd"> (b, w_b)
        }>
    y = MatMul (z, w_a)
}"""


def branches():
    """They nest, share names and weights, and are judged each way. One that no sample takes stays in float."""
    trial = Trial(BRANCHES).calibrate(80).quantize().has_share("int8", 1)
    for flags in ([0, 0], [1, 0], [1, 1]):
        trial.is_within(0.05, flags=flags)
    layers = json.loads(Path(trial.calibrate(80, flags=[1, 0]).quantize().built["quant"]["recipe"]).read_text())[
        "layers"
    ]
    assert [layer["reason"] for layer in layers.values() if layer["precision"] != "int8"].count(
        "no sample reached it"
    ) == 1, layers
    trial.is_within(0.05, flags=[1, 0])
    text = """ranks (float[2,8,32] x, bool flat, float[32,32] w_a, float[32,32] w_b) => (float[16,32] y)
        <int64[2] rows = {16, 32}> {
        a = MatMul (x, w_a)
        b = If (flat) <then_branch = yes () => (c) { c = Flatten (a) }, else_branch = no () => (d) { d = Relu (a) }>
        f = Reshape (b, rows)
        y = MatMul (f, w_b)
    }"""
    all_int8(Trial(text))


# A loop's inputs and results, and its node. Each has an input `x`, and products before it and after.
LOOPS = {
    "scan": """last, z = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        body = step (float[N,32] state, float[N,32] a) => (float[N,32] next, float[N,32] out) {
            p = MatMul (a, w_b)
            r = Gemm <transB = 1> (state, w_c)
            sum = Add (p, r)
            next = Tanh (sum)
            out = Einsum <equation = "nc,dc->nd"> (next, w_b)
        }> (mean, a)""",
    "short": """z = Loop (three, yes, a)
        <body = step (int64 i, bool go, float[N,T,32] h) => (bool on, float[N,T,32] next) {
            on = Identity (go)
            p = MatMul (h, w_b)
            r = MatMul (a, w_c)
            next = Add (p, r)
        }>""",
    "until": """z = Loop ("", yes, a)
        <body = step (int64 i, bool go, float[N,T,32] h) => (bool on, float[N,T,32] next) {
            on = Less (i, three)
            p = MatMul (h, w_b)
            next = Loop (three, yes, p) <body = inner (int64 k, bool go, float[N,T,32] h)
                => (bool again, float[N,T,32] out) {
                again = Identity (go)
                t = Tanh (h)
                r = MatMul (t, w_c)
                out = Add (p, r)
            }>
        }>""",
}
PICKED = """z = Loop (three, yes, a) <body = step (int64 i, bool go, float[N,T,32] h) => (bool on, float[N,T,32] next) {
    on = Identity (go)
    w = Gather (w_d, i)
    next = MatMul (h, w)
}>"""


def looped(name: str, nodes: str) -> Trial:
    return Trial(f"""{name} (float[N,T,32] x, float[32,32] w_a, float[32,32] w_b, float[32,32] w_c, float[3,32,32] w_d)
        => (float[N,T,32] y) <int64 three = {{3}}, bool yes = {{1}}> {{
        a = MatMul (x, w_a)
        mean = ReduceMean <axes = [1], keepdims = 0> (a)
        {nodes}
        y = MatMul (z, w_a)
    }}""")


def loops() -> None:
    """Weights that each pass picks anew are not constant, so that product stays as it is."""
    for name, nodes in LOOPS.items():
        looped(name, nodes).calibrate().quantize().has_share("int8", 1).is_within(0.08)
    looped("scan", LOOPS["scan"]).calibrate().quantize("--max-error", "0.02").is_within(0.03)
    looped("short", LOOPS["short"]).quantize("--int4", "--block-size", "32").has_share("int4", 0.85).is_within(0.3)
    looped("picked", PICKED).calibrate().quantize().is_within(0.05)


def convolutions():
    text = """deformed (float[N,16,H,W] x, float[N,36,H,W] offsets, float[N,18,H,W] mask, float[64,8,3,3] w_a,
        float[64] w_b) => (float[N,64,H,W] y) {
        y = DeformConv <pads = [1,1,1,1], group = 2, offset_group = 2> (x, w_a, offsets, w_b, mask)
    }"""
    all_int8(Trial(text, opset=19))
    for group in (2, 16):
        ports = f"(float[N,16,H,W] x, float[16,{32 // group},4,4] w_a) => (float[N,32,?,?] y)"
        all_int8(Trial(f"enlarged {ports} {{ y = ConvTranspose <group = {group}, strides = [2,2]> (x, w_a) }}"))
    text = """level (float[N,16,H,W] x, float[16,16,3,3] w_a, float[16] w_b) => (float[N,16,H,W] y) {
        a = Conv <pads = [1,1,1,1]> (x, w_a, w_b)
        y = Add (a, x)
    }"""
    for level in (0, 0.1):
        all_int8(Trial(text, w_a=lambda w, level=level: w * 0 + level))


def partly_quantized():
    """The pair after the first layer does not cut off what follows, and the first layer is left as it was."""
    text = """partly (float[N,32] x, float[32,32] w_a, float[32,32] w_b, float[32,32] w_c) => (float[N,32] y)
        <float step = {0.03}, float small = {0.005}, int8 zero = {0}> {
        codes = QuantizeLinear (x, step, zero)
        rounded = DequantizeLinear (codes, step, zero)
        first = QuantizeLinear (w_a, small, zero)
        weights = DequantizeLinear (first, small, zero)
        [stem] a = MatMul (rounded, weights)
        b = QuantizeLinear (a, step, zero)
        c = DequantizeLinear (b, step, zero)
        d = Relu (c)
        e = MatMul (d, w_b)
        last = QuantizeLinear (w_c, small, zero)
        more = DequantizeLinear (last, small, zero)
        y = MatMul (e, more)
    }"""
    nodes = all_int8(Trial(text)).quantized.graph.node
    assert next(node for node in nodes if node.name == "stem").input == ["rounded", "weights"]


PADDED = """padded (float[N,16,{sizes}] x, float[16,16,1,1] w_a, float[16,16,3,3] w_b, float[16,1,5,3] w_c,
    float[16,16,3,3] w_d, float[16,4,2,2] w_e) => (float[N,16,?,?] y) {{
    a = Conv (x, w_a)
    b = Relu (a)
    c = Conv <pads = [1,1,1,1]> (b, w_b)
    d = HardSwish (c)
    e = Conv <pads = [2,0,1,2], group = 16, strides = [2,1]> (d, w_c)
    f = Relu (e)
    g = MaxPool <kernel_shape = [1,2], strides = [1,2]> (f)
    h = Conv <pads = [2,2,2,2], dilations = [2,2]> (g, w_d)
    i = Add (h, g)
    j = Softplus (i)
    y = Conv <auto_pad = "SAME_LOWER", group = 4> (j, w_e)
}}"""


def padded_shifts():
    """More shifts give less error, and no more kernels. A model gets them all only if it is over its budget."""
    for sizes in ("24,24", "SIDE,SIDE"):
        trial, errors, kernels = Trial(PADDED.format(sizes=sizes)).calibrate(), [], set()
        for shifts in ("none", "free", "all"):
            trial.random = np.random.default_rng(2)
            trial.quantize("--padded-shifts", shifts, "--max-error", "inf").has_share("int8", 1).is_within(0.05)
            errors.append(trial.errors[0])
            kernels.add(trial.kernels)
        assert errors[0] > errors[1] > errors[2] * 1.1, errors
        assert len(kernels) == 1, kernels
    for budget, expected in (("0.08", "free"), ("0.001", "all")):
        recipe = trial.quantize("--max-error", budget).built["quant"]["recipe"]
        assert json.loads(Path(recipe).read_text())["settings"]["padded_shifts"] == expected
    first = trial.quantize("--max-error", str(errors[2])).quantized
    assert trial.quantize("--recipe", str(Path(recipe).rename("first.json"))).quantized == first


def level_channels():
    """Half of the channels hardly vary, so each rounds the same way everywhere. The bias makes up for that."""
    for taps, pads in ((1, 0), (3, 1)):
        text = f"""level{taps} (float[N,16,SIDE,SIDE] x, float[32,16,1,1] w_a, float[32] w_b,
            float[16,32,{taps},{taps}] w_c) => (float[N,16,1,1] y) {{
            a = Conv (x, w_a, w_b)
            b = Conv <pads = [{pads},{pads},{pads},{pads}]> (a, w_c)
            y = GlobalAveragePool (b)
        }}"""
        gains = np.repeat([4, 0.001], 16).reshape(32, 1, 1, 1)
        trial = Trial(text, w_a=lambda w, gains=gains: w * gains, w_b=np.linspace(-0.4, 0.4, 32)).calibrate()
        trial.quantize("--smoothing", "off", "--max-error", "inf", "--exclude", "GlobalAveragePool")
        trial.has_share("int8", 1).is_within(0.02)


def codes_of(trial):
    kinds = (onnx.TensorProto.INT8, onnx.TensorProto.INT4, onnx.TensorProto.FLOAT8E4M3FN)
    tensors = [tensor for tensor in trial.quantized.graph.initializer if tensor.data_type in kinds and tensor.dims]
    return numpy_helper.to_array(tensors[0]).astype(np.float32)


def pruned():
    kept = np.random.default_rng(0).permuted(np.tile([0, 0, 1, 1], (32, 64, 1)), axis=2).swapaxes(1, 2).reshape(128, 64)
    text = "pruned (float[N,T,128] x, float[128,64] w_a) => (float[N,T,64] y) { a = MatMul (x, w_a) y = Relu (a) }"
    trial = Trial(text, w_a=lambda w: w * kept, x=lambda x: x.cumsum(2)).calibrate()
    for precision in ("--int8", "--fp8", "--int4"):
        assert not codes_of(trial.quantize(precision, "--max-error", "1"))[kept == 0].any(), precision


def blocks():
    for length, expected in ((576, [64]), (256, [128]), (200, [])):
        text = f"blocks (float[N,{length}] x, float[{length},32] w_a) => (float[N,32] y)"
        text += "{ a = MatMul (x, w_a) y = Relu (a) }"
        nodes = Trial(text).calibrate().quantize("--int4").is_within(0.25).quantized.graph.node
        assert [entry.i for node in nodes for entry in node.attribute if entry.name == "block_size"] == expected


LONG = """long (float[{x}] x, float[{weights}] {name}) => (float[{y}] y)
    <float step = {{0.0078125}}, {kind} zero = {{{zero}}}> {{
    a = QuantizeLinear (x, step, zero)
    b = DequantizeLinear (a, step, zero)
    c = QuantizeLinear ({name}, step, zero)
    d = DequantizeLinear (c, step, zero)
    y = {product} (b, d)
}}"""


def second_row_high(x):
    x[1] = 2
    return x


def long_sums():
    """Every code is near its limit, so that a sum in 32 bits would wrap."""
    for x, weights, y, product, kind, zero, name in (
        ("2,140000", "140000,16", "2,16", "MatMul", "int8", 0, "w_a"),
        ("2,80000", "80000,16", "2,16", "MatMul", "uint8", 3, "w_a"),
        ("2,32000,3,3", "16,16000,3,3", "2,16,1,1", "Conv <group = 2>", "int8", 0, "w_a"),
        ("2,LONG", "LONG,16", "2,16", "MatMul", "int8", 0, "other"),
    ):
        text = LONG.format(x=x, weights=weights, y=y, product=product, kind=kind, zero=zero, name=name)
        trial = Trial(text, x=second_row_high, **{name: lambda values: np.where(values < -2 * values.std(), 0.9, 2)})
        trial.build().has_share("int8", 1).is_within(0.001)


if __name__ == "__main__":
    main(globals())
