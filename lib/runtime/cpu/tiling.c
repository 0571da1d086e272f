// Merges a space's axes, picks the one to vectorize, and sizes tiles to stay in the first-level cache.
#include "runtime/cpu/tiling.h"

#include <math.h>

enum { TILE_ELEMENTS = 3072, MAX_TILE_ROWS = 96, WHOLE_ROW = 4096, TRANSPOSING_WIDTH = 64, MAX_STEPS = 256 };

// Offsets wrap rather than overflow: those of an empty space can be anything.
static int64_t times(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static void add_to(int64_t *sum, int64_t more) { *sum = (int64_t)((uint64_t)*sum + (uint64_t)more); }

// A product with one factor that varies is that factor, scaled.
static Dim varying_factor(Dim product, const int64_t *values, int64_t *factor) {
    Dim varying = NULL;
    int64_t scale = *factor;
    for (int i = 0; i < product->count; i++) {
        Dim operand = product->operands[i];
        if (operand->axes && varying) return product;
        if (operand->axes)
            varying = operand;
        else
            scale = times(scale, values[operand->id]);
    }
    *factor = scale;
    return varying;
}

static void add_term(Arena *arena, Offset *offset, Dim node, int64_t factor, const int64_t *values) {
    if (dim_is_constant(node)) {
        add_to(&offset->constant, times(factor, values[node->id]));
        return;
    }
    if (node->kind == DIM_PRODUCT && node->axes) node = varying_factor(node, values, &factor);
    if (node->kind == DIM_AXIS) {
        add_to(&offset->strides[node->value], factor);
        return;
    }
    offset->irregular |= node->axes;
    LIST_EACH (term, offset->terms) {
        if (term->node != node) continue;
        add_to(&term->factor, factor);
        return;
    }
    LIST_PUSH(arena, offset->terms, (OffsetTerm){node, factor});
}

Offset offset_of(Arena *arena, Dim expression, const int64_t *values) {
    Offset offset = {0};
    if (expression->kind != DIM_SUM) {
        add_term(arena, &offset, expression, 1, values);
        return offset;
    }
    offset.constant = expression->value;
    for (int i = 0; i < expression->count; i++)
        add_term(arena, &offset, expression->operands[i], expression->coefficients[i], values);
    return offset;
}

Nest nest_of(Arena *arena, const Kernel *kernel, const int64_t *values) {
    Offset *offsets = NEW_ARRAY(arena, Offset, kernel->body.count);
    Nest nest = {kernel->space.rank, {0}, kernel->reduced, kernel->body.items, offsets, kernel->body.count, values};
    for (int axis = 0; axis < nest.rank; axis++) nest.extents[axis] = values[kernel->space.dims[axis]->id];
    for (int i = 0; i < nest.count; i++)
        if (instruction_touches_memory(&nest.body[i]) || nest.body[i].kind == DO_INDEX)
            offsets[i] = offset_of(arena, nest.body[i].offset, values);
    return nest;
}

static bool is_reduced(const Nest *nest, int axis) { return nest->reduced >> axis & 1; }

static bool can_merge(const Nest *nest, int outer, int inner) {
    if (is_reduced(nest, outer) != is_reduced(nest, inner)) return false;
    for (const Offset *offset = nest->offsets; offset < nest->offsets + nest->count; offset++) {
        if (offset->irregular & (1u << outer | 1u << inner)) return false;
        if (offset->strides[outer] != times(offset->strides[inner], nest->extents[inner])) return false;
    }
    return true;
}

static int axis_at(const int *order, int place) { return order ? order[place] : place; }

static CpuTiling merge_axes(const Nest *nest, const int *order, int count) {
    CpuTiling tiling = {.reduced = 1 << STEPS, .counts = {1, 1, 1, 1}, .tile = {1, 1, 1, 1}};
    for (int axis = 0; axis < nest->rank; axis++) tiling.extents[axis] = nest->extents[axis];
    for (int i = 0, outer = -1; i < count; i++) {
        int inner = axis_at(order, i);
        if (nest->extents[inner] == 1) continue;
        if (outer >= 0 && can_merge(nest, outer, inner)) {
            tiling.extents[inner] *= tiling.extents[outer];
            tiling.extents[outer] = 1;
        }
        outer = inner;
    }
    return tiling;
}

// Rough costs, beside 1 for an element that is gathered.
static const double STRIDED_LOAD = 1.2, STRIDED_STORE = 2, FOLDING_A_ROW = 20, ADDRESSING_A_ROW = 6;

// Roughly the cycles that a point takes with this axis as the columns.
static double column_cost(const Nest *nest, int axis, int64_t extent) {
    double blocks = ceil((double)extent / LANES) / (double)extent, per_row = 1 / (double)extent, cost = 0;
    for (int i = 0; i < nest->count; i++) {
        const Instruction *instruction = &nest->body[i];
        const Offset *offset = &nest->offsets[i];
        cost += blocks + per_row;
        if (instruction->kind == DO_REDUCE && is_reduced(nest, axis)) cost += FOLDING_A_ROW * per_row;
        if (!instruction_touches_memory(instruction)) continue;
        bool indexed = instruction->kind == DO_GATHER && nest->body[instruction->operands[0]].axes >> axis & 1;
        if (indexed || offset->irregular >> axis & 1)
            cost += 1;
        else if ((uint64_t)offset->strides[axis] > 1)
            cost += instruction->kind == DO_STORE ? STRIDED_STORE : STRIDED_LOAD;
        cost += ADDRESSING_A_ROW * per_row;
    }
    return cost;
}

static int choose_columns(const Nest *nest, const CpuTiling *tiling) {
    int best = nest->rank - 1;
    double least = INFINITY;
    for (int axis = 0; axis < nest->rank; axis++) {
        double cost = tiling->extents[axis] > 1 ? column_cost(nest, axis, tiling->extents[axis]) : INFINITY;
        if (cost <= least) {
            least = cost;
            best = axis;
        }
    }
    return best;
}

// When an access strides across the columns: the axis along which it is contiguous. Else -1.
static int transposed_axis(const Nest *nest, const CpuTiling *tiling) {
    for (int i = 0; i < nest->count; i++) {
        const int64_t *strides = nest->offsets[i].strides;
        if (!instruction_touches_memory(&nest->body[i]) || (uint64_t)strides[tiling->column_axis] <= 1) continue;
        for (int axis = 0; axis < nest->rank; axis++)
            if (strides[axis] == 1 && tiling->extents[axis] > 1) return axis;
    }
    return -1;
}

// Call from the innermost axis of a group outwards.
static void join_group(CpuTiling *tiling, int axis, AxisGroup group) {
    tiling->groups[axis] = group;
    tiling->divisors[axis] = tiling->counts[group];
    tiling->counts[group] *= tiling->extents[axis];
}

// Chains run best on a multiple of sixteen, or else of four.
static int rows_for(int width) {
    int rows = MIN(MAX_TILE_ROWS, MAX(1, TILE_ELEMENTS / ROUND_UP(MAX(width, 1), LANES)));
    return rows > 16 ? rows / 16 * 16 : rows > 4 ? rows / 4 * 4 : rows;
}

// Rows come from the reduced axes when those fill a tile better, or are too long to sum one by one.
static bool rows_are_reduced(const Nest *nest, const CpuTiling *tiling) {
    int64_t kept = 1, reduced = 1;
    for (int axis = 0; axis < nest->rank; axis++)
        if (axis != tiling->column_axis) *(is_reduced(nest, axis) ? &reduced : &kept) *= tiling->extents[axis];
    int room = rows_for((int)MIN(tiling->extents[tiling->column_axis], TILE_ELEMENTS));
    return reduced > MAX_STEPS || (reduced > kept && kept < room);
}

// Rows along a single axis are evenly spaced, and so are used in place.
static bool has_enough_rows(const CpuTiling *tiling) {
    return tiling->counts[ROWS] >= LANES / 2 &&
           tiling->counts[ROWS] * MIN(tiling->counts[COLUMNS], TILE_ELEMENTS) >= TILE_ELEMENTS / 3;
}

// So that no tile is left with a few.
static int even_rows(int64_t count, int most) {
    int64_t rows = CEIL_DIV(count, CEIL_DIV(count, most));
    return (int)MIN(MIN(ROUND_UP(rows, 16), most), count);
}

static bool has_irregular_columns(const Nest *nest, const CpuTiling *tiling) {
    for (int i = 0; i < nest->count; i++)
        if (nest->offsets[i].irregular >> tiling->column_axis & 1) return true;
    return false;
}

// Long rows with irregular addresses are cut short, so that many of them share the work of finding those.
static int choose_width(const Nest *nest, const CpuTiling *tiling, int transposed) {
    int64_t columns = MAX(tiling->counts[COLUMNS], 1), widest = TILE_ELEMENTS;
    if (transposed >= 0)
        widest = MAX(TRANSPOSING_WIDTH, TILE_ELEMENTS / tiling->extents[transposed] / LANES * LANES);
    else if (tiling->reduced & BY_COLUMN)
        widest = WHOLE_ROW;
    else if (tiling->reduced & BY_ROW)
        widest = 256;
    else if (columns > TILE_ELEMENTS / 4 && tiling->counts[ROWS] >= LANES && has_irregular_columns(nest, tiling))
        widest = TILE_ELEMENTS / LANES;
    return (int)MIN(columns, widest);
}

CpuTiling tiling_choose(const Nest *nest) {
    CpuTiling tiling = merge_axes(nest, NULL, nest->rank);
    tiling.column_axis = choose_columns(nest, &tiling);
    join_group(&tiling, tiling.column_axis, COLUMNS);
    bool reduced_rows = rows_are_reduced(nest, &tiling);
    tiling.reduced |= (reduced_rows ? BY_ROW : 0) | (is_reduced(nest, tiling.column_axis) ? BY_COLUMN : 0);

    int transposed = transposed_axis(nest, &tiling);
    if (transposed >= 0 && is_reduced(nest, transposed) != reduced_rows) transposed = -1;
    if (transposed >= 0) join_group(&tiling, transposed, ROWS);
    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (axis == tiling.column_axis || axis == transposed) continue;
        if (is_reduced(nest, axis) != reduced_rows)
            join_group(&tiling, axis, reduced_rows ? OUTER : STEPS);
        else
            join_group(&tiling, axis, !reduced_rows && has_enough_rows(&tiling) ? OUTER : ROWS);
    }
    tiling.tile[COLUMNS] = choose_width(nest, &tiling, transposed);
    tiling.tile[ROWS] = even_rows(MAX(tiling.counts[ROWS], 1), rows_for(tiling.tile[COLUMNS]));
    return tiling;
}

void tiling_favour_rows(CpuTiling *tiling) {
    tiling->tile[ROWS] = even_rows(MAX(tiling->counts[ROWS], 1), MAX_TILE_ROWS);
    tiling->tile[COLUMNS] = MIN(tiling->tile[COLUMNS], ROUND_UP(TILE_ELEMENTS / tiling->tile[ROWS], 4 * LANES));
}

CpuTiling tiling_for_anchor(const Nest *nest, const int *order, int width) {
    CpuTiling tiling = merge_axes(nest, order, nest->rank - 1);
    tiling.column_axis = axis_at(order, nest->rank - 1);
    join_group(&tiling, tiling.column_axis, COLUMNS);
    for (int i = nest->rank - 2; i >= 0; i--) join_group(&tiling, axis_at(order, i), ROWS);
    tiling.tile[COLUMNS] = MAX(width, 1);
    tiling.tile[ROWS] = (int)MIN(MAX(tiling.counts[ROWS], 1), rows_for(width));
    return tiling;
}
