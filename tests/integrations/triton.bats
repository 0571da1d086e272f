# The backend, in a real Triton server.
load ../helpers
load triton

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    serve_models cpu KIND_CPU
}
setup() { cd "$BATS_FILE_TMPDIR" || return; }
teardown_file() { stop_triton; }

@test "16 clients at once get the right answers, and some share a run" {
    clients batching
}

@test "requests of different lengths, and more rows than the plan takes, are parted into runs" {
    clients ragged
}

@test "the configuration is completed from the plan, with scalars and sizes that depend on the data" {
    clients completion
}

@test "requests never share a run when rows depend on each other, whatever the configuration says" {
    clients dependent_rows
    grep -q "not proved independent" triton.log
}

@test "a wrong shape or index gets the runtime's message, and the rest of its batch their answers" {
    clients bad_requests
}

@test "a damaged plan or a wrong configuration fails to load with the cause, and the server goes on" {
    clients bad_models
}

@test "four instances hold one copy of the weights" {
    clients shared_weights
}

@test "plans are steps of an ensemble" {
    clients ensemble
}
