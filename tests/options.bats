#!/usr/bin/env bats
# The options of trtexec and of Model Optimizer, as their users type them.
load helpers

# knows TOOL LIST: each option of the list is parsed, or is refused with a reason.
knows() {
    local option options said
    read -rd '' -a options <"$ROOT/tests/options/$2.txt" || true
    ((${#options[@]} > 40))
    for option in "${options[@]}"; do
        [[ "$1 $option" != "plan-bench --profile=0" ]] || continue # a build option there, and its own flag here
        said=$("$1" "$option" --version 2>&1) || contains "$1 $option: $said" "has no meaning here" "try: leave it out: " || return
    done
}

# bats test_tags=unsanitized
@test "every option of trtexec works, is accepted, or is refused with its reason" {
    for tool in plan-build plan-bench plan-run; do knows $tool trtexec; done
}

@test "so does every option of Model Optimizer" {
    knows onnx-qdq model-optimizer
}

@test "a GPU that --device asks for and that is not there is an error, unless the targets are named" {
    run -2 plan-build "$TESTDATA/shapes/model.onnx" --device=999
    plan-build "$TESTDATA/shapes/model.onnx" --device=0 --target cpu
}

@test "an option that is needless with one value is refused with another that asks for more" {
    plan-build "$TESTDATA/shapes/model.onnx" --target cpu --sparsity=enable --hardwareCompatibilityLevel=none --verbose
    run -2 plan-build "$TESTDATA/shapes/model.onnx" --sparsity=force
    contains "$output" '"force" has no meaning here' "never pruned"
}

@test "the words after Model Optimizer's options are their values, and a model may still follow" {
    quantize() { onnx-qdq --random 2 --unchecked --device cpu -o q.onnx "$@" "$TESTDATA/shapes/model.onnx" >/dev/null; }
    for truth in True "" False; do
        # shellcheck disable=SC2086
        quantize --autotune quick --passes concat_elimination --autotune_trtexec_args '--fp16 --verbose' --use_zero_point $truth
        mv q.onnx "zero-points-$truth.onnx"
    done
    quantize
    cmp zero-points-True.onnx zero-points-.onnx
    cmp zero-points-False.onnx q.onnx
    run -1 cmp zero-points-True.onnx q.onnx
}
