// The ring of shared-memory stages through which TMA feeds a product to wgmma.
//
// The sum is cut into slices of SLICE_BYTES, by filter tap and then by channel; a stage holds SLICES of them. A slice
// is TILE_ROWS rows of A, and TILE_COLUMNS rows of B for each of its SHARED_TAPS. RESIDENT weights come with the stages
// of the block's first tile, and stay.
//
// With SHARED_TAPS above 1, the taps along a filter's row share one load of A, each starting DILATION_0 pixels after
// the last. Tiles then run over image rows of `pitch` pixels, padding included, and the sums there are dropped.
//
// wgmma's first operand has 64 rows, and its second any multiple of 16. They are A and B, or B and A when FLIPPED.
// The blocks of a MULTICAST cluster share A if SHARING_A says so, and else B. SPARSE weights are packed as
// product_sparse.cuh describes.
#pragma once
#include "wgmma.cuh"

using Sum = Body::Anchor;

constexpr int SUMS = (FLIPPED ? TILE_ROWS : TILE_COLUMNS) / 2;
constexpr int SHARING_B = MULTICAST / SHARING_A;
constexpr int SLICE_ROWS = TILE_ROWS + (SHARED_TAPS - 1) * DILATION_0;
constexpr int A_BYTES = (SLICE_ROWS + 7) / 8 * 8 * SLICE_BYTES;
constexpr int STAGE_B_BYTES = SLICES * SHARED_TAPS * B_BYTES;
constexpr int STAGE_BYTES = SLICES * A_BYTES + (RESIDENT ? 0 : STAGE_B_BYTES);

struct Tile {
    int row, column, batch;
};

#if RESIDENT
constexpr int RESIDENT_BYTES = Parameters::stages * STAGE_B_BYTES;
#else
constexpr int RESIDENT_BYTES = 0;
#endif
constexpr int BARRIER_COUNT = 2 * STAGES + TEAMS + 1;

// The stages, the resident weights and the barriers, in the shared memory that starts at `base`.
struct Ring {
    u32 base;

    METHOD u32 stage(u32 step) const {
        return base + StageMemory::offset<STAGES * STAGE_BYTES>() + step % STAGES * STAGE_BYTES;
    }
    METHOD u32 weights() const { return base + ResidentMemory::offset<RESIDENT_BYTES>(); }
    METHOD u32 stage_weights(u32 step, int number) const {
        return RESIDENT ? weights() + number * STAGE_B_BYTES : stage(step) + SLICES * A_BYTES;
    }
    METHOD u32 barrier(u32 number) const { return base + BarrierMemory::offset<8 * BARRIER_COUNT, 8>() + 8 * number; }
    METHOD u32 full(u32 step) const { return barrier(step % STAGES); }
    METHOD u32 empty(u32 step) const { return barrier(STAGES + step % STAGES); }
    METHOD u32 turn(int team) const { return barrier(2 * STAGES + team); }
    METHOD u32 spare() const { return barrier(2 * STAGES + TEAMS); }
    DEVICE u32 parity(u32 step) { return step / STAGES & 1; }

    // For the first warp.
    METHOD void initialize() const {
        const int lane = threadIdx.x;
        if (lane < STAGES) {
            barrier_init(full(lane), 1);
            barrier_init(empty(lane), 4 * TEAM * MULTICAST);
        }
        if (lane < TEAMS) barrier_init(turn(lane), 4 * TEAM);
        if (lane == 0) barrier_init(spare(), 1);
        barrier_init_fence();
    }

    METHOD void release(u32 step) const {
        const int lane = threadIdx.x % 32;
        if (MULTICAST == 1 && lane == 0) barrier_arrive(empty(step));
        if (MULTICAST > 1 && lane < MULTICAST) cluster_barrier_arrive(cluster_address(empty(step), lane));
    }

    // Teams take the ring in turn: a parity alone cannot tell one lap from the next but one.
    METHOD void await_turn(int team, int round) const {
        const bool goes_first = team == 0; // and so waits for the turn that the round before passed on
        if (TEAMS > 1) barrier_wait(turn(team), (round & 1) ^ goes_first);
    }
    METHOD void pass_turn(int team) const {
        if (TEAMS > 1 && threadIdx.x % 32 == 0) barrier_arrive(turn((team + 1) % TEAMS));
    }
};

