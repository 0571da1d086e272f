"""Small models of the kinds that other tools fail on, as cases: field.py FOLDER.

Each has a folder `samples` to calibrate on. Those quantized by ONNX Runtime's quantizer are named `foreign-*`.
"""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
from graphs import parse
from harness import Tolerance
from onnxruntime import quantization
from oracle import oracle_case

RANDOM = np.random.default_rng(0)


def silu(name, expression):
    return f"{name}_in = {expression}\n{name}_gate = Sigmoid ({name}_in)\n{name} = Mul ({name}_in, {name}_gate)\n"


def yolo():
    strided = "Conv <strides = [2, 2], pads = [1, 1, 1, 1]>"
    text = f"""yolo (float[1,3,640,640] images, float[8,3,3,3] w_stem, float[8] w_bias, float[16,8,3,3] w_a,
        float[16,16,3,3] w_b, float[16,16,3,3] w_c, float[6,32,1,1] w_head) => (float[1,6,6400] boxes)
        <float[4] twice = {{1, 1, 2, 2}}, int64[3] flat = {{1, 6, -1}}> {{
        {silu("stem", f"{strided} (images, w_stem, w_bias)")} {silu("a", f"{strided} (stem, w_a)")}
        {silu("b", f"{strided} (a, w_b)")} {silu("c", f"{strided} (b, w_c)")}
        pooled = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (c)
        up = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (pooled, "", twice)
        joined = Concat <axis = 1> (up, b)
        head = Conv (joined, w_head)
        boxes = Reshape (head, flat) }}"""
    return parse(text, scale_weights=True), [{"images": RANDOM.random((1, 3, 640, 640), "f")} for _ in range(2)]


BLOCK_WEIGHTS = (
    "float[64,192] w_qkv{0}, float[64,64] w_out{0}, float[64,256] w_up{0}, float[256] w_bias{0}, "
    "float[256,64] w_down{0}, float[64] w_gain{0}"
)
BLOCK_CONSTANTS = "int64[4] heads = {0, 0, 6, 32}, int64[3] width = {0, 0, 64}, float root = {5.657}"


def block(i, mask=None):
    """A transformer block from x{i} to x{i + 1}."""
    return f"""
        normal{i} = LayerNormalization (x{i}, w_gain{i})
        qkv{i} = MatMul (normal{i}, w_qkv{i})
        split{i} = Reshape (qkv{i}, heads)
        by_head{i} = Transpose <perm = [0, 2, 1, 3]> (split{i})
        q{i}, k{i}, v{i} = Split <axis = 1> (by_head{i})
        keys{i} = Transpose <perm = [0, 1, 3, 2]> (k{i})
        product{i} = MatMul (q{i}, keys{i})
        scores{i} = Div (product{i}, root)
        masked{i} = {f"Add (scores{i}, {mask})" if mask else f"Identity (scores{i})"}
        weights{i} = Softmax (masked{i})
        mixed{i} = MatMul (weights{i}, v{i})
        by_token{i} = Transpose <perm = [0, 2, 1, 3]> (mixed{i})
        joined{i} = Reshape (by_token{i}, width)
        attended{i} = MatMul (joined{i}, w_out{i})
        middle{i} = Add (x{i}, attended{i})
        up{i} = MatMul (middle{i}, w_up{i})
        biased{i} = Add (up{i}, w_bias{i})
        active{i} = Relu (biased{i})
        down{i} = MatMul (active{i}, w_down{i})
        x{i + 1} = Add (middle{i}, down{i})"""


def vit():
    text = f"""vit (float[N,3,56,56] pixels, float[64,3,14,14] w_patch, {BLOCK_WEIGHTS.format(0)},
        {BLOCK_WEIGHTS.format(1)}) => (float[N,16,64] x2) <{BLOCK_CONSTANTS}, int64[3] flat = {{0, 64, 16}}> {{
        patches = Conv <strides = [14, 14]> (pixels, w_patch)
        row = Reshape (patches, flat)
        x0 = Transpose <perm = [0, 2, 1]> (row) {block(0)} {block(1)} }}"""
    return parse(text, scale_weights=True), [{"pixels": RANDOM.standard_normal((n, 3, 56, 56), "f")} for n in (1, 8)]


def masking(kept):
    return f"""hidden = Not ({kept})
        hidden_keys = Unsqueeze (hidden, middle)
        mask = Where (hidden_keys, lowest, nothing)"""


MASK_CONSTANTS = "int64[2] middle = {1, 2}, float lowest = {-3.4e38}, float nothing = {0}, int64 one = {1}"


