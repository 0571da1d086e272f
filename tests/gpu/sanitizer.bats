# The kernels under compute-sanitizer.
# shellcheck disable=SC2154 # the sets of cases are loaded
load ../helpers
load ../cuda/cases

setup() {
    need_gpu
    command -v compute-sanitizer >/dev/null || skip "no compute-sanitizer"
}

@test "no kernel of the harness strays out of its memory" {
    in_shards 4 compute-sanitizer --error-exitcode 1 "$UNITS/harness" --device cuda --exact "${main_cases[@]}" --shard
}

@test "no general kernel has a race in shared memory" {
    in_shards 2 compute-sanitizer --error-exitcode 1 --tool racecheck "$UNITS/harness" --device cuda "${schedule_cases[@]}" --shard
}
