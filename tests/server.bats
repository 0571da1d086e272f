# The runtime inside a server's process, on the CPU and on the emulator.
load helpers
load runtime/checks

setup_file() { build_plans cpu; }
setup() { enter_scratch && cp "$BATS_FILE_TMPDIR"/*.{onnx,plan} .; }

neighbour() { QUENCH_LIBRARY=$UNITS/../../libquench.so "$PYTHON" "$ROOT/tests/runtime/neighbour.py" "$@"; }

# bats test_tags=unsanitized
@test "Python ends cleanly while daemon threads are in runs" {
    for _ in 1 2 3; do MALLOC_PERTURB_=85 neighbour daemons mixer.plan; done
}

# bats test_tags=unsanitized
@test "a Context that two threads use at once raises, and never gives wrong outputs" {
    neighbour shared_context mixer.plan
}
