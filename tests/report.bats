#!/usr/bin/env bats
# plan-report.
load helpers

# record NAME PRECISION MS ERROR [DEVICE]
record() {
    jq -nc --arg name "$1" --arg precision "$2" --argjson ms "$3" --argjson error "$4" --arg device "${5:-H100}" '{$name,
        build: {target: "sm_90", share: {($precision): 1}}, diff: {$error, layers: [{$name, $error}]},
        bench: {$device, median_ms: $ms, layers: [{name: "stem", ms: 0.25}, {$name, ms: 0.5}, {name: "stem", ms: 0.5}]}}'
}

@test "the table has a row a record, with the speed-up over float and each failure" {
    {
        record net fp32 4 0
        echo '{"name": "bad", "error": {"tool": "onnx-split", "message": "truncated"}}'
        record net int8 1.6 0.0123
    } >run.jsonl
    run -0 plan-report <run.jsonl
    [[ $(xargs <<<"${lines[2]}") == "net int8 sm_90 100% 0.0123 1.6 2.50x H100" ]]
    contains "${lines[3]}" bad "FAILED onnx-split: truncated"
}

@test "an error of null is no failure, as for the other tools" {
    run -0 plan-report < <(record net int8 2 0.5 | jq -c '.error = null')
    [[ $output != *FAILED* ]]
}

@test "names are text in CSV, never formulas" {
    { record '=HYPERLINK("a,b")' int8 2 0.5 && record ' @sum' int8 2 0.5; } >run.jsonl
    { record $'a\n=1+1' int8 2 0.5 && record $'\t=1+1' int8 2 0.5; } >>run.jsonl
    plan-report run.jsonl -o report.csv
    "$PYTHON" - <<'END'
import csv
rows = list(csv.DictReader(open("report.csv")))
assert [row["model"] for row in rows] == ["'=HYPERLINK(\"a,b\")", "' @sum", "a =1+1", "' =1+1"], rows
assert (rows[0]["median_ms"], rows[0]["error"], rows[0]["p99_ms"]) == ("2", "0.5", ""), rows
END
}

@test "names are text in the page, which loads nothing, and in the terminal" {
    record "<script>alert('x')</script>"$'\e[2J' int8 2 0.5 '"><img src=x>' >run.jsonl
    run -0 plan-report run.jsonl --html
    contains "$output" "&#60;script&#62;" "Speed against error" "Time by layer" "Error by layer" "stem: 0.75"
    [[ $output != *"<script"* && $output != *"<img"* && $output != *"//"* ]]
    run -0 plan-report run.jsonl
    [[ $output != *$'\e'* ]]
}

@test "a slower, less accurate, failed or missing result is a regression" {
    for name in steady slower worse failed gone moved; do record $name int8 2 0.05; done >before.jsonl
    {
        record steady int8 2.1 0.051
        record slower int8 3 0.05
        record worse int8 2 0.08
        record failed int8 2 0.05 | jq -c '.error = {tool: "plan-bench", message: "no memory"}'
        record moved int8 9 0.05 T4
    } >now.jsonl
    run -1 --separate-stderr plan-report now.jsonl --against before.jsonl -o report.html
    contains "$stderr" "slower int8 sm_90: 50% slower" "worse int8 sm_90: the error grew" "no memory" \
        "gone int8 sm_90: no longer there" "4 regressions"
    grep -q "Regression: slower" report.html
    plan-report before.jsonl --against before.jsonl
}

@test "an earlier run that is missing or empty is an error, not a pass" {
    record net int8 2 0.05 >now.jsonl
    run -1 plan-report now.jsonl --against absent.jsonl
    : >empty.jsonl
    run -1 plan-report now.jsonl --against empty.jsonl
    contains "$output" "holds no manifest"
}
