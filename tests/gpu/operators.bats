# The cases that the CPU passes, on this machine's GPU.
load ../helpers

check() { conformance harness --target "$(gpu_target)" --no-tune "$@"; }

setup() {
    need_gpu
    enter_scratch
}

@test "ONNX's node tests pass or are refused" {
    # Each release of onnx changes some expected values, so a host with its own release uses those that were packed.
    if [[ -d $ROOT/packed-nodes ]]; then ln -s "$ROOT/packed-nodes" cases; else conformance nodes cases; fi
    check cases/*
}

@test "control flow, fused and quantized operators, and the field's models match ONNX Runtime" {
    conformance graphs cases
    conformance field cases
    check cases/*
}

@test "the shared cases and models match ONNX Runtime" {
    need_shared
    conformance samples "$SHARED" cases
    check "$SHARED"/cases/* cases/*
}
