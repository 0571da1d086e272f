// What the tensor-core attention kernels share: a warp's running softmax over 16 queries, KEYS keys at a time.
//
// Scores keep their own unit until the row's maximum is subtracted, so a bias as low as -FLT_MAX stays finite, and a
// row that is all masked comes out as the plain formula gives it.
#pragma once
#include "ampere.cuh"
#include "product_epilogue.cuh"
#include "scores.cuh"

// A row's maximum may lag by this much, which makes rescaling rare. The weights then stay far within FP16's range.
constexpr float MAXIMUM_LAG = 4;
// Past this, a maximum that is first multiplied by LOG2_E is too coarse to subtract, or overflows.
constexpr float LARGEST_FOLDED_MAXIMUM = 64;

DEVICE float row_maximum(const float (&scores)[KEYS / 2], int r) {
    float even = scores[2 * r], odd = scores[2 * r + 1];
    UNROLL for (int j = 1; j < KEYS / 8; j++) {
        even = fmaxf(even, scores[4 * j + 2 * r]);
        odd = fmaxf(odd, scores[4 * j + 2 * r + 1]);
    }
    float most = fmaxf(even, odd);
    most = fmaxf(most, __shfl_xor_sync(WHOLE_WARP, most, 1));
    return fmaxf(most, __shfl_xor_sync(WHOLE_WARP, most, 2));
}

// Lane l of each four gets word l of every one of them.
DEVICE void transpose_in_quad(u32 (&words)[4]) {
    UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
        const bool upper = threadIdx.x & bit;
        UNROLL for (int low = 0; low < 4; low++) {
            if (low & bit) continue;
            const u32 got = __shfl_xor_sync(WHOLE_WARP, upper ? words[low] : words[low | bit], bit);
            words[low] = upper ? got : words[low];
            words[low | bit] = upper ? words[low | bit] : got;
        }
    }
}

// Of 32 columns of one row, lane q of a quad gets the 8 from 8 q on, scaled, and rounded to the operands' type.
// Sums of steps are too large for that, and stay exact.
DEVICE void gather_columns(float (&values)[8], const float *sums, float factor) {
    if constexpr (ROUNDS_WEIGHTS) {
        UNROLL for (int odd = 0; odd < 2; odd++) {
            u32 words[4];
            LANES(4) words[i] = bit_cast<u32>(sums[4 * i + odd]);
            transpose_in_quad(words);
            LANES(4) values[2 * i + odd] = bit_cast<float>(words[i]);
        }
        return;
    }
    Packed<Operand, 8> run;
    UNROLL for (int j = 0; j < 4; j++) run.words[j] = pack_operands(sums[4 * j] * factor, sums[4 * j + 1] * factor);
    transpose_in_quad(run.words);
    UNROLL for (int i = 0; i < 8; i++) values[i] = run[i];
}

struct Softmax {
    float maximum[2] = {minus_infinity(), minus_infinity()};
    float total[2] = {0, 0}; // the lane's part
    float decay[2];          // what the last tile did to the weights before it, if it `rescales` them
    bool rescales = true;
    bool is_steady = false; // each of the warp's maxima is moderate, and MAXIMUM_LAG above it is positive

    // Whether no score of the warp passes its row's maximum by MAXIMUM_LAG. Below a positive limit, floats compare as
    // their bits do, and integers have a maximum of three.
    METHOD bool stays_below(const float (&scores)[KEYS / 2], float unit) const {
        bool below = true;
        UNROLL for (int r = 0; r < 2; r++) {
            i32 most[2] = {0, 0};
            UNROLL for (int j = 0; j < KEYS / 8; j++) most[j % 2] = greater(
                most[j % 2], greater(bit_cast<i32>(scores[4 * j + 2 * r]), bit_cast<i32>(scores[4 * j + 2 * r + 1])));
            below &= bit_cast<float>(greater(most[0], most[1])) * unit <= maximum[r] + MAXIMUM_LAG;
        }
        return __all_sync(WHOLE_WARP, below);
    }

    // Turns a tile's products into weights.
    METHOD void weigh(const Parameters &p, const Task &task, const Scorer &scorer, Visit visit,
                      float (&scores)[KEYS / 2]) {
#if IS_QUANTIZED
        LANES(KEYS / 2) scores[i] = scaled_product(p, scores[i]);
#endif
        if constexpr (CAP != 0) LANES(KEYS / 2) scores[i] = approximate_tanh(scores[i] * (SCALE / UNIT));
        bool scaled = scorer.apply(p, task, visit, scores);
#if ROUNDS_SCORES
        LANES(KEYS / 2) scores[i] = rounded_score(p, scaled ? scores[i] : scores[i] * UNIT);
        scaled = true;
#endif
#if ROUNDS_WEIGHTS
        round_weights(p, visit, scores, scaled);
#else
        exponentiate(scores, scaled);
#endif
    }

#if ROUNDS_WEIGHTS
    // A survey only adds to the totals, and leaves weights of zero.
    METHOD void round_weights(const Parameters &p, Visit visit, float (&scores)[KEYS / 2], bool scaled) {
        const float unit = scaled ? 1 : UNIT;
        if (ONE_KEY_TILE || visit.is_survey())
            exponentiate(scores, scaled);
        else
            LANES(KEYS / 2) scores[i] = approximate_exp2(fmaf(scores[i], unit, -maximum[i / 2 % 2]) * LOG2_E);
        const float shares[] = {approximate_reciprocal(quad_sum(total[0])), approximate_reciprocal(quad_sum(total[1]))};
        if (visit.is_survey())
            LANES(KEYS / 2) scores[i] = 0;
        else
            LANES(KEYS / 2) scores[i] = rounded_weight(p, scores[i] * shares[i / 2 % 2]);
    }
#endif

