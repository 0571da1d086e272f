// Attention operators, as plain products and a softmax: the compiler recognises attention in any spelling.
#include "lower/attention.h"
#include "lower/families.h"
#include "lower/repeat.h"

#include <math.h>

Value *split_heads(Graph *g, Value *x, int heads) { return move_axis(g, split_axis(g, x, 2, dim(g, heads)), 2, 1); }
Value *join_heads(Graph *g, Value *x) { return merge_axes(g, move_axis(g, x, 1, 2), 2, 4); }

// As [batch, heads, length, size], from that or from [batch, length, heads * size].
static Value *heads_input(const Node *n, int at, const char *heads) {
    Value *x = ranked_input(n, at, 3, 4);
    return x->shape.rank == 4 ? x : split_heads(n->g, x, attr_count(n, heads, 0));
}

static Value *after_past(Graph *g, Value *past, Value *x) { return past ? concat(g, (Value *[]){past, x}, 2, 2) : x; }

static Value *apply_scale(Graph *g, const Node *n, Value *x, Dim head_size) {
    double scale = attr_real(n, "scale", 0);
    if (scale != 0 || dim_is_constant(head_size))
        return times(g, x, scale != 0 ? scale : 1 / sqrt((double)head_size->value));
    return divide(g, x, unary(g, SCALAR_SQRT, size_as(g, head_size, x->type)));
}

Value *scaled_scores(Graph *g, const Node *n, Value *q, Value *k) {
    return apply_scale(g, n, matmul(g, q, repeat_each(g, k, 1, q->shape.dims[1])), last_size(q));
}

Value *soft_capped(Graph *g, const Node *n, Value *scores) {
    double cap = attr_real(n, "softcap", 0);
    return cap > 0 ? times(g, unary(g, SCALAR_TANH, times(g, scores, 1 / cap)), cap) : scores;
}

Value *weigh_values(Graph *g, Value *weights, Value *v) {
    return cast(g, matrix_product(g, cast(g, weights, v->type), repeat_each(g, v, 1, weights->shape.dims[1])), v->type);
}

static Value *also(Graph *g, Value *keep, Value *condition) { return keep ? both(g, keep, condition) : condition; }

// How far each key is ahead of each query, when the first query is at `offset`.
static Value *lead_of_keys(Graph *g, const Value *scores, Value *offset) {
    Shape plane = SHAPE(scores->shape.dims[2], last_size(scores));
    return subtract(g, subtract(g, iota(g, plane, 1), iota(g, plane, 0)), offset);
}

// What causality, the sliding window and the keys' lengths leave; NULL for everything.
static Value *visible_keys(Graph *g, const Node *n, const Value *scores, Dim past) {
    Value *lengths = optional_input(n, 6), *offset = size_as(g, past, TYPE_I64), *keep = NULL;
    if (lengths) {
        lengths = along_axis(g, lengths, 0, 4);
        offset = subtract(g, lengths, size_as(g, scores->shape.dims[2], TYPE_I64));
        keep = less(g, count_up(g, last_size(scores), TYPE_I64), lengths);
    }
    Value *lead = lead_of_keys(g, scores, offset);
    int64_t behind = attr_int(n, "left_window_size", -1);
    int64_t ahead = attr_flag(n, "is_causal", false) ? 0 : attr_int(n, "right_window_size", -1);
    if (ahead >= 0) keep = also(g, keep, at_most(g, lead, integer(g, TYPE_I64, ahead)));
    return behind >= 0 ? also(g, keep, at_most(g, integer(g, TYPE_I64, -behind), lead)) : keep;
}

static Value *apply_masks(Graph *g, const Node *n, Value *scores, Dim past) {
    Value *keep = visible_keys(g, n, scores, past);
    if (optional_input(n, 3)) {
        Value *mask = ranked_input(n, 3, 1, 4), *hidden = like(g, mask, mask->type == TYPE_BOOL ? 0 : -INFINITY);
        mask = pad(g, mask, last_axis(mask), dim(g, 0), dim_sub(last_size(scores), last_size(mask)), hidden);
        if (mask->type == TYPE_BOOL)
            keep = also(g, keep, mask);
        else
            scores = add_optional(g, scores, mask);
    }
    return keep ? where(g, keep, scores, like(g, scores, -INFINITY)) : scores;
}

