#!/usr/bin/env bats
# Upgrading models to the opset of Q/DQ files.
load helpers

@test "each old form of an operator, and local functions, mean the same at opset 21" {
    "$PYTHON" "$ROOT/tests/split/fixtures.py" old .
    pairs=()
    for model in *.onnx; do
        "$UNITS/upgrade" "$model" "new/$model"
        pairs+=("$model" "new/$model")
    done
    "$PYTHON" "$ROOT/tests/split/oracle.py" same "${pairs[@]}"
    run -0 onnx-info new/functions.onnx
    contains "$output" "opset        21" ReduceMax
    [[ $output != *local.outer* ]]
}
