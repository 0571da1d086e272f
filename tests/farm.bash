# What the suites on farms share.

# write_farm LINE..: a user's Makefile.
write_farm() { printf '%s\n' "$@" "include $ROOT/pipelines/farm.mk" >Makefile; }

# A make of its own, whatever make runs the tests.
farm() { env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS make "$@"; }

# The steps that a run printed, sorted, on one line.
steps_run() { grep -E '^[A-Z]+ +farm/' <<<"$output" | sed 's| *farm/|:|' | LC_ALL=C sort | xargs; }

# Timings that take no time.
# shellcheck disable=SC2034
QUICK="BENCH_FLAGS = --warmUp 0 --duration 0 --iterations 2"
