// Packs the tokens that stay into the first rows of their tensors. Shapes keep room for every token, and the count of
// rows in use stays on the device, where kernels read it to stop early.
#include "compile/analyses/padding.h"
#include "compile/rewrites/masks.h"

#include <string.h>

typedef struct Packing {
    Padding padding;
    Thinning how;
    Value *counts;          // I32 [sequences, length]: how many tokens stay, up to and with each
    Value *places, *tokens; // I32 [tokens]: each token's row, and each row's token.
    Value *starts;          // I32 [sequences, 1]: where the tokens that stay begin; NULL if each first one stays
} Packing;

static Value *number(Graph *g, int64_t value) { return integer(g, TYPE_I32, value); }

static bool can_shift(Graph *g, const Value *x, Value *starts) {
    for (int i = ATTENTION_BIAS; i <= ATTENTION_KEEP; i++)
        if (x->inputs[i] && !shifted_mask(g, x->inputs[i], starts)) return false;
    return true;
}

// Masks that vary by query need the tokens at their true distances, so all stay from the first that must to the last.
static Value *without_holes(Packing *packing, Value *stays) {
    const Tokens *tokens = &packing->padding.tokens;
    Graph *g = tokens->g;
    Value *place = cast(g, iota(g, stays->shape, 1), TYPE_I32);
    Value *first = reduce(g, SCALAR_MIN, where(g, stays, place, number(g, INT32_MAX)), 1U << 1);
    Value *last = reduce(g, SCALAR_MAX, where(g, stays, place, number(g, 0)), 1U << 1);
    bool has_distances = false, shifts = true;
    LIST_EACH (x, packing->padding.maskers) {
        if (!tokens->thinned[(*x)->id] || !computes_masks(*x)) continue;
        has_distances = true;
        shifts = shifts && can_shift(g, *x, first);
    }
    if (!has_distances) return stays;
    stays = binary(g, SCALAR_AT_MOST, place, last);
    if (!shifts) return stays;
    packing->starts = first;
    return binary(g, SCALAR_AND, stays, binary(g, SCALAR_AT_MOST, first, place));
}

// A token that is dropped gets a row of its own sequence, as zero times another's NaN would still be NaN.
static void count_tokens(Packing *packing) {
    Graph *g = packing->padding.tokens.g;
    Value *stays = cast(g, without_holes(packing, staying_tokens(&packing->padding)), TYPE_I32);
    Value *totals = reduce(g, SCALAR_ADD, stays, 1U << 1), *within = scan(g, SCALAR_ADD, stays, 1);
    Value *starts = binary(g, SCALAR_SUB, scan(g, SCALAR_ADD, totals, 0), totals);
    Value *own = binary(g, SCALAR_MAX, binary(g, SCALAR_SUB, within, number(g, 1)), number(g, 0));
    packing->counts = binary(g, SCALAR_ADD, starts, within);
    packing->places = reshape(g, binary(g, SCALAR_ADD, starts, own), SHAPE(packing->padding.tokens.count));
}

// For each row, the first token whose count passes it: a binary search.
static Value *search_tokens(Graph *g, Value *counts) {
    Dim size = counts->shape.dims[0];
    Value *row = cast(g, iota(g, counts->shape, 0), TYPE_I32), *found = broadcast(g, number(g, 0), counts->shape);
    Value *last = cast(g, index_value(g, counts->shape, dim_addi(size, -1)), TYPE_I32);
    for (int64_t step = 1 << 30; step; step /= 2) {
        if (step >= size->high) continue;
        Value *probe = binary(g, SCALAR_MIN, binary(g, SCALAR_ADD, found, number(g, step - 1)), last);
        Value *before = binary(g, SCALAR_AT_MOST, gather(g, counts, 0, probe, (Dim[]){dim(g, 0)}), row);
        found = where(g, before, binary(g, SCALAR_ADD, found, number(g, step)), found);
    }
    return binary(g, SCALAR_MIN, found, last);
}

