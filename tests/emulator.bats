# The GPU emulator shows the faults that it is there to find.
load helpers

setup_file() { make -C "$ROOT" --silent emulator BUILD="${QUENCH_BUILD:-build}"; }

launch() { LD_LIBRARY_PATH=${QUENCH_BUILD:-$ROOT/build}/emulator "$PYTHON" "$ROOT/tests/emulator/launch.py" <<<"$1"; }

copy='__shared__ int held[64];
    asm("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((int)__cvta_generic_to_shared(held + me)), "l"(data + me));'

@test "an awaited copy, a barrier and a shuffle give what a GPU would" {
    run -0 launch "$copy"'asm("cp.async.wait_all;"); __syncthreads(); data[me] = __shfl_xor_sync(~0u, held[63 - me], 1);'
    [[ $output == "62 63 60 61 "*" 0 1" ]]
}

@test "a copy that is read before its wait gives poison" {
    run -0 launch "$copy"'__syncthreads(); data[me] = held[me];'
    [[ $output == "-1 -1 "* ]]
}

@test "a deadlock is reported with where the threads wait" {
    run ! launch 'asm("bar.sync %0, 64;" :: "r"(1 + me / 32));'
    contains "$output" "kernel test: deadlock" bar.sync
}

@test "a write past an allocation names its thread" {
    run ! launch 'data[me + 1] = 0;'
    contains "$output" "thread 63" "stray access"
}

@test "a misaligned vector is a fault" {
    run ! launch 'struct alignas(16) Vector { int x; }; data[me] = ((const Vector *)(data + 1))->x;'
    contains "$output" misaligned
}

@test "an instruction that is not emulated is named" {
    run ! launch 'asm("brev.b32 %0, %0;" : "+r"(data[me]));'
    contains "$output" brev.b32
}
