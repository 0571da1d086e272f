// Follows the rows of a batch through the indices of views and gathers.
#include "compile/analyses/batch_private.h"
#include "graph/build.h"

#include <string.h>

enum { DEEPEST_ARITHMETIC = 32 }; // on a gather's positions; what lies deeper counts as data

typedef struct RowPair {
    Dim of[CASE_COUNT];
} RowPair;

static RowPair alike(Dim a) { return (RowPair){{a, a}}; }
static bool is_steady(RowPair pair) { return pair.of[ANY_ROW] == pair.of[FIRST_ROW]; }

static Dim position_of(const Batch *batch, RowCase which, Dim outer, Dim inner, Dim place) {
    return dim_add(dim_mul(dim_add(dim_mul(outer, batch->rows[which]), batch->row[which]), inner), place);
}

// Any element of a value of this shape and layout.
static RowPoint any_point(Batch *batch, const Shape *shape, RowLayout layout) {
    RowPoint point = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim size = shape->dims[axis];
        for (RowCase which = 0; which < CASE_COUNT; which++)
            point.at[which][axis] =
                axis != layout.axis
                    ? dim_axis(axis, batch_restate(batch, which, size, NULL))
                    : position_of(batch, which, dim_axis(OUTER_AXIS, batch_outer_count(batch, size, layout.inner)),
                                  layout.inner, dim_axis(PLACE_AXIS, layout.inner));
    }
    return point;
}

// What the index of a view, a gather or an OP_INDEX is at the point.
static RowPoint indexed_point(Batch *batch, const Value *x, const RowPoint *point) {
    RowPoint inner = {0};
    for (RowCase which = 0; which < CASE_COUNT; which++)
        for (int i = 0; i < value_index_count(x); i++)
            inner.at[which][i] = batch_restate(batch, which, x->index[i], point);
    return inner;
}

// The `inner` of a layout in which a position along an axis of this size stays within its own row; or NULL.
// One that is `inside` the axis in the first row and in the last cannot leave a row that the axis goes through once.
static Dim inner_of(Batch *batch, Dim any, Dim first, Dim size, bool inside) {
    Dim inner = dim_stride(any, ROW_AXIS);
    if (!inner || dim_is(inner, 0) || dim_mentions_symbol(inner, 0, !batch_fixed_rows(batch))) return NULL;
    Dim rounds = batch_outer_count(batch, size, inner), span = dim_mul(batch->rows[FIRST_ROW], inner);
    if (!rounds) return NULL;
    bool is_once = inside && dim_is(rounds, 1);
    Dim outer = is_once ? dim_int(batch->pool, 0) : batch_quotient(batch, first, span);
    Dim place = dim_sub(first, dim_mul(outer, span));
    bool stays = is_once || (span == inner ? dim_known_nonnegative(inner) : dim_known_within(place, inner));
    return stays && any == position_of(batch, ANY_ROW, outer, inner, place) ? inner : NULL;
}

// The layout in which the point is an element of its own row.
static bool layout_at(Batch *batch, const Shape *shape, const RowPoint *point, bool inside, RowLayout *layout) {
    *layout = (RowLayout){.axis = SHARED};
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim any = point->at[ANY_ROW][axis], first = point->at[FIRST_ROW][axis];
        if (any == first) continue;
        if (layout->axis != SHARED) return false;
        *layout = (RowLayout){axis, inner_of(batch, any, first, shape->dims[axis], inside)};
        if (!layout->inner) return false;
    }
    return true;
}

bool batch_index_repeats(Batch *batch, const Value *x, RowLayout layout) {
    RowPoint point = any_point(batch, &x->shape, layout), element = indexed_point(batch, x, &point);
    return element.at[ANY_ROW][0] == element.at[FIRST_ROW][0];
}

// How many elements a constant has, and how many of one row lie together.
static int64_t count_runs(const Value *x, RowLayout layout, int64_t *run) {
    int64_t count = 1;
    *run = layout.axis == SHARED ? 1 : layout.inner->value;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        count *= x->shape.dims[axis]->value;
        if (axis > layout.axis) *run *= x->shape.dims[axis]->value;
    }
    return count;
}

// Exporters fold what a fixed batch repeats, such as a class token or a first state, into one constant.
bool batch_constant_repeats(Batch *batch, const Value *x, RowLayout layout) {
    int64_t rows = batch_fixed_rows(batch), bytes = dtype_bytes(x->type), run, count = count_runs(x, layout, &run);
    for (int64_t first = 0; first < count; first += rows * run) {
        const char *row = (const char *)x->data + first * bytes;
        if (memcmp(row, row + run * bytes, (rows - 1) * run * bytes) != 0) return false;
    }
    return true;
}

