# What the suites on the provider for ONNX Runtime share.

# provider CHECK ARGUMENT..: one of provider.py's checks, with a cache of the test's own.
provider() { QUENCH_CACHE=${PLAN_CACHE:-$BATS_TEST_TMPDIR/cache} "$PYTHON" "$ROOT/tests/integrations/provider.py" "$@"; }
