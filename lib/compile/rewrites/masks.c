// Readies attention's masks and biases to be computed inside a GPU's kernel, and maps the tiles that they hide.
//
// Each becomes an expression over the scores' own four axes, whose leaves are views of smaller tensors. The scheduler
// inlines such an expression.
#include "compile/rewrites/masks.h"

#include "compile/analyses/keys.h"

#include <math.h>

enum { BATCH, HEAD, QUERY, KEY };
enum { FEWEST_MAPPED = 2 * MAP_BLOCK + 1 }; // keys: fewer fit in one tile

typedef struct Sunk {
    Value *value;
    bool diagonal; // it depends on the query and the key only through their difference
    bool costly;   // it is more than a few comparisons and additions
} Sunk;

typedef struct Sinker {
    Graph *g;
    Map done;
    bool everywhere; // views sink through what varies along one of the tokens' axes, and not only along both
} Sinker;

static Sunk sink(Sinker *sinker, Value *x);

// A diagonal value as a view of a table with one element for each difference.
static Value *tabulated(Graph *g, Value *x, bool as_positions) {
    Shape shape = x->shape;
    Dim last_query = dim_addi(shape.dims[QUERY], -1), zero = dim(g, 0), index[MAX_RANK];
    shape.dims[KEY] = dim_max(dim_add(shape.dims[KEY], last_query), zero);
    shape.dims[QUERY] = dim(g, 1);
    shape_axes(&shape, index);
    Dim difference = dim_sub(index[KEY], last_query);
    index[QUERY] = dim_max(dim_sub(zero, difference), zero);
    index[KEY] = dim_max(difference, zero);
    Value *table = sink(&(Sinker){g, {.arena = &g->arena}, true}, view(g, x, shape, index)).value;
    if (as_positions && table->type == TYPE_I64) {
        table = binary(g, SCALAR_MAX, table, integer(g, TYPE_I64, -1));
        table = cast(g, binary(g, SCALAR_MIN, table, integer(g, TYPE_I64, INT32_MAX)), TYPE_I32);
    }
    shape_axes(&x->shape, index);
    index[KEY] = dim_add(dim_sub(index[KEY], index[QUERY]), last_query);
    index[QUERY] = zero;
    return view(g, table, x->shape, index);
}

static Value *settled(const Sinker *sinker, Sunk x, bool as_positions) {
    return x.diagonal && x.costly && !sinker->everywhere ? tabulated(sinker->g, x.value, as_positions) : x.value;
}

static Sunk sink_pointwise(Sinker *sinker, Value *x) {
    const Value *base = value_base(x);
    Sunk parts[3], whole = {.diagonal = true, .costly = scalar_is_costly(base->attributes.scalar)};
    Value *operands[3];
    for (int i = 0; i < base->input_count; i++) {
        parts[i] = sink(sinker, viewed_operand(sinker->g, x, i));
        whole.diagonal &= parts[i].diagonal;
        whole.costly |= parts[i].costly;
    }
    for (int i = 0; i < base->input_count; i++)
        operands[i] = whole.diagonal ? parts[i].value : settled(sinker, parts[i], false);
    whole.value = pointwise(sinker->g, base->attributes.scalar, base->type, operands);
    return whole;
}

static Sunk sink_gather(Sinker *sinker, Value *x) {
    Graph *g = sinker->g;
    const Value *base = value_base(x);
    Sunk positions = sink(sinker, viewed_operand(g, x, 1));
    Dim index[MAX_RANK];
    unsigned axes = 0;
    for (int axis = 0; axis < value_index_count(base); axis++) {
        index[axis] = x == base ? base->index[axis] : dim_substitute(base->index[axis], x->index);
        axes |= index[axis]->axes;
    }
    bool diagonal = positions.diagonal && !(axes & BOTH_TOKENS);
    Value *at = diagonal ? positions.value : settled(sinker, positions, true);
    Value *gathered = gather(g, base->inputs[0], base->attributes.axis, compact(g, at, axes | varying_axes(at)), index);
    return (Sunk){broadcast(g, gathered, x->shape), diagonal, true};
}

