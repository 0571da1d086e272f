// What the tensor-core attention kernels share: a warp's running softmax over 16 queries, KEYS keys at a time.
//
// Registers are laid out as mma's sums: element 4 j + 2 r + c is row lane / 4 + 8 r, column 8 j + 2 (lane % 4) + c.
// Scores keep their own unit until the row's maximum is subtracted, so a bias as low as -FLT_MAX stays finite, and a
// row that is all masked comes out as the plain formula gives it.
#pragma once
#include "ampere.cuh"
#include "packed.cuh"
#include "product_epilogue.cuh"

constexpr Element ELEMENT = SAME<Operand, F16> ? Element::F16 : Element::BF16;
constexpr float LOG2_E = 1.44269504f;
constexpr u32 WHOLE_WARP = ~0u;

DEVICE float minus_infinity() { return float_from_bits(0xff800000); }
DEVICE u32 pack_operands(float low, float high) {
    return SAME<Operand, F16> ? pack_f16(low, high) : pack_bf16(low, high);
}

// One head of one sequence, and a block's first query in it.
struct Task {
    i32 batch, head, query, query_end;
    i32 first_key, key_end;
    i32 first_tile_key; // tiles start here, and the last reaches `key_end`

    METHOD i32 key_tiles() const { return ONE_KEY_TILE ? 1 : (key_end - first_tile_key + KEYS - 1) / KEYS; }
};

DEVICE Task find_task(const Parameters &p, i32 number, i32 block_queries) {
    const i32 pair = number / p.query_tiles, sequence = pair / p.heads;
    const i32 query = (number + pair) % p.query_tiles * block_queries; // rotated, so that no block gets all short tiles
    const auto [batch, first, query_end, key_end] = sequence_span<i32>(p, sequence, p.queries, p.keys);
    // Rows past the last packed sequence may hold anything, so tiles end with their sequence and overlap the one
    // before.
    const i32 first_tile_key = PACKED ? key_end - (key_end - first + KEYS - 1) / KEYS * KEYS : 0;
    return {batch, pair % p.heads, first + query, query_end, first, key_end, first_tile_key};
}

#define HEAD_OF(name, task) (p.name + (i64)(task).batch * p.name##_stride0 + (i64)(task).head * p.name##_stride1)
#define MASK_ELEMENT(name, task, query, key)                                                                           \
    HEAD_OF(name, task)[(i64)(query)*p.name##_stride2 + (i64)(key)*p.name##_stride3]

// Masks that only drop keys apply to the products as they are.
constexpr bool MASKS_ONLY_DROP = !HAS_BIAS && !FILL_IS_FINITE && SCALE > 0;

constexpr int MARK_WORDS = (KEYS + 31) / 32;

// What the masks that are the same for every query say of a tile. A lane looks at every 32nd key.
struct KeyMarks {
    i32 first;
    u32 kept[MARK_WORDS];
    bool biased;

    DEVICE KeyMarks load(const Parameters &p, const Task &task, i32 tile) {
        KeyMarks marks = {task.first_tile_key + tile * KEYS};
        UNROLL for (int i = 0; i < MARK_WORDS; i++) {
            const i32 key = marks.first + lesser(32 * i + (i32)(threadIdx.x % 32), KEYS - 1);
            const bool inside = key >= task.first_key && key < task.key_end;
            marks.kept[i] = inside;
#if HAS_KEEP && !KEEP_VARIES
            if (inside) marks.kept[i] = MASK_ELEMENT(keep, task, 0, key);
#endif
#if HAS_BIAS && !BIAS_VARIES
            if (inside) marks.biased |= Bias::decode(MASK_ELEMENT(bias, task, 0, key)) != 0;
#endif
        }
        return marks;
    }

    METHOD bool change_nothing() const {
        bool plain = !biased;
        UNROLL for (int i = 0; i < MARK_WORDS; i++) plain &= kept[i] != 0;
        return !KEEP_VARIES && !BIAS_VARIES && SCALE > 0 && __all_sync(WHOLE_WARP, plain);
    }
};

// Turns products into scores, unless MASKS_ONLY_DROP. `query` is the lane's first row.
DEVICE void apply_masks(const Parameters &p, const Task &task, i32 query, const KeyMarks &marks,
                        float (&scores)[KEYS / 2]) {
    const i32 pair = threadIdx.x % 4 * 2;
    UNROLL for (int word = 0; word < MARK_WORDS; word++) {
        const u32 kept_bits = __ballot_sync(WHOLE_WARP, marks.kept[word]) >> pair;
        UNROLL for (int i = 0; i < 16 && 16 * word + i < KEYS / 2; i++) {
            const i32 column = i / 4 * 8 + i % 2, key = marks.first + 32 * word + column + pair;
            const i32 row = lesser(query + i / 2 % 2 * 8, task.query_end - 1);
            const bool inside = (!PACKED || key >= task.first_key) && key < task.key_end;
            bool kept = kept_bits >> column & 1;
            float &score = scores[16 * word + i], bias = 0;
#if KEEP_VARIES
            if (kept) kept = MASK_ELEMENT(keep, task, row, key);
#endif
#if HAS_BIAS
            if (inside) bias = Bias::decode(MASK_ELEMENT(bias, task, row, key));
#endif
            if (!MASKS_ONLY_DROP) score = fmaf(score, SCALE, bias);
            score = kept ? score : FILL_IS_FINITE && inside ? FILL : minus_infinity();
        }
    }
}

DEVICE float row_maximum(const float (&scores)[KEYS / 2], int r) {
    float even = scores[2 * r], odd = scores[2 * r + 1];
    UNROLL for (int j = 1; j < KEYS / 8; j++) even = fmaxf(even, scores[4 * j + 2 * r]),
                                              odd = fmaxf(odd, scores[4 * j + 2 * r + 1]);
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
            words[low] = upper ? got : words[low], words[low | bit] = upper ? words[low | bit] : got;
        }
    }
}

