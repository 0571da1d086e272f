#!/bin/bash
# run.sh BUILD SECONDS TARGET..: fuzzes each target in turn. Its corpus, log and findings stay in BUILD/work/TARGET.
set -euo pipefail
here=$(dirname "$0") build=$1 seconds=$2
shift 2

[[ -d $build/seeds ]] || PATH=$QUENCH_BIN:$PATH "$PYTHON" "$here/seeds.py" "$build/seeds"
# A model may ask for any amount of memory as it runs. That is an error for it to report, and no finding.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=4200 UBSAN_OPTIONS=print_stacktrace=1
status=0
for target; do
    work=$build/work/$target
    mkdir -p "$work/corpus" "$work/tmp"
    if OMP_NUM_THREADS=1 TMPDIR=$work/tmp "$build/tests/fuzz/fuzz-$target" \
        -max_total_time="$seconds" -timeout=60 -rss_limit_mb=16384 -malloc_limit_mb=2147483647 -max_len=65536 -artifact_prefix="$work/" \
        "$work/corpus" "$build/seeds/$target" 2>"$work/log"; then
        echo "ok fuzz: $target: $(tail -n 1 "$work/log")"
    else
        echo "not ok fuzz: $target: $(grep -m 1 SUMMARY "$work/log"); see $work/log"
        status=1
    fi
done
exit $status
