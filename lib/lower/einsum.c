// Einsum, as one matrix product for each pair of operands, from left to right.
#include "lower/families.h"

#include <ctype.h>
#include <string.h>

// The axes under an ellipsis come first, then the letters in the order of ASCII, as an implicit output has them.
enum { LABELS = MAX_RANK + 52 };
typedef uint64_t Labels;

typedef struct EinsumOperand {
    Value *x;
    int count, labels[MAX_RANK];
    Labels set, repeated;
} EinsumOperand;

static Labels bit(int label) { return (Labels)1 << label; }

static void push_label(Graph *g, EinsumOperand *term, int label) {
    if (term->count == MAX_RANK) graph_fail(g, "a term of the equation has more than %d axes, the limit", MAX_RANK);
    term->labels[term->count++] = label;
    term->repeated |= term->set & bit(label);
    term->set |= bit(label);
}

// Appends the labels of a set: those of `order` as it has them, or else all in their own order.
static void push_labels(Graph *g, EinsumOperand *term, Labels set, const EinsumOperand *order) {
    for (int i = 0; i < (order ? order->count : LABELS); i++)
        if (set & bit(order ? order->labels[i] : i)) push_label(g, term, order ? order->labels[i] : i);
}

static int count_letters(const char *text) {
    int count = 0;
    for (; *text && *text != ',' && *text != '-'; text++) count += isalpha((unsigned char)*text) != 0;
    return count;
}

// Reads up to the next comma or arrow, with an ellipsis standing for `elided` axes.
static EinsumOperand parse_term(Graph *g, const char **text, int elided) {
    EinsumOperand term = {0};
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        char c = **text;
        if (!strncmp(*text, "...", 3)) {
            for (int k = MAX_RANK - elided; k < MAX_RANK; k++) push_label(g, &term, k);
            *text += 2;
        } else if ((c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z')) {
            push_label(g, &term, MAX_RANK + (c >= 'a' ? 26 + c - 'a' : c - 'A'));
        } else if (c != ' ') {
            graph_fail(g, "the equation cannot be read at \"%s\"", *text);
        }
    }
    return term;
}

static int axis_of(const EinsumOperand *term, int label) {
    int axis = 0;
    while (term->labels[axis] != label) axis++;
    return axis;
}

// Broadcasts a term to the labels' full sizes, and takes the diagonal of any label that it repeats.
static EinsumOperand regular(Graph *g, EinsumOperand term, const Dim *sizes) {
    Shape shape = {0};
    for (int k = 0; k < term.count; k++) push_size(g, &shape, sizes[term.labels[k]]);
    term.x = broadcast(g, term.x, shape);
    if (!term.repeated) return term;
    EinsumOperand diagonal = {0};
    Dim index[MAX_RANK];
    push_labels(g, &diagonal, term.set, NULL);
    shape.rank = 0;
    for (int k = 0; k < diagonal.count; k++) push_size(g, &shape, sizes[diagonal.labels[k]]);
    for (int k = 0; k < term.count; k++) index[k] = dim_axis(axis_of(&diagonal, term.labels[k]), sizes[term.labels[k]]);
    diagonal.x = view(g, term.x, shape, index);
    return diagonal;
}

// The term with just the labels of `wanted`, in that order. The others are summed over.
static Value *arrange(Graph *g, const EinsumOperand *term, const EinsumOperand *wanted) {
    EinsumOperand left = {0};
    unsigned summed = 0;
    for (int k = 0; k < term->count; k++) summed |= (unsigned)!(wanted->set & bit(term->labels[k])) << k;
    push_labels(g, &left, wanted->set, term);
    int order[MAX_RANK];
    for (int k = 0; k < wanted->count; k++) order[k] = axis_of(&left, wanted->labels[k]);
    return permute(g, drop_axes(g, summed ? sum(g, term->x, summed) : term->x, summed), order);
}

