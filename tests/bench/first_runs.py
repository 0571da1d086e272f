"""first_runs.py PLAN: prints the times of loading a plan of one image input through Python, and of its first runs."""

import json
import sys
import timeit
from functools import partial

import numpy as np
import quench

BATCHES = {"first": 1, "second": 1, "third": 1, "new_shape": 2, "its_second": 2, "its_third": 2}


def main(path: str) -> None:
    plans: list[quench.Plan] = []
    loads = timeit.repeat(lambda: plans.append(quench.Plan(path)), number=1, repeat=2)
    seconds, port = dict(zip(("first_load", "load"), loads, strict=True)), plans[0].inputs[0]
    context = quench.Context(plans[0])
    for name, batch in BATCHES.items():
        images = np.ones([size or batch for size in port.shape], port.dtype)
        seconds[name] = timeit.timeit(partial(context.run, {port.name: images}), number=1)
    print(json.dumps({"row": "first runs in Python"} | {f"{k}_ms": round(1e3 * v, 3) for k, v in seconds.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
