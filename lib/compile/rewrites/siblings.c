// Merges products that read one input, such as attention's Q, K and V or a gate and its value, into one wider product
// and slices of it.
#include "compile/analyses/dequantized.h"
#include "compile/analyses/gate.h"
#include "compile/analyses/projection.h"

#include <string.h>

enum { LONGEST_TAIL = 12, MOST_SIBLINGS = 8, COLUMN_MULTIPLE = 16 };

// A product with constant weights, and the operations with constants that alone follow it.
typedef struct Sibling {
    Value *product;
    Value *scale, *shift; // the first multiply-add's constants; a sibling may lack either
    bool converts;        // the sums are cast to F32 before it
    Value *tail[LONGEST_TAIL];
    int tail_length;
    struct SiblingSet *family;
    Dim first_column;
} Sibling;

typedef struct SiblingSet {
    LIST(Sibling *) members;
    Dim columns;
    Value *merged;
} SiblingSet;

typedef struct SiblingSurvey {
    Graph *g;
    int *uses, *anchor_uses; // by id
    Sibling **ends;          // by the id of its last value
    bool *is_taken;          // by the id of its product
    Map families;
    int value_count;
} SiblingSurvey;

static void count_uses(Value *x, void *context) {
    SiblingSurvey *survey = context;
    for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++) {
        if (!x->inputs[i]) continue;
        int id = value_base(x->inputs[i])->id;
        survey->uses[id]++;
        survey->anchor_uses[id] += op_takes_epilogue(x->op);
    }
}

static bool can_merge(const Value *product) {
    if (!op_is_product(product->op) || !product->inputs[1]->constant || product->attributes.conv.has_gaps) return false;
    Dim columns = product->shape.dims[product->shape.rank - 1];
    return dim_known_multiple(columns, COLUMN_MULTIPLE) &&
           (product->op == OP_MATMUL ? product->shape.rank == 2 : product->attributes.conv.groups == 1);
}

// Takes the chain's next step when it is this operation.
static Value *take_step(Value **chain, int *left, Scalar op) {
    Value *step = *left ? chain[*left - 1] : NULL;
    if (!step || !value_is(step, op) || step->type != TYPE_F32) return NULL;
    --*left;
    return step->inputs[step->input_count == 2 ? !free_operand(step) : 0];
}

static bool read_sibling(const SiblingSurvey *survey, Value *end, Sibling *sibling) {
    Value *chain[LONGEST_TAIL], *x = end;
    int left = 0;
    for (; left < LONGEST_TAIL && free_operand(x) >= 0 && constants_vary_by_column(x); left++) {
        chain[left] = x;
        x = x->inputs[free_operand(x)];
        if (survey->uses[x->id] != 1) return false;
    }
    if (!can_merge(x) || x->block != end->block) return false;
    *sibling = (Sibling){.product = x, .converts = take_step(chain, &left, SCALAR_CAST) != NULL};
    sibling->scale = take_step(chain, &left, SCALAR_MUL);
    sibling->shift = take_step(chain, &left, SCALAR_ADD);
    while (left) sibling->tail[sibling->tail_length++] = chain[--left];
    return true;
}

static bool has_nibbles(Graph *g, const Value *product, Dequantized *form) {
    return product->op == OP_MATMUL && as_nibbles(g, product->inputs[1], form);
}

// Siblings whose descriptions are equal can merge.
static const char *describe(Graph *g, const Sibling *sibling) {
    const Value *product = sibling->product, *weights = product->inputs[1];
    const Conv *window = &product->attributes.conv;
    Text text = {.arena = &g->arena};
    text_printf(&text, "%d %p %d %d %d", product->op, (void *)product->block, product->inputs[0]->id, weights->type,
                sibling->converts);
    Dequantized form;
    if (has_nibbles(g, product, &form)) text_printf(&text, " %d/%d", form.steps->type, form.scale->shape.dims[1]->id);
    for (int i = 0; product->op == OP_CONV && i < product->shape.rank - 2; i++)
        text_printf(&text, " %d %d %d %d %d %d", weights->shape.dims[1 + i]->id, product->shape.dims[1 + i]->id,
                    window->stride[i], window->dilation[i], window->spread[i], window->before[i]->id);
    for (int i = 0; i < sibling->tail_length; i++)
        text_printf(&text, " %d:%d:%d", sibling->tail[i]->attributes.scalar, sibling->tail[i]->type,
                    free_operand(sibling->tail[i]));
    return text.chars;
}

