// Reduces an attention's masks to one flag for each key.
#include "compile/analyses/keys.h"

#include "compile/analyses/tokens.h"

static bool is_computed(const Value *x, const void *context) {
    (void)context;
    return !x->constant;
}

Values value_sources(Graph *g, Value *x) { return values_needed(&x, 1, is_computed, NULL, &g->arena); }

bool comes_from_product(Graph *g, Value *x) {
    Values sources = value_sources(g, x);
    LIST_EACH (source, sources)
        if (op_takes_epilogue((*source)->op)) return true;
    return false;
}

// The sum of a bias's terms that no product feeds, or NULL.
static Value *mask_terms(Graph *g, Value *bias) {
    if (!bias || !comes_from_product(g, bias)) return bias;
    const Value *sum = value_base(bias);
    if (!value_is(sum, SCALAR_ADD) && !is_float_cast(sum)) return NULL;
    Value *total = NULL;
    for (int i = 0; i < sum->input_count; i++) {
        Value *term = mask_terms(g, bias == sum ? sum->inputs[i] : view_like(g, sum->inputs[i], bias));
        if (term && total) term = binary(g, SCALAR_ADD, cast(g, total, TYPE_F32), cast(g, term, TYPE_F32));
        if (term) total = term;
    }
    return total;
}

static Value *any_along(Graph *g, Value *flags, unsigned axes) {
    return cast(g, reduce(g, SCALAR_MAX, cast(g, flags, TYPE_I32), axes), TYPE_BOOL);
}

Value *has_any_key(Graph *g, Value *keys) { return any_along(g, keys, 1U << 1); }

Value *visible_keys(Graph *g, const Value *attention, double limit) {
    Value *bias = mask_terms(g, attention->inputs[ATTENTION_BIAS]), *keep = attention->inputs[ATTENTION_KEEP];
    if (keep && (attention->attributes.attention.fill > limit || comes_from_product(g, keep))) keep = NULL;
    if (!bias && !keep) return NULL;
    unsigned axes = KEY_AXES | (bias ? varying_axes(bias) : 0) | (keep ? varying_axes(keep) : 0);
    Value *seen = keep ? compact(g, keep, axes) : integer(g, TYPE_BOOL, 1);
    if (bias) {
        Value *low = binary(g, SCALAR_AT_MOST, cast(g, compact(g, bias, axes), TYPE_F32), real(g, TYPE_F32, limit));
        seen = binary(g, SCALAR_AND, seen, logical_not(g, low));
    }
    if (axes != KEY_AXES) seen = any_along(g, seen, axes & ~KEY_AXES);
    return reshape(g, seen, SHAPE(seen->shape.dims[0], seen->shape.dims[3]));
}
