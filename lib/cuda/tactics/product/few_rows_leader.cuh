// The kernel ahead of few_rows.cu, which every block runs to make its own copy of the product's rows: a norm with
// LEAD_REDUCTIONS sums, or a pointwise kernel with none. `Normed` reads what is summed, and is `Lead`'s anchor.
#pragma once
#include "few_rows_tile.cuh"

#if HAS_LEADER
struct Leader {
    static constexpr int WIDTH = Lead::WIDTH, RUNS = (LENGTH + WIDTH * THREADS - 1) / (WIDTH * THREADS);
    using Values = float[ROWS][RUNS][WIDTH];
    Lead::Column terms[RUNS];

    DEVICE bool exists(int run) {
        return LENGTH % (WIDTH * THREADS) == 0 || (run * THREADS + threadIdx.x) * WIDTH < LENGTH;
    }
    DEVICE int column_of(int run) { return exists(run) ? (run * THREADS + threadIdx.x) * WIDTH : 0; }

    METHOD void load_terms(const Parameters &p) { LANES(RUNS) terms[i] = Lead::column(p, column_of(i)); }

    METHOD Leader(const Parameters &p) {
        constexpr int PADDING = UNITS * INPUT_UNIT - INPUT_BYTES;
        if (LEAD_TERMS_ARE_CONSTANT) load_terms(p);
        for (int at = threadIdx.x; at < PADDING; at += THREADS)
            LANES(ROWS) held_input()[i * INPUT_PITCH + INPUT_BYTES + at] = 0;
    }

    // Sets totals[row][pass] to the sum of the values, or in the last pass that of their squared deviations.
    DEVICE void sum_rows(const Values &values, float (&totals)[ROWS][2], int pass) {
        float *by_warp = LeaderRoom::array<float, 2 * ROWS * WARPS>() + pass * ROWS * WARPS;
        UNROLL for (int row = 0; row < ROWS; row++) {
            const float mean = pass ? totals[row][0] * (1.0f / LENGTH) : 0;
            float sum = 0;
            LANES(RUNS * WIDTH) {
                const float x = exists(i / WIDTH) ? values[row][i / WIDTH][i % WIDTH] - mean : 0;
                sum = pass == LEAD_REDUCTIONS - 1 ? fmaf(x, x, sum) : sum + x;
            }
            LANES(5) sum += __shfl_xor_sync(~0u, sum, 1 << i);
            if (threadIdx.x % 32 == 0) by_warp[row * WARPS + threadIdx.x / 32] = sum;
        }
        __syncthreads();
        LANES(ROWS * WARPS) totals[i / WARPS][pass] += by_warp[i];
    }

    METHOD void make_rows(const Parameters &p) {
        if (!LEAD_TERMS_ARE_CONSTANT) load_terms(p);
        Lead::Loads loads[ROWS][RUNS];
        Values values = {};
        float totals[ROWS][2] = {};
        LANES(ROWS * RUNS) {
            const int row = i / RUNS, run = i % RUNS;
            Lead::Row place;
            place.row = lesser(row, p.rows - 1);
            loads[row][run] = Lead::load(p, place, column_of(run));
#if LEAD_REDUCTIONS
            const Normed::Row by_row = Normed::row(p, place.row);
            const auto normed = Normed::compute(p, by_row, Normed::column(p, column_of(run)),
                                                Normed::load(p, by_row, column_of(run)), column_of(run), nullptr);
            UNROLL for (int k = 0; k < WIDTH; k++) values[row][run][k] = normed.store0[k];
#endif
        }
        LANES(LEAD_REDUCTIONS) sum_rows(values, totals, i);
        UNROLL for (int row = 0; row < ROWS; row++) {
            const Lead::Row by_row = Lead::row(p, lesser(row, p.rows - 1), totals[row]);
            LANES(RUNS) {
                const auto results = Lead::compute(p, by_row, terms[i], loads[row][i], column_of(i),
                                                   (const Lead::Anchor *)values[row][i]);
                using Stored = typename decltype(results.LEAD_RESULT)::Stored;
                if (exists(i)) results.LEAD_RESULT.store((Stored *)(held_input() + row * INPUT_PITCH) + column_of(i));
                if (exists(i) && blockIdx.x == 0 && row < p.rows) Lead::store(p, by_row, column_of(i), results);
            }
        }
    }
};
#else
struct Leader {
    METHOD Leader(const Parameters &) {}
    METHOD void make_rows(const Parameters &) {}
};
#endif
