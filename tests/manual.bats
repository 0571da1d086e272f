#!/usr/bin/env bats
# Runs the examples in the README and the manual: each page's `sh` and `python run` blocks, in a folder of its own.
# Blocks that need a GPU, a large model or this very test run are marked `shell`.
load helpers
load manual

setup_file() { write_samples; }

examples_of() {
    awk '/^```/ {
        if (kind == "```python run") print "END"
        kind = $0
        if (kind == "```python run") print "python - <<\\END"
        next
    } kind == "```sh" || kind == "```python run"' "$1"
}
headings_of() { sed -n 's/^##* //p' "$1" | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-'; }

# bats test_tags=unsanitized
@test "the examples in the README and the manual run" {
    local failed=()
    for page in "$ROOT"/{README,CONTRIBUTING,CHANGELOG,docs/*/*}.md; do
        (examples_of "$page" | run_examples) >page.log 2>&1 || { failed+=("$page") && tail page.log; }
    done
    echo "failed: ${failed[*]}"
    ((${#failed[@]} == 0))
}

@test "links lead to a file, and to a heading in it" {
    for page in "$ROOT"/{README,CONTRIBUTING,CHANGELOG,docs/*/*}.md; do
        while IFS='#' read -r file heading; do
            file=$(dirname "$page")/${file:-$(basename "$page")}
            [[ -e $file ]] || { echo "$page: no $file" && false; }
            [[ -z $heading ]] || headings_of "$file" | grep -qx -- "$heading" || { echo "$page: no $file#$heading" && false; }
        done < <(grep -oP '\]\(\K[^):]+(?=\))' "$page")
    done
}

@test "the README leads to every page" {
    cd "$ROOT"
    for page in docs/*/*.md; do contains "$(<README.md)" "($page)"; done
}

@test "the charts show the data files" {
    cp -r "$ROOT/docs/results" .
    "$PYTHON" "$ROOT/scripts/charts.py" results
    diff -r results "$ROOT/docs/results"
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
