#!/usr/bin/env bats
# Budgets in a task's terms, and the judging of what follows a discrete choice.
# shellcheck disable=SC2154,SC2016
load helpers
load farm

setup_file() {
    export TASKS=$BATS_FILE_TMPDIR
    PYTHONPATH=$ROOT/tests:$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/judge/tasks.py" "$TASKS"
    for task in classifier detector queries; do
        onnx-calib "$TASKS/$task/model.onnx" --data "$TASKS/$task/samples" -o "$TASKS/$task.calib" >"$TASKS/$task.json"
    done
}

# fresh TASK OPTION..: builds the manifest's model, and compares it with the float one on fresh inputs.
fresh() { plan-build | plan-diff --data "$TASKS/$1/fresh" --layer-samples 0 "${@:2}"; }

# A metric of a user's own: the share of the bytes of the two files that differ.
write_metric() {
    printf '#!/bin/bash\necho comparing\necho "$(cmp -l "$1" "$2" | wc -l) $(wc -c <"$1")" | awk "{print \\$1 / \\$2}"\n' >"$1"
    chmod +x "$1"
}

@test "--outputs names what is judged, for plan-diff too, and a name that matches nothing is an error" {
    onnx-qdq <"$TASKS/classifier.json" >all.json
    holds '.quant.raised > 0' all.json
    onnx-qdq --outputs '^log' <"$TASKS/classifier.json" | fresh classifier >some.json
    holds '.quant.raised == 0 and .diff.error < 0.08 and [.diff.outputs[].name] == ["logits"]' some.json
    run -1 onnx-qdq --outputs logitz <"$TASKS/classifier.json"
    contains "$output" "matches no output" "--outputs 'logits'"
}

@test "top1, cosine and kl are what NumPy makes of the outputs" {
    onnx-qdq --max-error inf <"$TASKS/classifier.json" | plan-build >built.json
    plan-run --data "$TASKS/classifier/fresh" -o got.npz <built.json
    plan-build "$TASKS/classifier/model.onnx" | plan-run --data "$TASKS/classifier/fresh" -o float.npz
    for metric in top1 cosine kl; do
        plan-diff --data "$TASKS/classifier/fresh" --outputs extra --metric $metric <built.json | jq .diff.loss
    done >losses.txt
    "$PYTHON" - <<'END'
import numpy as np
a, b = (np.load(name)["extra"].astype(float) for name in ("float.npz", "got.npz"))
p, q = (np.exp(x) / np.exp(x).sum(1, keepdims=True) for x in (a, b))
cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
wanted = np.mean([a.argmax(1) != b.argmax(1), 1 - cosines, (p * np.log(p / q)).sum(1)], 1)
assert wanted.min() > 0.01
np.testing.assert_allclose(np.loadtxt("losses.txt"), wanted, 1e-3)
END
}

@test "layers are raised until the loss fits, on fresh inputs too, and no further" {
    for budget in top1:0.1 cosine:0.01 kl:0.01; do
        onnx-qdq --metric "${budget%:*}" --max-loss "${budget#*:}" <"$TASKS/classifier.json" | fresh classifier >run.json
        holds '.quant.raised > 0 and .quant.share.int8 > 0.4 and .diff.metric == .quant.metric' run.json
        holds '.quant.loss <= .quant.max_loss and .diff.loss <= .quant.max_loss' run.json
    done
    onnx-qdq --metric top1 --max-loss 1 <"$TASKS/classifier.json" >loose.json
    holds '.quant.raised == 0' loose.json
    run -1 fresh classifier --max-loss 0.1 <loose.json
    contains "$output" "over --max-loss 0.1"
}

@test "a command is a metric, is never taken from a manifest, and its failures are errors" {
    write_metric "my metric"
    onnx-qdq --metric "'./my metric'" --max-loss 1 <"$TASKS/classifier.json" >q.json
    holds '.quant | .raised == 0 and .loss > 0.3 and .loss < 1' q.json
    rm "my metric"
    fresh classifier <q.json >run.json
    holds '.diff.error > 0 and .diff.loss == null' run.json
    run -1 onnx-qdq --metric "exit 3;" --max-loss 1 <"$TASKS/classifier.json"
    contains "$output" "status 3"
    run -1 onnx-qdq --metric echo --max-loss 1 <"$TASKS/classifier.json"
    contains "$output" "no number"
    run -2 onnx-qdq --metric top-1 <"$TASKS/classifier.json"
    contains "$output" "none of top1|boxes|cosine|kl"
    run -2 onnx-qdq --max-loss 0.1 <"$TASKS/classifier.json"
}

@test "detections are compared as sets, so a box more or less is a small error" {
    for task in detector queries; do
        onnx-qdq <"$TASKS/$task.json" | fresh $task >run.json
        holds '.quant.raised == 0 and .diff.error < 0.08 and all(.diff.outputs[]; .changed > 0 and .changed < 0.1)' run.json
    done
}

@test "--metric boxes reads the usual layouts, and refuses other outputs, and samples with no box" {
    for layout in "$TASKS"/layouts/*; do
        plan-build "$layout/worse.onnx" |
            plan-diff --against "$layout/model.onnx" --data "$layout/inputs.npz" --metric boxes --layer-samples 0 >run.json
        holds '.diff.loss == 0.25' run.json
    done
    run -1 onnx-qdq --metric boxes <"$TASKS/classifier.json"
    contains "$output" "no output holds boxes"
    run -1 onnx-qdq --metric boxes "$TASKS/layouts/yolov5/model.onnx" --data "$TASKS/no_boxes.npz"
    contains "$output" "no confident box"
}

@test "a farm judges each model by its own metric, and reports the loss" {
    cp "$TASKS/classifier/model.onnx" classifier.onnx && cp "$TASKS/detector/model.onnx" detector.onnx
    write_metric score
    write_farm "MODELS = *.onnx" 'DATA = $(TASKS)/$(MODEL)/samples' "TARGETS = cpu" "$QUICK" "METRIC = boxes  # for most" \
        "MAX_LOSS = 0.2" "METRIC.classifier = ./score" "MAX_LOSS.classifier = 1" 'OUTPUTS.classifier = ^(logits|other)$$'
    run -0 farm -j2
    holds '.diff.loss <= .diff.max_loss and .diff.metric == .quant.metric and (.diff.outputs | length) != 2' farm/report.jsonl
    contains "$output" loss ./score boxes
    touch score
    run -0 farm -j2
    [[ $(steps_run) == *QDQ:classifier* && $(steps_run) != *detector* ]]
}

@test "a loss that grew is a regression" {
    record() { jq -nc --argjson loss "$1" '{name: "net", quant: {error: 0.1, metric: "top1", $loss}}'; }
    record 0.01 >before.jsonl
    record 0.0105 | plan-report --against before.jsonl
    run -1 plan-report --against before.jsonl < <(record 0.02)
    contains "$output" "the loss by top1 grew from 0.01 to 0.02"
}
