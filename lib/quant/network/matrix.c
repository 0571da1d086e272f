// Restates any node that lowers to one matrix product with a constant, whatever its operator.
//
// The product's operands and result are views of the node's tensors. Equal views are one value, so a transposition and
// a reshape that give the same value are proved right.
#include "compile/analyses/ranges.h"
#include "compile/pass.h"
#include "quant/network/restate.h"

#include <string.h>

enum { MOST_PERMUTED = 6, FEWEST_OUTPUTS = 16, DEEPEST_SCORES = 12 };

// An order of a tensor's axes, and its shape in that order.
typedef struct AxisOrder {
    int axes[MAX_RANK];
    Shape shape;
} AxisOrder;

// The product as x [rows, groups, length] times weights [groups, columns, length], giving y [rows, groups, columns].
typedef struct Factors {
    Value *x, *weights, *y;
    Dim groups, columns, length;
} Factors;

// The result without its casts and its constant factor.
static Value *bare_result(Graph *g, Value *y, double *factor) {
    for (Value *base = value_base(y);; base = value_base(y)) {
        double number;
        if (value_is(base, SCALAR_MUL) && real_literal(base->inputs[1], &number))
            *factor *= number;
        else if (!is_float_cast(base))
            return y;
        y = y == base ? base->inputs[0] : view_like(g, base->inputs[0], y);
    }
}

static bool leads_to(Value *x, const Value *product, int depth) {
    x = value_base(x);
    if (x == product) return true;
    for (int i = 0; x->op == OP_POINTWISE && depth && i < x->input_count; i++)
        if (!is_fixed(x->inputs[i]) && leads_to(x->inputs[i], product, depth - 1)) return true;
    return false;
}

// Attention with constant queries or keys runs best as attention.
static bool is_in_attention(Graph *g, const Value *product) {
    Values values = block_values(product->block, &g->arena);
    LIST_EACH (x, values) {
        if ((*x)->op != OP_MATMUL || (*x)->id < product->id) continue;
        if ((*x == product || leads_to((*x)->inputs[0], product, DEEPEST_SCORES)) && as_attention(g, *x)) return true;
    }
    return false;
}

// x with its axes in three sets, each of which becomes one axis. The axes in none have size 1.
static Value *in_sets(Graph *g, Value *x, const unsigned *sets) {
    int order[MAX_RANK], count = 0;
    Shape merged = SHAPE(dim(g, 1), dim(g, 1), dim(g, 1));
    unsigned all = sets[0] | sets[1] | sets[2];
    for (int set = 0; set <= 3; set++)
        for (int axis = 0; axis < x->shape.rank; axis++) {
            if (!((set < 3 ? sets[set] : ~all) >> axis & 1)) continue;
            order[count++] = axis;
            if (set < 3) merged.dims[set] = dim_mul(merged.dims[set], x->shape.dims[axis]);
        }
    return reshape(g, permute(g, compact(g, x, all), order), merged);
}

// A batch axis along which only one operand varies belongs with that operand's rows.
static Factors find_factors(Graph *g, Value *product, int constant_side) {
    Value *x = product->inputs[!constant_side], *weights = product->inputs[constant_side];
    int last = product->shape.rank - 1;
    unsigned own = 1U << (last - 1), summed = 1U << last, batch = own - 1;
    unsigned groups = varying_axes(x) & varying_axes(weights) & batch;
    unsigned columns = varying_axes(weights) & batch & ~groups, rows = batch & ~groups & ~columns;
    Value *y = constant_side ? product : move_axis(g, product, last, last - 1);
    Factors factors = {.x = in_sets(g, x, (unsigned[]){rows | own, groups, summed}),
                       in_sets(g, weights, (unsigned[]){groups, columns | own, summed}),
                       in_sets(g, y, (unsigned[]){rows | own, groups, columns | summed})};
    factors.groups = factors.weights->shape.dims[0];
    factors.columns = factors.weights->shape.dims[1];
    factors.length = factors.weights->shape.dims[2];
    return factors;
}

