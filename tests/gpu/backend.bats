# The CUDA back end's runtime, tuner and targets on this machine's GPU.
load ../helpers
load ../cuda/checks

setup_file() { ! has_gpu || write_models; }
setup() { need_gpu && enter_scratch; }

@test "a graph with branches side by side gives the CPU's outputs" { check_graph_of_branches; }
@test "a recurrent layer's loop is one launch, and gives the CPU's outputs" { check_recurrent_loop; }
@test "an index out of range is an error" { check_bad_index; }
@test "running out of GPU memory says how much was needed" { check_out_of_memory; }
@test "a plan on the wrong card is refused, with the way out" { check_wrong_card; }
@test "a timing cache gives the same plan again, with nothing timed" { check_timing_cache; }
@test "plan-bench splits a run into its phases, and profiles its kernels" { check_bench; }

@test "a sum of more than four billion terms is exact" {
    plan-build "$models/outer.onnx" --no-tune | plan-run --data "$models/outer.npz" -o got.npz
    "$PYTHON" "$ROOT/tests/cuda/same.py" got.npz "$models/outer-expected.npz" 0
}

# check_network OPTION..: the demo's network in INT8. One step in a layer moves a logit by about a hundredth.
check_network() {
    onnx-qdq "$TESTDATA/shapes/model.onnx" --data "$TESTDATA/shapes/calibration.zip" --image plain --device cpu -o int8.onnx
    CUDA_VISIBLE_DEVICES='' plan-build int8.onnx --opt-shapes image:512x3x32x32 -o gpu.plan "$@"
    matches_cpu gpu.plan int8.onnx "$TESTDATA/shapes/test.zip" 0.03 --image plain --batch 100
}

@test "a plan built with no GPU in sight runs on it" { check_network --target "$(gpu_target)"; }

@test "a plan of PTX for newer cards runs, on mma.sync" {
    [[ $(gpu_target) == sm_90 ]] || skip "PTX needs sm_90 or newer"
    QUENCH_TACTIC=^mma check_network --target sm_120
    contains "$(plan-info gpu.plan)" "[mma"
}
