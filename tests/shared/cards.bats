# The launches of the harness and of the shared models, for every target, against the limits of every card that would load them.
load ../helpers
load ../cuda/stub

setup() { enter_scratch && use_stub; }

@test "each launch of the harness, for every target, is within the limits of every card that would load it" {
    tr , '\n' <<<"${EVERY_TARGET//sm_/}" | OMP_NUM_THREADS=1 xargs --max-procs 2 -I SM "$UNITS/harness" --sm SM --candidates 3
}

@test "so is each of the shared models, as they are and in FP16" {
    need_shared
    for model in "$SHARED"/models/*.onnx "$SHARED"/cases/*/model.onnx; do
        for precision in '' --fp16; do
            plan-build "$model" $precision --target "$EVERY_TARGET" -o built.plan >/dev/null
            "$UNITS/launches" built.plan
        done
    done
}

@test "so is each of the image models in INT8" {
    need_shared
    for name in mnist ultraface-rfb-320 yolox-nano espcn-x3; do
        onnx-qdq "$SHARED/models/$name.onnx" --random 1 --device cpu --int8 --max-error inf --unchecked -o int8.onnx |
            plan-build --target "$EVERY_TARGET" -o built.plan >/dev/null
        "$UNITS/launches" built.plan
    done
}

@test "a decoder whose norms have no gain compiles for Hopper" {
    need_shared && need_nvrtc
    QUENCH_NVRTC='' plan-build "$SHARED/faults/tiny_llama/model.onnx" --fp16 --target sm_90
}
