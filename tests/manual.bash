# Runs the shell examples of a manual, today's or a released one's.

write_samples() {
    mkdir "$BATS_FILE_TMPDIR/files"
    (cd "$BATS_FILE_TMPDIR/files" && "$PYTHON" "$ROOT/tests/manual/fixtures.py" "$TESTDATA")
}

# Runs the commands on standard input in a folder of their own.
run_examples() {
    cd "$(mktemp -d -p .)" || return
    cp -r "$BATS_FILE_TMPDIR"/files/* .
    ln -s "$ROOT"/{bin,examples,pipelines,testdata} .
    {
        # shellcheck disable=SC2016
        echo 'plan-bench() { command plan-bench "$@" --duration 0 --warm-up 0; }'
        # shellcheck disable=SC2016
        echo 'python() { "$PYTHON" "$@"; }'
        cat
    } >examples.sh
    PYTHON=$PYTHON QUENCH_LIBRARY=$UNITS/../../libquench.so bash -euxo pipefail examples.sh </dev/null
}
