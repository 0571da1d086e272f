// Finds the sizes that a graph needs to be equal, by trying its checks with each of them changed.
// A tie that is missed costs only speed, as the check stays in the plan.
#include "lower/ties.h"

#include <string.h>

bool rename_sizes(Arena *arena, InputSpecs *inputs, const Map *ties) {
    Map uses = {.arena = arena};
    bool repeats = false;
    LIST_EACH (input, *inputs) {
        for (InputAxis *axis = input->axes; axis < input->axes + input->rank; axis++) {
            if (!axis->symbol) continue;
            int **count = (int **)map_slot(&uses, axis->symbol, strlen(axis->symbol));
            if (!*count) *count = NEW(arena, int);
            if (++**count > 1) axis->symbol = arena_printf(arena, "%s#%d", axis->symbol, **count);
            for (const char *leader; (leader = map_get(ties, axis->symbol));) axis->symbol = leader;
            repeats |= **count > 1;
        }
    }
    return repeats;
}

typedef LIST(int) SymbolNumbers;

typedef struct Ties {
    Graph *g;
    int count;        // of the inputs' symbols, which are the first
    int *family;      // the first that each is akin to
    int *name_number; // counting the families
    Map pins;         // the last symbol that a block pinned to a size
    bool *is_first_axis;
    int64_t *sizes, *values; // of those symbols, and of all nodes
    int *visits, visit;      // when each node's value was last worked out
    SymbolNumbers mentioned; // in this visit
} Ties;

// `leader` has, for each symbol, the first that it is tied to.
static void tie(const Ties *ties, int *leader, int a, int b) {
    int kept = MIN(leader[a], leader[b]), lost = MAX(leader[a], leader[b]);
    for (int i = 0; i < ties->count; i++)
        if (leader[i] == lost) leader[i] = kept;
}

static void work_out(Ties *ties, Dim a) {
    if (ties->visits[a->id] == ties->visit) return;
    ties->visits[a->id] = ties->visit;
    for (int i = 0; i < a->count; i++) work_out(ties, a->operands[i]);
    bool is_input = a->kind == DIM_SYMBOL && a->value < ties->count;
    if (is_input) LIST_PUSH(&ties->g->arena, ties->mentioned, (int)a->value);
    ties->values[a->id] = is_input                ? ties->sizes[a->value]
                          : a->kind == DIM_SYMBOL ? dim_typical(a)
                                                  : dim_apply(a, ties->values);
}

static int64_t evaluate(Ties *ties, Dim a) {
    ties->visit++;
    ties->mentioned.count = 0;
    work_out(ties, a);
    return ties->values[a->id];
}

enum { NONE = -1 };

// With one size for each name, but for the symbols led by `a` or `b`, which have another. A scale of 0 takes the
// typical sizes. Names get different sizes, so that no check holds by chance.
static bool holds(Ties *ties, Dim condition, const int *leader, int scale, int a, int b) {
    for (int i = 0; i < ties->count; i++) {
        const Symbol *first = &ties->g->dims->symbols.items[ties->family[i]];
        int64_t size = scale ? MAX(MIN(scale * (2 + ties->family[i] % 3), first->high), first->low) : first->typical;
        bool changes = leader[i] == a || leader[i] == b;
        ties->sizes[i] = !changes ? size : size <= first->high / 2 ? 2 * size : MAX(size / 2, first->low);
    }
    return evaluate(ties, condition);
}

static bool may_tie(const Ties *ties, const int *leader, int a, int b) {
    return leader[a] != leader[b] && ties->family[a] == ties->family[b];
}

// Two sizes are tied if a check fails when one of them changes, and holds again when the other follows.
static void tie_by_check(Ties *ties, int *leader, Dim condition) {
    static const int scales[] = {2, 64, 0}; // below any table's length; a multiple of any stride
    for (int i = 0; i < COUNT_OF(scales); i++) {
        if (!holds(ties, condition, leader, scales[i], NONE, NONE)) continue;
        SymbolNumbers symbols = ties->mentioned; // the same in every visit
        LIST_EACH (a, symbols)
            LIST_EACH (b, symbols)
                if (may_tie(ties, leader, *a, *b) && !holds(ties, condition, leader, scales[i], leader[*a], NONE) &&
                    holds(ties, condition, leader, scales[i], leader[*a], leader[*b]))
                    tie(ties, leader, *a, *b);
    }
}

