// Operators that select elements by their values, so that the size of an output may depend on data.
#include "lower/families.h"
#include "lower/repeat.h"

#include <math.h>

static Value *lower_top_k(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", -1, x->shape.rank);
    Dim k = n->opset < 10 ? dim(g, attr_count(n, "k", 0)) : read_size(g, input(n, 1), 0);
    require(g, dim_at_most(k, x->shape.dims[axis]), "k is %s, and the axis has only %s elements", dim_text(k),
            dim_text(x->shape.dims[axis]));
    Value *positions = sort(g, x, axis, k, attr_flag(n, "largest", true));
    set_output(n, 1, positions);
    return take_along(g, x, axis, positions);
}

// The coordinate along one axis of row-major positions.
static Value *coordinate(Graph *g, Value *positions, const Shape *shape, int axis) {
    positions = divide(g, positions, size_as(g, size_product(g, shape, axis + 1, shape->rank), TYPE_I64));
    return axis ? binary(g, SCALAR_REM, positions, size_as(g, shape->dims[axis], TYPE_I64)) : positions;
}

static Value *lower_non_zero(Graph *g, Node *n) {
    Value *x = input(n, 0), *positions = true_positions(g, flatten(g, cast(g, x, TYPE_BOOL))), *rows[MAX_RANK];
    if (!x->shape.rank) return filled(g, TYPE_I64, SHAPE(dim(g, 0), last_size(positions)), 0);
    for (int k = 0; k < x->shape.rank; k++) rows[k] = coordinate(g, positions, &x->shape, k);
    return stack(g, rows, x->shape.rank, 0);
}

// With no axis, these operators work on the flattened input.
static int optional_axis(const Node *n, Value **x) {
    if (!has_attr(n, "axis")) *x = flatten(n->g, *x);
    return attr_axis(n, "axis", 0, (*x)->shape.rank);
}

static Value *lower_compress(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = optional_axis(n, &x);
    return take(g, x, axis, true_positions(g, cast(g, ranked_input(n, 1, 1, 1), TYPE_BOOL)));
}

// Stable sorts by each column, from the last to the first, put the rows in lexical order.
static void sort_by_column(Graph *g, Iteration *iteration) {
    Value *rows = iteration->context, *order = iteration->carried.items[0];
    Value *keys = take(g, pick(g, rows, 1, dim_sub(dim_addi(last_size(rows), -1), iteration->number)), 0, order);
    iteration->carried.items[0] = take(g, order, 0, sort(g, keys, 0, last_size(keys), false));
}

static Value *inverse_permutation(Graph *g, Value *order) {
    Value *numbers = count_up(g, last_size(order), TYPE_I64);
    return scatter(g, SCALAR_CAST, numbers, 0, order, numbers);
}

// Whether each of the sorted rows differs from the one before.
static Value *starts_group(Graph *g, Value *rows) {
    Dim count = rows->shape.dims[0];
    Value *before = remap_axis(g, rows, 0, count, dim_at_least_zero(dim_addi(dim_axis(0, count), -1)));
    Value *same = either(g, equal(g, rows, before), both(g, is_nan(g, rows), is_nan(g, before)));
    return either(g, flatten(g, reduce(g, SCALAR_MAX, is_zero(g, same), 1U << 1)),
                  is_zero(g, count_up(g, count, TYPE_I64)));
}

static Value *lower_unique(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = optional_axis(n, &x);
    Value *rows = merge_axes(g, move_axis(g, x, axis, 0), 1, x->shape.rank);
    Values start = VALUES(g, count_up(g, rows->shape.dims[0], TYPE_I64));
    Value *order = repeat(g, last_size(rows), start, sort_by_column, rows).items[0];
    Value *starts = starts_group(g, take(g, rows, 0, order)), *first = take(g, order, 0, true_positions(g, starts));
    Value *group = plus(g, scan(g, SCALAR_ADD, cast(g, starts, TYPE_I64), 0), -1);
    group = take(g, group, 0, inverse_permutation(g, order));
    if (!attr_flag(n, "sorted", true)) {
        Value *by_appearance = sort(g, first, 0, last_size(first), false);
        first = take(g, first, 0, by_appearance);
        group = take(g, inverse_permutation(g, by_appearance), 0, group);
    }
    Value *zeros = filled(g, TYPE_I64, first->shape, 0), *ones = filled(g, TYPE_I64, group->shape, 1);
    set_output(n, 1, first);
    set_output(n, 2, group);
    set_output(n, 3, scatter(g, SCALAR_ADD, zeros, 0, group, ones));
    return take(g, x, axis, first);
}

// All are [batch, classes, boxes], the edges by broadcasting.
typedef struct Boxes {
    Value *low[2], *high[2], *scores;
    Value *most_overlap;
} Boxes;

