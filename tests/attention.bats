# Attention is fused however it is spelled, and tokens that no output shows are skipped.
load helpers
load attention/checks
load cuda/cases
load cuda/stub

attentions='map(select(.kind == "attention"))'

@test "each export of BERT, ViT and GPT-2 has one attention kernel a layer, and seven kernels a layer in all" {
    check "$TESTDATA"/attention/*.onnx -- --target cpu
    plans=(*.plan)
    ((${#plans[@]} == 16))
    for plan in "${plans[@]}"; do
        kernels_hold "$plan" "($attentions | length) == 2 and ([to_entries[] | select(.value.kind == \"attention\").key] | .[1] - .[0]) == 7"
    done
}

@test "attention with any mask, bias or position term is one kernel with the unfused graph's results" {
    check kernels -- --target cpu
    for plan in *.plan; do kernels_hold "$plan" "$attentions | length == 1"; done
    kernels_hold position.plan 'length == 2'
}

@test "padded tokens are skipped, with any mask, only where no output can tell" {
    check encoders -- --target cpu
    for name in mean mean-lowest mean-and-last one-nan first last-unmasked coded; do kernels_hold $name.plan "$attentions"'[0].shape == "1x1200x2x32"'; done
    for name in all unmasked-mean first-filled; do kernels_hold $name.plan "$attentions"'[0].shape == "6x200x2x32"'; done
}

@test "--zero-padding skips the tokens of an output that shows them, and writes zeros there" {
    check all -- --target cpu --zero-padding
    kernels_hold all.plan "$attentions"'[0].shape == "1x1200x2x32"'
}

@test "the last layer computes only the token that is read" {
    check first first-filled -- --target cpu
    for plan in *.plan; do kernels_hold "$plan" "$attentions"'[1].shape == "6x1x2x32"'; done
}

# bats test_tags=unsanitized
@test "on the emulator, each GPU attention kernel is right for packed sequences, and keeps a NaN in its own" {
    emulate
    for tactic in 'attention-wgmma 192' attention-mma tiled-attention; do uses "$tactic" one-nan; done
}

# bats test_tags=unsanitized
@test "on the emulator, a norm in a product's epilogue is right" {
    emulate
    uses 'norm 64x64' layer-norm rms-norm
}

# bats test_tags=unsanitized
@test "on the emulator, the stages of a bundle get their factors" {
    emulate
    uses bundle scaled-rows
}

# bats test_tags=unsanitized
@test "on the emulator, an exported encoder's short attention is right in the launch of its projection" {
    emulate
    fuses_projections bert-sdpa-dynamo vit-eager-script
}

# bats test_tags=unsanitized
@test "on the emulator, a plan that was made for short sequences keeps long ones on the tensor cores" {
    emulate
    write_case all
    QUENCH_TACTIC='^attention-projected|one tile' plan-build all.onnx --fp16 --no-tune --opt-shapes ids:8x8,mask:8x8 -o short.plan
    run -0 --separate-stderr plan-bench short.plan --shapes ids:1x130,mask:1x130 --duration 0 --warm-up 0 --iterations 1 --profile
    holds '.bench.layers | any(.kind == "attention") and all(.ordinary_cores | not)'
}

@test "today's decoder layers match ONNX Runtime, with shared heads, windows and capped scores" {
    check decoders -- --target cpu
    for plan in *.plan; do kernels_hold "$plan" "$attentions | length == 1"; done
}

# bats test_tags=unsanitized
@test "on the emulator, generated masks and each head size agree with the reference" {
    emulate
    in_shards 2 "$UNITS/harness" --device cuda --candidates 1 --typical \
        '^attention-(projected.*|split|split-rows|f32-generated|hopper-(window|blind|added|blocks|separable|gathered|36|512)|ampere-(window|blind|512))$|^batched-heads' --shard
}

# bats test_tags=unsanitized
@test "on the emulator, rotations, head norms and gates run in their products' epilogues, and no mask is stored" {
    emulate
    uses 'mix|attention-wgmma' head-norm fused-window
    for plan in *.plan; do
        kernels_hold "$plan" 'map(select(.tactic | test("mix"))) | length == 3'
        kernels_hold "$plan" 'all(.kind != "pointwise" or (.shape | test("150x150") | not))'
    done
    QUENCH_EMULATED_SM=86 uses 'mix|attention-mma' pairs
}

@test "on a GPU, no rotation has a launch of its own, with Q, K and V side by side in each head or after any norm" {
    use_stub
    for name in parts-by-head token-norm normed-pairs; do
        write_case $name
        plan-build $name.onnx --opt-shapes x:16x256x64,mask:16x256 --fp16 --target sm_90 -o $name.plan
        kernels_hold $name.plan 'all(.kind != "pointwise" or (.shape | test("^(4096|16x256)x") | not))'
    done
}

# bats test_tags=unsanitized
@test "on the emulator, padded tokens are skipped under causal and window masks" {
    emulate
    uses 'attention-wgmma 192' causal-window
    kernels_hold causal-window.plan "$attentions"' | all(.shape == "1x1200x2x32")'
}

@test "on a GPU, attention that another tool quantized is one kernel, on the tensor cores if both products are" {
    use_stub
    check quantized -- --target cpu
    for plan in *.plan; do
        plan-build "${plan%plan}onnx" --target sm_90 --opt-shapes q:8x512x128,k:8x512x128,v:8x512x128,mask:8x512 -o "$plan"
        kernels_hold "$plan" "($attentions | length) == 1 and all(.kind != \"matmul\")"
        [[ $plan == *-product.plan ]] || kernels_hold "$plan" "$attentions"'[0].tactic | test("attention-wgmma")'
    done
}

# bats test_tags=unsanitized
@test "on the emulator, a quantized attention's kernel rounds as the model does" {
    emulate
    QUENCH_TACTIC='attention-wgmma 64x64' check steps-everywhere -- --no-tune
}

# bats test_tags=unsanitized
@test "on the emulator, embeddings are looked up in the 4-bit weights that they are tied to" {
    emulate
    ties_nibbles tied-bytes
}
