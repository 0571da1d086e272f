// A layer or RMS norm of a product's rows, in its epilogue. `Norm` is the norm's own body, whose reductions are the
// row's sum (when CENTRED) and its sum of squared deviations.
//
// A row is spread over PARTS warps with COLUMNS columns each, which work on it at the same time.
#pragma once
#include "norm_meetings.cuh"
#include "product_epilogue.cuh"

template <class Norm, int ROW_BLOCKS, int COLUMNS, int PARTS> struct NormedRows {
    static constexpr int WIDTH = Norm::WIDTH, RUNS = COLUMNS / (4 * WIDTH), ROWS = 2 * ROW_BLOCKS;
    static constexpr bool CENTRED = Norm::CENTRED;
    float values[ROWS][RUNS][WIDTH];

    template <class Results> METHOD void keep(int slot, int run, const Results &results) {
        UNROLL for (int i = 0; i < WIDTH; i++) values[slot][run][i] = Norm::input(results)[i];
    }

    METHOD Moments moments(int slot) const {
        float sums[2] = {0, 0}, squares[2] = {0, 0};
        UNROLL for (int i = 0; CENTRED && i < RUNS * WIDTH; i++) sums[i % 2] += values[slot][i / WIDTH][i % WIDTH];
        const float sum = CENTRED ? quad_sum(sums[0] + sums[1]) : 0;
        UNROLL for (int i = 0; i < RUNS * WIDTH; i++) {
            const float apart = values[slot][i / WIDTH][i % WIDTH] - sum * (1.0f / COLUMNS);
            squares[i % 2] = fmaf(apart, apart, squares[i % 2]);
        }
        return {sum, quad_sum(squares[0] + squares[1])};
    }

    template <int EACH> DEVICE Moments merge(const Moments (&own)[EACH]) {
        Moments all = {0, 0};
        UNROLL for (int i = 0; i < EACH; i++) all.sum += 4 * i + threadIdx.x % 4 < PARTS ? own[i].sum : 0;
        all.sum = quad_sum(all.sum);
        UNROLL for (int i = 0; i < EACH; i++) {
            const float apart = own[i].sum * (1.0f / COLUMNS) - all.sum * (1.0f / (COLUMNS * PARTS));
            if (4 * i + threadIdx.x % 4 < PARTS) all.squares += fmaf(apart * apart, COLUMNS, own[i].squares);
        }
        return {all.sum, quad_sum(all.squares)};
    }

    // `table` starts at the part's first run, and `keep(slot, run, results)` sees what is stored.
    template <class Epilogue, class Meeting, class Keep = KeepNothing>
    METHOD void finish(const Parameters &p, const Epilogue &epilogue, const ColumnSlot<Norm> *table, Meeting meeting,
                       Keep keep = {}) const {
        Moments whole[ROWS], parts[ROWS][Meeting::EACH];
        UNROLL for (int slot = 0; slot < ROWS; slot++) whole[slot] = moments(slot);
        if (PARTS > 1) meeting.swap(epilogue.first_column / COLUMNS, whole, parts);
        typename Norm::Row rows[ROWS];
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            if (PARTS > 1) whole[slot] = merge(parts[slot]);
            const float totals[] = {whole[slot].sum, whole[slot].squares};
            rows[slot] = Norm::row(p, epilogue.rows[slot].row, totals + !CENTRED);
        }
        UNROLL for (int run = 0; run < RUNS; run++) {
            const typename Norm::Column column = table[4 * run + threadIdx.x % 4].column;
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
                const auto results =
                    Norm::compute(p, rows[slot], column, {}, epilogue.column_of(run), values[slot][run]);
                Norm::store(p, rows[slot], epilogue.column_of(run), results, epilogue.live[slot]);
                keep(slot, run, results);
            }
        }
        if (PARTS > 1) meeting.leave();
    }
};
