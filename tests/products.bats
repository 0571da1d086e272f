# The tuned products and convolutions without a GPU: they compile, they are chosen, and they run on the emulator.
load helpers

# bats test_tags=unsanitized
@test "each tuned kernel for Hopper agrees with the reference, with many tiles to a block" {
    QUENCH_EMULATED_MULTIPROCESSORS=4 run -0 emulated_harness \
        '^tuned-(matmul-(activations|bare-norm|pooled-output|split|multicast|flipped-multicast|fp8-long)|conv-(shared-taps|grouped|transposed|nan-(grouped|transposed-small|stem))|chain-(all|projected)|int4-unpacked|step-(i8|gate|rotation)|stem-pool)$'
}

# bats test_tags=unsanitized
@test "so do stacks of products, and norms whose rows are spread over several blocks" {
    QUENCH_EMULATED_MULTIPROCESSORS=16 run -0 emulated_harness --typical '^tuned-(matmul-norm-|stack-(layer|norms-first|f16|other-rows))'
    QUENCH_EMULATED_MULTIPROCESSORS=1 run -0 emulated_harness --typical '^tuned-stack-(layer|conv)'
}

# bats test_tags=unsanitized
@test "so do those for weights with two zeros in every four" {
    QUENCH_EMULATED_MULTIPROCESSORS=4 run -0 emulated_harness --typical '^tuned-sparse-(f16|conv-shared-taps)$'
}

# bats test_tags=unsanitized
@test "so does each for older cards" {
    QUENCH_EMULATED_SM=86 run -0 emulated_harness '^tuned-(matmul-odd|conv-(strided|nan-transposed)|stem-pool-f16|depthwise|int4-(zeros|unpacked-zeros|bf16)|step-(long|layer-norm|head-norm)|sparse-conv)$'
}

# bats test_tags=unsanitized
@test "and each for a card with no cp.async, whose mma.sync is smaller" {
    QUENCH_EMULATED_SM=75 run -0 emulated_harness --typical --verbose '^tuned-(matmul-odd|conv-dilated|stem-pool)$'
    contains "$output" "mma " "stem "
}

# plan_for NETWORK TARGET: lists the kernels of a small network's plan.
plan_for() {
    need_nvrtc
    "$PYTHON" "$ROOT/tests/cuda/networks.py" "$1"
    if [[ $1 == four-bits ]]; then cp "$1.onnx" built.onnx; else
        onnx-qdq "$1.onnx" --random 1 --shapes x:1x3x32x32 --device cpu --int8 --max-error inf --unchecked --include '.*' -o built.onnx
    fi
    plan-build built.onnx --target "$2" --shapes "x:$3" -o built.plan
    run -0 plan-info built.plan
}

# bats test_tags=unsanitized
@test "a residual network's stem is one launch, and a block's end runs with the next one's start" {
    plan_for residual sm_90 64x3x224x224
    contains "$output" "[stem input+" "+pool]" "[chain " "side+main+tail"
}

# bats test_tags=unsanitized
@test "a layer that widens many rows runs with the one that narrows them again, but not for few rows" {
    plan_for widened sm_90 64x3x224x224
    contains "$output" "[stack " "1024-256 x"
    plan_for widened sm_90 1x3x64x64
    [[ $output != *"[stack"* ]]
}

# bats test_tags=unsanitized
@test "depthwise, grouped and transposed convolutions leave the general kernels, on any card with tensor cores" {
    plan_for assorted sm_86,sm_90 32x3x128x128
    contains "$output" "[depthwise" "[mma" "[wgmma"
    [[ $output != *"[tiled"* && $output != *"[direct"* ]]
}

# bats test_tags=unsanitized
@test "a layer gets a sparse kernel only if all its weights have the 2:4 pattern, and not with --sparsity=disable" {
    QUENCH_TACTIC=^sparse plan_for pruned sm_90 8x3x32x32
    [[ $(grep -c '\[sparse ' <<<"$output") == 2 && $(grep ' n6' <<<"$output") != *"[sparse "* ]]
    QUENCH_TACTIC=^sparse plan-build built.onnx --target sm_90 --shapes x:8x3x32x32 --sparsity=disable -o dense.plan
    [[ $(plan-info dense.plan) != *"[sparse"* ]]
}

# bats test_tags=unsanitized
@test "INT4 weights stay four bits wide in a plan for a few rows" {
    plan_for four-bits sm_80 8x1024
    contains "$output" "[few-rows int4"
    (($(stat --format %s built.plan) < 1024 * 1024))
}
