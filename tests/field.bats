# Small models of the kinds that other tools fail on, end to end.
load helpers

setup_file() { "$PYTHON" "$ROOT/tests/conformance/field.py" "$BATS_FILE_TMPDIR"; }

cases=$BATS_FILE_TMPDIR
calibrated() { onnx-split "$cases/$1/model.onnx" | onnx-calib --device cpu --data "$cases/$1/samples"; }

@test "each matches ONNX Runtime at several shapes, in float and as another tool quantized it" {
    conformance harness "$cases"/*
}

# bats test_tags=unsanitized
@test "each float one goes through the pipeline, and its INT8 plan is as close as ONNX Runtime's run" {
    run -0 --separate-stderr conformance pipeline "$cases"/{yolo,vit,xlmr,conformer,vectornet}
    holds '.int8_share > 0.9 and .error < 0.1'
}

@test "another tool's Q/DQ, QLinear and Integer operators run in 8 bits" {
    run -0 --separate-stderr plan-build --target cpu "$cases"/foreign-{yolo-*,vectornet-*,xlmr-*}/model.onnx
    holds '.build.share.int8 > 0.5'
}

@test "a quantized YOLO builds for Hopper, its 3-channel stem in INT8 too" {
    need_nvrtc
    run -0 --separate-stderr plan-build --target sm_90 "$cases/foreign-yolo-qdq/model.onnx"
    holds '.build.share.int8 == 1'
}

@test "FP8 for a target older than Ada is refused at once, with the way out" {
    calibrated vit | onnx-qdq --fp8 --max-error inf >fp8.jsonl
    run -1 plan-build --target sm_86 <fp8.jsonl
    contains "$output" FP8 sm_86 --int8
}

@test "a ViT whose weights lie in many files needs no flag" {
    (($(onnx-info --files "$cases/vit/model.onnx" | wc -l) > 10))
    calibrated vit | onnx-qdq --int8 | plan-build --target cpu | plan-bench --duration 0 >bench.jsonl
    holds '.bench.median_ms > 0 and .build.share.int8 > 0.9' bench.jsonl
}

@test "a conformer with another tool's Q/DQ around Conv1D, Reshape and SiLU runs at both ends of its range" {
    local ranges=(--min-shapes 'speech:1x16x80,speech_lengths:1' --max-shapes 'speech:16x256x80,speech_lengths:16')
    conformance harness "${ranges[0]}=${ranges[1]}" "${ranges[2]}=${ranges[3]}" "$cases/foreign-conformer-qdq"
    need_nvrtc
    run -0 --separate-stderr plan-build --target sm_90 "${ranges[@]}" "$cases/foreign-conformer-qdq/model.onnx"
    holds '.build.share.int8 > 0'
}

@test "an XLM-R plan from 1x1 to 128x512 runs its products in INT8, and shows it" {
    calibrated xlmr | onnx-qdq --int8 | plan-build --target cpu -o xlmr.plan \
        --min-shapes input_ids:1x1,attention_mask:1x1 --max-shapes input_ids:128x512,attention_mask:128x512 >plan.jsonl
    holds '.build.share.int8 > 0.9' plan.jsonl
    plan-run xlmr.plan --data "$cases/xlmr/samples"
    run -0 plan-info xlmr.plan
    contains "$output" int8 qkv0
}

@test "statistics of another model, and a comma missing from the shapes, are errors that point at the slip" {
    run -1 onnx-qdq --int8 "$cases/xlmr/model.onnx" --calib "$(calibrated vectornet | jq -r .calib)"
    contains "$output" "another model"
    run -2 plan-build "$cases/xlmr/model.onnx" --max-shapes input_ids:128x512attention_mask:128x512
    contains "$output" 512attention_mask comma
}

@test "a VectorNet builds for a Jetson Orin from any machine, and a bad output path fails first, with the cause" {
    calibrated vectornet | onnx-qdq --int8 >model.jsonl
    touch file
    run -1 plan-build --target sm_87 -o file/model.plan <model.jsonl
    contains "$output" file/model.plan "Not a directory"
    need_nvrtc
    run -0 --separate-stderr plan-build --target sm_87 <model.jsonl
    holds '.build.share.int8 > 0.9'
}
