// Runs a body with reductions: sums, pools, norms and softmaxes. See reduce.cuh for how the threads share the work.

DEVICE void work(const Parameters &p, Index thread) {
    const Team team = {thread / FixedDivisor<TEAM * INNER>() * INNER + (int)(threadIdx.x % INNER),
                       (int)(threadIdx.x / INNER % TEAM)};
#if HAS_LIVE_ROWS
    wait_for_inputs();
    if (team.item - threadIdx.x / TEAM >= *p.live_rows) return; // the block's first row
#endif
    reduce_body(p, team);
}

EAGER_THREAD_KERNEL(reduce)
