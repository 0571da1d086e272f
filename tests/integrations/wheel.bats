# Quench as pip installs it, from a git URL and from the wheel, with the checkout gone.
load ../helpers
load ../farm
load manual
load triton
load wheel

# pip keeps the wheel that it builds for a commit, so the sources are compiled once.
setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    mkdir checkout
    git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar --create -C "$ROOT" --null --ignore-failed-read --files-from - | tar --extract -C checkout
    git -C checkout init --quiet
    git -C checkout add --all
    git -C checkout -c user.name=test -c user.email=test@localhost commit --quiet --message test
    local url
    url=git+file://localhost$PWD/checkout@$(git -C checkout rev-parse HEAD)

    unset MAKEFLAGS MAKELEVEL MFLAGS PYTHONPATH PIP_NO_CACHE_DIR
    export PIP_CACHE_DIR=$PWD/pip-cache
    python3 -m venv from-git
    python3 -m venv --without-pip "from wheel"
    CFLAGS=-O0 from-git/bin/pip install --quiet --no-compile "quench @ $url"
    from-git/bin/pip wheel --quiet --no-deps "quench @ $url"
    rm -rf checkout
    from-git/bin/python -m pip --python "from wheel/bin/python" install --quiet --no-compile "$(echo ./*.whl)[nvrtc,onnxruntime]"
}

setup() {
    enter_scratch
    example_files
}
teardown() { stop_triton; }

@test "after an install from a git URL, the pipeline runs for the CPU and for sm_90" {
    use_environment "$BATS_FILE_TMPDIR/from-git"
    build_for cpu
    runs_on cpu
    need_nvrtc
    build_for sm_90
}

@test "after an install from the wheel, it does so too, with the NVRTC that the extra brought" {
    use_environment "$BATS_FILE_TMPDIR/from wheel"
    build_for cpu
    runs_on cpu
    LD_DEBUG=libs LD_DEBUG_OUTPUT=loaded QUENCH_CACHE=$PWD/cache build_for sm_90
    grep -q 'calling init: .*from wheel/.*libnvrtc.so' loaded.*
}

@test "the wheel has every tool, and needs no library beyond the manylinux set" {
    use_environment "$BATS_FILE_TMPDIR/from wheel"
    for source in "$ROOT"/tools/*.c; do "$(basename "$source" .c)" --version; done
    find "$BATS_FILE_TMPDIR/from wheel"/lib/*/site-packages/quench/{bin,lib} -type f -exec ldd {} + >libraries
    grep -q "from wheel/.*libgomp" libraries
    run -1 grep -vE 'from wheel/|^\s(lib(c|m|mvec|dl|z|gcc_s|pthread)\.so|linux-vdso|/lib.*/ld-linux)' libraries
}

@test "the wheel's module runs the manual's examples for Python and ONNX Runtime" {
    { blocks python python && blocks onnxruntime python; } >examples.py
    use_environment "$BATS_FILE_TMPDIR/from wheel"
    python examples.py
}

@test "the manual's Triton example runs on the wheel's backend" {
    blocks triton sh >repository.sh
    blocks triton shell >server.sh
    use_environment "$BATS_FILE_TMPDIR/from wheel"
    bash -e repository.sh
    # shellcheck source=/dev/null
    source server.sh
    blocks triton py | sed "s/localhost:8000/$TRITON_URL/" >client.py
    run -0 timeout 60 "$TRITON_PYTHON" client.py
    contains "$output" "(2, 6)"
}

@test "Triton serves the repository of a farm that the wheel runs" {
    use_environment "$BATS_FILE_TMPDIR/from wheel"
    printf '%s\n' "MODELS = model.onnx" "DATA = photos" "IMAGE = plain" "PRECISIONS = fp32 int8" "TARGETS = cpu" >Makefile
    ln -s "$(dirname "$(python -m quench farm)")" pipelines
    echo "include pipelines/farm.mk" >>Makefile
    farm -j2 repository
    tritonserver --model-repository farm/repository/cpu --backend-directory "$(python -m quench backends)"
    clients served model-fp32 model-int8
}
