# shellcheck shell=bash
# One step of a farm: whether it is up to date, and running it if not. Beside its manifest, OUTPUT.jsonl, it keeps
# OUTPUT.job (a script that does the step), OUTPUT.log and, once it has succeeded, OUTPUT.done.

# The size and time of each file named on standard input, and of each file in a folder so named.
stamps() {
    local path
    while IFS= read -r path; do
        [[ $path != -* ]] || path=./$path
        [[ ! -e $path ]] || printf '%s\0' "$path"
    done | xargs -0r sh -c 'find -L "$@" -type f -printf "%p %s %T@\n"' find | LC_ALL=C sort
}

# The programs and files that the command names, such as a stage's script or a recipe.
named_files() {
    local words word
    IFS=$' \t=|' read -ra words <<<"${1//[\'\"]/}"
    for word in "${words[@]}"; do
        [[ $word != "$output".* ]] || continue
        if [[ -f $word ]]; then echo "$word"; else type -P -- "$word" || true; fi
    done
}

# What the step adds to the manifest that it reads.
settings() {
    jq -c 'def set(path; $text): if ($text // "") == "" then . else path = $text end;
        set(.data; env.DATA) | set(.data; env.SCORE_DATA) | set(.image; env.IMAGE)
        | set(.precision; if .quantized then "as-given" else env.PRECISION end)
        | set(.target; env.TARGET)
        | set(.shapes.min; env.MIN_SHAPES) | set(.shapes.opt; env.OPT_SHAPES) | set(.shapes.max; env.MAX_SHAPES)' "$input"
}

# A checksum of everything that the step's result depends on.
causes() {
    {
        printf '%s\n' "$command" "${SCORE_DATA:-${DATA-}}" "${IMAGE-}" "${MIN_SHAPES-}" "${OPT_SHAPES-}" "${MAX_SHAPES-}"
        {
            printf '%s\n' "$input" "${SCORE_DATA:-${DATA-}}"
            named_files "$command"
            [[ $stage != SPLIT ]] || onnx-info --files <"$input" 2>/dev/null || true
        } | stamps
    } | sha256sum
}

# OUTPUT.done holds the causes, then a checksum of the stamps of the files that the step made, then their names.
is_done() {
    local lines
    [[ -f $output.done ]] && mapfile -t lines <"$output.done" &&
        [[ ${lines[0]} == "$1" && ${lines[1]} == "$(printf '%s\n' "${lines[@]:2}" | stamps | sha256sum)" ]]
}

made_files() {
    local model
    echo "$output.jsonl"
    jq -r --slurpfile before "$input" 'to_entries[] | select(.key | IN("calib", "samples", "plan"))
        | select(.value != $before[0][.key]) | .value | strings' "$output.jsonl"
    model=$(jq -r --slurpfile before "$input" 'select(.model != $before[0].model) | .model' "$output.jsonl")
    [[ -z $model ]] || onnx-info --files -- "$model" 2>/dev/null || true
}

mark_done() {
    local files
    files=$(made_files)
    printf '%s\n' "$1" "$(stamps <<<"$files" | sha256sum)" "$files" | update "$output.done"
}

write_job() {
    printf '#!/bin/bash\nset -o pipefail\ncd %q || exit\nexport PATH=%q\n{\n%s\n} <<<%q\n' \
        "$PWD" "$PATH" "$command" "$1" | update "$output.job"
}

# The stage's manifest, or an error record when it failed without writing one.
outcome() {
    jq -cse --argjson status "$2" 'select(length > 0 and all(type == "object") and ($status == 0 or any(.error)))[]' \
        "$output.out" 2>/dev/null ||
        jq -c --arg tool "$stage" --arg status "$2" --arg said "$(tail -n 1 "$output.log")" --arg log "$output.log" \
            '.error = {$tool, hint: "see \($log)", message: (if $status == "0" then "it wrote no manifest"
                else "exit status \($status): \($said)" end)}' <<<"$1"
}

has_error() { jq -se 'any(.error)' >/dev/null; }

# A failed model skips every stage, and one that came quantized skips those that quantize.
passes_through() { jq -se --arg stage "$stage" 'any(.error or (.quantized and ($stage | IN("CALIB", "QDQ"))))' >/dev/null; }

step() {
    local stage=$1 device=$2 output=$3 input=$4 command=$5 now records status=0
    now=$(causes)
    if is_done "$now"; then return; fi
    rm -f "$output.done"
    records=$(settings)
    if passes_through <<<"$records"; then
        update "$output.jsonl" <<<"$records"
        return
    fi
    printf '%-5s %s\n' "$stage" "$output"
    write_job "$records"
    launch "$stage" "$device" "$output.job" >"$output.out" 2>"$output.log" </dev/null || status=$?
    outcome "$records" "$status" >"$output.part"
    mv "$output.part" "$output.jsonl"
    rm "$output.out"
    if has_error <"$output.jsonl"; then cat "$output.log" >&2; else mark_done "$now"; fi
}
