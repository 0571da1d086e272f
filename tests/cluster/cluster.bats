#!/usr/bin/env bats
# The farm on other machines, each of which is this one.
# shellcheck disable=SC2016
load ../helpers
load ../farm

setup() {
    enter_scratch
    "$PYTHON" "$ROOT/tests/split/fixtures.py" cutting .
    head -c 500 residual.onnx >broken.onnx
    printf '#!/bin/sh\necho "$1 ${SLURM_JOB_PARTITION-}${HOST_NAME-}" >>places\nexec "$@"\n' >noted && chmod +x noted
    servers=()
}

teardown() {
    ((${#servers[@]} == 0)) || kill "${servers[@]}" || true
    wait "${servers[@]}" || true
    [[ -z ${sockets-} ]] || rm -rf "$sockets"
}

free_port() { "$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

serve() {
    "$@" >>servers.log 2>&1 3>&- &
    servers+=($!)
}

eventually() {
    for _ in {1..150}; do if "$@" &>/dev/null; then return; else sleep 0.2; fi; done
    cat servers.log && "$@"
}

# Each stage named here notes where it ran. The CPU stands in for the GPUs.
run_farm() {
    write_farm "MODELS = residual.onnx scattered broken.onnx" "DATA = samples" "$QUICK" "$@" \
        'SPLIT = ./noted onnx-split --out-dir $(dir $(OUTPUT))' 'CALIB = ./noted onnx-calib -o $(OUTPUT).stats' \
        'BENCH = ./noted plan-bench'
    run -2 farm -j4
    contains "$output" "FAILED onnx-split" "1 of the results failed"
    holds '.name == "broken" or (.bench.median_ms > 0 and .diff.error > 0)' farm/report.jsonl
}

start_slurm() {
    sockets=$(mktemp -d) # a socket's path must be short
    chmod 755 "$sockets"
    mungekey --create --keyfile "$sockets/key"
    serve munged --foreground --force --key-file "$sockets/key" --socket "$sockets/munge" --pid-file "$sockets/pid" \
        --seed-file "$sockets/seed"
    eventually munge --no-input --socket "$sockets/munge"
    export SLURM_CONF=$sockets/slurm.conf
    echo "Name=gpu File=/dev/zero" >"$sockets/gres.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=farm
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$sockets/munge
StateSaveLocation=$sockets/state
SlurmdSpoolDir=$sockets/spool
SlurmctldPidFile=$sockets/controller.pid
SlurmdPidFile=$sockets/node.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1
MpiDefault=none
GresTypes=gpu
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:1
PartitionName=cpus Nodes=ALL Default=YES
PartitionName=gpus Nodes=ALL
END
    serve slurmctld -D
    serve slurmd -D
    eventually sh -c 'sinfo --noheader --format %t | grep -x idle'
}

@test "under Slurm, GPU steps ask for a GPU and the others do not" {
    command -v slurmctld || skip "no Slurm"
    start_slurm
    run_farm "LAUNCHER = slurm" "SRUN_GPU = srun --partition=gpus --gpus=1"
    [[ $(sort -u places | xargs) == "onnx-calib gpus onnx-split cpus plan-bench gpus" ]]
}

start_ssh() {
    local port
    port=$(free_port)
    ssh-keygen -q -t ed25519 -N '' -f host_key
    ssh-keygen -q -t ed25519 -N '' -f user_key
    printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $PWD/host_key" "AuthorizedKeysFile $PWD/user_key.pub" \
        "PidFile none" "StrictModes no" "PasswordAuthentication no" "AcceptEnv HOST_NAME XDG_CACHE_HOME" >sshd_config
    echo "[127.0.0.1]:$port $(<host_key.pub)" >known_hosts
    for host in small large; do
        printf '%s\n' "Host $host" "HostName 127.0.0.1" "Port $port" "IdentityFile $PWD/user_key" "BatchMode yes" \
            "UserKnownHostsFile $PWD/known_hosts" "SetEnv HOST_NAME=$host XDG_CACHE_HOME=$XDG_CACHE_HOME"
    done >ssh_config
    ((EUID)) || mkdir -p /run/sshd
    serve /usr/sbin/sshd -D -e -f "$PWD/sshd_config"
    export PARALLEL_SSH="ssh -F $PWD/ssh_config" PARALLEL_HOME=$PWD
    eventually ssh -F ssh_config small true
}

@test "under GNU parallel, steps go over ssh to the hosts of their kind" {
    command -v parallel && [[ -x /usr/sbin/sshd ]] || skip "no GNU parallel, or no sshd"
    start_ssh
    run_farm "LAUNCHER = parallel" "CPU_HOSTS = 2/small" "GPU_HOSTS = 2/large"
    [[ $(sort -u places | xargs) == "onnx-calib large onnx-split small plan-bench large" ]]
}
