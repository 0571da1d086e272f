# What the suites on the judge share.
# shellcheck disable=SC2154

# judged FOLDER SAMPLES FRESH OPTION..: quantizes FOLDER/model.onnx through the whole pipeline, and runs it on fresh
# inputs. Leaves the manifest in run.json, what the tools said in $said, and the true error in $truth.
judged() {
    { onnx-split "$1/model.onnx" | onnx-calib --data "$1/$2" | onnx-qdq "${@:4}" | plan-build |
        plan-run --data "$1/$3" -o got.npz >run.json; } 2>said.txt
    said=$(<said.txt)
    echo "$said"
    holds '.error == null' run.json
    truth=$("$PYTHON" "$ROOT/tests/judge/score.py" "$1/expected.npz" got.npz)
}

# is_honest: the true error is within the budget, and the reported one within a factor of two of it.
is_honest() {
    holds "$truth <= .quant.max_error and .quant.output_error < 2 * $truth and $truth < 2 * .quant.error" run.json
}
