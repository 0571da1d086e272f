// A matrix product or convolution by mma.sync, for sm_80 and later, with the generated body as its epilogue.
//
// A block computes one tile, with ROW_WARPS x COLUMN_WARPS warps of 16 BLOCKS rows by WARP_COLUMNS columns. All threads
// copy 16-byte pieces of both operands through STAGES stages of SLICE_BYTES. The sum runs over taps of `tap_bytes`
// each, of which the first `channel_bytes` are read from A and the rest are zeros.
#include "ampere.cuh"
#include "descriptor.cuh"
#include "product_epilogue.cuh"
#if HAS_MIX
#include "product_mix.cuh"
#endif

using Sum = Body::Anchor;

constexpr int SUMS = WARP_COLUMNS / 2;
constexpr int TILE_ROWS = ROW_WARPS * BLOCKS * 16, TILE_COLUMNS = COLUMN_WARPS * WARP_COLUMNS;
constexpr int A_BYTES = TILE_ROWS * SLICE_BYTES, STAGE_BYTES = A_BYTES + TILE_COLUMNS * SLICE_BYTES;
constexpr int PIECES = SLICE_BYTES / 16, ROWS_A_PASS = THREADS / PIECES, STEPS = SLICE_BYTES / 32;
constexpr int A_PASSES = TILE_ROWS / ROWS_A_PASS, B_PASSES = (TILE_COLUMNS + ROWS_A_PASS - 1) / ROWS_A_PASS;

struct Tile {
    int row, column, batch;
};

// One thread's part of the copying: the same piece of a row in each pass. Rows past the last are zeros.
struct Copier {
    const u8 *a[A_PASSES], *b[B_PASSES];
    int corner[A_PASSES][3];        // of each row's window
    u32 a_passes = 0, b_passes = 0; // a bit for each that has a row
    int channel_bytes;              // fewer for the last of joined groups

    METHOD void place_row(const Parameters &p, int pass, int rest) {
#define PLACE_AXIS(i)                                                                                                  \
    corner[pass][i] = rest % p.output_##i * STRIDE_##i - p.before_##i, rest = rest / p.output_##i;                     \
    a[pass] += (i64)corner[pass][i] * p.bytes_##i;
        EACH_AXIS(PLACE_AXIS)
        a[pass] += (i64)rest * p.a_row_bytes;
    }

    METHOD Copier(const Parameters &p, const Tile &tile) {
        const i64 inner = tile.batch % p.batch_0, outer = tile.batch / p.batch_0;
        const int row = threadIdx.x / PIECES, group_start = tile.column / GROUP_COLUMNS * GROUP_BYTES;
        channel_bytes = GROUP_BYTES ? lesser<int>(GROUP_BYTES, p.pixel_bytes - group_start) : p.pixel_bytes;
        UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
            a[pass] = p.a + inner * p.a_batch_0 + outer * p.a_batch_1 + group_start;
            place_row(p, pass, lesser(tile.row + row + pass * ROWS_A_PASS, p.rows - 1));
            a_passes |= (tile.row + row + pass * ROWS_A_PASS < p.rows) << pass;
        }
        UNROLL for (int pass = 0; pass < B_PASSES; pass++) {
            const int wanted = tile.column + column_at<Body::WIDTH>(row + pass * ROWS_A_PASS);
            const i64 column = lesser<int>(wanted, p.columns - 1);
            b_passes |= (WHOLE_TILES || wanted < p.columns) << pass;
            b[pass] = p.b + inner * p.b_batch_0 + outer * p.b_batch_1 + column * p.b_row_bytes;
        }
    }

    METHOD void copy(const Parameters &p, u32 to, int stage) const {
        const int k = stage * SLICE_BYTES + threadIdx.x % PIECES * 16;
        const int tap = SPATIAL ? k / p.tap_bytes : 0, channel = k - tap * (int)p.tap_bytes.value;
        const int bytes = tap < TAPS_0 * TAPS_1 * TAPS_2 ? greater(lesser(channel_bytes - channel, 16), 0) : 0;
        const int reach[] = {tap % TAPS_0 * DILATION_0, tap / TAPS_0 % TAPS_1 * DILATION_1,
                             tap / (TAPS_0 * TAPS_1) * DILATION_2};
        i64 offset = channel;
#define ADD_REACH(i) offset += (i64)reach[i] * p.bytes_##i;
        EACH_AXIS(ADD_REACH)
        to += swizzled<SLICE_BYTES>(threadIdx.x * 16);
        UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
            bool inside = bytes > 0 && a_passes >> pass & 1;
#define CHECK_INSIDE(i) inside &= (u32)(corner[pass][i] + reach[i]) < (u32)p.input_##i;
            EACH_AXIS(CHECK_INSIDE)
            copy_async(to + pass * THREADS * 16, inside ? a[pass] + offset : p.a, inside ? bytes : 0);
        }
        UNROLL for (int pass = 0; pass < B_PASSES; pass++) if (TILE_COLUMNS % ROWS_A_PASS == 0 ||
                                                               threadIdx.x / PIECES + pass * ROWS_A_PASS < TILE_COLUMNS)
            copy_async(to + A_BYTES + pass * THREADS * 16, b[pass] + (bytes > 0 ? k : 0),
                       b_passes >> pass & 1 ? bytes : 0);
    }
};