// The result's row for a row of a tile, or -1.
DEVICE int result_row(const Parameters &p, const Tile &tile, int row) {
    row += tile.row;
    if (row >= p.rows) return -1;
#if SHARED_TAPS > 1
    const int line = row / p.output_0, x = row - line * (int)p.output_0.value;
    return x < p.width ? line * p.width + x : -1;
#else
    return tile.batch * p.rows + row;
#endif
}

// How many of the result's rows come before this one of the tiles'.
DEVICE int rows_before(const Parameters &p, int row) {
#if SHARED_TAPS > 1
    return row / p.output_0 * p.width + lesser<int>(row % p.output_0, p.width);
#else
    return row;
#endif
}

// Where a tile's rows of A start, as TMA names the place.
struct Corner {
    int at[SPATIAL ? SPATIAL + 2 : BATCHED ? 4 : 2];

    METHOD Corner(const Parameters &p, const Tile &tile) {
        at[0] = GROUP_BYTES ? tile.column / GROUP_COLUMNS * GROUP_BYTES : 0;
        int rest = tile.row;
#define PLACE_AXIS(i) at[i + 1] = rest % p.output_##i * STRIDE_##i - p.before_##i, rest = rest / p.output_##i;
        EACH_AXIS(PLACE_AXIS)
        at[SPATIAL + 1] = rest;
#if BATCHED
        at[2] = A_VARIES_0 ? tile.batch % p.batch_0 : 0;
        at[3] = A_VARIES_1 ? tile.batch / p.batch_0 : 0;
#endif
    }
};

template <int PARTS> DEVICE int own_part() { return PARTS > 1 ? cluster_rank() : 0; }

// Loads this block's part of BYTES, for each of the PARTS blocks that share them.
template <int PARTS, int BYTES, int RANK>
DEVICE void load_part(u32 to, const TensorMap *map, u32 barrier, const int (&at)[RANK]) {
    if constexpr (PARTS == 1)
        tma_load(to, map, barrier, at);
    else
        tma_load_multicast(to + own_part<PARTS>() * (BYTES / PARTS), map, barrier, at, (1 << PARTS) - 1);
}

DEVICE void load_a(const Parameters &p, u32 to, u32 barrier, Corner corner, int slice) {
    const int tap = slice / p.tap_slices * SHARED_TAPS;
    corner.at[0] += slice % p.tap_slices * SLICE_BYTES;
#if SPATIAL
    const int offsets[] = {tap % TAPS_0 * DILATION_0, tap / TAPS_0 % TAPS_1 * DILATION_1,
                           tap / (TAPS_0 * TAPS_1) * DILATION_2};
    u16 narrow[SPATIAL];
    UNROLL for (int axis = 0; axis < SPATIAL; axis++) narrow[axis] = offsets[axis];
    tma_load_im2col<SPATIAL + 2>(to, &p.a, barrier, corner.at, narrow);
#elif BATCHED
    tma_load(to, &p.a, barrier, corner.at);
#else
    corner.at[1] += own_part<SHARING_A>() * (TILE_ROWS / SHARING_A);
    load_part<SHARING_A, A_BYTES>(to, &p.a, barrier, corner.at);
#endif
}

// The tensor map of constant weights has the axes that put their rows in the order that the epilogue wants.
DEVICE void load_b(const Parameters &p, u32 to, u32 barrier, const Tile &tile, int slice) {
    UNROLL for (int shared = 0; shared < SHARED_TAPS; shared++, to += B_BYTES) {
        const int tap = slice / p.tap_slices * SHARED_TAPS + shared;
#if SPARSE
        const int number = (tile.column / TILE_COLUMNS * TAPS_0 * TAPS_1 * TAPS_2 + tap) * (int)p.tap_slices.value +
                           slice % p.tap_slices;
        const int row = (number * SHARING_B + own_part<SHARING_B>()) * (B_BYTES / PACKED_ROW_BYTES / SHARING_B);
        load_part<SHARING_B, B_BYTES>(to, &p.b, barrier, {0, row});
#else
        const int k = tap * TAP_BYTES + slice % p.tap_slices * SLICE_BYTES;
#if BATCHED && REORDERED_BATCHES
        const int block = tile.batch % p.batch_0 * p.b_blocks_0 + tile.batch / p.batch_0 * p.b_blocks_1;
        tma_load<5>(to, &p.b, barrier, {k, 0, 0, 0, block + tile.column / (4 * Body::WIDTH)});
#elif BATCHED
        tma_load(to, &p.b, barrier,
                 {k, tile.column, B_VARIES_0 ? tile.batch % p.batch_0 : 0, B_VARIES_1 ? tile.batch / p.batch_0 : 0});
#else
        const int column = tile.column + own_part<SHARING_B>() * (TILE_COLUMNS / SHARING_B);
        load_part<SHARING_B, B_BYTES>(to, &p.b, barrier, {k, 0, 0, 0, column / ((FLIPPED ? 8 : 4) * Body::WIDTH)});
#endif
#endif
    }
}

