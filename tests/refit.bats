# plan-build --refit: new weights and scales in the code of an earlier plan.
load helpers
load cuda/stub

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    for name in maps tokens; do
        model $name 1 && model $name 2
        onnx-qdq $name-1.onnx --data $name.npy --device cpu --int8 --max-error inf --unchecked -o $name-1.q.onnx
        onnx-qdq $name-2.onnx --data $name.npy --device cpu --recipe $name-1.q.recipe.json --unchecked -o $name-2.q.onnx
    done
}
setup() { enter_scratch && cp "$BATS_FILE_TMPDIR"/*.{onnx,npy} . && use_stub; }

model() { "$PYTHON" "$ROOT/tests/refit/models.py" "$@"; }
refit() { QUENCH_NVRTC=$PWD/none plan-build "$1" --refit old.plan -o new.plan "${@:2}"; }

# as_fresh OLD NEW OPTION..: a refit, given no option and no NVRTC, makes the very plan that a build does.
as_fresh() {
    plan-build "$1" "${@:3}" -o old.plan
    plan-build "$2" "${@:3}" -o fresh.plan
    refit "$2"
    cmp new.plan fresh.plan
}

@test "new weights and scales give the plan of a fresh build, for every target, with no NVRTC" {
    as_fresh maps-{1,2}.q.onnx --target "$EVERY_TARGET,cpu" --opt-shapes x:8x3x16x16 --max-shapes x:64x3x16x16
    as_fresh tokens-{1,2}.q.onnx --target "$EVERY_TARGET,cpu"
}

@test "a recipe settles which inputs are smoothed, so that new weights get the old form" {
    for smoothed in true false; do
        jq "(.layers[].smoothed // empty)[] = $smoothed" "$BATS_FILE_TMPDIR/maps-1.q.recipe.json" >old.json
        onnx-qdq maps-2.onnx --data maps.npy --device cpu --recipe old.json --unchecked -o new.onnx
        holds ".layers.inner.smoothed == [$smoothed]" new.recipe.json
    done
}

@test "a plan remembers its precision, formats and shapes" {
    as_fresh maps-{1,2}.onnx --target sm_90,cpu --fp16 --input-formats uint8:hwc --image imagenet --shapes x:2x3x16x16
    as_fresh tokens-{1,2}.onnx --target sm_80 --bf16 --max-shapes x:4x64x64
}

@test "a refit keeps the kernels that were chosen, which the cost model would not choose" {
    QUENCH_CANDIDATE=2 plan-build maps-1.q.onnx --target sm_90 -o old.plan
    plan-build maps-2.q.onnx --target sm_90 -o fresh.plan
    refit maps-2.q.onnx
    kernels() { tar -xOf "$1" program.json | jq '.programs[0] | [.kernels[].gpu.variants[]?.name, .gpu.modules[].key]'; }
    [[ $(kernels new.plan) == "$(kernels old.plan)" && $(kernels new.plan) != "$(kernels fresh.plan)" ]]
}

@test "another structure or precision is refused with the first difference, and nothing is lost" {
    model maps 3 "[last] t = Relu" "[last] t = Tanh"
    model maps 4 "[n, 3, 16, 16]" "[n, 3, 24, 24]"
    for target in sm_90 cpu; do
        plan-build maps-1.onnx --target $target --shapes x:4x3x16x16 -o old.plan
        cp old.plan new.plan
        run -1 refit maps-3.onnx
        contains "$output" 'node "inner"' "without --refit"
        run -1 refit maps-2.q.onnx
        contains "$output" "differs from the plan" float32 int8
        run -1 refit maps-2.onnx --target sm_80
        contains "$output" "nothing for sm_80"
        cmp old.plan new.plan
    done
    plan-build maps-1.onnx --target cpu -o old.plan
    run -1 refit maps-4.onnx
    contains "$output" 'the input "x"' "3, 16, 16" "3, 24, 24"
    run -1 plan-build maps-2.onnx --refit old.plan -o old.plan
    contains "$output" "would overwrite the input"
}

@test "a plan that does not say how it was built is refused, and trtexec's bare --refit is needless" {
    plan-build --onnx=maps-1.onnx --refit --target cpu --saveEngine=built.plan
    edit_plan built.plan 'del(.programs[].settings)' old.plan
    run -1 refit maps-2.onnx
    contains "$output" "build once without --refit"
}
