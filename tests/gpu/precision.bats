# 16-bit floats, restated products, padded shifts and long 8-bit sums, on this machine's GPU.
load ../helpers

setup() {
    need_gpu
    enter_scratch
}

check() {
    TRIAL_TARGET=$(gpu_target) PYTHONPATH=$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/precision/$1.py" "${@:2}"
}

@test "FP16 and BF16 plans keep extreme weights and NMS's boxes right" {
    check half weights boxes
}

@test "shifts before padded convolutions are right" {
    check products padded_shifts
}

@test "deformable, transposed and level convolutions, and products inside If, are right in INT8" {
    check products convolutions branches
}

@test "an 8-bit sum that could pass 32 bits is right" {
    check products long_sums
}
