// A layer or RMS norm of a product's rows, in its epilogue. `Body` gives the norm's input as NORM_INPUT, and `Norm` is
// the norm's own body, whose reductions are the row's sum (when CENTRED) and its sum of squared deviations.
//
// A row is spread over NORM_PARTS blocks that are neighbours in the grid and work on the same rows at the same time.
#pragma once
#include "product_epilogue.cuh"

struct Moments {
    float sum, squares; // the squares are about the part's own mean
};

// Where the warps with the parts of some rows swap their moments: a word of 8 bytes for each row and part, in memory
// that starts and ends as zeros. The last two bits of a word tell its round, so that no fence has to order anything.
// Rounds use two sets of words in turn, as no warp gets more than one round ahead of another.
template <int ROWS> struct Meeting {
    static constexpr int WORDS = 8 * ROWS * NORM_PARTS, EACH = (NORM_PARTS + 3) / 4, ROOM = 2 * WORDS + 4;
    u64 *words; // and after them, a count of the warps that are done
    int round;

    METHOD u32 mark() const { return 1 + round / 2 % 2; }
    METHOD u64 *word(int slot, int part) const {
        return words + round % 2 * WORDS + ((part * ROWS + slot) * 8 + threadIdx.x % 32 / 4);
    }
    DEVICE int part(int i) { return lesser(4 * i + (int)(threadIdx.x % 4), NORM_PARTS - 1); }

    METHOD void post(int slot, int own_part, Moments moments) const {
        const u32 squares = float_to_bits(moments.squares) & ~3u | mark();
        if (threadIdx.x % 4 == 0) store_relaxed(word(slot, own_part), (u64)squares << 32 | float_to_bits(moments.sum));
    }

    // Each lane of a quad gets every fourth part.
    METHOD void collect(Moments (&parts)[ROWS][EACH]) const {
        for (bool complete = false; !complete; complete = __all_sync(~0u, complete)) {
            complete = true;
            UNROLL for (int i = 0; i < ROWS * EACH; i++) {
                const u64 got = load_relaxed(word(i / EACH, part(i % EACH)));
                parts[i / EACH][i % EACH] = {float_from_bits((u32)got), float_from_bits(got >> 32 & ~3u)};
                complete &= (got >> 32 & 3) == mark();
            }
        }
    }

    // After the last round. The last warp to leave clears the words.
    METHOD void leave() const {
        u32 before = 0;
        if (threadIdx.x % 32 == 0) before = atomicInc((u32 *)(words + 2 * WORDS), NORM_PARTS - 1);
        if (__shfl_sync(~0u, before, 0) < NORM_PARTS - 1) return;
        for (int i = threadIdx.x % 32; i < 2 * WORDS; i += 32) store_relaxed(words + i, 0);
    }
};

template <int ROW_BLOCKS, int COLUMNS> struct NormedRows {
    static constexpr int WIDTH = Body::WIDTH, RUNS = COLUMNS / (4 * WIDTH), ROWS = 2 * ROW_BLOCKS;
    float values[ROWS][RUNS][WIDTH];

    METHOD void keep(int slot, int run, const Body::Results &results) {
        UNROLL for (int i = 0; i < WIDTH; i++) values[slot][run][i] = results.NORM_INPUT[i];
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
        UNROLL for (int i = 0; i < EACH; i++) all.sum += 4 * i + threadIdx.x % 4 < NORM_PARTS ? own[i].sum : 0;
        all.sum = quad_sum(all.sum);
        UNROLL for (int i = 0; i < EACH; i++) {
            const float apart = own[i].sum * (1.0f / COLUMNS) - all.sum * (1.0f / (COLUMNS * NORM_PARTS));
            if (4 * i + threadIdx.x % 4 < NORM_PARTS) all.squares += fmaf(apart * apart, COLUMNS, own[i].squares);
        }
        return {all.sum, quad_sum(all.squares)};
    }

    template <class Epilogue>
    METHOD void finish(const Parameters &p, const Epilogue &epilogue, const ColumnSlot<Norm> *table,
                       const Meeting<ROWS> &meeting) const {
        Moments whole[ROWS], parts[ROWS][Meeting<ROWS>::EACH];
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            whole[slot] = moments(slot);
            if (NORM_PARTS > 1) meeting.post(slot, epilogue.first_column / COLUMNS, whole[slot]);
        }
        if (NORM_PARTS > 1) meeting.collect(parts);
        Norm::Row rows[ROWS];
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            if (NORM_PARTS > 1) whole[slot] = merge(parts[slot]);
            const float totals[] = {whole[slot].sum, whole[slot].squares};
            rows[slot] = Norm::row(p, epilogue.rows[slot].row, totals + !CENTRED);
        }
        UNROLL for (int run = 0; run < RUNS; run++) {
            const Norm::Column column = table[4 * run + threadIdx.x % 4].column;
            UNROLL for (int slot = 0; slot < ROWS; slot++) {
                const auto results =
                    Norm::compute(p, rows[slot], column, {}, epilogue.column_of(run), values[slot][run]);
                if (epilogue.live[slot]) Norm::store(p, rows[slot], epilogue.column_of(run), results);
            }
        }
    }
};
