"""Writes the node tests of the installed onnx package as cases for harness.py: nodes.py FOLDER [--form FORM].

The tests pass every operand as an input of fixed shape. Exporters do not, so there are two more forms:
`constant` makes initializers of all inputs but the first, and `dynamic` also frees every size of the first.
"""

import argparse
import re
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from harness import Tolerance, write_case
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

RANDOM_OPERATORS = {"Bernoulli", "RandomUniformLike"}

# Tests whose own tolerance is finer than their expected values are right.
LOOSER = {
    # They expect the rounding noise of NumPy's transform, 2e-7, where the answer is 0.
    r"test_dft_inverse(_opset19)?": {"absolute": 1e-6},
    # It expects every step rounded to FP16, where a fused kernel keeps 32 bits. The results are 2 units apart.
    r"test_attention_4d_causal_fp16_expanded": {"relative": 2e-3},
}
# With a free head size, attention is two products with weights rounded to FP16 between them, and is as far off.
LOOSER_WHEN_DYNAMIC = {"test_attention_4d_causal_fp16": {"relative": 2e-3}}
# A loop grows a sequence of mixed ranks. Beside an optional input that is left out, nothing else may be refused.
REFUSALS = dict.fromkeys(["test_loop13_seq", "test_loop16_seq_none"], "tensors of 0 and of 1 axes cannot be stacked")


def out_of_scope(test):
    """Why, or None."""
    graph = test.model.graph
    operators = {node.op_type for node in graph.node}
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    if any(node.domain not in ("", "ai.onnx") for node in graph.node):
        return "another domain"
    if onnx.TensorProto.STRING in types:
        return "strings"
    if "ImageDecoder" in operators:
        return "image decoding"
    if operators & RANDOM_OPERATORS or ("training_dropout" in test.name and "zero_ratio" not in test.name):
        return "expects NumPy's random numbers"
    return None


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def widened(array):
    """Types that NumPy lacks, as the tools write them."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.uint8 if "u" in array.dtype.name else np.int8)


def element_type(port):
    holder = port.type.optional_type.elem_type if port.type.HasField("optional_type") else port.type
    return holder.sequence_type.elem_type.tensor_type


def declares_rank(port):
    return element_type(port).HasField("shape")


def packed(name, port, tensors):
    """A sequence as the two tensors that stand for it."""
    rank = max((tensor.ndim for tensor in tensors), default=len(element_type(port).shape.dim))
    tensors = [tensor.reshape((1,) * (rank - tensor.ndim) + tensor.shape) for tensor in tensors]
    sizes = np.array([tensor.shape for tensor in tensors], np.int64).reshape(len(tensors), rank)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type(port).elem_type)
    stack = np.zeros((len(tensors), *sizes.max(0, initial=0)), dtype)
    for row, tensor in enumerate(tensors):
        stack[(row, *map(slice, tensor.shape))] = tensor
    return {name: stack, f"{name}.sizes": sizes}


def named_arrays(ports, values):
    arrays = {}
    for port, value in zip(ports, values, strict=False):
        if isinstance(value, list):
            arrays |= packed(port.name, port, [as_array(item) for item in value])
        elif value is not None:
            arrays[port.name] = widened(as_array(value))
    return arrays


def reshape_test(graph, inputs, form):
    """Changes the graph to the form, and returns the inputs that are still fed."""
    if form == "given" or not inputs or any(isinstance(value, list) or value is None for value in inputs):
        return inputs
    for port, value in zip(graph.input[1:], inputs[1:], strict=True):
        graph.initializer.append(numpy_helper.from_array(as_array(value), port.name))
    del graph.input[1:]
    if form == "dynamic" and as_array(inputs[0]).dtype != np.int64:  # those may be lists of sizes
        for axis, size in enumerate(graph.input[0].type.tensor_type.shape.dim):
            size.dim_param = f"size{axis}"
    return inputs[:1]


def own_tolerance(test):
    """The test's own, as ONNX's runner applies it."""
    coarse = any(port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for port in test.model.graph.output)
    return Tolerance(of_largest=0, relative=max(test.rtol, 2**-6) if coarse else test.rtol, absolute=test.atol)


def tolerance(test, form):
    own = own_tolerance(test)
    for pattern, more in (LOOSER | LOOSER_WHEN_DYNAMIC if form == "dynamic" else LOOSER).items():
        if re.fullmatch(pattern, test.name):
            return replace(own, **more)
    return own


def settings(test, arrays):
    """A sequence whose elements have no declared rank needs a shape, and an optional input must be given."""
    graph = test.model.graph
    unranked = [port.name for port in graph.input if f"{port.name}.sizes" in arrays and not declares_rank(port)]
    shapes = ",".join(f"{name}:{'x'.join(map(str, arrays[name].shape))}" for name in unranked)
    missing = [port.name for port in graph.input if port.name not in arrays]
    refusal = f'no array for the input "{missing[0]}"' if missing else REFUSALS.get(test.name)
    return ({"shapes": {"opt": shapes}} if shapes else {}) | ({"refusal": refusal} if refusal else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--form", choices=["given", "constant", "dynamic"], default="given")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    left_out = Counter()
    for test in collect_testcases():
        if reason := out_of_scope(test):
            left_out[reason] += 1
            continue
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        inputs = reshape_test(graph, inputs, arguments.form)
        run = named_arrays(graph.input, inputs), named_arrays(graph.output, outputs)
        write_case(
            arguments.folder / test.name,
            test.model.SerializeToString(),
            [run],
            tolerance(test, arguments.form),
            **settings(test, run[0]),
        )
    print(f"onnx {onnx.__version__}; out of scope:", ", ".join(f"{n} ({why})" for why, n in left_out.items()))


if __name__ == "__main__":
    main()
