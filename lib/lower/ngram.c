// TfIdfVectorizer over integer tokens.
#include "lower/families.h"

// How often each of grams [count, length] occurs in tokens [rows, n], at every spacing up to `widest`.
static Value *count_grams(Graph *g, Value *tokens, Value *grams, Dim widest) {
    Shape shape = SHAPE(tokens->shape.dims[0], grams->shape.dims[0], widest, last_size(tokens), last_size(grams));
    Dim at[MAX_RANK];
    shape_axes(&shape, at);
    Dim position = dim_add(at[3], dim_mul(at[4], dim_addi(at[2], 1)));
    Value *seen = view(g, tokens, shape, (Dim[]){at[0], dim_min(position, dim_addi(last_size(tokens), -1))});
    Value *same = equal(g, seen, view(g, grams, shape, (Dim[]){at[1], at[4]}));
    same = both(g, same, within(g, index_value(g, shape, position), last_size(tokens)));
    Value *found = cast(g, reduce(g, SCALAR_MIN, same, 1U << 4), TYPE_F32);
    return drop_axes(g, sum(g, found, axes_from(2, 4)), axes_from(2, 5));
}

// The counts of all the pool's grams, in its order. Those of a length that is not asked for count 0.
static Value *count_pool(Graph *g, const Node *n, Value *tokens) {
    Integers pool = attr_ints(n, "pool_int64s"), starts = attr_ints(n, "ngram_counts");
    int shortest = attr_count(n, "min_gram_length", 0), longest = attr_count(n, "max_gram_length", 0);
    int64_t skips = MIN(MAX(attr_int(n, "max_skip_count", 0), 0), MAX_LIST);
    if (!pool.count || !starts.count) graph_fail(g, "it needs pool_int64s and ngram_counts: strings are not supported");
    Value **counts = NEW_ARRAY(&g->arena, Value *, starts.count);
    for (int length = 1; length <= starts.count; length++) {
        int64_t first = starts.at[length - 1], end = length < starts.count ? starts.at[length] : pool.count;
        if (first < 0 || first > end || end > pool.count) graph_fail(g, "ngram_counts does not fit the pool");
        Value *grams = vector_constant(g, TYPE_I64, pool.at + first, end - first);
        grams = reshape(g, grams, SHAPE(dim(g, (end - first) / length), dim(g, length)));
        int64_t spacings = length < shortest || length > longest ? 0 : length == 1 ? 1 : skips + 1;
        counts[length - 1] = count_grams(g, tokens, grams, dim(g, spacings));
    }
    return concat(g, counts, starts.count, 1);
}

static Value *lower_tf_idf(Graph *g, Node *n) {
    enum { TF, IDF, TFIDF };
    Value *x = ranked_input(n, 0, 1, 2);
    Value *counts = count_pool(g, n, merge_axes(g, cast(g, x, TYPE_I64), 0, last_axis(x)));
    Integers places = attr_ints(n, "ngram_indexes");
    int64_t last = 0;
    for (int i = 0; i < places.count; i++) last = MAX(last, MIN(places.at[i], INT32_MAX));
    int mode = ATTR_CHOICE(n, "mode", "TF", "IDF", "TFIDF");
    if (mode == IDF) counts = minimum(g, counts, like(g, counts, 1));
    Value *weights = attr_floats(n, "weights"),
          *y = filled(g, TYPE_F32, SHAPE(counts->shape.dims[0], dim(g, last + 1)), 0);
    if (mode != TF && weights) counts = multiply(g, counts, weights);
    y = scatter(g, SCALAR_ADD, y, 1, broadcast(g, vector_constant(g, TYPE_I64, places.at, places.count), counts->shape),
                counts);
    return x->shape.rank == 1 ? flatten(g, y) : y;
}

const Operator ngram_operators[] = {
    OPERATOR("TfIdfVectorizer", lower_tf_idf, .note = "of integers"),
    {0},
};
