// Runs a float graph's products in FP16, and stores the activations between them in FP16.
//
// A value is marked by a cast to FP16 and back. That costs nothing inside a kernel, and where the value crosses from
// one kernel to another the narrow form is the one stored. Masks, exponentials and squares, which leave FP16's range,
// are never marked.
#include "compile/pass.h"

// What is known of each value of the graph before the pass, by id.
typedef enum Kind { UNBOUNDED, ACTIVATION } Kind;

typedef struct Survey {
    Graph *g;
    Kind *kinds;
    bool *meets_another; // it is one of two computed operands, and only one of those can be in the reader's kernel
} Survey;

static bool fits_fp16(Graph *g, Value *x) {
    Value *table = compact(g, x, varying_axes(x));
    if (!table->constant) table = value_base(x);
    Value *largest =
        reduce(g, SCALAR_MAX, unary(g, SCALAR_ABS, cast(g, table, TYPE_F32)), (1U << table->shape.rank) - 1);
    return fixed_is_near(g, largest, 0, dtype_info(TYPE_F16)->highest);
}

static int float_operand_count(const Value *x) {
    return !op_takes_epilogue(x->op) || x->inputs[0]->type != TYPE_F32 ? 0 : x->op == OP_ATTENTION ? 3 : 2;
}

static void mark_operands(Value *x, void *context) {
    const Survey *survey = context;
    for (int i = 0; x->op == OP_POINTWISE && free_operand(x) < 0 && i < x->input_count; i++)
        survey->meets_another[value_base(x->inputs[i])->id] = true;
    for (int i = 0; i < float_operand_count(x); i++) survey->kinds[value_base(x->inputs[i])->id] = ACTIVATION;
}

static bool stays_bounded(const Value *x) {
    switch (x->attributes.scalar) {
    case SCALAR_EXP:
    case SCALAR_EXPM1:
    case SCALAR_POW:
    case SCALAR_SINH:
    case SCALAR_COSH: return false;
    case SCALAR_MUL: return x->inputs[0] != x->inputs[1];
    case SCALAR_DIV: return is_fixed(x->inputs[1]);
    default: return true;
    }
}

static void mark_results(Value *x, void *context) {
    const Survey *survey = context;
    bool passes_on = x->op == OP_CONCAT || (x->op == OP_POINTWISE && stays_bounded(x)) ||
                     (x->op == OP_REDUCE && x->attributes.scalar == SCALAR_MAX);
    bool from_activation = false;
    for (int i = 0; passes_on && i < x->input_count; i++)
        from_activation |= !is_fixed(x->inputs[i]) && survey->kinds[value_base(x->inputs[i])->id] == ACTIVATION;
    for (int i = 0; from_activation && i < x->input_count; i++) {
        Value *input = x->inputs[i];
        from_activation =
            is_fixed(input) ? fits_fp16(survey->g, input) : survey->kinds[value_base(input)->id] == ACTIVATION;
    }
    if (from_activation || op_takes_epilogue(x->op)) survey->kinds[x->id] = ACTIVATION;
}

static Value *narrow_operands(Pass *pass, Value *x) {
    if (!float_operand_count(x)) return NULL;
    Value *inputs[MAX_OPERANDS], copy = *x;
    for (int i = 0; i < x->input_count; i++) {
        Value *input = inputs[i] = x->inputs[i];
        if (i >= float_operand_count(x)) continue;
        inputs[i] = cast(pass->g, value_base(input), TYPE_F16);
        if (input->op == OP_VIEW) inputs[i] = view_like(pass->g, inputs[i], input);
    }
    copy.inputs = inputs;
    return graph_add(pass->g, &copy);
}

// Kernels end where a value has several readers, or after an activation function.
static bool may_be_stored(Pass *pass, const Value *x) {
    return use_count(pass, x) > 1 || value_is(x, SCALAR_MAX) || value_is(x, SCALAR_MIN) || value_is(x, SCALAR_SILU) ||
           value_is(x, SCALAR_GELU);
}

static Value *narrow_activation(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Survey *survey = pass->state;
    const Value *old = pass->old;
    if (x->type != TYPE_F32 || survey->kinds[old->id] != ACTIVATION || is_float_cast(x) || x->op == OP_VIEW)
        return NULL;
    if (x->op == OP_INPUT || x->op == OP_RESULT ||
        !(x->op == OP_CONCAT || survey->meets_another[old->id] || may_be_stored(pass, old)))
        return NULL;
    return cast(g, cast(g, x, TYPE_F16), TYPE_F32);
}

void use_fp16(Compiler *compiler) {
    if (!compiler->options->fp16) return;
    static const Rule rules[] = {narrow_operands, narrow_activation};
    Graph *g = compiler->g;
    Survey survey = {g, NEW_ARRAY(&g->arena, Kind, g->value_count), NEW_ARRAY(&g->arena, bool, g->value_count)};
    visit_values(g, g->top, mark_operands, &survey);
    visit_values(g, g->top, mark_results, &survey);
    rewrite(compiler, rules, COUNT_OF(rules), &survey);
}
