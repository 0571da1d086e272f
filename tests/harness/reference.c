// The reference's walk over a graph, with its views, pointwise operations and control flow.
#include "reference.h"

#include "program/uses.h"

#include <math.h>
#include <string.h>

void position_of(const Tensor *shape, int64_t index, int64_t *position) {
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[axis--])
        position[axis] = index % shape->dims[axis];
}

int64_t index_of(const Tensor *shape, const int64_t *position) {
    int64_t index = 0;
    for (int axis = 0; axis < shape->rank; axis++) index = index * shape->dims[axis] + position[axis];
    return index;
}

static Needs needs_of(Reference *r, const Dim *sizes, int count) {
    Needs needs = {0};
    NeedsFinder finder = {r->arena, r->found_in, r->finds++, NULL};
    needs_begin(&finder, &needs);
    for (int i = 0; i < count; i++) needs_add(&finder, sizes[i]);
    return needs;
}

static void evaluate_at(Reference *r, const Needs *needs, const int64_t *position) {
    LIST_EACH (next, needs->nodes) {
        Dim node = *next;
        r->sizes[node->id] = node->kind == DIM_SYMBOL ? r->symbols[node->value]
                             : node->kind == DIM_AXIS ? position[node->value]
                                                      : dim_apply(node, r->sizes);
    }
}

int64_t reference_size(Reference *r, Dim size) {
    Needs needs = needs_of(r, &size, 1);
    evaluate_at(r, &needs, (int64_t[MAX_RANK]){0});
    return r->sizes[size->id];
}

static Expected *expected_new(Reference *r, DType type, const Shape *shape) {
    Expected *x = NEW(r->arena, Expected);
    x->shape = (Tensor){.type = type, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) x->shape.dims[axis] = reference_size(r, shape->dims[axis]);
    x->count = tensor_count(&x->shape);
    x->numbers = NEW_ARRAY(r->arena, Number, x->count);
    x->errors = NEW_ARRAY(r->arena, double, x->count);
    return x;
}

static void load(Expected *x, const void *data) {
    for (int64_t i = 0; i < x->count; i++) x->numbers[i] = number_load(x->shape.type, data, i);
}

static void copy_element(Expected *to, int64_t at, const Expected *from, int64_t index) {
    to->numbers[at] = from->numbers[index];
    to->errors[at] = from->errors[index];
}

double rounding_error(const Reference *r, DType type, double size) {
    if (!dtype_is_float(type) || dtype_bytes(type) == 1 || !isfinite(size)) return 0;
    double relative = type == TYPE_F64 ? 0x1p-50 : type == TYPE_F16 ? 0x1p-11 : type == TYPE_BF16 ? 0x1p-8 : 0x1p-22;
    double least = type == TYPE_F64 ? 1e-307 : type == TYPE_F16 || r->leeway.floats > 0 ? 0x1p-24 : 1e-37;
    return fabs(size) > dtype_info(type)->highest ? INFINITY : fabs(size) * MAX(relative, r->leeway.floats) + least;
}

static double own_error(const Reference *r, Scalar op, DType from, DType to, double size, double operand) {
    bool function = (op >= SCALAR_EXP && op <= SCALAR_GELU) || op == SCALAR_POW;
    if (op == SCALAR_BITCAST || (from == to && !r->leeway.floats && (op <= SCALAR_ROUND || op >= SCALAR_MIN))) return 0;
    if (!function || !isfinite(size)) return rounding_error(r, to, size);
    // Fast forms err by a fixed amount near 0, and exponentials in proportion to their operand.
    double scale = fabs(size) * (1 + MIN(fabs(operand), 100) / 4) + (op == SCALAR_GELU ? MIN(fabs(operand), 8) / 4 : 0);
    return rounding_error(r, to, size) + (to == TYPE_F64 ? 0x1p-49 : 0x1p-21) * scale +
           r->leeway.functions * (scale + (op == SCALAR_SILU ? MIN(fabs(operand), 16) : op != SCALAR_EXP));
}

static Number shifted(DType type, Number number, double amount) {
    const DTypeInfo *info = dtype_info(type);
    if (info->is_float) return (Number){.real = number.real + amount};
    return (Number){.integer = (int64_t)fmin(fmax((double)number.integer + amount, MAX(info->lowest, -0x1p62)),
                                             MIN(info->highest, 0x1p62))};
}

