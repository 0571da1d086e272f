#!/usr/bin/env bats
# A plan's inputs and outputs: the names of their sizes, their defaults, and the formats that a user asks for.
load helpers

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/ports/fixtures.py"
}

setup() {
    enter_scratch
    cp "$BATS_FILE_TMPDIR"/* .
}

build() { plan-build --target cpu -o model.plan "$@"; }
same() { "$PYTHON" "$ROOT/tests/ports/same.py" "$@"; }
numpy() { "$PYTHON" -c "import numpy as np; $1"; }

# matches NAME [OPTION..]: the plan gives what ONNX Runtime gives.
matches() {
    build "$1.onnx" "${@:2}" | plan-run --data "$1.in.npz" -o got.npz
    same got.npz "$1.out.npz"
}

@test "a missing import, a repeated initializer and a loop counter that is a vector run as in ONNX Runtime" {
    for name in no_import repeated counter; do matches $name; done
}

@test "an input with a default takes the value that is given, and else its default, in batches too" {
    for name in tempered overridden; do
        matches $name
        matches $name --max-shapes x:8x32
    done
    QUENCH_LIBRARY=$UNITS/../../libquench.so numpy "import quench
plan = quench.Plan('model.plan')
assert [[port.name for port in ports] for ports in (plan.inputs, plan.optional_inputs)] == [['x'], ['gain', 'k']]
x = {'x': np.ones((1, 32), 'f')}
usual, given, again = plan.run(x), plan.run(x | {'gain': np.float32([2]), 'k': np.array([3])}), plan.run(x)
assert (given['y'] == 2 * usual['y']).all() and (again['y'] == usual['y']).all()
assert (given['best'].shape, again['best'].shape) == ((1, 3), (1, 2))"
}

@test "it stays an input through the quantizer" {
    onnx-split tempered.onnx | onnx-calib --data tempered.in.npz --device cpu | onnx-qdq --int8 --max-error inf | build >manifest
    holds '.build.share.int8 == 1' manifest
    for name in tempered overridden; do
        plan-run model.plan --data $name.in.npz -o got.npz
        same got.npz $name.out.npz 0.05
    done
    plan-diff --data overridden.in.npz <manifest
    run -0 --separate-stderr onnx-qdq tempered.onnx --data tempered.in.npz --device cpu --int8 --max-error 0.004
    holds '.quant.raised == 1'
}

@test "weights that an exporter lists as inputs stay constants, and a value for one is an error" {
    matches listed
    run -1 plan-run model.plan --data reweighted.in.npz
    contains "$output" '"w_a"' "built in as a weight"
}

@test "sizes of one name may differ where the graph lets them" {
    for name in cross cache merged square; do matches $name; done
    matches cross --max-shapes queries:2x3x4,memory:2x9x4
}

@test "sizes of one name are one size where the graph needs them to be" {
    build cross.onnx
    contains "$(plan-info model.plan)" "[N, T, 4]" "[N, T#2, 4]" "[N, T#2]"
    run -2 build cross.onnx --max-shapes memory:2x9x4,mask:2x8
    for model in layers.onnx "$TESTDATA"/attention/{bert,gpt2}*.onnx; do
        build "$model"
        [[ $(plan-info model.plan) != *[a-zA-Z]#[0-9]* ]] || { echo "$model" && false; }
    done
}

@test "inputs and outputs may be FP16 and channels-last" {
    numpy "x = np.random.default_rng(0).standard_normal((1, 3, 8, 8)); np.save('x', x); np.save('nhwc', np.moveaxis(x, 1, 3))"
    build picture.onnx | plan-run --data x.npy -o plain.npz
    build picture.onnx --inputIOFormats=fp16:hwc --outputIOFormats=fp16:hwc8+hwc | plan-run --data nhwc.npy -o got.npz
    numpy "np.savez('moved', y=np.moveaxis(np.load('plain.npz')['y'], 1, 3)); assert np.load('got.npz')['y'].dtype == 'f2'"
    same got.npz moved.npz 2e-3
}

@test "a uint8 input takes raw pixels, and the plan normalizes them as --image says" {
    local photos=$TESTDATA/shapes/test.zip
    build picture.onnx | plan-run --data "$photos" --image imagenet,order=bgr -o plain.npz
    build picture.onnx --input-formats uint8:hwc --image imagenet,order=bgr | plan-run --data "$photos" -o got.npz
    contains "$(plan-info model.plan)" "uint8 [1, 8, 8, 3]"
    same got.npz plain.npz
}

@test "8-bit inputs and outputs take the model's own scales, or those that are given" {
    numpy "np.save('codes', np.int8([[-5, 3, 7, 100]]))"
    build coded.onnx --input-formats int8 --output-formats int8 | plan-run --data codes.npy -o got.npz
    numpy "y = np.load('got.npz')['y']; assert y.dtype == 'i1' and y.tolist() == [[3, 3, 7, 100]], y"
    build coded.onnx --input-formats x=int8:scale=0.5 --output-formats y=uint8:scale=0.125:zero=1 |
        plan-run --data codes.npy -o got.npz
    numpy "y = np.load('got.npz')['y']; assert y.dtype == 'u1' and y.tolist() == [[1, 13, 29, 249]], y"
}

@test "plan-diff gives the float model the plan's formats and batch" {
    compared() { run -0 --separate-stderr plan-diff --data "$TESTDATA/shapes/test.zip" < <(build picture.onnx --image imagenet "$@"); }
    compared --input-formats uint8:hwc --output-formats fp16:hwc --max-shapes x:5x3x8x8
    holds '.diff.error < 1e-3'
    compared --batch 3 --output-formats int8:scale=0.5
    holds '.diff.error < 1e-2'
}

@test "a format that cannot be had is wrong usage, with the way out" {
    refused() {
        run -2 build picture.onnx "$1"
        contains "$output" "${@:2}"
    }
    refused --inputIOFormats=int8:chw "no one scale" ":scale="
    refused --inputIOFormats=fp16:chw32 "packs or pads" "chw or hwc"
    refused --inputIOFormats=fp16:chw,fp16:chw "2 formats for 1"
    refused --output-formats=z=fp16 'none is named "z"'
    refused --output-formats=int32 "cannot become int32"
    refused --input-formats=half "neither a type nor a layout"
}

@test "with no shapes, a plan is tuned for those of the manifest's samples" {
    run -0 --separate-stderr build <<<'{"model": "cross.onnx", "data": "cross.in.npz"}'
    contains "$stderr" "queries:1x3x4,memory:1x9x4,mask:1x9"
    mv model.plan sampled.plan
    build cross.onnx --opt-shapes queries:1x3x4,memory:1x9x4,mask:1x9
    cmp model.plan sampled.plan
    build <<<'{"model": "cross.onnx", "data": "square.in.npz"}'
}
