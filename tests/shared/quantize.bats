# Quantization of the shared cases.
load ../helpers
load ../quant/setup

@test "the overflow, mask and dead-channel cases stay finite and close in FP16 and INT8" {
    need_shared
    check_hard_cases cpu cpu
}
