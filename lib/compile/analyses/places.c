// Follows tokens from an attention's keys: back to the values that the keys are made of, token by token, and from
// those forward through the whole graph. So a query is known to be a token only if it shares a source with the keys.
#include "compile/analyses/places.h"

#include "compile/analyses/keys.h"

enum { MOST_SETS = 8 }; // each costs a pass over the graph

// Beside a score of this or less a key has no weight in FP32. BERT's own mask is -10000.
static const double hiding_score = -1000;

// The token that each element of a value belongs to, over the value's axes.
typedef struct Token {
    int set;
    Dim sequence, position; // NULL when there is none
} Token;

typedef struct Traced {
    Token token;
    const Value *attention; // that this product completes, or NULL
    bool reads_input;       // its elements depend on an input's
    bool follows_product;
    bool is_gated; // it is a mask, or has met one element by element
    bool feeds_keys, spreads;
} Traced;

static Traced *place_of(const Places *places, const Value *x) { return &places->places[x->id]; }

static bool same_token(Token a, Token b) {
    return a.set == b.set && a.sequence == b.sequence && a.position == b.position;
}

static unsigned token_span(Token token) { return token.position ? token.sequence->axes | token.position->axes : 0; }

// A value with one element for all positions, such as a classifier's token, belongs to no token in particular.
static Token substituted(Token token, const Dim *index) {
    if (!token.position) return token;
    Token moved = {token.set, dim_substitute(token.sequence, index), dim_substitute(token.position, index)};
    return moved.position->axes ? moved : (Token){0};
}

// A view's index, where a size that might have been 1, and so been broadcast, is taken not to be.
static void unstretched_index(const Value *view, Dim *index) {
    for (int i = 0; i < value_index_count(view); i++) {
        index[i] = view->index[i];
        if (__builtin_popcount(index[i]->axes) != 1) continue;
        int axis = __builtin_ctz(index[i]->axes);
        Dim stride = dim_stride(index[i], axis), plain = dim_axis(axis, view->shape.dims[axis]);
        if (stride && stride->low >= 0 && stride->high == 1 && index[i] == dim_mul(plain, stride)) index[i] = plain;
    }
}

// Reading an attention adds pointwise values, which have no place of their own.
static Token token_of(const Places *places, Value *x) {
    const Value *base = value_base(x);
    bool is_new = base->id >= places->value_count;
    Token token = is_new ? (Token){0} : place_of(places, base)->token;
    for (int i = 0; is_new && base->op == OP_POINTWISE && i < base->input_count && !token.position; i++)
        token = token_of(places, base->inputs[i]);
    if (x == base || !token.position) return token;
    Dim index[MAX_RANK];
    unstretched_index(x, index);
    return substituted(token, index);
}

// Where each axis of an operand goes in the result. Returns the axes that are mixed away, as bits.
static unsigned map_axes(const Value *x, int operand, Dim *index) {
    int rank = x->inputs[operand]->shape.rank;
    shape_axes(&x->shape, index);
    switch (x->op) {
    case OP_POINTWISE: return 0;
    case OP_CONCAT: return 1U << x->attributes.axis;
    case OP_REDUCE: return x->attributes.axes;
    case OP_SCAN: return 1U << 1;
    case OP_MATMUL: index[rank - 2] = index[rank - 2 + operand]; return 1U << (rank - 1);
    case OP_GATHER:
        for (int axis = 0; !operand && axis < rank; axis++) index[axis] = x->index[axis];
        return operand ? 0 : 1U << x->attributes.axis;
    default: return ~0U;
    }
}

// The token that an operand gives the result.
static Token passed_on(const Places *places, const Value *x, int operand) {
    Token token = x->inputs[operand] ? token_of(places, x->inputs[operand]) : (Token){0};
    Dim index[MAX_RANK];
    return !token.position || map_axes(x, operand, index) & token_span(token) ? (Token){0} : substituted(token, index);
}

// The token that the operands agree on, of those that follow a product or of the others. A product's rows decide.
static Token agreed_token(const Places *places, const Value *x, bool follow_products) {
    Token agreed = {0};
    for (int i = 0; i < x->input_count; i++) {
        Token token = passed_on(places, x, i);
        if (!token.position || place_of(places, x->inputs[i])->follows_product != follow_products) continue;
        if (x->op == OP_MATMUL) return token;
        if (agreed.position && !same_token(token, agreed)) return (Token){0};
        agreed = token;
    }
    return agreed;
}

