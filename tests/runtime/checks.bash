# What the runtime's suites for the CPU and the GPU share.

# build_plans TARGET: the models' plans, and plan-run's outputs, in the file's scratch folder.
build_plans() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/runtime/models.py"
    for model in mixer lookup flip normed; do plan-build "$model.onnx" --target "$1" --no-tune -o "$model.plan" >/dev/null; done
    plan-build tiny.onnx --target cpu -o tiny.plan >/dev/null
    plan-run mixer.plan --data sample.npz -o outputs.npz >/dev/null
}

# build_normed TILE TARGET ROWS: writes TILE.plan, in which the first product also does the norm, in such tiles.
build_normed() {
    QUENCH_TACTIC="^wgmma \+norm $1" plan-build normed.onnx --fp16 --target "$2,cpu" --no-tune \
        --opt-shapes "x:1x$3x64" -o "$1.plan" >/dev/null
}
