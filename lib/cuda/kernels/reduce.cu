// Runs a body with reductions: sums, pools, norms and softmaxes. See reduce.cuh for how the threads share the work.

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const __grid_constant__ Parameters p) {
    const Index thread = THREAD_NUMBER;
    const Team team = {thread / FixedDivisor<TEAM * INNER>() * INNER + (int)(threadIdx.x % INNER),
                       (int)(threadIdx.x / INNER % TEAM)};
    begin_kernel();
#if HAS_LIVE_ROWS
    if (team.item - threadIdx.x / TEAM >= *p.live_rows) return; // the block's first row
#endif
    reduce_body(p, team);
}