// x with its rows along the last of `axes` picked by a list.
static Value *pick_rows(Graph *g, Value *x, unsigned axes, Value *rows) {
    int axis = 31 - __builtin_clz(axes);
    Dim index[MAX_RANK];
    shape_axes(&x->shape, index);
    return gather(g, x, axis, view(g, rows, x->shape, &index[axis]), index);
}

static Value *pack(void *context, Value *x, unsigned axes) {
    const Packing *packing = context;
    const Tokens *tokens = &packing->padding.tokens;
    Shape shape = thin_shape(tokens, &packing->how, x->shape, axes);
    if (axes == ROW_AXES) x = move_axis(tokens->g, x, 0, 1); // the heads lie between the tokens' axes
    return pick_rows(tokens->g, reshape(tokens->g, x, shape), axes, packing->tokens);
}

static Value *unpack(void *context, Value *twin, const Shape *whole) {
    const Packing *packing = context;
    const Tokens *tokens = &packing->padding.tokens;
    return reshape(tokens->g, pick_rows(tokens->g, twin, token_axes(tokens, whole), packing->places), *whole);
}

static void pack_masks(const Packing *packing, const Value *x, Value *twin) {
    Graph *g = packing->padding.tokens.g;
    Value **inputs = twin->inputs;
    for (int i = ATTENTION_BIAS; i <= ATTENTION_KEEP; i++)
        inputs[i] = x->inputs[i] && packing->starts ? shifted_mask(g, x->inputs[i], packing->starts) : x->inputs[i];
    inputs[ATTENTION_MAP] = map_masks(g, inputs[ATTENTION_BIAS], inputs[ATTENTION_KEEP], &twin->attributes.attention);
}

static Value *attend_packed(void *context, const Value *x) {
    const Packing *packing = context;
    const Tokens *tokens = &packing->padding.tokens;
    Graph *g = tokens->g;
    Value *inputs[MAX_OPERANDS] = {[ATTENTION_COUNTS] = packing->counts};
    for (int i = 0; i < (computes_masks(x) ? ATTENTION_BIAS : ATTENTION_COUNTS); i++) {
        bool is_mask = i >= ATTENTION_BIAS;
        if (x->inputs[i])
            inputs[i] = thin_operand(tokens, &packing->how, is_mask ? compact(g, x->inputs[i], KEY_AXES) : x->inputs[i],
                                     is_mask ? KEY_AXES : ROW_AXES);
    }
    Value twin = *attention(g, inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], x->attributes.attention);
    twin.inputs = memcpy(inputs, twin.inputs, twin.input_count * sizeof(Value *));
    twin.input_count = MAX(x->input_count, ATTENTION_COUNTS + 1);
    if (computes_masks(x)) pack_masks(packing, x, &twin);
    return graph_add(g, &twin);
}

void skip_padding(Compiler *compiler) {
    Graph *g = compiler->g;
    Packing packing = {.how = {true, pack, unpack, attend_packed, &packing}};
    if (!find_padding(compiler, &packing.padding)) return;
    Tokens *tokens = &packing.padding.tokens;
    require(g, dim_less(tokens->count, dim(g, INT32_MAX)), "%s tokens are more than a plan can pack",
            dim_text(tokens->count));
    count_tokens(&packing);
    Value *counts = reshape(g, packing.counts, SHAPE(tokens->count));
    packing.tokens = search_tokens(g, counts);
    thin_graph(tokens, &packing.how);
    compiler->schedule.live_rows = slice(g, counts, 0, dim_addi(tokens->count, -1), dim(g, 1), dim(g, 1));
    compiler->schedule.token_count = tokens->count;
    compiler->schedule.packed.arena = &g->arena;
    for (int id = 0; id < tokens->value_count; id++)
        if (tokens->thinned[id])
            *map_slot(&compiler->schedule.packed, &tokens->twins[id]->id, sizeof id) = tokens->twins[id];
}