def xlmr():
    text = f"""xlmr (int64[N,T] input_ids, int64[N,T] attention_mask, float[100,64] w_words, float[514,64] w_places,
        {BLOCK_WEIGHTS.format(0)}) => (float[N,T,64] x1) <{BLOCK_CONSTANTS}, {MASK_CONSTANTS}> {{
        counts = CumSum (attention_mask, one)
        real_counts = Mul (counts, attention_mask)
        positions = Add (real_counts, one)
        words = Gather (w_words, input_ids)
        places = Gather (w_places, positions)
        x0 = Add (words, places)
        kept = Cast <to = 9> (attention_mask) {masking("kept")} {block(0, "mask")} }}"""
    samples = [
        {
            "input_ids": RANDOM.integers(2, 100, (batch, length)),
            "attention_mask": (np.arange(length) <= RANDOM.integers(0, length, (batch, 1))).astype(np.int64),
        }
        for batch, length in ((1, 1), (16, 128), (3, 512), (128, 7))
    ]
    return parse(text, scale_weights=True), samples


def conformer():
    text = f"""conformer (float[N,T,80] speech, int64[N] speech_lengths, float[80,64] w_in, float[64,64,1] w_point,
        float[64,1,15] w_depth, float[64] w_shift, {BLOCK_WEIGHTS.format(0)}) => (float[N,T,64] x1)
        <{BLOCK_CONSTANTS}, {MASK_CONSTANTS}, int64 zero = {{0}}, int64[1] last = {{1}},
        int64[3] same = {{0, 64, -1}}> {{
        shape = Shape (speech)
        length = Gather (shape, one)
        steps = Range (zero, length, one)
        lengths = Unsqueeze (speech_lengths, last)
        kept = Less (steps, lengths) {masking("kept")}
        projected = MatMul (speech, w_in)
        channels = Transpose <perm = [0, 2, 1]> (projected)
        point = Conv (channels, w_point, w_shift) {silu("a", "Reshape (point, same)")}
        {silu("b", "Conv <group = 64, pads = [7, 7]> (a, w_depth, w_shift)")}
        x0 = Transpose <perm = [0, 2, 1]> (b) {block(0, "mask")} }}"""
    samples = [
        {"speech": RANDOM.standard_normal((batch, length, 80), "f"), "speech_lengths": length - np.arange(batch)}
        for batch, length in ((1, 16), (16, 256), (5, 77))
    ]
    return parse(text, scale_weights=True), samples


def vectornet():
    text = """vectornet (float[12,20,12] x, float[12,64] w_a, float[64] w_gain, float[128,64] w_b, float[30,64] w_head)
        => (float[1,30] reg) <int64[3] all = {12, 20, 64}, int64[1] agent = {0}> {
        a = MatMul (x, w_a)
        normal = LayerNormalization (a, w_gain)
        active = Relu (normal)
        line = ReduceMax <axes = [1]> (active)
        spread = Expand (line, all)
        both = Concat <axis = 2> (active, spread)
        b = MatMul (both, w_b)
        lines = ReduceMax <axes = [1], keepdims = 0> (b)
        keys = Transpose (lines)
        scores = MatMul (lines, keys)
        weights = Softmax (scores)
        mixed = MatMul (weights, lines)
        first = Gather (mixed, agent)
        reg = Gemm <transB = 1> (first, w_head) }"""
    return parse(text, scale_weights=True), [{"x": RANDOM.standard_normal((12, 20, 12), "f")} for _ in range(4)]


def write(folder, model, samples, tolerance=None):
    oracle_case(folder, model.SerializeToString(), samples, tolerance)
    (folder / "samples").mkdir(exist_ok=True)
    for number in range(len(samples)):
        (folder / f"samples/{number}.npz").unlink(missing_ok=True)
        (folder / f"samples/{number}.npz").hardlink_to(folder / f"inputs{number}.npz")


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def write_foreign(folder, source, form, **options):
    """Roundings that fall the other way carry through a network, so whole ones agree within a few steps of 255."""
    samples = [dict(np.load(path)) for path in sorted(source.glob("inputs*.npz"))]
    path = folder / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source / "model.onnx", path, **options)
    else:
        options |= {"quant_format": quantization.QuantFormat[form], "per_channel": True}
        quantization.quantize_static(source / "model.onnx", path, Reader(samples), **options)
    write(folder / f"foreign-{source.name}-{form.lower()}", onnx.load(path), samples, Tolerance(of_largest=0.03))
    path.unlink()


def main(folder):
    logging.disable(logging.WARNING)
    for source in (yolo, vit, xlmr, conformer, vectornet):
        write(folder / source.__name__, *source())
    path = folder / "vit/model.onnx"
    for old in path.parent.glob("w_*"):
        old.unlink()
    onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=256)
    unsigned = {"activation_type": quantization.QuantType.QUInt8}
    write_foreign(folder, folder / "yolo", "QDQ")
    write_foreign(folder, folder / "yolo", "QOperator", **unsigned)
    write_foreign(
        folder, folder / "conformer", "QDQ", op_types_to_quantize=["Conv", "Reshape", "Sigmoid", "Mul"], **unsigned
    )
    write_foreign(folder, folder / "vectornet", "QOperator", **unsigned)
    write_foreign(folder, folder / "xlmr", "dynamic")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
