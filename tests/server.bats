# The runtime inside a server's process, on the CPU and on the emulator.
load helpers
load runtime/checks

setup_file() {
    build_plans cpu
    emulate && build_normed "$TILE" sm_90 16
}
setup() { enter_scratch && cp "$BATS_FILE_TMPDIR"/*.{onnx,plan} .; }

TILE='64x64x.* 1x1$' # twelve to a row
neighbour() { QUENCH_LIBRARY=$UNITS/../../libquench.so "$PYTHON" "$ROOT/tests/runtime/neighbour.py" "$@"; }

# bats test_tags=unsanitized
@test "Python ends cleanly while daemon threads are in runs" {
    for _ in 1 2 3; do MALLOC_PERTURB_=85 neighbour daemons mixer.plan; done
}

# bats test_tags=unsanitized
@test "a Context that two threads use at once raises, and never gives wrong outputs" {
    neighbour shared_context mixer.plan
}

# bats test_tags=unsanitized
@test "a loaded plan does not change when its file is overwritten or cut" { neighbour replaced mixer.plan; }

@test "running out of memory anywhere is an error, and loses none" {
    "$UNITS/runtime" starved mixer.plan
    emulate
    plan-build mixer.onnx --no-tune --unfused -o gpu.plan
    "$UNITS/runtime" starved gpu.plan
}

@test "new sizes and addresses update the graphs that there are" { emulate && "$UNITS/neighbour" updates "$TILE.plan" 8; }

@test "runs and another thread's synchronizing do not fail each other" {
    emulate && "$UNITS/neighbour" synchronized "$TILE.plan" 4
}

@test "a caller's own graph holds runs, and outlives the context's growth" {
    emulate && "$UNITS/neighbour" capture "$TILE.plan" 16
}

@test "blocks that wait for each other give way to other code on a part of the GPU that is too small" {
    emulate
    contains "$(plan-info "$TILE.plan")" "[wgmma +norm 64x64"
    "$UNITS/neighbour" partition "$TILE.plan" 4
}

@test "a launch that cannot fit the card is refused at load, with the way out" {
    emulate
    edit_plan "$TILE.plan" '.programs[0].kernels[].gpu.variants[]?.launches[].shared_bytes = 240000' large.plan
    run -1 plan-bench large.plan --device cuda
    contains "$output" "needs 240000 bytes of shared memory" "plan-build --target sm_90"
    edit_plan "$TILE.plan" '.programs[0].kernels[].gpu.variants[]?.launches[].resident_blocks = 5000' large.plan
    run -1 plan-bench large.plan --device cuda
    contains "$output" "needs 5000 blocks to run at once" "132 multiprocessors" "more of the GPU"
}

@test "a driver that is too old is named as the cause" {
    emulate
    edit_plan "$TILE.plan" 'del(.programs[1])' gpu.plan
    QUENCH_EMULATED_DRIVER=11080 run -1 plan-bench gpu.plan
    contains "$output" "too old: it is for CUDA 11.8" "install a driver for CUDA 12"
}