// A gather from a flattened batch has positions such as row * length + token. They are worked out as expressions, in
// which each number that comes from data is an unknown, and must be a function of its own row.
typedef struct Positions {
    Batch *batch;
    RowClaims *claims;
    Map known; // by value and point
    int next_axis;
    bool reads_data, failed;
} Positions;

static RowPair unknown_between(Positions *p, int64_t low, int64_t high) {
    DimPool *pool = p->batch->pool;
    return alike(low == high ? dim_int(pool, low) : dim_symbol(pool, "data", low, low, high));
}

static RowPair unknown_below(Positions *p, Dim end) {
    p->failed |= p->next_axis == AXIS_LIMIT;
    return alike(p->failed ? end : dim_axis(p->next_axis++, end));
}

static void claim_element(Positions *p, const Value *x, const RowPoint *point) {
    RowLayout layout;
    p->reads_data = true;
    p->failed |= !layout_at(p->batch, &x->shape, point, true, &layout);
    LIST_PUSH(p->batch->pool->arena, *p->claims, (RowClaim){x, layout});
}

// Whether the point can be this element of a constant, as far as its fixed coordinates tell.
static bool may_reach(const Value *x, const RowPoint *point, int64_t element) {
    for (int axis = x->shape.rank - 1; axis >= 0; element /= x->shape.dims[axis--]->value) {
        Dim at = point->at[ANY_ROW][axis];
        if (dim_is_constant(at) && at->value != element % x->shape.dims[axis]->value) return false;
    }
    return true;
}

// A fixed batch has row * length as a constant: its rows rise by equal steps.
static bool stepped_constant(Positions *p, const Value *x, const RowPoint *point, RowPair *element) {
    RowLayout layout;
    if (!layout_at(p->batch, &x->shape, point, true, &layout)) return false;
    int64_t run, count = count_runs(x, layout, &run), rows = MAX(batch_fixed_rows(p->batch), 1);
    int64_t low = INT32_MAX, high = INT32_MIN, step = 0;
    bool has_step = false;
    for (int64_t i = 0; i < count; i++) {
        if (!may_reach(x, point, i)) continue;
        int64_t number = number_load(x->type, x->data, i).integer, row = i / run % rows;
        if (number < INT32_MIN || number > INT32_MAX) return false;
        int64_t first = number_load(x->type, x->data, i - row * run).integer;
        if (row == 1 && !has_step) step = number - first;
        has_step |= row == 1;
        if (number != first + row * step) return false;
        low = MIN(low, first);
        high = MAX(high, first);
    }
    if (low > high) return false;
    *element = unknown_between(p, low, high);
    element->of[ANY_ROW] = dim_add(element->of[ANY_ROW], dim_muli(p->batch->row[ANY_ROW], step));
    return true;
}

static RowPair element_of(Positions *p, const Value *x, const RowPoint *point, int depth);

static bool is_followed(DType type) { return type == TYPE_I64 || type == TYPE_I32 || type == TYPE_BOOL; }

static bool operate(Positions *p, const Value *x, const RowPoint *point, int depth, RowPair *element) {
    Scalar op = x->attributes.scalar;
    DType type = x->inputs[x->input_count - 1]->type;
    if (!is_followed(type) || (op == SCALAR_CAST && !type_holds(x->type, type))) return false;
    RowPair operands[3];
    for (int i = 0; i < COUNT_OF(operands); i++)
        operands[i] = i < x->input_count ? element_of(p, x->inputs[i], point, depth + 1) : operands[0];
    for (RowCase which = 0; which < CASE_COUNT; which++) {
        Dim a = operands[0].of[which], b = operands[1].of[which];
        element->of[which] = op == SCALAR_CAST                       ? a
                             : op == SCALAR_WHERE                    ? dim_select(a, b, operands[2].of[which])
                             : op == SCALAR_AND && type == TYPE_BOOL ? dim_min(a, b)
                                                                     : dim_operate(op, a, b);
    }
    if (!element->of[ANY_ROW] || !element->of[FIRST_ROW]) return false;
    // How two numbers from data compare is of no use, and would only tire the prover.
    if (op == SCALAR_EQUAL && is_steady(*element) && !dim_is_constant(element->of[ANY_ROW]))
        *element = unknown_between(p, 0, 1);
    return true;
}

// The least or the greatest is one of the elements, and so within their bounds.
static RowPair extreme_element(Positions *p, const Value *x, const RowPoint *point, int depth) {
    RowPoint chosen = *point;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(x->attributes.axes >> axis & 1)) continue;
        RowPair place = unknown_below(p, batch_restate(p->batch, ANY_ROW, x->inputs[0]->shape.dims[axis], NULL));
        for (RowCase which = 0; which < CASE_COUNT; which++) chosen.at[which][axis] = place.of[which];
    }
    RowPair element = element_of(p, x->inputs[0], &chosen, depth + 1);
    // An ArgMax is below its axis's size, and not negative unless the axis is empty, when nothing can be gathered.
    Dim size = batch_restate(p->batch, ANY_ROW, x->inputs[0]->shape.dims[__builtin_ctz(x->attributes.axes)], NULL);
    Dim least = dim_min(dim_addi(size, -1), dim_int(size->pool, 0)), found = element.of[ANY_ROW];
    bool is_place = dim_known_less(found, size) && dim_known_nonnegative(dim_sub(found, least));
    return is_place ? unknown_below(p, size) : element;
}

