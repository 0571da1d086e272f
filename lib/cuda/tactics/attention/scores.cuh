// Applies attention's masks to a warp's products of 16 queries with KEYS keys.
//
// Registers are laid out as mma's sums: element 4 j + 2 r + c is row lane / 4 + 8 r, column 8 j + 2 (lane % 4) + c.
// Masks are either stored, and then the same for every query, or generated as masks.h describes.
#pragma once
#include "attention_terms.cuh"
#include "tasks.cuh"

constexpr int MARK_WORDS = (KEYS + 31) / 32;

#define MASK_ELEMENT(name, task, key) HEAD_OF(name, task, (task).head)[(i64)(key)*p.name##_stride3]

// What the stored masks and the ends of the sequence say of a tile. A lane looks at every 32nd key.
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
#if HAS_KEEP
            if (inside) marks.kept[i] = MASK_ELEMENT(keep, task, key);
#endif
#if HAS_BIAS
            if (inside) marks.biased |= Bias::decode(MASK_ELEMENT(bias, task, key)) != 0;
#endif
        }
        return marks;
    }

    METHOD bool change_nothing() const {
        bool plain = !biased;
        UNROLL for (int i = 0; i < MARK_WORDS; i++) plain &= kept[i] != 0;
        return UNIT > 0 && __all_sync(WHOLE_WARP, plain);
    }
};

#if GENERATED_BIAS || GENERATED_KEEP
struct Scorer {
    struct {
        i32 batch, head, upper, lower; // the last two are the lane's queries
    } at;
    Masks masks;

    METHOD Scorer(const Parameters &p, const Task &task, i32 query)
        : at{task.batch, task.head, task.place_of(lesser(query, task.query_end - 1)),
             task.place_of(lesser(query + 8, task.query_end - 1))},
          masks(Masks::hold(p, at)) {}

    METHOD void look_ahead(const Parameters &, const Task &, Visit) {}

    template <bool EDGE>
    METHOD bool apply_in(const Parameters &p, Visit visit, i32 keys, float (&scores)[KEYS / 2]) const {
        const bool biased = GENERATED_BIAS && (!MAP_HAS_BIAS || visit.is_changed());
        const bool dropping = GENERATED_KEEP && visit.is_changed();
        const bool scaled = biased || (dropping && FILL_IS_FINITE) || !(UNIT > 0);
        if (biased)
            masks.bias<EDGE>(p, at, visit.tile(), [&](int i, float bias) { scores[i] = fmaf(scores[i], UNIT, bias); });
        else if (scaled)
            LANES(KEYS / 2) scores[i] *= UNIT;
        if (dropping)
            masks.keep<EDGE>(p, at, visit.tile(), [&](int i, bool kept) { scores[i] = kept ? scores[i] : fill(); });
        const i32 left = keys - visit.tile() * KEYS - threadIdx.x % 4 * 2;
        if (EDGE) LANES(KEYS / 2) scores[i] = i / 4 * 8 + i % 2 < left ? scores[i] : minus_infinity();
        return scaled;
    }

    // Returns whether the registers now hold scores. Otherwise they are still to be multiplied by UNIT.
    METHOD bool apply(const Parameters &p, const Task &task, Visit visit, float (&scores)[KEYS / 2]) const {
        const i32 keys = PACKED ? task.place_of(task.key_end) : p.keys;
        if (WHOLE_TILES || (!ONE_KEY_TILE && (visit.tile() + 1) * KEYS <= keys))
            return apply_in<false>(p, visit, keys, scores);
        return apply_in<true>(p, visit, keys, scores);
    }
};
#else
struct Scorer {
    static constexpr bool ONLY_DROPS = !HAS_BIAS && !FILL_IS_FINITE && UNIT > 0;
    KeyMarks marks;

    METHOD Scorer(const Parameters &, const Task &, i32) {}

    // Starts the loads that `apply` needs.
    METHOD void look_ahead(const Parameters &p, const Task &task, Visit visit) {
        marks = KeyMarks::load(p, task, visit.tile());
    }

    METHOD bool apply(const Parameters &p, const Task &task, Visit, float (&scores)[KEYS / 2]) const {
        if (marks.change_nothing()) return false;
        const i32 pair = threadIdx.x % 4 * 2;
        UNROLL for (int word = 0; word < MARK_WORDS; word++) {
            const u32 kept_bits = __ballot_sync(WHOLE_WARP, marks.kept[word]) >> pair;
            UNROLL for (int i = 0; i < 16 && 16 * word + i < KEYS / 2; i++) {
                const i32 column = i / 4 * 8 + i % 2, key = marks.first + 32 * word + column + pair;
                const bool inside = (!PACKED || key >= task.first_key) && key < task.key_end;
                float &score = scores[16 * word + i], bias = 0;
#if HAS_BIAS
                if (inside) bias = Bias::decode(MASK_ELEMENT(bias, task, key));
#endif
                if (!ONLY_DROPS) score = fmaf(score, UNIT, bias);
                score = kept_bits >> column & 1 ? score : inside ? fill() : minus_infinity();
            }
        }
        return !ONLY_DROPS;
    }
};
#endif