static void add_member(SiblingSurvey *survey, SiblingSet *family, const Value *end, Sibling member) {
    Graph *g = survey->g;
    survey->is_taken[member.product->id] = true;
    member.family = family;
    member.first_column = family->columns ?: dim(g, 0);
    family->columns = dim_add(member.first_column, end->shape.dims[end->shape.rank - 1]);
    LIST_PUSH(&g->arena, family->members, survey->ends[end->id] = arena_copy(&g->arena, &member, sizeof member));
}

static bool only_narrows(const Sibling *sibling) {
    return sibling->tail_length == 1 && is_float_cast(sibling->tail[0]) && dtype_bytes(sibling->tail[0]->type) == 2;
}

// The step of a projection at which it has its scale and shift, and nothing more but perhaps a narrowing; or NULL.
static Value *scaled_step(const SiblingSurvey *survey, Value *x, bool may_narrow, Sibling *sibling) {
    while (x->id >= survey->value_count || !read_sibling(survey, x, sibling) ||
           (sibling->tail_length && !(may_narrow && only_narrows(sibling)))) {
        if (x->op == OP_MATMUL) return NULL;
        x = x->inputs[free_operand(x)];
    }
    bool suits = dtype_bytes(sibling->product->inputs[1]->type) <= 2 && class_of(x->type) == CLASS_F32;
    return suits && !survey->is_taken[sibling->product->id] ? x : NULL;
}

// A gate and its value merge whatever follows them, as the merged product's epilogue multiplies them.
static void find_gate(Value *x, void *context) {
    SiblingSurvey *survey = context;
    Value *ends[2];
    Sibling pair[2];
    if (x->block != survey->g->top || !as_gate(survey->g, x, ends)) return;
    for (int i = 0; i < 2; i++)
        if (!(ends[i] = scaled_step(survey, value_base(ends[i]), false, &pair[i]))) return;
    if (pair[0].product == pair[1].product || !shape_equal(&ends[0]->shape, &ends[1]->shape) ||
        !dim_known_multiple(ends[0]->shape.dims[1], GATE_BLOCK) ||
        strcmp(describe(survey->g, &pair[0]), describe(survey->g, &pair[1])) != 0)
        return;
    SiblingSet *family = NEW(&survey->g->arena, SiblingSet);
    for (int i = 0; i < 2; i++) add_member(survey, family, ends[i], pair[i]);
}

static void join_family(SiblingSurvey *survey, const Value *end, Sibling found) {
    const char *description = describe(survey->g, &found);
    SiblingSet *family = map_get(&survey->families, description);
    if (!family || family->members.count == MOST_SIBLINGS) {
        family = NEW(&survey->g->arena, SiblingSet);
        map_put(&survey->families, description, family);
    }
    add_member(survey, family, end, found);
}

// With few rows a launch costs more than a pass over its result, and one launch can do all that reads the merged one.
static void find_short_sibling(Value *reader, void *context) {
    SiblingSurvey *survey = context;
    for (int i = 0; i < reader->input_count && reader->op != OP_VIEW && !projection_product(reader); i++) {
        Value *x = reader->inputs[i] ? value_base(reader->inputs[i]) : NULL;
        Sibling found;
        if (x && projection_product(x) && has_few_rows(survey->g, x) && (x = scaled_step(survey, x, true, &found)))
            join_family(survey, x, found);
    }
}

// Otherwise only what products alone read is merged: any other reader would have joined the epilogue.
static void find_sibling(Value *x, void *context) {
    SiblingSurvey *survey = context;
    Sibling found;
    if (survey->uses[x->id] && survey->anchor_uses[x->id] == survey->uses[x->id] && read_sibling(survey, x, &found) &&
        !survey->is_taken[found.product->id])
        join_family(survey, x, found);
}

// One constant from each member, side by side; NULL stands for `absent`.
static Value *join_constants(Graph *g, const SiblingSet *family, Value **constants, double absent) {
    int last = family->members.items[0]->product->shape.rank - 1;
    bool alike = true;
    Number first = {0}, number;
    for (int i = 0; i < family->members.count; i++) {
        if (!constants[i])
            constants[i] = broadcast(g, real(g, TYPE_F32, absent), family->members.items[i]->product->shape);
        constants[i] = compact(g, constants[i], 1U << last);
        alike = alike && known_number(constants[i], i ? &number : &first) && (!i || number.integer == first.integer);
    }
    return alike ? literal(g, constants[0]->type, first) : concat(g, constants, family->members.count, last);
}

