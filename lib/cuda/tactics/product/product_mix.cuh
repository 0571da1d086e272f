// An epilogue of two bodies. `Unmixed` is the product's own, and hands its result on as store1. `Mixer` makes each
// MIX_RESULT_GROUP columns from MIX_GROUP of those, reading MIX_INPUTS of them for each, all in its own thread.
//
// MIX_REGISTERS lists, for each input and each of a thread's columns in a group, which of its values that is.
#pragma once
#include "product_epilogue.cuh"

// What `Epilogue` holds for both bodies. A run of the product carries the terms of the result's run at the same place.
struct Body {
    static constexpr int WIDTH = Unmixed::WIDTH;
    static constexpr bool HAS_GAPS = false;
    struct Column {
        Unmixed::Column unmixed;
        Mixer::Column mixer;
    };
    using Anchor = Unmixed::Anchor;
    using Row = Unmixed::Row;
    using Loads = Mixer::Loads;

    DEVICE int result_column(u32 column) { return column / MIX_GROUP * MIX_RESULT_GROUP + column % MIX_RESULT_GROUP; }
    DEVICE Column column(const Parameters &p, int at) {
        return {Unmixed::column(p, at), Mixer::column(p, result_column(at))};
    }
    DEVICE Row row(const Parameters &p, int at) { return Unmixed::row(p, at); }

    DEVICE Loads load(const Parameters &p, const Row &by_row, int at) {
        Mixer::Row row;
        row.row = by_row.row;
        return Mixer::load(p, row, result_column(at));
    }
};

constexpr int GROUP_RUNS = MIX_GROUP / (4 * Body::WIDTH), RESULT_RUNS = MIX_RESULT_GROUP / (4 * Body::WIDTH);

DEVICE Mixer::Row mixer_row(const Parameters &p, int row, const float (&values)[MIX_GROUP / 4]) {
    float sums[2] = {0, 0}, squares[2] = {0, 0};
    if (MIX_REDUCTIONS > 1) LANES(MIX_GROUP / 4) sums[i % 2] += values[i];
    const float sum = MIX_REDUCTIONS > 1 ? quad_sum(sums[0] + sums[1]) : 0;
    if (MIX_REDUCTIONS > 0) LANES(MIX_GROUP / 4) {
            const float apart = MIX_REDUCTIONS > 1 ? values[i] - sum * (1.0f / MIX_GROUP) : values[i];
            squares[i % 2] = fmaf(apart, apart, squares[i % 2]);
        }
    const float totals[] = {sum, MIX_REDUCTIONS > 0 ? quad_sum(squares[0] + squares[1]) : 0};
    return Mixer::row(p, row, totals + (MIX_REDUCTIONS < 2));
}

// In place of Epilogue::finish.
template <bool WHOLE, int ROW_BLOCKS, int SUM_COLUMNS, int RUNS_AHEAD, class Sum, class Terms>
DEVICE void finish_mixed(const Parameters &p, Epilogue<Body, ROW_BLOCKS, SUM_COLUMNS, RUNS_AHEAD> &epilogue,
                         const Sum (&sums)[ROW_BLOCKS][SUM_COLUMNS / 2], Terms terms) {
    constexpr int WIDTH = Body::WIDTH, ROWS = 2 * ROW_BLOCKS, RUNS = SUM_COLUMNS / (4 * WIDTH);
    constexpr bool KEEPS_LOADS = MIX_REPEATS_LOADS && RUNS_AHEAD >= RESULT_RUNS;
    constexpr int REGISTERS[] = {MIX_REGISTERS};
    static_assert(SUM_COLUMNS % MIX_GROUP == 0, "a group straddles two tiles");
    UNROLL for (int first = 0; first < RUNS; first += GROUP_RUNS) {
        if (!WHOLE && epilogue.column_of(first) >= epilogue.column_count) return;
        float values[ROWS][MIX_GROUP / 4];
        UNROLL for (int run = first; run < first + GROUP_RUNS; run++) {
            const Unmixed::Column column = terms(run).unmixed;
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
                Sum gathered[WIDTH];
                gather_run(gathered, sums[slot / 2], run, slot % 2);
                const auto results =
                    Unmixed::compute(p, epilogue.rows[slot], column, {}, epilogue.column_of(run), gathered);
                Unmixed::store(p, epilogue.rows[slot], epilogue.column_of(run), results, epilogue.live[slot]);
                LANES(WIDTH) values[slot][(run - first) * WIDTH + i] = results.store1[i];
            }
        }
        Mixer::Row rows[ROWS];
        LANES(ROWS) rows[i] = mixer_row(p, epilogue.rows[i].row, values[i]);
        UNROLL for (int run = first; run < first + GROUP_RUNS; run++) {
            if (!KEEPS_LOADS && run + RUNS_AHEAD < RUNS) epilogue.template load<WHOLE>(p, run + RUNS_AHEAD);
            if (run - first >= RESULT_RUNS) continue;
            const Mixer::Column column = terms(run).mixer;
            const int at = Body::result_column(epilogue.column_of(0) - threadIdx.x % 4 * WIDTH) +
                           threadIdx.x % 4 * WIDTH + (first / GROUP_RUNS * RESULT_RUNS + run - first) * 4 * WIDTH;
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
                float inputs[MIX_INPUTS * WIDTH];
                LANES(MIX_INPUTS * WIDTH)
                inputs[i] = values[slot][REGISTERS[(i / WIDTH * RESULT_RUNS + run - first) * WIDTH + i % WIDTH]];
                const auto &loads = epilogue.loads[KEEPS_LOADS ? run - first : run][slot];
                const auto results = Mixer::compute(p, rows[slot], column, loads, at, inputs);
                Mixer::store(p, rows[slot], at, results, epilogue.live[slot]);
            }
        }
    }
}