// The one size from 2 up at which the check holds, with the symbols led by `a` at that size; or 0.
static int64_t pinned_size(Ties *ties, const int *leader, Dim condition, int a) {
    enum { LARGEST_TRIED = 160 };
    int64_t pinned = 0;
    for (int64_t size = 2; size <= LARGEST_TRIED; size++) {
        LIST_EACH (b, ties->mentioned)
            if (leader[*b] == a) ties->sizes[*b] = size;
        if (!evaluate(ties, condition)) continue;
        if (pinned) return 0;
        pinned = size;
    }
    return pinned;
}

// Two sizes are also tied if checks pin both to one value, as each layer's past is pinned by the mask's length. The
// other names take sizes with unlike sums and differences, once rising and once falling.
static void tie_by_pinning(Ties *ties, int *leader, const Block *block, Dim condition) {
    static const int64_t unlike[] = {3, 7, 17, 29, 47, 71};
    SymbolNumbers symbols = ties->mentioned;
    LIST_EACH (a, symbols) {
        bool is_loose = false;
        for (int b = 0; b < ties->count; b++) is_loose |= may_tie(ties, leader, *a, b);
        for (int falls = 0; is_loose && falls < 2; falls++) {
            for (int i = 0; i < ties->count; i++) {
                int place = ties->name_number[i] % COUNT_OF(unlike);
                ties->sizes[i] = unlike[falls ? COUNT_OF(unlike) - 1 - place : place];
            }
            const int64_t key[] = {pinned_size(ties, leader, condition, leader[*a]), ties->family[*a], falls,
                                   (intptr_t)block};
            int **first = key[0] ? (int **)map_slot(&ties->pins, key, sizeof key) : NULL;
            if (first && *first) tie(ties, leader, **first, *a);
            if (first) *first = arena_copy(&ties->g->arena, a, sizeof *a);
        }
    }
}

// The least of several conditions asks for each of them.
static void tie_by_conditions(Ties *ties, int *leader, const Block *block, Dim condition) {
    if (condition->kind == DIM_MIN && condition->operands[0]->low >= 0 && condition->operands[1]->low >= 0 &&
        !dim_is_constant(condition->operands[0]) && !dim_is_constant(condition->operands[1])) {
        for (int i = 0; i < 2; i++) tie_by_conditions(ties, leader, block, condition->operands[i]);
        return;
    }
    tie_by_check(ties, leader, condition);
    tie_by_pinning(ties, leader, block, condition);
}

static bool is_input_size(const Ties *ties, Dim size) { return size->kind == DIM_SYMBOL && size->value < ties->count; }

static bool is_not_constant(const Value *x, const void *context) {
    (void)context;
    return !x->constant;
}

static bool reads_data(Graph *g, Value *x) {
    Values values = values_needed(&x, 1, is_not_constant, NULL, &g->arena);
    LIST_EACH (value, values)
        if ((*value)->op == OP_INPUT || (*value)->op == OP_COUNTERS || (*value)->op == OP_RESULT) return true;
    return false;
}

// A mask that is read at every position of another input, as mask[rows, tokens] is, has no check.
static void tie_by_gather(Ties *ties, int *leader, Value *gather) {
    const Shape *read = &value_base(gather->inputs[0])->shape, *shape = &gather->shape;
    for (const Dim *a = read->dims; a < read->dims + read->rank; a++)
        for (const Dim *b = shape->dims; b < shape->dims + shape->rank; b++)
            if (is_input_size(ties, *a) && is_input_size(ties, *b) &&
                may_tie(ties, leader, (int)(*a)->value, (int)(*b)->value) && !reads_data(ties->g, gather->inputs[1]))
                tie(ties, leader, (int)(*a)->value, (int)(*b)->value);
}

// Reshaping one input to [another's batch, -1] divides a size by one of the same name.
static void tie_by_shares(Ties *ties, int *leader, const Shape *shape) {
    for (const Dim *size = shape->dims; size < shape->dims + shape->rank; size++) {
        if ((*size)->kind != DIM_DIV || !is_input_size(ties, (*size)->operands[1])) continue;
        int divisor = (int)(*size)->operands[1]->value;
        evaluate(ties, (*size)->operands[0]);
        LIST_EACH (a, ties->mentioned)
            if (may_tie(ties, leader, *a, divisor) && ties->is_first_axis[*a]) tie(ties, leader, *a, divisor);
    }
}