// Scores belong to their queries, whatever their mask belongs to.
static void follow_forward(Places *places, const Values *values) {
    LIST_EACH (x, *values) {
        Token *own = &place_of(places, *x)->token;
        if ((*x)->op == OP_VIEW) continue;
        if (!own->position) *own = agreed_token(places, *x, true);
        if (!own->position) *own = agreed_token(places, *x, false);
    }
}

// The token over a value's own axes that `index` turns into `wanted`. Sequence and position have an axis each, or share
// one in either order.
static Token solve_token(const Places *places, const Value *x, const Dim *index, Token wanted) {
    const Dim *sizes = places->sets.items[wanted.set].real->shape.dims;
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    Token found = {wanted.set, wanted.sequence->axes ? NULL : wanted.sequence, NULL};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!index[axis] || !index[axis]->axes) continue;
        if (index[axis] == wanted.sequence)
            found.sequence = axes[axis];
        else if (index[axis] == wanted.position)
            found.position = axes[axis];
        else if (index[axis] == dim_add(dim_mul(wanted.sequence, sizes[1]), wanted.position))
            return (Token){wanted.set, dim_div(axes[axis], sizes[1]), dim_mod(axes[axis], sizes[1])};
        else if (index[axis] == dim_add(dim_mul(wanted.position, sizes[0]), wanted.sequence))
            return (Token){wanted.set, dim_mod(axes[axis], sizes[0]), dim_div(axes[axis], sizes[0])};
    }
    return found.sequence && found.position ? found : (Token){0};
}

// `index` gives the operand's axes over those of the reader, whose token is `wanted`; NULL for one that is mixed away.
static void mark_source(Places *places, Value *operand, const Dim *index, Token wanted) {
    Value *base = value_base(operand);
    if (base->id >= places->value_count) { // made in reading an attention
        for (int i = 0; base->op == OP_POINTWISE && i < base->input_count; i++)
            mark_source(places, operand == base ? base->inputs[i] : view_like(places->g, base->inputs[i], operand),
                        index, wanted);
        return;
    }
    Traced *place = place_of(places, base);
    if (!place->reads_input || place->token.position) return;
    Dim inner[MAX_RANK];
    unsigned mixed = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++) mixed |= (unsigned)!index[axis] << axis;
    if (operand == base)
        shape_axes(&base->shape, inner);
    else
        unstretched_index(operand, inner);
    for (int axis = 0; axis < base->shape.rank; axis++)
        inner[axis] = inner[axis]->axes & mixed ? NULL : dim_substitute(inner[axis], index);
    place->token = solve_token(places, base, inner, wanted);
    if (!place->token.position && operand != base && operand->inverse)
        place->token = substituted(solve_token(places, operand, index, wanted), operand->inverse);
}

static void follow_back(Places *places, Value *keys, Token token) {
    Dim index[MAX_RANK];
    shape_axes(&keys->shape, index);
    mark_source(places, keys, index, token);
    Values sources = value_sources(places->g, keys);
    for (int at = sources.count - 1; at >= 0; at--) {
        const Value *x = sources.items[at];
        if (x->id >= places->value_count) continue;
        Traced *place = place_of(places, x);
        place->feeds_keys = true;
        if (x->op == OP_VIEW || !place->token.position || place->token.set != token.set) continue;
        for (int i = 0; i < x->input_count; i++) {
            if (!x->inputs[i]) continue;
            unsigned mixed = map_axes(x, i, index);
            for (int axis = 0; axis < x->inputs[i]->shape.rank; axis++)
                if (mixed >> axis & 1) index[axis] = NULL;
            mark_source(places, x->inputs[i], index, place->token);
        }
    }
}

static Token key_token(const Value *attention, int set) {
    const Dim *sizes = attention->inputs[ATTENTION_K]->shape.dims;
    return (Token){set, dim_axis(0, sizes[0]), dim_axis(2, sizes[2])};
}

// Marks the inputs that a mask is computed from, and returns the first.
static const Value *mark_mask_inputs(Places *places, Value *mask) {
    const Value *first = NULL;
    Values sources = value_sources(places->g, mask);
    LIST_EACH (x, sources) {
        if ((*x)->op != OP_INPUT) continue;
        place_of(places, *x)->is_gated = true;
        if (!first) first = *x;
    }
    return first;
}

static void start_set(Places *places, const Values *values, const Value *attention) {
    if (places->sets.count == MOST_SETS || token_of(places, attention->inputs[ATTENTION_K]).position) return;
    Value *visible = visible_keys(places->g, attention, hiding_score);
    const Value *input = visible ? mark_mask_inputs(places, visible) : NULL;
    if (!input || dim_is(visible->shape.dims[1], 1)) return;
    LIST_PUSH(&places->g->arena, places->sets, (TokenSet){visible, input});
    follow_back(places, attention->inputs[ATTENTION_K], key_token(attention, places->sets.count - 1));
    follow_forward(places, values);
}

