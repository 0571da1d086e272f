# The execution provider, in a real ONNX Runtime.
# bats file_tags=unsanitized
load helpers
load integrations/provider

@test "a session gives ONNX Runtime's outputs at any shape, from many threads, and into the caller's arrays" {
    provider whole
}

@test "a node that Quench lacks runs in ONNX Runtime, between two plans" {
    provider fallback
}

@test "a part whose input has no known shape is built for the shapes that come" {
    provider unknown_shapes
}

@test "strings, sequences, random numbers and a branch that Quench lacks stay with ONNX Runtime" {
    provider other_types
    provider randomness
    provider control_flow
}

@test "an input's default is a weight, and a run may still override it" {
    provider defaults
}

@test "a wrong option or shape is an error with the cause, and the session goes on" {
    provider errors
}

@test "the user's options and providers pass through unchanged, and the provider can be named" {
    provider users_arguments
}

@test "a Q/DQ model runs quantized, as its plan does" {
    onnx-qdq "$TESTDATA/shapes/model.onnx" --data "$TESTDATA/shapes/calibration.zip" --image plain -o int8.onnx |
        plan-build --target cpu -o int8.plan
    provider quantized int8.onnx int8.plan
    plan-info --json cache/plans/* >info.jsonl
    holds '.info.programs[0].share.int8 > 0.9' info.jsonl
}

@test "a second start compiles nothing, and a later one repairs a damaged cache" {
    run -0 provider start 2 3
    contains "$output" "built for cpu"
    run -0 provider start 5 4
    [[ $output == *"loaded the plan"* && $output != *"built for"* ]]
    truncate --size 700 cache/plans/*
    mkdir cache/plans/.quench-{killed,active} && touch -d "2 days ago" cache/plans/.quench-killed
    run -0 provider start 5
    [[ $output == *"built for cpu"* && $output != *"loaded the plan"* ]]
    [[ $(echo cache/plans/.quench-*) == cache/plans/.quench-active ]]
}

@test "with a cache that cannot be written, a session works and leaves nothing behind" {
    mkdir temporary && touch file
    PLAN_CACHE=$PWD/file/cache TMPDIR=$PWD/temporary run -0 provider start 2
    contains "$output" "Set QUENCH_CACHE"
    [[ -z $(find temporary -name '.quench*') ]]
}
