// How the attention kernels for sm_90 keep their operands in shared memory, for GROUPS consumer warpgroups.
//
// Rows are cut into panels of at most 128 bytes, swizzled.
#pragma once
#include "attention_terms.cuh"
#include "wgmma.cuh"

// ROWS rows of WIDTH elements.
template <int ROWS, int WIDTH> struct Tile {
    static constexpr int ROW_BYTES = WIDTH < 64 ? 2 * WIDTH : 128, PANEL_BYTES = ROWS * ROW_BYTES,
                         BYTES = ROWS * WIDTH * 2;

    DEVICE void load(u32 to, const TensorMap *map, u32 barrier, i32 column, i32 row, i32 head, i32 batch) {
        barrier_expect(barrier, BYTES);
        UNROLL for (int panel = 0; panel < BYTES / PANEL_BYTES; panel++)
            tma_load<4>(to + panel * PANEL_BYTES, map, barrier, {column + 64 * panel, row, head, batch});
    }

    // What to add to a descriptor for 16 elements more along the rows.
    DEVICE int column_step(int step) { return (step / 4 * PANEL_BYTES + step % 4 * 32) / 16; }
};

// COUNT slots that the producer fills and the consumers empty, in turn. Each thread has its own place in the ring.
template <int COUNT, int SLOT_BYTES, class Data, class Barriers> struct Ring : Turn<COUNT> {
    using Turn<COUNT>::slot, Turn<COUNT>::parity, Turn<COUNT>::advance;

    METHOD u32 data() const { return Data::template address<COUNT * SLOT_BYTES, 1024>() + slot * SLOT_BYTES; }
    METHOD u32 full() const { return Barriers::template address<16 * COUNT>() + 16 * slot; }
    METHOD u32 empty() const { return full() + 8; }
    METHOD void await_full() const { barrier_wait(full(), parity); }
    METHOD void await_empty() const { barrier_wait(empty(), parity ^ 1); }

    METHOD void release() {
        if (threadIdx.x % 32 == 0) barrier_arrive(empty());
        advance();
    }

    METHOD void initialize() {
        UNROLL for (slot = 0; slot < COUNT; slot++) {
            barrier_init(full(), 1);
            barrier_init(empty(), 4 * GROUPS);
        }
    }
};

// Starts the products of a warpgroup's queries with a tile of keys.
template <class Queries, class Keys, int COUNT>
DEVICE void start_tile_scores(u32 queries, int group, u32 keys, float (&scores)[COUNT]) {
    const u64 q = matrix_descriptor<Queries::ROW_BYTES>(queries + 64 * group * Queries::ROW_BYTES);
    const u64 k = matrix_descriptor<Keys::ROW_BYTES>(keys);
    wgmma_fence();
    UNROLL for (int step = 0; step < (HEAD_SIZE + 15) / 16; step++)
        wgmma<ELEMENT, ELEMENT>(scores, q + Queries::column_step(step), k + Keys::column_step(step), step > 0);
    wgmma_commit();
}

// Starts adding the weights' product with a tile of values to the sums.
template <class Values, int STEPS, int COUNT>
DEVICE void start_weighted_sums(u32 values, u32 (&weights)[STEPS][4], float (&sums)[COUNT]) {
    const u64 v = matrix_descriptor<Values::ROW_BYTES>(values, 8 * Values::ROW_BYTES, Values::PANEL_BYTES);
    pin_registers(sums);
    UNROLL for (int step = 0; step < STEPS; step++) pin_registers(weights[step]);
    wgmma_fence();
    UNROLL for (int step = 0; step < STEPS; step++)
        wgmma<ELEMENT, ELEMENT, true>(sums, weights[step], v + step * Values::ROW_BYTES, true);
    wgmma_commit();
}
