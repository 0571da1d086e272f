// The stages of shared memory through which a block feeds one tile of a product to mma.sync.
//
// The tile has ROW_WARPS x COLUMN_WARPS warps of 16 BLOCKS rows by WARP_COLUMNS columns. All threads copy 16-byte
// pieces of both operands through STAGES stages of SLICE_BYTES. The sum runs over taps of `tap_bytes` each, of which
// the first `channel_bytes` are read from A and the rest are zeros. A stage has B_ROWS rows of B: one for each column,
// or fewer for SPARSE weights, whose stages are packed one after another.
#pragma once
#include "ampere.cuh"
#include "descriptor.cuh"
#include "product_epilogue.cuh"

using Sum = Body::Anchor;

constexpr int TILE_ROWS = ROW_WARPS * BLOCKS * 16, TILE_COLUMNS = COLUMN_WARPS * WARP_COLUMNS;
constexpr int A_BYTES = TILE_ROWS * SLICE_BYTES, STAGE_BYTES = A_BYTES + B_ROWS * SLICE_BYTES;
constexpr int PIECES = SLICE_BYTES / 16, ROWS_A_PASS = THREADS / PIECES, STEPS = SLICE_BYTES / 32;
constexpr int A_PASSES = TILE_ROWS / ROWS_A_PASS, B_PASSES = (B_ROWS + ROWS_A_PASS - 1) / ROWS_A_PASS;

struct Tile {
    int row, column, batch;
};

DEVICE Tile own_tile(const Parameters &p) {
    const int index = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, line = index / p.column_tiles;
    return {line % p.row_tiles * TILE_ROWS, index % p.column_tiles * TILE_COLUMNS, line / p.row_tiles};
}

// A thread's pieces of a stage on their way to shared memory: A's passes, then B's.
struct Transit {
    static constexpr int PASSES = A_PASSES + B_PASSES;

    DEVICE bool takes_part(int pass) {
        return pass < A_PASSES || B_ROWS % ROWS_A_PASS == 0 ||
               threadIdx.x / PIECES + pass * ROWS_A_PASS < TILE_ROWS + B_ROWS;
    }
    DEVICE u32 place(u32 stage, int pass) {
        return stage + swizzled<SLICE_BYTES>(threadIdx.x * 16) + pass * THREADS * 16;
    }
#if COPIES_ASYNC
    METHOD void start(u32 stage, int pass, const u8 *from, bool exists, int bytes) {
        if (takes_part(pass)) copy_async(place(stage, pass), from, exists ? bytes : 0);
    }
    METHOD void finish(u32) { copy_async_wait<STAGES - 2>(); }
#else
    // The pieces wait in registers while the stage before is multiplied.
    static_assert(STAGES == 2, "only one stage can be on its way");
    Words<4> pieces[PASSES];
    int piece_bytes;

    METHOD void start(u32, int pass, const u8 *from, bool exists, int bytes) {
        pieces[pass] = fetch_piece(from, exists && takes_part(pass));
        piece_bytes = bytes;
    }
    METHOD void finish(u32 stage) {
        LANES(PASSES) if (takes_part(i)) put_piece(place(stage, i), pieces[i], WHOLE_PIECES ? 16 : piece_bytes);
    }
#endif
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
#if SPARSE
            const i64 first = (i64)(tile.column / TILE_COLUMNS) * p.stages * B_ROWS;
            b[pass] = p.b + first * SLICE_BYTES + (pass * THREADS + threadIdx.x) * 16;
#else
            const int wanted = tile.column + column_at<Body::WIDTH>(row + pass * ROWS_A_PASS);
            const i64 column = lesser<int>(wanted, p.columns - 1);
            b_passes |= (WHOLE_TILES || wanted < p.columns) << pass;
            b[pass] = p.b + inner * p.b_batch_0 + outer * p.b_batch_1 + column * p.b_row_bytes;
#endif
        }
    }

    METHOD void copy(const Parameters &p, Transit &transit, u32 to, int stage) const {
        const int k = stage * SLICE_BYTES + threadIdx.x % PIECES * 16;
        const int tap = SPATIAL ? k / p.tap_bytes : 0, channel = k - tap * (int)p.tap_bytes.value;
        const int bytes = tap < TAPS_0 * TAPS_1 * TAPS_2 ? greater(lesser(channel_bytes - channel, 16), 0) : 0;
        const int reach[] = {tap % TAPS_0 * DILATION_0, tap / TAPS_0 % TAPS_1 * DILATION_1,
                             tap / (TAPS_0 * TAPS_1) * DILATION_2};
        i64 offset = channel;
#define ADD_REACH(i) offset += (i64)reach[i] * p.bytes_##i;
        EACH_AXIS(ADD_REACH)
        UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
            bool inside = bytes > 0 && a_passes >> pass & 1;
#define CHECK_INSIDE(i) inside &= (u32)(corner[pass][i] + reach[i]) < (u32)p.input_##i;
            EACH_AXIS(CHECK_INSIDE)
            transit.start(to, pass, inside || !COPIES_ASYNC ? a[pass] + offset : p.a, inside, bytes);
        }
        LANES(B_PASSES) {
            if (SPARSE)
                transit.start(to, A_PASSES + i, b[i] + stage * B_ROWS * SLICE_BYTES, true, 16);
            else
                transit.start(to, A_PASSES + i, b[i] + (bytes > 0 ? k : 0), bytes > 0 && b_passes >> i & 1, bytes);
        }
    }
};

// FP8 sums keep only about 14 bits, so long ones move to FP32 totals every PROMOTE stages.
template <int SETS, int SUMS> DEVICE void move_sums(Sum (&to)[SETS][SUMS], Sum (&from)[SETS][SUMS]) {
    UNROLL for (int i = 0; i < SETS * SUMS; i++) {
        to[i / SUMS][i % SUMS] += from[i / SUMS][i % SUMS];
        from[i / SUMS][i % SUMS] = 0;
    }
}

// Each step's fragments are loaded during the step before, across stages too.
template <class Fragments, int SETS, int SUMS>
DEVICE void sum_tile(const Parameters &p, const Copier &copier, Sum (&sums)[SETS][SUMS]) {
    const u32 base = StageMemory::address<STAGES * STAGE_BYTES>();
    Transit transit = {};
    const auto copy = [&](u32 to, int stage) {
        if (stage < p.stages) copier.copy(p, transit, to, stage);
        copy_async_commit();
    };
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) copy(base + stage * STAGE_BYTES, stage);
    transit.finish(base);
    __syncthreads();
    Fragments fragments[2];
    Sum totals[SETS][SUMS] = {};
    u32 reading = base, writing = base + (STAGES - 1) * STAGE_BYTES;
    fragments[0].load(reading, 0);
    if (!COPIES_ASYNC) copy(writing, 1);
    _Pragma("unroll 1") for (int stage = 0; stage < p.stages; stage++) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                writing = reading;
                reading = reading == base + (STAGES - 1) * STAGE_BYTES ? base : reading + STAGE_BYTES;
                transit.finish(reading);
                __syncthreads();
            }
            fragments[(step + 1) % 2].load(reading, (step + 1) % STEPS);
            if (COPIES_ASYNC && step == 0) copy(writing, stage + STAGES - 1);
            if (!COPIES_ASYNC && step == STEPS - 1) copy(writing, stage + 2);
            fragments[step % 2].multiply(sums, step);
        }
        if (PROMOTE && (stage + 1) % (PROMOTE + !PROMOTE) == 0) move_sums(totals, sums);
    }
    if (PROMOTE) move_sums(sums, totals);
}
