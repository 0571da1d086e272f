// A matrix product with constant weights as wgmma's first operand, so that a tile may have any multiple of 16 rows.
// Rows that are just over a multiple of 64, such as a vision transformer's tokens, then fill the card evenly.
//
// Each of TEAM warpgroups has 64 of a tile's columns. The weights' rows are reordered so that a thread has one run of
// two columns, in a quarter of the rows.
#include "product_tiles.cuh"

// The body's loads go out AHEAD rows before their use, so that the first ones wait behind the product itself.
struct FlippedEpilogue {
    static constexpr int ROWS = TILE_ROWS / 4;
    int first_row, column;
    bool live;
    Body::Column terms;
    Body::Loads loads[ROWS];

    METHOD int row_of(int slot) const { return first_row + slot / 2 * 8 + slot % 2; }
    METHOD Body::Row row(const Parameters &p, int slot) const { return Body::row(p, lesser(row_of(slot), p.rows - 1)); }

    METHOD FlippedEpilogue(const Parameters &p, const Tile &tile) {
        first_row = tile.row + threadIdx.x % 4 * 2, column = tile.column + threadIdx.x / 4 * 2;
        live = column < p.columns;
        if (!live) column = 0;
        terms = Body::column(p, column);
        UNROLL for (int slot = 0; slot < AHEAD && slot < ROWS; slot++) loads[slot] =
            Body::load(p, row(p, slot), column);
    }

    METHOD void finish(const Parameters &p, const Sum (&sums)[SUMS]) {
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            if (slot + AHEAD < ROWS) loads[slot + AHEAD] = Body::load(p, row(p, slot + AHEAD), column);
            const Sum run[] = {sums[slot / 2 * 4 + slot % 2], sums[slot / 2 * 4 + slot % 2 + 2]};
            auto results = Body::compute(p, row(p, slot), terms, loads[slot], column, run);
            pin_registers((u32(&)[sizeof results / 4]) results); // or each row's arithmetic hides behind its own branch
            if (live && row_of(slot) < p.rows) Body::store(p, Body::row(p, row_of(slot)), column, results);
        }
    }
};

DEVICE void consume(const Parameters &p, const Ring &ring, int group) {
    wait_for_inputs();
    u32 step = 0;
    for (int index = blockIdx.x / CLUSTER; index < tile_count(p); index += gridDim.x / CLUSTER, step += p.stages) {
        FlippedEpilogue epilogue(p, locate_tile(p, index));
        Sum sums[1][SUMS];
        start_sums(sums, ring, step, 0, p.stages, group);
        finish_sums(sums, ring, step + p.stages - 1);
        epilogue.finish(p, sums[0]);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void wgmma_flipped(const __grid_constant__ Parameters p) {
    run_roles(p);
}
