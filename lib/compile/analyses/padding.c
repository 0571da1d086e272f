// Proves, from the graph alone, which values matter only at the tokens that attention's masks leave visible.
#include "compile/analyses/padding.h"

#include "compile/analyses/keys.h"

enum { FEWEST_TOKENS = 1024 }; // below this, finding the tokens costs more than skipping them saves

static Value *by_token(const Padding *padding, Value *x, unsigned axes) {
    return reshape(padding->tokens.g, compact(padding->tokens.g, x, axes),
                   SHAPE(padding->tokens.sequences, padding->tokens.length));
}

static bool is_self_attention(const Value *x) { return x->shape.dims[1] == x->inputs[ATTENTION_K]->shape.dims[2]; }

// Masks that vary by query can be packed only where the kernel computes them.
static bool drops_keys(Graph *g, const Value *x) {
    if (x->op != OP_ATTENTION || rounds_scores(&x->attributes.attention)) return false;
    Value *bias = x->inputs[ATTENTION_BIAS], *keep = x->inputs[ATTENTION_KEEP];
    if (keep && x->attributes.attention.fill > ABSORBING_SCORE) return false;
    if (computes_masks(x)) return is_self_attention(x) && unpadded_keys(g, x, ABSORBING_SCORE);
    if (keep && varying_axes(keep) & ~KEY_AXES) return false;
    return bias ? !(varying_axes(bias) & ~KEY_AXES) && (keep || !is_fixed(bias)) : keep != NULL;
}

static bool is_masker(const Padding *padding, const Value *x) {
    LIST_EACH (masker, padding->maskers)
        if (*masker == x) return true;
    return false;
}

static Value *either(Graph *g, Value *a, Value *b) { return a && a != b ? binary(g, SCALAR_OR, a, b) : b; }

// Layers share a few masks, so each distinct flag counts once.
static Value *any_of(Graph *g, const Values *flags) {
    Value *any = NULL;
    LIST_EACH (flag, *flags) {
        Value *const *first = flags->items;
        while (*first != *flag) first++;
        if (first == flag) any = either(g, any, *flag);
    }
    return any;
}

static Value *unmasked_tokens(const Padding *padding) {
    Graph *g = padding->tokens.g;
    Values seen = {0};
    LIST_EACH (x, padding->maskers)
        LIST_PUSH(&g->arena, seen, (computes_masks(*x) ? unpadded_keys : visible_keys)(g, *x, ABSORBING_SCORE));
    return any_of(g, &seen);
}

// A query that sees no key weighs the hidden ones, so its sequence stays whole. One that sees itself sees some key.
Value *staying_tokens(const Padding *padding) {
    Graph *g = padding->tokens.g;
    Value *needed = unmasked_tokens(padding);
    LIST_EACH (read, padding->reads) needed = either(g, needed, *read);
    Values blind = {0};
    LIST_EACH (x, padding->maskers) {
        if (computes_masks(*x))
            LIST_PUSH(&g->arena, blind,
                      has_any_key(g, binary(g, SCALAR_AND, needed, logical_not(g, sees_itself(g, *x)))));
        Value *keys = computes_masks(*x) ? needed : visible_keys(g, *x, VISIBLE_SCORE);
        LIST_PUSH(&g->arena, blind, logical_not(g, has_any_key(g, keys)));
    }
    return either(g, needed, any_of(g, &blind));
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

// The tokens that a gather picks, as one that pools each sequence's last does; NULL when they are not known.
static Value *gathered_tokens(Padding *padding, const Value *x) {
    const Tokens *tokens = &padding->tokens;
    Graph *g = tokens->g;
    Dim token = viewed_token(tokens, x->inputs[0]), step = dim_stride(token, x->attributes.axis);
    if (!step || step->axes || dim_is(step, 0) || !comes_early(padding, x->inputs[1])) return NULL;
    Dim start = dim_substitute(token, x->index);
    Value *at = cast(g, compact(g, x->inputs[1], varying_axes(x->inputs[1]) | start->axes), TYPE_I64);
    Shape picks = SHAPE(value_count(g, at));
    if (dim_typical(picks.dims[0]) >= dim_typical(tokens->count)) return NULL;
    at = binary(g, SCALAR_ADD, binary(g, SCALAR_MUL, at, index_value(g, at->shape, step)),
                index_value(g, at->shape, start));
    Value *marks = scatter(g, SCALAR_CAST, broadcast(g, integer(g, TYPE_BOOL, 0), SHAPE(tokens->count)), 0,
                           reshape(g, at, picks), broadcast(g, integer(g, TYPE_BOOL, 1), picks));
    return reshape(g, marks, SHAPE(tokens->sequences, tokens->length));
}

// Keeps all of what the operand views, unless only tokens that stay are read. A NULL reader is an output.
static void note_read(Padding *padding, const Value *reader, int operand, Value *x) {
    bool *thinned = &padding->tokens.thinned[value_base(x)->id];
    if (!*thinned) return;
    bool as_keys = reader && (operand == ATTENTION_K || operand == ATTENTION_V) && is_masker(padding, reader);
    if (reader && (padding->tokens.thinned[reader->id] || as_keys) &&
        follows_tokens(&padding->tokens, x, operand_token_axes(&padding->tokens, reader, operand)))
        return;
    Dim place = picked_place(&padding->tokens, x);
    Value *read = place ? tokens_at(&padding->tokens, place) : reader ? gated_tokens(padding, reader, operand) : NULL;
    if (!read && reader && reader->op == OP_GATHER && operand == 0) read = gathered_tokens(padding, reader);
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
    *output = where(g, reshape(g, unmasked_tokens(padding), shape), *output, integer(g, (*output)->type, 0));
}

static bool masks_tokens(Padding *padding, const Value *x) {
    if (!drops_keys(padding->tokens.g, x) || x->shape.dims[0] != padding->tokens.sequences ||
        x->inputs[ATTENTION_K]->shape.dims[2] != padding->tokens.length)
        return false;
    for (int i = ATTENTION_BIAS; i < x->input_count; i++)
        if (!comes_early(padding, x->inputs[i])) return false;
    return true;
}

bool find_padding(const Compiler *compiler, Padding *padding) {
    Graph *g = compiler->g;
    Values values = straight_values(g);
    const Value *first = NULL;
    LIST_EACH (x, values)
        if (!first && drops_keys(g, *x) && is_self_attention(*x)) first = *x;
    if (!first) return false;
    Tokens *tokens = &padding->tokens;
    *tokens = tokens_of(g, first, &values);
    if (dim_is(tokens->sequences, 1) || dim_is(tokens->length, 1) || dim_typical(tokens->count) < FEWEST_TOKENS)
        return false;
    LIST_EACH (x, values) {
        if (!masks_tokens(padding, *x)) continue;
        LIST_PUSH(&g->arena, padding->maskers, *x);
        tokens->thinned[(*x)->id] = is_self_attention(*x);
    }
    if (!is_masker(padding, first)) return false;
    LIST_EACH (output, g->top->results) note_output(padding, output, compiler->options->zero_padding);
    for (int at = values.count - 1; at >= 0; at--) {
        const Value *x = values.items[at];
        for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++)
            if (x->inputs[i]) note_read(padding, x, i, x->inputs[i]);
    }
    return tokens->thinned[first->id];
}