// As [batch.., own, inner].
static Value *as_matrices(Graph *g, const EinsumOperand *term, const EinsumOperand *order, Labels batch, Labels own,
                          Labels inner) {
    EinsumOperand wanted = {0};
    push_labels(g, &wanted, batch, order);
    int first = wanted.count;
    push_labels(g, &wanted, own, term);
    int middle = wanted.count;
    push_labels(g, &wanted, inner, order);
    return merge_axes(g, merge_axes(g, arrange(g, term, &wanted), middle, wanted.count), first, middle);
}

static EinsumOperand contract(Graph *g, const EinsumOperand *a, const EinsumOperand *b, Labels needed,
                              const Dim *sizes) {
    Labels batch = a->set & b->set & needed, inner = a->set & b->set & ~needed;
    Labels rows = a->set & ~b->set & needed, columns = b->set & ~a->set & needed;
    EinsumOperand product = {0};
    push_labels(g, &product, batch, a);
    push_labels(g, &product, rows, a);
    push_labels(g, &product, columns, b);
    Shape shape = {0};
    for (int k = 0; k < product.count; k++) push_size(g, &shape, sizes[product.labels[k]]);
    Value *left = as_matrices(g, a, a, batch, rows, inner), *right = as_matrices(g, b, a, batch, columns, inner);
    Value *y =
        inner ? matmul(g, left, right) : multiply(g, left, move_axis(g, right, last_axis(right), last_axis(right) - 1));
    product.x = reshape(g, cast(g, y, a->x->type), shape);
    return product;
}

// Fills the terms and the labels' sizes, and returns the output's labels.
static EinsumOperand parse_equation(Graph *g, const char *text, Values operands, EinsumOperand *terms, Dim *sizes) {
    Labels seen = 0, twice = 0, elided = bit(MAX_RANK) - 1;
    for (int i = 0; i < operands.count; i++) {
        if (i && *text++ != ',') graph_fail(g, "the equation has fewer terms than its %d inputs", operands.count);
        const Shape *shape = &operands.items[i]->shape;
        terms[i] = parse_term(g, &text, shape->rank - count_letters(text));
        terms[i].x = operands.items[i];
        if (terms[i].count != shape->rank) graph_fail(g, "term %d does not fit an input of %d axes", i, shape->rank);
        for (int k = 0; k < shape->rank; k++) {
            Dim *size = &sizes[terms[i].labels[k]];
            *size = *size ? broadcast_shapes(g, &SHAPE(*size), &SHAPE(shape->dims[k])).dims[0] : shape->dims[k];
        }
        twice |= (seen & terms[i].set) | terms[i].repeated;
        seen |= terms[i].set;
    }
    EinsumOperand output = {0};
    if (!*text) push_labels(g, &output, seen & (elided | ~twice), NULL);
    if (!strncmp(text, "->", 2)) {
        text += 2;
        output = parse_term(g, &text, __builtin_popcountll(seen & elided));
    }
    if (*text || output.repeated || output.set & ~seen) graph_fail(g, "the equation's output does not fit its inputs");
    return output;
}

static Value *lower_einsum(Graph *g, Node *n) {
    Values operands = all_inputs(n);
    EinsumOperand *terms = NEW_ARRAY(&g->arena, EinsumOperand, operands.count);
    Dim sizes[LABELS] = {0};
    EinsumOperand output = parse_equation(g, onnx_string(n->proto, "equation", ""), operands, terms, sizes);
    EinsumOperand total = regular(g, terms[0], sizes);
    for (int i = 1; i < operands.count; i++) {
        Labels needed = output.set;
        for (int j = i + 1; j < operands.count; j++) needed |= terms[j].set;
        EinsumOperand next = regular(g, terms[i], sizes);
        total = contract(g, &total, &next, needed, sizes);
    }
    return arrange(g, &total, &output);
}

const Operator einsum_operators[] = {
    OPERATOR("Einsum", lower_einsum),
    {0},
};
