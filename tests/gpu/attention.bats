# Attention, skipped padding and fused norms on this machine's GPU.
load ../helpers
load ../attention/checks

need_hopper() { [[ $(gpu_target) == sm_90 ]] || skip "needs sm_90"; }

@test "attention with any mask is right in FP16" {
    need_gpu
    check kernels -- --fp16 --no-tune
}

@test "skipping padded tokens changes no output" {
    need_gpu
    check mean mean-lowest one-nan first -- --fp16 --no-tune
    check mean-and-last -- --no-tune
}

@test "skipping padded tokens under masks that vary by query changes no output, in each kernel" {
    need_gpu
    check ordered -- --fp16 --no-tune
    for plan in *.plan; do kernels_hold "$plan" 'map(select(.kind == "attention"))[0].shape == "1x1200x2x32"'; done
    for tactic in attention-mma tiled-attention; do uses $tactic causal-window sloped-nan; done
    need_hopper
    for tactic in 'attention-wgmma '{64x64,128x128,192}; do uses "$tactic" causal-window sloped-nan; done
}

@test "attention that another tool quantized rounds as the model does, in each kernel" {
    need_gpu
    for tactic in '' attention-mma tiled-attention 'attention-wgmma 128x128'; do
        QUENCH_TACTIC=$tactic check quantized -- --no-tune
    done
}

@test "a norm in a product's epilogue is right, with one tile a block and with many" {
    need_gpu
    need_hopper
    uses 'norm 64x' layer-norm rms-norm tall-norm
    uses 'norm 128x' layer-norm tall-norm
}

@test "an exported encoder's short attention is right in the launch of its projection" {
    need_gpu
    need_hopper
    fuses_projections bert-{eager-script,sdpa-dynamo} vit-{eager-dynamo,sdpa-opset23}
}

@test "rotations, head norms and gates are right in their products' epilogues" {
    need_gpu
    uses 'mix|attention-(wg)?mma' llama head-norm fused-window pairs head-layer-norm partly-turned odd-heads \
        parts-by-head token-norm normed-pairs
}

@test "embeddings are looked up in the 4-bit weights that they are tied to" {
    need_gpu
    ties_nibbles tied-bytes tied-int4
}
