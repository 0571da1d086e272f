"""Takes a model in ONNX's text form through the tools, and scores the results against ONNX Runtime's of the source."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from graphs import parse, random_tensor
from onnx import numpy_helper
from oracle import run

# Plans are built for the CPU, unless this names a GPU's target.
TARGET = os.environ.get("TRIAL_TARGET", "cpu")
SIZES = {"N": 2, "T": 8, "S": 5, "H": 8, "W": 8, "SIDE": 24, "LONG": 140000}


def tool(*command, manifest=None):
    done = subprocess.run(command, input=manifest and json.dumps(manifest), capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{' '.join(command)}: {done.stderr}"
    return json.loads(done.stdout or "null")


def error(expected, got):
    assert expected.shape == got.shape, f"{got.shape} should be {expected.shape}"
    expected, got = expected.astype(np.float64), got.astype(np.float64)
    return np.nan_to_num(np.sqrt(np.mean((got - expected) ** 2)) / (expected.std() or 1), nan=np.inf)


class Trial:
    """Each keyword names a weight or an input, and gives its value or a function of its random value."""

    def __init__(self, text, opset=17, **changes):
        self.model, self.changes = parse(text, opset, scale_weights=True), changes
        self.name, self.random = self.model.graph.name, np.random.default_rng(1)
        for tensor in self.model.graph.initializer:
            if tensor.name in changes:
                values = self.changed(tensor.name, numpy_helper.to_array(tensor))
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        self.path, self.manifest = f"{self.name}.onnx", {"model": f"{self.name}.onnx"}
        onnx.save(self.model, self.path)

    def changed(self, name, values, **changes):
        change = {**self.changes, **changes}.get(name, values)
        return np.asarray(change(values) if callable(change) else change, values.dtype)

    def sample(self, **changes):
        ports = self.model.graph.input
        return {
            port.name: self.changed(port.name, random_tensor(port, SIZES, self.random), **changes) for port in ports
        }

    def calibrate(self, count=40, **changes):
        folder = Path(f"{self.name}-samples")
        folder.mkdir(exist_ok=True)
        for number in range(count):
            np.savez(folder / f"{number}.npz", **self.sample(**changes))
        self.manifest = tool("onnx-calib", self.path, "--data", str(folder), "--device", "cpu")
        return self

    def quantize(self, *options):
        """The file has to be valid, and to load in ONNX Runtime under its default options."""
        path = f"{self.name}-quantized.onnx"
        self.built = tool("onnx-qdq", "--device", "cpu", "-o", path, *options, manifest=self.manifest)
        self.quantized = onnx.load(path)
        onnx.checker.check_model(self.quantized, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        onnxruntime.InferenceSession(path, settings)
        settings.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate without VNNI
        self.session = onnxruntime.InferenceSession(path, settings)
        return self.build(manifest=self.built)

    def build(self, *options, manifest=None):
        arguments = ("plan-build", "--target", TARGET, "--no-tune", "-o", f"{self.name}.plan", *options)
        built = tool(*arguments, manifest=manifest or self.manifest)["build"]
        self.share, self.kernels = built["share"], built["kernels"]
        return self

    def has_share(self, precision, least):
        assert self.share.get(precision, 0) >= least, f"{self.name}: the shares are {self.share}"
        return self

    def is_within(self, limit, **changes):
        """Of the plan on a fresh sample, and of the quantized file in ONNX Runtime if there is one."""
        sample = self.sample(**changes)
        expected = run(Path(self.path), [sample])[0]
        np.savez("inputs.npz", **sample)
        tool("plan-run", f"{self.name}.plan", "--data", "inputs.npz", "-o", "outputs.npz")
        results = {"the plan": np.load("outputs.npz")}
        if hasattr(self, "session"):
            results["ONNX Runtime"] = dict(zip(expected, self.session.run(None, sample), strict=True))
        self.errors = [max(error(values, got[name]) for name, values in expected.items()) for got in results.values()]
        for runtime, worst in zip(results, self.errors, strict=True):
            assert worst <= limit, f"{self.name}: the error in {runtime} is {worst:.3g}"
        return self


def main(checks):
    """Runs the checks that the command line names."""
    for name in sys.argv[1:]:
        checks[name]()