static bool try_orders(Graph *g, Value *x, const Value *wanted, AxisOrder *order, int placed, unsigned used) {
    if (placed == x->shape.rank) {
        Value *moved = permute(g, x, order->axes);
        order->shape = moved->shape;
        return reshape(g, moved, wanted->shape) == wanted;
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        order->axes[placed] = axis;
        if (!(used >> axis & 1) && try_orders(g, x, wanted, order, placed + 1, used | 1U << axis)) return true;
    }
    return false;
}

// Finds the order of x's axes in which it is a reshape of `wanted`.
static bool find_order(Graph *g, Value *x, const Value *wanted, AxisOrder *order) {
    return x->shape.rank <= MOST_PERMUTED && value_count(g, x) == value_count(g, wanted) &&
           try_orders(g, x, wanted, order, 0, 0);
}

static const char *transposed(const Restatement *at, const char *x, const int *axes, int rank) {
    int64_t perm[MAX_RANK];
    bool moves = false;
    for (int axis = 0; axis < rank; axis++) moves |= (perm[axis] = axes[axis]) != axis;
    if (!moves) return x;
    OnnxNode *node = restatement_add(at, "Transpose", NAMES(x));
    onnx_set_ints(at->model, node, "perm", perm, (size_t)rank);
    return node->output[0];
}

// The node's computed input, which holds each size that is not a constant.
typedef struct Sized {
    const char *name;
    const Shape *shape;
} Sized;

static int axis_of_size(const Shape *shape, Dim size) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == size) return axis;
    return -1;
}

// A size that is neither constant nor one of the input's is left for Reshape to work out.
static const char *size_list(const Restatement *at, Sized input, Dim size) {
    int axis = dim_is_constant(size) ? -1 : axis_of_size(input.shape, size);
    int64_t number = dim_is_constant(size) ? size->value : -1;
    if (axis < 0) return restatement_constant(at, (Tensor){TYPE_I64, 1, {1}, &number});
    OnnxNode *node = restatement_add(at, "Shape", NAMES(input.name));
    onnx_set_int(at->model, node, "start", axis);
    onnx_set_int(at->model, node, "end", axis + 1);
    return node->output[0];
}

static const char *reshaped(const Restatement *at, Sized input, const char *x, const Shape *from, const Shape *to) {
    if (shape_equal(from, to)) return x;
    const char *sizes[MAX_RANK + 1] = {0};
    bool is_whole = true;
    for (int axis = 0; axis < to->rank; axis++) {
        sizes[axis] = size_list(at, input, to->dims[axis]);
        is_whole &= dim_is_constant(to->dims[axis]) || axis_of_size(input.shape, to->dims[axis]) >= 0;
    }
    OnnxNode *shape = restatement_add(at, "Concat", sizes);
    onnx_set_int(at->model, shape, "axis", 0);
    OnnxNode *node = restatement_add(at, "Reshape", NAMES(x, shape->output[0]));
    if (is_whole) onnx_set_int(at->model, node, "allowzero", 1);
    return node->output[0];
}

// The input's leading axes, which stay as they are, and then one for all that a row sums over. A grouped product has
// exactly two leading axes, as the batch and the length of a Conv.
static bool find_row_shape(Graph *g, const Factors *factors, const Shape *ordered, Shape *shape) {
    Dim width = dim_mul(factors->groups, factors->length), rest = dim(g, 1);
    *shape = *ordered;
    while (shape->rank && rest != width) rest = dim_mul(rest, shape->dims[--shape->rank]);
    if (!dim_is(factors->groups, 1)) {
        Dim first = shape->rank ? shape->dims[0] : dim(g, 1), others = dim(g, 1);
        for (int axis = 1; axis < shape->rank; axis++) others = dim_mul(others, shape->dims[axis]);
        *shape = SHAPE(first, others);
    }
    shape->dims[shape->rank++] = width;
    return rest == width;
}

typedef struct MatrixForm {
    Factors factors;
    int input_at;
    AxisOrder x, weights, y;
    Shape rows;
    double factor;
} MatrixForm;

