# Starts and stops a Triton server that listens on loopback only. TRITON names its program.

free_port() { "$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

# tritonserver OPTION..: returns once it answers at $TRITON_URL. Its log is triton.log.
tritonserver() {
    local port
    port=$(free_port)
    "$TRITON" --http-address 127.0.0.1 --http-port "$port" --allow-grpc false --allow-metrics false \
        --allow-sagemaker false --allow-vertex-ai false --exit-timeout-secs 2 "$@" >triton.log 2>&1 3>&- &
    export TRITON_PID=$! TRITON_URL=127.0.0.1:$port
    for _ in {1..600}; do
        # It logs this a moment before it listens.
        grep -q "Started HTTPService" triton.log && (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null && return 0
        kill -0 "$TRITON_PID" || break
        sleep 0.1
    done
    cat triton.log
    return 1
}

stop_triton() {
    [[ -n ${TRITON_PID-} ]] && kill "$TRITON_PID" 2>/dev/null || return 0
    timeout 30 tail --pid "$TRITON_PID" --sleep-interval 0.1 --follow /dev/null || ! kill -KILL "$TRITON_PID"
}

# serve_models TARGET KIND: serves the models of served.py, each of which a test loads by name.
serve_models() {
    "$PYTHON" "$ROOT/tests/integrations/served.py" models "$@"
    tritonserver --model-repository models --model-control-mode explicit \
        --backend-directory "$("$PYTHON" -m quench backends)"
}

# clients CHECK: one of clients.py's checks, with the Python that has Triton's client.
clients() { NO_PROXY=127.0.0.1 timeout 120 "$TRITON_PYTHON" "$ROOT/tests/integrations/clients.py" "$@"; }
