"""Where 16-bit floats go: half.py CHECK.."""

from pathlib import Path

import numpy as np
import onnx
from trial import Trial, main, tool

NEAR, FAR = np.arange(16).reshape(2, 8), 6000 + np.arange(16).reshape(2, 8)
FREQUENCIES = 10000.0 ** (-np.arange(32) / 32)
ANGLES = {
    "product": "angles = MatMul (column, w_frequencies)",
    "pointwise": "angles = Mul (column, w_frequencies)",
    "einsum": 'angles = Einsum <equation = "nti,ij->ntj"> (column, w_frequencies)',
}


def positions():
    """Integer or float positions, however they become angles. The layers around them stay narrow."""
    for kind in ("int64", "float"):
        for name, angles in ANGLES.items():
            text = f"""{name} (float[N,T,32] x, {kind}[N,T] at, float[1,32] w_frequencies, float[32,64] w_a,
                float[64,64] w_b) => (float[N,T,64] y) <int64[1] last = {{2}}> {{
                real = Cast <to = 1> (at)
                column = Unsqueeze (real, last)
                {angles}
                both = Concat <axis = 2> (angles, angles)
                table = Cos (both)
                a = MatMul (x, w_a)
                turned = Mul (a, table)
                y = MatMul (turned, w_b)
            }}"""
            trial = Trial(text, w_frequencies=FREQUENCIES[None], at=FAR)
            trial.build("--fp16").has_share("fp16", 0.99).is_within(0.002)
            trial.build("--bf16").has_share("bf16", 0.99).is_within(0.02)
        trial.calibrate(at=NEAR).quantize("--fp16").has_share("fp16", 0.99).is_within(0.002)


def counts():
    """What grows with an integer stays wide up to the norm that bounds it. A mask is no such integer."""
    text = """counts (float[N,T,32] x, int64[N,T,1] step, int64[N,T,1] mask, float[32,32] w_a, float[32,32] w_b,
        float[32,32] w_c, float[32] w_gain) => (float[N,T,32] y, bool[N,T,1] used) {
        used = Cast <to = 9> (mask)
        kept = Cast <to = 1> (mask)
        masked = Mul (x, kept)
        a = MatMul (masked, w_a)
        real = Cast <to = 1> (step)
        b = Mul (a, real)
        c = MatMul (b, w_b)
        d = LayerNormalization (c, w_gain)
        y = MatMul (d, w_c)
    }"""
    trial = Trial(text, step=lambda step: step + 100000)
    trial.build("--fp16").has_share("fp16", 0.66).is_within(0.002)
    trial.calibrate(step=lambda step: step + 1).quantize("--fp16", "--exclude", "^c$|^d$").is_within(0.002)


def boxes():
    """Boxes that are set apart by their class, where calibration sees class 0 alone."""
    text = """boxes (float[1,64,32] x, float[1,64,4] classes, float[32,2] w_centres, float[32,1] w_scores)
        => (int64[K,3] kept) <float size = {12}, float apart = {7680}, float spread = {10}, int64[1] most = {64},
        float[1] overlap = {0.45}> {
        near = MatMul (x, w_centres)
        low = Mul (near, spread)
        high = Add (low, size)
        corners = Concat <axis = 2> (low, high)
        class = ArgMax <axis = 2> (classes)
        real = Cast <to = 1> (class)
        offset = Mul (real, apart)
        moved = Add (corners, offset)
        column = MatMul (x, w_scores)
        scores = Transpose <perm = [0,2,1]> (column)
        kept = NonMaxSuppression (moved, scores, most, overlap)
    }"""
    trial = Trial(text, classes=lambda classes: classes + np.array([0, 0, 0, 50]))
    trial.build("--fp16").has_share("fp16", 1).is_within(0)
    trial.calibrate(classes=lambda classes: classes + np.array([50, 0, 0, 0]))
    trial.quantize("--fp16").has_share("fp16", 1).is_within(0)


CHAIN = """chain (float[N,32] x, float[32,32] w_a, float[32,32] w_b, float[32,32] w_c) => (float[N,32] y) {
    a = MatMul (x, w_a)
    b = Relu (a)
    c = MatMul (b, w_b)
    y = MatMul (c, w_c)
}"""


