# The harness on this machine's GPU.
# shellcheck disable=SC2154 # the sets of cases are loaded
load ../helpers
load ../cuda/cases

setup() { need_gpu && enter_scratch; }
harness() { in_shards "$1" "$UNITS/harness" --device cuda "${@:2}" --shard; }

@test "every primitive and kernel agrees with the reference" { harness 6 "${main_cases[@]}"; }
@test "so do products, convolutions and attention on mma.sync" { QUENCH_NO_WGMMA=1 harness 4 "${mma_cases[@]}"; }
@test "and on the kernels of sm_75, as PTX" { QUENCH_OLDER_SM=75 harness 4 "${turing_cases[@]}"; }
@test "random graphs agree with the reference" { harness 6 "${random_cases[@]}"; }