static Value *lower_attention(Graph *g, Node *n) {
    Value *q = heads_input(n, 0, "q_num_heads"), *new_keys = heads_input(n, 1, "kv_num_heads");
    Value *k = after_past(g, optional_input(n, 4), new_keys);
    Value *v = after_past(g, optional_input(n, 5), heads_input(n, 2, "kv_num_heads"));
    Value *scores = scaled_scores(g, n, q, k), *capped = soft_capped(g, n, scores);
    Value *masked = apply_masks(g, n, capped, dim_sub(k->shape.dims[2], new_keys->shape.dims[2]));
    Value *weights = softmax(g, masked, 1U << 3);
    if (optional_input(n, 3) || optional_input(n, 6) || has_attr(n, "left_window_size")) {
        Value *empty = equal(g, reduce(g, SCALAR_MAX, masked, 1U << 3), like(g, masked, -INFINITY));
        weights = where(g, empty, like(g, weights, 0), weights);
    }
    Value *stages[] = {scores, capped, masked, weights}, *y = cast(g, weigh_values(g, weights, v), q->type);
    set_output(n, 1, k);
    set_output(n, 2, v);
    set_output(n, 3, cast(g, stages[attr_axis(n, "qk_matmul_output_mode", 0, COUNT_OF(stages))], q->type));
    return input(n, 0)->shape.rank == 3 ? join_heads(g, y) : y;
}

// The keys' lengths, alone or before the two lists of where packed rows start, which add nothing to them.
static Value *within_lengths(Graph *g, Value *mask, const Value *scores) {
    Dim batch = scores->shape.dims[0], count = last_size(mask);
    require(g, dim_max(dim_equal(count, batch), dim_equal(count, dim_addi(dim_muli(batch, 3), 2))),
            "a mask of one axis must have a length for each row, or 3 * rows + 2 numbers; it has %s for %s rows",
            dim_text(count), dim_text(batch));
    return less(g, count_up(g, last_size(scores), mask->type), along_axis(g, span(g, mask, 0, dim(g, 0), batch), 0, 4));
}

// ONNX Runtime's masks: lengths, flags [batch, (queries,) keys], or a table of flags [batch, 1, longest, longest] of
// which the last queries' rows apply.
static Value *padding_mask(Graph *g, Value *mask, const Value *scores) {
    Dim queries = scores->shape.dims[2], keys = last_size(scores);
    int rank = mask->shape.rank;
    if (rank == 1) return within_lengths(g, mask, scores);
    if (rank < 1 || rank > 4) graph_fail(g, "the mask has %d axes, and must have 1 to 4", rank);
    if (rank == 4) {
        require(g,
                dim_min(dim_at_most(queries, keys), dim_at_most(keys, dim_min(mask->shape.dims[2], last_size(mask)))),
                "a mask of four axes is %s, and must be as long and as wide as the %s keys",
                shape_text(g->dims, &mask->shape), dim_text(keys));
        mask = span(g, span(g, mask, 2, dim_sub(keys, queries), queries), 3, dim(g, 0), keys);
    }
    while (mask->shape.rank < 4) mask = insert_axis(g, mask, 1);
    for (int axis = 0; axis < 4; axis++)
        if (!dim_is(mask->shape.dims[axis], 1))
            require_same(g, mask->shape.dims[axis], scores->shape.dims[axis],
                         (const char *[]){"the mask's and the input's batch sizes",
                                          "the mask's and the input's numbers of heads",
                                          "the mask's length and the number of queries",
                                          "the mask's width and the number of keys, past ones included,"}[axis]);
    return less(g, like(g, mask, 0), mask);
}

// As in ONNX Runtime, the first query follows the past, and the last sees every key however many those are.
static Value *earlier_keys(Graph *g, const Value *scores, Dim past) {
    Dim queries = scores->shape.dims[2];
    Value *lead = lead_of_keys(g, scores, size_as(g, past, TYPE_I64)), *earlier = at_most(g, lead, like(g, lead, 0));
    if (dim_add(past, queries) == last_size(scores)) return earlier;
    return either(g, earlier, equal(g, iota(g, lead->shape, 0), size_as(g, dim_addi(queries, -1), TYPE_I64)));
}

static Value *attend_masked(Graph *g, const Node *n, Value *const *qkv, Value *mask, Value *bias, Dim past) {
    Value *scores = add_optional(g, scaled_scores(g, n, qkv[0], qkv[1]), bias);
    if (mask) {
        Value *penalty = like(g, scores, attr_real(n, "mask_filter_value", -10000));
        scores = add(g, scores, where(g, padding_mask(g, mask, scores), like(g, scores, 0), penalty));
    }
    if (attr_flag(n, "unidirectional", false))
        scores = where(g, earlier_keys(g, scores, past), scores, like(g, scores, -INFINITY));
    return join_heads(g, weigh_values(g, softmax(g, scores, 1U << 3), qkv[2]));
}

// The query, key or value, where all three or the last two may be packed as [batch, length, heads, parts, size].
static Value *unpacked_heads(Graph *g, const Node *n, int which) {
    int first = input(n, 0)->shape.rank == 5 ? 0 : input(n, 1)->shape.rank == 5 ? 1 : 3;
    if (which < first) return heads_input(n, which, "num_heads");
    require_same(g, input(n, first)->shape.dims[3], dim(g, 3 - first), "the numbers of parts packed and needed");
    return move_axis(g, pick(g, input(n, first), 3, dim(g, which - first)), 2, 1);
}