// What a product's or a reduction's own kernel finishes stays there, where it is narrowed before it is stored.
static bool ends_a_kernel(Value *x) {
    for (x = value_base(x); free_operand(x) >= 0;) x = value_base(x->inputs[free_operand(x)]);
    return !x->constant && (op_is_anchor(x->op) || x->op == OP_REDUCE);
}

static Sunk sink_anew(Sinker *sinker, Value *x) {
    unsigned tokens = varying_axes(x) & BOTH_TOKENS;
    Op op = value_base(x)->op;
    if (op == OP_INDEX) return (Sunk){x, x->op == OP_INDEX && is_diagonal(x, x->index[0]), false};
    if (!tokens) return (Sunk){x, true, false};
    if ((tokens != BOTH_TOKENS && !sinker->everywhere) || ends_a_kernel(x)) return (Sunk){x, false, false};
    return op == OP_POINTWISE ? sink_pointwise(sinker, x)
           : op == OP_GATHER  ? sink_gather(sinker, x)
                              : (Sunk){x, false, false};
}

// Moves the view that x may be down to the leaves of what it views.
static Sunk sink(Sinker *sinker, Value *x) {
    const Sunk *known = map_find(&sinker->done, &x->id, sizeof x->id);
    if (known) return *known;
    Sunk sunk = sink_anew(sinker, x);
    *map_slot(&sinker->done, &x->id, sizeof x->id) = arena_copy(&sinker->g->arena, &sunk, sizeof sunk);
    return sunk;
}

// The parts of the masks that all heads share, and so are worth mapping.
typedef struct SharedMasks {
    Values keeps, biases;
    bool has_all_keeps, has_all_biases;
} SharedMasks;

static bool list_shared(Graph *g, Value *x, Scalar op, Values *shared) {
    Values all = {0};
    if (x) list_mask_parts(g, x, op, &all);
    LIST_EACH (part, all)
        if (!(varying_axes(*part) >> HEAD & 1)) LIST_PUSH(&g->arena, *shared, *part);
    return shared->count == all.count;
}

static Value *number(Graph *g, int64_t value) { return integer(g, TYPE_I32, value); }

// Whether a part leaves its score above the limit. NaN does.
static Value *is_above(Graph *g, Value *part, double limit) {
    if (part->type == TYPE_BOOL) return part;
    return logical_not(g, binary(g, SCALAR_AT_MOST, cast(g, part, TYPE_F32), real(g, TYPE_F32, limit)));
}

// x[b, h, m, n] as [b, h, blocks of m, blocks of n, a block's queries, its keys]. The last blocks repeat their edges.
static Value *in_blocks(Graph *g, Value *x) {
    x = compact(g, x, varying_axes(x));
    Shape shape = x->shape;
    Dim axes[MAX_RANK];
    shape.rank += 2;
    for (int axis = QUERY; axis <= KEY; axis++) {
        shape.dims[axis] = dim_ceil_divi(x->shape.dims[axis], MAP_BLOCK);
        shape.dims[axis + 2] = dim(g, dim_is(x->shape.dims[axis], 1) ? 1 : MAP_BLOCK);
    }
    shape_axes(&shape, axes);
    for (int axis = QUERY; axis <= KEY; axis++)
        axes[axis] =
            dim_min(dim_add(dim_muli(axes[axis], MAP_BLOCK), axes[axis + 2]), dim_addi(x->shape.dims[axis], -1));
    return view(g, x, shape, axes);
}

static Value *fold_blocks(Graph *g, Scalar op, Value *blocks) {
    Shape shape = blocks->shape;
    shape.rank -= 2;
    return reshape(g, reduce(g, op, blocks, 3U << shape.rank), shape);
}

// For each block: whether any key may be seen, and whether any score is changed.
typedef struct Blocks {
    Value *seen, *changed;
} Blocks;

