# The general kernels on this machine's GPU.
load ../helpers
load ../cuda/checks

@test "every candidate of the general kernels agrees with the reference" {
    need_gpu
    in_shards 4 "$UNITS/harness" --device cuda --candidates 20 --typical ^general- \
        --tactic '^(pointwise|reduce|scan|sort|scatter|histogram|tiled|direct|warp|bundle)' --shard
}
