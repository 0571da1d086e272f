// Decides where values are stored: in buffers of their own, inside a concatenation's or an output's, or as weights.
#include "schedule/scheduler.h"

enum { ROW_ALIGNMENT = 16, SECTOR_BYTES = 32, SMALL_WEIGHT = 1 << 16 };

bool is_weight(const Scheduler *s, const Value *x) { return s->folding ? x->data && x->op != OP_VIEW : x->constant; }

Value *copy_that_starts_with(DimPool *pool, Value *x) {
    Value *base = value_base(x);
    if (x == base || !value_is(base, SCALAR_BITCAST) || base->type != base->inputs[0]->type) return NULL;
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    return shape_offset(pool, &base->shape, x->index) == shape_offset(pool, &x->shape, axes) ? base : NULL;
}

int program_weight(Program *program, Value *constant) {
    constant = copy_that_starts_with(program->dims, constant) ?: constant;
    void **slot = map_slot(&program->weights, &constant->id, sizeof constant->id);
    if (!*slot) {
        Dim bytes = dim_muli(shape_count(program->dims, &constant->shape), dtype_bytes(constant->type));
        *slot = arena_copy(program->arena, &program->buffers.count, sizeof(int));
        LIST_PUSH(program->arena, program->buffers,
                  (Buffer){.kind = BUFFER_WEIGHT, .bytes = bytes, .constant = constant});
    }
    return *(int *)*slot;
}

static Shape padded_shape(DType type, Shape shape) {
    int multiple = MAX(1, ROW_ALIGNMENT / dtype_bytes(type));
    if (shape.rank > 1)
        shape.dims[shape.rank - 1] = dim_muli(dim_ceil_divi(shape.dims[shape.rank - 1], multiple), multiple);
    return shape;
}

static Dim layout_of(Scheduler *s, DType type, const Shape *shape, bool padded) {
    Shape pitches = padded ? padded_shape(type, *shape) : *shape;
    Dim axes[MAX_RANK];
    shape_axes(shape, axes);
    return shape_offset(s->g->dims, &pitches, axes);
}

Storage new_storage(Scheduler *s, DType type, const Shape *shape, bool padded) {
    Shape pitches = padded ? padded_shape(type, *shape) : *shape;
    Dim bytes = dim_muli(shape_count(s->g->dims, &pitches), dtype_bytes(type));
    LIST_PUSH(s->arena, s->program->buffers, (Buffer){.kind = BUFFER_SCRATCH, .bytes = bytes});
    return (Storage){s->program->buffers.count - 1, layout_of(s, type, shape, padded)};
}

int kept_buffer(Scheduler *s, DType type, const Shape *shape) {
    int buffer = new_storage(s, type, shape, false).buffer;
    s->program->buffers.items[buffer].kind = BUFFER_KEPT;
    return buffer;
}

// Memory has to read a sector to write a part of it. Where each part of a row could start at a whole one, rows do.
static Shape joined_pitches(Graph *g, const Value *x) {
    Shape pitches = x->shape;
    int last = x->shape.rank - 1, sector = SECTOR_BYTES / dtype_bytes(x->type);
    if (x->op != OP_CONCAT || x->attributes.axis != last || !dim_is_constant(x->shape.dims[last])) return x->shape;
    for (int i = 0; i < x->input_count - 1; i++)
        if (!dim_known_multiple(x->inputs[i]->shape.dims[last], sector)) return x->shape;
    pitches.dims[last] = dim(g, ROUND_UP(x->shape.dims[last]->value, sector));
    return pitches;
}

Storage storage_of(Scheduler *s, Value *x) {
    ValueState *state = state_of(s, x);
    if (state->has_storage) return state->storage;
    Shape pitches = state->padded ? joined_pitches(s->g, x) : x->shape;
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    state->storage = storage_through(new_storage(s, x->type, &pitches, state->padded), axes);
    state->has_storage = true;
    return state->storage;
}

static bool has_strides(Dim offset) {
    for (unsigned left = offset->axes; left; left &= left - 1)
        if (!dim_stride(offset, __builtin_ctz(left))) return false;
    return true;
}

// A constant is folded in the order it is read in, without what only repeats. A reader that takes any order reads the
// model's own data in place.
Storage weight_storage(Scheduler *s, Value *x, bool any_order) {
    Graph *g = s->g;
    Value *base = value_base(x), *small = compact(g, x, varying_axes(x));
    Dim offset = layout_of(s, base->type, &base->shape, false), index[MAX_RANK];
    if (x != base) offset = dim_substitute(offset, x->index);
    shape_axes(&small->shape, index);
    Dim folded = shape_offset(g->dims, &small->shape, index);
    bool in_place = s->folding || !small->constant || offset == folded ||
                    (any_order && base->data && has_strides(offset)) ||
                    value_count(g, small)->value > MAX(value_count(g, base)->value, SMALL_WEIGHT);
    return (Storage){program_weight(s->program, in_place ? base : small), in_place ? offset : folded};
}

