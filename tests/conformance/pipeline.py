"""Takes float cases through the five tools, and holds each INT8 plan to ONNX Runtime running the same Q/DQ file.

A case is calibrated on its folder `samples`, or else on its first inputs. One that is quantized already is skipped.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import onnx
import oracle

MOST_VARIED_BYTES = 8_000_000  # large inputs give many outputs as it is


def is_float(case):
    nodes = onnx.load(case / "model.onnx", load_external_data=False).graph.node
    return not any(node.op_type.startswith(("Quantize", "Dequantize", "QLinear")) for node in nodes)


def checked(record):
    if "error" in record:
        raise subprocess.SubprocessError(json.dumps(record["error"]))
    return record


def tool(record, *command):
    return checked(harness.run_tool(list(map(str, command)), [record])[0])


def output_error(runs, expected):
    """The RMS difference over the standard deviation, for the worst float output whose shape held."""
    errors = [0.0]
    for name in expected[0]:
        if expected[0][name].dtype.kind != "f" or any(
            a[name].shape != b[name].shape for a, b in zip(runs, expected, strict=True)
        ):
            continue
        got, wanted = (np.concatenate([run[name].ravel() for run in side]).astype(float) for side in (runs, expected))
        errors.append(np.sqrt(np.mean((got - wanted) ** 2)) / (wanted.std() or 1) if wanted.size else 0)
    return float(np.max(errors))


def layers_apart(path, sample, folder):
    """A case in which each quantized layer reads ONNX Runtime's 8-bit inputs, and its 8-bit output is compared."""
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    (expected,) = oracle.run(model.SerializeToString(), [sample])
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in expected else name for name in node.input]
    given = {f"given {name}": values for name, values in expected.items()}
    for name, values in given.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, values.shape))
    shapes = ",".join(f'"{name}":{"x".join(map(str, values.shape))}' for name, values in sample.items())
    runs = [(sample | given, expected)]
    return harness.write_case(
        folder, model.SerializeToString(), runs, harness.Tolerance(steps=1), shapes={"min": shapes, "max": shapes}
    )


def variations(samples, count):
    """The samples, then copies with each float a little smaller, which is enough to make every rounding fall anew."""
    random = np.random.default_rng(0)

    def varied(x):
        return (x * random.uniform(0.9, 1, x.shape)).astype(x.dtype) if x.dtype.kind == "f" and x.size > 8 else x

    return samples + [{name: varied(x) for name, x in sample.items()} for _ in range(count) for sample in samples]


def run_plan(record, samples, work):
    records = [record | {"name": str(number), "data": str(work / f"{number}.npz")} for number in range(len(samples))]
    for each, sample in zip(records, samples, strict=True):
        np.savez(each["data"], **sample)
    return [
        dict(np.load(checked(done)["outputs"])) for done in harness.run_tool(["plan-run", "--out-dir", work], records)
    ]


def measure(case, work, arguments):
    paths = sorted(case.glob("inputs*.npz"))
    samples = [dict(np.load(path)) for path in paths]
    data = case / "samples" if (case / "samples").exists() else paths[0]
    record = tool({"name": case.name, "model": str(case / "model.onnx")}, "onnx-split", "--out-dir", work)
    record = tool(record, "onnx-calib", "--out-dir", work, "--data", data)
    record = tool(record, "onnx-qdq", "--out-dir", work, "--int8", *arguments.quantize.split())
    record = tool(record, "plan-build", "--out-dir", work, "--target", arguments.target)
    record = tool(record, "plan-bench", "--data", paths[0], "--warmUp", 0, "--duration", 0, "--iterations", 1)
    onnx.checker.check_model(record["model"])
    samples = variations(samples, min(arguments.variations, MOST_VARIED_BYTES // sum(p.stat().st_size for p in paths)))
    outputs = run_plan(record, samples, work)
    expected = oracle.run(case / "model.onnx", samples)
    figures = {
        "name": case.name,
        "int8_share": record["build"]["share"].get("int8", 0),
        "error": output_error(outputs, expected),
        "oracle_error": output_error(oracle.run(Path(record["model"]), samples), expected),
    }
    figures["passed"] = figures["error"] <= arguments.ratio * figures["oracle_error"] + arguments.slack
    if arguments.layers:
        apart = layers_apart(record["model"], samples[0], work / "layers")
        outcome = harness.check([apart], ["--target", arguments.target])[apart]
        figures |= {"layers": outcome.detail or outcome.status, "passed": figures["passed"] and not outcome.detail}
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--quantize", default="", help="more options for onnx-qdq")
    parser.add_argument("--ratio", type=float, default=1.1, help="of the plan's error to ONNX Runtime's, at most")
    parser.add_argument("--slack", type=float, default=0, help="error allowed beyond that")
    parser.add_argument("--variations", type=int, default=0, help="more inputs to make from each, to steady the ratio")
    parser.add_argument("--layers", action="store_true", help="also hold each quantized layer to within one step")
    arguments, passed = parser.parse_args(), []
    for case in filter(is_float, filter(Path.is_dir, arguments.cases)):
        with tempfile.TemporaryDirectory() as work:
            try:
                figures = measure(case, Path(work), arguments)
            except Exception as error:  # noqa: BLE001 - the other cases go on
                figures = {"name": case.name, "passed": False, "failure": str(error)}
        print(json.dumps(figures), flush=True)
        passed.append(figures["passed"])
    return not (passed and all(passed))


if __name__ == "__main__":
    sys.exit(main())
