#!/usr/bin/env bats
# Each limit of docs/reference/limits.md, tripped under a cap on time and memory.
load helpers

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/limits/fixtures.py"
    for model in rows picture long_name; do plan-build --target cpu $model.onnx -o $model.plan >/dev/null 2>&1; done
}

setup() { cd "$BATS_FILE_TMPDIR" || return; }

# refused WORDS COMMAND..: it fails with the words in its message and in an error record, and writes nothing.
refused() {
    run -"${code:-1}" --separate-stderr capped 20 300 "${@:2}" -o "$BATS_TEST_TMPDIR/result"
    contains "$stderr" "$1"
    holds ".error.tool == \"$2\""
    [[ ! -e $BATS_TEST_TMPDIR/result ]]
}

unread() { refused "$2" onnx-split "$1"; }
unbuilt() { refused "$2" plan-build "$1" --target cpu; }
unrun() { refused "$2" plan-run rows.plan --data "$1"; }
undecoded() { refused "$2" plan-run picture.plan --data "$1" --image "${3:-plain}"; }

@test "an ONNX file past a limit is refused as it is read" {
    unread deep.onnx "nest deeper than the limit of 32"
    unread deep_calls.onnx "nest deeper than the limit of 32"
    unread nodes.onnx "more nodes than the limit of 1000000"
    unread laughs.onnx "expand to more nodes than the limit of 1000000"
    unread wide_laughs.onnx "expand to more fields than the limit of 32000000"
    unread records.onnx "more records than the limit of 8000000"
    unread fields.onnx "more fields than the limit of 32000000"
    unread wordy.onnx "limit of 2 GB without its weights"
    unread attributes.onnx "more attributes or subgraphs than the limit of 1024"
    unread opsets.onnx "more opsets than the limit of 4096"
    unread rank.onnx 'tensor "w": its rank of 13 passes the limit of 12'
    unread huge.onnx "more elements than the limit of $((2 ** 40))"
}

@test "a graph past a limit is refused as it is built" {
    unbuilt axes.onnx "12 axes"
    unbuilt elements.onnx "limit of 2^48 elements"
    unbuilt spatial.onnx "1 to 4"
    unbuilt list.onnx "the limit is 65536"
    unbuilt sizes.onnx "at most 65536"
    unbuilt sparse.onnx "sparse tensor passes the limit of 1 GiB"
    unbuilt unrolled.onnx "unfold to more than 2000000 nodes"
    unbuilt nested_sizes.onnx "a size nests deeper than the limit of 2000"
}

@test "a plan whose sizes nest as deep as they may can be read" {
    plan-build deepest_sizes.onnx --target cpu | plan-run --shapes x:5 -o /dev/null
}

@test "a model is cut into no more parts than the limit" {
    refused "300 parts, and the limit is 256" onnx-split parts.onnx --max-bytes 12K
}

@test "a constant too large or too slow to fold is refused" {
    unbuilt fold_bytes.onnx "limit of 16 GiB on constant folding"
    unbuilt fold_sum.onnx "limit of 5e+10 on constant folding"
    unbuilt fold_product.onnx "limit of 5e+10 on constant folding"
}

@test "a plan past a limit is refused" {
    refused "program.json is past the limit of 1 GiB" plan-run program.plan --data x.npy
    edit_plan rows.plan '.programs |= [.[range(17) * 0]]' targets.plan
    refused "17 targets, and the limit is 1 to 16" plan-run targets.plan --data x.npy
}

@test "a manifest's line past the limit is refused, and the next is read" {
    run -1 --separate-stderr capped 20 300 onnx-split -o /dev/null < <(printf '%17000000s{}\n{"model": "rows.onnx"}\n' "")
    contains "$stderr" "line 1 is longer than the limit of 16 MiB"
    [[ $(jq 'has("error")' <<<"$output" | xargs) == "true false" ]]
}

@test "a stream that never ends, or never ends its line, is given up after five errors" {
    refused "limit of 16 MiB" plan-build </dev/zero
    ((${#lines[@]} == 5))
    refused "line 5, column" plan-build < <(yes)
    ((${#lines[@]} == 5))
}

@test "a shape or a calibration cache past a limit is refused" {
    code=2 refused "limit of 12" plan-run rows.plan --shapes x:1x1x1x1x1x1x1x1x1x1x1x1x1
    code=2 refused "limit of 2^40" plan-run rows.plan --shapes "x:$((2 ** 40 + 1))x2x3"
    refused "limit of 4 GiB" plan-run rows.plan --shapes "x:$((2 ** 28))x2x3"
    printf 'TRT-8601-EntropyCalibration2\n%70000s: 3c010a14\n' x >long.cache
    refused "limit of 64 KiB" onnx-qdq rows.onnx --int8 --calib long.cache
}

@test "an array past a limit is refused" {
    refused "limit of 65000 bytes" plan-run long_name.plan --data x.npy
    unrun vast.npy "limit of 2^48"
    unrun long.npy "limit of 4 GiB"
    unrun fortran.npy "limit of 4 GiB"
    unrun header.npy "limit of 65536 bytes"
    unrun axes.npy "limit of 12"
    unrun axes.jsonl "limit of 12"
    unrun <(printf '{' && cat /dev/zero) "limit of 64 MiB"
}

@test "an archive or a folder past a limit is refused" {
    unrun npz.tar "x.npz: it is larger than the limit of 4 GiB"
    tar -cf 1.tar x.npy
    for depth in 2 3 4 5; do tar -cf $depth.tar $((depth - 1)).tar; done
    unrun 5.tar "limit of 4"
    mkdir loop && ln -s . loop/again
    unrun loop "limit of 32"
    truncate -s 1G zeros && tar --zstd -cf bomb.tar.zst zeros
    unrun bomb.tar.zst "limit of 2000 times its size"
}

@test "an image past a limit is refused" {
    undecoded heavy.png "limit of 4 GiB"
    undecoded wide.png "limit of 65,536 pixels a side"
    undecoded vast.png "2^27 in all"
    undecoded scans.jpg "limit of 500"
    undecoded thin.png "resized, the image is past the limit of 2^27 pixels" resize=8192
    run -2 capped 20 300 plan-run picture.plan --data thin.png --image size=8193
    contains "$output" "from 1 to 8192"
}

@test "an image's notes are never unpacked" {
    ulimit -t 3
    capped 20 300 plan-run picture.plan --data notes.png --image plain -o /dev/null
}

@test "what is within the limits and does not fit in memory is an error that says so" {
    ! ldd "$(command -v plan-build)" | grep -q libasan || skip "the address sanitizer takes no cap on memory"
    unread hungry.onnx "out of memory"
    unbuilt fold_memory.onnx "out of memory, with 1600.0 MB more needed"
    unrun hungry.npy "out of memory, with 3221.2 MB more needed"
    unrun hungry_fortran.npy "out of memory, with 3221.2 MB more needed"
    undecoded hungry.png "out of memory, with 402.7 MB more needed"
    undecoded thin.png "out of memory" size=8192
    refused "out of memory" plan-run rows.plan --shapes "x:$((2 ** 27))x2x3"
}
