#!/bin/bash
# Packs what a GPU host needs for the benchmark into a folder: pack.sh TOOLS GRAPHS FOLDER.
# There, `bash FOLDER/bench.sh all` runs it, with Python, NumPy and, for the peer, PyTorch.
set -euo pipefail
tools=$1 graphs=$2 folder=$3 here=$(dirname "$0")
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$folder" "$staging/bin"
for tool in onnx-split onnx-calib onnx-qdq plan-build plan-run plan-bench plan-info; do
    strip -o "$staging/bin/$tool" "$tools/$tool"
done
cp -r "$here" "$staging/bench"
cp -r "$graphs"/*.onnx "$graphs"/*.json "$staging/bench"
tar czf "$folder/bench.tar.gz" --exclude __pycache__ -C "$staging" .
cat >"$folder/bench.sh" <<END
cd "\$(dirname "\$0")" && { [ -d bench ] || tar xzf bench.tar.gz; } &&
    exec python3 bench/bench.py --graphs bench --work "\${TMPDIR:-/tmp}/quench-bench" --commit $(git describe --always --dirty) "\$@"
END