    METHOD void exponentiate(float (&scores)[KEYS / 2], bool scaled) {
        const float unit = scaled ? 1 : UNIT, factor = unit * LOG2_E;
        float most[2] = {maximum[0], maximum[1]};
        rescales = !(is_steady && stays_below(scores, unit));
        if (rescales) {
            LANES(2) most[i] = raise(i, unit * row_maximum(scores, i));
            const bool is_moderate =
                __all_sync(WHOLE_WARP, fmaxf(fabsf(most[0]), fabsf(most[1])) <= LARGEST_FOLDED_MAXIMUM);
            is_steady = is_moderate && __all_sync(WHOLE_WARP, fminf(maximum[0], maximum[1]) > -MAXIMUM_LAG);
            rescales = !__all_sync(WHOLE_WARP, decay[0] == 1 && decay[1] == 1);
            if (scaled && !is_moderate) {
                LANES(KEYS / 2) scores[i] -= most[i / 2 % 2];
                most[0] = most[1] = 0;
            }
        }
        const float shift[2] = {-LOG2_E * most[0], -LOG2_E * most[1]};
        UNROLL for (int i = 0; i < KEYS / 2; i++) {
            scores[i] = approximate_exp2(fmaf(scores[i], factor, shift[i / 2 % 2]));
            total[i / 2 % 2] += scores[i];
        }
    }

    // Takes in a tile's maximum, and returns what to subtract from the row's scores.
    METHOD float raise(int r, float tile_maximum) {
        const float before = maximum[r];
        maximum[r] = tile_maximum > before + MAXIMUM_LAG ? tile_maximum : before;
        const float most = maximum[r] == minus_infinity() ? 0 : maximum[r];
        decay[r] = approximate_exp2((before - most) * LOG2_E);
        total[r] *= decay[r];
        return most;
    }

    METHOD void rescale(float (&sums)[VALUE_WIDTH / 2]) const {
        if (ROUNDS_WEIGHTS || !rescales) return;
        UNROLL for (int i = 0; i < VALUE_WIDTH / 2; i++) sums[i] *= decay[i / 2 % 2];
    }

    // Divides by the weights' total, and hands the body its runs. `terms(column)` gives a run's Body::Column.
    template <class Terms>
    METHOD void finish(const Parameters &p, const Task &task, i32 query, const float (&sums)[VALUE_WIDTH / 2],
                       Terms terms) const {
        float factors[2];
        Body::Row rows[2];
        UNROLL for (int r = 0; r < 2; r++) {
            const float all = quad_sum(total[r]);
            factors[r] = ZERO_EMPTY_ROWS && all == 0 ? 0 : approximate_reciprocal(all);
            rows[r] = Body::row(p, (PACKED ? 0 : task.batch * p.queries) + lesser(query + 8 * r, task.query_end - 1));
        }
        UNROLL for (int first = 0; first < VALUE_SIZE && first < VALUE_WIDTH; first += 32) {
            float values[2][8];
            UNROLL for (int part = 0; part < 8; part += Body::WIDTH) {
                const i32 own = (PANELS > 1 ? task.first_column : 0) + first + threadIdx.x % 4 * 8 + part;
                const i32 column = task.head * VALUE_SIZE + lesser(own, VALUE_SIZE - Body::WIDTH);
                const Body::Column by_column = terms(column);
                UNROLL for (int r = 0; r < 2; r++) {
                    const Body::Loads loads = Body::load(p, rows[r], column);
                    if (part == 0) gather_columns(values[r], sums + first / 2 + 2 * r, factors[r]);
                    const Body::Results results = Body::compute(p, rows[r], by_column, loads, column, values[r] + part);
                    Body::store(p, rows[r], column, results, query + 8 * r < task.query_end && own < VALUE_SIZE);
                }
            }
        }
    }
};

// The weights as the left operand of their product with V, 16 keys a step.
DEVICE void pack_weights(const float (&weights)[KEYS / 2], u32 (&packed)[KEYS / 16][4]) {
    UNROLL for (int i = 0; i < KEYS / 4; i++) packed[i / 4][i % 4] = pack_operands(weights[2 * i], weights[2 * i + 1]);
}
