# Users define operators with --operators, and give them kernels with --plugins.
load helpers
load plugins/own

files=$BATS_FILE_TMPDIR
setup_file() { cd "$files" && write_own_cases; }

# with_node TEXT [OUTPUTS]: writes model.onnx, of one node.
with_node() {
    "$PYTHON" -c 'import onnx, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), "model.onnx")' \
        "<ir_version: 10, opset_import: [\"\" : 18]> g (float[4] x) => (${2:-float[4] y}) { [wave] $1 }"
}

@test "a defined operator runs, and is refused with the way out where it is not defined" {
    conformance harness "$files/snake" --operators "$files/operators.onnx"
    conformance harness "$files/several" --operators "$files/several.onnx"
    run -1 plan-build --target cpu "$files/snake.onnx"
    contains "$output" 'node "wave"' --operators
}

@test "the manifest passes definitions on, and the quantized file needs none" {
    onnx-split "$files/snake.onnx" --operators "$files/operators.onnx" | onnx-calib --data "$files/samples.npz" |
        onnx-qdq --int8 -o int8.onnx | plan-build --target cpu | plan-diff --max-error 0.05 >built.jsonl
    holds '.build.share.int8 == 1 and .build.kernels <= 3' built.jsonl
    plan-build --target cpu int8.onnx
}

@test "a definition that disagrees with its node is an error that names both" {
    refused() {
        run -1 plan-build --target cpu model.onnx --operators "$files/operators.onnx"
        contains "$output" 'node "wave"' operators.onnx "$1"
    }
    with_node 'y = Snake (x, x)' && refused "2 inputs"
    with_node 'y, z = Snake (x)' && refused "2 outputs"
    with_node 'y = Snake <pitch = 2.0> (x)' && refused '"pitch"'
    with_node 'y = Snake <frequency = "high"> (x)' && refused '"frequency"'
    with_node 'y = Snake (x)' 'float[5] y' && refused '"y"'
    run -1 plan-build --target cpu model.onnx --operators "$files/snake.onnx"
    contains "$output" "snake.onnx holds no function"
}

# bats test_tags=unsanitized
@test "on the emulator, a user's kernels stand in for the definitions, also between quantized layers" {
    emulate
    own_kernels_run "$files" sm_90
}

# bats test_tags=unsanitized
@test "a kernel that does not compile, or a wrong pragma, is an error that names its line" {
    need_nvrtc
    refused() {
        sed "$1" "$ROOT/examples/operators/kernels.cu" >mine.cu
        run -1 plan-build --target sm_90 --no-tune "$files/snake.onnx" --operators "$files/operators.onnx" --plugins mine.cu
        contains "$output" "${@:2}"
    }
    refused 's/sinf/sine_of/' 'mine.cu(6)' sine_of
    refused 's/Tensor<float> y/Tensor<int> y/' 'mine.cu(2)' Snake
    refused 's/operator Snake$/& threads=5000/' mine.cu:2 "1 to 1024"
    refused 's/Snake/Adder/' mine.cu "none of the model's defined operators"
}
