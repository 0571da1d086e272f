# The shared fault cases on 16-bit floats, loadable files and products with constant weights.
load ../helpers

setup() {
    need_shared
    enter_scratch
}

faults() { PYTHONPATH=$ROOT/tests/conformance "$PYTHON" "$ROOT/tests/precision/faults.py" "$SHARED/faults" "$@"; }

@test "plan-build --fp16 and --bf16 keep rotary angles and extreme weights right" {
    faults narrow
}

@test "onnx-qdq keeps NMS's boxes, and runs a Llama's attention and a 16-bit source's products in 16 bits" {
    faults half
}

@test "ONNX Runtime loads the files of a three-axis MLP, an old Resize and pruned weights, and they are right" {
    faults loadable
}

@test "products inside If, after sequences, in Einsum and DeformConv, and beside quantized ones all run in INT8" {
    faults products
}
