# The wheel, the provider for ONNX Runtime, DLPack and the Triton backend, on a GPU.
load ../helpers
load ../integrations/manual
load ../integrations/provider
load ../integrations/triton
load ../integrations/wheel

setup() {
    need_gpu
    enter_scratch
    export DEVICE=cuda
}
teardown() { stop_triton; }

@test "the wheel installs with no network, and runs the pipeline for the CPU and the GPU" {
    local wheel target
    wheel=$(compgen -G "$UNITS/../../quench-*.whl") || skip "run make wheel first"
    target=$(gpu_target)
    example_files
    "$PYTHON" -m venv --without-pip environment
    PYTHONPATH='' "$PYTHON" -m pip --python environment/bin/python install --quiet --no-index --no-deps "$wheel"
    "$PYTHON" -c 'import numpy; print(numpy.__path__[0] + "/..")' >"$(echo environment/lib/*/site-packages)/numpy.pth"
    use_environment "$PWD/environment"
    for each in cpu "$target"; do
        build_for "$each"
        runs_on "$each"
    done
}

@test "through the provider, the shared models match plain ONNX Runtime on a GPU" {
    need_shared
    conformance samples "$SHARED" cases
    provider cases cases/*
    plan-info --json cache/plans/* >info.jsonl
    holds ".info.programs[0].target == \"$(gpu_target)\"" info.jsonl
}

@test "GPU plans run on both sides of a node that falls back, and from many threads" {
    provider fallback
    provider whole
}

check_dlpack() {
    "$PYTHON" -c "import importlib.util; assert importlib.util.find_spec('${1%.*}')" || skip "no ${1%.*}"
    "$PYTHON" "$ROOT/tests/runtime/models.py"
    plan-build lookup.onnx --no-tune -o lookup.plan
    "$PYTHON" "$ROOT/tests/integrations/dlpack.py" lookup.plan "$1"
}

@test "CuPy's arrays are read and written through DLPack, in the order of their streams" {
    check_dlpack cupy
    plan-build "$TESTDATA/shapes/model.onnx" --no-tune -o model.plan
    blocks runtime py | "$PYTHON" -
}

@test "JAX's arrays are read and written through DLPack" {
    JAX_ENABLE_X64=1 XLA_PYTHON_CLIENT_PREALLOCATE=false check_dlpack jax.numpy
}

@test "Triton joins requests on a GPU, and passes GPU buffers between plans" {
    [[ -x ${TRITON-} && -x ${TRITON_PYTHON-} ]] || skip "TRITON and TRITON_PYTHON name no server and no Python with its client"
    serve_models "$(gpu_target)" KIND_GPU
    for check in batching ensemble completion bad_requests; do clients $check; done
}