static void rewrite_node(const Restatement *at, const MatrixForm *plan) {
    static const int swapped[] = {0, 2, 1};
    Graph *g = at->g;
    OnnxNode *node = at->node;
    const Factors *factors = &plan->factors;
    bool is_grouped = !dim_is(factors->groups, 1);
    Dim outputs = dim_mul(factors->groups, factors->columns);
    Sized input = {node->input[plan->input_at], &at->inputs[plan->input_at]->shape};
    const char *x = transposed(at, input.name, plan->x.axes, plan->x.shape.rank);
    x = reshaped(at, input, x, &plan->x.shape, &plan->rows);
    const char *weights = transposed(at, node->input[!plan->input_at], plan->weights.axes, plan->weights.shape.rank);
    Shape matrix = is_grouped ? SHAPE(outputs, factors->length, dim(g, 1)) : SHAPE(outputs, factors->length);
    weights = restatement_scaled(at, reshaped(at, input, weights, &plan->weights.shape, &matrix), (float)plan->factor);

    char *result = node->output[0];
    node->name = (char *)onnx_node_name(node);
    node->op_type = is_grouped ? "Conv" : "MatMul";
    node->domain = "";
    node->n_attribute = 0;
    node->output[0] = onnx_unique_name(at->model, "%s/product", result);
    if (is_grouped) onnx_set_int(at->model, node, "group", factors->groups->value);
    onnx_set_input(at->model, node, 0, is_grouped ? transposed(at, x, swapped, 3) : x);
    onnx_set_input(at->model, node, 1, is_grouped ? weights : transposed(at, weights, (int[]){1, 0}, 2));

    Shape sums = plan->rows;
    sums.dims[sums.rank - 1] = outputs;
    const char *y = is_grouped ? transposed(at, node->output[0], swapped, 3) : node->output[0];
    int inverse[MAX_RANK];
    for (int axis = 0; axis < plan->y.shape.rank; axis++) inverse[plan->y.axes[axis]] = axis;
    y = transposed(at, reshaped(at, input, y, &sums, &plan->y.shape), inverse, plan->y.shape.rank);
    OnnxNode *last = y == node->output[0] ? node : at->graph->node[at->graph->n_node - 1];
    last->output[0] = result;
}

static bool find_plan(const Restatement *at, Value *y, MatrixForm *plan) {
    Graph *g = at->g;
    Value *product = value_base(y);
    int constant_side = is_fixed(product->inputs[1]);
    if (is_fixed(product->inputs[0]) == constant_side || is_outer_product(product)) return false;
    const Factors *factors = &plan->factors;
    plan->factors = find_factors(g, product, constant_side);
    if (!factors->weights->constant || factors->groups->value * factors->columns->value < FEWEST_OUTPUTS) return false;
    return find_order(g, at->inputs[plan->input_at], factors->x, &plan->x) &&
           find_order(g, at->inputs[!plan->input_at], factors->weights, &plan->weights) &&
           find_order(g, y, factors->y, &plan->y) && find_row_shape(g, factors, &plan->x.shape, &plan->rows) &&
           !is_in_attention(g, product);
}

bool restate_as_matrix(const Restatement *at) {
    Graph *g = at->g;
    const OnnxNode *node = at->node;
    if (node->n_input != 2 || node->n_output != 1 || !at->inputs[0] || !at->inputs[1]) return false;
    MatrixForm plan = {.input_at = is_fixed(at->inputs[0]), .factor = 1};
    const Value *weights = at->inputs[!plan.input_at];
    if (!is_fixed((Value *)weights) || !dtype_is_float(weights->type)) return false;
    bool is_plain = onnx_is(node, "MatMul") || onnx_is(node, "Gemm");
    if (is_plain && plan.input_at == 0 && weights->shape.rank == 2) return false;
    Block *outer = g->block;
    g->block = at->result->block;
    Value *y = bare_result(g, at->result, &plan.factor);
    bool is_found = value_base(y)->op == OP_MATMUL && find_plan(at, y, &plan);
    g->block = outer;
    if (is_found) rewrite_node(at, &plan);
    return is_found;
}
