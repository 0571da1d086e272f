// Runs a float graph's products in FP16 or BF16, and stores the activations between them so, where the placement
// allows.
//
// A value is marked by a cast to 16 bits and back. That costs nothing inside a kernel, and where the value crosses from
// one kernel to another the narrow form is the one stored.
#include "compile/analyses/half.h"
#include "compile/pass.h"

// What is known of each value of the graph before the pass, by id.
typedef struct Narrowing {
    DType type;
    HalfPlacement *placement;
    bool *is_activation; // it lies between products, where narrow storage pays
    bool *meets_another; // it is one of two computed operands, and only one of those can be in the reader's kernel
} Narrowing;

static int float_operand_count(const Value *x) {
    return !op_takes_epilogue(x->op) || x->inputs[0]->type != TYPE_F32 ? 0 : x->op == OP_ATTENTION ? 3 : 2;
}

// Why a product's operands cannot be narrowed, or NULL.
static const char *operands_misfit(const Narrowing *narrowing, const Value *x) {
    const char *why = NULL;
    for (int i = 0; !why && i < float_operand_count(x); i++) why = half_misfit(narrowing->placement, x->inputs[i]);
    return why;
}

static void mark_operands(Value *x, void *context) {
    const Narrowing *narrowing = context;
    for (int i = 0; x->op == OP_POINTWISE && free_operand(x) < 0 && i < x->input_count; i++)
        if (!is_fixed(x->inputs[i])) narrowing->meets_another[value_base(x->inputs[i])->id] = true;
    if (operands_misfit(narrowing, x)) return;
    for (int i = 0; i < float_operand_count(x); i++) narrowing->is_activation[value_base(x->inputs[i])->id] = true;
}

// A residual stream that starts at a table of embeddings is left out, as it is where large values gather.
static void mark_results(Value *x, void *context) {
    const Narrowing *narrowing = context;
    const HalfPlacement *placement = narrowing->placement;
    bool passes_on =
        x->op == OP_CONCAT || x->op == OP_POINTWISE || (x->op == OP_REDUCE && x->attributes.scalar == SCALAR_MAX);
    bool any = false, all = passes_on && half_need(placement, x) != NEED_RANGE;
    for (int i = 0; all && i < x->input_count; i++) {
        Value *input = x->inputs[i];
        if (is_fixed(input)) continue;
        bool is_activation = narrowing->is_activation[value_base(input)->id];
        any |= is_activation;
        all = is_activation || input->type == TYPE_BOOL;
    }
    bool is_table = value_is(x, SCALAR_SIN) || value_is(x, SCALAR_COS);
    if ((any && all) || is_table || op_takes_epilogue(x->op)) narrowing->is_activation[x->id] = true;
}

static Value *narrow_operands(Pass *pass, Value *x) {
    const Narrowing *narrowing = pass->state;
    if (!float_operand_count(x)) return NULL;
    const char *why = operands_misfit(narrowing, pass->old);
    if (why) {
        if (x->origin && !is_outer_product(x))
            map_put(&pass->compiler->schedule.notes, x->origin,
                    arena_printf(&pass->g->arena, "it stays in FP32, as an operand %s", why));
        return NULL;
    }
    Value *inputs[MAX_OPERANDS], copy = *x;
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = i < float_operand_count(x) ? cast_base(pass->g, x->inputs[i], narrowing->type) : x->inputs[i];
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
    const Narrowing *narrowing = pass->state;
    Value *old = (Value *)pass->old;
    if (x->type != TYPE_F32 || !narrowing->is_activation[old->id] || is_float_cast(x) || x->op == OP_VIEW) return NULL;
    if (x->op == OP_INPUT || x->op == OP_RESULT ||
        !(x->op == OP_CONCAT || narrowing->meets_another[old->id] || may_be_stored(pass, old)))
        return NULL;
    if (half_need(narrowing->placement, old) || half_misfit(narrowing->placement, old)) return NULL;
    return cast(g, cast(g, x, narrowing->type), TYPE_F32);
}

void use_fp16(Compiler *compiler) {
    DType type = compiler->options->half;
    if (!type) return;
    static const Rule rules[] = {narrow_operands, narrow_activation};
    Graph *g = compiler->g;
    Narrowing narrowing = {type, place_half(g, type, compiler->peaks), NEW_ARRAY(&g->arena, bool, g->value_count),
                           NEW_ARRAY(&g->arena, bool, g->value_count)};
    visit_values(g, g->top, mark_operands, &narrowing);
    visit_values(g, g->top, mark_results, &narrowing);
    rewrite(compiler, rules, COUNT_OF(rules), &narrowing);
}
