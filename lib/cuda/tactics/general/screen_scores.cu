// Reads every score once, and gathers each list's keys into the tiers whose ends sample_scores.cu chose, in any order.
// A block has THREADS * SCORES_A_THREAD places of one list. A thread loads them RUN at a time.
#include "candidates.cuh"

// The place of a thread's score number `at`.
DEVICE u32 place_of(const Parameters &p, int at) {
    const u32 first = (int)blockIdx.x % p.blocks_a_list * (THREADS * SCORES_A_THREAD);
    return first + (at / RUN * THREADS + threadIdx.x) * RUN + at % RUN;
}

// A bit for each of the thread's scores whose key may be below `end`.
DEVICE u32 screen(const Parameters &p, const Scores &scores, const u64 &end) {
    Packed<Score, RUN> runs[SCORES_A_THREAD / RUN];
    LANES(SCORES_A_THREAD / RUN) {
        const int place = place_of(p, i * RUN) < p.size ? place_of(p, i * RUN) : 0;
        runs[i] = Packed<Score, RUN>::load(scores.address(scores.box_at(place), scores.class_at(place)));
    }
    const float last_score = ordered_score(~(u32)(end >> POSITION_BITS));
    if (last_score != last_score || (last_score == 0 && bit_cast<u32>(last_score))) // no score has that order
        return ~0U >> 32 - SCORES_A_THREAD;
    const u32 end_position = end & POSITION_MASK, step = BOXES_INNER ? p.classes.value : 1;
    u32 passed = 0;
    LANES(SCORES_A_THREAD) {
        const u32 place = place_of(p, i / RUN * RUN);
        const float score = runs[i / RUN][i % RUN];
        const bool is_earlier = scores.position_at(place) + i % RUN * step < end_position;
        passed |= (place < p.size & (score > last_score | score == last_score & is_earlier)) << i;
    }
    return passed;
}

extern "C" __global__ void __launch_bounds__(THREADS) screen_scores(const __grid_constant__ Parameters p) {
    __shared__ u32 block_counts[2], block_starts[2], block_best;
    const int list = (int)blockIdx.x / p.blocks_a_list;
    if (threadIdx.x == 0) block_counts[SHORT_TIER] = block_counts[LONG_TIER] = block_best = 0;
    __syncthreads();
    begin_kernel();
    const Scores scores(p, list);
    Screened &screened = ((Screened *)p.screened)[list];
    const u64 ends[2] = {screened.ends[SHORT_TIER], screened.ends[LONG_TIER]};
    u32 members[2] = {}, at[2] = {}, best = 0;
    for (u32 left = screen(p, scores, ends[LONG_TIER]); left; left &= left - 1) {
        const int bit = __ffs(left) - 1;
        const u64 key = place_of(p, bit) < p.size ? scores(place_of(p, bit)) : NO_KEY;
        LANES(2) members[i] |= (key < ends[i]) << bit;
        best = greater(best, ~(u32)(key >> POSITION_BITS));
    }
    LANES(2) if (members[i]) at[i] = atomicAdd(&block_counts[i], (u32)__popc(members[i]));
    if (best) atomicMax(&block_best, best);
    __syncthreads();
    if (threadIdx.x < 2 && block_counts[threadIdx.x])
        block_starts[threadIdx.x] = atomicAdd(&screened.counts[threadIdx.x], block_counts[threadIdx.x]);
    if (threadIdx.x == 32 && block_best) atomicMax(&screened.best, block_best);
    __syncthreads();
    for (u32 left = members[LONG_TIER]; left; left &= left - 1) {
        const int bit = __ffs(left) - 1;
        const u64 key = scores(place_of(p, bit));
        LANES(2) {
            const u32 slot = block_starts[i] + at[i];
            if (members[i] >> bit & 1 && slot < tier_room(p, i)) tier_keys(p, list, i)[slot] = key;
            at[i] += members[i] >> bit & 1;
        }
    }
}
