# Calibration, the error budget and the hard cases, on this machine's GPU.
load ../helpers
load ../quant/setup

setup() {
    need_gpu
    enter_scratch
}

@test "statistics gathered on the GPU are the CPU's" {
    check_gpu_calibration cnn
    check_gpu_calibration encoder
}

@test "the budget raises the planted layer, and plan-diff ranks it first" {
    quantize planted --int8 --fp8
    [[ $(raised) == "planted=fp16" ]]
    quantize planted --max-error inf
    plan-build --no-tune <q.json | plan-diff >diff.json
    holds '.diff.layers[0].name == "planted"' diff.json
}

@test "FP8 and INT4 plans are close" {
    quantize encoder --fp8 --max-error inf
    below "$(measure encoder)" 0.08
    quantize encoder --int4
    below "$(measure encoder)" 0.15
}

@test "the overflow, mask and dead-channel cases stay finite and close in FP16 and INT8" {
    need_shared
    check_hard_cases cuda "$(gpu_target)"
}
