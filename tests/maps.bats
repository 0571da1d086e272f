# The rewrites of feature maps that only GPUs get, on the emulator.
load helpers

# bats test_tags=unsanitized
@test "space-to-depth, dual paths, spaced slices, token mixing and depthwise borders give the reference's results" {
    make -C "$ROOT" --silent emulator BUILD="${QUENCH_BUILD:-build}"
    LD_LIBRARY_PATH=${QUENCH_BUILD:-$ROOT/build}/emulator run -0 "$UNITS/harness" --device cuda --candidates 1 --typical \
        '^map-(blocks|dual-paths|odd-slices-f16|tokens|borders|borders-large)$'
    contains "$output" "6 of 6 passed"
}

# bats test_tags=unsanitized
@test "thin convolutions get wider pixels, and a product makes its own input, with the reference's results" {
    make -C "$ROOT" --silent emulator BUILD="${QUENCH_BUILD:-build}"
    LD_LIBRARY_PATH=${QUENCH_BUILD:-$ROOT/build}/emulator run -0 "$UNITS/harness" --device cuda --candidates 1 --typical --verbose \
        '^map-(thin-clip|joined-few-outputs|fed-gate|ghosts)$'
    contains "$output" "4 of 4 passed" "x2048x12"
}
