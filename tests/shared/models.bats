# The shared folder's cases and trained models match ONNX Runtime, and the float ones go through the pipeline.
load ../helpers

setup_file() {
    need_shared
    conformance samples "$SHARED" "$BATS_FILE_TMPDIR"
}

@test "every case and model matches, at a second shape where it takes one" {
    conformance harness "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}

@test "so do the models that bend the rules as ONNX Runtime lets them" {
    conformance harness "$SHARED"/faults/{overridden_default,loop_counter_vector,missing_contrib_import} \
        "$SHARED"/faults/{repeated_initializer,one_name_two_lengths,merged_empty_past}
}

# On the CPU, ONNX Runtime skips most roundings to FP16, which puts the models that have many a tenth above it.
@test "every float one goes through the pipeline, about as close as ONNX Runtime's run of the same file" {
    conformance pipeline --variations 64 --ratio 1.2 --slack 1e-3 "$SHARED"/cases/* "$BATS_FILE_TMPDIR"/*
}
