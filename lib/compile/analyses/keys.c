// Reduces an attention's masks to one flag for each key.
#include "compile/analyses/keys.h"

#include "compile/analyses/tokens.h"

enum { BATCH, HEAD, QUERY, KEY };

bool is_diagonal(const Value *x, Dim index) {
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    axes[QUERY] = dim_addi(axes[QUERY], 1);
    axes[KEY] = dim_addi(axes[KEY], 1);
    return dim_substitute(index, axes) == index;
}

void list_mask_parts(Graph *g, Value *x, Scalar op, Values *list) {
    Value *inner = x;
    while (is_float_cast(value_base(inner))) inner = viewed_operand(g, inner, 0);
    if (!value_is(value_base(inner), op) || (varying_axes(x) & BOTH_TOKENS) != BOTH_TOKENS) {
        LIST_PUSH(&g->arena, *list, x);
        return;
    }
    for (int i = 0; i < 2; i++) list_mask_parts(g, viewed_operand(g, inner, i), op, list);
}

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

// Bool [sequences, keys], for masks of which either may be NULL.
static Value *keys_seen(Graph *g, Value *bias, Value *keep, double limit) {
    unsigned axes = KEY_AXES | (bias ? varying_axes(bias) : 0) | (keep ? varying_axes(keep) : 0);
    Value *seen = keep ? compact(g, keep, axes) : integer(g, TYPE_BOOL, 1);
    if (bias) {
        Value *low = binary(g, SCALAR_AT_MOST, cast(g, compact(g, bias, axes), TYPE_F32), real(g, TYPE_F32, limit));
        seen = binary(g, SCALAR_AND, seen, logical_not(g, low));
    }
    if (axes != KEY_AXES) seen = any_along(g, seen, axes & ~KEY_AXES);
    return reshape(g, seen, SHAPE(seen->shape.dims[0], seen->shape.dims[3]));
}

Value *visible_keys(Graph *g, const Value *attention, double limit) {
    Value *bias = mask_terms(g, attention->inputs[ATTENTION_BIAS]), *keep = attention->inputs[ATTENTION_KEEP];
    if (keep && (attention->attributes.attention.fill > limit || comes_from_product(g, keep))) keep = NULL;
    return bias || keep ? keys_seen(g, bias, keep, limit) : NULL;
}

Value *unpadded_keys(Graph *g, const Value *attention, double limit) {
    Value *bias = attention->inputs[ATTENTION_BIAS], *keep = attention->inputs[ATTENTION_KEEP], *all = NULL;
    Values parts = {0};
    if (bias) list_mask_parts(g, bias, SCALAR_ADD, &parts);
    if (keep && attention->attributes.attention.fill <= limit) list_mask_parts(g, keep, SCALAR_AND, &parts);
    LIST_EACH (part, parts) {
        if ((varying_axes(*part) & KEY_AXES) != KEY_AXES) continue;
        bool is_keep = (*part)->type == TYPE_BOOL;
        Value *seen = keys_seen(g, is_keep ? NULL : *part, is_keep ? *part : NULL, limit);
        all = all ? binary(g, SCALAR_AND, all, seen) : seen;
    }
    return all;
}

// Each query's own key's part of a mask, as one row. It is computed there alone.
static Value *diagonal_of(Graph *g, Value *x) {
    const Value *base = value_base(x);
    Value *operands[3];
    if (base->op == OP_POINTWISE && (varying_axes(x) & BOTH_TOKENS) == BOTH_TOKENS) {
        for (int i = 0; i < base->input_count; i++) operands[i] = diagonal_of(g, viewed_operand(g, x, i));
        return pointwise(g, base->attributes.scalar, base->type, operands);
    }
    Shape shape = x->shape;
    Dim index[MAX_RANK];
    shape.dims[QUERY] = dim(g, 1);
    shape_axes(&shape, index);
    index[QUERY] = index[KEY];
    x = view(g, x, shape, index);
    return compact(g, x, varying_axes(x) | KEY_AXES);
}

Value *sees_itself(Graph *g, const Value *attention) {
    Value *seen = integer(g, TYPE_BOOL, 1);
    for (int i = ATTENTION_BIAS; i <= ATTENTION_KEEP; i++) {
        Value *mask = attention->inputs[i];
        if (!mask) continue;
        mask = diagonal_of(g, mask);
        if (i == ATTENTION_BIAS)
            mask = binary(g, SCALAR_LESS, real(g, TYPE_F32, VISIBLE_SCORE), cast(g, mask, TYPE_F32));
        seen = binary(g, SCALAR_AND, seen, mask);
    }
    if (!dim_is(seen->shape.dims[HEAD], 1)) seen = logical_not(g, any_along(g, logical_not(g, seen), 1U << HEAD));
    return reshape(g, seen, SHAPE(seen->shape.dims[BATCH], seen->shape.dims[KEY]));
}
