# What the suites on calibration and quantization share: the fixtures, made and calibrated once for a whole run.
FIXTURES=$BATS_RUN_TMPDIR/quant

setup_file() {
    [[ -d $FIXTURES ]] && return
    mkdir "$FIXTURES"
    PYTHONPATH=$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/quant/fixtures.py" "$FIXTURES"
    local name
    for name in cnn encoder speech planted uneven detector picker overflowing; do
        onnx-calib "$FIXTURES/$name.onnx" --data "$FIXTURES/$name.npz" --device cpu -o "$FIXTURES/$name.calib" \
            >"$FIXTURES/$name.json"
    done
}

# quantize FIXTURE OPTION..: writes q.onnx, q.recipe.json and the manifest q.json.
quantize() { onnx-qdq -o q.onnx "${@:2}" <"$FIXTURES/$1.json" >q.json; }

# inspect FIXTURE: describes q.onnx in facts.json.
inspect() {
    "$PYTHON" "$ROOT/tests/quant/inspect_model.py" q.onnx "$FIXTURES/$1.onnx" "$FIXTURES/$1-test.npz" >facts.json
}

# measure FIXTURE: prints the error of a plan of q.onnx on samples that calibration never saw.
measure() {
    plan-build -o q.plan <q.json | plan-diff --data "$FIXTURES/$1-test.npz" --layer-samples 0 | jq --exit-status .diff.error
}

# The layers of q.recipe.json that the budget raised, as NAME=PRECISION.
raised() {
    jq -r '[.layers | to_entries[] | select(.value.reason | test("raised")) | "\(.key)=\(.value.precision)"] | join(" ")' \
        q.recipe.json
}

below() { jq --exit-status --null-input "$1 < $2" >/dev/null || { echo "expected $1 < $2" >&2 && return 1; }; }

# check_hard_cases DEVICE TARGET: the shared cases that break FP16 and INT8 elsewhere stay finite and close.
check_hard_cases() {
    local name case
    for name in layernorm_overflow attention_lowest_mask dead_channels; do
        case=$SHARED/cases/$name
        onnx-calib "$case/model.onnx" --data "$case/inputs.npz" --device "$1" >calibrated.json
        onnx-qdq --fp16 --max-error inf --device "$1" <calibrated.json | plan-build --target "$2" | plan-diff --max-error 0.005
        onnx-qdq --max-error inf --include '.*' --device "$1" -o q.onnx <calibrated.json | plan-build --target "$2" |
            plan-diff --max-error 0.05
        "$PYTHON" "$ROOT/tests/quant/inspect_model.py" q.onnx "$case/model.onnx" "$case/inputs.npz" >facts.json
        holds '.faults == [] and .error < 0.05' facts.json
    done
}

# check_gpu_calibration FIXTURE: statistics gathered on the GPU are the CPU's, but for rounding.
check_gpu_calibration() {
    run -0 --separate-stderr onnx-calib "$FIXTURES/$1.onnx" --data "$FIXTURES/$1.npz" -o gpu.calib
    contains "$stderr" "on cuda:0"
    "$PYTHON" "$ROOT/tests/quant/same_statistics.py" gpu.calib "$FIXTURES/$1.calib"
}
