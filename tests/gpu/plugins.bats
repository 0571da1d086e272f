# Plugin nodes on this machine's GPU.
load ../helpers

setup() {
    need_gpu
    enter_scratch
}

@test "plugin nodes give their makers' results, with ties and with no boxes" {
    "$PYTHON" "$ROOT/tests/plugins/cases.py" cases
    conformance harness --target "$(gpu_target)" --no-tune cases/*
}
