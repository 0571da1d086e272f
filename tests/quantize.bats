#!/usr/bin/env bats
# onnx-qdq and plan-diff: the Q/DQ file, the error budget, recipes, and finding the guilty layer.
# shellcheck disable=SC2154
load helpers
load quant/setup

@test "a convolutional network is all INT8, in the form that TensorRT imports, and ONNX Runtime agrees" {
    quantize cnn
    holds '.quant.share == {int8: 1} and .quant.raised == 0 and .source != .model' q.json
    inspect cnn
    holds '.faults == [] and .opset == 21 and .error < 0.03' facts.json
    holds '.operators | has("BatchNormalization") or has("Cast") | not' facts.json
    holds '[.reads | .pool, .split, .concat | .[]] | all(. == "DequantizeLinear")' facts.json
    below "$(measure cnn)" "1.1 * $(jq .error facts.json)"
}

@test "an encoder's products are INT8 and share a Q, attention is FP16, and its mask stays FP32" {
    quantize encoder
    inspect encoder
    holds '.faults == [] and .error < 0.03 and .operators.QuantizeLinear == 4' facts.json
    holds '.layers | map_values(.precision) | .query == "int8" and .reduce == "int8" and .context == "fp16"' q.recipe.json
}

@test "integer pixels count as data, and ONNX Runtime's fused nodes have their products quantized" {
    onnx-qdq "$FIXTURES/fused.onnx" --data "$FIXTURES/fused.npz" -o q.onnx >q.json
    holds '[.layers[] | select(.precision == "int8" and .operator != "Add")] | length == 5' q.recipe.json
    below "$(measure fused)" 0.03
    onnx-qdq "$FIXTURES/fused.onnx" --fp16 --float fp32 -o q.onnx
    "$PYTHON" "$ROOT/tests/quant/inspect_model.py" q.onnx "$FIXTURES/fused.onnx" "$FIXTURES/fused-test.npz" >facts.json
    holds '.error < 1e-5 and .operators.Conv == 2' facts.json
}

@test "FP8 and INT4 files are valid and close" {
    quantize encoder --fp8
    inspect encoder
    holds '.faults == [] and .types.FLOAT8E4M3FN >= 6 and (.types | has("INT8") | not) and .error < 0.08' facts.json
    quantize encoder --int4 --block-size 64
    inspect encoder
    holds '.faults == [] and .types.INT4 == 6 and (.operators | has("QuantizeLinear") | not) and .error < 0.15' facts.json
    below "$(measure encoder)" "1.1 * $(jq .error facts.json)"
}

@test "activation-aware INT4 beats plain rounding, which needs no statistics" {
    onnx-qdq "$FIXTURES/encoder.onnx" --int4 --plain -o q.onnx >q.json 2>said
    run -1 grep "under half" said
    plain=$(measure encoder)
    quantize encoder --int4
    below "$(measure encoder)" "0.8 * $plain"
}

@test "smoothing, compensated rounding and zero points each lower the error" {
    quantize cnn --plain --max-error inf
    plain=$(measure cnn)
    quantize cnn --rounding nearest --max-error inf
    smoothed=$(measure cnn)
    quantize cnn --max-error inf
    compensated=$(measure cnn)
    quantize cnn --zero-points --max-error inf
    below "$smoothed" "$plain"
    below "$compensated" "$smoothed"
    below "$(measure cnn)" "$compensated"
    inspect cnn
    holds '.types.UINT8 > 0 and .error < 0.03' facts.json
}

