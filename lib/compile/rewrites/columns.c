// Orders the columns of projections to suit a GPU's kernels: rotated ones apart from the rest, each gate beside its
// value, and each head at a multiple of 16 bytes.
#include "compile/analyses/gate.h"
#include "compile/analyses/projection.h"
#include "compile/analyses/rotation.h"

enum { FEWEST_SPLIT_ROWS = 128 }; // with fewer, two more launches cost more than the epilogues save
enum { ALIGNED_ELEMENTS = 8, MOST_PERIODS = 256 };

// What is to become of one projection.
typedef struct Order {
    int64_t period;     // of its columns, where each head has its own Q, K and V side by side; else their number
    LIST(int64_t) cuts; // the columns at which each period is split
    bool interleaved;
} Order;

typedef struct ColumnSurvey {
    Graph *g;
    Order *orders; // by id
    int *uses;
    Values rotated; // views of projections
    bool found;
} ColumnSurvey;

static void count_uses(Value *x, void *context) {
    for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++)
        if (x->inputs[i]) ((ColumnSurvey *)context)->uses[value_base(x->inputs[i])->id]++;
}

static ColumnSurvey survey_graph(Graph *g, void (*visit)(Value *x, void *context)) {
    ColumnSurvey survey = {g, NEW_ARRAY(&g->arena, Order, g->value_count),
                           .uses = NEW_ARRAY(&g->arena, int, g->value_count)};
    LIST_EACH (result, g->top->results) survey.uses[value_base(*result)->id]++;
    visit_values(g, g->top, count_uses, &survey);
    visit_values(g, g->top, visit, &survey);
    return survey;
}

// Whether x is a projection on tensor cores whose steps nothing else reads.
static bool can_reorder(const ColumnSurvey *survey, Value *x) {
    const Value *product = projection_product(x);
    while (product && x != product) {
        x = x->inputs[free_operand(x)];
        if (survey->uses[x->id] != 1) return false;
    }
    return product && dtype_bytes(product->inputs[0]->type) <= 2;
}

// That of the projection which x is or views, at any of its steps; else NULL.
static Order *order_of(const ColumnSurvey *survey, const Value *x) {
    const Value *product = projection_product(value_base((Value *)x));
    return product ? &survey->orders[product->id] : NULL;
}

static Dim within_period(const Value *x, int64_t period) {
    return dim_mod(x->index[1], dim_int(x->index[1]->pool, period));
}

// The period at which the columns that a view reads leave the most others out. Of equals, the longest.
static int64_t tightest_period(const Value *x) {
    int64_t columns = x->inputs[0]->shape.dims[1]->value, best = columns, fewest = INT64_MAX;
    for (int64_t count = 1; count <= MOST_PERIODS; count++) {
        if (columns % count) continue;
        Dim column = within_period(x, columns / count);
        if ((column->high - column->low + 1) * count >= fewest) continue;
        fewest = (column->high - column->low + 1) * count;
        best = columns / count;
    }
    return best;
}

static void find_rotated(Value *x, void *context) {
    ColumnSurvey *survey = context;
    Rotation rotation;
    if (x->block != survey->g->top || !as_rotation(survey->g, x, &rotation) || rotation.own->op != OP_VIEW) return;
    const Value *product = projection_product(rotation.own->inputs[0]);
    if (!product || dtype_bytes(product->inputs[0]->type) > 2 || has_few_rows(survey->g, product) ||
        dim_typical(product->shape.dims[0]) < FEWEST_SPLIT_ROWS)
        return;
    survey->orders[product->id].period = tightest_period(rotation.own); // a whole head comes after its turned part
    LIST_PUSH(&survey->g->arena, survey->rotated, rotation.own);
    survey->found = true;
}

static void cut_around(const ColumnSurvey *survey, const Value *x) {
    Order *order = order_of(survey, x);
    Dim column = within_period(x, order->period);
    LIST_PUSH(&survey->g->arena, order->cuts, column->low);
    LIST_PUSH(&survey->g->arena, order->cuts, column->high + 1);
}

// Drops the cuts that would run through what is read.
static void keep_whole(const ColumnSurvey *survey, const Value *x) {
    Order *order = order_of(survey, x);
    if (!order || !order->cuts.count) return;
    Dim column = x->op == OP_VIEW ? within_period(x, order->period) : NULL;
    int kept = 0;
    LIST_EACH (cut, order->cuts) {
        bool is_edge = *cut <= 0 || *cut >= order->period;
        if (!is_edge && column && (*cut <= column->low || *cut > column->high)) order->cuts.items[kept++] = *cut;
    }
    order->cuts.count = kept;
}

static void check_readers(Value *x, void *context) {
    if (x->op == OP_VIEW || (x->op == OP_POINTWISE && projection_product(x))) return;
    for (int i = 0; i < x->input_count; i++)
        if (x->inputs[i]) keep_whole(context, x->inputs[i]);
}

static Value *view_of_piece(Pass *pass, Value *x) {
    const Order *order = pass->old->op == OP_VIEW ? order_of(pass->state, pass->old) : NULL;
    if (!order || !order->cuts.count) return NULL;
    Graph *g = pass->g;
    Value *whole = rewritten(pass, pass->old->inputs[0]);
    if (x->op != OP_VIEW || x->inputs[0] != whole || !projection_product(whole)) return NULL;
    Dim column = within_period(x, order->period);
    int64_t first = 0, end = order->period;
    LIST_EACH (cut, order->cuts) {
        if (*cut <= column->low) first = MAX(first, *cut);
        if (*cut > column->high) end = MIN(end, *cut);
    }
    int64_t width = end - first, gap = order->period - width;
    Dim count = dim(g, whole->shape.dims[1]->value / order->period * width), j = dim_axis(0, count);
    Value *piece = projection_columns(g, whole, count, dim_add(dim_addi(j, first), dim_muli(dim_divi(j, width), gap)));
    Dim skipped = dim_addi(dim_muli(dim_divi(x->index[1], order->period), gap), first);
    return view(g, piece, x->shape, (Dim[]){x->index[0], dim_sub(x->index[1], skipped)});
}

