# TensorRT's and mmdeploy's plugin nodes are ordinary operators.
load helpers

setup_file() { "$PYTHON" "$ROOT/tests/plugins/cases.py" "$BATS_FILE_TMPDIR"; }

@test "plugin nodes give their makers' results, with ties and with no boxes" {
    conformance harness "$BATS_FILE_TMPDIR"/*
}

@test "ONNX Runtime's masks, grouped attention and packed tables, and withdrawn operators, give its results" {
    "$PYTHON" "$ROOT/tests/plugins/contrib.py" cases
    conformance harness cases/*
}

# bats test_tags=unsanitized
@test "the suppression kernels give the same on the emulator" {
    emulate
    conformance harness --target sm_90 --no-tune \
        "$BATS_FILE_TMPDIR"/{efficient,efficient_long,efficient_longest,efficient_many_slots,standard_nms}
}

# bats test_tags=unsanitized
@test "detection compiles for the oldest and newest GPUs, and has no host step" {
    need_nvrtc
    plan-build "$BATS_FILE_TMPDIR/efficient_stored_by_class/model.onnx" --target sm_75,sm_90 -o detect.plan
    run -0 tar -xOf detect.plan program.json
    contains "$output" '"segment"'
    [[ $output != *'"read"'* && $output != *'"jump"'* ]]
}

@test "a plugin's setting that is missing or contradicts the inputs is named" {
    local text='<ir_version: 10, opset_import: ["" : 17]> g (float[1,9,1,4] b, float[1,9,3] s) => (int32[1] n) {
        [nms] n, x, y, z = BatchedNMS_TRT <scoreThreshold = 0.1, iouThreshold = 0.5, SETTINGS> (b, s) }'
    save() { "$PYTHON" -c 'import onnx, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), "model.onnx")' "$1"; }
    save "${text/SETTINGS/numClasses = 3}"
    run -1 plan-build --target cpu model.onnx
    contains "$output" 'node "nms"' "keepTopK is missing"
    save "${text/SETTINGS/numClasses = 4, keepTopK = 5}"
    run -1 plan-build --target cpu model.onnx
    contains "$output" numClasses "4 and 3"
}

@test "boxes and scores that are joined, widened and split again are never joined" {
    "$PYTHON" -c 'import onnx, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), "model.onnx")' '
        <ir_version: 10, opset_import: ["" : 18]> g (float16[9,4] a, float16[9,4] b) => (float[9,4] x, float[9,4] y) {
        joined = Concat <axis = 1> (a, b)
        wide = Cast <to = 1> (joined)
        x, y = Split <axis = 1, num_outputs = 2> (wide) }'
    plan-build --target cpu model.onnx --dump-graph graph.txt | holds '.build.kernels <= 2' /dev/stdin
    run -1 grep concat graph.txt
}
