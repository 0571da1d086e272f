#!/usr/bin/env bats
# Runs the examples in the README and the manual: each page's `sh` blocks in order, in a folder of its own.
# Blocks that need a GPU, a large model or this very test run are marked `shell`.
load helpers

setup_file() {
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

examples_of() { awk '/^```/ { inside = $0 == "```sh"; next } inside' "$1"; }

run_examples() {
    cd "$(mktemp -d -p .)" || return
    cp -r "$TESTDATA/shapes/model.onnx" "$BATS_FILE_TMPDIR/samples" .
    ln -s "$ROOT"/{bin,pipelines,testdata} .
    {
        # shellcheck disable=SC2016
        echo 'plan-bench() { command plan-bench "$@" --duration 0 --warm-up 0; }'
        examples_of "$1"
    } >examples.sh
    bash -euxo pipefail examples.sh </dev/null
}

@test "the examples in the README and the manual run" {
    local failed=()
    for page in "$ROOT"/{README,docs/*}.md; do
        (run_examples "$page") >page.log 2>&1 || { failed+=("$page") && tail page.log; }
    done
    echo "failed: ${failed[*]}"
    ((${#failed[@]} == 0))
}

@test "links between pages lead somewhere" {
    for page in "$ROOT"/{README,docs/*}.md; do
        grep -oP '\]\(\K[^):#]+(?=[)#])' "$page" | (cd "$(dirname "$page")" && xargs -r ls -d)
    done
}

@test "each example in a tool's help uses options that the tools have" {
    for source in "$ROOT"/tools/*.c; do
        "$(basename "$source" .c)" --help | sed -n '/^Examples:/,/^$/p' | grep -v '^  #' | tr '|' '\n'
    done | grep -E '^ *(onnx|plan)-' >commands
    (($(wc -l <commands) > 20))
    while read -r tool words; do
        for option in $words; do
            [[ $option == --[a-z]* ]] || continue
            option=${option%%=*}
            "$tool" --help | grep -qE -- "$option\b" || { echo "$tool has no $option" && false; }
        done
    done <commands
}
