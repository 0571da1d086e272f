// Unpacks the weights of int4.cuh into 16-bit rows of LENGTH: one for each column, and zeros up to PADDED_COLUMNS.
//
// A thread takes one vector of 32 weights. It reads before its inputs are ready, but writes only after, as the kernel
// ahead may still be using the same workspace.
#include "int4.cuh"

extern "C" __global__ __launch_bounds__(THREADS) void int4_unpack(const __grid_constant__ Parameters p) {
    const Index vector = THREAD_NUMBER;
    const int column = vector / (LENGTH / 32), first = vector % (LENGTH / 32) * 32;
    Words<4> steps = {};
    float scale = 0, zero = ZERO;
    start_next_kernel();
    if (column < COLUMNS) {
        const i64 at = band_at(column, first / 256) + column % 8 * GROUPS + first % 256 / GROUP;
        steps = ((const Words<4> *)p.weights)[vector];
        scale = p.scales[at];
#if HAS_ZEROS
        zero = p.zeros[at];
#endif
    }
    wait_for_inputs();
    UNROLL for (int nibble = 0; nibble < 4; nibble++) {
        Words<4> halves;
        LANES(4) {
            const float low = ((float)(steps.at[i] >> 4 * nibble & 15) - zero) * scale;
            const float high = ((float)(steps.at[i] >> 4 * (nibble + 4) & 15) - zero) * scale;
            halves.at[i] = LEFT == Element::F16 ? pack_f16(low, high) : pack_bf16(low, high);
        }
        if (column < PADDED_COLUMNS) ((Words<4> *)p.unpacked)[4 * (i64)vector + nibble] = halves;
    }
}
