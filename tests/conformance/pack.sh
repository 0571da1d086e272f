#!/bin/bash
# Packs the tools and sets of cases for a GPU host with no network: pack.sh TOOLS FOLDER SET...
# A set is nodes, graphs, field, shared, hub or real. There, `bash FOLDER/check.sh TARGET [SET..]` checks them.
set -euo pipefail
tools=$1 folder=$2 here=$(dirname "$0")
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$folder" "$staging/bin" "$staging/cases"
for tool in onnx-split onnx-calib onnx-qdq plan-build plan-run plan-bench; do
    strip -o "$staging/bin/$tool" "$tools/$tool"
done
cp "$here"/*.py "$staging"
for set in "${@:3}"; do
    cases=$staging/cases/$set
    case $set in
    shared) mkdir "$cases" && (cd "$SHARED" && cp -r --parents --no-preserve=mode cases models data/text "$cases") ;;
    hub) cp -r "$HUB" "$cases" && "$PYTHON" "$here/seeded.py" strip "$cases"/* ;;
    real) "$PYTHON" "$here/real.py" "$SHARED" "$cases" --small ;;
    field) mkdir "$cases" ;; # written on arrival
    *) "$PYTHON" "$here/$set.py" "$cases" ;;
    esac
done
tar --create --dereference --use-compress-program 'xz -3' --file "$folder/cases.tar.xz" -C "$staging" .
cp "$here/check.sh" "$folder"