// The operands' errors are passed on by trying every combination of their extremes.
void reference_apply(const Reference *r, Scalar op, const Expected *const *operands, const int64_t *indices,
                     Expected *out, int64_t at) {
    int arity = scalar_info(op)->arity;
    DType from = operands[arity - 1]->shape.type, to = out->shape.type;
    Number numbers[3] = {0}, moved[3] = {0};
    double errors[3] = {0}, worst = 0;
    unsigned inexact = 0;
    for (int i = 0; i < arity; i++) {
        numbers[i] = operands[i]->numbers[indices[i]];
        errors[i] = operands[i]->errors[indices[i]];
        inexact |= (unsigned)(errors[i] > 0) << i;
        if (isinf(errors[i]) && op != SCALAR_WHERE) worst = INFINITY;
    }
    Number result = scalar_apply(op, from, to, numbers);
    for (unsigned corner = 0; inexact && corner < 1U << arity; corner++) {
        if (corner & ~inexact) continue;
        for (int i = 0; i < arity; i++)
            moved[i] = errors[i] > 0
                           ? shifted(operands[i]->shape.type, numbers[i], corner >> i & 1 ? errors[i] : -errors[i])
                           : numbers[i];
        double other = number_real(to, scalar_apply(op, from, to, moved)), own = number_real(to, result);
        if (other != own) worst = isnan(other - own) ? INFINITY : MAX(worst, fabs(other - own));
    }
    if (op == SCALAR_DIV && errors[1] > 0 && errors[1] >= fabs(number_real(from, numbers[1]))) worst = INFINITY;
    if (op == SCALAR_EQUAL && inexact &&
        fabs(number_real(from, numbers[0]) - number_real(from, numbers[1])) <= errors[0] + errors[1])
        worst = 1;
    out->errors[at] = worst + own_error(r, op, from, to, number_real(to, result), number_real(from, numbers[0]));
    out->numbers[at] = result;
}

static void evaluate_pointwise(Reference *r, const Value *x, Expected *out) {
    const Expected *operands[3] = {0};
    for (int i = 0; i < x->input_count; i++) operands[i] = reference_value(r, x->inputs[i]);
    for (int64_t i = 0; i < out->count; i++)
        reference_apply(r, x->attributes.scalar, operands, (int64_t[]){i, i, i}, out, i);
}

// Indices, views and gathers.
static void evaluate_indexed(Reference *r, const Value *x, Expected *out) {
    const Expected *source = x->op == OP_INDEX ? NULL : reference_value(r, x->inputs[0]);
    const Expected *positions = x->op == OP_GATHER ? reference_value(r, x->inputs[1]) : NULL;
    Needs needs = needs_of(r, x->index, value_index_count(x));
    for (int64_t i = 0, position[MAX_RANK]; i < out->count; i++) {
        position_of(&out->shape, i, position);
        evaluate_at(r, &needs, position);
        if (!source) {
            out->numbers[i].integer = r->sizes[x->index[0]->id];
            continue;
        }
        for (int axis = 0; axis < source->shape.rank; axis++) {
            position[axis] =
                positions && axis == x->attributes.axis ? positions->numbers[i].integer : r->sizes[x->index[axis]->id];
            if (position[axis] < 0 || position[axis] >= source->shape.dims[axis])
                graph_fail(r->g, "an index of a %s is out of range", op_name(x->op));
        }
        copy_element(out, i, source, index_of(&source->shape, position));
        if (positions && positions->errors[i] > 0) out->errors[i] = INFINITY;
    }
}

static void evaluate_concat(Reference *r, const Value *x, Expected *out) {
    int axis = x->attributes.axis;
    for (int64_t part = 0, start = 0, position[MAX_RANK]; part < x->input_count; part++) {
        const Expected *source = reference_value(r, x->inputs[part]);
        for (int64_t i = 0; i < source->count; i++) {
            position_of(&source->shape, i, position);
            position[axis] += start;
            copy_element(out, index_of(&out->shape, position), source, i);
        }
        start += source->shape.dims[axis];
    }
}

static Expected *run_block(Reference *r, const Block *block, const Expected *parameters) {
    Values values = block_values(block, r->arena);
    LIST_EACH (value, values) r->values[(*value)->id] = NULL;
    for (int i = 0; i < block->parameters.count; i++)
        r->values[block->parameters.items[i]->id] = arena_copy(r->arena, &parameters[i], sizeof(Expected));
    LIST_EACH (value, values) reference_value(r, *value);
    Expected *results = NEW_ARRAY(r->arena, Expected, block->results.count);
    for (int i = 0; i < block->results.count; i++) results[i] = *reference_value(r, block->results.items[i]);
    return results;
}

