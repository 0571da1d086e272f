#!/usr/bin/env bats
# A farm over real models.
load ../helpers
load ../farm

@test "a farm over the shared models and a broken one finishes the others, and a second run redoes only that one" {
    need_shared
    head -c 9000 "$SHARED/models/mnist.onnx" >broken.onnx
    ln -s "$SHARED/models" models
    mkdir data
    "$PYTHON" -c 'from pathlib import Path; from split.oracle import save_inputs
for model in Path("models").glob("*.onnx"): save_inputs(model, f"data/{model.stem}.npz")'
    # shellcheck disable=SC2016
    write_farm "MODELS = models broken.onnx" 'DATA = data/$(MODEL).npz' "QDQ_FLAGS = --max-error inf" \
        "DIFF_FLAGS = --layer-samples 0" "$QUICK"
    OMP_NUM_THREADS=1 run -2 farm -k -j2
    contains "$output" "FAILED onnx-split: broken.onnx: truncated" "1 of the results failed"
    holds '.name == "broken" or (.bench.median_ms > 0 and .diff.error >= 0)' farm/report.jsonl
    models=(models/*.onnx)
    (($(wc -l <farm/report.jsonl) == ${#models[@]} + 1))
    run -2 farm -k -j2
    [[ $(steps_run) == SPLIT:broken/split ]]
}
