#!/usr/bin/env bats
# onnx-split and onnx-info.
load helpers

setup_file() { "$PYTHON" "$ROOT/tests/split/fixtures.py" cutting "$BATS_FILE_TMPDIR"; }

setup() {
    enter_scratch
    cp -r "$BATS_FILE_TMPDIR"/* .
}

oracle() { "$PYTHON" "$ROOT/tests/split/oracle.py" "$@"; }
inputs_of() { onnx-info "$1" | awk '$1 == "input" { printf "%s", $2 }'; }

@test "the weights go to a file of their own, and the model stays the same model" {
    onnx-split residual.onnx -o split/m.onnx
    (($(stat -c %s split/m.onnx) < 8000))
    oracle same residual.onnx split/m.onnx
    hash=$("$UNITS/upgrade" residual.onnx /dev/null)
    [[ $("$UNITS/upgrade" split/m.onnx /dev/null) == "$hash" ]]
    [[ $("$UNITS/upgrade" pair.onnx /dev/null) != "$hash" ]]
}

@test "weights that are external already are not copied, if their file is named by its content" {
    run -0 --separate-stderr onnx-split scattered/model.onnx
    holds '.model == "scattered/model.onnx"'
    onnx-split residual.onnx -o split/m.onnx | onnx-split --parts 2 --out-dir split
    [[ $(find . -name '*.weights' | wc -l) == 1 ]]
    oracle chain residual.onnx split/*.part{1,2}.onnx
}

@test "an output does not change when the source's weights are saved again" {
    onnx-split scattered/model.onnx --parts 2 --out-dir scattered
    onnx-info --files scattered/model.onnx | xargs truncate --size 0
    oracle chain residual.onnx scattered/*.part{1,2}.onnx
}

@test "an earlier output keeps its weights when another model takes its place's name" {
    onnx-split residual.onnx -o m.onnx
    mv m.onnx earlier.onnx
    onnx-split residual.onnx --to h2 -o m.onnx
    oracle same residual.onnx earlier.onnx
}

@test "--to and --from cut a model in two" {
    onnx-split residual.onnx --to h3,x -o head.onnx
    onnx-split residual.onnx --from h3 -o tail.onnx
    [[ $(inputs_of tail.onnx) == h3:x: ]]
    oracle chain residual.onnx head.onnx tail.onnx
}

@test "a cut gets its own inputs from the model's" {
    onnx-split residual.onnx --from h3 --data x.npz | plan-build --target cpu | plan-run -o y.npz
    oracle outputs residual.onnx x.npz y.npz
}

@test "a tensor's name may hold a comma" {
    onnx-split commas.onnx --from a,b --to c -o cut.onnx
    [[ $(inputs_of cut.onnx) == a,b: ]]
}

@test "a wrong tensor name is wrong usage, with the way out" {
    run -2 --separate-stderr onnx-split residual.onnx --to narow3
    contains "$stderr" 'no tensor "narow3"' narrow3
    run -2 --separate-stderr onnx-split residual.onnx --to Relu_active2
    contains "$stderr" 'its output is "active2"'
    run -1 --separate-stderr onnx-split residual.onnx --from h5 --to h2
    contains "$stderr" 'no output of the cut depends on "h5"'
    run -2 onnx-split residual.onnx --parts 2 --to h2
}

@test "--parts cuts evenly where the least data crosses, and no shape crosses as data" {
    run -0 --separate-stderr onnx-split residual.onnx --parts 4 -o m.onnx
    [[ $(jq -r .name <<<"$output" | xargs) == "residual.part1 residual.part2 residual.part3 residual.part4" ]]
    [[ "$(inputs_of m.part2.onnx) $(inputs_of m.part3.onnx) $(inputs_of m.part4.onnx)" == "x:h2: x:h4: x:h6:" ]]
    oracle chain residual.onnx m.part{1,2,3,4}.onnx
}

@test "the plans of four parts, chained, give the whole model's outputs" {
    onnx-split residual.onnx --parts 4 | plan-build --target cpu >plans.jsonl
    "$ROOT/pipelines/chain.sh" x.npz y.npz <plans.jsonl
    oracle outputs residual.onnx x.npz y.npz
}

@test "each part's inputs are what the parts before it give, whatever the tensors' names" {
    onnx-split slashes.onnx --parts 3 --data x.npz | tail -n 1 | plan-build --target cpu | plan-run -o y.npz
    oracle outputs slashes.onnx x.npz y.npz
}

@test "with --data, parts calibrate and build apart" {
    onnx-split residual.onnx --parts 3 --data samples >parts.jsonl
    [[ $(tar tf "$(jq -rs '.[2].data' parts.jsonl)" | wc -l) == 12 ]]
    onnx-calib <parts.jsonl | onnx-qdq --int8 --max-error inf --include '.*' | plan-build --target cpu >plans.jsonl
    holds '.build.share.int8 > 0.99' plans.jsonl
    [[ $(wc -l <plans.jsonl) == 3 ]]
}

@test "--max-bytes gives the fewest parts whose files are that small" {
    onnx-split residual.onnx --max-bytes 115000 -o m.onnx
    [[ -f m.part3.onnx && ! -f m.part4.onnx ]]
    for part in 1 2 3; do (($(cat "m.part$part".* | wc -c) <= 115000)); done
    oracle chain residual.onnx m.part{1,2,3}.onnx
    run -1 --separate-stderr onnx-split residual.onnx --max-bytes 10000
    contains "$stderr" 'node "MatMul_wide0"'
}

@test "more parts than the model has room for is an error" {
    run -1 --separate-stderr onnx-split commas.onnx --parts 4
    contains "$stderr" "3 parts at most"
}

# shellcheck disable=SC2016
@test "--bisect finds one bad node among 500 in at most 25 runs, and saves it with its inputs" {
    oracle inputs planted.onnx in.npz
    run -0 --separate-stderr onnx-split planted.onnx --data in.npz -o 'a $(b)/bad.onnx' \
        --bisect 'echo run >>runs; test -s {data} && ! grep -q Softsign {}'
    holds ".bisect.nodes == [\"n337\"] and .bisect.runs == $(wc -l <runs) and .bisect.runs <= 25"
    onnx-split planted.onnx --to t336 -o before.onnx
    oracle outputs before.onnx in.npz "$(jq -r .data <<<"$output")"
    [[ $(find a* -type f | wc -l) == 3 ]]
}

@test "--bisect keeps two nodes that fail only together" {
    run -0 --separate-stderr onnx-split pair.onnx --bisect '! { grep -q Softsign {} && grep -q Softplus {}; }'
    holds '.bisect.nodes == ["n10", "n50"]'
}

@test "--bisect takes a pipeline, and a model that does not build" {
    run -0 --separate-stderr onnx-split unsupported.onnx --bisect 'plan-build --target cpu | plan-run'
    holds '.bisect.nodes == ["n20"]'
    grep -q Mystery "$(jq -r .bisect.log <<<"$output")"
}

@test "--bisect says when the command passes, or cannot run" {
    run -1 --separate-stderr onnx-split pair.onnx --bisect onnx-info
    contains "$stderr" "succeeds on the whole model"
    run -1 --separate-stderr onnx-split pair.onnx --bisect ./absent.sh
    contains "$stderr" "cannot be run" absent.sh
}

@test "--bisect's command meets a closed pipe as it would in a shell" {
    run -1 --separate-stderr onnx-split pair.onnx --bisect "yes | true; test \$? != 141 && exit 1; true"
    contains "$stderr" "succeeds on the whole model"
}

@test "onnx-info gives inputs, outputs, opset, sizes and counts, and says that the model builds" {
    run -0 onnx-info residual.onnx
    contains "$output" "x: float32 batch x 32" "h8: float32 batch x 32" "opset        17" "262.1 kB" "16  MatMul" \
        "builds       yes"
}

@test "onnx-info lists every unsupported node" {
    run -1 --separate-stderr onnx-info unsupported.onnx
    contains "$output" '"n20" (Mystery)' '"n40" (Enigma)' "builds       no"
}

@test "onnx-info --node shows a node's tensors" {
    run -0 onnx-info --node MatMul_wide1 residual.onnx
    contains "$output" "up1: constant float32 32x128" "wide1: float32 batchx128"
    run -2 onnx-info --node MatMul_wid1 residual.onnx
    contains "$output" "--node MatMul_wide1"
}
