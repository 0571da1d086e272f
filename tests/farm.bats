#!/usr/bin/env bats
# pipelines/farm.mk on one machine.
# shellcheck disable=SC2016
# bats file_tags=unsanitized
load helpers
load farm

setup_file() { "$PYTHON" "$ROOT/tests/split/fixtures.py" cutting "$BATS_FILE_TMPDIR"; }

setup() {
    enter_scratch
    cp -r "$BATS_FILE_TMPDIR"/{residual.onnx,scattered,samples} .
    export CUDA_VISIBLE_DEVICES=
}

@test "a farm gives a plan, an error and a time for each model and precision" {
    write_farm "MODELS = residual.onnx scattered" "DATA = samples" "PRECISIONS = fp32 int8" "$QUICK"
    run -0 farm -j4
    [[ $(jq -r '.name + ":" + .precision' farm/report.jsonl | xargs) == "residual:fp32 residual:int8 model:fp32 model:int8" ]]
    holds '.bench.median_ms > 0 and .diff.error < 0.1 and (.diff.error > 1e-4) == (.precision == "int8")' farm/report.jsonl
    grep -q "Error by layer" farm/report.html
    tar tf farm/residual/int8.native.plan
}

@test "settings may be followed by comments, and paths may start from the home folder" {
    write_farm "MODELS = ~/residual.onnx  # one" "DATA = ~/samples  # samples" "FARM = results	# here" "LAUNCHER = local # no cluster" \
        "TARGETS = cpu # no GPU"
    HOME=$PWD farm plans
    holds '.quant.error > 0' results/residual/int8.cpu.jsonl
}

@test "only what changed is redone: an option, the data, a weight file, a stage's script, a lost plan" {
    printf '#!/bin/sh\nexec plan-diff\n' >score && chmod +x score
    write_farm "MODELS = residual.onnx scattered" "DATA = samples" "DIFF.model = ./score" "$QUICK"
    farm -j4
    run -0 farm -j4
    [[ -z $(steps_run) ]]

    echo "QDQ_FLAGS.model = --max-error 0.5" | cat - Makefile >new && mv new Makefile
    run -0 farm -j4
    [[ $(steps_run) == "BENCH:model/int8.native.bench BUILD:model/int8.native DIFF:model/int8.native.diff QDQ:model/int8" ]]

    touch score && rm farm/residual/int8.native.plan
    run -0 farm -j4
    contains "$(steps_run)" DIFF:model BUILD:residual
    [[ $(steps_run) != *BUILD:model* && $(steps_run) != *QDQ* ]]

    touch scattered/up3
    run -0 farm -j4 plans
    [[ $(steps_run) == "BUILD:model/int8.native CALIB:model/calib QDQ:model/int8 SPLIT:model/split" ]]

    rm samples/00.npz
    run -0 farm -j4 plans
    [[ $(steps_run) == *CALIB:residual* && $(steps_run) != *SPLIT* ]]
}

@test "a broken model and a failing stage are reported, the others finish, and only they are tried again" {
    head -c 500 residual.onnx >broken.onnx
    cp residual.onnx other.onnx
    write_farm "MODELS = *.onnx" "DATA = samples" "CALIB.other = echo out of luck >&2; exit 3" "$QUICK"
    run -2 farm -k -j4
    contains "$output" "FAILED onnx-split" truncated "FAILED CALIB: exit status 3: out of luck" "2 of the results failed"
    holds '(.name == "residual") == (.bench.median_ms > 0)' farm/report.jsonl
    run -2 farm -k -j4
    [[ $(steps_run) == "CALIB:other/calib SPLIT:broken/split" ]]
}

@test "a farm killed midway and run again gives the files of a clean run" {
    write_farm "MODELS = residual.onnx scattered" "DATA = samples" "TUNE = no"
    farm -j2 plans
    mv farm clean
    # The build's stand-in leaves a stub of a plan, and kills the farm's process group.
    run -137 setsid --wait env -u MAKEFLAGS make -j2 plans 'BUILD=echo stub >$(OUTPUT).plan; kill -KILL 0'
    farm -j2 plans
    for file in {residual,model}/int8.{onnx,native.plan}; do cmp "clean/$file" "farm/$file"; done
}

@test "names are only ever text, and models of one name stay apart" {
    mkdir odd 'my models' other
    cp residual.onnx 'odd/$(shell touch hacked);`touch hacked` %:#'"'"'.onnx'
    cp residual.onnx 'odd/<script>.onnx'
    cp residual.onnx 'my models/model.onnx'
    cp residual.onnx other/model.onnx
    mv samples 'my samples'
    write_farm 'MODELS = odd my\ models other/model.onnx' "DATA = my samples" "PRECISIONS = fp32" "$QUICK"
    run -0 farm -j4
    contains "$(jq -r .name farm/report.jsonl)" '$(shell touch hacked);`touch hacked`' "my models/model" other/model
    [[ $(jq -r .plan farm/report.jsonl | sort -u | wc -l) == 4 && ! -e hacked ]]
    run -1 grep "<script" farm/report.html
}

@test "a setting for a model that is not there is an error" {
    write_farm "MODELS = residual.onnx" "DATA.residaul = samples"
    run -2 farm
    contains "$output" "DATA.residaul names no model" residual
}

@test "jobs are spread over the GPUs, and each has its GPU to itself" {
    for i in 1 2 3 4 5; do cp residual.onnx "m$i.onnx"; done
    cat >hold <<'END'
#!/bin/sh -e
mkdir "busy$CUDA_VISIBLE_DEVICES"
echo "$CUDA_VISIBLE_DEVICES" >>used
until [ "$(sort -u used | wc -l)" = 2 ]; do sleep 0.05; done
sleep 0.1
rmdir "busy$CUDA_VISIBLE_DEVICES"
cat
END
    chmod +x hold
    write_farm "MODELS = m?.onnx" "PRECISIONS = fp32" "GPUS = 3 5" "SPLIT = cat" "BUILD = cat" "DIFF = cat" \
        "BENCH = timeout 60 ./hold"
    farm -j5
    [[ $(sort -u used | xargs) == "3 5" && $(wc -l <used) == 5 ]]
}

@test "a regression against a baseline fails the farm" {
    write_farm "MODELS = residual.onnx" "PRECISIONS = fp32" "DATA = samples" "$QUICK"
    farm
    jq -c '.bench.median_ms /= 2' farm/report.jsonl >before.jsonl
    run -2 farm BASELINE=before.jsonl
    contains "$output" "100% slower"
}

@test "ONNX Runtime's quantizer takes the place of onnx-calib and onnx-qdq" {
    run -0 farm -f "$ROOT/pipelines/onnxruntime/Makefile" MODELS=residual.onnx DATA=samples PYTHON="$PYTHON" "$QUICK"
    holds '.precision != "int8" or (.build.share.int8 > 0.99 and .diff.error < 0.2)' farm/report.jsonl
    contains "$(onnx-info farm/residual/int8.onnx)" "onnx.quantize"
}
