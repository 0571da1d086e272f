# The kernels under compute-sanitizer.
load ../helpers
load ../cuda/checks

setup() {
    need_gpu
    command -v compute-sanitizer >/dev/null || skip "no compute-sanitizer"
}

@test "no kernel of the harness strays out of its memory" {
    in_shards 4 compute-sanitizer --error-exitcode 1 "$UNITS/harness" --device cuda --exact "$not_general" --shard
}

@test "no general kernel has a race in shared memory" {
    in_shards 2 compute-sanitizer --error-exitcode 1 --tool racecheck "$UNITS/harness" --device cuda --candidates 1 --typical ^general- --shard
}
