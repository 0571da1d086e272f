# The CUDA back end without a GPU: it compiles for every target, and its kernels run on the emulator.
load helpers
load cuda/cases
load cuda/checks

setup_file() { write_models; }

# bats test_tags=unsanitized
@test "each general kernel compiles for every target" {
    need_nvrtc
    printf '%s\n' 75 80 86 87 89 90 120 | OMP_NUM_THREADS=1 xargs --max-procs 2 -I SM "$UNITS/harness" --sm SM --candidates 1 \
        '^general-(requantize-(I8|F16|BF16|F8E4M3)|scaled_rows|total-I64|running_sum-I32|top_few|scatter_sum-F32|bins|grouped-F32|depthwise|linear-F16|attend|point_sets-F32)'
}

# bats test_tags=unsanitized
@test "one plan holds a quantized network for every target, with tuned kernels from sm_75 on" {
    need_nvrtc
    onnx-qdq "$TESTDATA/shapes/model.onnx" --data "$TESTDATA/shapes/calibration.zip" --image plain --device cpu |
        plan-build --shapes image:512x3x32x32 --target sm_75,sm_80,sm_86,sm_87,sm_89,sm_90,sm_120 -o all.plan
    run -0 plan-info all.plan
    contains "$output" "target sm_"{75,80,86,87,89,90,120} "[wgmma"
    for target in 75 80; do contains "$(sed -n "/^target sm_$target/,/^target /p" <<<"$output")" "[mma"; done
}

# bats test_tags=unsanitized
@test "each schedule of the general kernels, and of a loop, agrees with the reference" {
    emulate
    in_shards 2 "$UNITS/harness" --device cuda --candidates 1 '^(general|loop)-' --shard
}

@test "a graph with branches side by side gives the CPU's outputs" { emulate && check_graph_of_branches; }
@test "a recurrent layer's loop is one launch, and gives the CPU's outputs" { emulate && check_recurrent_loop; }
@test "an index out of range is an error, and reads nothing" { emulate && check_bad_index; }
@test "running out of GPU memory says how much was needed" { emulate && check_out_of_memory; }
@test "a plan on the wrong card is refused, with the way out" { emulate && check_wrong_card; }
@test "a timing cache gives the same plan again, with nothing timed" { emulate && check_timing_cache; }
@test "plan-bench splits a run into its phases, and profiles its kernels" { emulate && check_bench; }

@test "a profile ends with the slow corners, which tell a copy from arithmetic" {
    emulate
    plan-build "$models/corners.onnx" --no-tune -o model.plan
    run -0 --separate-stderr plan-bench model.plan --duration 0 --warm-up 0 --iterations 1 --profile
    holds '.bench | .limit_ms > 0 and (.corners | map(.cause) | index("copy") and index("fp32"))'
    holds '.bench.layers | map([.kind, .only_moves]) | sort == [["matmul", null], ["pointwise", null], ["pointwise", true]]'
    contains "$stderr" "slow corners" "only moves data" "Build with --fp16"
}

@test "a context reserves the memory of the largest shapes" {
    emulate
    plan-build "$models/residual.onnx" --no-tune --opt-shapes x:2x8 --max-shapes x:40x100 -o gpu.plan
    "$UNITS/runtime" reserves gpu.plan
}

@test "a dynamic plan is timed at a batch of one, and at a power of two between its opt and max shapes" {
    emulate
    QUENCH_TUNING_LOG=log.jsonl plan-build "$models/blocks.onnx" --min-shapes x:32 --opt-shapes x:320 --max-shapes x:960
    [[ $(jq -sc 'map(.space[0]) | unique' log.jsonl) == "[1,10,16,30]" ]]
}

@test "a close rival wins where it makes the whole run faster, in all equal layers" {
    "$UNITS/finals"
}

@test "a plan with no shape options is timed at the batches that people run" {
    emulate
    QUENCH_TUNING_LOG=log.jsonl plan-build "$models/rows.onnx"
    [[ $(jq -sc 'map(.space[0]) | unique' log.jsonl) == "[1,4,16,64]" ]]
}

@test "a gather by a constant table is timed with positions that stay inside" {
    emulate
    QUENCH_TUNING_LOG=log.jsonl plan-build "$models/picked.onnx" -o gpu.plan
    holds '.measured_us >= 0' log.jsonl
    matches_cpu gpu.plan "$models/picked.onnx" "$models/picked.npz"
}

@test "kernels are not timed at sizes that the model refuses" {
    emulate
    QUENCH_TUNING_LOG=log.jsonl plan-build "$models/blocks.onnx" --min-shapes x:16 --opt-shapes x:320 --max-shapes x:1000
    holds '.space[0] == 10 or .space[0] == 16' log.jsonl
}

@test "a plan that needs a newer driver is refused, with the way out" {
    emulate
    plan-build "$models/softmax.onnx" --target sm_120 -o new.plan
    run -1 plan-run new.plan --data "$models/softmax.npz"
    contains "$output" "needs a driver for CUDA 13.99" "update the driver"
}

@test "a file that is no timing cache is not overwritten by one" {
    emulate
    echo precious >notes.txt
    run -1 plan-build "$models/softmax.onnx" --timing-cache notes.txt
    contains "$output" notes.txt "not a timing cache"
    [[ $(<notes.txt) == precious ]]
}

@test "the kernel cache survives builds at once, damage, and a folder that cannot be written" {
    need_nvrtc
    export QUENCH_CACHE=$PWD/cache
    build() { plan-build "$models/branches.onnx" --target sm_90 --shapes x:9x40 -o "$1.plan"; }
    build first &
    build second
    wait $!
    entries=(cache/kernels/*)
    printf 'damage' | dd of="${entries[0]}" bs=1 seek=200 conv=notrunc
    truncate --size 5 "${entries[1]}"
    build third
    QUENCH_CACHE=$PWD/first.plan/cache build fourth
    for other in second third fourth; do cmp first.plan "$other.plan"; done
}

@test "a full kernel cache loses the entries that have been unused longest, and no other file" {
    need_nvrtc
    export QUENCH_CACHE=$PWD/cache
    mkdir -p cache/kernels
    older=cache/kernels/$(printf '%032d' 1) old=cache/kernels/$(printf '%032d' 2)
    truncate --size 300M "$older" "$old" cache/kernels/notes
    touch --date '3 days ago' "$older" cache/kernels/notes
    touch --date '2 days ago' "$old"
    plan-build "$models/softmax.onnx" --target sm_90
    [[ ! -e $older && -e $old && -e cache/kernels/notes ]]
}

@test "no name from a model reaches a kernel's source" {
    need_nvrtc
    for model in softmax named; do QUENCH_DUMP=$model plan-build "$models/$model.onnx" --target sm_90; done
    compgen -G 'named/*.cu'
    diff --recursive softmax named
}

@test "without the toolkit, building for a GPU says what to install" {
    touch libnvrtc.so.{12,13} # which hide any real ones
    unset VIRTUAL_ENV CONDA_PREFIX
    PATH=$(dirname "$(command -v plan-build)"):/usr/bin:/bin HOME=$PWD CUDA_HOME=$PWD LD_LIBRARY_PATH=$PWD run -1 plan-build "$models/softmax.onnx" --target sm_90
    contains "$output" NVRTC CUDA_HOME
}
