# The general kernels on this machine's GPU.
load ../helpers
load ../cuda/checks

@test "every candidate of the general kernels agrees with the CPU" {
    need_gpu
    in_shards 4 "$UNITS/gpu_general"
}
