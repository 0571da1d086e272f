# Runs the cases of attention/cases.py, and looks into the plans that they leave.

# check CASE.. [-- plan-build's options]: the plans give ONNX Runtime's outputs.
check() { "$PYTHON" "$ROOT/tests/attention/check.py" "$@"; }

# write_case CASE: leaves CASE.onnx.
write_case() { check "$1" -- --target cpu >/dev/null; }

# kernels_hold PLAN FILTER: the jq filter is true of the plan's list of kernels.
kernels_hold() { plan-info --json "$1" 2>/dev/null | holds ".info.programs[0].kernels | $2" /dev/stdin; }

# ties_nibbles CASE..: as check, and the table of 1 MB is stored once, beside its factors.
ties_nibbles() {
    local name
    check "$@" -- --fp16 --no-tune
    for name; do plan-info --json "$name.plan" 2>/dev/null | holds '.info.programs[0].memory.weights < 2e6' /dev/stdin; done
}

# fuses_projections EXPORT..: as check, in FP16, and both attentions run in the launches of their projections.
fuses_projections() {
    local name
    for name; do
        QUENCH_TACTIC=^attention-projected check "$TESTDATA/attention/$name.onnx" -- --fp16 --no-tune
        kernels_hold "$name.plan" 'map(select(.tactic | test("^attention-projected"))) | length == 2'
    done
}

# uses TACTIC CASE..: as check, in FP16, with that tactic in each plan.
uses() {
    local name
    QUENCH_TACTIC=$1 check "${@:2}" -- --fp16 --no-tune
    for name in "${@:2}"; do kernels_hold "$name.plan" "any(.tactic // \"\" | test(\"$1\"))"; done
}
