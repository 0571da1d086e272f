# Plans with a state on this machine's GPU.
load ../helpers
load ../state/checks

setup_file() { ! has_gpu || write_forms; }
setup() { need_gpu && enter_scratch; }

@test "each form of cache gives what ONNX Runtime does, with rows that start again" {
    stepped 1e-2 "${ALL_CHECKS[@]}" long:{past,merged,grouped} -- --target "$(gpu_target)" --fp16 --no-tune
}

@test "steps are right when each gives its inputs in new tensors on the GPU" {
    "$PYTHON" -c "import importlib.util; assert importlib.util.find_spec('torch')" || skip "no torch"
    stepped 1e-2 new_tensors:{past,tabled,merged,grouped,static} -- --target "$(gpu_target)" --fp16 --no-tune
}

@test "a full cache is an error, after which the state is whole" {
    stepped 1e-2 full:past -- --target "$(gpu_target)" --max-state 8
}