def weights():
    """Weights beyond FP16 either way, and weights that fit but whose results do not."""
    for gain in (1e6, 1e-9, 6e4):
        trial = Trial(CHAIN, w_a=lambda w, gain=gain: w * gain, w_b=lambda w, gain=gain: w / gain)
        trial.build("--fp16").has_share("fp16", 0.33).is_within(0.002)
        trial.quantize("--fp16").has_share("fp16", 0.33).is_within(0.002)
    Trial(CHAIN, w_a=lambda w: w * 1e9).build("--bf16").has_share("bf16", 1).is_within(0.02)


def faint_channels():
    """Half of the channels underflow, and weights, a factor or a divisor later bring them back."""
    faint, loud = np.repeat([1, 1e-7], 16), np.repeat([1, 1e7], 16)
    trials = [Trial(CHAIN, w_a=lambda w: w * faint, w_b=lambda w: w * loud[:, None])]
    for operator, gain in (("Mul", loud), ("Div", faint)):
        text = CHAIN.replace("chain (", f"{operator} (float[32] w_gain, ")
        text = text.replace("b = Relu (a)", f"r = Relu (a) b = {operator} (r, w_gain)")
        trials.append(Trial(text, w_a=lambda w: w * faint, w_gain=gain))
    for trial in trials:
        trial.build("--fp16").is_within(0.002).quantize("--fp16").is_within(0.002)
        trial.calibrate(8).quantize("--fp16").has_share("fp16", 0.33).is_within(0.002)


def statistics():
    """Only samples can tell that an input is large."""
    trial = Trial(CHAIN, x=lambda x: x * 1e5, w_b=lambda w: w / 100)
    trial.build("--fp16").has_share("fp16", 1)
    trial.calibrate().build("--fp16").has_share("fp16", 0.33).is_within(0.002)


def empty_cache():
    text = """cached (float[N,T,32] x, float[N,S,32] past, float[32,32] w_k) => (float[N,T,32] y) {
        new = MatMul (x, w_k)
        keys = Concat <axis = 1> (past, new)
        turned = Transpose <perm = [0,2,1]> (keys)
        scores = MatMul (x, turned)
        weights = Softmax (scores)
        y = MatMul (weights, keys)
    }"""
    trial = Trial(text).calibrate(past=np.zeros((2, 0, 32)))
    trial.quantize("--fp16").has_share("fp16", 1).is_within(0.01)


def operators():
    """The file loads whichever types an operator takes."""
    names = "Celu Elu Selu Softplus Softsign Mish HardSwish HardSigmoid Gelu Erf ThresholdedRelu LeakyRelu Softmax"
    steps = "\n".join(f"a{i} = {name} (a)" for i, name in enumerate(names.split()))
    text = f"""operators (float[N,32] x, float[32,32] w_a, float[32,32] w_b) => (float[N,32] y) {{
        a = MatMul (x, w_a)
        {steps}
        b = Sum ({", ".join(f"a{i}" for i in range(len(names.split())))})
        y = MatMul (b, w_b)
    }}"""
    Trial(text, opset=20).calibrate().quantize("--fp16").has_share("fp16", 1).is_within(0.01)


def narrow_sources():
    text = """narrow (float16[N,256] x, float16[256,128] w_a, float16[128,256] w_b) => (float16[N,256] y) {
        a = MatMul (x, w_a)
        b = Relu (a)
        c = MatMul (b, w_b)
        y = Add (x, c)
    }"""
    trial = Trial(text).quantize("--int4").is_within(0.2)
    assert "fp32" not in trial.share, trial.share
    trial.calibrate().quantize("--int4").is_within(0.2)
    assert "fp32" not in trial.share, trial.share
    for message in (*trial.model.graph.input, *trial.model.graph.output):
        message.type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    for tensor in trial.model.graph.initializer:
        bits = onnx.numpy_helper.to_array(tensor).astype(np.float32).view(np.uint32) >> 16
        tensor.data_type, tensor.raw_data = onnx.TensorProto.BFLOAT16, bits.astype(np.uint16).tobytes()
    onnx.save(trial.model, "brain.onnx")
    quantized = tool("onnx-qdq", "brain.onnx", "--int4")
    built = tool("plan-build", "--target", "cpu", "--dump-graph", "graph.txt", manifest=quantized)
    assert built["build"]["share"] == built["quant"]["share"] == {"int4": 1}, built
    graph = Path("graph.txt").read_text()
    assert " bfloat16 " in graph and " float16 " not in graph, graph


if __name__ == "__main__":
    main(globals())
