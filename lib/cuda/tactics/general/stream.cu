// Runs a norm on a persistent grid: see stream.cuh.

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) stream(const __grid_constant__ Parameters p) {
    start_next_kernel();
    stream_body(p);
}
