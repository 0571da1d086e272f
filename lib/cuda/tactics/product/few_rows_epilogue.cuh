// What few_rows.cu does with a tile's sums: the product's own body, and then the kernels that follow it.
//
// A thread has one of the tile's columns, in every ROW_STEP-th row. EACH_FOLLOWER lists the kernels that mix columns
// within a tile. `Body` hands them its result as store1, and p.roles gives each thread one column of one of them.
#pragma once
#include "few_rows_tile.cuh"

using Sum = Body::Anchor;
using Sums = Sum[ROW_BLOCKS][4];
constexpr int ROW_STEP = THREADS / TILE, ROWS_EACH = (ROWS + ROW_STEP - 1) / ROW_STEP;

DEVICE Sum &part_of(int part, int row, int place) {
    return PartRoom::array<Sum, PARTS * ROWS * TILE>()[(part * ROWS + row) * TILE + place];
}

// Leaves a warp's part of a slab's sums for the epilogue.
DEVICE void leave_part(const Sums &sums, int slab, int part) {
    LANES(4 * ROW_BLOCKS) {
        const int row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if (row < ROWS) part_of(part, row, slab * SLAB + i % 4 / 2 * 8 + threadIdx.x % 32 / 4) = sums[i / 4][i % 4];
    }
}

DEVICE int own_place() { return threadIdx.x % TILE; }
DEVICE int own_row(int turn) { return threadIdx.x / TILE + turn * ROW_STEP; }

DEVICE bool has_row(const Parameters &p, int turn) {
    return threadIdx.x < ROW_STEP * TILE && own_row(turn) < ROWS && first_row() + own_row(turn) < p.rows;
}

DEVICE float *mixed_row(int turn) {
    return MixedRoom::array<float, HAS_FOLLOWERS * ROWS * TILE>() + own_row(turn) * TILE;
}

// As few_rows_join.h lays it out.
struct alignas(16) Role {
    i32 follower, column;
    u32 places; // in the tile, a byte for each input
    i32 first_normed;
};

template <class Mixer, int NUMBER, int INPUTS, int REDUCTIONS, int NORMED, bool TERMS_ARE_CONSTANT> struct Follower {
    typename Mixer::Column terms;
    typename Mixer::Loads loads[ROWS_EACH];

    METHOD void choose(const Parameters &p, const Role &role) {
        if (role.follower == NUMBER && TERMS_ARE_CONSTANT) terms = Mixer::column(p, role.column);
    }

    METHOD void load(const Parameters &p, const Role &role) {
        if (role.follower != NUMBER) return;
        if (!TERMS_ARE_CONSTANT) terms = Mixer::column(p, role.column);
        LANES(ROWS_EACH) {
            typename Mixer::Row place;
            place.row = first_row() + own_row(i);
            if (has_row(p, i)) loads[i] = Mixer::load(p, place, role.column);
        }
    }

    DEVICE typename Mixer::Row row_terms(const Parameters &p, int turn, const float *normed) {
        float sums[4] = {}, squares[4] = {};
        if (REDUCTIONS > 1) LANES(NORMED) sums[i % 4] += normed[i];
        const float sum = sums[0] + sums[1] + (sums[2] + sums[3]);
        if (REDUCTIONS > 0) LANES(NORMED) {
                const float apart = normed[i] - sum * (1.0f / NORMED);
                squares[i % 4] = fmaf(apart, apart, squares[i % 4]);
            }
        const float totals[] = {sum, squares[0] + squares[1] + (squares[2] + squares[3])};
        return Mixer::row(p, first_row() + own_row(turn), totals + (REDUCTIONS < 2));
    }

    METHOD void finish(const Parameters &p, const Role &role) const {
        UNROLL for (int turn = 0; turn < ROWS_EACH; turn++) {
            if (role.follower != NUMBER || !has_row(p, turn)) return;
            const auto by_row = row_terms(p, turn, mixed_row(turn) + role.first_normed);
            float inputs[INPUTS];
            LANES(INPUTS) inputs[i] = mixed_row(turn)[role.places >> 8 * i & 0xff];
            Mixer::store(p, by_row, role.column, Mixer::compute(p, by_row, terms, loads[turn], role.column, inputs));
        }
    }
};

struct Epilogue {
    int column;
    Role role;
    Body::Column terms;
    Body::Row rows[ROWS_EACH];
    Body::Loads loads[ROWS_EACH];
#define X(number, ...) Follower<Mixer##number, number, __VA_ARGS__> follower##number;
    EACH_FOLLOWER(X)
#undef X

    // Reads only weights.
    METHOD void choose(const Parameters &p, int tile) {
        column = product_column(tile, own_place());
#if HAS_FOLLOWERS
        role = ((const Role *)p.roles)[tile * TILE + own_place()];
#endif
#define X(number, ...) follower##number.choose(p, role);
        EACH_FOLLOWER(X)
#undef X
    }

    METHOD void await_terms(const Parameters &p) { terms = Body::column(p, lesser(column, COLUMNS - 1)); }

    METHOD void load(const Parameters &p) {
        LANES(ROWS_EACH) {
            if (!has_row(p, i) || column >= COLUMNS) continue;
            rows[i] = Body::row(p, first_row() + own_row(i));
            loads[i] = Body::load(p, rows[i], column);
        }
#define X(number, ...) follower##number.load(p, role);
        EACH_FOLLOWER(X)
#undef X
    }

    // Adds the warps' parts, in order.
    METHOD void finish(const Parameters &p) const {
        __syncthreads();
        UNROLL for (int turn = 0; turn < ROWS_EACH; turn++) {
            if (!has_row(p, turn) || column >= COLUMNS) continue;
            Sum total = 0;
            LANES(PARTS) total += part_of(i, own_row(turn), own_place());
            const Body::Results results = Body::compute(p, rows[turn], terms, loads[turn], column, &total);
            Body::store(p, rows[turn], column, results);
#if HAS_FOLLOWERS
            mixed_row(turn)[own_place()] = results.store1[0];
#endif
        }
        __syncthreads();
#define X(number, ...) follower##number.finish(p, role);
        EACH_FOLLOWER(X)
#undef X
    }
};
