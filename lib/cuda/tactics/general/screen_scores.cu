// Reads every score once, and gathers each list's keys below the end that sample_scores.cu chose, in any order.
// A block has THREADS * SCORES_A_THREAD places of one list.
#include "candidates.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) screen_scores(const __grid_constant__ Parameters p) {
    __shared__ u32 block_count, block_start;
    const int list = (int)blockIdx.x / p.blocks_a_list;
    const u32 first = (int)blockIdx.x % p.blocks_a_list * (THREADS * SCORES_A_THREAD) + threadIdx.x;
    if (threadIdx.x == 0) block_count = 0;
    __syncthreads();
    begin_kernel();
    const Scores scores(p, list);
    Screened &screened = ((Screened *)p.screened)[list];
    const u64 end = screened.end;
    float loaded[SCORES_A_THREAD];
    LANES(SCORES_A_THREAD) loaded[i] = scores.score(lesser<u32>(first + i * THREADS, p.size - 1));
    u32 passed = 0;
    LANES(SCORES_A_THREAD)
    passed |= (first + i * THREADS < p.size && scores.key(first + i * THREADS, loaded[i]) < end) << i;
    u32 at = passed ? atomicAdd(&block_count, (u32)__popc(passed)) : 0;
    __syncthreads();
    if (threadIdx.x == 0 && block_count) block_start = atomicAdd(&screened.count, block_count);
    __syncthreads();
    if (!passed || block_start + block_count > p.room) return;
    u64 *keys = p.keys + (i64)list * p.room + block_start;
    LANES(SCORES_A_THREAD) if (passed >> i & 1) keys[at++] = scores.key(first + i * THREADS, loaded[i]);
}
