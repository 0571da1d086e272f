// out[65536]: how many of the floats x[p.count] have each value of their top 16 bits.
//
// Phase 0 clears it. In phase 1 a block counts the usual magnitudes in shared memory, and zeros, which are most of a
// rectified tensor, in registers. Integer additions commute, so the result repeats.

constexpr u32 FIRST_BIN = (127 - 22) << 7, WINDOW = 36 << 7; // from 2^-22 to 2^14

extern "C" __global__ void __launch_bounds__(THREADS) histogram(const __grid_constant__ Parameters p) {
    __shared__ u32 counts[2][WINDOW + 1]; // by sign; the last is for zero
    u64 *out = (u64 *)p.out;
    begin_kernel();
    if (p.phase == 0) {
        out[THREAD_NUMBER] = 0;
        return;
    }
    for (int at = threadIdx.x; at <= WINDOW; at += THREADS) counts[0][at] = counts[1][at] = 0;
    __syncthreads();

    u32 zeros = 0, negative_zeros = 0;
    for (i64 first = (i64)blockIdx.x * THREADS * 4 + threadIdx.x; first < p.count;
         first += (i64)gridDim.x * THREADS * 4) {
        u32 bins[4];
        LANES(4) bins[i] = first + i * THREADS < p.count ? float_to_bits(p.x[first + i * THREADS]) >> 16 : ~0u;
        LANES(4) {
            const u32 place = (bins[i] & 0x7fff) - FIRST_BIN;
            if (bins[i] == 0)
                zeros++;
            else if (bins[i] == 0x8000)
                negative_zeros++;
            else if (place < WINDOW)
                atomicAdd(&counts[bins[i] >> 15][place], 1u);
            else if (bins[i] != ~0u)
                atomicAdd(&out[bins[i]], 1ull);
        }
    }
    if (zeros) atomicAdd(&counts[0][WINDOW], zeros);
    if (negative_zeros) atomicAdd(&counts[1][WINDOW], negative_zeros);
    __syncthreads();

    for (int at = threadIdx.x; at <= WINDOW; at += THREADS)
        LANES(2) if (counts[i][at]) atomicAdd(&out[i << 15 | (at < WINDOW ? FIRST_BIN + at : 0)], (u64)counts[i][at]);
}
