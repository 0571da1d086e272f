# Runs the shell examples of a manual, today's or a released one's.

write_samples() {
    cd "$BATS_FILE_TMPDIR" || return
    mkdir samples
    "$PYTHON" - "$TESTDATA/shapes/calibration.zip" <<'END'
import sys, zipfile, numpy, PIL.Image
archive = zipfile.ZipFile(sys.argv[1])
pictures = numpy.stack([numpy.asarray(PIL.Image.open(archive.open(name))) for name in archive.namelist()[:32]])
for number, batch in enumerate(numpy.split(pictures.transpose(0, 3, 1, 2) / numpy.float32(255), 8)):
    numpy.savez(f"samples/{number}.npz", image=batch)
END
}

# Runs the commands on standard input in a folder of their own.
run_examples() {
    cd "$(mktemp -d -p .)" || return
    cp -r "$TESTDATA/shapes/model.onnx" "$BATS_FILE_TMPDIR/samples" .
    ln -s "$ROOT"/{bin,pipelines,testdata} .
    {
        # shellcheck disable=SC2016
        echo 'plan-bench() { command plan-bench "$@" --duration 0 --warm-up 0; }'
        cat
    } >examples.sh
    bash -euxo pipefail examples.sh </dev/null
}
