// Runs one slice of several small kernels in each block: see bundle.c.
// The generated EACH_WEIGHT lists what to bring into shared memory, and EACH_STAGE the rounds of stages.

template <int BYTES> DEVICE void fetch_weight(const u8 *from, u32 to) {
    UNROLL for (int first = 0; first < BYTES; first += THREADS * 16) {
        const u32 at = first + threadIdx.x * 16;
        if (at < BYTES) copy_async(to + at, from + at, BYTES % 16 ? lesser<int>(BYTES - at, 16) : 16);
    }
}

#define WEIGHT(from, to, bytes)                                                                                        \
    static_assert(ResidentMemory::holds(to + bytes));                                                                  \
    fetch_weight<bytes>(from, now.shared + to);

#define EACH_PASS _Pragma("unroll 1") for (now.pass = 0; now.pass < p.passes; now.pass++)

#define ROUND                                                                                                          \
    __syncthreads();                                                                                                   \
    busy = 0;

// A stage starts at the first warp that its round has left idle. Whole warps take part, since it may shuffle.
#define STAGE(name, threads)                                                                                           \
    for (int first = 0, own = (threadIdx.x - busy) % THREADS; first < threads; first += THREADS)                       \
        if (first + own / 32 * 32 < threads) name::work((const name::Parameters &)now, first + own);                   \
    busy += (threads + 31) / 32 * 32;

extern "C" __global__ void __launch_bounds__(THREADS, 1) bundle(const __grid_constant__ Parameters p) {
    start_next_kernel();
    Parameters now = p;
    // The shuffle keeps the compiler from reading the address anew, from a slow register, at every use.
    now.shared = __shfl_sync(~0u, shared_address(shared_memory()), 0);
    EACH_WEIGHT
    copy_async_commit();
    wait_for_inputs();
    copy_async_wait<0>();

    u32 busy;
    EACH_STAGE
}
