# The files that earlier releases wrote still open, and mean what they meant.
load ../helpers
load ../released/checks

setup() { need_released && enter_scratch; }

copy_convolutions() { cp -r --no-preserve=mode "$SHARED/released/1cfef04/convolutions/." .; }

@test "each released plan gives its expected outputs on the CPU" { check_released_plans cpu 1e-5; }

@test "each released plan lists a GPU program, with its costs" {
    for plan in "$SHARED"/released/*/*/model.plan; do
        run -0 --separate-stderr plan-info --json "$plan"
        holds '[.. | objects | select(.target? == "sm_90").kernels] | length == 1 and all(.[][]; .tactic != null) and any(.[][]; .bytes > 0)'
    done
}

@test "a released manifest, with its statistics and samples, goes on through every later tool" {
    copy_convolutions
    run -0 --separate-stderr plan-build --target cpu -o again.plan <manifest.jsonl
    plan-run again.plan --data inputs.npz -o got.npz
    "$PYTHON" "$ROOT/tests/cuda/same.py" got.npz expected.npz 0.02
    onnx-qdq model.onnx --calib model.calib --int8 --device cpu -o new.onnx >new.jsonl
    holds '.quant.error < 0.1' new.jsonl
    plan-diff model.plan --against model.onnx --data samples.npy --device cpu
}

@test "a released recipe gives each layer the precision that it records" {
    copy_convolutions
    onnx-qdq model.onnx --calib model.calib --recipe quantized.recipe.json --device cpu -o new.onnx >new.jsonl
    precisions() { jq --sort-keys '.layers | map_values(.precision)' "$1"; }
    diff <(precisions quantized.recipe.json) <(precisions "$(jq -r .quant.recipe new.jsonl)")
}
