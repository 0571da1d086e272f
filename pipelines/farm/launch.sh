# shellcheck shell=bash
# Where a farm's job runs: on this machine, under Slurm, or on another through GNU parallel. Devices and hosts are
# held by file locks, which end with the job however it ends.

check_launcher() {
    case $LAUNCHER in
    local) ;;
    slurm) command -v srun >/dev/null || fail "LAUNCHER=slurm, but srun is not installed" ;;
    parallel)
        command -v parallel >/dev/null || fail "LAUNCHER=parallel, but GNU parallel is not installed"
        [[ -n $CPU_HOSTS$GPU_HOSTS ]] || fail "LAUNCHER=parallel needs CPU_HOSTS or GPU_HOSTS, such as 8/node1 8/node2"
        ;;
    *) fail "LAUNCHER is local, slurm or parallel, not $LAUNCHER" ;;
    esac
}

# Waits until one of the named slots in the folder is free, holds it, and sets `slot` to its name.
take_slot() {
    local folder=$1 lock patience=0
    shift
    mkdir -p "$folder"
    while true; do
        for slot; do
            exec {lock}>>"$folder/${slot//[^A-Za-z0-9_.-]/_}"
            if flock -w "$patience" "$lock"; then return; fi
            exec {lock}>&-
        done
        patience=0.1
    done
}

# A timing on the CPU waits for the farm's other jobs there. The turnstile keeps new ones from overtaking it.
take_processors() {
    local turnstile lock
    mkdir -p "$FARM/.locks"
    exec {turnstile}>>"$FARM/.locks/$HOSTNAME.turnstile" {lock}>>"$FARM/.locks/$HOSTNAME.cpu"
    flock "$turnstile"
    flock "$1" "$lock"
    exec {turnstile}>&-
}

list_gpus() {
    if [[ -n $GPUS || -v CUDA_VISIBLE_DEVICES ]]; then
        tr , ' ' <<<"${GPUS:-$CUDA_VISIBLE_DEVICES}"
    else
        nvidia-smi --query-gpu=index --format=csv,noheader 2>/dev/null | grep -x '[0-9]*' | xargs || true
    fi
}

# A job that uses a GPU has one to itself, against this user's other farms too. Where none is listed, as on a Jetson,
# the tools find their own device, and a timing has the machine to itself.
run_here() {
    local stage=$1 device=$2 gpus=() slot
    [[ $device == cpu ]] || read -ra gpus <<<"$(list_gpus)"
    if ((${#gpus[@]})); then
        take_slot "${XDG_CACHE_HOME:-$HOME/.cache}/quench/gpu-locks/$HOSTNAME" "${gpus[@]}"
        CUDA_VISIBLE_DEVICES=$slot bash "$3"
    else
        if [[ $stage == BENCH ]]; then take_processors --exclusive; else take_processors --shared; fi
        [[ $device == gpu ]] || export CUDA_VISIBLE_DEVICES=
        bash "$3"
    fi
}

run_under_slurm() {
    local srun
    if [[ $2 == gpu ]]; then read -ra srun <<<"$SRUN_GPU"; else read -ra srun <<<"$SRUN_CPU"; fi
    [[ $1/$2 != BENCH/cpu ]] || srun+=(--exclusive)
    "${srun[@]}" --ntasks=1 --job-name="${3%.job}" bash "$3"
}

# Hosts are written as GNU parallel takes them: [JOBS/]LOGIN. Each host's first slot comes before any second one.
run_under_parallel() {
    local hosts host jobs slots=() slot round more=1
    if [[ $2 == gpu ]]; then read -ra hosts <<<"${GPU_HOSTS:-$CPU_HOSTS}"; else read -ra hosts <<<"${CPU_HOSTS:-$GPU_HOSTS}"; fi
    for ((round = 1; more; round++)); do
        more=0
        for host in "${hosts[@]}"; do
            if [[ $host == [0-9]*/* ]]; then jobs=${host%%/*} host=${host#*/}; else jobs=1; fi
            if ((round <= jobs)); then slots+=("$round/$host") more=1; fi
        done
    done
    take_slot "$FARM/.locks/$2" "${slots[@]}"
    parallel --sshlogin "1/${slot#*/}" ::: "$(printf 'cd %q && FARM=%q GPUS=%q bash %q run_here %q %q %q' \
        "$PWD" "$FARM" "$GPUS" "${BASH_SOURCE[0]%/*}/main.sh" "$@")"
}

# launch STAGE cpu|gpu JOB
launch() (
    case $LAUNCHER in
    local) run_here "$@" ;;
    slurm) run_under_slurm "$@" ;;
    parallel) run_under_parallel "$@" ;;
    esac
)
