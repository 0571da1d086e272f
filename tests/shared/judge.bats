# The shared faults in which the reported error was not the true one.
# shellcheck disable=SC2154
load ../helpers
load ../judge/checks

@test "each fault is within the budget on fresh inputs, and its reported error is within a factor of two" {
    need_shared
    for name in pairs_in_batch time_first_positions frames_in_batch mask_true_at_padding masked_logits \
        infinite_mask_input resize_opset_10 sparse_weights three_axis_mlp; do
        judged "$SHARED/faults/$name" samples inputs.npz --int8
        is_honest
    done
}

@test "the statistics, kept samples and recipe of the first release still give a model within the budget" {
    need_shared
    old=$SHARED/released/1cfef04/convolutions
    onnx-qdq "$old/model.onnx" --calib "$old/model.calib" --recipe "$old/quantized.recipe.json" >q.json
    holds '.quant | .checked_samples > 0 and .error < 0.08 and .share.int8 > 0.5' q.json
}
