"""Checks rewritten and cut models with onnx.checker and ONNX Runtime.

oracle.py same BEFORE AFTER [BEFORE AFTER ..]   each pair gives the same outputs
oracle.py chain WHOLE PART ..                   the parts, run one after another, give the whole model's outputs
oracle.py outputs MODEL INPUTS OUTPUTS          the arrays of one .npz are the model's outputs on those of another
oracle.py inputs MODEL OUT                      saves the inputs that the other checks use
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run(path, arrays):
    model = session(path)
    outputs = model.run(None, {each.name: arrays[each.name] for each in model.get_inputs()})
    return {each.name: value for each, value in zip(model.get_outputs(), outputs)}


def listed_input(entry, random):
    name, dtype, shape, values = entry.rsplit(":", 3)
    sizes = [] if shape == "scalar" else [int(size) for size in shape.split("x")]
    low, _, high = values.lstrip("=").replace("zeros", "0").partition("..")
    return name, np.asarray(random.uniform(float(low), float(high or low), sizes)).astype(dtype)


def inputs(path):
    """Those that an inputs.tsv beside the model lists, or else random ones, with 2 for each free size."""
    random, table = np.random.default_rng(0), Path(path).with_name("inputs.tsv")
    if table.exists():
        listed = dict(csv.reader(table.read_text().splitlines(), delimiter="\t"))[Path(path).stem]
        return dict(listed_input(entry, random) for entry in listed.split(","))
    arrays = {}
    for each in session(path).get_inputs():
        dtype = each.type[len("tensor(") : -1].replace("float16", "half").replace("float", "single")
        sizes = [size if isinstance(size, int) else 2 for size in each.shape]
        arrays[each.name] = (random.normal(size=sizes) if "int" not in dtype else np.zeros(sizes)).astype(dtype)
    return arrays


def save_inputs(model, path):
    np.savez(path, **inputs(model))


def untied(expected, actual, tolerance):
    """Where the outputs are one list by falling score, puts entries that tie in one order on both sides."""
    for ranking, scores in expected.items():
        is_list = scores.ndim == 2 and len(scores) == 1 and all(x.shape[:2] == scores.shape for x in expected.values())
        if not is_list or scores.dtype.kind != "f" or len(expected) < 2 or not (np.diff(scores) <= 0).all():
            continue
        ties = np.cumsum(-np.diff(scores[0], prepend=scores[0, :1]) > tolerance * np.abs(scores).max())

        def ordered(outputs, ranking=ranking, ties=ties):
            keys = [outputs[name].reshape(len(ties), -1)[:, 0] for name in expected if name != ranking]
            order = np.lexsort([*keys[::-1], ties])
            return {name: x if name == ranking else x[:, order] for name, x in outputs.items()}

        return ordered(expected), ordered(actual)
    return expected, actual


def agree(label, expected, actual, tolerance=1e-5):
    assert set(expected) == set(actual), (label, list(expected), list(actual))
    expected, actual = untied(expected, actual, tolerance)
    for name, wanted in expected.items():
        assert (wanted.shape, wanted.dtype) == (actual[name].shape, actual[name].dtype), (label, name)
        rounding = float(np.finfo(wanted.dtype).eps) if wanted.dtype.kind == "f" else 0
        margin = max(tolerance, rounding) * float(np.abs(wanted.astype(float)).max(initial=0))
        np.testing.assert_allclose(actual[name].astype(float), wanted, 0, margin, err_msg=f"{label}: {name}")


def chain(whole, *parts):
    arrays = inputs(whole)
    expected = run(whole, arrays)
    for part in parts:
        onnx.checker.check_model(os.fspath(part), full_check=True)
        arrays = run(part, arrays)
    agree(whole, expected, arrays)


def same(*paths):
    assert paths
    for before, after in zip(paths[::2], paths[1::2]):
        chain(before, after)


def outputs(model, given, found):
    agree(model, run(model, dict(np.load(given))), dict(np.load(found)), 1e-4)


if __name__ == "__main__":
    commands = {"same": same, "chain": chain, "outputs": outputs, "inputs": save_inputs}
    commands[sys.argv[1]](*sys.argv[2:])
