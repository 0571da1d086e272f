# Users' own operators, for the suites on the emulator and on a GPU.

write_own_cases() { "$PYTHON" "$ROOT/examples/operators/define.py" && "$PYTHON" "$ROOT/tests/plugins/own.py"; }

# own_kernels_run FOLDER TARGET: the cases in the folder give their definitions' results through their users' kernels.
own_kernels_run() {
    local options=(--operators "$1/operators.onnx" --plugins "$ROOT/examples/operators/kernels.cu")
    conformance harness --target "$2" --no-tune "$1/snake" "${options[@]}"
    conformance harness --target "$2" --no-tune "$1/several" --operators "$1/several.onnx" --plugins "$ROOT/tests/plugins/several.cu"
    onnx-qdq "$1/snake.onnx" "${options[@]}" --data "$1/samples.npz" --int8 --device cpu |
        plan-build --target "$2" --fp16 --no-tune -o own.plan | plan-diff --max-error 0.05 | holds '.build.share.int8 == 1' /dev/stdin
    plan-info --json own.plan | holds '.info.programs[0].kernels | any(.tactic | test("Snake"))' /dev/stdin
}
