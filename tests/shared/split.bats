#!/usr/bin/env bats
# Upgrading and cutting real models.
load ../helpers

setup() {
    need_shared
    enter_scratch
}

oracle() { "$PYTHON" "$ROOT/tests/split/oracle.py" "$@"; }

@test "every shared model gives the same outputs at opset 21" {
    pairs=()
    for model in "$SHARED"/models/*.onnx; do
        "$UNITS/upgrade" "$model" "${model##*/}"
        pairs+=("$model" "${model##*/}")
    done
    oracle same "${pairs[@]}"
}

@test "real models cut into four parts give the whole model's outputs" {
    for name in yolox-nano ppocr-det ppocr-rec-en deimv2-atto gtcrn kws-qdq; do
        onnx-split "$SHARED/models/$name.onnx" --parts 4 -o "$name.onnx"
        oracle chain "$SHARED/models/$name.onnx" "$name".part{1,2,3,4}.onnx
    done
}
