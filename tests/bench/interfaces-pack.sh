#!/bin/bash
# Packs the benchmark of interfaces for a GPU host into a folder: interfaces-pack.sh TOOLS BUILD FOLDER.
# There, `bash FOLDER/interfaces.sh` runs it, with Python, onnx and ONNX Runtime.
set -euo pipefail
tools=$1 build=$2 folder=$3
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$folder" "$staging"/{bin,build}
cp "$tools"/{onnx-qdq,plan-build,plan-bench,plan-run} "$build/tests/unit/caller" "$staging/bin"
cp "$build"/{libquench.so.0,libquench_onnxruntime.so} "$staging/build"
strip "$staging"/{bin,build}/*
cp -r --parents python tests/{attention,bench,runtime,state} examples/operators "$staging"
tar czf "$folder/interfaces.tar.gz" --exclude __pycache__ -C "$staging" .
cat >"$folder/interfaces.sh" <<'END'
cd "$(dirname "$0")" && { [ -d bin ] || tar xzf interfaces.tar.gz; } &&
    PATH=$PWD/bin:$PATH PYTHONPATH=$PWD/python:$PWD/tests exec "${PYTHON:-python3}" tests/bench/interfaces.py "$@"
END