static bool is_aligned(Dim elements, DType type) {
    return dim_known_multiple(elements, MAX(1, ROW_ALIGNMENT / dtype_bytes(type)));
}

// The offset as strides, or false where it has none. An axis of size 1 gets the stride that a copy would give it.
static bool as_access(const Value *x, Storage storage, bool padded, Access *access) {
    Dim zeros[MAX_RANK];
    Shape pitches = padded ? padded_shape(x->type, x->shape) : x->shape;
    *access = (Access){.buffer = storage.buffer, .type = x->type, .shape = x->shape};
    shape_strides(&pitches, access->strides);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        zeros[axis] = dim_int(storage.offset->pool, 0);
        if (!dim_is(x->shape.dims[axis], 1)) access->strides[axis] = dim_stride(storage.offset, axis);
        if (!access->strides[axis]) return false;
    }
    access->offset = dim_substitute(storage.offset, zeros);
    return true;
}

static bool meets(Scheduler *s, const Value *x, Dim offset, Need need) {
    Access access;
    int last = x->shape.rank - 1;
    if (need == NEED_DENSE) return offset == layout_of(s, x->type, &x->shape, false);
    if (!as_access(x, (Storage){0, offset}, true, &access)) return false;
    if (need != NEED_STRIDES && !dim_is(access.strides[last], 1)) return false;
    for (int axis = 0; need == NEED_ALIGNED_ROWS && axis < last; axis++)
        if (!is_aligned(access.strides[axis], x->type)) return false;
    return need != NEED_ALIGNED_ROWS || is_aligned(access.offset, x->type);
}

bool can_sum_down(DType weights, DType matrix, Dim rows, Dim depth, Dim columns) {
    enum { DEEPEST = 512, MOST_ROWS = 1 << 16 }; // a warp holds its columns in registers
    return (weights == TYPE_I8 || weights == TYPE_U8) && (matrix == TYPE_I8 || matrix == TYPE_U8) &&
           dim_is_constant(rows) && rows->value > 0 && rows->value <= MOST_ROWS && dim_is_constant(depth) &&
           depth->value > 1 && depth->value <= DEEPEST && dim_is_constant(columns) && columns->value > 0 &&
           columns->value % ROW_ALIGNMENT == 0;
}

bool sums_down(const Value *product) {
    int last = product->shape.rank - 1;
    if (product->op != OP_MATMUL || last > 2) return false;
    Value *w = product->inputs[0], *x = product->inputs[1];
    if (!value_base(w)->constant || (last == 2 && varying_axes(w) & 1) || x->op != OP_VIEW || x->inputs[0]->constant ||
        !x->inverse ||
        !can_sum_down(w->type, x->type, w->shape.dims[last - 1], w->shape.dims[last], x->shape.dims[last - 1]))
        return false;
    const Shape *stored = &x->inputs[0]->shape;
    return x->index[stored->rank - 1] == dim_axis(last - 1, stored->dims[stored->rank - 1]);
}

Need operand_need(const Scheduler *s, const Value *anchor, int operand) {
    if (anchor->op == OP_SCATTER && operand == 1 && s->program->sm) return NEED_STRIDES; // whole rows often share one
    if (anchor->op == OP_SUPPRESS) return NEED_STRIDES;
    if (!op_takes_epilogue(anchor->op)) return NEED_DENSE;
    const Value *x = anchor->inputs[operand];
    if (operand > 2 || (s->program->sm && sums_down(anchor))) return NEED_STRIDES;
    if (s->program->sm && dtype_bytes(x->type) <= 2 && !x->constant) return NEED_ALIGNED_ROWS;
    return anchor->op == OP_MATMUL || (anchor->op == OP_CONV && operand == 1 && x->constant) ? NEED_STRIDES : NEED_ROWS;
}

// The offset that x would have if what it views were stored where it is headed.
static Dim expected_offset(Scheduler *s, Value *x) {
    Value *base = value_base(x);
    const ValueState *state = state_of(s, base);
    Dim offset = state->has_storage ? state->storage.offset : layout_of(s, base->type, &base->shape, state->padded);
    return x == base ? offset : dim_substitute(offset, x->index);
}

typedef struct Copy {
    Storage storage;
    int ready;
} Copy;

static Storage copy_of(Scheduler *s, Value *x, Need need, int *ready) {
    unsigned last = x->shape.rank ? 1U << (x->shape.rank - 1) : 0;
    Value *source = need == NEED_DENSE ? x : compact(s->g, x, varying_axes(x) | (need == NEED_STRIDES ? 0 : last));
    if (source->constant && !s->folding)
        return (Storage){program_weight(s->program, source), layout_of(s, x->type, &source->shape, false)};
    int key[] = {source->id, need, s->segment};
    Copy *copy = map_find(&s->copies, key, sizeof key);
    if (!copy) {
        *map_slot(&s->copies, key, sizeof key) = copy = NEW(s->arena, Copy);
        copy->storage = new_storage(s, x->type, &source->shape, need == NEED_ALIGNED_ROWS);
        write_value(s, source, copy->storage, &copy->ready);
    }
    *ready = MAX(*ready, copy->ready);
    return copy->storage;
}

