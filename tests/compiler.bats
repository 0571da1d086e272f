# The compiler's own checks, which need no model.
load helpers

@test "simplified index expressions keep their values" {
    "$UNITS/dims"
}

@test "common layers fuse into the fewest kernels, and store only 8-bit activations" {
    "$UNITS/fusion"
}
