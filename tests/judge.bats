#!/usr/bin/env bats
# The error that onnx-qdq and plan-diff report is the one that a user finds on fresh inputs.
# shellcheck disable=SC2154
load helpers
load judge/checks

setup_file() {
    export CASES=$BATS_FILE_TMPDIR
    PYTHONPATH=$ROOT/tests:$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/judge/cases.py" "$CASES"
    (cd "$CASES" && PYTHONPATH=$ROOT/tests:$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/judge/search_cases.py")
}

check() {
    judged "$CASES/$1" samples fresh
    is_honest
}

@test "rows that depend on each other are calibrated and judged together" {
    for name in pairs reversed_rows; do
        check "$name"
        contains "$said" "32 samples"
    done
}

@test "the budget holds up to the model's own limit of length, on the first axis too" {
    check time_first
    holds '.quant.checked_length == 64' run.json
    check growing_positions
    holds '.quant.checked_length == 200' run.json
    check square_mask
    holds '.quant.checked_length == 100' run.json
    judged "$CASES/long_table" samples fresh
    holds ".quant.checked_length == 2500 and $truth <= .quant.error" run.json
}

@test "a model that takes only some joined samples is judged up to its limit, and one that takes none says so" {
    for case in late_lookup:200 whole_windows:193 one_token_more:200 a_third_as_many:198; do
        check "${case%:*}"
        holds ".quant.checked_length == ${case#*:}" run.json
    done
    check cannot_be_joined
    contains "$said" "refused samples joined past a length of 5"
}

@test "--max-shapes limits the length, and reaches the plan" {
    model=$CASES/growing_positions
    onnx-calib "$model/model.onnx" --data "$model/samples" --max-shapes x:2x50x32 | onnx-qdq >q.json
    holds '.quant.checked_length == 50 and .shapes.max == "x:2x50x32"' q.json
}

@test "the budget holds on pictures as large as --max-shapes allows" {
    model=$CASES/summed_picture
    onnx-calib "$model/model.onnx" --data "$model/samples" --max-shapes x:1x3x12x20 | onnx-qdq | plan-build |
        plan-diff --data "$model/fresh" >run.json
    holds '.quant.checked_length == 20 and .quant.share.int8 > 0.5 and .diff.error < 0.08 and .diff.error < 2 * .quant.error' run.json
}

@test "statistics from short samples alone cannot pass for good at every length" {
    model=$CASES/growing_positions
    onnx-calib "$model/model.onnx" --data "$model/samples" --max-shapes x:2x12x32 -o short.calib
    run -0 --separate-stderr onnx-qdq "$model/model.onnx" --calib short.calib --max-error inf
    holds '.quant.error > 0.3'
    contains "$stderr" "when long"
}

@test "padding is found by what a mask does, in any sense and under any name" {
    for case in true_at_padding:mask three_levels:attention_mask unnamed_causal:input_1 infinite_mask:bias; do
        check "${case%:*}"
        contains "$said" "the input \"${case#*:}\" marks" "as padding"
        [[ $case == true_at_padding:* ]] || holds '.quant.raised == 0' run.json
    done
}

@test "an input that is only called a mask, or that masks other tokens, hides no error" {
    check called_mask
    [[ $said != *"as padding"* ]]
    check cross_attention
    holds '.quant.raised == 1 and .quant.padding_error == null' run.json
}

@test "huge constants in an output hide no error, from onnx-qdq or from plan-diff" {
    for name in filled_logits mostly_filled huge_biases; do
        check "$name"
        onnx-qdq "$CASES/$name/model.onnx" --data "$CASES/$name/samples" --max-error inf | plan-build | plan-diff >diff.json
        holds '.quant.error > 0.3 and .diff.error > 0.3' diff.json
    done
}

@test "a fill need only be large beside the other values" {
    onnx-qdq "$CASES/mild_fill/model.onnx" --data "$CASES/mild_fill/samples" --max-error inf >q.json
    holds '.quant.error > 0.3' q.json
}

@test "samples that repeat count once" {
    model=$CASES/pairs
    mkdir once often
    for number in 0 1 2 3 4 5; do
        cp "$model/samples/00$number.npz" once
        for copy in a b c d e; do cp "$model/samples/00$number.npz" "often/$copy$number.npz"; done
    done
    onnx-calib "$model/model.onnx" --data once -o once/model.calib
    run -0 --separate-stderr onnx-calib "$model/model.onnx" --data often -o often/model.calib
    contains "$stderr" "4 samples" "2 held out" "24 more repeated"
    cmp once/model.calib often/model.calib
}

@test "samples that nearly repeat count once, in shards too" {
    check near_repeats
    contains "$said" "4 samples" "2 held out" "34 more repeated"
    model=$CASES/near_repeats
    for shard in 0 1; do onnx-calib "$model/model.onnx" --data "$model/samples" --shard $shard/2 -o $shard.calib; done
    mkdir merged whole
    onnx-calib "$model/model.onnx" --merge 0.calib 1.calib -o merged/model.calib
    onnx-calib "$model/model.onnx" --data "$model/samples" -o whole/model.calib
    cmp merged/model.calib whole/model.calib
}

@test "the budget holds on inputs louder than any sample, where their sizes have a heavy tail" {
    check heavy_tail
    check heavier_tail
    check spiky_values
    check full_scale
    holds '.quant.share.int8 == 1' run.json
}

@test "one row gives no range, so its layers stay in float unless there is no budget" {
    model=$CASES/heavy_tail
    judged "$model" samples/000.npz fresh
    holds "$truth < 0.002 and .quant.error < 0.002" run.json
    contains "$said" "too few values" "more samples"
    onnx-qdq "$model/model.onnx" --data "$model/samples/000.npz" --max-error inf >q.json
    holds '.quant.share.int8 == 1' q.json
}

@test "the summary gives the error's uncertainty, and an error that only just fits is not trusted" {
    model=$CASES/reversed_rows
    onnx-calib "$model/model.onnx" --data "$model/samples" >calibrated.json
    run -0 --separate-stderr onnx-qdq <calibrated.json
    holds '.quant | .raised == 0 and .uncertainty > 0 and .uncertainty < .error / 4'
    contains "$stderr" " +- "
    onnx-qdq --max-error "$(jq '.quant | .error + .uncertainty / 2' <<<"$output")" <calibrated.json >q.json
    holds '.quant.raised > 0' q.json
}

@test "onnx-qdq gives the shares that plan-build gives" {
    judged "$CASES/unnamed_causal" samples fresh
    holds '.quant.share == .build.share and .quant.attention == .build.attention' run.json
    holds '.quant.attention - 1 / 9 | fabs < 1e-5' run.json # for each token, 2 x 12 x 32 beside 6 x 32 x 32
    contains "$said" "(11.1% of all) ->" "(11.1% of all), "
}

@test "an infinity that reaches a product is an error that names the sample" {
    "$PYTHON" -c 'import numpy as np; np.savez("bad.npz", x=np.full((4, 32), np.inf, np.float32))'
    run -1 onnx-calib "$CASES/pairs/model.onnx" --data bad.npz
    contains "$output" "bad.npz" "infinity"
}

@test "a low share comes with its cause and what to try" {
    judged "$CASES/filled_logits" samples fresh --max-error 0.005
    contains "$said" "under half of the work" '"y" has an error' '"fragile" adds the most' "try: --outputs"
}

# bats test_tags=unsanitized
@test "random graphs are within the budget in ONNX Runtime, on fresh inputs" {
    PYTHONPATH=$ROOT/tests:$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/judge/random_graphs.py" --count 20
}

@test "a layer that only one held-out sample upsets is found, and no other is raised for it" {
    for samples in "$CASES"/rare-*.jsonl; do
        onnx-qdq "$CASES/rare.onnx" --data "$samples" -o rare.onnx >>runs.jsonl
    done
    jq -s 'map(.quant.raised) | unique' runs.jsonl >raised.json
    holds '. == [0, 1]' raised.json
}

@test "smoothing an output layer's input leaves its tied embeddings fine" {
    onnx-qdq "$CASES/tied.onnx" --data "$CASES/tied.jsonl" --max-error inf -o tied.onnx >run.json
    holds '.quant.share.int8 == 1 and .quant.error < 0.02' run.json
}
