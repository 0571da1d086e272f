// Checked access to a node's operands, attributes and outputs.
#include "lower/node.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

Value *lower_as(const Node *n, const char *op_type, Value *const *operands, int count) {
    Node inner = {.g = n->g, .proto = n->proto, .row = find_operator("", op_type), .opset = n->opset};
    inner.variant = inner.row->variant;
    for (int i = 0; i < count; i++) LIST_PUSH(&n->g->arena, inner.inputs, (Item){.tensor = operands[i]});
    inner.outputs = n->outputs;
    Value *first = inner.row->lower(n->g, &inner);
    return first ? first : inner.outputs.items[0].tensor;
}

Item input_item(const Node *n, int at) { return at < n->inputs.count ? n->inputs.items[at] : (Item){0}; }

Value *optional_input(const Node *n, int at) {
    Item item = input_item(n, at);
    if (item.sequence) graph_fail(n->g, "input %d is a sequence, and must be a tensor", at);
    return item.tensor;
}

Value *input(const Node *n, int at) {
    Value *x = optional_input(n, at);
    if (!x) graph_fail(n->g, "input %d is missing", at);
    return x;
}

Value *ranked_input(const Node *n, int at, int least_rank, int most_rank) {
    Value *x = input(n, at);
    int rank = x->shape.rank;
    if (rank >= least_rank && rank <= most_rank) return x;
    const char *bound = least_rank == most_rank ? "" : rank < least_rank ? "at least " : "at most ";
    graph_fail(n->g, "input %d has %d axes (%s), and must have %s%d", at, rank, shape_text(n->g->dims, &x->shape),
               bound, rank < least_rank ? least_rank : most_rank);
}

Value *scalar_input(const Node *n, int at) {
    Value *x = optional_input(n, at);
    return x ? reshape(n->g, x, (Shape){0}) : NULL;
}

Values all_inputs(const Node *n) {
    Values all = {0};
    for (int i = 0; i < MAX(n->inputs.count, 1); i++) LIST_PUSH(&n->g->arena, all, input(n, i));
    return all;
}

bool wants_output(const Node *n, int at) { return at < n->outputs.count && *n->proto->output[at]; }

void set_output(Node *n, int at, Value *value) {
    if (at < n->outputs.count) n->outputs.items[at] = (Item){.tensor = value};
}

int64_t attr_int(const Node *n, const char *name, int64_t otherwise) { return onnx_int(n->proto, name, otherwise); }
bool has_attr(const Node *n, const char *name) { return onnx_attribute(n->proto, name); }

double attr_real(const Node *n, const char *name, double otherwise) {
    return has_attr(n, name) ? onnx_float(n->proto, name, (float)otherwise) : otherwise;
}

bool attr_flag(const Node *n, const char *name, bool otherwise) {
    int64_t flag = attr_int(n, name, otherwise);
    if (flag != 0 && flag != 1) graph_fail(n->g, "%s is %" PRId64 ", and must be 0 or 1", name, flag);
    return flag;
}

int attr_count(const Node *n, const char *name, int otherwise) {
    int64_t count = attr_int(n, name, otherwise);
    if (count >= 1 && count <= 1 << 24) return (int)count;
    if (!has_attr(n, name)) graph_fail(n->g, "the attribute %s is missing", name);
    graph_fail(n->g, "%s is %" PRId64 ", and must be from 1 to %d", name, count, 1 << 24);
}

Integers attr_ints(const Node *n, const char *name) {
    size_t count = 0;
    const int64_t *at = onnx_ints(n->proto, name, &count);
    if (count > MAX_LIST) graph_fail(n->g, "%s has %zu numbers, and the limit is %d", name, count, MAX_LIST);
    return (Integers){at ? (int)count : 0, at};
}

Value *attr_floats(const Node *n, const char *name) {
    size_t count = 0;
    const float *listed = onnx_floats(n->proto, name, &count);
    return listed ? vector_constant(n->g, TYPE_F32, listed, count) : NULL;
}

DType checked_type(Graph *g, int64_t number) {
    if (number > 0 && number < TYPE_COUNT && dtype_name((DType)number)) return (DType)number;
    const char *kind = number == 8 ? " (string)" : number == 14 || number == 15 ? " (complex)" : "";
    graph_fail(g, "element type %" PRId64 "%s is not supported", number, kind);
}

DType attr_type(const Node *n, const char *name, DType otherwise) {
    int64_t number = attr_int(n, name, 0);
    if (!number && !otherwise) graph_fail(n->g, "the attribute %s is missing", name);
    return number ? checked_type(n->g, number) : otherwise;
}

int checked_axis(Graph *g, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank) graph_fail(g, "axis %" PRId64 " is out of range for %d axes", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int attr_axis(const Node *n, const char *name, int otherwise, int rank) {
    return checked_axis(n->g, attr_int(n, name, otherwise), rank);
}

int attr_choice(const Node *n, const char *name, const char *const *choices) {
    const char *given = onnx_string(n->proto, name, "");
    Text all = {.arena = &n->g->arena};
    for (int i = 0; choices[i]; i++)
        if (!*given || !strcmp(given, choices[i])) return i;
    for (int i = 0; choices[i]; i++) text_printf(&all, "%s%s", i ? ", " : "", choices[i]);
    graph_fail(n->g, "%s is \"%s\", and must be one of %s", name, given, all.chars);
}

double plugin_number(const Node *n, const char *name, double otherwise) {
    const OnnxAttribute *given = onnx_attribute(n->proto, name);
    if (!given && isnan(otherwise)) graph_fail(n->g, "the attribute %s is missing", name);
    if (!given) return otherwise;
    if (given->type == ATTRIBUTE_INT) return (double)given->i;
    if (given->type == ATTRIBUTE_FLOAT) return given->f;
    if (given->type == ATTRIBUTE_INTS && given->n_ints == 1) return (double)given->ints[0];
    if (given->type == ATTRIBUTE_FLOATS && given->n_floats == 1) return given->floats[0];
    double number;
    if (given->type == ATTRIBUTE_TENSOR && known_reals(n->g, tensor_constant(n->g, given->t), &number, 1))
        return number;
    graph_fail(n->g, "%s must be one number", name);
}

int plugin_int(const Node *n, const char *name, double otherwise, int low, int high) {
    double number = plugin_number(n, name, otherwise);
    if (number >= low && number <= high && number == floor(number)) return (int)number;
    graph_fail(n->g, "%s is %g, and must be a whole number from %d to %d", name, number, low, high);
}

Value *tensor_constant(Graph *g, const OnnxTensor *proto) {
    Tensor tensor;
    if (!onnx_tensor(&g->arena, proto, &tensor, g->err)) graph_raise(g);
    return constant(g, &tensor);
}

Value *sparse_constant(Graph *g, const OnnxSparseTensor *proto) {
    Tensor tensor;
    if (!onnx_sparse_tensor(&g->arena, proto, &tensor, g->err)) graph_raise(g);
    return constant(g, &tensor);
}

Sizes sizes_operand(const Node *n, int at, const char *attribute) {
    Value *x = optional_input(n, at);
    if (x) return read_sizes(n->g, x, -SIZE_LIMIT);
    Integers numbers = attribute ? attr_ints(n, attribute) : (Integers){0};
    Sizes sizes = new_sizes(n->g, numbers.count);
    for (int i = 0; i < sizes.count; i++) sizes.at[i] = dim(n->g, MAX(MIN(numbers.at[i], SIZE_LIMIT), -SIZE_LIMIT));
    return sizes;
}

Dim size_input(const Node *n, int at) { return read_size(n->g, input(n, at), -SIZE_LIMIT); }
