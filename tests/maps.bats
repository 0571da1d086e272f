# The rewrites of feature maps that only GPUs get, on the emulator.
load helpers

# bats test_tags=unsanitized
@test "space-to-depth, dual paths, spaced slices, token mixing and depthwise borders give the reference's results" {
    run -0 emulated_harness --typical \
        '^map-(blocks|dual-paths|odd-slices-f16|tokens|borders|borders-large)$'
    contains "$output" "6 of 6 passed"
}

# bats test_tags=unsanitized
@test "thin convolutions get wider pixels, and a product makes its own input, with the reference's results" {
    run -0 emulated_harness --typical --verbose \
        '^map-(thin-clip|joined-few-outputs|fed-gate|ghosts)$'
    contains "$output" "4 of 4 passed" "x2048x12"
}