void split_rotated_projections(Compiler *compiler) {
    Graph *g = compiler->g;
    ColumnSurvey survey = survey_graph(g, find_rotated);
    if (!survey.found || !compiler->options->sm) return;
    LIST_EACH (x, survey.rotated) cut_around(&survey, *x);
    LIST_EACH (x, survey.rotated) keep_whole(&survey, *x);
    visit_values(g, g->top, check_readers, &survey);
    LIST_EACH (result, g->top->results) keep_whole(&survey, *result);
    rewrite(compiler, (const Rule[]){view_of_piece}, 1, &survey);
}

static void find_halves(Value *x, void *context) {
    ColumnSurvey *survey = context;
    Value *halves[2];
    if (x->block != survey->g->top || !as_gate(survey->g, x, halves) || halves[0]->op != OP_VIEW ||
        halves[1]->op != OP_VIEW)
        return;
    Value *whole = halves[0]->inputs[0];
    Dim apart = dim_sub(halves[0]->index[1], halves[1]->index[1]), columns = whole->shape.dims[1];
    if (halves[1]->inputs[0] != whole || halves[0]->index[0] != halves[1]->index[0] || !can_reorder(survey, whole) ||
        !dim_known_multiple(columns, 2L * GATE_BLOCK) ||
        (dim_muli(apart, 2) != columns && dim_muli(apart, -2) != columns))
        return;
    survey->found = survey->orders[whole->id].interleaved = true;
}

static Value *interleaved(Pass *pass, Value *x) {
    if (!((ColumnSurvey *)pass->state)->orders[pass->old->id].interleaved || !projection_product(x)) return NULL;
    Graph *g = pass->g;
    Dim count = x->shape.dims[1], half = dim_divi(count, 2), block = dim(g, GATE_BLOCK), j = dim_axis(0, count);
    Dim from = dim_add(dim_mul(dim_mod(dim_div(j, block), dim(g, 2)), half),
                       dim_add(dim_mul(dim_divi(j, 2L * GATE_BLOCK), block), dim_mod(j, block)));
    Dim column = dim_axis(1, count), within = dim_mod(column, half);
    Dim to = dim_add(dim_mul(dim_add(dim_muli(dim_div(within, block), 2), dim_div(column, half)), block),
                     dim_mod(within, block));
    return view(g, projection_columns(g, x, count, from), x->shape, (Dim[]){dim_axis(0, x->shape.dims[0]), to});
}

void interleave_gates(Compiler *compiler) {
    if (!compiler->options->sm) return;
    ColumnSurvey survey = survey_graph(compiler->g, find_halves);
    if (survey.found) rewrite(compiler, (const Rule[]){interleaved}, 1, &survey);
}

// Heads [b, h, m, d] from a projection of their own, in which the last column of each is repeated to fill it out.
static Value *aligned_heads(Graph *g, Value *x) {
    enum { HEAD = 1, COLUMN = 3 };
    const unsigned across = 1 << HEAD | 1 << COLUMN;
    Dim heads = x->shape.dims[HEAD], size = x->shape.dims[COLUMN], axes[MAX_RANK] = {0};
    if (x->op != OP_VIEW || !projection_product(x->inputs[0]) || !dim_is_constant(heads) || !dim_is_constant(size) ||
        size->value % ALIGNED_ELEMENTS == 0 || x->index[0]->axes & across || x->index[1]->axes & ~across ||
        dim_mentions_symbol(x->index[1], 0, INT32_MAX))
        return x;
    Dim pitch = dim(g, ROUND_UP(size->value, ALIGNED_ELEMENTS)), count = dim_mul(heads, pitch), j = dim_axis(0, count);
    axes[HEAD] = dim_div(j, pitch);
    axes[COLUMN] = dim_min(dim_mod(j, pitch), dim_addi(size, -1));
    Value *own = projection_columns(g, x->inputs[0], count, dim_substitute(x->index[1], axes));
    shape_axes(&x->shape, axes);
    return view(g, own, x->shape, (Dim[]){x->index[0], dim_add(dim_mul(axes[HEAD], pitch), axes[COLUMN])});
}

static Value *with_aligned_heads(Pass *pass, Value *x) {
    if (x->op != OP_ATTENTION || dtype_bytes(x->inputs[0]->type) != 2 || pass->state == pass->old) return NULL;
    pass->state = (void *)pass->old;
    Value *inputs[MAX_OPERANDS], aligned = *x;
    for (int i = 0; i < x->input_count; i++) {
        int readers = 0;
        for (int k = 0; i <= ATTENTION_V && k <= ATTENTION_V; k++)
            readers += value_base(x->inputs[k]) == value_base(x->inputs[i]);
        inputs[i] =
            readers && readers >= use_count(pass, x->inputs[i]) ? aligned_heads(pass->g, x->inputs[i]) : x->inputs[i];
    }
    aligned.inputs = inputs;
    return graph_add(pass->g, &aligned);
}

void align_heads(Compiler *compiler) {
    if (compiler->options->sm) rewrite(compiler, (const Rule[]){with_aligned_heads}, 1, NULL);
}
