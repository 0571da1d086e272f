"""neighbour.py CHECK PLAN: the Python module inside a server's process. The plan is of the mixer model."""

import os
import shutil
import sys
import threading
import time

import numpy as np
import quench

X = np.random.default_rng(1).normal(size=(64, 512, 8)).astype(np.float32)


def daemons(path):
    """Leaves threads in the middle of runs when the process ends."""
    plan, runs = quench.Plan(path), threading.Semaphore(0)

    def serve():
        while True:
            plan.run({"x": X})
            runs.release()

    for _ in range(3):
        threading.Thread(target=serve, daemon=True).start()
    for _ in range(6):
        runs.acquire()


def shared_context(path):
    context = quench.Context(quench.Plan(path))
    expected = {sign: context.run({"x": sign * X})["y"] for sign in (1, -1)}
    refusals, wrong, deadline = [], [], time.monotonic() + 20

    def serve(sign):
        while len(refusals) < 20 and not wrong and time.monotonic() < deadline:
            try:
                if not np.array_equal(context.run({"x": sign * X})["y"], expected[sign]):
                    wrong.append(sign)
            except quench.Error as error:
                refusals.append(str(error))

    threads = [threading.Thread(target=serve, args=(sign,)) for sign in expected]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and refusals and all("another thread" in refusal for refusal in refusals), (wrong, refusals)
    assert np.array_equal(context.run({"x": X})["y"], expected[1])


def replaced(path):
    shutil.copy(path, "live.plan")
    plan, x = quench.Plan("live.plan"), {"x": X[:2, :3]}
    expected = plan.run(x)["y"]
    with open("live.plan", "r+b") as file:
        file.write(b"\x55" * os.path.getsize(path))
    assert np.array_equal(plan.run(x)["y"], expected)
    os.truncate("live.plan", 0)
    assert np.array_equal(quench.Context(plan).run(x)["y"], expected)


globals()[sys.argv[1]](sys.argv[2])
