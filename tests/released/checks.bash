# What the suites on the files of earlier releases share.

# check_released_plans DEVICE TOLERANCE: as a share of the largest value.
check_released_plans() {
    local folder count=0
    for folder in "$SHARED"/released/*/*/; do
        plan-run "$folder/model.plan" --device "$1" --data "$folder/inputs.npz" -o got.npz
        "$PYTHON" "$ROOT/tests/cuda/same.py" got.npz "$folder/expected.npz" "$2"
        count=$((count + 1))
    done
    ((count >= 6))
}

need_released() { [[ -d $SHARED/released ]] || skip "no ../shared"; }
