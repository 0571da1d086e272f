// The running softmax of the general attention kernels, which take KEYS keys and as many columns a thread.
// Each stage of a bundle includes this anew, in a namespace of its own.

constexpr int KEYS = 4;
using Sum = Query::Value;
using Position = decltype(Parameters::m + Parameters::n);

DEVICE Sum exponential(Sum x) { return APPROXIMATE ? fast_exp(x) : exp(x); }
DEVICE Sum minus_infinity() { return float_from_bits(0xff800000); }

// The threads are spread evenly over a warp.
template <int THREAD_COUNT, class Combine> DEVICE Sum across(Sum x, Combine combine) {
    UNROLL for (int distance = 32 / THREAD_COUNT; distance < 32; distance *= 2) x =
        combine(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}

// Generated masks count from a sequence's first row, and `pair` numbers its head among those of all sequences.
DEVICE void finish_scores(const Parameters &p, Sum (&scores)[KEYS], Position query, Position query_end, Position key,
                          Position key_first, Position key_end, int layer, int pair) {
#if IS_QUANTIZED
    LANES(KEYS) scores[i] = scaled_product(p, scores[i]);
#endif
    LANES(KEYS) scores[i] *= SCALE;
    if constexpr (CAP != 0) LANES(KEYS) scores[i] = CAP * tanh(scores[i] / CAP);
#if GENERATED_BIAS || GENERATED_KEEP
    LANES(KEYS) {
        if (query >= query_end || key + i < key_first || key + i >= key_end) continue;
#if GENERATED_BIAS
        scores[i] += mask_bias(p, pair / p.heads, pair % p.heads, query - key_first, key + i - key_first);
#endif
#if GENERATED_KEEP
        if (!mask_keeps(p, pair / p.heads, pair % p.heads, query - key_first, key + i - key_first)) scores[i] = FILL;
#endif
    }
#endif
#if HAS_BIAS
    const auto bias = load_bias(p, query, key, layer);
    LANES(KEYS) scores[i] += bias[i];
#endif
#if HAS_KEEP
    const auto keep = load_keep(p, query, key, layer);
    LANES(KEYS) scores[i] = keep[i] ? scores[i] : FILL;
#endif
#if ROUNDS_SCORES
    LANES(KEYS) scores[i] = rounded_score(p, scores[i]);
#endif
    LANES(KEYS) scores[i] = key + i >= key_first && key + i < key_end ? scores[i] : minus_infinity();
}

// One query's softmax so far. Each of the threads that share it has the total of its own keys.
template <int SHARERS> struct Softmax {
    Sum highest = minus_infinity(), total = 0;

    // Turns scores into weights, and rescales the results to match.
    METHOD void add(Sum (&scores)[KEYS], Sum (&results)[KEYS]) {
        const Sum before = highest;
        LANES(KEYS) highest = fmax(highest, scores[i]);
        highest = across<SHARERS>(highest, [](Sum a, Sum b) { return fmax(a, b); });
        const Sum base = highest == minus_infinity() ? 0 : highest, shrink = exponential(before - base);
        total *= shrink;
        LANES(KEYS) {
            total += scores[i] = exponential(scores[i] - base);
            results[i] *= shrink;
        }
    }

#if ROUNDS_WEIGHTS
    // Turns scores into final weights, once all have been added.
    METHOD void round(const Parameters &p, Sum (&scores)[KEYS]) const {
        const Sum share = 1 / across<SHARERS>(total, [](Sum a, Sum b) { return a + b; });
        LANES(KEYS) scores[i] = rounded_weight(p, exponential(scores[i] - highest) * share);
    }
#endif

    METHOD void finish(const Parameters &p, Sum (&results)[KEYS]) {
        if (ROUNDS_WEIGHTS) return;
        total = across<SHARERS>(total, [](Sum a, Sum b) { return a + b; });
        const Sum share = total == 0 && (ZERO_EMPTY_ROWS || p.n == 0) ? 0 : 1 / total;
        LANES(KEYS) results[i] = share == 0 ? 0 : results[i] * share;
    }
};
