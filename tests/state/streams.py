"""Fails unless a stream gives the same through a state as fed by hand: streams.py STATE.plan PLAIN.plan IN=OUT.."""

import sys

import numpy as np
import quench

plan, plain = map(quench.Plan, sys.argv[1:3])
kept = quench.Context(plan)
pairs, random = dict(pair.split("=") for pair in sys.argv[3:]), np.random.default_rng(0)
shapes = {"input": (1, 576), "mix": (1, 257, 1, 2)}
states = None
for step in range(20):
    inputs = {
        port.name: np.array(16000) if port.name == "sr" else random.standard_normal(shapes[port.name], np.float32) / 4
        for port in plan.inputs
    }
    outputs = kept.run(inputs)
    states = states or {name: np.zeros_like(kept.read_state(name)) for name in pairs}
    expected = plain.run(inputs | states)
    states = {name: expected.pop(output) for name, output in pairs.items()}
    assert outputs.keys() == expected.keys() and all(state.any() for state in states.values())
    for name, output in expected.items():
        np.testing.assert_allclose(outputs[name], output, 1e-4, 1e-6, err_msg=f"step {step}")
