// A layer or RMS norm of a product's rows, in its epilogue. `Body` gives the norm's input as NORM_INPUT, and `Norm` is
// the norm's own body, whose reductions are the row's sum (when CENTRED) and its sum of squared deviations.
//
// A row is spread over NORM_PARTS blocks that are neighbours in the grid and work on the same rows at the same time.
// Their warps leave each part's statistics in the workspace, and count their arrivals in a counter of their own.
#pragma once
#include "product_epilogue.cuh"

struct alignas(8) Moments {
    float sum, squares; // the squares are about the part's own mean
};

DEVICE float quad_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}

// Where a warp meets those with the other parts of its rows. The last round's last arrival leaves the counter at 0.
struct Meeting {
    u32 *counter;
    int round;
    bool is_last;

    METHOD void attend() const {
        const u32 everyone = NORM_PARTS * (round + 1);
        __syncwarp();
        if (threadIdx.x % 32 == 0) counter_increment(counter, is_last ? everyone - 1 : ~0u);
        __syncwarp();
        while (is_last ? counter_read(counter) != 0 : counter_read(counter) < everyone) {
        }
    }
};

template <int ROW_BLOCKS, int COLUMNS> struct NormedRows {
    static constexpr int WIDTH = Body::WIDTH, RUNS = COLUMNS / (4 * WIDTH), ROWS = 2 * ROW_BLOCKS;
    decltype(Body::Results::NORM_INPUT) kept[ROWS][RUNS];
    // Of a lane's elements less its first, which is near enough to their mean for one pass to lose little.
    float first[ROWS], sums[ROWS] = {}, squares[ROWS] = {};

    METHOD void keep(int slot, int run, const Body::Results &results) {
        kept[slot][run] = results.NORM_INPUT;
        if (run == 0) first[slot] = CENTRED ? results.NORM_INPUT[0] : 0;
        UNROLL for (int i = 0; i < WIDTH; i++) {
            const float x = results.NORM_INPUT[i] - first[slot];
            sums[slot] += x, squares[slot] = fmaf(x, x, squares[slot]);
        }
        pin_registers(kept[slot][run].words); // or the compiler keeps the floats, in twice the registers
    }

    METHOD Moments moments(int slot) const {
        if (!CENTRED) return {0, quad_sum(squares[slot])};
        const float sum = quad_sum(fmaf(first[slot], COLUMNS / 4, sums[slot])),
                    apart = first[slot] - sum * (1.0f / COLUMNS);
        return {sum, quad_sum(fmaf(apart, fmaf(apart, COLUMNS / 4, 2 * sums[slot]), squares[slot]))};
    }

    // Each lane of a quad reads every fourth part.
    DEVICE Moments merge(const Moments *parts) {
        constexpr int EACH = (NORM_PARTS + 3) / 4;
        Moments own[EACH], all = {0, 0};
        UNROLL for (int i = 0; i < EACH; i++) own[i] =
            4 * i + threadIdx.x % 4 < NORM_PARTS ? parts[4 * i + threadIdx.x % 4] : all;
        UNROLL for (int i = 0; i < EACH; i++) all.sum += own[i].sum;
        all.sum = quad_sum(all.sum);
        UNROLL for (int i = 0; i < EACH; i++) {
            const float apart = own[i].sum * (1.0f / COLUMNS) - all.sum * (1.0f / (COLUMNS * NORM_PARTS));
            if (4 * i + threadIdx.x % 4 < NORM_PARTS) all.squares += fmaf(apart * apart, COLUMNS, own[i].squares);
        }
        return {all.sum, quad_sum(all.squares)};
    }

    template <class Epilogue>
    METHOD void finish(const Parameters &p, const Epilogue &epilogue, const ColumnSlot<Norm> *table,
                       const Meeting &meeting) const {
        const auto parts = [&](int slot) { return (Moments *)p.moments + (i64)epilogue.rows[slot].row * NORM_PARTS; };
        Moments whole[ROWS];
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            whole[slot] = moments(slot);
            if (NORM_PARTS > 1 && epilogue.live[slot] && threadIdx.x % 4 == 0)
                parts(slot)[epilogue.first_column / COLUMNS] = whole[slot];
        }
        if (NORM_PARTS > 1) meeting.attend();
        Norm::Row rows[ROWS];
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            if (NORM_PARTS > 1) whole[slot] = merge(parts(slot));
            const float totals[] = {whole[slot].sum, whole[slot].squares};
            rows[slot] = Norm::row(p, epilogue.rows[slot].row, totals + !CENTRED);
        }
        UNROLL for (int run = 0; run < RUNS; run++) {
            const Norm::Column column = table[4 * run + threadIdx.x % 4].column;
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
                float values[WIDTH];
                UNROLL for (int i = 0; i < WIDTH; i++) values[i] = kept[slot][run][i];
                const auto results = Norm::compute(p, rows[slot], column, {}, epilogue.column_of(run), values);
                if (epilogue.live[slot]) Norm::store(p, rows[slot], epilogue.column_of(run), results);
            }
        }
    }
};
