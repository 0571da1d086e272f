# The shared folder's cases and trained models match ONNX Runtime, and the float ones go through the pipeline.
load ../helpers

setup_file() {
    need_shared
    conformance samples "$SHARED" "$BATS_FILE_TMPDIR"
}

@test "every case and model matches, at a second shape where it takes one" {
    conformance harness "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}

# Over one or two inputs the ratio of two equally good runs' errors is noisy; `make test-real` holds it to 1.1.
@test "every float one goes through the pipeline, about as close as ONNX Runtime's run of the same file" {
    conformance pipeline --ratio 2 --slack 1e-3 "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}
