# An NVRTC that compiles nothing, so that a test can build many GPU plans that it will not run.
# shellcheck disable=SC2034

EVERY_TARGET=sm_75,sm_80,sm_86,sm_87,sm_89,sm_90,sm_120

# write_stub FOLDER MAJOR MINOR
write_stub() {
    mkdir -p "$1"
    cc -shared -fPIC -DMAJOR="$2" -DMINOR="$3" "$ROOT/tests/cuda/stub_nvrtc.c" -o "$1/libnvrtc.so.$2"
}

use_stub() {
    write_stub "$BATS_TEST_TMPDIR/stub" 13 0
    export QUENCH_NVRTC=$BATS_TEST_TMPDIR/stub/libnvrtc.so.13 QUENCH_CACHE=/dev/null/none CUDA_VISIBLE_DEVICES=''
}
