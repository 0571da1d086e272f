#!/usr/bin/env bats
# The proof that a batch's rows are independent, and what the tools do with it and without it.
load helpers

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    "$PYTHON" "$ROOT/tests/rows/fixtures.py"
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    result=$BATS_TEST_TMPDIR/result.npz
}

# rows_are TEXT MODEL..
rows_are() {
    local model
    for model in "${@:2}"; do contains "$model $(onnx-info "$model" | grep '^rows' | tr -s ' ')" "rows $1" || return; done
}

build() { plan-build --target cpu --out-dir "$BATS_TEST_TMPDIR" "$@" 2>/dev/null; }

@test "rows are proved independent through reshapes, products, gathers, loops and branches, in free and fixed batches" {
    rows_are independent {free,fixed}/apart_*.onnx fixed/counted_*.onnx "$TESTDATA"/attention/*.onnx
}

@test "rows that meet, or that depend on their place or their number, are not" {
    rows_are "not proved" {free,fixed}/mixed_*.onnx free/counted_*.onnx
    rows_are 'not proved independent, at node "y"' free/mixed_softmax.onnx
}

@test "a first axis that is time is not cut to fit the plan, unless --batch says so" {
    build free/mixed_recurrent.onnx --max-shapes x:16x1x4 >"$BATS_TEST_TMPDIR/manifest"
    run -1 --separate-stderr plan-run --data steps.npy -o "$result" <"$BATS_TEST_TMPDIR/manifest"
    contains "$stderr" "not proved independent" "40x1x4" "--batch N"
    run -0 plan-run --data steps.npy --batch 16 -o "$result" <"$BATS_TEST_TMPDIR/manifest"
    contains "$output" "3 inferences"
}

@test "a softmax over 10 numbers does not take 25" {
    run -1 --separate-stderr plan-run --data numbers.npy -o "$result" < <(build softmax.onnx)
    contains "$stderr" "not proved independent" "an array of 25"
}

@test "a table that all rows read goes whole to each batch, even if it is as long as they are" {
    "$PYTHON" -c "import numpy as np; x = np.load('ten.npy'); np.savez('$BATS_TEST_TMPDIR/square.npz', x=x, table=x)"
    run -0 plan-run --data "$BATS_TEST_TMPDIR/square.npz" -o "$result" < <(build free/apart_table.onnx --max-shapes x:4x4)
    contains "$output" "3 inferences"
    "$PYTHON" -c "import numpy as np; x = np.load('ten.npy'); assert np.allclose(np.load('$result')['y'], x @ x.T, atol=1e-5)"
}

@test "files of four rows are gathered for a batch that is fixed at 64" {
    run -0 plan-run --data fours -o "$result" < <(build wide.onnx)
    contains "$output" "2 inferences"
    "$PYTHON" -c "import numpy as np; assert (np.load('$result')['y'].ravel() == -np.arange(320)).all()"
}

@test "a fixed batch is changed at build time, and each row gives what the model gives" {
    local model name got=$BATS_TEST_TMPDIR
    for model in {fixed,one}/apart_*.onnx; do
        name=$(basename "$model" .onnx)
        [[ $model != one/apart_branch.onnx ]] || continue
        run -0 plan-run --data "$name.in.npz" -o "$got/$name.${model%/*}.npz" < <(build "$model" --batch 7)
        contains "$output" " 1 inference on"
    done
    "$PYTHON" -c "
import sys, pathlib, numpy as np
for path in pathlib.Path(sys.argv[1]).glob('apart_*.npz'):
    np.testing.assert_allclose(np.load(path)['y'], np.load(path.name.split('.')[0] + '.out.npz')['y'], atol=1e-4, err_msg=path.name)
" "$got"
}

@test "shapes with another first size make a fixed batch free, and an input that keeps its 1 is shared by all rows" {
    run -2 plan-build one/apart_branch.onnx --target cpu --batch 7 -o "$BATS_TEST_TMPDIR/p.plan"
    contains "$output" "depends on the data"
    run -0 plan-run --data apart_branch.in.npz -o "$result" < <(build one/apart_branch.onnx --max-shapes x:4x4,gain:1)
    contains "$output" "2 inferences"
    "$PYTHON" "$ROOT/tests/ports/same.py" "$result" apart_branch.out.npz
}

@test "a fixed batch whose rows meet cannot be changed" {
    run -2 plan-build fixed/mixed_softmax.onnx --target cpu --shapes x:8x4 -o "$BATS_TEST_TMPDIR/p.plan"
    contains "$output" "fixed batch cannot be changed" "not proved independent"
}

@test "onnx-calib takes clips whole, and cuts them only as --batch says" {
    calibrate() { onnx-calib free/mixed_recurrent.onnx --data steps.npy --device cpu -o "$BATS_TEST_TMPDIR/s.calib" "$@"; }
    run -0 --separate-stderr calibrate
    contains "$stderr" " 1 sample "
    run -0 --separate-stderr calibrate --batch 20
    contains "$stderr" " 2 samples "
    holds '.batch == 20'
}
