"""Times onnx-calib and the default onnx-qdq as whole processes, with cold caches, and prints a line for each job."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from weights import fill
from workloads import random_inputs

RANKING_BUDGET = 0.8  # of the error with no layer raised
PEER_CHUNK = 8  # images; ONNX Runtime holds every activation of all the images that it is given at once


def write_samples(folder: Path, network: str, size: tuple[int, ...], count: int) -> Path:
    folder.mkdir()
    for seed in range(count):
        np.savez(folder / f"{seed:05}.npz", **random_inputs(network, size, seed))
    return folder


def timed(job: str, words: list[str | Path], work: Path) -> bytes:
    """Returns what the process printed."""
    cold = {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=work), "CUDA_CACHE_DISABLE": "1"}
    start = time.monotonic()
    process = subprocess.Popen(words, env=os.environ | cold, stdout=subprocess.PIPE)
    printed = process.stdout.read() if process.stdout else b""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{job} failed")
    seconds, cpu_seconds = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{job:52} {seconds:7.1f} s {cpu_seconds:7.1f} s of CPU {usage.ru_maxrss / 1024:6.0f} MB", flush=True)
    return printed


def calibrate_with_peer(model: Path, samples: Path) -> None:
    from onnxruntime import quantization  # noqa: PLC0415 - only this process needs it

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self, paths: list[Path]) -> None:
            self.batches = (dict(np.load(path)) for path in paths)

        def get_next(self) -> object:
            return next(self.batches, None)

    method, paths = quantization.CalibrationMethod.Entropy, sorted(samples.iterdir())
    calibrator = quantization.create_calibrator(model, None, str(model.with_name("augmented.onnx")), method)
    for first in range(0, len(paths), PEER_CHUNK):
        calibrator.collect_data(Reader(paths[first : first + PEER_CHUNK]))
    calibrator.compute_data()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default="bin", help="the folder of Quench's tools")
    parser.add_argument("--graphs", type=Path, default="build/bench/graphs", help="as export.py wrote them")
    parser.add_argument("--work", type=Path, default="build", help="a folder with 5 GB free")
    parser.add_argument("--as-peer", type=Path, nargs=2, help=argparse.SUPPRESS)
    parser.add_argument(
        "jobs", nargs="*", default=["xlmr", "resnet50", "ranking", "growth", "peer"], help="default: %(default)s"
    )
    options = parser.parse_args()
    if options.as_peer:
        calibrate_with_peer(*options.as_peer)
        return
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        work, calib, qdq = Path(name), options.tools / "onnx-calib", options.tools / "onnx-qdq"

        def calibrate(job: str, model: Path, samples: Path) -> None:
            timed(job, [calib, model, "--data", samples, "-o", model.with_suffix(".calib")], work)

        def quantize(job: str, model: Path) -> None:
            words: list[str | Path] = [qdq, model, "--calib", model.with_suffix(".calib"), "--out-dir", work]
            error = json.loads(timed(job, words, work))["quant"]["error"]
            if "ranking" in options.jobs:  # seeded weights meet the default budget, so one that they miss is set
                timed(f"{job}, ranking layers", [*words, "--max-error", str(RANKING_BUDGET * error)], work)

        if "xlmr" in options.jobs:
            model, samples = (
                fill(options.graphs / "xlmr.onnx", work),
                write_samples(work / "text", "xlmr", (16, 128), 5),
            )
            calibrate("onnx-calib, XLM-R, 5 batches of 16x128", model, samples)
            quantize("onnx-qdq, XLM-R", model)
        model, samples = (
            fill(options.graphs / "resnet50.onnx", work),
            write_samples(work / "many", "resnet50", (1,), 256),
        )
        if "growth" in options.jobs:
            calibrate("onnx-calib, ResNet-50, 26 images", model, write_samples(work / "few", "resnet50", (1,), 26))
        if "resnet50" in options.jobs or "growth" in options.jobs:
            calibrate("onnx-calib, ResNet-50, 256 images", model, samples)
        if "resnet50" in options.jobs:
            quantize("onnx-qdq, ResNet-50", model)
        if "peer" in options.jobs:
            words: list[str | Path] = [sys.executable, __file__, "--as-peer", model, samples]
            timed("ONNX Runtime's entropy calibrator, 256 images", words, work)


if __name__ == "__main__":
    main()
