// A block for each list guesses, from SAMPLES of its scores, a key below which lie all that suppress.cu will need.
// A wrong guess costs time, and changes no result.
#include "candidates.cuh"

// One place in each stretch, chosen by a hash so that no period of the classes or of the image's rows shows.
DEVICE int sampled_place(const Parameters &p, int stretch) {
    const u32 mixed = stretch * 0x9e3779b9U;
    return stretch * p.stretch + (int)((u64)((mixed ^ mixed >> 15) * 0x85ebca6bU) * p.stretch >> 32);
}

extern "C" __global__ void __launch_bounds__(THREADS) sample_scores(const __grid_constant__ Parameters p) {
    __shared__ u64 samples[SAMPLES];
    begin_kernel();
    const Scores scores(p, blockIdx.x);
    LANES(SAMPLES / THREADS) samples[i * THREADS + threadIdx.x] = scores(sampled_place(p, i * THREADS + threadIdx.x));
    __syncthreads();
    const Cut cut =
        cut_keys([&](int at) { return samples[at]; }, SAMPLES, FIRST_KEY, end_of_keys(p), p.rank, p.rank + p.rank / 8);
    if (threadIdx.x == 0) ((Screened *)p.screened)[blockIdx.x] = {cut.end, 0};
}