static Value *lower_multi_head_attention(Graph *g, Node *n) {
    if (optional_input(n, 8)) graph_fail(g, "past_sequence_length is not supported");
    Value *qkv[3], *bias = optional_input(n, 3);
    Dim start = dim(g, 0);
    for (int i = 0; i < 3; i++) {
        qkv[i] = unpacked_heads(g, n, i);
        Dim heads = qkv[i]->shape.dims[1], size = last_size(qkv[i]), width = dim_mul(heads, size);
        if (bias && (!optional_input(n, i) || input(n, i)->shape.rank != 4)) {
            require(g, dim_at_most(dim_add(start, width), value_count(g, bias)), "the bias is too short");
            qkv[i] =
                add(g, qkv[i], reshape(g, span(g, flatten(g, bias), 0, start, width), SHAPE(heads, dim(g, 1), size)));
        }
        start = dim_add(start, width);
        if (i) set_output(n, i, qkv[i] = after_past(g, optional_input(n, 5 + i), qkv[i]));
    }
    Dim past = optional_input(n, 6) ? ranked_input(n, 6, 4, 4)->shape.dims[2] : dim(g, 0);
    return attend_masked(g, n, qkv, optional_input(n, 4), optional_input(n, 5), past);
}

Value *rotate(Graph *g, Value *x, Value *cosines, Value *sines, bool interleaved) {
    Dim pairs = last_size(cosines), turned = dim_muli(pairs, 2);
    require(g, dim_at_most(turned, last_size(x)), "the caches are wider than half a head");
    int pair_axis = interleaved ? 4 : 3;
    Value *split = split_axis(g, widen(g, span(g, x, 3, dim(g, 0), turned)), 3, interleaved ? pairs : dim(g, 2));
    Value *a = pick(g, split, pair_axis, dim(g, 0)), *b = pick(g, split, pair_axis, dim(g, 1));
    cosines = insert_axis(g, widen(g, cosines), 1);
    sines = insert_axis(g, widen(g, sines), 1);
    Value *halves[] = {subtract(g, multiply(g, cosines, a), multiply(g, sines, b)),
                       add(g, multiply(g, sines, a), multiply(g, cosines, b))};
    Value *y =
        cast(g, interleaved ? merge_axes(g, stack(g, halves, 2, pair_axis), 3, 5) : concat(g, halves, 2, 3), x->type);
    return concat(g, (Value *[]){y, span(g, x, 3, turned, dim_sub(last_size(x), turned))}, 2, 3);
}

static Value *lower_rotary_embedding(Graph *g, Node *n) {
    Value *x = heads_input(n, 0, "num_heads"), *caches[2];
    for (int i = 0; i < 2; i++)
        caches[i] = optional_input(n, 3) ? take(g, ranked_input(n, 1 + i, 2, 2), 0, ranked_input(n, 3, 2, 2))
                                         : ranked_input(n, 1 + i, 3, 3);
    int64_t turned = attr_int(n, "rotary_embedding_dim", 0);
    for (int i = 0; i < 2 && turned > 0; i++) caches[i] = span(g, caches[i], 2, dim(g, 0), dim(g, turned / 2));
    Value *y = rotate(g, x, caches[0], caches[1], attr_flag(n, "interleaved", false));
    return input(n, 0)->shape.rank == 3 ? join_heads(g, y) : y;
}

// ONNX Runtime takes a cache's rows to be as long as the pairs that it turns, even where the cache is wider.
static Value *rotary_cache(const Node *n, int at) {
    Graph *g = n->g;
    Value *cache = ranked_input(n, at, 2, 2);
    Dim rows = cache->shape.dims[0], pairs = dim(g, attr_int(n, "rotary_embedding_dim", 0) / 2);
    if (pairs->value <= 0 || pairs == last_size(cache)) return cache;
    return reshape(g, span(g, flatten(g, cache), 0, dim(g, 0), dim_mul(rows, pairs)), SHAPE(rows, pairs));
}

// Positions are given for every token, or as the first one's alone.
static Value *lower_fused_rotary_embedding(Graph *g, Node *n) {
    if (attr_flag(n, "is_packed_batching", false)) graph_fail(g, "is_packed_batching is not supported");
    Value *x = ranked_input(n, 0, 3, 4), *positions = ranked_input(n, 1, 0, 2), *cosines = ranked_input(n, 2, 2, 2);
    if (x->shape.rank == 3 && !attr_int(n, "num_heads", 0))
        x = move_axis(g, split_axis(g, x, 2, dim_div(last_size(x), dim_muli(last_size(cosines), 2))), 2, 1);
    else
        x = heads_input(n, 0, "num_heads");
    if (positions->shape.rank < 2)
        positions = add_optional(g, iota(g, SHAPE(dim(g, 1), x->shape.dims[2]), 1), scalar_input(n, 1));
    Value *y = LOWER_AS(n, "RotaryEmbedding", x, rotary_cache(n, 2), rotary_cache(n, 3), positions);
    return input(n, 0)->shape.rank == 3 ? join_heads(g, y) : y;
}

