// Runs a generated body over the sums that one thread holds after a tensor-core product.
//
// Of every 8 columns of a product, lane q of each quad holds two. The weights' rows reach the tensor cores reordered,
// so that over 4 WIDTH columns those pairs are the WIDTH adjacent columns from q WIDTH on: a run, which moves to and
// from memory as one vector, with no trip through shared memory.
#pragma once
#include "ampere.cuh"

// Which of 4 WIDTH columns the tensor cores see at `position`.
template <int WIDTH> DEVICE int column_at(int position) {
    const int within = position % (4 * WIDTH);
    return position - within + within / 2 % 4 * WIDTH + within / 8 * 2 + within % 2;
}

// Gathers a run from sums laid out as mma's d. `half` is 0 for a lane's upper row and 1 for the one 8 below.
template <int WIDTH, class Sum, int COUNT>
DEVICE void gather_run(Sum (&to)[WIDTH], const Sum (&sums)[COUNT], int run, int half) {
    UNROLL for (int i = 0; i < WIDTH; i++) to[i] = sums[2 * WIDTH * run + i / 2 * 4 + 2 * half + i % 2];
}

DEVICE float quad_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}

// What a body needs of each run of a tile, kept in shared memory. The spare bytes put a quad's runs in other banks.
template <class Body> struct alignas(16) ColumnSlot {
    typename Body::Column column;
    char spare[16];
};

// A warpgroup's table of those. It is fetched before the product and published behind the last stage, so that nothing
// waits for it.
template <class Body, int RUNS> struct ColumnTable {
    ColumnSlot<Body> *slots;
    typename Body::Column fetched;

    METHOD void fetch(const Parameters &p, int tile_column, int columns) {
        const int mine = tile_column + threadIdx.x % 128 % RUNS * Body::WIDTH;
        if (threadIdx.x % 128 < (RUNS + 31) / 32 * 32) fetched = Body::column(p, mine < columns ? mine : 0);
    }

    METHOD void put() const {
        if (threadIdx.x % 128 < RUNS) slots[threadIdx.x % 128].column = fetched;
    }

    METHOD void publish(int barrier) const {
        named_barrier_sync(barrier, 128);
        put();
        named_barrier_sync(barrier, 128);
    }

    METHOD const typename Body::Column &of_run(int run) const { return slots[4 * run + threadIdx.x % 4].column; }
};

// The same in registers, for a thread whose columns never change. Shared memory gives a warp only one word a cycle of
// these, whatever its lanes have in common, and narrow products need all its cycles.
template <class Body, int RUNS> struct HeldColumns {
    typename Body::Column at[RUNS];

    METHOD void load(const Parameters &p, int tile_column, int columns) {
        UNROLL for (int run = 0; run < RUNS; run++) {
            const int column = tile_column + (4 * run + threadIdx.x % 4) * Body::WIDTH;
            at[run] = Body::column(p, column < columns ? column : 0);
        }
    }
};

struct KeepNothing {
    template <class Results> METHOD void operator()(int, int, const Results &) const {}
};

// A thread's part of a tile: 2 ROW_BLOCKS rows, and a run in every 4 WIDTH of SUM_COLUMNS columns. The body's loads go
// out RUNS_AHEAD runs before their use, so that the first ones wait behind the product itself.
template <class Body, int ROW_BLOCKS, int SUM_COLUMNS, int RUNS_AHEAD> struct Epilogue {
    static constexpr int WIDTH = Body::WIDTH, RUNS = SUM_COLUMNS / (4 * WIDTH), ROWS = 2 * ROW_BLOCKS;
    typename Body::Row rows[ROWS];
    typename Body::Loads loads[RUNS][ROWS];
    bool live[ROWS];
    int first_column, column_count;

    // A negative row is one outside the result: it is computed as row 0, and not stored.
    METHOD void set_row(const Parameters &p, int slot, int row) {
        live[slot] = row >= 0;
        rows[slot] = Body::row(p, greater(row, 0));
    }

    METHOD int column_of(int run) const { return first_column + 4 * WIDTH * run; }

    template <bool WHOLE> METHOD void load(const Parameters &p, int run) {
        const int column = WHOLE || column_of(run) < column_count ? column_of(run) : 0;
        UNROLL for (int slot = 0; slot < ROWS; slot++) loads[run][slot] = Body::load(p, rows[slot], column);
    }

    // WHOLE says that no tile passes the last column.
    template <bool WHOLE> METHOD void start(const Parameters &p, int tile_column, int columns) {
        first_column = tile_column + threadIdx.x % 4 * WIDTH;
        column_count = columns;
        UNROLL for (int run = 0; run < RUNS_AHEAD && run < RUNS; run++) load<WHOLE>(p, run);
    }

    // `terms(run)` gives the run's Body::Column, and `keep(slot, run, results)` sees what is stored.
    // Where the weights have gaps (emit/gaps.h), an infinity or NaN among a row's inputs shows in all its sums, so one
    // of them tells. Such rows are left to the end, when the sums' registers are free.
    template <bool WHOLE, class Sum, class Terms, class Keep = KeepNothing>
    METHOD void finish(const Parameters &p, const Sum (&sums)[ROW_BLOCKS][SUM_COLUMNS / 2], Terms terms,
                       Keep keep = {}) {
        u32 spoilt = 0;
        UNROLL for (int slot = 0; Body::HAS_GAPS && slot < ROWS; slot++) {
            if (live[slot] && !is_finite(sums[slot / 2][slot % 2 * 2])) {
                spoilt |= 1 << slot;
                live[slot] = false;
            }
        }
        finish_live<WHOLE>(p, sums, terms, keep);
        if constexpr (Body::HAS_GAPS) finish_spoilt(p, spoilt);
    }

    METHOD void finish_spoilt(const Parameters &p, u32 slots) const {
        _Pragma("unroll 1") for (int at = 0; slots >> at / RUNS; at++) {
            auto row = rows[0].row;
            float unknown[WIDTH];
            LANES(ROWS) row = i == at / RUNS ? rows[i].row : row;
            LANES(WIDTH) unknown[i] = float_from_bits(0x7fc00000);
            if (slots >> at / RUNS & 1 && column_of(at % RUNS) < column_count)
                finish_run<Body>(p, row, column_of(at % RUNS), unknown);
        }
    }

    template <bool WHOLE, class Sum, class Terms, class Keep>
    METHOD void finish_live(const Parameters &p, const Sum (&sums)[ROW_BLOCKS][SUM_COLUMNS / 2], Terms terms,
                            Keep keep) {
        UNROLL for (int run = 0; run < RUNS; run++) {
            if (run + RUNS_AHEAD < RUNS) load<WHOLE>(p, run + RUNS_AHEAD);
            if (!WHOLE && column_of(run) >= column_count) return;
            const typename Body::Column column = terms(run);
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
#if BODY_GATHERS
                if (!live[slot]) continue; // its sums are no valid index
#endif
                Sum gathered[WIDTH];
                gather_run(gathered, sums[slot / 2], run, slot % 2);
                const auto results = Body::compute(p, rows[slot], column, loads[run][slot], column_of(run), gathered);
                Body::store(p, rows[slot], column_of(run), results, live[slot]);
                keep(slot, run, results);
            }
        }
    }
};