#define EACH_MEMBER(field)                                                                                             \
    for (int m = 0; m < count; m++) each[m] = members[m]->field

// Weights of 4 bits stay a reading of such.
static Value *join_weights(Graph *g, const SiblingSet *family) {
    Value *weights[MOST_SIBLINGS], *steps[MOST_SIBLINGS], *zeros[MOST_SIBLINGS], *scales[MOST_SIBLINGS];
    int count = family->members.count;
    Dequantized form;
    bool are_nibbles = true;
    for (int m = 0; m < count; m++) {
        weights[m] = family->members.items[m]->product->inputs[1];
        if (!(are_nibbles &= has_nibbles(g, family->members.items[m]->product, &form))) continue;
        steps[m] = form.steps;
        zeros[m] = form.zero;
        scales[m] = form.scale;
    }
    if (!are_nibbles) return concat(g, weights, count, 0);
    form.steps = concat(g, steps, count, 0);
    Shape shape = form.steps->shape;
    Dim group = dim_div(shape.dims[1], form.scale->shape.dims[1]);
    Dim index[] = {dim_axis(0, shape.dims[0]), dim_div(dim_axis(1, shape.dims[1]), group), dim(g, 0)};
    form.zero = view(g, concat(g, zeros, count, 0), shape, index);
    form.scale = view(g, concat(g, scales, count, 0), shape, index);
    return from_dequantized(g, form, weights[0]->type);
}

static Value *merge(Pass *pass, const SiblingSet *family) {
    Graph *g = pass->g;
    Sibling **members = family->members.items, *first = members[0];
    int count = family->members.count;
    Value *each[MOST_SIBLINGS] = {0};
    Value *weights = join_weights(g, family), *input = rewritten(pass, first->product->inputs[0]);
    Text names = {.arena = &g->arena};
    for (int m = 0; m < count; m++)
        if (members[m]->product->origin)
            text_printf(&names, "%s%s", names.length ? " + " : "", members[m]->product->origin);
    g->origin = names.chars;
    Value *x = first->product->op == OP_MATMUL
                   ? matmul(g, input, weights)
                   : conv(g, input, weights, &first->product->attributes.conv, first->product->shape.dims + 1);
    if (first->converts) x = cast(g, x, TYPE_F32);
    if (x->type == TYPE_F32) {
        EACH_MEMBER(scale);
        x = binary(g, SCALAR_MUL, x, join_constants(g, family, each, 1));
        EACH_MEMBER(shift);
        x = binary(g, SCALAR_ADD, x, join_constants(g, family, each, 0));
    }
    for (int step = 0; step < first->tail_length; step++) {
        const Value *model = first->tail[step];
        Value *operands[3];
        for (int i = 0; i < model->input_count; i++) {
            EACH_MEMBER(tail[step]->inputs[i]);
            operands[i] = i == free_operand(model) ? x : join_constants(g, family, each, 0);
        }
        x = pointwise(g, model->attributes.scalar, model->type, operands);
    }
    return x;
}

static Value *slice_of_merged(Pass *pass, Value *x) {
    const Sibling *sibling = ((SiblingSurvey *)pass->state)->ends[pass->old->id];
    if (!sibling || sibling->family->members.count < 2) return NULL;
    if (!sibling->family->merged) sibling->family->merged = merge(pass, sibling->family);
    int last = x->shape.rank - 1;
    return slice(pass->g, sibling->family->merged, last, sibling->first_column, x->shape.dims[last], dim(pass->g, 1));
}

void merge_siblings(Compiler *compiler) {
    Graph *g = compiler->g;
    SiblingSurvey survey = {g,
                            NEW_ARRAY(&g->arena, int, g->value_count),
                            NEW_ARRAY(&g->arena, int, g->value_count),
                            NEW_ARRAY(&g->arena, Sibling *, g->value_count),
                            NEW_ARRAY(&g->arena, bool, g->value_count),
                            {.arena = &g->arena},
                            g->value_count};
    LIST_EACH (result, g->top->results) survey.uses[value_base(*result)->id]++;
    visit_values(g, g->top, count_uses, &survey);
    if (compiler->options->sm) {
        visit_values(g, g->top, find_gate, &survey);
        visit_values(g, g->top, find_short_sibling, &survey);
    }
    visit_values(g, g->top, find_sibling, &survey);
    rewrite(compiler, (const Rule[]){slice_of_merged}, 1, &survey);
}
