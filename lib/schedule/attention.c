// Schedules what is particular to attention: keys that heads share, and masks that its kernel computes for itself.
#include "schedule/scheduler.h"

enum { BATCH, HEAD, QUERY, KEY };
enum { MOST_CONSTANT_OPERATIONS = 12 };

Value *distinct_heads(Scheduler *s, Value *x) {
    Dim heads = x->shape.dims[HEAD];
    if (x->op != OP_VIEW || !dim_is_constant(heads) || !(varying_axes(x) >> HEAD & 1)) return x;
    Dim offset = shape_offset(s->g->dims, &x->inputs[0]->shape, x->index), index[MAX_RANK];
    for (int64_t group = heads->value / 2; group > 1; group--) {
        Dim step = heads->value % group ? NULL : dim_run_stride(offset, HEAD, heads, (int)group, NULL);
        if (!step || !dim_is(step, 0)) continue;
        Shape shape = x->shape;
        shape.dims[HEAD] = dim(s->g, heads->value / group);
        shape_axes(&shape, index);
        index[HEAD] = dim_muli(index[HEAD], group);
        return view(s->g, x, shape, index);
    }
    return x;
}

// What x repeats, if that is computed for each query and key; else NULL. What all heads share is stored if it is
// costly.
static Value *for_each_score(Value *x) {
    Value *base = value_base(x);
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    if ((base->op != OP_POINTWISE && base->op != OP_GATHER) || base->shape.rank != x->shape.rank) return NULL;
    for (int axis = 0; x != base && axis < x->shape.rank; axis++)
        if (!dim_is(base->shape.dims[axis], 1) && x->index[axis] != axes[axis]) return NULL;
    if (dim_is(base->shape.dims[QUERY], 1) || dim_is(base->shape.dims[KEY], 1)) return NULL;
    bool costly = base->op == OP_GATHER || scalar_is_costly(base->attributes.scalar);
    return costly && base->shape.dims[HEAD] != x->shape.dims[HEAD] ? NULL : base;
}

static void defer(Scheduler *s, Value *x, const Shape *scores) {
    Value *base = for_each_score(broadcast(s->g, x, *scores));
    if (!base || base->constant || state_of(s, base)->deferred) return;
    state_of(s, base)->deferred = true;
    for (int i = base->op == OP_GATHER; i < base->input_count; i++) defer(s, base->inputs[i], scores);
}

void defer_masks(Scheduler *s, const Values *values) {
    LIST_EACH (x, *values)
        for (int i = ATTENTION_BIAS; computes_masks(*x) && i <= ATTENTION_KEEP; i++)
            if ((*x)->inputs[i]) defer(s, (*x)->inputs[i], &(*x)->inputs[i]->shape);
}

// Whether a constant is a short expression that reads no table of queries by keys. Takes its length from *budget.
static bool is_brief(Value *x, int *budget) {
    const unsigned both = 1 << QUERY | 1 << KEY;
    if (x->op == OP_INDEX || (varying_axes(x) & both) != both) return true;
    const Value *base = for_each_score(x);
    if (!base || base->op != OP_POINTWISE || scalar_is_costly(base->attributes.scalar) || --*budget < 0) return false;
    for (int i = 0; i < base->input_count; i++)
        if (!is_brief(base->inputs[i], budget)) return false;
    return true;
}

static void inline_constants(Scheduler *s, Group *group, Value *x, const Position *position);

// Emits x, with its brief constants computed and not loaded.
static int emit_mask(Scheduler *s, Group *group, Value *x, const Position *position) {
    inline_constants(s, group, x, position);
    return emit(s, group, x, position);
}

static void inline_constants(Scheduler *s, Group *group, Value *x, const Position *position) {
    Value *base = for_each_score(x);
    if (!base || (base->constant ? !is_brief(x, &(int){MOST_CONSTANT_OPERATIONS}) : !is_inline(s, base))) return;
    Position inner = x == base ? *position : position_through(x->index, base->shape.rank, position);
    Instruction instruction = {DO_SCALAR, base->type, .scalar = base->attributes.scalar};
    for (int i = base->op == OP_GATHER; i < base->input_count; i++)
        instruction.operands[i] = emit_mask(s, group, base->inputs[i], &inner);
    if (base->constant) note_emitted(s, group, x, position, emit_instruction(s, group, instruction, NULL));
}

const Masks *schedule_masks(Scheduler *s, const Value *x) {
    Value *bias = x->inputs[ATTENTION_BIAS], *keep = x->inputs[ATTENTION_KEEP];
    Group group = {.kernel = {.op = OP_POINTWISE, .space = (bias ?: keep)->shape}, .emitted.arena = s->arena};
    Position position;
    shape_axes(&group.kernel.space, position.at);
    Masks *masks = NEW(s->arena, Masks);
    masks->bias = bias ? emit_mask(s, &group, bias, &position) : -1;
    masks->keep = keep ? emit_mask(s, &group, keep, &position) : -1;
    note_varying_axes(&group.kernel);
    masks->kernel = arena_copy(s->arena, &group.kernel, sizeof group.kernel);
    return masks;
}
