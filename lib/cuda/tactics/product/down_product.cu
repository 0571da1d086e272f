// Integer weights times matrices of bytes that are summed down their columns, as a layer that mixes tokens is: the
// input and the result both have the channels adjacent. By mma.sync, with no shared memory and no barrier.
//
// A warp holds 32 columns of one matrix in registers, transposed as they arrive. SHARES warps take the same columns,
// and blocks of 16 rows in turn. The weights are [blocks][STEPS][32 lanes] of mma's a, with zeros past both edges.
// The matrices' rows start at whole words, and their columns are a multiple of 8.
#include "ampere.cuh"

constexpr int TILES = 4; // lane l loads the columns from 4 (l / 4), and gives one to each
constexpr int HELD_STEPS = STEPS < 8 ? STEPS : 8;
using Fragment = Packed<I32, 4>;

DEVICE void transpose_bytes(u32 (&words)[4]) {
    const u32 low[] = {__byte_perm(words[0], words[1], 0x5140), __byte_perm(words[2], words[3], 0x5140)};
    const u32 high[] = {__byte_perm(words[0], words[1], 0x7362), __byte_perm(words[2], words[3], 0x7362)};
    LANES(2) words[i] = __byte_perm(low[0], low[1], i ? 0x7632 : 0x5410);
    LANES(2) words[2 + i] = __byte_perm(high[0], high[1], i ? 0x7632 : 0x5410);
}

DEVICE Fragment load_weights(const Parameters &p, int block, int step) {
    return Fragment::load(p.weights + ((block * STEPS + step) * 32 + threadIdx.x % 32) * 4);
}

// For each half of a step, four terms of each tile's column.
DEVICE void load_columns(const Parameters &p, u32 (&terms)[2 * STEPS][TILES], const u8 *column) {
    const int first = threadIdx.x % 4 * 4;
    column += (i64)first * p.row_bytes;
    UNROLL for (int half = 0; half < 2 * STEPS; half++) LANES(4) {
        const int row = 16 * half + i;
        const bool exists = row + 12 < DEPTH || row + first < DEPTH;
        terms[half][i] = exists ? *(const u32 *)(column + (i64)row * p.row_bytes) : 0;
    }
    LANES(2 * STEPS) transpose_bytes(terms[i]);
}

extern "C" __global__ __launch_bounds__(THREADS) void down_product(const __grid_constant__ Parameters p) {
    const int warp = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, group = threadIdx.x % 32 / 4;
    const int matrix = warp / SHARES / p.strips, strip = warp / SHARES % p.strips * 32;
    const int column = strip + threadIdx.x % 4 * Body::WIDTH, own_column = column < p.columns ? column : 0;
    Fragment held[HELD_STEPS];
    start_next_kernel();
    LANES(HELD_STEPS) held[i] = load_weights(p, warp % SHARES, i);
    wait_for_inputs();
    if (matrix >= p.matrices) return;

    u32 terms[2 * STEPS][TILES];
    const Body::Column by_column = Body::column(p, own_column);
    load_columns(p, terms, p.b + (i64)matrix * p.matrix_bytes + lesser<int>(strip + 4 * group, p.columns - 4));
    _Pragma("unroll 1") for (int block = warp % SHARES; 16 * block < ROWS; block += SHARES) {
        Body::Row rows[2];
        Body::Loads loads[2];
        LANES(2) rows[i] = Body::row(p, (Body::RowIndex)matrix * ROWS + lesser(16 * block + 8 * i + group, ROWS - 1));
        LANES(2) loads[i] = Body::load(p, rows[i], own_column);
        int sums[TILES][4] = {};
        UNROLL for (int step = 0; step < STEPS; step++) {
            const Fragment a = step < HELD_STEPS ? held[step % HELD_STEPS] : load_weights(p, block, step);
            LANES(TILES) mma<LEFT, RIGHT>(sums[i], a.words, terms[2 * step][i], terms[2 * step + 1][i]);
        }
        if (16 * (block + SHARES) < ROWS) LANES(HELD_STEPS) held[i] = load_weights(p, block + SHARES, i);
        UNROLL for (int half = 0; half < 2; half++) {
            if (16 * block + 8 * half + group >= ROWS || column >= p.columns) continue;
            int run[Body::WIDTH];
            LANES(Body::WIDTH) run[i] = sums[i % TILES][2 * half + i / TILES];
            Body::store(p, rows[half], column, Body::compute(p, rows[half], by_column, loads[half], column, run));
        }
    }
}
