# Plans for other cards: their limits, the choice of compiler, code that does not compile, and weights that are stored once.
load helpers
load cuda/stub

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/runtime/models.py"
    "$PYTHON" "$ROOT/tests/cuda/models.py"
    "$PYTHON" "$ROOT/tests/cuda/networks.py" four-bits
    "$PYTHON" "$ROOT/tests/cuda/networks.py" odd-widths
}
setup() { enter_scratch && cp "$BATS_FILE_TMPDIR"/*.{onnx,npz} . && use_stub; }

# Leaves only the libraries that a test writes to be found. An empty file hides one on the loader's path.
hide_toolkits() {
    unset QUENCH_NVRTC VIRTUAL_ENV CONDA_PREFIX
    export CUDA_HOME=$PWD/toolkit LD_LIBRARY_PATH=$PWD/hidden HOME=$PWD
    mkdir hidden && touch hidden/libnvrtc.so.{12,13}
    PATH=$(dirname "$(command -v plan-build)"):/usr/bin:/bin
}

# builds_with DRIVER TARGET OPTION..
builds_with() {
    plan-build mixer.onnx --target "$2" "${@:3}" -o built.plan
    contains "$(plan-info built.plan)" "at least CUDA $1"
}

@test "the check of limits finds a launch that only a later card of the generation cannot take" {
    plan-build mixer.onnx --target sm_80 -o built.plan
    "$UNITS/launches" built.plan
    edit_plan built.plan '.programs[0].kernels[0].gpu.variants[0].launches[0].shared_bytes = 150000' large.plan
    run -1 "$UNITS/launches" large.plan
    contains "$output" "limit of sm_86 on shared memory"
}

@test "NVRTC is found where pip puts it, the user chooses, and Orin prefers 12" {
    hide_toolkits
    write_stub toolkit/lib64 13 1
    run -0 builds_with 13.0 sm_87
    contains "$output" "JetPack 6 cannot load" nvidia-cuda-nvrtc-cu12
    run -1 plan-build mixer.onnx --target sm_87 --nvrtc 12
    contains "$output" "no libnvrtc.so.12" "pip install nvidia-cuda-nvrtc-cu12"
    write_stub 'my [env]/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib' 12 6
    mkdir 'my [env]/bin'
    VIRTUAL_ENV="$PWD/my [env]" builds_with 12.0 sm_87
    PATH="$PWD/my [env]/bin:$PATH"
    builds_with 12.0 sm_87
    builds_with 13.0 sm_87 --nvrtc 13
    builds_with 13.1 sm_120
    builds_with 12.6 sm_120 --nvrtc 12
    QUENCH_NVRTC=12 builds_with 12.0 sm_90
    run -2 plan-build mixer.onnx --target sm_90 --nvrtc 11
}

@test "a card whose driver is for CUDA 12 gets NVRTC 12 by default" {
    make -C "$ROOT" --silent emulator BUILD="${QUENCH_BUILD:-build}"
    hide_toolkits
    write_stub toolkit/lib64 13 0
    write_stub .local/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib 12 8
    ln -s "${QUENCH_BUILD:-$ROOT/build}/emulator/libcuda.so.1" hidden
    QUENCH_EMULATED_DRIVER=12080 builds_with 12.0 sm_90 --no-tune
    builds_with 13.0 sm_90 --no-tune
}

@test "FP8 on mma.sync passes over an NVRTC before 12.4, or is refused with the way out" {
    onnx-qdq odd-widths.onnx --random 1 --shapes x:4x1024 --device cpu --fp8 --max-error inf --unchecked -o fp8.onnx
    hide_toolkits
    write_stub toolkit/lib64 12 2
    run -1 plan-build fp8.onnx --target sm_120
    contains "$output" "needs NVRTC 12.4" "is 12.2" "pip install"
    write_stub .local/lib/python3.11/site-packages/nvidia/cu13/lib 13 0
    plan-build fp8.onnx --target sm_120 -o built.plan
    contains "$(plan-info built.plan)" "at least CUDA 13.0"
}

@test "a candidate that does not compile gives way to the next, and says so; under QUENCH_STRICT it fails the build" {
    export STUB_REFUSES='"wgmma_product.cu"'
    build=(plan-build normed.onnx --fp16 --target sm_90 --shapes x:8x128x64 -o built.plan)
    run -1 "${build[@]}"
    contains "$output" "cannot compile the wgmma_product kernel" "the stub refuses it"
    QUENCH_STRICT='' run -0 "${build[@]}"
    contains "$output" 'does not compile, so it gave way'
    [[ $(tar -xOf built.plan program.json) != *'"entry":"wgmma_product"'* ]]
}

@test "so does a loop as one launch, and when nothing compiles the compiler's words are given" {
    export QUENCH_STRICT=''
    STUB_REFUSES='"bundle.cu"' plan-build recurrent.onnx --target sm_90 -o built.plan
    [[ $(tar -xOf built.plan program.json) != *'"entry":"bundle"'* ]]
    STUB_REFUSES=common.cuh run -1 plan-build mixer.onnx --target sm_90
    contains "$output" "the stub refuses it"
}

# weights_within BYTES ARGUMENT..: on the device, for each target, of a plan with no bounds on its sizes.
weights_within() {
    plan-build --target "$EVERY_TARGET" "${@:2}" -o built.plan
    run -0 --separate-stderr plan-info --json built.plan
    holds "[.. | objects | select(has(\"target\") and .target != \"sm_75\").memory.weights] | length == 6 and max < $1"
}

@test "a plan with free sizes holds each weight once" {
    weights_within $((2 * 1000 * 1024 * 4 * 105 / 100)) odd-widths.onnx
    weights_within $((2 * 1000 * 1024 * 2 * 105 / 100)) odd-widths.onnx --fp16
    weights_within $((1024 * 1024 * 6 / 10)) four-bits.onnx
}
