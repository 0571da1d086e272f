# The harness on this machine's GPU.
load ../helpers
load ../cuda/checks

setup() { need_gpu && enter_scratch; }

@test "every primitive and kernel agrees with the reference" {
    in_shards 6 "$UNITS/harness" --device cuda "$not_general" --shard
}

@test "so do products, convolutions and attention on mma.sync" {
    QUENCH_NO_WGMMA=1 in_shards 4 "$UNITS/harness" --device cuda '^(matmul|batched|conv|depthwise|dequantized|attention)-([^h]|$)|^tuned-(conv|stem|int4)' --shard
}

@test "random graphs agree with the reference" {
    in_shards 6 "$UNITS/harness" --device cuda --random "${RANDOM_GRAPHS:-120}" --shard
}
