#!/usr/bin/env bats
# The whole pipeline on the demo model.
load helpers

model=$TESTDATA/shapes/model.onnx
samples=(--data "$TESTDATA/shapes/calibration.zip" --image plain)
briefly=(--duration 0 --warm-up 0)

quantize() { onnx-calib "${samples[@]}" | onnx-qdq --int8; }

@test "the pipeline gives an INT8 plan that names the shapes in pictures it never saw" {
    onnx-split "$model" | quantize | plan-build | plan-bench "${briefly[@]}" >result.jsonl
    holds '.name == "model" and .quant.share.int8 > 0.9 and .build.share.int8 > 0.9' result.jsonl
    holds '.bench | .median_ms > 0 and .p99_ms >= .median_ms and .throughput > 0 and .device != ""' result.jsonl
    jq -r '.model, .source, .calib, .samples, .plan' result.jsonl | xargs ls
    run -0 plan-info <result.jsonl
    contains "$output" "% int8" "/stem/"
    plan-run --data "$TESTDATA/shapes/test.zip" -o logits.npz <result.jsonl
    "$PYTHON" -c "import numpy; assert (numpy.load('logits.npz')['logits'].argmax(1) == numpy.arange(60) % 6).all()"
}

@test "a few lines of jq and shell can replace a stage" {
    my_split() { jq -nc --arg model "$1" '{name: "mine", model: $model, shapes: {opt: "image:4x3x32x32"}}'; }
    my_build() {
        while read -r record; do
            plan-build "$(jq -r .model <<<"$record")" -o mine.plan >/dev/null
            jq -c '.plan = "mine.plan"' <<<"$record"
        done
    }
    my_split "$model" | quantize | plan-build | plan-bench "${briefly[@]}" >first.jsonl
    holds '.name == "mine" and .bench.shapes == "image:4x3x32x32"' first.jsonl
    onnx-split "$model" | quantize | my_build | plan-bench "${briefly[@]}" >second.jsonl
    holds '.plan == "mine.plan" and .bench.median_ms > 0' second.jsonl
}

@test "in a stream of three models, a truncated one gets an error record and the other two finish" {
    cp "$model" first.onnx && cp "$model" third.onnx && head -c 100000 "$model" >second.onnx
    pipeline() { onnx-split {first,second,third}.onnx | quantize | plan-build | plan-bench "${briefly[@]}"; }
    run -1 --separate-stderr pipeline
    [[ $(jq -r .name <<<"$output" | xargs) == "first second third" ]]
    holds 'if .name == "second" then .error.tool == "onnx-split" and .bench == null else .error == null and .bench.median_ms > 0 end'
    [[ $(grep -c second.onnx <<<"$stderr") == 1 ]]
}

@test "a missing comma and a mistyped name in shapes are errors that point at the slip" {
    run -2 plan-build "$model" --max-shapes image:8x3x32x32mask:8x32
    contains "$output" "comma is missing" "32mask"
    run -2 plan-build "$model" --max-shapes imgae:8x3x32x32
    contains "$output" 'no input "imgae"' "try: image"
    run -2 plan-build "$model" --min-shapes image:8x3x32x32 --max-shapes image:4x3x32x32
    contains "$output" "4 in the max shapes, below 8 in the min shapes"
    run -2 plan-build "$model" --max-shapes image:8x3x32
    contains "$output" "8x3x32 does not fit"
}

@test "trtexec's options work as its users type them" {
    plan-build --onnx="$model" --saveEngine=m.plan --minShapes=image:1x3x32x32 --optShapes="'image':4x3x32x32" \
        --maxShapes=image:8x3x32x32 --fp16 --memPoolSize=workspace:1024 --builderOptimizationLevel=3
    run -0 --separate-stderr plan-bench --loadEngine=m.plan --shapes=image:2x3x32x32 --warmUp=0 --duration=0 \
        --iterations=7 --infStreams=2 --percentile=50,99.9 --useCudaGraph --noDataTransfers --dumpProfile \
        --dumpLayerInfo --exportTimes=times.json --exportProfile=profile.json --exportLayerInfo=layers.json
    holds '.bench | .shapes == "image:2x3x32x32" and .streams == 2 and .iterations == 14 * .repeats'
    holds '.bench | .min_ms <= .p50_ms and .p50_ms <= .["p99.9_ms"] and .["p99.9_ms"] == .max_ms'
    holds 'length == 14 and (map(.stream) | unique) == [0, 1] and all(.computeMs > 0)' times.json
    holds 'any(.kind == "conv" and .ms > 0 and .precision == "fp16")' profile.json
    holds 'any(.nodes[] | startswith("/stem/"))' layers.json
    contains "$stderr" "each timed alone" "/stem/"
}

@test "plan-build --int8 on a float model shows the pipeline to run" {
    run ! plan-build --onnx="$model" --int8
    contains "$output" "onnx-calib" "onnx-qdq"
}

@test "plan-bench sweeps shapes, and takes real inputs" {
    plan-build "$model" --max-shapes image:8x3x32x32 -o m.plan
    run -0 --separate-stderr plan-bench m.plan "${briefly[@]}" --shapes image:1x3x32x32 --shapes image:8x3x32x32
    [[ $(jq -r .bench.shapes <<<"$output" | xargs) == "image:1x3x32x32 image:8x3x32x32" ]]
    run -0 --separate-stderr plan-bench m.plan "${briefly[@]}" "${samples[@]}" --batch 5
    holds '.bench | .shapes == "image:5x3x32x32" and .memory.weights > 300000 and .memory.contexts > 0'
    run -2 plan-bench m.plan --shapes image:9x3x32x32
    contains "$output" "9x3x32x32 does not fit" "..8"
}

@test "asking for a GPU that is not there is an error" {
    plan-build "$model" -o m.plan
    run -1 plan-bench m.plan --device cuda:99
    [[ $output == *GPU* || $output == *"no NVIDIA driver"* ]]
}
