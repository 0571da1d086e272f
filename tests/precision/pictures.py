"""Ranges and weights' scales suit pictures: pictures.py CHECK.."""

import numpy as np
from onnx import numpy_helper
from trial import Trial, main

WHITE = 2.64  # in the usual normalization


def input_range(trial):
    graph = trial.quantized.graph
    scale = next(node.input[1] for node in graph.node if node.op_type == "QuantizeLinear")
    return 127 * next(numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name == scale)


def ceilings():
    """Their contrast varies widely. A fifth of them have a white pixel, or none does."""
    text = "ceiling (float[N,3,SIDE,SIDE] x, float[16,3,1,1] w_a) => (float[N,16,SIDE,SIDE] y) { y = Conv (x, w_a) }"
    random = np.random.default_rng(0)
    for brightest, most in ((3, 1.15), (2.6, 1.4)):

        def picture(x, brightest=brightest):
            x = np.clip(x * random.uniform(0.2, 0.8, (len(x), 1, 1, 1)), -1.7, 1.7)
            x[:, :, 0, 0] = np.minimum(random.uniform(1.7, brightest, (len(x), 1)), WHITE)
            return x

        reach = input_range(Trial(text, x=picture).calibrate().quantize().is_within(0.02))
        assert reach < most * WHITE, f"the range is {reach:.3g}"


def short_rows():
    """Whole pixels are coded exactly, so all of the error is the weights'. Neighbouring ones are nearly equal."""
    text = """short (float[N,32,SIDE,SIDE] x, float[32,1,3,3] w_a) => (float[N,32,?,?] y) {
        y = Conv <group = 32> (x, w_a)
    }"""
    random = np.random.default_rng(0)

    def picture(x):
        return np.clip(np.rint(random.uniform(-40, 300, (*x.shape[:2], 1, 1)) + 2 * x), 0, 255)

    Trial(text, x=picture).calibrate().quantize().has_share("int8", 1).is_within(0.0005)


if __name__ == "__main__":
    main(globals())