// One sum counts both: the keys that are seen in its low half, and the scores that are changed in its high half.
static void add_part(Graph *g, Blocks *blocks, Value *part) {
    enum { HIGH_HALF = 1 << 16 };
    Value *x = in_blocks(g, part);
    Value *changes = x->type == TYPE_BOOL ? logical_not(g, x) : cast(g, x, TYPE_BOOL);
    Value *code = binary(g, SCALAR_ADD, cast(g, is_above(g, x, ABSORBING_SCORE), TYPE_I32),
                         where(g, changes, number(g, HIGH_HALF), number(g, 0)));
    Value *counts = fold_blocks(g, SCALAR_ADD, code);
    Value *seen = cast(g, binary(g, SCALAR_AND, counts, number(g, HIGH_HALF - 1)), TYPE_BOOL);
    blocks->seen = binary(g, SCALAR_AND, blocks->seen, seen);
    blocks->changed = binary(g, SCALAR_OR, blocks->changed, binary(g, SCALAR_AT_MOST, number(g, HIGH_HALF), counts));
}

// Whether a block of queries has one that sees no key. Hidden keys then have all its weight, unless they are at -inf.
static Value *has_blind_query(Graph *g, const Values *parts) {
    Value *visible = integer(g, TYPE_BOOL, 1);
    LIST_EACH (part, *parts) visible = binary(g, SCALAR_AND, visible, is_above(g, *part, VISIBLE_SCORE));
    visible = compact(g, visible, varying_axes(visible));
    Value *sees = reduce(g, SCALAR_MAX, cast(g, visible, TYPE_I32), 1U << KEY);
    return logical_not(g, cast(g, fold_blocks(g, SCALAR_MIN, in_blocks(g, sees)), TYPE_BOOL));
}

// Packs the two bits of each of MAP_WORD_BLOCKS blocks of keys into a word.
static Value *pack_blocks(Graph *g, Blocks blocks, const Shape *scores) {
    Value *bits = binary(g, SCALAR_ADD, where(g, blocks.seen, number(g, MAP_SEEN), number(g, 0)),
                         where(g, blocks.changed, number(g, MAP_CHANGED), number(g, 0)));
    Dim count = dim_ceil_divi(scores->dims[KEY], MAP_BLOCK), axes[MAX_RANK];
    Shape shape = bits->shape;
    shape.dims[KEY] = count;
    bits = broadcast(g, bits, shape);
    shape.dims[KEY] = dim_ceil_divi(count, MAP_WORD_BLOCKS);
    Shape words = shape;
    shape.dims[shape.rank++] = dim(g, MAP_WORD_BLOCKS);
    shape_axes(&shape, axes);
    Value *places = cast(g, index_value(g, shape, dim_muli(axes[KEY + 1], 2)), TYPE_I32);
    axes[KEY] = dim_min(dim_add(dim_muli(axes[KEY], MAP_WORD_BLOCKS), axes[KEY + 1]), dim_addi(count, -1));
    Value *shifted = binary(g, SCALAR_SHL, view(g, bits, shape, axes), places);
    Value *map = reshape(g, reduce(g, SCALAR_ADD, shifted, 1U << (KEY + 1)), words);
    words =
        SHAPE(scores->dims[BATCH], scores->dims[HEAD], dim_ceil_divi(scores->dims[QUERY], MAP_BLOCK), words.dims[KEY]);
    return broadcast(g, map, words);
}

