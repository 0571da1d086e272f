#!/usr/bin/env bats
# Quench as it is installed: the tools from another folder, and the runtime from C and Python.
# bats file_tags=unsanitized
load helpers

setup_file() {
    export prefix=$BATS_FILE_TMPDIR/prefix
    make -s -C "$ROOT" install DESTDIR= PREFIX="$prefix" LIBDIR="$prefix/lib" PYTHON_DIR="$prefix/lib/python3/dist-packages"
    cd "$BATS_FILE_TMPDIR" || return
    write_example_run
}

setup() {
    enter_scratch
    PATH=$prefix/bin:/usr/bin:/bin
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    cp "$TESTDATA"/shapes/{model.onnx,calibration.zip} "$BATS_FILE_TMPDIR"/{example.plan,*.raw} .
}

quantize() { onnx-split model.onnx | onnx-calib --data calibration.zip --image plain | onnx-qdq --int8; }

@test "the installed tools run the pipeline from another folder" {
    [[ $(command -v plan-build) == "$prefix/bin/plan-build" ]]
    quantize | plan-build | plan-bench --duration 0 --warm-up 0 >result.jsonl
    holds '.bench.median_ms > 0' result.jsonl
    ls "$prefix"/share/{man/man1/plan-bench.1,bash-completion/completions/onnx-qdq,doc/quench/docs/reference/tools.md}
}

@test "the installed tools build for sm_90" {
    need_nvrtc
    quantize | plan-build --target sm_90 --no-tune | plan-info --json >result.jsonl
    holds '.info.programs[0] | .target == "sm_90" and .share.int8 > 0.9' result.jsonl
}

@test "a C program built with pkg-config gives plan-run's output, with the shared library or the static one" {
    # shellcheck disable=SC2046
    cc "$ROOT/examples/run.c" $(pkg-config --cflags --libs quench) -o shared
    # shellcheck disable=SC2046
    cc "$ROOT/examples/run.c" $(pkg-config --cflags --libs --static quench | sed 's/-lquench/-l:libquench.a/') -o static
    for program in shared static; do
        ./$program example.plan input.raw $program.raw
        cmp $program.raw expected.raw
    done
    run -0 ldd static
    [[ $output != *libquench* ]]
}

@test "the runtime shows only its own names, and needs neither protobuf nor NVRTC" {
    run -0 nm --dynamic --defined-only --just-symbols "$prefix/lib/libquench.so"
    contains "$output" quench_run
    run -1 grep -v '^quench_' <<<"$output"
    run -1 grep -iE 'protobuf|nvrtc' < <(ldd "$prefix/lib/libquench.so" && nm "$prefix/lib/libquench.a")
}

@test "the installed Python module finds the installed library" {
    PYTHONPATH=$prefix/lib/python3/dist-packages "$PYTHON" - <<'END'
import os, numpy, quench
outputs = quench.Plan("example.plan").run({"image": numpy.fromfile("input.raw", "f4").reshape(1, 3, 32, 32)})
assert outputs["logits"].tobytes() == open("expected.raw", "rb").read()
assert os.environ["prefix"] + "/lib/libquench.so" in open("/proc/self/maps").read()
END
}

@test "the installed module finds the installed provider, backend, farm and tools" {
    PYTHONPATH=$prefix/lib/python3/dist-packages "$PYTHON" - <<'END'
import os, numpy, quench
for path in (quench.paths.provider(), quench.paths.backends(), quench.paths.farm(), quench.paths.tool("plan-build")):
    assert path.is_relative_to(os.path.realpath(os.environ["prefix"])), path
assert quench.onnxruntime.session("model.onnx").run(None, {"image": numpy.ones((1, 3, 32, 32), "f4")})[0].shape == (1, 6)
END
}

@test "the Debian package holds the tools, and names what they need" {
    [[ -f /etc/debian_version ]] || skip "not Debian or Ubuntu"
    make -s -C "$ROOT" deb DEB_FOLDER="$PWD"
    run -0 dpkg-deb --field quench_*.deb Depends
    contains "$output" libarchive libjansson libprotobuf-c
    dpkg-deb --extract quench_*.deb root
    ls root/usr/{include/quench.h,lib/*/libquench.so.0,lib/*/pkgconfig/quench.pc,share/man/man1/onnx-split.1.gz}
    PATH=$PWD/root/usr/bin:/usr/bin:/bin
    quantize | plan-build >result.jsonl
    holds '.build.share.int8 > 0.9' result.jsonl
}
