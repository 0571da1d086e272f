"""Writes operators.onnx, which defines the operator Snake, and snake.onnx, a model that uses it."""

import numpy as np
import onnx

# Snake(x) is x + sin(frequency * x)^2 / frequency.
DEFINITION = """
<domain: "example", opset_import: ["" : 18]>
Snake <frequency: float = 1.0> (x) => (y) {
    rate = Constant <value_float: float = @frequency> ()
    angle = Mul (x, rate)
    sine = Sin (angle)
    square = Mul (sine, sine)
    ripple = Div (square, rate)
    y = Add (x, ripple)
}
"""

MODEL = """
<ir_version: 10, opset_import: ["" : 18, "example" : 1]>
snake (float[batch, 64] x) => (float[batch, 64] y) {
    hidden = MatMul (x, first)
    [wave] bent = example.Snake <frequency = 2.0> (hidden)
    y = MatMul (bent, second)
}
"""

nothing = onnx.helper.make_graph([], "operators", [], [])
functions = [onnx.parser.parse_function(DEFINITION)]
onnx.save(onnx.helper.make_model(nothing, functions=functions), "operators.onnx")

model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
for name in "first", "second":
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((64, 64), np.float32) / 8, name))
onnx.save(model, "snake.onnx")
np.savez("samples.npz", x=random.standard_normal((64, 64), np.float32))
