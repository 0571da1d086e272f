#!/bin/bash
# Runs the plans of a model's parts one after another, each on the outputs of the one before.
#   onnx-split model.onnx --parts 4 | plan-build | pipelines/chain.sh inputs.npz outputs.npz [PLAN-RUN'S OPTIONS]
set -euo pipefail
(($# >= 2)) || { echo "usage: chain.sh SAMPLES OUTPUTS.npz [OPTIONS] <MANIFESTS" >&2 && exit 2; }
data=$1 outputs=$2
shift 2

records=$(jq -cs 'if any(.error) then map(select(.error))[0].error.message + "\n" | halt_error(1)
    elif map(.part.number) | sort != [range(1; length + 1)] or length == 0 then "chain.sh: give each part of one model once\n" | halt_error(1)
    elif .[0].part.count != length then "chain.sh: the last part is missing\n" | halt_error(1)
    else sort_by(.part.number)[] end')
mapfile -t parts <<<"$records"

between=$(mktemp -d)
trap 'rm -rf "$between"' EXIT
for ((i = 0; i < ${#parts[@]} - 1; i++)); do
    plan-run --data "$data" -o "$between/$i.npz" "$@" <<<"${parts[i]}" >/dev/null
    data=$between/$i.npz
done
plan-run --data "$data" -o "$outputs" "$@" <<<"${parts[-1]}"
