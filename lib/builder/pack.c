// Repacks weights with views, which are folded when the plan is written.
#include "builder/pack.h"

#include "compile/rewrites/panels.h"
#include "runtime/cpu/anchors.h"
#include "schedule/schedule.h"

static Dim count_between(Graph *g, const Shape *shape, int first, int end) {
    Dim count = dim(g, 1);
    for (int axis = first; axis < end; axis++) count = dim_mul(count, shape->dims[axis]);
    return count;
}

static void pack_product(Graph *g, Program *program, const Kernel *kernel, Access *weights) {
    const Shape *shape = &weights->shape;
    int last = shape->rank - 1, columns = kernel->op == OP_CONV ? 0 : last - 1,
        groups = MAX(kernel->attributes.conv.groups, 1);
    for (int axis = 0; axis <= columns; axis++)
        if (dim_is(weights->strides[axis], 0) && !dim_is(shape->dims[axis], 1)) return; // it repeats
    int depth = last - conv_joins_taps(kernel);
    Shape grouped = SHAPE(dim_muli(count_between(g, shape, 0, columns), groups), dim_divi(shape->dims[columns], groups),
                          count_between(g, shape, columns + 1, depth), count_between(g, shape, depth, last + 1));
    Value *matrices = reshape(g, weights->constant, grouped), *shared = stored_panels(g, matrices);
    bool is_shared = map_find(&program->weights, &shared->id, sizeof shared->id);
    weights->buffer = program_weight(program, is_shared ? shared : panels_of(g, matrices));
    weights->packed = true;
}

static void put_channels_last(Graph *g, Program *program, Access *weights) {
    int rank = weights->shape.rank;
    Value *moved = move_axis(g, weights->constant, 0, rank - 1);
    Dim strides[MAX_RANK];
    shape_strides(&moved->shape, strides);
    for (int axis = 0; axis < rank; axis++) weights->strides[axis] = strides[(axis + rank - 1) % rank];
    weights->offset = dim(g, 0);
    weights->buffer = program_weight(program, moved);
}

void pack_weights(Graph *g, void *context) {
    Program *program = context;
    LIST_EACH (kernel, program->kernels) {
        Access *weights = &kernel->operands[1];
        if (!op_is_product(kernel->op) || !weights->constant || dim_is(value_count(g, weights->constant), 0)) continue;
        if (conv_is_depthwise(kernel))
            put_channels_last(g, program, weights);
        else
            pack_product(g, program, kernel, weights);
    }
}
