// Unpacks the weights of int4_product.cu, as that describes them, into FP16 rows of LENGTH: one for each column.
//
// A thread takes one vector of 32 weights. Rows from the last of TILES on are zeros. It reads before its inputs are
// ready, but writes only after, as the kernel ahead may still be using the same workspace.

constexpr int UNIT = 128, TILE_COLUMNS = 32, GROUPS = UNIT / GROUP;

extern "C" __global__ __launch_bounds__(THREADS) void int4_unpack(const __grid_constant__ Parameters p) {
    const int lane = threadIdx.x % 32, vector = threadIdx.x / 32, tile = blockIdx.x / UNITS, unit = blockIdx.x % UNITS;
    Words<4> steps = {};
    float scales[GROUPS] = {}, zeros[GROUPS];
    start_next_kernel();
    if (tile < TILES) steps = ((const Words<4> *)p.weights)[(i64)blockIdx.x * THREADS + threadIdx.x];
    UNROLL for (int group = 0; group < GROUPS; group++) {
        const i64 at = ((i64)blockIdx.x * GROUPS + group) * TILE_COLUMNS + lane / 4 * 4 + vector;
        zeros[group] = ZERO;
        if (tile < TILES) scales[group] = p.scales[at];
#if HAS_ZEROS
        if (tile < TILES) zeros[group] = p.zeros[at];
#endif
    }
    wait_for_inputs();
    u16 *row = p.unpacked + (i64)(tile * TILE_COLUMNS + 8 * vector + lane / 4) * LENGTH;
    UNROLL for (int word = 0; word < 4; word++) {
        const int k = unit * UNIT + 32 * word + 8 * (lane % 4), group = 32 * word / GROUP;
        const auto weight = [&](int nibble) {
            return ((float)(steps.at[word] >> 4 * nibble & 15) - zeros[group]) * scales[group];
        };
        Words<4> halves;
        LANES(4) halves.at[i] = pack_f16(weight(i), weight(i + 4));
        if (k < LENGTH) *(Words<4> *)(row + k) = halves;
    }
}
