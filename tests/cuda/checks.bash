# What the CUDA back end does on any device: the suites for the emulator and for a real GPU both run these.

write_models() { (cd "$BATS_FILE_TMPDIR" && "$PYTHON" "$ROOT/tests/cuda/models.py"); }
models=$BATS_FILE_TMPDIR

# matches_cpu PLAN MODEL SAMPLES [TOLERANCE [OPTION..]]
matches_cpu() {
    plan-run "$1" --data "$3" -o got.npz "${@:5}"
    plan-build "$2" --target cpu | plan-run --data "$3" -o wanted.npz "${@:5}"
    "$PYTHON" "$ROOT/tests/cuda/same.py" got.npz wanted.npz "${4:-1e-5}"
}

check_graph_of_branches() {
    mkdir samples
    for copy in 1 2 3; do cp "$models/branches.npz" "samples/$copy.npz"; done
    plan-build "$models/branches.onnx" --no-tune --shapes x:9x40 -o gpu.plan
    matches_cpu gpu.plan "$models/branches.onnx" samples
}

check_recurrent_loop() {
    plan-build "$models/recurrent.onnx" --no-tune -o gpu.plan
    contains "$(plan-info gpu.plan)" "[loop of"
    matches_cpu gpu.plan "$models/recurrent.onnx" "$models/recurrent.npz"
}

check_bad_index() {
    plan-build "$models/lookup.onnx" --no-tune -o gpu.plan
    run -1 plan-run gpu.plan --data "$models/bad-id.npz"
    contains "$output" 'node "y"' "index" "out of range"
}

check_out_of_memory() {
    plan-build "$models/huge.onnx" --no-tune -o gpu.plan
    run -1 plan-run gpu.plan --data "$models/huge.npz"
    contains "$output" "out of GPU memory" "4000000.0 MB"
}

check_wrong_card() {
    plan-build "$models/softmax.onnx" --target sm_87 -o orin.plan
    run -1 plan-run orin.plan --data "$models/softmax.npz"
    contains "$output" sm_87 "--target sm_"
}

check_timing_cache() {
    QUENCH_TUNING_LOG=log.jsonl plan-build "$models/softmax.onnx" --timing-cache times.json -o first.plan
    holds '.measured_us >= 0 and (.candidate | startswith("reduce"))' log.jsonl
    cp times.json before.json
    plan-build "$models/softmax.onnx" --timing-cache times.json -o second.plan
    cmp first.plan second.plan
    cmp times.json before.json
    matches_cpu first.plan "$models/softmax.onnx" "$models/softmax.npz"
    for plan in first second; do # this one is also timed whole
        cp times.json before.json
        plan-build "$models/corners.onnx" --timing-cache times.json -o $plan.plan
    done
    cmp first.plan second.plan
    cmp times.json before.json
}

check_bench() {
    plan-build "$models/branches.onnx" --no-tune -o model.plan
    local bench=(plan-bench model.plan --data "$models/branches.npz" --duration 0 --warm-up 0 --iterations 2)
    "${bench[@]}" --repeats 2 --streams 2 --profile >apart.jsonl
    holds '.bench | .iterations == 8 and .graphs and .median_ms == .compute.median_ms and .to_device.median_ms > 0' apart.jsonl
    holds '.bench | .enqueue.median_ms > 0 and .gpu.max_clock_mhz > 0 and .device != "cpu"' apart.jsonl
    holds '.bench.gpu | 0 < .lowest_clock_mhz and .lowest_clock_mhz <= .clock_mhz and .memory_clock_mhz > 0' apart.jsonl
    holds '.bench.layers | length > 1 and all(.tactic != null and .ms > 0 and .memory_share > 0)' apart.jsonl
    "${bench[@]}" --transfers --no-graph >counted.jsonl
    holds '.bench | .repeats == 1 and (.graphs | not) and .mean_ms > .compute.mean_ms' counted.jsonl
    "${bench[@]}" --repeats 1 --noDataTransfers >without.jsonl
    holds '.bench | .to_device == null and .to_host == null' without.jsonl
}
