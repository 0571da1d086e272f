# What every suite loads: the tools on PATH, the project's folders, and a scratch folder to work in.
# shellcheck disable=SC2034
bats_require_minimum_version 1.5.0

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SHARED=${SHARED:-$ROOT/../shared}
TESTDATA=$ROOT/testdata
UNITS=${QUENCH_BUILD:-$ROOT/build}/tests/unit
PYTHON=${PYTHON:-$ROOT/build/venv/bin/python}

export PATH=${QUENCH_BIN:-$ROOT/bin}:$PATH
export PYTHONPATH=$ROOT/tests:$ROOT/python PYTHONDONTWRITEBYTECODE=1
export XDG_CACHE_HOME=$BATS_RUN_TMPDIR/cache
export QUENCH_STRICT=1         # a candidate that does not compile fails the test, and does not give way
export OMP_WAIT_POLICY=passive # spinning threads would starve the other tools of a pipeline

# A suite with a setup of its own calls this from it.
enter_scratch() { cd "$BATS_TEST_TMPDIR" || return; }
setup() { enter_scratch; }

has_gpu() { nvidia-smi --list-gpus 2>/dev/null | grep -q GPU; }
need_gpu() {
    has_gpu || skip "no GPU"
    need_nvrtc
}
gpu_target() { echo "sm_$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader | tr -d .)"; }
need_shared() { [[ -d $SHARED/cases ]] || skip "no ../shared"; }
need_nvrtc() {
    compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so*" >/dev/null ||
        [[ $(/sbin/ldconfig -p) == *libnvrtc.so.1[23]* ]] || skip "no CUDA Toolkit"
}

# From here on, GPU plans run on the emulator.
emulate() {
    make -C "$ROOT" --silent emulator BUILD="${QUENCH_BUILD:-build}"
    export LD_LIBRARY_PATH=${QUENCH_BUILD:-$ROOT/build}/emulator
}

emulated_harness() { emulate && "$UNITS/harness" --device cuda --candidates 1 "$@"; }

# contains TEXT PART..: fails, showing the text, unless it holds every part.
contains() {
    local part
    for part in "${@:2}"; do
        [[ $1 == *"$part"* ]] || { printf 'expected: %s\nin: %s\n' "$part" "$1" >&2 && return 1; }
    done
}

# holds FILTER [FILE]: fails, showing the records, unless the jq filter is true of each. Without a file, reads $output.
holds() {
    local records=${output-}
    (($# < 2)) || records=$(<"$2")
    jq --exit-status --slurp "length > 0 and all(.[]; $1)" <<<"$records" >/dev/null ||
        { printf 'expected: %s\nof: %s\n' "$1" "$records" >&2 && return 1; }
}

# capped SECONDS MEGABYTES COMMAND..: limits the time and the anonymous memory. The address sanitizer needs more.
capped() (
    ldd "$(command -v "$3")" | grep -q libasan || ulimit -d $(($2 * 1024))
    OMP_NUM_THREADS=2 timeout "$1" "${@:3}"
)

# edit_plan PLAN FILTER EDITED: applies a jq filter to a plan's program, and keeps its checksums right.
edit_plan() {
    local unpacked=$BATS_TEST_TMPDIR/unpacked
    mkdir -p "$unpacked" && tar -xf "$1" -C "$unpacked"
    tar -xOf "$1" program.json | jq --compact-output "$2" |
        sed 's/9223372036854776000/9223372036854775807/g' >"$unpacked/program.json"
    tar -tf "$1" | "$PYTHON" "$ROOT/tests/runtime/checksums.py" "$unpacked"
    tar -tf "$1" | tar -cf "$3" -C "$unpacked" --files-from -
}

# conformance SCRIPT ARGUMENT..: runs one of the scripts that write and check folders of cases.
conformance() { "$PYTHON" "$ROOT/tests/conformance/$1.py" "${@:2}"; }

# For programs such as examples/run.c: writes example.plan, input.raw, and plan-run's output for it as expected.raw.
write_example_run() {
    onnx-qdq "$TESTDATA/shapes/model.onnx" --data "$TESTDATA/shapes/calibration.zip" --image plain |
        plan-build --target cpu -o example.plan
    perl -e 'print pack "f*", map { $_ % 251 / 251 } 1 .. 3 * 32 * 32' >input.raw
    plan-run example.plan --raw-inputs image:input.raw -o expected.npz
    unzip -p expected.npz logits.npy | tail -c 24 >expected.raw
}