@test "ranges from very few samples hold for new ones, in channels that were level or idle" {
    for samples in gated:1.5 gated2:1 gated10:1; do
        ratio=${samples#*:} samples=${samples%:*}
        onnx-qdq "$FIXTURES/gated.onnx" --data "$FIXTURES/$samples.npz" --max-error inf --plain -o q.onnx >q.json
        plain=$(measure gated)
        onnx-qdq "$FIXTURES/gated.onnx" --data "$FIXTURES/$samples.npz" --max-error inf -o q.onnx >q.json
        below "$(measure gated)" "$ratio * $plain"
    done
}

@test "every scale method works, with smoothing and without" {
    for method in max percentile entropy mse; do
        for smoothing in on off; do
            quantize cnn --method "$method" --smoothing "$smoothing" --max-error inf
            holds '.quant.error < 0.15' q.json
        done
    done
}

@test "--fp16 keeps in FP32 what would overflow, and says why" {
    quantize overflowing --fp16
    holds '.layers | .before.precision == "fp16" and .after.precision == "fp16" and .large.precision == "fp32"
        and (.large.reason | test("limit"))' q.recipe.json
    inspect overflowing
    holds '.error < 0.002 and .types.FLOAT16 > 0' facts.json
}

@test "a mask that calibration never saw in use is still kept out of FP16" {
    printf '{"input_ids": [[3, 4, 5]], "attention_mask": [[1, 1, 1]]}\n' >unpadded.jsonl
    printf '{"input_ids": [[3, 4, 5]], "attention_mask": [[0, 0, 0]]}\n' >masked.jsonl
    onnx-qdq "$FIXTURES/encoder.onnx" --fp16 --data unpadded.jsonl | plan-build | plan-run --data masked.jsonl -o y.npz
    "$PYTHON" -c 'import numpy as np; assert np.isfinite(np.load("y.npz")["y"]).all()'
}

@test "a divisor that a tiny constant keeps from zero stays FP32" {
    onnx-qdq "$FIXTURES/normalizing.onnx" --fp16 --data "$FIXTURES/normalizing.npz" -o q.onnx
    "$PYTHON" -c 'import numpy as np; np.savez("zeros.npz", x=np.zeros((1, 128), np.float32))'
    "$PYTHON" "$ROOT/tests/quant/inspect_model.py" q.onnx "$FIXTURES/normalizing.onnx" zeros.npz >facts.json
    holds '.error < 0.002 and .types.FLOAT16 > 0' facts.json
}

@test "a recurrent layer runs in FP16, unless its state comes from the data" {
    for name in recurrent:fp16 streaming:fp32; do
        model=$FIXTURES/${name%:*}
        onnx-qdq "$model.onnx" --fp16 --data "$model.npz" -o q.onnx >manifest.json
        holds ".layers.steps.precision == \"${name#*:}\"" "$(jq -r .quant.recipe manifest.json)"
        "$PYTHON" "$ROOT/tests/quant/inspect_model.py" q.onnx "$model.onnx" "$model-test.npz" >facts.json
        holds '.error < 0.002' facts.json
    done
}

@test "one planted sensitive layer is the only one raised, and plan-diff ranks it first" {
    quantize planted
    [[ $(raised) == "planted=fp16" ]]
    holds '.quant.error < 0.08 and .quant.share.int8 > 0.8' q.json
    quantize planted --max-error inf
    holds '.quant.error > 0.2 and .quant.raised == 0' q.json
    plan-build q.onnx -o q.plan
    run -0 --separate-stderr plan-diff q.plan --against "$FIXTURES/planted.onnx" --data "$FIXTURES/planted-test.npz"
    holds '.diff.layers | .[0].name == "planted" and .[0].error > 10 * .[1].error'
    holds '.diff.layers[] | select(.name == "layer4") | .inherited > 10 * .error'
}

@test "a layer is raised to FP8 where that is allowed and enough" {
    quantize uneven --int8 --fp8
    [[ $(raised) == "uneven=fp8" ]]
    quantize uneven --int8
    [[ $(raised) == "uneven=fp16" ]]
}

@test "large boxes cannot hide the scores that share their output" {
    quantize detector --max-error inf
    holds '.quant.output_error < 0.03 and .quant.error > 0.2' q.json
    quantize detector
    [[ $(raised) == "scores=fp16" ]]
}

@test "what TopK picks is judged before the pick" {
    quantize picker
    [[ $(raised) == "scores=fp16" ]]
    holds '.quant.error < 0.08' q.json
}

@test "a budget that FP16 misses is met in FP32, and one that cannot be met is an error" {
    quantize planted --max-error 1e-4
    holds '.quant.share == {fp32: 1} and .quant.error < 1e-4' q.json
    run -1 onnx-qdq --include planted <"$FIXTURES/planted.json"
    contains "$output" "over the budget" "--max-error"
}

@test "a recipe replays to the same file, and an edited one is obeyed" {
    quantize planted
    mv q.onnx first.onnx && mv q.recipe.json first.json
    quantize planted --recipe first.json
    cmp q.onnx first.onnx
    jq '.layers.layer1.precision = "fp8" | .layers.layer2 = "fp32"' first.json >edited.json
    quantize planted --recipe edited.json
    holds '.layers | map_values(.precision) | .layer0 == "int8" and .layer1 == "fp8" and .layer2 == "fp32"' q.recipe.json
    holds '.quant.share | keys == ["fp16", "fp32", "fp8", "int8"]' q.json
}

@test "a slip in a recipe is named" {
    echo '{"layers": {"planned": "fp16"}}' >recipe.json
    run -1 quantize planted --recipe recipe.json
    contains "$output" '"planned"' '"planted"'
    echo '{"layers": {"planted": "int7"}}' >recipe.json
    run -1 quantize planted --recipe recipe.json
    contains "$output" '"int7"' "int8"
    echo '{"layers": {"scores": "int8"}}' >recipe.json
    run -1 quantize encoder --recipe recipe.json
    contains "$output" "no constant weights"
}

@test "--exclude and --include take names and operator types" {
    quantize cnn --exclude Conv --include '^mix$' --exclude 'clas+es'
    holds '.layers | map_values(.precision) == {stem: "fp16", branch: "fp16", skip: "fp16", depthwise: "fp16",
        mix: "int8", up: "int8", GlobalAveragePool19: "int8", classes: "fp16"}' q.recipe.json
    inspect cnn
    holds '.faults == [] and .error < 0.03' facts.json
    run -1 quantize cnn --exclude Cnov
    contains "$output" "matches no node" "Conv"
}

@test "a layer that is slower in 8 bits stays FP16, and the recipe says so" {
    onnx-qdq "$TESTDATA/shapes/model.onnx" --data "$TESTDATA/shapes/calibration.zip" --image plain -o q.onnx
    holds '[.layers[] | select(.reason | test("slower")) | .precision] == ["fp16"]' q.recipe.json
}

@test "8 bits without statistics, or a model that is quantized already, is an error with the way out" {
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --int8
    contains "$output" "onnx-calib"
    quantize cnn
    run -1 onnx-qdq q.onnx --fp16
    contains "$output" "quantized already" "plan-build"
}

@test "plan-diff's exit status follows --max-error, and a float plan has no error" {
    quantize planted --max-error inf
    plan-build <q.json >plan.json
    run -1 plan-diff --max-error 0.1 <plan.json
    contains "$output" "over --max-error"
    plan-build "$FIXTURES/encoder.onnx" | plan-diff --data "$FIXTURES/encoder-test.npz" --max-error 1e-5
    run -1 plan-diff --against "$FIXTURES/cnn.onnx" <plan.json
    contains "$output" "float model"
}
