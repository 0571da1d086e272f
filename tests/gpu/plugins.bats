# Plugin nodes on this machine's GPU.
load ../helpers
load ../plugins/own

setup() {
    need_gpu
    enter_scratch
}

@test "plugin nodes give their makers' results, with ties and with no boxes" {
    "$PYTHON" "$ROOT/tests/plugins/cases.py" cases
    conformance harness --target "$(gpu_target)" --no-tune cases/*
}

@test "a user's kernels stand in for their operators' definitions" {
    write_own_cases
    own_kernels_run . "$(gpu_target)"
}
