"""Restates products of unsigned activations and signed weights with unsigned weights, which gives the same sums.

Without VNNI, ONNX Runtime adds pairs of the former products in 16 bits, and they saturate.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# The place of the activation's zero point, if it may be signed; then those of each weight and its zero point.
PLACES = {
    "MatMulInteger": (2, [(1, 3)]),
    "QLinearMatMul": (2, [(3, 5)]),
    "QLinearConv": (2, [(3, 5)]),
    "QGemm": (2, [(3, 5)]),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QAttention": (6, [(1, 7)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
}


def with_unsigned_weights(model):
    """Changes the model, and returns whether it did."""
    graph = model.graph
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    signed_inputs = {port.name for port in graph.input if port.type.tensor_type.elem_type == TensorProto.INT8}
    nodes, count = [], len(graph.initializer)

    def constant(values):
        graph.initializer.append(numpy_helper.from_array(values, f"unsigned/{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def shifted(name):
        if name not in signed_inputs:
            values = numpy_helper.to_array(signed[name]) if name else np.int8(0)
            return constant((values.astype(np.int16) + 128).astype(np.uint8))
        offset = constant(np.int32(128))
        nodes.append(helper.make_node("Cast", [name], [f"{offset}/wide"], to=TensorProto.INT32))
        nodes.append(helper.make_node("Add", [f"{offset}/wide", offset], [f"{offset}/sum"]))
        nodes.append(helper.make_node("Cast", [f"{offset}/sum"], [f"{offset}/byte"], to=TensorProto.UINT8))
        return f"{offset}/byte"

    known = signed.keys() | signed_inputs
    for node in graph.node:
        activation, weights = PLACES.get(node.op_type, (None, []))
        is_signed = activation is not None and bool(known & {node.input[0], *node.input[activation : activation + 1]})
        for weight, zero in weights:
            if node.input[weight] in known and not is_signed:
                node.input.extend([""] * (zero + 1 - len(node.input)))
                node.input[weight], node.input[zero] = shifted(node.input[weight]), shifted(node.input[zero])
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return len(graph.initializer) > count
