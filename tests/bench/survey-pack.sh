#!/bin/bash
# Packs the survey for a GPU host into a folder: survey-pack.sh TOOLS BUILD MODELS FOLDER.
# There, `bash FOLDER/survey.sh` runs it, with Python, PyTorch and ONNX Runtime.
set -euo pipefail
tools=$1 build=$2 models=$3 folder=$4
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$folder" "$staging/bin"
cp --dereference "$tools"/{onnx-qdq,plan-build,plan-bench} "$build"/{libquench.so,tests/unit/runtime} "$staging/bin"
strip "$staging"/bin/*
cp -r tests/bench python "$staging"
[[ ! -d $models ]] || cp -r --no-preserve=mode "$models" "$staging/models"
tar czf "$folder/survey.tar.gz" --exclude __pycache__ -C "$staging" .
cat >"$folder/survey.sh" <<'END'
cd "$(dirname "$0")" && { [ -d bench ] || tar xzf survey.tar.gz; } &&
    PATH=$PWD/bin:$PATH PYTHONPATH=python QUENCH_LIBRARY=bin/libquench.so OMP_WAIT_POLICY=passive \
        exec python3 bench/survey.py --models models --unit bin/runtime "$@"
END