DEVICE bool brings_weights(u32 step, int stage) { return !RESIDENT || step == stage; }

// Claims the ring's `step` for the sum's stage number `stage`, and asks for its part of B.
DEVICE void open_stage(const Parameters &p, const Ring &ring, u32 step, const Tile &tile, int stage) {
    barrier_wait(ring.empty(step), ring.parity(step) ^ 1);
    barrier_expect(ring.full(step), SLICES * LOADED_ROWS * SLICE_BYTES + brings_weights(step, stage) * STAGE_B_BYTES);
    if (!brings_weights(step, stage)) return;
    UNROLL for (int i = 0; i < SLICES; i++) load_b(p, ring.stage_weights(step, stage) + i * SHARED_TAPS * B_BYTES,
                                                   ring.full(step), tile, stage * SLICES + i);
}

DEVICE void fill_stage(const Parameters &p, const Ring &ring, u32 step, const Corner &corner, int stage) {
    UNROLL for (int i = 0; i < SLICES; i++)
        load_a(p, ring.stage(step) + i * A_BYTES, ring.full(step), corner, stage * SLICES + i);
}

// Starts the products of one stage, for warpgroup `member` of a team.
DEVICE void multiply_stage(Sum (&sums)[BLOCKS][SUMS], const Ring &ring, u32 step, int stage, int member, bool add) {
    const u32 own_rows = member * BLOCKS * 64 * SLICE_BYTES;
    const u64 a = matrix_descriptor<SLICE_BYTES>(ring.stage(step) + !FLIPPED * own_rows);
    const u64 b = matrix_descriptor<SLICE_BYTES>(ring.stage_weights(step, stage) + FLIPPED * own_rows);
    barrier_wait(ring.full(step), ring.parity(step));
    wgmma_fence();
    UNROLL for (int i = 0; i < SLICES * SHARED_TAPS; i++) {
        UNROLL for (int k = 0; k < USED_BYTES; k += 32) {
            UNROLL for (int block = 0; block < BLOCKS; block++) {
                const int row = block * 64 + i % SHARED_TAPS * DILATION_0;
                const u64 left = a + (i / SHARED_TAPS * A_BYTES + row * SLICE_BYTES + k) / 16;
                const u64 right = b + (i * B_BYTES + k) / 16;
                if constexpr (FLIPPED)
                    wgmma<RIGHT, LEFT>(sums[block], right, left, add || i > 0 || k > 0);
                else
                    wgmma<LEFT, RIGHT>(sums[block], left, right, add || i > 0 || k > 0);
            }
        }
    }
    wgmma_commit();
}

// Starts summing `count` stages from `stage`, which are at the ring's `step`. The last is left running.
DEVICE void start_sums(Sum (&sums)[BLOCKS][SUMS], const Ring &ring, u32 step, int stage, int count, int member) {
    int i = 0;
    _Pragma("unroll 1") do {
        multiply_stage(sums, ring, step + i, stage + i, member, i > 0);
        wgmma_wait<1>();
        if (i > 0) ring.release(step + i - 1);
    }
    while (++i < count)
        ;
}

DEVICE void finish_sums(Sum (&sums)[BLOCKS][SUMS], const Ring &ring, u32 last_step) {
    wgmma_wait<0>();
    ring.release(last_step);
    UNROLL for (int block = 0; block < BLOCKS; block++) pin_registers(sums[block]);
}
