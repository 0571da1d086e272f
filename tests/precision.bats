#!/usr/bin/env bats
# Which precision each layer runs in: 16-bit floats, and the products that are quantized.
load helpers

# check FILE CHECK..
check() { PYTHONPATH=$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/precision/$1.py" "${@:2}"; }

@test "angles, boxes and what grows with an integer stay FP32, though calibration saw only small ones" {
    check half positions counts boxes
}

@test "weights and results beyond FP16's range stay FP32, and plan-build reads the manifest's statistics" {
    check half weights faint_channels statistics
}

@test "an empty cache, an operator that takes only FP32 and a 16-bit source all leave the products in 16 bits" {
    check half empty_cache operators narrow_sources
}

@test "a product with constant weights is quantized however it is spelt, and wherever its input comes from" {
    check products spellings after_other_types convolutions
}

@test "products inside If, Loop and Scan, and beside quantized ones, are quantized" {
    check products branches loops partly_quantized
}

@test "pruned weights stay zero, and INT4 blocks divide their axis" {
    check products pruned blocks
}

@test "an 8-bit sum that could pass 32 bits is right" {
    check products long_sums
}

@test "every opset upgrade agrees with ONNX Runtime, or is refused with the cause" {
    check loadable upgrades function_opsets refusals
}

# bats test_tags=unsanitized
@test "ONNX Runtime loads Q/DQ files under its default options, those of its own Attention too" {
    check loadable optimized fused_attention
}

@test "channels that always round one way leave no bias" {
    check products level_channels
}

@test "pictures keep their own range, however few of them reach its end" {
    check pictures ceilings
}

@test "a short row of weights gets the scale that rounds it best" {
    check pictures short_rows
}

@test "shifts before padded convolutions lower the error, and their Pads are folded" {
    check products padded_shifts
}

@test "a budget is met where the samples disagree on a part of an output" {
    check budgets sparse_part
}

@test "the cheapest layers are raised, within the costs that are left to try" {
    "$UNITS/climb"
}

@test "a layer that only long inputs upset is found in fewer runs than there are layers" {
    "$UNITS/bundles"
}

@test "four joined samples are checked however dear they are, unless the effort is quick" {
    check budgets write_dear_model
    "$UNITS/joined" dear.onnx
}
