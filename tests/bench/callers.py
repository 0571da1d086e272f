"""Each way to call a plan. It gets ready, and returns what times it, or None if it cannot run that plan here."""

import functools
import importlib.util
import os
import site
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import quench
from features import Arrays, Subject

Result = tuple[float, Arrays | None]  # a run's median seconds, and the last run's outputs
Move = Callable[[Any], Any]  # takes an array to a library's memory, or back
Timer = Callable[[], Result]
Run = Callable[[dict[str, Any]], Mapping[str, Any]]
PLAN, WARM_UP_RUNS, FEWEST_RUNS = Path("models/row/1/model.plan"), 3, 5


@dataclass
class Built:
    """A subject, whose plan is at PLAN."""

    subject: Subject
    seconds: float  # that each interface is timed for

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]] | None:
        """The only ones that the plan takes, unless it has a state."""
        first, *others = self.subject.steps
        return None if others else {name: x.shape for name, x in first.items()}

    @functools.cached_property
    def plan(self) -> quench.Plan:
        PLAN.parent.mkdir(parents=True, exist_ok=True)
        quench.build(self.subject.model, shapes=self.shapes, no_tune=True, output=PLAN, **self.subject.options)
        return quench.Plan(PLAN)

    def time_passes(
        self, run: Run, reset: Callable[[], None] | None = None, send: Move = np.asarray, fetch: Move = np.asarray
    ) -> Timer:
        """A pass starts the state again and runs every step, as tests/unit/caller.c does."""
        steps = [{name: send(x) for name, x in step.items()} for step in self.subject.steps]

        def timer(fewest: int = FEWEST_RUNS, seconds: float = self.seconds) -> Result:
            times, end = [], time.perf_counter() + seconds
            while len(times) < fewest or time.perf_counter() < end:
                if reset and self.plan.states:
                    reset()
                for step in steps:
                    start = time.perf_counter()
                    outputs = run(step)
                    times.append(time.perf_counter() - start)
            return float(np.median(times)), {name: fetch(y) for name, y in outputs.items()}

        timer(WARM_UP_RUNS, 0)
        return timer


def plan_bench(built: Built) -> Timer:
    """The kernels alone. It gives no outputs."""
    steps = built.subject.steps
    np.savez("last.npz", **steps[-1])
    inputs: dict[str, Any] = {"data": "last.npz"}
    if built.plan.states:
        middle = steps[len(steps) // 2]
        inputs = {"shapes": {"input_ids": middle["input_ids"].shape}, "cached": int(middle["position_ids"][0, 0])}
    timing = {"warm_up": 10, "duration": built.seconds, "iterations": FEWEST_RUNS, "no_transfers": True}
    return lambda: (quench.bench(PLAN, **inputs, **timing)["bench"]["median_ms"] / 1e3, None)


def plan_run(built: Built) -> Timer:
    """The whole process. A decoder gets all of its tokens as one sample."""
    steps = built.subject.steps
    joined = {name: np.hstack([step[name] for step in steps]) for name in steps[0] if name != "attention_mask"}
    np.savez("sample.npz", **steps[-1] | joined)

    def timer() -> Result:
        start = time.perf_counter()
        subprocess.run(
            ["plan-run", PLAN, "--data", "sample.npz", "-o", "run.npz"], stdout=subprocess.DEVNULL, check=True
        )
        seconds = time.perf_counter() - start
        return seconds, {name: y[:, -1:] if built.plan.states else y for name, y in np.load("run.npz").items()}

    return timer


def c_runtime(built: Built, memory: str) -> Timer | None:
    if memory == "gpu" and built.plan.device == "cpu":
        return None
    np.savez("steps.npz", *(step[port.name] for step in built.subject.steps for port in built.plan.inputs))
    command = ["caller", PLAN, "steps.npz", f"{memory}.npz", memory, str(built.seconds)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()

    def timer() -> Result:
        times = process.communicate()[0].split()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return float(np.median(list(map(float, times)))), dict(np.load(f"{memory}.npz"))

    return timer


def module(built: Built, library: str) -> Timer | None:
    send = fetch = np.asarray
    if library != "numpy":
        if built.plan.device == "cpu" or not importlib.util.find_spec(library):
            return None
        arrays = importlib.import_module(library)
        if library == "cupy":
            send, fetch = arrays.asarray, arrays.asnumpy
        elif arrays.cuda.is_available():
            send, fetch = lambda x: arrays.from_numpy(x).cuda(), lambda y: y.cpu().numpy()
        else:
            return None
    context = quench.Context(built.plan)
    return built.time_passes(context.run, context.reset, send, fetch)


def provider(built: Built) -> Timer | None:
    """It keeps no state, so a decoder's caches go out and in at each step."""
    subject = built.subject
    if not subject.has_provider:
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    shapes = dict.fromkeys(("min_shapes", "opt_shapes", "max_shapes"), built.shapes)
    session = quench.onnxruntime.session(
        subject.model, options, fp16="fp16" in subject.options, tune=False, enable_fallback=False, **shapes
    )
    names, caches = [port.name for port in session.get_outputs()], {}

    def reset() -> None:
        for port in built.plan.states:
            caches[port.name] = np.zeros((len(subject.steps[0]["input_ids"]), port.shape[1], 0, port.shape[3]), "f")

    def run(inputs: Arrays) -> Arrays:
        outputs = dict(zip(names, session.run(None, inputs | caches)))
        for name in caches:
            caches[name] = outputs.pop(name.replace("past_key_values", "present"))
        return outputs

    return built.time_passes(run, reset)


def triton(built: Built) -> Timer | None:
    """One client, over HTTP on loopback. The backend refuses a state."""
    if built.plan.states or not Path(os.environ.get("TRITON", "")).is_file():
        return None
    site.addsitedir(str(next(Path(os.environ["TRITON_PYTHON"]).parents[1].glob("lib/*/site-packages"))))
    from integrations import clients

    kind = "KIND_CPU" if built.plan.device == "cpu" else "KIND_GPU"
    Path("models/row/config.pbtxt").write_text(f'backend: "quench" instance_group [{{ kind: {kind} }}]')
    start = 'source "$0" && tritonserver --model-repository models --backend-directory "$1" >&2 && echo "$TRITON_URL"'
    command = ["bash", "-c", start, Path(clients.__file__).with_name("triton.bash"), quench.paths.backends()]
    os.environ["TRITON_URL"] = subprocess.check_output(command, text=True).strip()
    client = clients.connect()
    return built.time_passes(lambda x: clients.infer(client, "row", **x))


CALLERS: dict[str, Callable[[Built], Timer | None]] = {
    "plan_bench": plan_bench,
    "c": functools.partial(c_runtime, memory="host"),
    "c_gpu": functools.partial(c_runtime, memory="gpu"),
    **{library: functools.partial(module, library=library) for library in ("numpy", "torch", "cupy")},
    "provider": provider,
    "triton": triton,
    "plan_run": plan_run,
}
