# With --state, a context keeps a model's caches from run to run.
load helpers
load state/checks
load cuda/stub

setup_file() { write_forms; }

program_holds() { plan-info --json "$1" 2>/dev/null | holds ".info.programs[0] | $2" /dev/stdin; }

@test "each form of cache gives what ONNX Runtime does, with rows that start again, and none is copied" {
    stepped 1e-4 "${ALL_CHECKS[@]}" -- --target cpu
    for form in past grouped static; do program_holds $form.plan '.states | length == 4 and all(.in_place)'; done
    program_holds merged.plan '.states | map(select(.in_place).name | test("decoder")) == [true, true, true, true]'
}

@test "a full cache is an error, after which the state is whole" {
    stepped 1e-4 full:{past,grouped} -- --target cpu --max-state 8
}

@test "a plan built without --state has its caches as inputs and outputs" {
    plan-build "$forms/past.onnx" --target cpu -o plain.plan
    program_holds plain.plan '(.inputs | length) == 7 and (.outputs | length) == 5 and .states == null'
}

@test "tied embeddings are stored once, in FP32, FP16 and INT8" {
    stepped 1e-4 steps:bare -- --target cpu
    program_holds bare.plan '.memory.weights < 1.5 * 4 * 200 * 128'
    stepped 1e-2 steps:bare -- --target cpu --fp16
    program_holds bare.plan '.memory.weights < 1.5 * 2 * 200 * 128'
    jq -nc 'range(10) as $row | {input_ids: [[range(20) | . + 20 * $row]]}' >ids.jsonl
    onnx-qdq "$forms/bare.onnx" --state auto --data ids.jsonl --max-shapes input_ids:1x20 --int8 --max-error inf |
        plan-build --target cpu -o bare.plan | plan-diff --max-error 0.05
    program_holds bare.plan '.memory.weights < 1.5 * 200 * 128'
    run -1 plan-run bare.plan --data <(echo '{"input_ids": [[200]]}')
    contains "$output" "index 200 is out of range"
}

@test "names that are no state are refused with the cause" {
    refused() {
        run ! plan-build --target cpu "$forms/past.onnx" "${@:2}"
        contains "$output" "$1"
    }
    refused past_key_values.0.key --state past_key_value.0.key=present.0.key
    refused "not IN=OUT" --state logits
    refused "cannot be fed back" --state past_key_values.0.key=logits
    refused "none is named" --max-state 8
    run -2 plan-build --target cpu "$TESTDATA/shapes/model.onnx" --state auto
    contains "$output" IN=OUT
}

@test "token ids alone take a decoder through the pipeline, and only its logits are judged" {
    jq -nc 'range(12) as $row | {input_ids: [[range(9 + $row) | (. * . + 31 * $row) % 200]]}' >ids.jsonl
    onnx-calib "$forms/past.onnx" --state auto --data ids.jsonl --max-shapes input_ids:1x32 | onnx-qdq --int8 --max-error 0.1 | plan-build --target cpu |
        plan-diff --max-error 0.15 | plan-bench --cached 20 --duration 0 --warm-up 0 >done.jsonl
    holds '.build.share.int8 > 0.5 and .bench.median_ms > 0 and (.diff.outputs | map(.name)) == ["logits"]' done.jsonl
}

# bats test_tags=unsanitized
@test "on the emulator, one CUDA graph serves every step, even if its inputs move, and the caches are right" {
    emulate
    stepped 1e-2 one_graph:{bare,masked} few_copies:masked -- --fp16 --no-tune
    program_holds bare.plan '.memory.weights < 1.5 * 2 * 200 * 128'
}

@test "on a GPU, a layer of a step takes five launches, whether it appends to its cache or writes it" {
    use_stub
    for form in past tabled grouped static; do
        plan-build "$forms/$form.onnx" --state auto --fp16 --target sm_90 -o step.plan
        run -0 plan-info step.plan
        mapfile -t attentions < <(grep --line-number '\[attention-split' <<<"$output" | cut -d: -f1)
        ((attentions[1] - attentions[0] == 5))
        [[ $form != past ]] ||
            ((attentions[0] == $(grep --line-number 'few-rows' <<<"$output" | head -1 | cut -d: -f1) + 1)) # and no map of masks
        [[ $form != tabled ]] || contains "$output" 'listed at 65'
    done
}
