#!/usr/bin/env bats
# What all the tools share: options, help, manifests and the names of outputs.
load helpers

model=$TESTDATA/shapes/model.onnx

each_tool() {
    local source
    for source in "$ROOT"/tools/*.c; do basename "$source" .c; done
}

@test "every tool has help with examples, a version and a clean man page" {
    for tool in $(each_tool); do
        run -0 "$tool" --help
        contains "$output" "Usage: $tool" "Examples:" "Exit status"
        run -0 "$tool" --version
        [[ $output =~ ^$tool\ \(Quench\)\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
        "$tool" --man-page >page.1
        run -0 --separate-stderr groff -man -ww -Tascii -P-cbou page.1
        [[ -z $stderr ]]
        contains "$output" "$tool - " "--help"
    done
}

@test "completion offers a tool's options" {
    # shellcheck disable=SC1090
    source <(plan-bench --completion)
    _quench_plan-bench plan-bench --dur plan-bench
    [[ ${COMPREPLY[*]} == --duration ]]
}

@test "a mistyped option is wrong usage, and suggests the nearest" {
    run -2 --separate-stderr plan-build "$model" --max-shape image:1x3x32x32
    contains "$stderr" "unknown option --max-shape" "try: --max-shapes"
    [[ -z $output ]]
    run -2 plan-bench x.plan --warmup-ms 5
    contains "$output" "try: --warm"
}

@test "a missing or malformed value is wrong usage that names the option" {
    run -2 plan-bench x.plan --duration
    contains "$output" "--duration needs a value"
    run -2 plan-bench x.plan --duration 1,5
    contains "$output" '--duration: "1,5" is not a number'
    run -2 plan-bench x.plan --iterations=0
    contains "$output" "--iterations: 0 is below"
    run -2 plan-bench x.plan --profile=yes
    contains "$output" "--profile takes no value"
    run -2 onnx-split "$model" --max-bytes 2X
    contains "$output" '"2X" is not a size'
}

@test "an option that has no meaning here says so" {
    run -2 plan-bench --loadEngine=x.plan --useDLACore=0
    contains "$output" "--useDLACore has no meaning here" "DLA"
}

@test "manifests may have CRLF, blank lines, a byte-order mark and paths with spaces, and keep their own keys" {
    mkdir "my models" && cp "$model" "my models/a b.onnx"
    printf '\xef\xbb\xbf{"model": "my models/a b.onnx", "mine": {"x": [0.1, "é"]}}\r\n\r\n' >manifest.jsonl
    run -0 --separate-stderr onnx-split --out-dir "my out" <manifest.jsonl
    holds '.name == "a b" and .mine == {x: [0.1, "é"]} and .manifest_version == 1'
    contains "$output" '[0.1,'
    [[ -f $(jq -r .model <<<"$output") ]]
}

@test "a line that is no record gets an error record, and the others go on" {
    run -1 --separate-stderr onnx-split < <(printf '{"model": 3}\nmodel.onnx\n{"model": "%s"}\n' "$model")
    contains "$stderr" 'line 1: "model" is not a string' "line 2, column"
    [[ $(jq -c 'has("error")' <<<"$output" | xargs) == "true true false" ]]
}

@test "a manifest that is empty or of another version is an error" {
    run -1 plan-build </dev/null
    contains "$output" "holds no manifest"
    run -1 plan-build <<<'{"model": "m.onnx", "manifest_version": 2}'
    contains "$output" "manifest_version is not 1"
    run -1 plan-bench <<<'{"model": "m.onnx"}'
    contains "$output" 'no "plan"' "try: plan-build"
}

@test "a record with an error passes through untouched" {
    record='{"name":"a","error":{"tool":"mine","message":"no","hint":""},"model":"a.onnx"}'
    run -1 --separate-stderr plan-build <<<"$record"
    [[ $output == "$record" && -z $stderr ]]
    run -1 plan-info --json <<<"$record"
    [[ $output == "$record" ]]
}

@test "two models called model.onnx get files of their own, in one run or in two" {
    mkdir a b && cp "$model" a && cp "$model" b
    plan-build a/model.onnx b/model.onnx >both.jsonl
    plan-build b/model.onnx >again.jsonl
    plan-build b/model.onnx --max-shapes image:2x3x32x32 >other.jsonl
    [[ $(jq -r .plan both.jsonl again.jsonl other.jsonl | sort -u | wc -l) == 3 ]]
    [[ $(tail -1 both.jsonl | jq .plan) == $(jq .plan again.jsonl) ]]
}

@test "a name from a manifest cannot lead out of the output folder" {
    run -0 --separate-stderr plan-build < <(jq -nc --arg model "$model" '{model: $model, name: "../../$(x) y"}')
    holds '.plan | test("^out/[A-Za-z0-9_][A-Za-z0-9_.-]*$")'
}

@test "-o - is standard output for a report, and wrong usage where the manifests go there" {
    run -2 plan-build "$model" -o -
    contains "$output" "carries the manifests"
    run -0 plan-report --csv -o - <<<'{"name": "mine"}'
    contains "$output" "mine,"
    [[ ! -e - ]]
}

@test "-o takes one model" {
    run -2 plan-build "$model" "$model" -o x.plan
    contains "$output" "--out-dir"
    run -2 --separate-stderr plan-build -o x.plan < <(jq -nc --arg model "$model" '{model: $model} | ., .')
    [[ $(jq -c 'has("error")' <<<"$output" | xargs) == "false true" ]]
    run -2 plan-bench x.plan x.plan --duration 0 --warm-up 0 --export-times times.json
    contains "$output" "times.json names one file"
}

@test "no tool overwrites its input, under any name" {
    cp "$model" m.onnx && ln -s m.onnx link.onnx && cp "$TESTDATA/shapes/test.zip" .
    plan-build m.onnx -o m.plan
    mkdir samples && cp test.zip samples && echo '{"name": "m"}' >run.jsonl
    for command in "onnx-split m.onnx -o ./m.onnx" "plan-build m.onnx -o link.onnx" "onnx-qdq --fp16 m.onnx -o m.onnx" \
        "onnx-calib m.onnx --data test.zip --image plain -o test.zip" "plan-bench m.plan --export-times m.plan" \
        "plan-run m.plan --data test.zip --image plain -o test.zip" "plan-report -o run.jsonl <run.jsonl" \
        "plan-run m.plan --data samples --image plain -o samples/test.zip"; do
        run -1 bash -c "$command"
        contains "$output" "would overwrite the input"
    done
    cmp m.onnx "$model"
    cmp test.zip "$TESTDATA/shapes/test.zip"
}

@test "a Git LFS pointer and a folder are named as such" {
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n' >pointer.onnx
    run -1 plan-build pointer.onnx
    contains "$output" "Git LFS pointer" "git lfs pull"
    run -1 plan-info .
    contains "$output" "folder"
}

@test "on a terminal there are progress bars and colour, and NO_COLOR is honoured" {
    plan-build "$model" -o m.plan
    command="plan-bench m.plan --duration 0.3 --warm-up 0 >/dev/null"
    run -0 env -u NO_COLOR TERM=xterm script -qec "$command" /dev/null
    contains "$output" "timing, ms [#" $'\e[1mplan-bench'
    run -0 env NO_COLOR=1 TERM=xterm script -qec "$command" /dev/null
    [[ $output == *"timing, ms ["* && $output != *$'\e[1m'* ]]
    run -0 bash -c "$command"
    [[ $output != *$'\e'* ]]
}