// Each is F32 [batch, heads, length, size]; decay and rate may be NULL. The state is [batch, heads, key size, value
// size].
typedef struct LinearAttention {
    Value *q, *k, *v, *decay, *rate;
    bool keeps_states;
} LinearAttention;

static Value *column_at(Graph *g, Value *x, Dim step) { return insert_axis(g, pick(g, x, 2, step), 3); }
static Value *row_at(Graph *g, Value *x, Dim step) { return span(g, x, 2, step, dim(g, 1)); }

static void linear_attention_step(Graph *g, Iteration *iteration) {
    const LinearAttention *in = iteration->context;
    Value *state = iteration->carried.items[0], *key = column_at(g, in->k, iteration->number),
          *value = row_at(g, in->v, iteration->number);
    if (in->decay) state = multiply(g, state, unary(g, SCALAR_EXP, column_at(g, in->decay, iteration->number)));
    if (in->rate)
        value = multiply(g, row_at(g, in->rate, iteration->number),
                         subtract(g, value, sum(g, multiply(g, state, key), 1U << 2)));
    state = iteration->carried.items[0] = add(g, state, multiply(g, key, value));
    Value *read = multiply(g, repeat_each(g, state, 1, in->q->shape.dims[1]), column_at(g, in->q, iteration->number));
    LIST_PUSH(&g->arena, iteration->stacked, merge_axes(g, sum(g, read, 1U << 2), 1, 4));
    if (in->keeps_states) LIST_PUSH(&g->arena, iteration->stacked, state);
}

static Value *wide_heads(const Node *n, int at, int heads) {
    return split_heads(n->g, cast(n->g, ranked_input(n, at, 3, 3), TYPE_F32), heads);
}

static Value *lower_linear_attention(Graph *g, Node *n) {
    int key_heads = attr_count(n, "kv_num_heads", 0), query_heads = attr_count(n, "q_num_heads", 0);
    int heads = attr_int(n, "v_num_heads", 0) ? attr_count(n, "v_num_heads", 0) : key_heads;
    LinearAttention in = {.q = repeat_each(g, wide_heads(n, 0, query_heads), 1, dim(g, MAX(heads, query_heads))),
                          .k = repeat_each(g, wide_heads(n, 1, key_heads), 1, dim(g, heads)),
                          .v = wide_heads(n, 2, heads),
                          .decay = optional_input(n, 4) ? wide_heads(n, 4, heads) : NULL,
                          .keeps_states = wants_output(n, 2)};
    if (optional_input(n, 5))
        in.rate = insert_axis(g, channels_first(g, cast(g, ranked_input(n, 5, 3, 3), TYPE_F32)), 3);
    Dim length = in.q->shape.dims[2];
    for (Value **x = (Value *[]){in.k, in.v, in.decay, in.rate}, **end = x + 4; x < end; x++)
        if (*x) require_same(g, (*x)->shape.dims[2], length, "the inputs' lengths");
    Shape shape = SHAPE(in.q->shape.dims[0], dim(g, heads), last_size(in.k), last_size(in.v));
    Value *past = optional_input(n, 3) ? reshape(g, input(n, 3), shape) : filled(g, input(n, 0)->type, shape, 0);
    Value **results = repeat(g, length, VALUES(g, cast(g, past, TYPE_F32)), linear_attention_step, &in).items;
    set_output(n, 1, cast(g, results[0], past->type));
    if (in.keeps_states) set_output(n, 2, cast(g, move_axis(g, results[2], 0, 1), past->type));
    return cast(g, apply_scale(g, n, move_axis(g, results[1], 0, 1), last_size(in.q)), input(n, 0)->type);
}

const Operator attention_operators[] = {
    OPERATOR("Attention", lower_attention),
    OPERATOR("RotaryEmbedding", lower_rotary_embedding),
    OPERATOR("LinearAttention", lower_linear_attention),
    OPERATOR(MICROSOFT "RotaryEmbedding", lower_fused_rotary_embedding, .note = "without packed batches"),
    OPERATOR(MICROSOFT "Attention", lower_by_parts, .note = "without do_rotary or a shared past buffer"),
    OPERATOR(MICROSOFT "QAttention", lower_by_parts, .note = "without do_rotary or a shared past buffer"),
    OPERATOR(MICROSOFT "MultiHeadAttention", lower_multi_head_attention, .note = "without a shared past buffer"),
    {0},
};
