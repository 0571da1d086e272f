#!/bin/bash
# Packs what scripts/test-gpu needs on a host with no network and no compiler: pack.sh TOOLS BUILD ARCHIVE.
# It unpacks as quench/, and as shared/ too if SHARED names that folder. A wheel in BUILD goes with it.
set -euo pipefail
tools=$1 build=$2 archive=$3 prefix=$(dirname "$(readlink -f "$(command -v bats)")")/..
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# Most of the harness's time on a GPU would go on compiling. An H100 finds these in its cache, and another card ignores them.
# shellcheck source=tests/cuda/cases.bash
source tests/cuda/cases.bash
compile() { QUENCH_CACHE=$build/packed-cache in_shards "$(nproc)" "$build/tests/unit/harness" --sm 90 "$@" --shard; }
compile "${main_cases[@]}"
QUENCH_NO_WGMMA=1 compile "${mma_cases[@]}"
QUENCH_OLDER_SM=75 compile --sm 75 "${turing_cases[@]}"
compile "${random_cases[@]}"
compile "${schedule_cases[@]}"
compile "${candidate_cases[@]}"

root=$staging/quench
mkdir -p "$root"/{bin,build/tests/unit,bats/{bin,lib,libexec}}
cp -r tests testdata scripts python docs examples "$build/packed-cache" "$root"
cp "$tools"/* "$root/bin"
find "$build/tests/unit" -type f -executable -exec cp -t "$root/build/tests/unit" {} +
cp --dereference "$build/libquench.so" "$root/build"
ln -s libquench.so "$root/build/libquench.so.0"
cp -r "$build"/{libquench_onnxruntime.so,backends} "$root/build"
find "$build" -maxdepth 1 -name 'quench-*.whl' -exec cp -t "$root/build" {} +
strip "$root"/bin/* "$root"/build/{tests/unit/*,*.so,backends/*/*.so}
"$PYTHON" tests/conformance/nodes.py "$root/packed-nodes"
cp "$prefix/bin/bats" "$root/bats/bin"
for part in lib libexec; do cp -r "$prefix/$part/bats-core" "$root/bats/$part"; done
if [[ -d ${SHARED-}/cases ]]; then
    mkdir -p "$staging/shared/data"
    cp -r --no-preserve=mode "$SHARED"/{cases,models,released} "$staging/shared"
    cp -r --no-preserve=mode "$SHARED/data/text" "$staging/shared/data"
fi
tar --create --exclude __pycache__ --use-compress-program 'xz --lzma2=preset=2,dict=16M' --file "$archive" -C "$staging" .
