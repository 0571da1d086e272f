// ONNX Runtime's GroupQueryAttention, which writes each row's new keys and values into a cache at the row's own length.
#include "lower/attention.h"
#include "lower/families.h"

#include <math.h>
#include <string.h>

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS,
};

static void refuse_other_forms(Graph *g, const Node *n) {
    bool is_quantized = optional_input(n, KEY_SCALE) || optional_input(n, VALUE_SCALE) ||
                        strcmp(onnx_string(n->proto, "k_quant_type", "NONE"), "NONE") != 0 ||
                        strcmp(onnx_string(n->proto, "v_quant_type", "NONE"), "NONE") != 0;
    if (is_quantized) graph_fail(g, "a quantized cache is not supported");
    if (attr_flag(n, "sliding_window_cache", false) || optional_input(n, QUERY_LENGTHS) || wants_output(n, 3))
        graph_fail(g, "sliding_window_cache, query_seqlens and the output of scores are not supported");
}

static void read_heads(Graph *g, const Node *n, Value **qkv) {
    int counts[] = {attr_count(n, "num_heads", 0), attr_count(n, "kv_num_heads", 0), attr_count(n, "kv_num_heads", 0)};
    Value *packed = optional_input(n, KEY) ? NULL : ranked_input(n, QUERY, 3, 3);
    if (packed) packed = split_heads(g, packed, counts[QUERY] + counts[KEY] + counts[VALUE]);
    for (int i = 0, first = 0; i < COUNT_OF(counts); first += counts[i++])
        qkv[i] = packed ? span(g, packed, 1, dim(g, first), dim(g, counts[i]))
                        : split_heads(g, ranked_input(n, i, 3, 3), counts[i]);
}

static Value *normalize_head(Graph *g, const Node *n, Value *x, int which) {
    Value *weights = optional_input(n, QUERY_NORM + which), *wide = widen(g, x);
    if (!weights) return x;
    double epsilon = attr_real(n, which ? "k_norm_epsilon" : "q_norm_epsilon", attr_real(n, "qk_norm_epsilon", 1e-6));
    Value *size = unary(g, SCALAR_SQRT, plus(g, mean(g, square(g, wide), 1U << 3), epsilon));
    return cast(g, multiply(g, divide(g, wide, size), widen(g, weights)), x->type);
}

// `places` are the new tokens' in the cache, [batch, length]. A first prompt counts on from the first position given.
static Value *rotary_positions(Graph *g, const Node *n, Value *places) {
    if (!optional_input(n, POSITION_IDS)) return places;
    Value *given = cast(g, ranked_input(n, POSITION_IDS, 2, 2), TYPE_I64);
    Value *first = span(g, span(g, given, 0, dim(g, 0), dim(g, 1)), 1, dim(g, 0), dim(g, 1));
    Value *total = cast(g, reshape(g, input(n, TOTAL_LENGTH), (Shape){0}), TYPE_I64);
    Value *is_prompt = equal(g, total, size_as(g, last_size(places), TYPE_I64));
    return where(g, is_prompt, add(g, first, iota(g, places->shape, 1)), given);
}

// How many positions of the cache any row uses. A cache that is a state has a fixed size, and then a total that only
// the device knows is not waited for.
static Dim used_length(Graph *g, const Node *n, const Value *kept) {
    Value *total = reshape(g, input(n, TOTAL_LENGTH), SHAPE(dim(g, 1)));
    if (!kept) return read_size(g, total, 0);
    Sizes known;
    if (!known_sizes(g, total, &known)) return kept->shape.dims[2];
    require(g, dim_at_most(known.at[0], kept->shape.dims[2]), STATE_IS_FULL);
    return known.at[0];
}

// Outside a state, the cache grows to the length used, and has zeros after each row's keys.
static Value *written_cache(Graph *g, Value *past, Value *added, Value *starts, Value *places, Dim used) {
    Shape shape = added->shape;
    if (past) require_same(g, last_size(past), last_size(added), "the sizes of the cache's heads and of the new ones");
    if (!past) {
        shape.dims[2] = dim_max(used, shape.dims[2]);
        past = filled(g, added->type, shape, 0);
    } else if (!graph_state_of(g, past)) {
        Dim length = past->shape.dims[2];
        past = pad(g, past, 2, dim(g, 0), dim_at_least_zero(dim_sub(used, length)), like(g, past, 0));
        Value *positions = along_axis(g, count_up(g, past->shape.dims[2], TYPE_I64), 2, 4);
        past = or_zero(g, less(g, positions, along_axis(g, starts, 0, 4)), past);
    }
    return scatter(g, SCALAR_CAST, past, 2, insert_axis(g, insert_axis(g, places, 1), 3), added);
}

