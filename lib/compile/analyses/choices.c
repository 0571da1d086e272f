// Follows sorts, suppressions, comparisons and sizes that depend on a product's result, to the axes and values that
// they decide.
#include "compile/analyses/choices.h"

#include "graph/build.h"

typedef struct Decided {
    bool follows_product, is_label;
    unsigned listed; // axes
} Decided;

typedef struct Choices {
    Graph *g;
    Decided *values; // by id
    int input_symbols;
    LIST(int) sizes;   // the symbols that a product's result decides
    LIST(Dim) lengths; // of the lists so far
} Choices;

static bool is_chosen_size(const Choices *choices, Dim size) {
    LIST_EACH (symbol, choices->sizes)
        if (dim_mentions_symbol(size, *symbol, *symbol + 1)) return true;
    return false;
}

static void note_sizes(Choices *choices, const Value *x) {
    Arena *arena = &choices->g->arena;
    for (int i = 0; x->op == OP_READ && i < value_count(choices->g, x->inputs[0])->value; i++)
        LIST_PUSH(arena, choices->sizes, x->control->first_symbol + i);
    if (x->op != OP_RESULT) return;
    const Value *step = x->inputs[0];
    Dim condition = step->control->condition;
    if (step->op == OP_IF ? !is_chosen_size(choices, condition) : dim_is_constant(condition)) return;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Dim size = x->shape.dims[axis];
        if (size->kind == DIM_SYMBOL && size->value >= choices->input_symbols)
            LIST_PUSH(arena, choices->sizes, (int)size->value);
    }
}

static bool is_list_length(const Choices *choices, Dim size) {
    LIST_EACH (length, choices->lengths)
        if (*length == size) return true;
    return false;
}

// An axis that joined a list with a batch, or with features, is split again: the list is the part of its former length.
static unsigned list_among(const Choices *choices, const Value *x, unsigned axes) {
    unsigned known = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        known |= (unsigned)(axes >> axis & 1 && is_list_length(choices, x->shape.dims[axis])) << axis;
    return known ? known : axes;
}

static unsigned listed_from(const Choices *choices, const Value *x, int operand, unsigned listed) {
    int rank = x->inputs[operand]->shape.rank;
    unsigned axes = 0;
    if (x->op == OP_VIEW || (x->op == OP_GATHER && !operand)) {
        for (int axis = 0; axis < rank; axis++)
            axes |= listed >> axis & 1 ? list_among(choices, x, x->index[axis]->axes) : 0;
        return axes;
    }
    switch (x->op) {
    case OP_POINTWISE:
    case OP_CONCAT:
    case OP_GATHER: return listed;
    case OP_REDUCE: return listed & ~x->attributes.axes;
    case OP_MATMUL: return (listed & ((1U << (rank - 2)) - 1)) | (listed >> (rank - 2) & 1) << (rank - 2 + operand);
    case OP_CONV: return operand ? 0 : listed & 1;
    default: return 0;
    }
}

static bool has_product(const Block *block, Arena *arena) {
    Values values = block ? block_values(block, arena) : (Values){0};
    LIST_EACH (x, values) {
        const Control *control = (*x)->control;
        if (op_takes_epilogue((*x)->op)) return true;
        if (control && (has_product(control->blocks[0], arena) || has_product(control->blocks[1], arena))) return true;
    }
    return false;
}

static void follow(Choices *choices, const Value *x) {
    Arena *arena = &choices->g->arena;
    Decided *own = &choices->values[x->id];
    own->follows_product =
        op_takes_epilogue(x->op) ||
        (x->control && (has_product(x->control->blocks[0], arena) || has_product(x->control->blocks[1], arena)));
    bool keeps_labels = !dtype_is_float(x->type) || x->op == OP_VIEW || value_is(x, SCALAR_CAST);
    for (int i = 0; i < x->input_count; i++) {
        if (!x->inputs[i]) continue;
        const Decided *operand = &choices->values[x->inputs[i]->id];
        own->follows_product |= operand->follows_product;
        own->is_label |= keeps_labels && operand->is_label;
        own->listed |= listed_from(choices, x, i, operand->listed);
    }
    if (own->follows_product) {
        note_sizes(choices, x);
        own->is_label |= x->type == TYPE_BOOL || x->op == OP_SORT || (x->op == OP_RESULT && !dtype_is_float(x->type));
        own->is_label |= x->op == OP_SUPPRESS;
        if (x->op == OP_SUPPRESS) own->listed |= 1U << 2;
        if (x->op == OP_SORT && !dim_is(x->shape.dims[1], 1)) own->listed |= 1U << 1;
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Dim size = x->shape.dims[axis];
        own->listed |= (unsigned)is_chosen_size(choices, size) << axis;
        if (own->listed == 1U << axis && !is_list_length(choices, size)) LIST_PUSH(arena, choices->lengths, size);
    }
}

Discreteness *find_choices(Graph *g) {
    Choices choices = {g, .values = NEW_ARRAY(&g->arena, Decided, g->value_count)};
    LIST_EACH (input, g->top->parameters) {
        for (int axis = 0; axis < (*input)->shape.rank; axis++) {
            Dim size = (*input)->shape.dims[axis];
            if (size->kind == DIM_SYMBOL) choices.input_symbols = MAX(choices.input_symbols, (int)size->value + 1);
        }
    }
    Values values = block_values(g->top, &g->arena);
    LIST_EACH (x, values) follow(&choices, *x);
    Discreteness *outputs = NEW_ARRAY(&g->arena, Discreteness, g->top->results.count);
    for (int i = 0; i < g->top->results.count; i++) {
        const Decided *decided = &choices.values[g->top->results.items[i]->id];
        outputs[i] = (Discreteness){__builtin_ffs((int)decided->listed) - 1, decided->is_label};
    }
    return outputs;
}