// A warp's operands for 32 bytes of the sum.
struct Fragments {
    u32 a[BLOCKS][4], b[WARP_COLUMNS / 16][4];

    METHOD void load(u32 stage, int step) {
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        const int a_row = warp / COLUMN_WARPS * BLOCKS * 16 + lane % 16;
        const int b_row = TILE_ROWS + warp % COLUMN_WARPS * WARP_COLUMNS + lane / 16 * 8 + lane % 8;
        const u32 a_at = stage + swizzled<SLICE_BYTES>(a_row * SLICE_BYTES + step * 32 + lane / 16 * 16);
        const u32 b_at = stage + swizzled<SLICE_BYTES>(b_row * SLICE_BYTES + step * 32 + lane / 8 % 2 * 16);
        UNROLL for (int i = 0; i < BLOCKS; i++) load_matrices(a[i], a_at + i * 16 * SLICE_BYTES);
        UNROLL for (int i = 0; i < WARP_COLUMNS / 16; i++) load_matrices(b[i], b_at + i * 16 * SLICE_BYTES);
    }

    METHOD void multiply(Sum (&sums)[BLOCKS][SUMS]) const {
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            UNROLL for (int j = 0; j < WARP_COLUMNS / 8; j++) mma<LEFT, RIGHT>(
                *(Sum(*)[4]) & sums[block][4 * j], a[block], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
    }
};

// FP8 sums keep only about 14 bits, so long ones move to FP32 totals every PROMOTE stages.
DEVICE void move_sums(Sum (&to)[BLOCKS][SUMS], Sum (&from)[BLOCKS][SUMS]) {
    UNROLL for (int i = 0; i < BLOCKS * SUMS; i++) to[i / SUMS][i % SUMS] += from[i / SUMS][i % SUMS],
        from[i / SUMS][i % SUMS] = 0;
}

// Each step's fragments are loaded during the step before, across stages too.
DEVICE void sum_tile(const Parameters &p, const Copier &copier, Sum (&sums)[BLOCKS][SUMS]) {
    const u32 base = StageMemory::address<STAGES * STAGE_BYTES>();
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
        if (stage < p.stages) copier.copy(p, base + stage * STAGE_BYTES, stage);
        copy_async_commit();
    }
    copy_async_wait<STAGES - 2>();
    __syncthreads();
    Fragments fragments[2];
    Sum totals[BLOCKS][SUMS] = {};
    u32 reading = base, writing = base + (STAGES - 1) * STAGE_BYTES;
    fragments[0].load(reading, 0);
    _Pragma("unroll 1") for (int stage = 0; stage < p.stages; stage++) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                copy_async_wait<STAGES - 2>();
                __syncthreads();
                writing = reading;
                reading = reading == base + (STAGES - 1) * STAGE_BYTES ? base : reading + STAGE_BYTES;
            }
            fragments[(step + 1) % 2].load(reading, (step + 1) % STEPS);
            if (step == 0 && stage + STAGES - 1 < p.stages) copier.copy(p, writing, stage + STAGES - 1);
            if (step == 0) copy_async_commit();
            fragments[step % 2].multiply(sums);
        }
        if (PROMOTE && (stage + 1) % (PROMOTE + !PROMOTE) == 0) move_sums(totals, sums);
    }
    if (PROMOTE) move_sums(sums, totals);
}

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void mma_product(const __grid_constant__ Parameters p) {
    const int index = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, line = index / p.column_tiles;
    const Tile tile = {line % p.row_tiles * TILE_ROWS, index % p.column_tiles * TILE_COLUMNS, line / p.row_tiles};
    const Copier copier(p, tile);
    start_next_kernel();
    wait_for_inputs();

    Epilogue<Body, BLOCKS, WARP_COLUMNS, AHEAD> epilogue;
    auto start_epilogue = [&] {
        const int warp = threadIdx.x / 32, first = tile.row + warp / COLUMN_WARPS * BLOCKS * 16 + threadIdx.x % 32 / 4;
        UNROLL for (int slot = 0; slot < 2 * BLOCKS; slot++)
            epilogue.set_row(p, slot, first + 8 * slot < p.rows ? tile.batch * p.rows + first + 8 * slot : -1);
        epilogue.start<WHOLE_TILES>(p, tile.column + warp % COLUMN_WARPS * WARP_COLUMNS, p.columns);
    };
    Sum sums[BLOCKS][SUMS] = {};
    if (EARLY_LOADS) start_epilogue();
    sum_tile(p, copier, sums);
    if (!EARLY_LOADS) start_epilogue();
    const auto terms = [&](int run) { return Body::column(p, epilogue.column_of(run)); };
#if HAS_MIX
    finish_mixed<WHOLE_TILES>(p, epilogue, sums, terms);
#else
    epilogue.finish<WHOLE_TILES>(p, sums, terms);
#endif
}
