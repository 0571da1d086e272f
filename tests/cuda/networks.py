"""Writes one small network, named on the command line, for the tests of which kernels a plan gets."""

import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

random = np.random.default_rng(0)
nodes, weights = [], []


def node(kind, *inputs, **attributes):
    nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
    return nodes[-1].output[0]


def weight(*shape):
    values = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
    weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
    return weights[-1].name


def conv(x, inputs, outputs, taps=1, stride=1, group=1):
    filters = weight(outputs, inputs // group, taps, taps)
    return node("Conv", x, filters, weight(outputs), pads=[taps // 2] * 4, strides=[stride] * 2, group=group)


def relu(x):
    return node("Relu", x)


def residual():
    x = node("MaxPool", relu(conv("x", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in (64, 256):
        y = conv(relu(conv(relu(conv(x, channels, 64)), 64, 64, 3)), 64, 256)
        x = relu(node("Add", y, x if channels == 256 else conv(x, channels, 256)))
    return conv(x, 256, 128, 3)


def assorted():
    x = relu(conv(relu(conv("x", 3, 72, 3, 2)), 72, 72, 3, 2, group=72))
    x = relu(conv(relu(conv(x, 72, 72, 3, group=3)), 72, 58))
    return node("ConvTranspose", x, weight(58, 24, 4, 4), strides=[2, 2], pads=[1] * 4)


def widened():
    x = conv("x", 3, 256, 4, 4)
    return node("Add", conv(relu(conv(x, 256, 1024)), 1024, 256), x)


def four_bits():
    weights.append(helper.make_tensor("steps", TensorProto.INT4, [1024, 1024], random.bytes(1 << 19), raw=True))
    real = node("DequantizeLinear", "steps", weight(8, 1024), axis=0, block_size=128)
    halves = (node("Cast", operand, to=TensorProto.FLOAT16) for operand in ("x", real))
    return node("Cast", node("MatMul", *halves), to=TensorProto.FLOAT)


def odd_widths():
    return node("MatMul", node("Relu", node("MatMul", "x", weight(1024, 1000))), weight(1000, 1024))


def pruned():
    """The first layer has too few channels for the 2:4 pattern, and the last filter of the last layer spoils it."""
    x = relu(conv(relu(conv(relu(conv("x", 3, 64, 3)), 64, 64, 3)), 64, 128))
    y = conv(x, 128, 64)
    for tensor in weights:
        values = numpy_helper.to_array(tensor).copy()
        if values.ndim == 4 and values.shape[1] > 3:
            groups = values.reshape(len(values), -1, 4, values[0, 0].size)
            np.put_along_axis(groups, abs(groups).argsort(axis=2)[:, :, :2], 0, axis=2)
            values[-1, 125:] = 0.1
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return y


name = sys.argv[1]
image = ["n", 3, "height", "width"]
build, shape = {
    "residual": (residual, image),
    "assorted": (assorted, image),
    "widened": (widened, image),
    "pruned": (pruned, image),
    "four-bits": (four_bits, ["n", 1024]),
    "odd-widths": (odd_widths, ["n", 1024]),
}[name]
y = helper.make_tensor_value_info(build(), TensorProto.FLOAT, [None] * len(shape))
graph = helper.make_graph(nodes, name, [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], [y], weights)
save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), f"{name}.onnx")
