# The plans of earlier releases, on the GPU that they were built for.
load ../helpers
load ../released/checks

@test "each released plan gives its expected outputs on sm_90" {
    need_gpu && need_released
    [[ $(gpu_target) == sm_90 ]] || skip "they hold code for sm_90"
    check_released_plans cuda 0.005
}