// Sets the symbols from number `first` on that stand for sizes of this value.
static void take_sizes(Reference *r, const Shape *shape, const Expected *x, int first) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis]->kind == DIM_SYMBOL && shape->dims[axis]->value >= first)
            r->symbols[shape->dims[axis]->value] = x->shape.dims[axis];
}

static Expected *run_branch(Reference *r, const Control *control) {
    const Block *block = control->blocks[reference_size(r, control->condition) ? 0 : 1];
    Expected *results = run_block(r, block, NULL);
    for (int i = 0; i < block->results.count; i++)
        take_sizes(r, &control->result_shapes[i], &results[i], control->first_symbol);
    return results;
}

static Expected *run_loop(Reference *r, const Value *x) {
    const Control *control = x->control;
    const Block *body = control->blocks[0];
    int carried = body->parameters.count;
    Expected *state = NEW_ARRAY(r->arena, Expected, body->results.count);
    LIST(Expected *) passes = {0};
    for (int i = 0; i < carried; i++) state[i] = *reference_value(r, x->inputs[i]);
    for (bool again = true;;) {
        r->symbols[control->counter->value] = passes.count;
        for (int i = 0; i < carried; i++) take_sizes(r, &control->result_shapes[i], &state[i], body->first_symbol);
        if (!again || passes.count >= reference_size(r, control->trips)) break;
        LIST_PUSH(r->arena, passes, run_block(r, body, state));
        memcpy(state, passes.items[passes.count - 1], carried * sizeof *state);
        again = reference_size(r, control->condition);
    }
    for (int i = carried; i < body->results.count; i++) {
        state[i] = *expected_new(r, body->results.items[i]->type, &control->result_shapes[i]);
        for (int64_t at = 0, each = state[i].count / MAX(passes.count, 1); passes.count && at < state[i].count; at++)
            copy_element(&state[i], at, &passes.items[at / each][i], at % each);
    }
    return state;
}

static Expected *run_step(Reference *r, const Value *x) {
    if (x->op == OP_IF) return run_branch(r, x->control);
    if (x->op == OP_LOOP) return run_loop(r, x);
    if (x->op == OP_CHECK && !reference_size(r, x->control->condition)) graph_fail(r->g, "%s", x->control->message);
    const Expected *sizes = x->op == OP_READ ? reference_value(r, x->inputs[0]) : NULL;
    for (int64_t i = 0; sizes && i < sizes->count; i++)
        r->symbols[x->control->first_symbol + i] = sizes->numbers[i].integer;
    return NEW(r->arena, Expected);
}

Expected *reference_value(Reference *r, const Value *x) {
    if (!x || r->values[x->id]) return x ? r->values[x->id] : NULL;
    if (op_is_host_step(x->op)) return r->values[x->id] = run_step(r, x);
    if (x->op == OP_RESULT) return r->values[x->id] = &reference_value(r, x->inputs[0])[x->attributes.axis];
    Expected *out = expected_new(r, x->type, &x->shape);
    switch (x->op) {
    case OP_CONSTANT: load(out, x->data); break;
    case OP_INDEX:
    case OP_VIEW:
    case OP_GATHER: evaluate_indexed(r, x, out); break;
    case OP_POINTWISE: evaluate_pointwise(r, x, out); break;
    case OP_CONCAT: evaluate_concat(r, x, out); break;
    default: reference_anchor(r, x, out);
    }
    return r->values[x->id] = out;
}

Expected *reference_run(Graph *g, Arena *arena, const Tensor *inputs, const int64_t *symbols, Leeway leeway) {
    int nodes = g->dims->nodes.count;
    Reference r = {g,
                   arena,
                   leeway,
                   arena_copy(arena, symbols, sizeof *symbols * g->dims->symbols.count),
                   NEW_ARRAY(arena, int64_t, nodes),
                   NEW_ARRAY(arena, int, nodes),
                   0,
                   NEW_ARRAY(arena, Expected *, g->value_count)};
    Expected *parameters = NEW_ARRAY(arena, Expected, g->top->parameters.count);
    for (int i = 0; i < g->top->parameters.count; i++) {
        parameters[i] = *expected_new(&r, inputs[i].type, &g->top->parameters.items[i]->shape);
        load(&parameters[i], inputs[i].data);
        for (int64_t at = 0; leeway.floats > 0 && at < parameters[i].count; at++)
            parameters[i].errors[at] =
                rounding_error(&r, inputs[i].type, number_real(inputs[i].type, parameters[i].numbers[at]));
    }
    return run_block(&r, g->top, parameters);
}
