// Proves, from the graph alone, which values matter only at the tokens that attention's masks leave visible.
#include "compile/analyses/padding.h"

#include "compile/analyses/keys.h"

enum { FEWEST_TOKENS = 1024 }; // below this, finding the tokens costs more than skipping them saves

static Value *by_token(const Padding *padding, Value *x, unsigned axes) {
    return reshape(padding->tokens.g, compact(padding->tokens.g, x, axes),
                   SHAPE(padding->tokens.sequences, padding->tokens.length));
}

static bool drops_keys(const Value *x) {
    if (x->op != OP_ATTENTION) return false;
    const Value *bias = x->inputs[ATTENTION_BIAS], *keep = x->inputs[ATTENTION_KEEP];
    if (keep && (varying_axes(keep) & ~KEY_AXES || x->attributes.attention.fill > ABSORBING_SCORE)) return false;
    return bias ? !(varying_axes(bias) & ~KEY_AXES) && (keep || !is_fixed((Value *)bias)) : keep != NULL;
}

static bool shares_masks(const Padding *padding, const Value *x) {
    if (!drops_keys(x) || x->shape.dims[0] != padding->tokens.sequences ||
        x->inputs[ATTENTION_K]->shape.dims[2] != padding->tokens.length)
        return false;
    for (int i = ATTENTION_BIAS; i <= ATTENTION_KEEP; i++) {
        Value *own = x->inputs[i], *first = padding->attention->inputs[i];
        if (!own != !first ||
            (own && compact(padding->tokens.g, own, KEY_AXES) != compact(padding->tokens.g, first, KEY_AXES)))
            return false;
    }
    return true;
}

static Value *keys_above(const Padding *padding, double limit) {
    return visible_keys(padding->tokens.g, padding->attention, limit);
}

Value *staying_tokens(const Padding *padding) {
    Graph *g = padding->tokens.g;
    Value *all_masked = logical_not(g, has_any_key(g, keys_above(padding, VISIBLE_SCORE)));
    Value *stays = binary(g, SCALAR_OR, keys_above(padding, ABSORBING_SCORE), all_masked);
    LIST_EACH (read, padding->reads) stays = binary(g, SCALAR_OR, stays, *read);
    return stays;
}

// Keeps what a mask is made from out of the thinned values, which wait for it. False when that includes a product.
static bool comes_early(Padding *padding, Value *mask) {
    if (comes_from_product(padding->tokens.g, mask)) return false;
    Values sources = value_sources(padding->tokens.g, mask);
    LIST_EACH (x, sources) padding->tokens.thinned[(*x)->id] = false;
    return true;
}

// The tokens of an operand that a pointwise value does not multiply by zero or replace; NULL when that is not known.
static Value *gated_tokens(Padding *padding, const Value *x, int operand) {
    unsigned axes = token_axes(&padding->tokens, &x->shape);
    bool selects = value_is(x, SCALAR_WHERE) && operand > 0;
    if (!(selects || value_is(x, SCALAR_MUL)) || !follows_tokens(&padding->tokens, x->inputs[operand], axes))
        return NULL;
    Value *gate = x->inputs[selects ? 0 : !operand];
    if (is_fixed(gate) || varying_axes(gate) & ~axes || !comes_early(padding, gate)) return NULL;
    Value *open = cast(padding->tokens.g, by_token(padding, gate, axes), TYPE_BOOL);
    return operand == 2 ? logical_not(padding->tokens.g, open) : open;
}

static Value *tokens_at(const Tokens *tokens, Dim place) {
    Shape shape = SHAPE(tokens->sequences, tokens->length);
    return binary(tokens->g, SCALAR_EQUAL, iota(tokens->g, shape, 1), index_value(tokens->g, shape, place));
}

// Keeps all of what the operand views, unless only tokens that stay are read. A NULL reader is an output.
static void note_read(Padding *padding, const Value *reader, int operand, Value *x) {
    bool *thinned = &padding->tokens.thinned[value_base(x)->id];
    if (!*thinned) return;
    bool as_keys = reader && (operand == ATTENTION_K || operand == ATTENTION_V) && shares_masks(padding, reader);
    if (reader && (padding->tokens.thinned[reader->id] || as_keys) &&
        follows_tokens(&padding->tokens, x, operand_token_axes(&padding->tokens, reader, operand)))
        return;
    Dim place = picked_place(&padding->tokens, x);
    Value *read = place ? tokens_at(&padding->tokens, place) : reader ? gated_tokens(padding, reader, operand) : NULL;
    if (read) LIST_PUSH(&padding->tokens.g->arena, padding->reads, read);
    *thinned &= read != NULL;
}

// An output that has a row for each token gets zeros for the masked ones.
static void note_output(Padding *padding, Value **output, bool zeroed) {
    Graph *g = padding->tokens.g;
    Shape shape = (*output)->shape;
    unsigned axes = token_axes(&padding->tokens, &shape);
    if (!zeroed || !follows_tokens(&padding->tokens, *output, axes) ||
        !padding->tokens.thinned[value_base(*output)->id]) {
        note_read(padding, NULL, 0, *output);
        return;
    }
    for (int axis = __builtin_popcount(axes); axis < shape.rank; axis++) shape.dims[axis] = dim(g, 1);
    *output =
        where(g, reshape(g, keys_above(padding, ABSORBING_SCORE), shape), *output, integer(g, (*output)->type, 0));
}

static bool is_self_attention(const Value *x) { return x->shape.dims[1] == x->inputs[ATTENTION_K]->shape.dims[2]; }

bool find_padding(const Compiler *compiler, Padding *padding) {
    Graph *g = compiler->g;
    Values values = straight_values(g);
    LIST_EACH (x, values)
        if (!padding->attention && drops_keys(*x) && is_self_attention(*x)) padding->attention = *x;
    if (!padding->attention) return false;
    Tokens *tokens = &padding->tokens;
    *tokens = tokens_of(g, padding->attention, &values);
    if (dim_is(tokens->sequences, 1) || dim_is(tokens->length, 1) || dim_typical(tokens->count) < FEWEST_TOKENS)
        return false;
    LIST_EACH (x, values) tokens->thinned[(*x)->id] |= shares_masks(padding, *x) && is_self_attention(*x);
    for (int i = ATTENTION_BIAS; i <= ATTENTION_KEEP; i++)
        if (!comes_early(padding, padding->attention->inputs[i])) return false;
    LIST_EACH (output, g->top->results) note_output(padding, output, compiler->options->zero_padding);
    for (int at = values.count - 1; at >= 0; at--) {
        const Value *x = values.items[at];
        for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++)
            if (x->inputs[i]) note_read(padding, x, i, x->inputs[i]);
    }
    return tokens->thinned[padding->attention->id];
}
