// A block for each list guesses, from SAMPLES of its scores, where the tiers of keys should end. A wrong guess costs
// time, and changes no result.
//
// The samples are dealt into GROUPS, and the groups' lowest keys stand for the lowest of all.
#include "candidates.cuh"

constexpr int TEAM = THREADS / GROUPS; // the threads of a group
constexpr int NEIGHBOURS = 4;          // samples that lie together, and so cost one access to memory
constexpr int STRETCHES = SAMPLES / NEIGHBOURS, EACH = SAMPLES / THREADS;

// The place in a stretch is chosen by a hash, so that no period of the classes or of the image's rows shows.
DEVICE int sampled_place(const Parameters &p, int stretch) {
    const u32 mixed = stretch * 0x9e3779b9U, length = p.size / STRETCHES;
    return stretch * length + (u32)((u64)((mixed ^ mixed >> 15) * 0x85ebca6bU) * (length - NEIGHBOURS) >> 32);
}

extern "C" __global__ void __launch_bounds__(THREADS) sample_scores(const __grid_constant__ Parameters p) {
    __shared__ u64 lowest[GROUPS];
    const int group = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    begin_kernel();
    const Scores scores(p, blockIdx.x);
    const u64 end = end_of_keys(p);
    u64 own = NO_KEY;
    LANES(EACH) {
        const int stretch = (member / NEIGHBOURS * EACH + i) * GROUPS + group;
        own = lesser(own, scores(sampled_place(p, stretch) + member % NEIGHBOURS));
    }
    UNROLL for (int step = 1; step < TEAM; step *= 2) own = lesser(own, __shfl_xor_sync(ALL_LANES, own, step));
    own = lesser(own, NO_KEY - GROUPS + group); // no two are equal
    if (member == 0) lowest[group] = own;
    __syncthreads();
    int rank = 0;
    LANES(GROUPS / TEAM) rank += lowest[i * TEAM + member] < own;
    UNROLL for (int step = 1; step < TEAM; step *= 2) rank += __shfl_xor_sync(ALL_LANES, rank, step);
    Screened &screened = ((Screened *)p.screened)[blockIdx.x];
    if (member == 0 && rank == p.short_rank) screened.ends[SHORT_TIER] = lesser(own, end);
    if (member == 0 && rank == p.long_rank) screened.ends[LONG_TIER] = rank == GROUPS - 1 ? end : lesser(own, end);
    if (threadIdx.x == 0) screened.counts[SHORT_TIER] = screened.counts[LONG_TIER] = screened.best = 0;
}