// Attention cuts or pads a mask to the length of its keys, and so has no check either.
static void tie_by_padding(Ties *ties, int *leader, const Value *concat) {
    Dim size = concat->inputs[0]->shape.dims[concat->attributes.axis];
    if (size->kind != DIM_MIN || !value_base(concat->inputs[1])->constant) return;
    Dim a = size->operands[0], b = size->operands[1];
    if (is_input_size(ties, a) && is_input_size(ties, b) && may_tie(ties, leader, (int)a->value, (int)b->value))
        tie(ties, leader, (int)a->value, (int)b->value);
}

static void tie_in_block(Ties *ties, int *leader, const Block *block);

// What one branch needs, the other may not: a merged decoder's first step has an empty past. Both have the same batch.
static void tie_in_branches(Ties *ties, int *leader, Block *const *blocks) {
    int *found[2];
    for (int i = 0; i < 2; i++) {
        found[i] = arena_copy(&ties->g->arena, leader, ties->count * sizeof *leader);
        tie_in_block(ties, found[i], blocks[i]);
    }
    for (int a = 0; a < ties->count; a++) {
        for (int b = 0; b < a; b++) {
            int branches = (found[0][a] == found[0][b]) + (found[1][a] == found[1][b]);
            bool is_batch = ties->is_first_axis[a] && ties->is_first_axis[b];
            if (leader[a] != leader[b] && branches >= (is_batch ? 1 : 2)) tie(ties, leader, a, b);
        }
    }
}

static void tie_in_block(Ties *ties, int *leader, const Block *block) {
    Values values = block_values(block, &ties->g->arena);
    LIST_EACH (value, values) {
        Value *x = *value;
        if (x->op == OP_CHECK) tie_by_conditions(ties, leader, block, x->control->condition);
        if (x->op == OP_VIEW) tie_by_shares(ties, leader, &x->shape);
        if (x->op == OP_CONCAT) tie_by_padding(ties, leader, x);
        if (x->op == OP_GATHER) tie_by_gather(ties, leader, x);
        if (x->op == OP_LOOP) tie_in_block(ties, leader, x->control->blocks[0]);
        if (x->op == OP_IF) tie_in_branches(ties, leader, x->control->blocks);
    }
}

bool find_ties(Graph *trial, Map *found) {
    Arena *own = &trial->arena;
    const Symbol *symbols = trial->dims->symbols.items;
    Ties ties = {trial, .is_first_axis = NEW_ARRAY(own, bool, trial->dims->symbols.count)};
    LIST_EACH (input, trial->top->parameters) {
        for (int axis = 0; axis < (*input)->shape.rank; axis++) {
            Dim size = (*input)->shape.dims[axis];
            if (size->kind != DIM_SYMBOL) continue;
            ties.count = MAX(ties.count, (int)size->value + 1);
            ties.is_first_axis[size->value] |= !axis;
        }
    }
    ties.family = NEW_ARRAY(own, int, ties.count);
    ties.sizes = NEW_ARRAY(own, int64_t, ties.count);
    ties.values = NEW_ARRAY(own, int64_t, trial->dims->nodes.count);
    ties.visits = NEW_ARRAY(own, int, trial->dims->nodes.count);
    int *leader = NEW_ARRAY(own, int, ties.count);
    ties.name_number = NEW_ARRAY(own, int, ties.count);
    ties.pins.arena = own;
    int names = 0;
    for (int i = 0; i < ties.count; i++) {
        leader[i] = i;
        while (!symbols_are_akin(symbols[i].name, symbols[ties.family[i]].name)) ties.family[i]++;
        ties.name_number[i] = ties.family[i] == i ? names++ : ties.name_number[ties.family[i]];
    }
    if (names < ties.count) tie_in_block(&ties, leader, trial->top);
    bool any = false;
    for (int i = 0; i < ties.count; i++) {
        if (leader[i] == i || !strcmp(symbols[i].name, symbols[leader[i]].name)) continue;
        map_put(found, symbols[i].name, arena_printf(found->arena, "%s", symbols[leader[i]].name));
        any = true;
    }
    return any;
}