static RowPair work_out(Positions *p, const Value *x, const RowPoint *point, int depth) {
    Number number;
    RowPair element;
    if (known_number(x, &number)) return alike(dim_int(p->batch->pool, number.integer));
    if (x->op == OP_INDEX || x->op == OP_VIEW) {
        RowPoint inner = indexed_point(p->batch, x, point);
        if (x->op == OP_INDEX) return (RowPair){{inner.at[ANY_ROW][0], inner.at[FIRST_ROW][0]}};
        return element_of(p, x->inputs[0], &inner, depth);
    }
    bool is_shallow = depth < DEEPEST_ARITHMETIC;
    if (x->op == OP_CONSTANT && stepped_constant(p, x, point, &element)) return element;
    if (x->op == OP_POINTWISE && is_shallow && operate(p, x, point, depth, &element)) return element;
    claim_element(p, x, point);
    if (x->op == OP_SORT) return unknown_below(p, batch_restate(p->batch, ANY_ROW, x->inputs[0]->shape.dims[1], NULL));
    if (x->op == OP_REDUCE && is_shallow && (x->attributes.scalar == SCALAR_MIN || x->attributes.scalar == SCALAR_MAX))
        return extreme_element(p, x, point, depth);
    return x->type == TYPE_BOOL ? unknown_between(p, 0, 1) : unknown_between(p, INT64_MIN, INT64_MAX);
}

static RowPair **known_element(Positions *p, const Value *x, const RowPoint *point) {
    struct {
        const Value *x;
        RowPoint point;
    } key = {x, *point};
    return (RowPair **)map_slot(&p->known, &key, sizeof key);
}

static RowPair element_of(Positions *p, const Value *x, const RowPoint *point, int depth) {
    RowPair **known = known_element(p, x, point);
    if (!*known) {
        RowPair element = work_out(p, x, point, depth);
        *known = arena_copy(p->known.arena, &element, sizeof element);
    }
    return **known;
}

// A position of -1 fails the run. So in where(0 <= c && c < size, position, -1), c may be taken to be within the size.
static RowPair surviving_position(Positions *p, const Value *x, const RowPoint *point) {
    if (x->op == OP_VIEW) {
        RowPoint inner = indexed_point(p->batch, x, point);
        return surviving_position(p, x->inputs[0], &inner);
    }
    const Value *test = value_is(x, SCALAR_WHERE) && known_real(x->inputs[2], -1) ? x->inputs[0] : NULL;
    if (!test || !value_is(test, SCALAR_AND)) return element_of(p, x, point, 0);
    const Value *from = test->inputs[0], *below = test->inputs[1];
    if (value_is(from, SCALAR_AT_MOST) && known_real(from->inputs[0], 0) && value_is(below, SCALAR_LESS) &&
        below->inputs[0] == from->inputs[1] && is_followed(below->inputs[0]->type)) {
        RowPair size = element_of(p, below->inputs[1], point, 0);
        if (is_steady(size) && is_steady(element_of(p, below->inputs[0], point, 0))) {
            **known_element(p, below->inputs[0], point) = unknown_below(p, size.of[ANY_ROW]);
            return element_of(p, x->inputs[1], point, 0);
        }
    }
    return element_of(p, x, point, 0);
}

bool batch_follow(Batch *batch, const Value *x, RowLayout layout, RowClaims *claims) {
    Arena *arena = batch->pool->arena;
    const Value *source = x->inputs[0];
    RowPoint point = any_point(batch, &x->shape, layout), inner = indexed_point(batch, x, &point);
    RowLayout read;
    if (!layout_at(batch, &source->shape, &inner, true, &read)) return false;
    if (x->op == OP_GATHER && layout.axis != SHARED && read.axis == SHARED && !source->constant) {
        Positions positions = {batch, claims, .known.arena = arena, .next_axis = FIRST_SPARE_AXIS};
        RowPair position = surviving_position(&positions, x->inputs[1], &point);
        for (RowCase which = 0; which < CASE_COUNT; which++) inner.at[which][x->attributes.axis] = position.of[which];
        if (positions.failed || !layout_at(batch, &source->shape, &inner, !positions.reads_data, &read)) return false;
    } else if (x->op == OP_GATHER) {
        LIST_PUSH(arena, *claims, (RowClaim){x->inputs[1], layout});
    }
    LIST_PUSH(arena, *claims, (RowClaim){source, read});
    return true;
}
