# The shared folder's cases and trained models, through the provider for ONNX Runtime.
load ../helpers
load ../integrations/provider

@test "through the provider, every case and model matches plain ONNX Runtime" {
    need_shared
    conformance samples "$SHARED" cases
    provider cases "$SHARED"/cases/* cases/*
}
