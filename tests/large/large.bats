#!/usr/bin/env bats
# Models that are large in bytes, and in nodes.
load ../helpers

teardown() { rm -rf "${BATS_TEST_TMPDIR:?}"/*; }

@test "a model past 2 GB goes through every tool in 1 GB of anonymous memory" {
    "$PYTHON" "$ROOT/tests/split/fixtures.py" heavy .
    (($(du -sb heavy | cut -f1) > 2 ** 31))
    step() { capped 300 1024 "$@"; }
    step onnx-info heavy/model.onnx
    step onnx-split heavy/model.onnx | step onnx-calib --data samples --device cpu >calibrated.jsonl
    (($(du -sm out | cut -f1) < 100))
    step onnx-qdq --int8 --max-error inf <calibrated.jsonl | step plan-build --target cpu >built.jsonl
    step plan-bench --warmUp 0 --duration 0 --iterations 1 <built.jsonl >timed.jsonl
    holds '.build.share.int8 > 0.9 and .bench.median_ms > 0' timed.jsonl
    step plan-run --data samples/0.npz -o y.npz <built.jsonl
    "$PYTHON" -c 'import numpy as np
found, wanted = np.load("y.npz")["y"], np.load("y.npy")
assert (found - wanted).std() < 0.05 * wanted.std()'

    # An output that stays past 2 GB gets external weights of its own, and needs none of the source's.
    step onnx-qdq --int8 --exclude 'layer[1-9].*' --float fp32 --unchecked -o heavy/mixed.onnx <calibrated.jsonl
    (($(cat heavy/mixed.* | wc -c) > 2 ** 31))
    rm heavy/w[0-9]*
    "$PYTHON" -c 'import onnx; onnx.checker.check_model("heavy/mixed.onnx")'
}

# This is a test of growth, not of speed: it compares two runs' processor time, with room for noise.
@test "ten times the nodes take about ten times the work and the memory" {
    "$PYTHON" "$ROOT/tests/large/scaling.py" layers chain >&3
}
