# The shared faults in which an operator was refused, and the shared models that stream.
load ../helpers

setup_file() { need_shared; }

@test "decoders' operators, plugin nodes and the other forms that ONNX Runtime runs all match" {
    conformance harness "$SHARED"/faults/{group_query_*,gather_block_quantized,*_nms_plugin,mmdeploy_deform_conv} \
        "$SHARED"/faults/{trt_fp8_pairs,packed_attention,convtranspose_scales_on_inputs,image_scaler}
}

@test "silero-vad and gtcrn stream through --state as they do when fed by hand" {
    streams() {
        plan-build "$SHARED/models/$1.onnx" --target cpu --state auto -o state.plan
        plan-build "$SHARED/models/$1.onnx" --target cpu -o plain.plan
        "$PYTHON" "$ROOT/tests/state/streams.py" state.plan plain.plan "${@:2}"
    }
    streams silero-vad state=stateN
    streams gtcrn conv_cache=conv_cache_out tra_cache=tra_cache_out inter_cache=inter_cache_out
}
