#!/bin/bash
# Packs the tools and sets of cases for a GPU host with no network: pack.sh TOOLS FOLDER SET...
# A set is nodes, graphs, field, shared, hub or real. There, `bash FOLDER/check.sh TARGET [SET..]` checks them.
set -euo pipefail
tools=$1 folder=$2 here=$(dirname "$0")
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# These settings of xz suit arrays of 4-byte numbers.
archive() { tar chf - -C "$staging" "${@:2}" | xz --lzma2=preset=1,lc=2,lp=2,pb=2 >"$folder/$1.tar.xz"; }

mkdir -p "$folder" "$staging/bin" "$staging/cases"
for tool in onnx-split onnx-calib onnx-qdq plan-build plan-run plan-bench; do
    strip -o "$staging/bin/$tool" "$tools/$tool"
done
cp "$here"/*.py "$staging"
archive tools .
for set in "${@:3}"; do
    cases=$staging/cases/$set
    case $set in
    shared) mkdir "$cases" && (cd "$SHARED" && cp -r --parents --no-preserve=mode cases models data/text "$cases") ;;
    # Kokoro's inputs have sizes that follow from its real weights.
    hub) cp -r "$HUB" "$cases" && rm -rf "$cases/kokoro" && "$PYTHON" "$here/seeded.py" strip "$cases"/* ;;
    real) "$PYTHON" "$here/real.py" "$SHARED" "$cases" --small ;;
    field) mkdir "$cases" ;; # written on arrival
    *) "$PYTHON" "$here/$set.py" "$cases" ;;
    esac
    archive "$set" "cases/$set"
done
cp "$here/check.sh" "$folder"
