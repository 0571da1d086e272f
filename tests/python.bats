# The Python module beyond the runtime: the pipeline, DLPack, and the manual's pages on them.
# bats file_tags=unsanitized
load helpers
load integrations/manual

@test "the pipeline's calls pass manifests on, and raise the tools' errors" {
    example_files
    "$PYTHON" "$ROOT/tests/integrations/calls.py"
}

@test "the manual's examples for Python and ONNX Runtime run" {
    example_files
    { blocks python python && blocks onnxruntime python; } >examples.py
    run -0 "$PYTHON" examples.py
    contains "$output" "{'int8': "
    [[ -s int8.onnx ]]
}

@test "a GPU plan reads and writes arrays through DLPack, on the emulator" {
    emulate
    "$PYTHON" "$ROOT/tests/runtime/models.py"
    plan-build lookup.onnx --no-tune -o lookup.plan
    "$PYTHON" "$ROOT/tests/integrations/dlpack.py" lookup.plan emulated
}
