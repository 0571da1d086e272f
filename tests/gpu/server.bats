# The runtime inside a server's process, on a GPU.
load ../helpers
load ../runtime/checks

setup_file() {
    has_gpu || return 0
    cd "$BATS_FILE_TMPDIR" && "$PYTHON" "$ROOT/tests/runtime/models.py"
    plan-build normed.onnx --fp16 --target "$(gpu_target),cpu" --no-tune --opt-shapes x:8x128x64 -o normed.plan
    for tile in "${NORM_TILES[@]}"; do build_normed "$tile" "$(gpu_target)" 4096; done
}
setup() { need_gpu && cd "$BATS_FILE_TMPDIR" || return; }

NORM_TILES=('64x64x.* 1x1$' '64x128x.* 1x1$' '128x128x.* 2x1 multicast$')

# with_each_norm CHECK ROWS REPEATS
with_each_norm() {
    [[ $(gpu_target) == sm_90 ]] || skip "only sm_90 has products with a norm"
    for tile in "${NORM_TILES[@]}"; do
        contains "$(plan-info "$tile.plan")" "[wgmma +norm ${tile%%.*}"
        timeout 60 "$UNITS/neighbour" "$1" "$tile.plan" "${@:2}"
    done
}

@test "graphs that are updated for new sizes and addresses give the right outputs" {
    "$UNITS/neighbour" updates normed.plan 1000
}

@test "runs and another thread's synchronizing do not fail each other" {
    "$UNITS/neighbour" synchronized normed.plan 100 90
}

@test "a caller's own graph holds runs, and outlives the context's growth" { "$UNITS/neighbour" capture normed.plan 1000; }

@test "each run draws new random numbers, and so does each replay of a caller's graph" {
    "$PYTHON" "$ROOT/tests/runtime/draws.py" write
    for model in kinds seeded; do plan-build "$model.onnx" --target "$(gpu_target),cpu" --no-tune -o "$model.plan"; done
    "$PYTHON" "$ROOT/tests/runtime/draws.py" cuda
    "$UNITS/neighbour" draws seeded.plan 1000
}

@test "products with a norm finish on eight streams" { with_each_norm streams 4096 30; }
@test "products with a norm finish on a green context of 8 multiprocessors" { with_each_norm partition 4096 3; }

@test "eight threads run ever new shapes for a minute, beside one that synchronizes and one that runs PyTorch" {
    "$PYTHON" -c 'import torch; assert torch.cuda.is_available()' || skip "no PyTorch with CUDA"
    QUENCH_LIBRARY=$UNITS/../../libquench.so "$PYTHON" "$ROOT/tests/runtime/crowd.py" normed.plan "${CROWD_SECONDS:-60}" >&3
}
