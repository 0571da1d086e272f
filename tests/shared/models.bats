# The shared folder's cases and trained models match ONNX Runtime, and the float ones go through the pipeline.
load ../helpers

setup_file() {
    need_shared
    conformance samples "$SHARED" "$BATS_FILE_TMPDIR"
}

@test "every case and model matches, at a second shape where it takes one" {
    conformance harness "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}

@test "every float one goes through the pipeline, as close as ONNX Runtime's run but for FP16's rounding" {
    conformance pipeline --slack 1e-3 "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}