static Value *overlaps_too_much(Graph *g, const Boxes *boxes, Value *best) {
    Value *shared = like(g, boxes->low[0], 1), *area = shared, *best_area = shared;
    for (int k = 0; k < 2; k++) {
        Value *low = take_along(g, boxes->low[k], 2, best), *high = take_along(g, boxes->high[k], 2, best);
        Value *common = subtract(g, minimum(g, high, boxes->high[k]), maximum(g, low, boxes->low[k]));
        shared = multiply(g, shared, maximum(g, common, like(g, common, 0)));
        area = multiply(g, area, subtract(g, boxes->high[k], boxes->low[k]));
        best_area = multiply(g, best_area, subtract(g, high, low));
    }
    return less(g, boxes->most_overlap, divide(g, shared, subtract(g, add(g, area, best_area), shared)));
}

// Every class of every image keeps its best box still alive, or -1, and drops those that overlap it.
static void keep_best_box(Graph *g, Iteration *iteration) {
    const Boxes *boxes = iteration->context;
    Value *alive = iteration->carried.items[0], *lowest = like(g, boxes->scores, -INFINITY);
    Value *top = reduce(g, SCALAR_MAX, where(g, alive, boxes->scores, lowest), 1U << 2);
    Value *best = find_extreme(g, SCALAR_MAX, both(g, alive, at_most(g, top, boxes->scores)), 2, false);
    LIST_PUSH(&g->arena, iteration->stacked, where(g, take_along(g, alive, 2, best), best, like(g, best, -1)));
    Value *dropped = either(g, overlaps_too_much(g, boxes, best), equal(g, iota(g, alive->shape, 2), best));
    iteration->carried.items[0] = both(g, alive, is_zero(g, dropped));
    iteration->again = read_flag(g, reduce(g, SCALAR_MAX, iteration->carried.items[0], axes_from(0, 3)));
}

static Value *given_scalar(const Node *n, int at) {
    Value *x = optional_input(n, at);
    return x && !dim_is(value_count(n->g, x), 0) ? widen(n->g, scalar_input(n, at)) : NULL;
}

static Boxes read_boxes(Graph *g, const Node *n) {
    Boxes boxes = {.scores = widen(g, ranked_input(n, 1, 3, 3)), .most_overlap = given_scalar(n, 3)};
    const Dim *sizes = boxes.scores->shape.dims;
    Value *corners = reshape(g, widen(g, input(n, 0)), SHAPE(sizes[0], dim(g, 1), sizes[2], dim(g, 4)));
    if (!boxes.most_overlap) boxes.most_overlap = like(g, corners, 0);
    for (int k = 0; k < 2; k++) {
        Value *a = broadcast(g, pick(g, corners, 3, dim(g, k)), boxes.scores->shape);
        Value *b = broadcast(g, pick(g, corners, 3, dim(g, 2 + k)), boxes.scores->shape);
        bool centred = attr_flag(n, "center_point_box", false);
        boxes.low[k] = centred ? subtract(g, a, times(g, b, 0.5)) : minimum(g, a, b);
        boxes.high[k] = centred ? add(g, a, times(g, b, 0.5)) : maximum(g, a, b);
    }
    return boxes;
}

static Value *lower_non_max_suppression(Graph *g, Node *n) {
    Boxes boxes = read_boxes(g, n);
    Value *least = given_scalar(n, 4);
    Value *alive = least ? less(g, least, boxes.scores) : equal(g, boxes.scores, boxes.scores);
    Dim most = dim_clamp(given_scalar(n, 2) ? size_input(n, 2) : dim(g, 0), dim(g, 0), last_size(alive));
    if (dim_is(most, 0) || dim_is(value_count(g, alive), 0)) return filled(g, TYPE_I64, SHAPE(dim(g, 0), dim(g, 3)), 0);
    Value *kept = move_axis(g, repeat(g, most, VALUES(g, alive), keep_best_box, &boxes).items[1], 0, 2);
    Value *found = true_positions(g, flatten(g, at_most(g, like(g, kept, 0), kept)));
    Value *columns[] = {coordinate(g, found, &kept->shape, 0), coordinate(g, found, &kept->shape, 1),
                        take(g, flatten(g, kept), 0, found)};
    return stack(g, columns, 3, 1);
}

const Operator select_operators[] = {
    OPERATOR("TopK", lower_top_k),
    OPERATOR("NonZero", lower_non_zero),
    OPERATOR("Compress", lower_compress),
    OPERATOR("Unique", lower_unique),
    OPERATOR("NonMaxSuppression", lower_non_max_suppression),
    {0},
};
