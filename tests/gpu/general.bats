# The general kernels on this machine's GPU.
# shellcheck disable=SC2154 # the sets of cases are loaded
load ../helpers
load ../cuda/cases

@test "every candidate of the general kernels agrees with the reference" {
    need_gpu
    in_shards 4 "$UNITS/harness" --device cuda "${candidate_cases[@]}" --shard
}
