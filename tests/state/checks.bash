# Steps the models of state/models.py, for the suites on the CPU, the emulator and a GPU.

forms=$BATS_FILE_TMPDIR
write_forms() { (cd "$forms" && "$PYTHON" "$ROOT/tests/state/models.py" past tabled merged grouped static bare masked stream); }

# stepped TOLERANCE CHECK:FORM.. [-- plan-build's options]: builds FORM.plan, and runs those checks of check.py.
stepped() {
    local tolerance=$1 checks=() form
    shift
    while (($#)) && [[ $1 != -- ]]; do checks+=("$1") && shift; done
    for form in $(printf '%s\n' "${checks[@]#*:}" | sort -u); do
        plan-build "$forms/$form.onnx" --state auto "${@:2}" -o "$form.plan" >/dev/null
    done
    "$PYTHON" "$ROOT/tests/state/check.py" "$forms" "$tolerance" "${checks[@]}"
}

ALL_CHECKS=(steps:{past,tabled,merged,grouped,static} rows:past restart:{grouped,static} moved:{past,merged} stream:stream)
export ALL_CHECKS
