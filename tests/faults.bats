#!/usr/bin/env bats
# Each tool that writes is killed, runs out of room, loses its reader and meets a read-only folder.
load helpers

WRITERS=(onnx-split onnx-calib onnx-qdq plan-build plan-run plan-bench plan-report)

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    cp "$TESTDATA"/shapes/{model.onnx,test.zip} .
    onnx-calib model.onnx --data test.zip --image plain -o model.calib >/dev/null 2>&1
    plan-build model.onnx -o model.plan 2>/dev/null | plan-bench --duration 0 --warm-up 0 >model.jsonl 2>/dev/null
    cc -shared -fPIC "$ROOT/tests/faults/interfere.c" -o interfere.so
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    folder=$BATS_TEST_TMPDIR/outputs
    mkdir "$folder"
    echo earlier >"$folder/result"
}

# Sets `command` to a tool's command line, which writes $folder/result.
command_for() {
    case $1 in
    onnx-split | plan-build) command=("$1" model.onnx -o) ;;
    onnx-calib) command=("$1" model.onnx --data test.zip --image plain -o) ;;
    onnx-qdq) command=("$1" model.onnx --calib model.calib --int8 --max-error inf -o) ;;
    plan-run) command=("$1" model.plan --data test.zip --image plain -o) ;;
    plan-bench) command=("$1" model.plan --duration 0 --warm-up 0 --export-times) ;;
    plan-report) command=("$1" model.jsonl --html -o) ;;
    esac
    command+=("$folder/result")
}

with_fault() { FAULT=$1 FAULT_FOLDER=$folder LD_PRELOAD=$PWD/interfere.so "${command[@]}"; }

nothing_changed() { [[ $(ls -A "$folder") == result && $(<"$folder/result") == earlier ]]; }

@test "a tool that is killed while it writes leaves the earlier output, and nothing else" {
    for tool in "${WRITERS[@]}"; do
        command_for "$tool"
        run -137 with_fault kill
        # A file system with no nameless files keeps a hidden one, which is never taken for a result.
        rm -f "$folder"/.quench-*.partial
        nothing_changed
    done
}

@test "a full disk is an error that says so, and leaves the earlier output" {
    for tool in "${WRITERS[@]}"; do
        command_for "$tool"
        run -1 --separate-stderr with_fault full
        contains "$stderr" "$folder" "No space left on device"
        nothing_changed
    done
}

@test "a limit on the size of files is an error that says so" {
    command_for plan-build
    limited() { ulimit -f 16 && "${command[@]}"; }
    run -1 limited
    contains "$output" "File too large"
    nothing_changed
}

@test "a closed pipe is an error that says so, and the output is whole" {
    exec {closed}> >(exit)
    wait $!
    into_closed_pipe() { "${command[@]}" >&"$closed"; }
    for tool in "${WRITERS[@]}"; do
        command_for "$tool"
        [[ $tool != plan-report ]] || command=(plan-report model.jsonl)
        run -1 into_closed_pipe
        contains "$output" "Broken pipe"
        [[ $tool != plan-build ]] || plan-info "$folder/result"
    done
}

@test "a read-only folder is an error before any work starts" {
    # Permissions do not bind root until it gives up the right to override them.
    ((EUID != 0)) || as_user=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
    chmod 555 "$folder"
    for tool in "${WRITERS[@]}"; do
        command_for "$tool"
        run -1 --separate-stderr "${as_user[@]}" "${command[@]/test.zip/missing.zip}"
        contains "$stderr" "cannot write $folder/" "Permission denied"
        nothing_changed
    done
    chmod 755 "$folder"
}

@test "a run that fails on its input leaves the earlier output" {
    head -c 9000 test.zip >"$BATS_TEST_TMPDIR/cut.zip"
    for tool in onnx-calib plan-run; do
        command_for $tool
        run -1 "${command[@]/test.zip/$BATS_TEST_TMPDIR/cut.zip}"
        contains "$output" cut.zip
        nothing_changed
    done
}

@test "a damaged plan is refused by its checksums" {
    cp model.plan "$folder/damaged.plan"
    printf 'damage' | dd of="$folder/damaged.plan" bs=1 seek=200000 conv=notrunc status=none
    run -1 plan-run "$folder/damaged.plan" --data test.zip --image plain -o "$folder/result"
    contains "$output" damaged.plan checksum
}
