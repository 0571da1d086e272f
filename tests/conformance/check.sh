#!/bin/bash
# Checks the cases that pack.sh left beside it: check.sh TARGET [SET..]. Needs NumPy, onnx and ONNX Runtime.
set -uo pipefail
target=$1 status=0 work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for archive in "$(dirname "$0")"/*.tar.xz; do tar xf "$archive" -C "$work" || exit; done
cd "$work" || exit
export PATH=$work/bin:$PATH
python=${PYTHON:-python3}

# The command on each case, several at a time.
each() { find "cases/$set" -mindepth 1 -maxdepth 1 -print0 | xargs -0 -n 1 -P "$(nproc)" "$python" "$@" || status=1; }
check() { "$python" harness.py --target "$target" "$@" "cases/$set"/* || status=1; }

sets=("${@:2}")
((${#sets[@]})) || mapfile -t sets < <(ls cases)
for set in "${sets[@]}"; do
    echo "== $set, at $SECONDS s"
    case $set in
    nodes) check --no-tune ;;
    field) "$python" field.py cases/field && check --no-tune || status=1 ;;
    shared)
        mv cases/shared . && cp -r shared/cases cases/shared && "$python" samples.py shared cases/shared || status=1
        check --no-tune
        ;;
    hub) each seeded.py fill && check --no-tune ;;
    real)
        check
        each pipeline.py --target "$target"
        each pipeline.py --target "$target" --layers --quantize '--max-error inf --include .*'
        ;;
    *) check --no-tune ;;
    esac
done
exit $status