// A token is real if any attention sees it, or if its whole sequence is masked.
static void settle_set(Places *places, const Values *values, int number) {
    Graph *g = places->g;
    TokenSet *set = &places->sets.items[number];
    Value *last = set->real;
    LIST_EACH (x, *values) {
        const Value *attention = place_of(places, *x)->attention;
        Token token = attention ? token_of(places, attention->inputs[ATTENTION_K]) : (Token){0};
        if (!token.position || token.set != number) continue;
        Value *visible = visible_keys(g, attention, hiding_score);
        if (!visible || !same_token(token, key_token(attention, number)) ||
            !shape_equal(&visible->shape, &last->shape)) {
            set->real = NULL;
            return;
        }
        if (visible != last) set->real = binary(g, SCALAR_OR, set->real, visible);
        last = visible;
    }
    set->real = binary(g, SCALAR_OR, set->real, logical_not(g, has_any_key(g, set->real)));
}

static bool mixes_tokens(const Places *places, const Value *x, int operand) {
    Dim index[MAX_RANK];
    Token token = token_of(places, x->inputs[operand]);
    bool only_moves = x->op == OP_VIEW || x->op == OP_GATHER;
    return token.position && !only_moves && map_axes(x, operand, index) & token_span(token);
}

// Sums over tokens are taken to leave padding out when what they sum has met the mask.
static void find_spreading(Places *places, const Values *values) {
    LIST_EACH (x, *values) {
        Traced *place = place_of(places, *x);
        bool passes = !place->follows_product || (*x)->op == OP_VIEW || (*x)->op == OP_POINTWISE;
        for (int i = 0; passes && i < (*x)->input_count; i++) {
            const Traced *operand = (*x)->inputs[i] ? place_of(places, (*x)->inputs[i]) : NULL;
            place->is_gated |= operand && operand->is_gated;
        }
    }
    for (int at = values->count - 1; at >= 0; at--) {
        const Value *x = values->items[at];
        const Traced *place = place_of(places, x);
        bool is_gated = place->attention != NULL;
        for (int i = 0; i < x->input_count; i++) is_gated |= x->inputs[i] && place_of(places, x->inputs[i])->is_gated;
        for (int i = 0; i < x->input_count; i++)
            if (x->inputs[i] && (place->spreads || (!is_gated && mixes_tokens(places, x, i))))
                place_of(places, x->inputs[i])->spreads = true;
    }
}

Places find_places(Graph *g) {
    Places places = {.g = g, .value_count = g->value_count, .places = NEW_ARRAY(&g->arena, Traced, g->value_count)};
    Values values = block_values(g->top, &g->arena);
    LIST_EACH (x, values) {
        Traced *place = place_of(&places, *x);
        place->reads_input = (*x)->op == OP_INPUT;
        place->follows_product = op_takes_epilogue((*x)->op);
        for (int i = 0; i < (*x)->input_count; i++) {
            place->reads_input |= (*x)->inputs[i] && place_of(&places, (*x)->inputs[i])->reads_input;
            place->follows_product |= (*x)->inputs[i] && place_of(&places, (*x)->inputs[i])->follows_product;
        }
    }
    LIST_EACH (x, values) {
        Traced *place = place_of(&places, *x);
        Value *fused = as_attention(g, *x);
        if (fused && value_base(fused)->op == OP_ATTENTION) place->attention = value_base(fused);
        if (place->attention) start_set(&places, &values, place->attention);
    }
    for (int set = 0; set < places.sets.count; set++) settle_set(&places, &values, set);
    if (places.sets.count) find_spreading(&places, &values);
    return places;
}

Value *real_elements(const Places *places, Value *x) {
    Token token = token_of(places, x);
    Value *real = token.position ? places->sets.items[token.set].real : NULL;
    if (!real) return NULL;
    Dim index[] = {token.sequence, token.position};
    for (int axis = 0; axis < COUNT_OF(index); axis++)
        index[axis] = dim_min(index[axis], dim_addi(real->shape.dims[axis], -1));
    return view(places->g, real, x->shape, index);
}

bool padding_spreads(const Places *places, Value *x) {
    return value_base(x)->id >= places->value_count || place_of(places, value_base(x))->spreads;
}

bool only_marks_padding(const Places *places, const Value *input) {
    return place_of(places, input)->is_gated && !place_of(places, input)->feeds_keys;
}
