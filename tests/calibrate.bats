#!/usr/bin/env bats
# onnx-calib: statistics, kept samples, shards and TensorRT's caches.
# shellcheck disable=SC2154
load helpers
load quant/setup

@test "the scale methods and the exact sums give known answers" {
    "$UNITS/statistics"
}

@test "shuffled samples give the same statistics and the same model" {
    onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn-shuffled.npz" -o cnn.calib | onnx-qdq -o shuffled.onnx
    cmp cnn.calib "$FIXTURES/cnn.calib"
    quantize cnn
    cmp shuffled.onnx q.onnx
}

@test "merged shards give the same statistics as one run, in any order" {
    for shard in 0 1 2; do
        onnx-calib "$FIXTURES/planted.onnx" --data "$FIXTURES/planted.npz" --shard "$shard/3" -o "$shard.calib"
    done
    onnx-calib "$FIXTURES/planted.onnx" --merge 2.calib 0.calib 1.calib -o planted.calib
    cmp planted.calib "$FIXTURES/planted.calib"
    cmp planted.samples "$FIXTURES/planted.samples"
}

@test "a shard that is merged twice is an error" {
    onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn.npz" --shard 0/2 -o half.calib
    run -1 onnx-calib "$FIXTURES/cnn.onnx" --merge half.calib half.calib
    contains "$output" "half.calib" "same samples"
}

@test "a shard's number is below the count" {
    run -2 onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn.npz" --shard 4/4
    contains "$output" "0 to N-1"
}

@test "samples may differ in shape" {
    run -0 --separate-stderr onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/mixed"
    contains "$stderr" "10 samples" "2 held out"
    run -0 --separate-stderr onnx-qdq --max-error 0.2 <<<"$output"
    holds '.quant.checked_samples == 2 and .quant.share.int8 > 0.9'
}

@test "padding, by a mask or by lengths, does not widen the ranges, and its error is reported apart" {
    for name in encoder speech; do
        quantize "$name" --plain --max-error inf
        below "$(measure "$name")" 0.05
    done
    holds '.quant | .error < 0.05 and .padding_error > 0.2' q.json
}

@test "--padding keep holds the outputs at padding tokens to the budget too" {
    onnx-calib "$FIXTURES/speech.onnx" --data "$FIXTURES/speech.npz" --padding keep | onnx-qdq -o q.onnx >q.json
    holds '.padding == "keep" and .quant.padding_error == null' q.json
    below "$(measure speech)" 0.09
    quantize speech
    plan-build <q.json >plan.json
    run -1 plan-diff --padding keep --max-error 0.09 <plan.json
    contains "$output" "over --max-error"
    run -2 plan-diff --padding kep <plan.json
    contains "$output" kep keep
}

@test "NaN in the samples is an error that names the sample" {
    run -1 onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn-nan.npz"
    contains "$output" "cnn-nan.npz" "7" "NaN"
    [[ -z $(ls out) ]]
}

@test "samples that do not fit show both shapes" {
    run -1 onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn-channels-last.npz"
    contains "$output" "60x16x16x3" "[batch, 3, height, width]" "NHWC"
}

@test "with no samples it refuses, unless noise is asked for" {
    run -2 onnx-calib "$FIXTURES/planted.onnx"
    contains "$output" "--data" "--random"
    run -0 --separate-stderr onnx-calib "$FIXTURES/planted.onnx" --random 5
    contains "$stderr" "noise"
}

@test "statistics of another model are an error that shows the difference" {
    run -1 onnx-qdq "$FIXTURES/planted.onnx" --calib "$FIXTURES/cnn.calib"
    contains "$output" "another model" '\"cnn\"' "the tensor"
    run -1 onnx-qdq "$FIXTURES/retrained.onnx" --calib "$FIXTURES/cnn.calib"
    contains "$output" "another model" "weights"
    run -1 onnx-calib "$FIXTURES/retrained.onnx" --merge "$FIXTURES/cnn.calib"
    contains "$output" "another model"
}

@test "kept samples from another run are an error, and missing ones leave the result unchecked" {
    cp "$FIXTURES/cnn.calib" .
    run -0 --separate-stderr onnx-qdq "$FIXTURES/cnn.onnx" --calib cnn.calib
    contains "$stderr" "cnn.samples" "unchecked"
    holds '.quant.error == null'
    onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn-test.npz" -o other.calib
    mv other.samples cnn.samples
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --calib cnn.calib
    contains "$output" "not the samples"
}

@test "a truncated statistics file, or samples given in its place, are named" {
    head -c 3000 "$FIXTURES/cnn.calib" >cut.calib
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --calib cut.calib
    contains "$output" "cut.calib"
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --calib "$FIXTURES/cnn.npz"
    contains "$output" "no statistics"
}

@test "a TensorRT cache is written and read back, also with CRLF and a byte-order mark" {
    onnx-calib "$FIXTURES/cnn.onnx" --data "$FIXTURES/cnn.npz" --tensorrt-cache cnn.cache --method max
    [[ $(head -1 cnn.cache) == TRT-*-MinMaxCalibration ]]
    grep -Eq '^pool:0: [0-9a-f]{8}$' cnn.cache
    onnx-qdq "$FIXTURES/cnn.onnx" --calib cnn.cache -o q.onnx >q.json
    holds '.quant.share.int8 == 1 and .quant.error == null' q.json
    below "$(measure cnn)" 0.1
    { printf '\xef\xbb\xbf' && sed 's/$/\r/' cnn.cache; } >windows.cache
    onnx-qdq "$FIXTURES/cnn.onnx" --calib windows.cache -o windows.onnx
    cmp q.onnx windows.onnx
}

@test "a TensorRT cache's scale is used as it stands" {
    printf 'TRT-8501-EntropyCalibration2\nx: 3c010a14\n' >one.cache
    "$PYTHON" - "$FIXTURES/planted.onnx" <<'PYTHON'
import sys, onnx
onnx.utils.extract_model(sys.argv[1], "layer.onnx", ["x"], ["layer0:0"])
PYTHON
    onnx-qdq layer.onnx --calib one.cache -o q.onnx
    LC_ALL=C grep -qaP '\x14\x0a\x01\x3c' -z q.onnx
}

@test "a stale or damaged TensorRT cache is an error that points at the slip" {
    printf 'TRT-8501-EntropyCalibration2\nimages: 3c010a14\n' >stale.cache
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --calib stale.cache
    contains "$output" "another model" '"x"'
    printf 'TRT-8501-EntropyCalibration2\nx: 3c010a14\nstem:0 0.5\n' >bad.cache
    run -1 onnx-qdq "$FIXTURES/cnn.onnx" --calib bad.cache
    contains "$output" "bad.cache" "line 3"
}

# bats test_tags=unsanitized
@test "a model that does not fit in the GPU's memory is calibrated on the CPU" {
    need_nvrtc
    emulate
    QUENCH_EMULATED_BYTES=100000 \
        run -0 --separate-stderr onnx-calib "$FIXTURES/overflowing.onnx" --data "$FIXTURES/overflowing.npz" -o overflowing.calib
    contains "$stderr" "the GPU cannot run this model"
    cmp overflowing.calib "$FIXTURES/overflowing.calib"
}
