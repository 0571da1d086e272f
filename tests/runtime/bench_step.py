"""Times a step of SmolLM2-135M on one CPU thread, beside ONNX Runtime's: bench_step.py MODEL.onnx STATE.plan"""

import os
import sys
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import onnxruntime
import quench

CACHED, STEPS = 2048, 20


def inputs(past):
    return {
        "input_ids": np.array([[5]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
    }


def milliseconds(run, *arguments):
    start = time.process_time()
    run(*arguments)
    return 1e3 * (time.process_time() - start)


options, plan = onnxruntime.SessionOptions(), quench.Plan(sys.argv[2], "cpu")
options.intra_op_num_threads = 1
session, context = onnxruntime.InferenceSession(sys.argv[1], options), quench.Context(plan)
random = np.random.default_rng(0)
caches = {
    port.name: random.standard_normal((1, port.shape[1], CACHED, port.shape[3]), np.float32) for port in plan.states
}
for port in plan.states:
    context.write_state(port.name, caches[port.name].astype(port.dtype))
times = [
    (milliseconds(context.run, inputs(CACHED + step)), milliseconds(session.run, None, inputs(CACHED) | caches))
    for step in range(STEPS)
]
print("median processor time: Quench {:.1f} ms, ONNX Runtime {:.1f} ms".format(*np.median(times, 0)))
