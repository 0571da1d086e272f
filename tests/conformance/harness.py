"""Builds and runs folders of cases through the tools, and compares the outputs: harness.py [OPTIONS] CASE...

A case is a folder with model.onnx, and an expected*.npz for each inputs*.npz. It may hold a case.json with
`tolerance` (the fields of Tolerance), `shapes`, and `refusal` (words of the one error that may refuse it). Checking
needs only NumPy, so cases can be written on one machine and checked on another.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

BATCH = 64  # models a process


@dataclass
class Tolerance:
    """A difference may be as large as the sum of these. Integers have only `steps`."""

    of_largest: float = 1e-4
    relative: float = 0
    absolute: float = 0
    steps: int = 0


@dataclass
class Outcome:
    status: str  # passed, refused (as the case allows), failed (by any other error, or a crash) or wrong
    detail: str = ""


def write_case(folder, model, runs, tolerance=None, **extra):
    """`model` is its bytes or a path to link to, and `runs` are pairs of inputs and expected outputs."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").unlink(missing_ok=True)
    if isinstance(model, Path):
        (folder / "model.onnx").symlink_to(model.resolve())
    else:
        (folder / "model.onnx").write_bytes(model)
    for number, (inputs, expected) in enumerate(runs):
        np.savez(folder / f"inputs{number}.npz", **inputs)
        np.savez(folder / f"expected{number}.npz", **expected)
    (folder / "case.json").write_text(json.dumps({"tolerance": asdict(tolerance or Tolerance()), **extra}))
    return folder


def settings(case):
    return json.loads((case / "case.json").read_text()) if (case / "case.json").exists() else {}


def difference(actual, expected, tolerance):
    """What is wrong with an output, or None."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        slack = tolerance.absolute + tolerance.of_largest * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        close = np.isclose(actual, expected, tolerance.relative, slack, equal_nan=True)
    elif tolerance.steps and expected.itemsize == 1:
        close = np.abs(actual.astype(int) - expected) <= tolerance.steps
    else:
        close = actual == expected
    if close.all():
        return None
    return f"differs in {np.sum(~close)} of {close.size}: {actual[~close][:4]}, not {expected[~close][:4]}"


def compare(outputs, expected, tolerance):
    with np.load(outputs) as got, np.load(expected) as wanted:
        for name in wanted:
            if problem := difference(got[name], wanted[name], tolerance) if name in got else "is missing":
                return Outcome("wrong", f"{expected.name}: {name} {problem}")
    return Outcome("passed")


def run_tool(command, records):
    """The tool's record for each given. A crash is an error of the record that it came on, and the rest go on."""
    done = []
    while len(done) < len(records):
        lines = "".join(json.dumps(record) + "\n" for record in records[len(done) :])
        process = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
        done += map(json.loads, process.stdout.splitlines())
        if len(done) < len(records):
            message = f"exit status {process.returncode}: {process.stderr.splitlines()[-1:]}"
            done.append({**records[len(done)], "error": {"tool": "crash", "message": message}})
    return done


def check_batch(cases, build_options):
    outcomes = {case: Outcome("failed", "it has no inputs*.npz") for case in cases}
    with tempfile.TemporaryDirectory() as work:
        models = [{**settings(case), "name": case.name, "model": str(case / "model.onnx")} for case in cases]
        plans = run_tool(["plan-build", "--out-dir", work, *build_options], models)
        runs = [
            {**plan, "name": f"{case.name}-{data.stem}", "data": str(data)}
            for case, plan in zip(cases, plans, strict=True)
            for data in sorted(case.glob("inputs*.npz"))
        ]
        seen = set()
        for record in run_tool(["plan-run", "--out-dir", work], runs):
            data = Path(record["data"])
            if data.parent in seen and outcomes[data.parent].status != "passed":
                continue
            seen.add(data.parent)
            if error := record.get("error"):
                named = "refusal" in record and record["refusal"] in error["message"]
                outcome = Outcome("refused" if named else "failed", error["message"])
            else:
                expected = data.with_name(data.name.replace("inputs", "expected"))
                outcome = compare(record["outputs"], expected, Tolerance(**record.get("tolerance", {})))
            outcomes[data.parent] = outcome
    return outcomes


def check(cases, build_options=("--target", "cpu"), jobs=None):
    jobs = jobs or len(os.sched_getaffinity(0))
    count = max(min(jobs, len(cases)), len(cases) // BATCH)
    with ThreadPoolExecutor(jobs) as pool:
        batches = pool.map(lambda i: check_batch(cases[i::count], build_options), range(count))
        return dict(sorted(item for batch in batches for item in batch.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to plan-build.")
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int)
    arguments, build_options = parser.parse_known_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    cases = [case for case in arguments.cases if case.is_dir()]
    outcomes = check(cases, ["--target", arguments.target, *build_options], arguments.jobs)
    for case, outcome in outcomes.items():
        if outcome.status != "passed":
            print(f"{outcome.status}: {case.name}: {outcome.detail.removeprefix(str(case / 'model.onnx: '))}")
    counts = Counter(outcome.status for outcome in outcomes.values())
    print(f"{len(cases)} cases:", ", ".join(f"{counts[s]} {s}" for s in ("passed", "refused", "failed", "wrong")))
    return not cases or counts["failed"] + counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
