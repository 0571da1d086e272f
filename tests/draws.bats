# Models that draw random numbers.
load helpers

draws() { "$PYTHON" "$ROOT/tests/runtime/draws.py" "$@"; }
setup() { enter_scratch && draws write; }

# bats test_tags=unsanitized
@test "runs, nodes, passes and contexts draw their own numbers, and a seed gives each context the same sequence" {
    plan-build kinds.onnx --target cpu -o kinds.plan
    draws cpu
}

# bats test_tags=unsanitized
@test "a GPU plan draws in the same way, on the emulator" {
    emulate
    plan-build kinds.onnx --no-tune -o kinds.plan
    draws cuda
}

@test "each replay of a caller's graph draws the next numbers, on the emulator" {
    emulate
    plan-build seeded.onnx --target sm_90,cpu --no-tune -o seeded.plan
    "$UNITS/neighbour" draws seeded.plan 4
}

@test "a quantized model is judged on the numbers that its source draws, and goes on drawing" {
    onnx-qdq noisy.onnx --data samples.npz -o q.onnx >q.json
    holds '.quant.share.int8 > 0.9 and .quant.error < 0.05' q.json
    plan-build --target cpu -o q.plan <q.json >built.json
    run -0 --separate-stderr plan-diff --data samples.npz <built.json
    holds '.diff | .error < 0.05 and (.layers | length > 3 and all(.error < 0.05 and .total < 0.05))'
    plan-run q.plan --shapes x:1x64 -o one.npz
    plan-run q.plan --shapes x:1x64 -o two.npz
    run -1 cmp <(unzip -p one.npz) <(unzip -p two.npz)
}

@test "the search for layers to raise measures their harm, and not that of other random numbers" {
    onnx-qdq noisy.onnx --data samples.npz --max-error 0.012 -o q.onnx >q.json
    holds '.quant.raised == 1' q.json
    holds '.layers.w.reason | test("alone gives an error of 0.01")' q.recipe.json
}

@test "calibration draws the same numbers each time" {
    mkdir one two
    for folder in one two; do onnx-calib noisy.onnx --data samples.npz -o "$folder/noisy.calib"; done
    cmp {one,two}/noisy.calib
}

@test "a batch whose rows would share their random numbers is refused" {
    run -2 plan-build noisy.onnx --target cpu --batch 4
    contains "$output" "draws random numbers"
}
