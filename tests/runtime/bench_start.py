"""Times the way from a model to its first runs on the CPU, and prints a Markdown table. subjects.py has the arguments.

The new shape has each input twice along its first axis, where the plan leaves those free. Each figure is the least of
a few tries, in milliseconds.
"""

import time

import numpy as np
import quench
from subjects import clock, peer_session, print_table, tool

TRIES = 3


def timed(times, function, *arguments, clock=clock):
    start = clock()
    result = function(*arguments)
    times.append((clock() - start) * 1e3)
    return result


def one_try(model, inputs, folder):
    times = []
    timed(times, tool, "plan-build", model, "--target=cpu", "-o", folder / "plan", clock=time.perf_counter)
    plan = timed(times, quench.Plan, folder / "plan")
    doubled = None
    if all(port.shape[:1] == (None,) for port in plan.inputs):
        doubled = {name: np.concatenate([array, array]) for name, array in inputs.items()}
    for given in inputs, inputs, doubled, doubled:
        if given:
            timed(times, plan.run, given)
        else:
            times.append(np.nan)
    timed(times, timed(times, peer_session, model).run, None, inputs)
    (folder / "plan").unlink()
    return times


def measure(model, inputs, folder):
    least = np.min([one_try(model, inputs, folder) for _ in range(TRIES)], axis=0)
    return ["" if np.isnan(figure) else f"{figure:.3g}" for figure in least]


OURS = ["plan-build", "load", "first run", "again", "new shape", "again"]
print_table([*OURS, "ONNX Runtime's load", "its first run"], measure)