// A query that pads a prompt sees what the row's last real one does.
static Value *seen_keys(Graph *g, const Node *n, Value *places, Value *last, Dim used) {
    Value *keys = count_up(g, used, TYPE_I64);
    last = maximum(g, along_axis(g, last, 0, 4), like(g, last, 0));
    if (!attr_flag(n, "causal", true)) return at_most(g, keys, last);
    Value *own = minimum(g, insert_axis(g, insert_axis(g, places, 1), 3), last), *keep = at_most(g, keys, own);
    int64_t window = attr_int(n, "local_window_size", -1);
    return window > 0 ? both(g, keep, less(g, subtract(g, own, integer(g, TYPE_I64, window)), keys)) : keep;
}

// A sink is one more score in each row, whose weight goes to no value.
static Value *softmax_with_sinks(Graph *g, const Node *n, Value *scores) {
    Value *sinks = optional_input(n, SINKS);
    if (!sinks && attr_int(n, "smooth_softmax", -1) != 1) return softmax(g, scores, 1U << 3);
    sinks = sinks ? along_axis(g, cast(g, sinks, scores->type), 1, 4) : like(g, scores, 0);
    Value *top = maximum(g, reduce(g, SCALAR_MAX, scores, 1U << 3), sinks);
    Value *terms = unary(g, SCALAR_EXP, subtract(g, scores, top));
    return divide(g, terms, add(g, sum(g, terms, 1U << 3), unary(g, SCALAR_EXP, subtract(g, sinks, top))));
}

static Value *lower_group_query_attention(Graph *g, Node *n) {
    refuse_other_forms(g, n);
    Value *qkv[3];
    read_heads(g, n, qkv);
    Dim batch = qkv[QUERY]->shape.dims[0], length = qkv[QUERY]->shape.dims[2];
    Value *last = reshape(g, cast(g, input(n, LAST_POSITIONS), TYPE_I64), SHAPE(batch));
    Value *starts = maximum(g, subtract(g, last, size_as(g, dim_addi(length, -1), TYPE_I64)), like(g, last, 0));
    Value *places = add(g, insert_axis(g, starts, 1), iota(g, SHAPE(batch, length), 1));
    for (int i = QUERY; i <= KEY; i++) {
        qkv[i] = normalize_head(g, n, qkv[i], i);
        if (!attr_flag(n, "do_rotary", false)) continue;
        Value *positions = rotary_positions(g, n, places);
        qkv[i] = rotate(g, qkv[i], take(g, ranked_input(n, COSINES, 2, 2), 0, positions),
                        take(g, ranked_input(n, SINES, 2, 2), 0, positions), attr_flag(n, "rotary_interleaved", false));
    }
    Value *past = optional_input(n, PAST_KEY);
    Dim used = used_length(g, n, past && graph_state_of(g, past) ? ranked_input(n, PAST_KEY, 4, 4) : NULL);
    for (int i = KEY; i <= VALUE; i++) {
        Value *cache =
            written_cache(g, past ? ranked_input(n, PAST_KEY + i - KEY, 4, 4) : NULL, qkv[i], starts, places, used);
        set_output(n, i, cache);
        qkv[i] = span(g, cache, 2, dim(g, 0), used);
    }
    Value *scores = soft_capped(g, n, scaled_scores(g, n, qkv[QUERY], qkv[KEY]));
    if (optional_input(n, BIAS)) {
        Value *bias = ranked_input(n, BIAS, 4, 4);
        scores = add_optional(g, scores, pad(g, bias, 3, dim(g, 0), dim_sub(used, last_size(bias)), like(g, bias, 0)));
    }
    scores = where(g, seen_keys(g, n, places, last, used), scores, like(g, scores, -INFINITY));
    return join_heads(g, weigh_values(g, softmax_with_sinks(g, n, scores), qkv[VALUE]));
}

const Operator grouped_operators[] = {
    OPERATOR(MICROSOFT "GroupQueryAttention", lower_group_query_attention,
             .note = "without a quantized or sliding cache, query_seqlens, or the output of scores"),
    {0},
};