Value *map_masks(Graph *g, Value *bias, Value *keep, Attention *how) {
    const Shape *scores = &(bias ?: keep)->shape;
    if (dim_typical(scores->dims[KEY]) < FEWEST_MAPPED && scores->dims[KEY]->high < 4 * FEWEST_MAPPED) return NULL;
    if (rounds_scores(how)) return NULL;
    Values keeps = {0}, parts = {0};
    bool has_all_keeps = list_shared(g, keep, SCALAR_AND, &keeps);
    bool has_all_biases = list_shared(g, bias, SCALAR_ADD, &parts), has_biases = parts.count > 0;
    LIST_EACH (part, keeps) LIST_PUSH(&g->arena, parts, *part);
    if (!has_all_keeps || !parts.count) return NULL;
    Blocks blocks = {integer(g, TYPE_BOOL, 1), integer(g, TYPE_BOOL, 0)};
    LIST_EACH (part, parts) add_part(g, &blocks, *part);
    if (keep && how->fill > ABSORBING_SCORE)
        blocks.seen = integer(g, TYPE_BOOL, 1);
    else if (has_biases || isfinite(how->fill))
        blocks.seen = binary(g, SCALAR_OR, blocks.seen, has_blind_query(g, &parts));
    how->map_has_bias = has_all_biases;
    return pack_blocks(g, blocks, scores);
}

// A comparison of positions, such as key <= query, that depends only on their difference.
static bool compares_diagonally(Graph *g, Value *x) {
    if (value_base(x)->op != OP_POINTWISE || !scalar_compares(value_base(x)->attributes.scalar)) return false;
    Dim left = index_expression(g, viewed_operand(g, x, 0)), right = index_expression(g, viewed_operand(g, x, 1));
    return left && right && is_diagonal(x, dim_sub(left, right));
}

// For what varies along only one of the tokens' axes.
static Value *shifted_line(Graph *g, Value *x, int axis, Value *starts) {
    x = compact(g, x, varying_axes(x) | 1 << BATCH);
    Dim index[MAX_RANK];
    shape_axes(&x->shape, index);
    Value *last = cast(g, index_value(g, x->shape, dim_addi(x->shape.dims[axis], -1)), TYPE_I32);
    Value *at = binary(g, SCALAR_ADD, view(g, starts, x->shape, (Dim[]){index[BATCH], dim(g, 0)}),
                       cast(g, iota(g, x->shape, axis), TYPE_I32));
    return gather(g, x, axis, binary(g, SCALAR_MIN, at, last), index);
}

Value *shifted_mask(Graph *g, Value *x, Value *starts) {
    unsigned tokens = varying_axes(x) & BOTH_TOKENS;
    Value *base = value_base(x), *operands[3];
    Dim place = x->op == OP_INDEX ? x->index[0] : stored_offset(g, x);
    if (!tokens || is_diagonal(x, place) || compares_diagonally(g, x)) return x;
    if (tokens != BOTH_TOKENS) return broadcast(g, shifted_line(g, x, __builtin_ctz(tokens), starts), x->shape);
    if (base->op != OP_POINTWISE) return NULL;
    for (int i = 0; i < base->input_count; i++)
        if (!(operands[i] = shifted_mask(g, viewed_operand(g, x, i), starts))) return NULL;
    return pointwise(g, base->attributes.scalar, base->type, operands);
}

static Value *ready_masks(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_ATTENTION || x->input_count > ATTENTION_COUNTS) return NULL;
    Value *inputs[MAX_OPERANDS] = {0}, ready = *x;
    Sinker sinker = {g, {.arena = &g->arena}, false};
    unsigned axes = 0;
    for (int i = 0; i < ATTENTION_COUNTS; i++) {
        inputs[i] = x->inputs[i];
        if (i < ATTENTION_BIAS || !inputs[i]) continue;
        inputs[i] = settled(&sinker, sink(&sinker, inputs[i]), false);
        axes |= varying_axes(inputs[i]);
    }
    if (!(axes >> QUERY & 1)) return NULL;
    inputs[ATTENTION_MAP] = map_masks(g, inputs[ATTENTION_BIAS], inputs[ATTENTION_KEEP], &ready.attributes.attention);
    ready.inputs = inputs;
    ready.input_count = ATTENTION_MAP + 1;
    return graph_add(g, &ready);
}

void inline_masks(Compiler *compiler) {
    if (compiler->options->sm) rewrite(compiler, (const Rule[]){ready_masks}, 1, NULL);
}