// Of 32 columns of one row, lane q of a quad gets the 8 from 8 q on, scaled, and rounded to the operands' type.
DEVICE void gather_columns(float (&values)[8], const float *sums, float factor) {
    Packed<Operand, 8> run;
    UNROLL for (int j = 0; j < 4; j++) run.words[j] = pack_operands(sums[4 * j] * factor, sums[4 * j + 1] * factor);
    transpose_in_quad(run.words);
    UNROLL for (int i = 0; i < 8; i++) values[i] = run[i];
}

struct Softmax {
    float maximum[2] = {minus_infinity(), minus_infinity()};
    float total[2] = {0, 0}; // the lane's part
    float decay[2];          // what the last tile did to the weights before it

    // Turns a tile's products into weights.
    METHOD void weigh(const Parameters &p, const Task &task, i32 query, const KeyMarks &marks,
                      float (&scores)[KEYS / 2]) {
        float factor = SCALE * LOG2_E, shift[2] = {0, 0};
        const bool plain = marks.change_nothing();
        if (!plain) apply_masks(p, task, query, marks, scores);
        if (plain || MASKS_ONLY_DROP) {
            UNROLL for (int r = 0; r < 2; r++) shift[r] = -LOG2_E * raise(r, SCALE * row_maximum(scores, r));
        } else {
            const float most[2] = {raise(0, row_maximum(scores, 0)), raise(1, row_maximum(scores, 1))};
            UNROLL for (int i = 0; i < KEYS / 2; i++) scores[i] -= most[i / 2 % 2];
            factor = LOG2_E;
        }
        UNROLL for (int i = 0; i < KEYS / 2; i++) {
            scores[i] = approximate_exp2(fmaf(scores[i], factor, shift[i / 2 % 2]));
            total[i / 2 % 2] += scores[i];
        }
    }

    // Takes in a tile's maximum, and returns what to subtract from the row's scores.
    METHOD float raise(int r, float tile_maximum) {
        const float before = maximum[r];
        maximum[r] = fmaxf(before, tile_maximum);
        const float most = maximum[r] == minus_infinity() ? 0 : maximum[r];
        decay[r] = approximate_exp2((before - most) * LOG2_E);
        total[r] *= decay[r];
        return most;
    }

    METHOD void rescale(float (&sums)[VALUE_WIDTH / 2]) const {
        UNROLL for (int i = 0; i < VALUE_WIDTH / 2; i++) sums[i] *= decay[i / 2 % 2];
    }

    // Divides by the weights' total, and hands the body runs of 8 columns. `terms(column)` gives a run's Body::Column.
    template <class Terms>
    METHOD void finish(const Parameters &p, const Task &task, i32 query, const float (&sums)[VALUE_WIDTH / 2],
                       Terms terms) const {
        float factors[2];
        Body::Row rows[2];
        UNROLL for (int r = 0; r < 2; r++) {
            const float all = quad_sum(total[r]);
            factors[r] = ZERO_EMPTY_ROWS && all == 0 ? 0 : approximate_reciprocal(all);
            rows[r] = Body::row(p, task.batch * p.queries + lesser(query + 8 * r, task.query_end - 1));
        }
        UNROLL for (int first = 0; first < VALUE_SIZE; first += 32) {
            const i32 own = first + threadIdx.x % 4 * 8, column = task.head * VALUE_SIZE + lesser(own, VALUE_SIZE - 8);
            const Body::Column by_column = terms(column);
            UNROLL for (int r = 0; r < 2; r++) {
                const Body::Loads loads = Body::load(p, rows[r], column);
                float values[8];
                gather_columns(values, sums + first / 2 + 2 * r, factors[r]);
                const Body::Results results = Body::compute(p, rows[r], by_column, loads, column, values);
                if (query + 8 * r < task.query_end && own < VALUE_SIZE) Body::store(p, rows[r], column, results);
            }
        }
    }
};

// The weights as the left operand of their product with V, 16 keys a step.
DEVICE void pack_weights(const float (&weights)[KEYS / 2], u32 (&packed)[KEYS / 16][4]) {
    UNROLL for (int i = 0; i < KEYS / 4; i++) packed[i / 4][i % 4] = pack_operands(weights[2 * i], weights[2 * i + 1]);
}