Access operand_access(Scheduler *s, Value *x, Need need, int *ready) {
    Value *base = value_base(x);
    bool given = is_weight(s, base) && (s->folding || !x->constant || base->data);
    Storage storage = given ? weight_storage(s, x, true) : (Storage){0};
    if (!is_weight(s, base) && x->op != OP_INDEX && meets(s, x, expected_offset(s, x), need)) {
        storage = stored(s, x);
        *ready = MAX(*ready, state_of(s, base)->ready);
    } else if (!given || !meets(s, x, storage.offset, need))
        storage = copy_of(s, x, need, ready);
    Access access;
    as_access(x, storage, need == NEED_ALIGNED_ROWS, &access);
    access.constant = x->constant ? x : NULL;
    return access;
}

Access dense_access(const Value *x, Storage storage) {
    Access access;
    as_access(x, storage, false, &access);
    return access;
}

// Has x computed straight into its place in a larger whole, where it can be and its readers lose nothing by it.
static void offer_place(Scheduler *s, Value *x, Storage place, int phase, const Block *block) {
    Value *base = value_base(x);
    ValueState *state = state_of(s, base);
    bool computed = op_is_computed(base->op) && base->block == block && !is_weight(s, base);
    if (!computed || state->has_storage || state->phase != phase) return;
    if (x != base) {
        Dim in_order = layout_of(s, x->type, &x->shape, false);
        if (!x->inverse || shape_offset(s->g->dims, &base->shape, x->index) != in_order) return;
        place = storage_through(place, x->inverse);
    }
    bool dense_result = op_is_anchor(base->op) && !op_takes_epilogue(base->op);
    if (dense_result && !meets(s, base, place.offset, NEED_DENSE)) return;
    if (state->padded && !meets(s, base, place.offset, NEED_ALIGNED_ROWS)) return;
    state->storage = place;
    state->has_storage = true;
}

bool is_in_place(Scheduler *s, Value *x, Storage place) {
    const ValueState *state = state_of(s, value_base(x));
    return state->has_storage && state->storage.buffer == place.buffer && expected_offset(s, x) == place.offset;
}

static void plan_parts(Scheduler *s, Value *whole) {
    ValueState *state = state_of(s, whole);
    Storage storage = storage_of(s, whole);
    int axis = whole->attributes.axis;
    Dim start = dim(s->g, 0), index[MAX_RANK];
    state->parts = NEW_ARRAY(s->arena, Storage, whole->input_count);
    for (int i = 0; i < whole->input_count; i++) {
        Value *part = whole->inputs[i];
        shape_axes(&part->shape, index);
        index[axis] = dim_add(index[axis], start);
        start = dim_add(start, part->shape.dims[axis]);
        state->parts[i] = storage_through(storage, index);
        offer_place(s, part, state->parts[i], state->phase, whole->block);
    }
}

static void note_reader(Scheduler *s, const Value *reader, int operand) {
    Value *x = reader->inputs[operand], *base = value_base(x);
    ValueState *state = state_of(s, base);
    state->uses++;
    state->summed_uses += reader->op == OP_REDUCE || (value_is(reader, SCALAR_MUL) && reader->inputs[!operand] == x);
    if (!op_takes_epilogue(reader->op) || operand_need(s, reader, operand) != NEED_ALIGNED_ROWS || base->shape.rank < 2)
        return;
    Dim stride = x == base ? NULL : dim_stride(x->index[base->shape.rank - 1], x->shape.rank - 1);
    state->padded |= x == base || (stride && dim_is(stride, 1));
}

void plan_storage(Scheduler *s, const Values *values, const Values *results, const Storage *places) {
    int phase = 0;
    LIST_EACH (x, *values) {
        state_of(s, *x)->phase = phase;
        phase += op_is_host_step((*x)->op) && (*x)->op != OP_CHECK;
        for (int i = 0; i < (*x)->input_count && (*x)->op != OP_VIEW; i++)
            if ((*x)->inputs[i]) note_reader(s, *x, i);
    }
    for (int i = 0; i < results->count; i++) {
        Value *x = results->items[i];
        state_of(s, value_base(x))->uses++;
        if (places && places[i].offset) offer_place(s, x, places[i], state_of(s, x)->phase, x->block);
    }
    for (int i = values->count - 1; i >= 0; i--)
        if (values->items[i]->op == OP_CONCAT) plan_parts(s, values->items[i]);
}
