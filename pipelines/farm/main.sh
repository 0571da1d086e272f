#!/bin/bash
# What the rules of farm.mk do: `main.sh enrol|step|report|repository ARGUMENTS`, with the farm's settings in the environment.
set -euo pipefail

# Make keeps the blanks between a value and its comment, and leaves a leading ~ as it is.
for setting in LAUNCHER SRUN_CPU SRUN_GPU CPU_HOSTS GPU_HOSTS GPUS BASELINE DATA SCORE_DATA IMAGE {MIN,OPT,MAX}_SHAPES; do
    [[ -v $setting ]] || continue
    value=${!setting%"${!setting##*[![:space:]]}"}
    export "$setting=${value/#\~\//$HOME/}"
done

home=$(dirname "${BASH_SOURCE[0]}")
[[ ! -x $home/../../bin/onnx-split ]] || PATH+=:$(realpath "$home/../../bin")
# shellcheck source=pipelines/farm/launch.sh
source "$home/launch.sh"
# shellcheck source=pipelines/farm/step.sh
source "$home/step.sh"

fail() {
    printf 'farm: %s\n' "$1" >&2
    exit 2
}

# Writes standard input to a file, whole or not at all, and leaves it untouched when it holds that already.
update() {
    cat >"$1.part"
    if cmp -s "$1.part" "$1"; then rm "$1.part"; else mv "$1.part" "$1"; fi
}

# Fills `paths` from a list of files, patterns and folders, in which a backslash keeps a space.
find_models() {
    local words word found IFS=$' \t\r\n'
    # shellcheck disable=SC2162
    read -a words <<<"$1"
    shopt -s nullglob
    IFS=
    for word in "${words[@]/#\~\//$HOME/}"; do
        if [[ -d $word ]]; then
            found=("${word%/}"/*.[oO][nN][nN][xX])
        elif [[ -e $word ]]; then
            found=("$word")
        else
            # shellcheck disable=SC2206
            found=($word)
        fi
        ((${#found[@]})) || fail "MODELS: no model matches $word"
        paths+=("${found[@]}")
    done
    ((${#paths[@]})) || fail "set MODELS to ONNX files, or to folders of them"
}

id_of() {
    local LC_ALL=C
    id=${1//[^A-Za-z0-9_.-]/_}
    id=${id:0:100}
    [[ $id != [.-]* && $id != report.* && $id != repository ]] || id=_$id
}

# Gives each model a folder and a first manifest, and prints their ids. Models that share a name take their folder's
# as well, and then a checksum of their path.
enrol() {
    local paths=() path name id tool
    local -A names=() uses=() seen=()
    for tool in jq flock onnx-split; do command -v "$tool" >/dev/null || fail "$tool is not installed, or not on PATH"; done
    check_launcher
    find_models "$1"
    for path in "${paths[@]}"; do
        name=${path##*/}
        [[ -z ${names[$path]-} ]] || continue
        names[$path]=${name%.*}
        id_of "${name%.*}"
        uses[.$id]+=x
    done
    for path in "${paths[@]}"; do
        [[ -z ${seen[/$path]-} ]] || continue
        name=${names[$path]}
        id_of "$name"
        [[ ${uses[.$id]} == x ]] || name=$(basename -- "$(dirname -- "$(realpath -sm -- "$path")")")/$name
        id_of "$name"
        if [[ -z $id || -n ${seen[.$id]-} || ($name == */* && -n ${uses[.$id]-}) ]]; then
            name+=-$(cksum <<<"$path" | cut -d' ' -f1)
            id+=-${name##*-}
        fi
        seen[/$path]=1 seen[.$id]=1
        mkdir -p "$FARM/$id"
        jq -nc --arg name "$name" --arg model "$path" '{$name, $model}' | update "$FARM/$id/source.jsonl"
        echo "$id"
    done
}

# Writes the results as a manifest, a page and CSV, prints them, and fails if a step did or on a regression.
report() {
    local status=0 flags failures
    read -ra flags <<<"${REPORT_FLAGS-}"
    [[ -z ${BASELINE-} ]] || flags+=(--against "$BASELINE")
    [[ ! ${BASELINE-} -ef $FARM/report.jsonl ]] || fail "BASELINE would be overwritten: copy it out of $FARM"
    xargs cat <"$FARM/.results" | update "$FARM/report.jsonl"
    plan-report "$FARM/report.jsonl" -o "$FARM/report.csv"
    plan-report "$FARM/report.jsonl" "${flags[@]}" -o "$FARM/report.html" || status=$?
    plan-report "$FARM/report.jsonl"
    failures=$(jq -s 'map(select(.error)) | length' "$FARM/report.jsonl")
    ((failures == 0)) || fail "$failures of the results failed"
    return "$status"
}

# Copies each plan into a Triton model repository for its target, as the model ID-PRECISION. A server may be reading
# there, so a plan appears whole. A configuration is the user's to edit, and is never replaced.
repository() {
    local manifest plan step model
    for manifest in $(<"$FARM/.results"); do
        plan=$(jq -rs 'map(select(.error | not).plan | strings)[0] // ""' "$manifest")
        [[ -n $plan ]] || continue
        step=$(basename "$manifest" .jsonl)
        model=$REPOSITORY/${step##*.}/$(basename "$(dirname "$manifest")")-$(tr + _ <<<"${step%.*}")
        mkdir -p -- "$model/1"
        cmp -s -- "$plan" "$model/1/model.plan" || update "$model/1/model.plan" <"$plan"
        [[ -e $model/config.pbtxt ]] || update "$model/config.pbtxt" <<<'backend: "quench"'
    done
}

"$@"
