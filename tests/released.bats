# Programs that follow the manual of an earlier release still work.
load helpers
load manual

setup_file() { write_samples; }

# bats test_tags=unsanitized
@test "the examples of each released manual run" {
    local failed=()
    for page in "$ROOT"/tests/released/*/manual/*.txt; do
        (run_examples <"$page") >page.log 2>&1 || { failed+=("$page") && tail page.log; }
    done
    echo "failed: ${failed[*]}"
    ((${#failed[@]} == 0))
}

# bats test_tags=unsanitized
@test "each released C example, built against its own header, gives plan-run's output; its Python example runs" {
    write_example_run
    cp example.plan model.plan
    for release in "$ROOT"/tests/released/*/; do
        cc -I "$release" "$release/run.c" -L "$UNITS/../.." -lquench -o run
        LD_LIBRARY_PATH=$UNITS/../.. ./run example.plan input.raw output.raw
        cmp output.raw expected.raw
        QUENCH_LIBRARY=$UNITS/../../libquench.so run -0 "$PYTHON" "$release/python.txt"
        contains "$output" "cpu (Port(name='image'"
    done
}
