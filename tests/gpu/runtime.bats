# The runtime on a GPU.
load ../helpers
load ../runtime/checks

setup_file() { ! has_gpu || build_plans "$(gpu_target)"; }
setup() { need_gpu && cd "$BATS_FILE_TMPDIR" || return; }

@test "eight threads on one GPU plan give the outputs of one" {
    "$UNITS/runtime" threads mixer.plan
}

@test "a repeated shape allocates nothing on a GPU" {
    "$UNITS/runtime" repeats mixer.plan
}

@test "an output on the GPU may be the next run's input" {
    "$UNITS/runtime" feedback flip.plan
}

# The card's free memory also depends on other programs.
# bats test_tags=alone
@test "100,000 runs with changing shapes make no memory grow, and the same input gives the same bits" {
    "$UNITS/runtime" soak mixer.plan 100000
}

@test "the Python module runs CUDA tensors on the caller's stream" {
    "$PYTHON" -c 'import torch; assert torch.cuda.is_available()' || skip "no PyTorch with CUDA"
    QUENCH_LIBRARY=$UNITS/../../libquench.so "$PYTHON" "$ROOT/tests/runtime/module.py" . --torch
}
