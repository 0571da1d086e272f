// A product or convolution straight from global memory, for those with little reuse.
//
// With ALONG_K, TEAM threads share one sum and load runs along k: a matrix times a vector. Otherwise a thread has a run
// of adjacent columns: a depthwise convolution. The generated load_a and load_b give zeros past every edge.

DEVICE void work(const Parameters &p, Index thread) {
    using Step = decltype(+p.k);
    const Index item = thread / FixedDivisor<TEAM>(), row = item / p.columns;
    const auto column = (Body::ColumnIndex)(item % p.columns) * Body::WIDTH;
    const int member = threadIdx.x % TEAM;

    A::Value sums[Body::WIDTH] = {};
    _Pragma("unroll 4") for (Step k = 0; k < p.k; k += ALONG_K ? TEAM * RUN_WIDTH : 1) {
        const auto a = ALONG_K ? load_a(p, row, k + member * RUN_WIDTH, column) : load_a(p, row, column, k);
        const auto b = ALONG_K ? load_b(p, row, k + member * RUN_WIDTH, column) : load_b(p, row, column, k);
        LANES(RUN_WIDTH) sums[i % Body::WIDTH] += a[i] * b[i];
    }
    UNROLL for (int distance = 1; distance < TEAM; distance *= 2) sums[0] += __shfl_xor_sync(~0u, sums[0], distance);
    if (member == 0 && row < p.rows) finish_run<Body>(p, row, column, sums);
}

THREAD_KERNEL(direct_product)
