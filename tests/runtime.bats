# Plans as files, and the runtime that loads them, on the CPU.
load helpers
load runtime/checks

setup_file() { build_plans cpu; }
setup() { enter_scratch && cp "$BATS_FILE_TMPDIR"/*.{onnx,plan} .; }

# An element with no bound cannot fail, so a harness that had many would prove little.
nearly_all_bounded() {
    [[ $output =~ ([0-9]+)\ of\ ([0-9]+)\ elements\ had\ no\ bound ]]
    ((BASH_REMATCH[1] * 200 < BASH_REMATCH[2]))
}

@test "every primitive and kernel agrees with the reference, on each instruction set" {
    run -0 "$UNITS/harness" --unfused
    nearly_all_bounded
}

@test "random graphs agree with the reference, fused and unfused" {
    run -0 "$UNITS/harness" --random 500 --candidates 1
    nearly_all_bounded
}

@test "a plan is a tar archive, and the same model gives the same bytes on any number of threads" {
    run -0 tar -tf mixer.plan
    contains "$output" format weights/0 program.json checksums
    OMP_NUM_THREADS=3 plan-build mixer.onnx --target cpu -o again.plan
    cmp mixer.plan again.plan
}

@test "targets share the weights that they lay out alike" {
    need_nvrtc
    plan-build lookup.onnx --target cpu,sm_80,sm_90 -o all.plan
    [[ $(tar -tf all.plan | grep -c ^weights/) == $(tar -tf lookup.plan | grep -c ^weights/) ]]
    run -0 plan-bench all.plan --device cpu --shapes ids:3 --duration 0.01
}

@test "a plan for a GPU is refused on the CPU, with the way out" {
    need_nvrtc
    plan-build lookup.onnx --target sm_87 -o orin.plan
    run -1 plan-bench orin.plan --device cpu
    contains "$output" "is for sm_87" "plan-build --target cpu"
}

@test "an unknown target is wrong usage" {
    run -2 plan-build mixer.onnx --target sm_61
    contains "$output" '"sm_61" is no target' sm_75
}

@test "--int8 on a float model shows the pipeline to run" {
    run -1 plan-build mixer.onnx --int8
    contains "$output" "no Q/DQ" "| onnx-qdq --int8 | plan-build"
}

@test "a changed byte is refused by its checksum" {
    printf X | dd of=mixer.plan bs=1 seek=1600 conv=notrunc status=none
    run -1 plan-info mixer.plan
    contains "$output" damaged 'checksum of "weights/0"'
}

@test "a plan cut short anywhere is refused" {
    for size in 1024 1600 3000 $(($(stat -c %s mixer.plan) - 1500)); do
        head -c "$size" mixer.plan >short.plan
        run -1 plan-info short.plan
        contains "$output" damaged "cut short"
    done
}

@test "another format version, and a file that is no plan, are named as such" {
    printf 3 | dd of=mixer.plan bs=1 seek=524 conv=notrunc status=none
    run -1 plan-info mixer.plan
    contains "$output" "version 3" "versions 1 to 2"
    run -1 plan-info mixer.onnx
    contains "$output" "not a Quench plan"
}

@test "a malformed program is refused though its checksums are right" {
    edit_plan mixer.plan . edited.plan
    run -0 plan-info edited.plan
    for filter in '.kernels[0].operands[0].buffer = 99' '.kernels[0].body[-1].of = [50]' '.steps[0].count = 99' \
        '.expressions[0][2] = [999]' '.kernels[0].space = []' '.outputs[0].buffer = 0' 'del(.buffers[].data)'; do
        edit_plan mixer.plan ".programs[0] |= ($filter)" edited.plan
        run -1 plan-info edited.plan
        contains "$output" "damaged: program.json"
    done
}

@test "a plan that requires a feature which the reader lacks is refused by that feature's name" {
    edit_plan mixer.plan '.programs[0] |= (.requires += ["teleporting"] | .kernels[0].op = "teleport")' edited.plan
    run -1 plan-info edited.plan
    contains "$output" 'requires the feature "teleporting"' "update Quench"
    [[ $output != *damaged* ]]
}

@test "an unknown key or name is refused, at any depth" {
    for filter in '.novel = 1' '.kernels[0].novel = 1' '.kernels[0].operands[0].novel = 1' '.buffers[0].kind = "novel"'; do
        edit_plan mixer.plan ".programs[0] |= ($filter)" edited.plan
        run -1 plan-info edited.plan
        contains "$output" '"novel"' known
    done
}

@test "a GPU's program names its enums, and has no compiler bodies" {
    need_nvrtc
    plan-build lookup.onnx --target cpu,sm_80 -o both.plan
    run -0 tar -xOf both.plan program.json
    holds '.programs[1].kernels | all(has("body") | not) and any(.[].traffic[]?.do; . == "gather")'
    holds '[.programs[1].kernels[].gpu.variants[]?.launches[].arguments[]] | all(.kind | type == "string") and any(.memory == "fault")'
    holds '.programs[1].inputs[0].index_limit > 0'
}

@test "eight threads on one plan give the outputs of one" {
    "$UNITS/runtime" threads mixer.plan
}

@test "threads are limited by the least CPU quota of the process's control groups" {
    mkdir -p proc/self sys/fs/cgroup/{pod/job,cpu}
    printf '%s\n' 3:cpuset:/ 2:cpu,cpuacct:/unmounted 0::/pod/job >proc/self/cgroup
    echo "max 100000" >sys/fs/cgroup/pod/job/cpu.max
    echo -1 >sys/fs/cgroup/cpu/cpu.cfs_quota_us
    echo 50000 >sys/fs/cgroup/cpu/cpu.cfs_period_us
    [[ $("$UNITS/quota" .) == 2147483647 ]]
    echo "450000 100000" >sys/fs/cgroup/pod/cpu.max
    [[ $("$UNITS/quota" .) == 5 ]]
    echo 150000 >sys/fs/cgroup/cpu/cpu.cfs_quota_us
    [[ $("$UNITS/quota" .) == 3 ]]
}

@test "a repeated shape allocates nothing, even in a loop of more passes than a context has bindings" {
    "$UNITS/runtime" repeats mixer.plan
    plan-build long.onnx --target cpu -o long.plan
    "$UNITS/runtime" repeats long.plan
}

@test "an output may be the next run's input" {
    "$UNITS/runtime" feedback flip.plan
}

@test "changing shapes make no memory grow, and the same input gives the same bits" {
    "$UNITS/runtime" soak mixer.plan 12000
}

@test "wrong calls give errors that name the cause, and leave the context usable" {
    run -0 "$UNITS/runtime" misuse mixer.plan
    contains "$output" 'input "x" has not been set' "no run has succeeded" "no input number 99" "given no data" \
        "is float32 -1x1x8" 'output "y" takes 64 bytes, and its memory has 4'
}

@test "the Python module gives plan-run's outputs, and clear errors" {
    OMP_NUM_THREADS=3 QUENCH_LIBRARY=$UNITS/../../libquench.so "$PYTHON" "$ROOT/tests/runtime/module.py" "$BATS_FILE_TMPDIR"
}

@test "the manual's Python example runs" {
    plan-build "$TESTDATA/shapes/model.onnx" --target cpu -o model.plan
    awk '/^```/ { if (inside) exit; inside = $0 == "```python"; next } inside' "$ROOT/docs/guide/runtime.md" >example.py
    run -0 "$PYTHON" example.py
    contains "$output" "cpu (Port(name='image'"
}
