# What the runtime's suites for the CPU and the GPU share.

# build_plans TARGET: the models' plans, and plan-run's outputs, in the file's scratch folder.
build_plans() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/runtime/models.py"
    for model in mixer lookup flip; do plan-build "$model.onnx" --target "$1" --no-tune -o "$model.plan" >/dev/null; done
    plan-build tiny.onnx --target cpu -o tiny.plan >/dev/null
    plan-run mixer.plan --data sample.npz -o outputs.npz >/dev/null
}
