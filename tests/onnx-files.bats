#!/usr/bin/env bats
# Reading ONNX files: damaged ones, and where weights may lie.
load helpers

setup_file() { "$PYTHON" "$ROOT/tests/split/fixtures.py" bad "$BATS_FILE_TMPDIR"; }
setup() { cd "$BATS_FILE_TMPDIR" || return; }

# refused MODEL WORDS..: under caps on time and memory, with an error record and no file.
refused() {
    run -1 --separate-stderr capped 10 500 onnx-split "$1" --out-dir out
    contains "$stderr" "$@"
    holds '.error.tool == "onnx-split"'
    [[ ! -e out ]]
}

@test "a broken graph is refused with the tensor at fault" {
    refused cycle.onnx cycle
    refused undefined.onnx 'nothing computes its input "ghost"'
    refused twice.onnx '"y" is defined twice'
    refused no_output.onnx 'nothing computes the output "y"'
    refused recursive.onnx '"f0" calls itself'
    refused negative.onnx "negative size -4"
    refused few_values.onnx "call for 16 bytes and it holds 8"
}

@test "a name that is not UTF-8 is refused, and a control character never reaches the terminal" {
    LC_ALL=C sed 's/ghost/gh\xc2\x9b\x1b/' undefined.onnx >control.onnx
    refused control.onnx 'its input "gh???"'
    LC_ALL=C sed 's/wide0/w\xe9de0/g' hub/model.onnx >hub/latin.onnx
    refused hub/latin.onnx "is not UTF-8"
}

@test "nodes out of order are sorted" {
    onnx-split unsorted.onnx -o "$BATS_TEST_TMPDIR/sorted.onnx"
    "$PYTHON" "$ROOT/tests/split/oracle.py" same unsorted.onnx "$BATS_TEST_TMPDIR/sorted.onnx"
}

@test "what is not a model is named for what it is" {
    : >empty.onnx
    head -c 40 unsorted.onnx >truncated.onnx
    gzip <unsorted.onnx >zipped.onnx
    echo '<!DOCTYPE html>' >page.onnx
    refused empty.onnx "is empty"
    refused truncated.onnx truncated
    refused zipped.onnx gzip
    refused page.onnx "a web page"
    refused pointer.onnx "Git LFS pointer"
}

@test "weights outside the model's folder are never read" {
    refused inner/parent.onnx "outside the model's folder"
    refused inner/absolute.onnx "outside the model's folder"
    refused inner/link.onnx "outside the model's folder"
}

@test "a missing, short or unfetched weight file is named" {
    refused inner/missing.onnx "missing.bin is missing"
    refused inner/short.onnx "short.bin is short"
    refused inner/far.onnx "short.bin is short"
    refused inner/pointer.onnx pointer.bin "Git LFS pointer"
    refused inner/pipe.onnx pipe.bin "not a file"
}

@test "a model in the Hugging Face cache's layout is read through its links" {
    enter_scratch
    mkdir -p blobs snapshots/main/onnx
    cp "$BATS_FILE_TMPDIR/hub/model.onnx" blobs/aa
    cp "$BATS_FILE_TMPDIR/hub/model.onnx_data" blobs/bb
    ln -s ../../../blobs/aa snapshots/main/onnx/model.onnx
    ln -s ../../../blobs/bb snapshots/main/onnx/model.onnx_data
    onnx-split snapshots/main/onnx/model.onnx -o copy/model.onnx
    "$PYTHON" "$ROOT/tests/split/oracle.py" same "$BATS_FILE_TMPDIR/hub/model.onnx" copy/model.onnx
}

@test "no output replaces a model's weight file" {
    run -1 --separate-stderr onnx-split hub/model.onnx -o hub/model.onnx_data
    contains "$stderr" "would overwrite the input"
}
