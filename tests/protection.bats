#!/usr/bin/env bats
# No output replaces a file that its manifest descends from, or shares its name with another run's.
load helpers

setup() {
    enter_scratch
    cp "$TESTDATA/shapes/model.onnx" m.onnx
    cp "$TESTDATA/shapes/calibration.zip" a.zip
    cp "$TESTDATA/shapes/test.zip" b.zip
}

calib_of() { onnx-calib --image plain --device cpu --out-dir "$BATS_TEST_TMPDIR/out" "$@" 2>/dev/null | jq -r .calib; }

@test "no step overwrites a file that its manifest descends from" {
    mkdir photos && cp a.zip photos
    onnx-split m.onnx -o split.onnx | onnx-calib --data photos --image plain --device cpu -o m.calib |
        onnx-qdq --int8 --device cpu --max-error inf -o q.onnx >manifest.jsonl
    for file in m.onnx split.onnx split.*.weights m.calib m.samples q.onnx q.recipe.json photos/a.zip manifest.jsonl; do
        cp "$file" before
        run -1 plan-build --target cpu -o "$file" manifest.jsonl
        contains "$output" "would overwrite the input"
        cmp "$file" before
    done
}

@test "a step may replace its own earlier result" {
    plan-build --target cpu m.onnx -o m.plan >manifest.jsonl
    plan-build --target cpu -o m.plan manifest.jsonl
}

@test "other samples under the same name get other outputs, and the same samples the same one" {
    mkdir one two && cp a.zip one/d.zip && cp b.zip two/d.zip
    {
        calib_of m.onnx --data - < <(cat a.zip)
        calib_of m.onnx --data - < <(cat b.zip)
        calib_of m.onnx --data - <a.zip
        calib_of m.onnx --data - <b.zip
        (cd one && calib_of ../m.onnx --data d.zip)
        (cd two && calib_of ../m.onnx --data d.zip)
        calib_of m.onnx --data one
        cp b.zip one/d.zip
        calib_of m.onnx --data one
    } >names
    [[ $(sort -u names | wc -l) == 8 ]]
    [[ $(calib_of m.onnx --data one) == "$(tail -n 1 names)" ]]
}

@test "nothing meant for a closed standard stream lands in an output" {
    plan-build --target cpu m.onnx -o open.plan
    plan-build --target cpu m.onnx -o quiet.plan 2>&-
    cmp open.plan quiet.plan
    plan-build --target cpu m.onnx -o closed.plan <&- >&- 2>&- || failed=$?
    [[ $failed == 1 ]]
    cmp open.plan closed.plan
}

@test "identical pipelines may run at once" {
    seq 100 | OMP_NUM_THREADS=1 xargs -P 100 -I{} bash -c 'onnx-split m.onnx | plan-build --target cpu' >/dev/null 2>log ||
        { grep -v -e "built for" -e "of weights" log && false; }
}
