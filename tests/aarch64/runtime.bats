#!/usr/bin/env bats
# The cross-compiled runtime, under qemu-user.
load ../helpers

@test "a CPU plan that was built here gives the same output on aarch64" {
    local built=${QUENCH_BUILD:-$ROOT/build}/aarch64
    write_example_run
    aarch64-linux-gnu-gcc --sysroot="$built/sysroot" -I"$ROOT/lib/runtime" "$ROOT/examples/run.c" -L"$built" -lquench -o run
    qemu-aarch64 -L "$built/sysroot" -E LD_LIBRARY_PATH="$built" run example.plan input.raw output.raw
    [[ $(wc -c <output.raw) == 24 ]]
    paste <(od -An -v -f -w4 output.raw) <(od -An -v -f -w4 expected.raw) |
        awk '{ print; if (!(($1 - $2) ^ 2 <= 1e-6 * (1 + $2 ^ 2))) exit 1 }'
}
