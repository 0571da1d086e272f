// Does each operation in the order that its operands are stored in, and leaves the rearranging to a view of its result.
//
// Convolutions come channels-last between two permutes. As views sink through the operations that follow, each meets
// the next convolution's and cancels, so whole networks end up channels-last with no rule that mentions channels.
#include "compile/rewrites/norms.h"
#include "compile/rewrites/sums.h"

#include <math.h>

// Sorts a view's axes by their step through what it reads, the longest first. False when they are in order already.
static bool storage_order(Graph *g, const Value *x, int *order) {
    if (x->op != OP_VIEW || is_fixed((Value *)x)) return false;
    Dim offset = stored_offset(g, (Value *)x);
    double steps[MAX_RANK];
    int moving[MAX_RANK], count = 0;
    bool changed = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        order[axis] = axis;
        if (!(offset->axes >> axis & 1)) continue;
        Dim at[MAX_RANK] = {0};
        int64_t last = MAX(dim_typical(x->shape.dims[axis]) - 1, 1);
        Dim stride = dim_stride(offset, axis);
        at[axis] = dim(g, last);
        double span = (double)dim_typical(dim_substitute(offset, at)) - (double)dim_typical(offset);
        // A roll ends beside where it starts, but an axis with no one stride is still no closer than a dense one.
        const double past_dense = 1.5;
        steps[axis] = stride ? fabs((double)dim_typical(stride)) : fmax(fabs(span) / (double)last, past_dense);
        moving[count++] = axis;
        for (int i = count - 1; i > 0 && steps[axis] > steps[order[moving[i - 1]]]; i--) {
            order[moving[i]] = order[moving[i - 1]];
            order[moving[i - 1]] = axis;
            changed = true;
        }
    }
    return changed;
}

static int place_of(const int *order, int axis) {
    int place = 0;
    while (order[place] != axis) place++;
    return place;
}

static Value *unpermute(Graph *g, Value *x, const int *order) {
    int back[MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++) back[order[axis]] = axis;
    return permute(g, x, back);
}

// The bytes of the narrowest step between a product and x, where only constants come between them; else 0.
static int bytes_since_product(Value *x) {
    int bytes = dtype_bytes(x->type);
    for (x = value_base(x); free_operand(x) >= 0; x = x->inputs[free_operand(x)])
        bytes = MIN(bytes, dtype_bytes(x->type));
    return op_is_product(x->op) ? bytes : 0;
}

// Of two products' results, the one that is not followed is stored, so that should be the narrower.
static bool leads_better(Value *x, Value *other) {
    int own = bytes_since_product(x), others = bytes_since_product(other);
    return own && others && own != others ? own > others : value_base(x)->id > value_base(other)->id;
}

// The operand to follow, of those that have an element for each of the result's: as a rule the latest computed.
static Value *leading_operand(const Value *x) {
    Value *best = NULL;
    for (int i = 0; i < x->input_count; i++) {
        Value *input = x->inputs[i];
        if (is_fixed(input) || input->op == OP_INDEX || varying_axes(input) != varying_axes(x)) continue;
        bool whole = input->op != OP_VIEW || input->inverse,
             best_whole = best && (best->op != OP_VIEW || best->inverse);
        if (!best || (whole == best_whole ? leads_better(input, best) : whole)) best = input;
    }
    return best;
}

// Whether the operand is a statistic of the lead's own rows, such as their mean, that its kernel would not know for one
// after a trip through the lead's view. Windows and merged patches have indices that do not cancel.
static bool ties_to_rows(Graph *g, Value *operand, Value *lead) {
    enum { DEEPEST = 8 };
    Value *source = value_base(operand);
    for (int depth = 0; depth < DEEPEST && free_operand(source) >= 0; depth++)
        source = value_base(source->inputs[free_operand(source)]);
    return source->op == OP_REDUCE && value_base(source->inputs[0]) == value_base(lead) &&
           view_like(g, view_undo(g, operand, lead), lead) != operand;
}

static Value *sink_through_pointwise(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Value *lead = x->op == OP_POINTWISE ? leading_operand(x) : NULL, *operands[3];
    int order[MAX_RANK];
    if (!lead || value_is(x, SCALAR_BITCAST) || !(lead->inverse || storage_order(g, lead, order))) return NULL;
    for (int i = 0; lead->inverse && i < x->input_count; i++)
        if (ties_to_rows(g, x->inputs[i], lead)) return NULL;
    for (int i = 0; i < x->input_count; i++)
        operands[i] = lead->inverse ? view_undo(g, x->inputs[i], lead) : permute(g, x->inputs[i], order);
    Value *moved = pointwise(g, x->attributes.scalar, x->type, operands);
    return lead->inverse ? view_like(g, moved, lead) : unpermute(g, moved, order);
}

static Value *sink_through_reduce(Pass *pass, Value *x) {
    int order[MAX_RANK];
    if (x->op != OP_REDUCE || !storage_order(pass->g, x->inputs[0], order)) return NULL;
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) axes |= (x->attributes.axes >> order[axis] & 1) << axis;
    return unpermute(pass->g, reduce(pass->g, x->attributes.scalar, permute(pass->g, x->inputs[0], order), axes),
                     order);
}

static Value *sink_through_concat(Pass *pass, Value *x) {
    Graph *g = pass->g;
    // An output's parts are rearranged on their way into it.
    if (x->op != OP_CONCAT || is_output(pass, pass->old)) return NULL;
    Value *lead = NULL;
    for (int i = 0; i < x->input_count; i++)
        if (!is_fixed(x->inputs[i]) &&
            (!lead || dim_typical(value_count(g, x->inputs[i])) > dim_typical(value_count(g, lead))))
            lead = x->inputs[i];
    int order[MAX_RANK];
    if (!lead || !storage_order(g, lead, order)) return NULL;
    Value **parts = NEW_ARRAY(&g->arena, Value *, x->input_count);
    for (int i = 0; i < x->input_count; i++) parts[i] = permute(g, x->inputs[i], order);
    return unpermute(g, concat(g, parts, x->input_count, place_of(order, x->attributes.axis)), order);
}

// For a gather that picks along one axis and leaves the others alone, as a resize's does.
static Value *sink_through_gather(Pass *pass, Value *x) {
    Graph *g = pass->g;
    int order[MAX_RANK], picked = x->attributes.axis;
    if (x->op != OP_GATHER || x->inputs[0]->shape.rank != x->shape.rank || !storage_order(g, x->inputs[0], order))
        return NULL;
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis != picked && x->index[axis] != axes[axis]) return NULL;
    Value *positions = permute(g, x->inputs[1], order);
    shape_axes(&positions->shape, axes);
    return unpermute(g, gather(g, permute(g, x->inputs[0], order), place_of(order, picked), positions, axes), order);
}

// The last axis, seen as `outer` blocks, with the blocks and the places within them swapped.
static Value *transposed_rows(Graph *g, Value *x, int64_t outer) {
    int last = x->shape.rank - 1;
    Shape split = x->shape;
    split.dims[last] = dim(g, outer);
    split.dims[split.rank++] = dim_divi(x->shape.dims[last], outer);
    return reshape(g, move_axis(g, reshape(g, x, split), last, last + 1), x->shape);
}

// A sum over a flattened feature map runs in the order that the map is stored in, with the weights rearranged to match.
static Value *sink_into_weights(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_MATMUL || x->inputs[0]->op != OP_VIEW || !x->inputs[1]->constant || x->shape.rank == MAX_RANK)
        return NULL;
    Value *rows = x->inputs[0];
    int last = rows->shape.rank - 1;
    Dim offset = stored_offset(g, rows), at[MAX_RANK] = {0};
    if (dim_stride(offset, last)) return NULL;
    at[last] = dim(g, 0);
    Dim start = dim_substitute(offset, at);
    at[last] = dim(g, 1);
    Dim step = dim_sub(dim_substitute(offset, at), start);
    if (!dim_is_constant(step) || step->value < 2 || !dim_known_multiple(rows->shape.dims[last], step->value))
        return NULL;
    rows = transposed_rows(g, rows, step->value);
    Dim stride = dim_stride(stored_offset(g, rows), last);
    if (rows->op == OP_VIEW && !(stride && dim_is(stride, 1))) return NULL;
    return matmul(g, rows, transposed_rows(g, x->inputs[1], step->value));
}

// Whether the latest product before x is one with weights, whose columns are then the channels of a network.
static bool follows_layer(Value *x) {
    enum { DEEPEST = 32 };
    for (int depth = 0; depth < DEEPEST && x->op == OP_POINTWISE && leading_operand(x); depth++)
        x = value_base(leading_operand(x));
    return op_is_product(x->op) && (x->inputs[1]->constant || sums_down(x));
}

// A layer that mixes tokens reads each sequence transposed, and its result is transposed back. With the weights on the
// left, the channels stay adjacent on both sides.
static Value *weights_on_the_left(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!pass->compiler->options->sm || x->op != OP_MATMUL || x->shape.rank != 2 || !x->inputs[1]->constant)
        return NULL;
    Value *rows = x->inputs[0], *source = value_base(rows);
    if (!rows->inverse || source->shape.rank < 2 || !follows_layer(source)) return NULL;
    Dim channels = source->shape.dims[source->shape.rank - 1];
    if (!dim_is_constant(channels) || channels->value < 1 || !dim_known_multiple(x->shape.dims[0], channels->value))
        return NULL;
    rows = reshape(g, rows, SHAPE(dim_div(x->shape.dims[0], channels), channels, rows->shape.dims[1]));
    Value *y = matmul(g, x->inputs[1], rows);
    return sums_down(value_base(y)) ? reshape(g, move_axis(g, y, 1, 2), x->shape) : NULL;
}

static bool is_in_epilogue(const Value *x, const void *context) {
    (void)context;
    return !is_fixed((Value *)x) && x->op == OP_POINTWISE;
}

// The convolution that x is an epilogue of, where nothing else reads either; else NULL.
static Value *sole_convolution(Pass *pass, Value *x) {
    enum { LONGEST = 24 };
    Values steps = values_needed(&x, 1, is_in_epilogue, NULL, &pass->g->arena);
    Value *source = NULL;
    int unread = -1;
    LIST_EACH (step, steps) {
        unread += use_count(pass, *step);
        for (Value **input = (*step)->inputs; input < (*step)->inputs + (*step)->input_count; input++) {
            if (is_fixed(*input)) continue;
            unread--;
            if (is_in_epilogue(*input, NULL) || *input == source) continue;
            if (source) return NULL;
            source = *input;
        }
    }
    if (!source || source->op != OP_CONV || steps.count > LONGEST) return NULL;
    return unread + use_count(pass, source) <= 0 ? source : NULL;
}

// That epilogue, done on another convolution whose channels are as transposed_rows puts them.
static Value *replay_transposed(Graph *g, Value *x, Value *sums, int64_t outer, Map *done) {
    if (x->op == OP_CONV) return sums;
    if (is_fixed(x)) return transposed_rows(g, x, outer);
    void **known = map_slot(done, &x->id, sizeof x->id);
    Value *operands[3];
    for (int i = 0; !*known && i < x->input_count; i++)
        operands[i] = replay_transposed(g, x->inputs[i], sums, outer, done);
    return *known ?: (*known = pointwise(g, x->attributes.scalar, x->type, operands));
}

// A pixel shuffle deals a convolution's channels out to several pixels in turn. With the weights in another order, each
// pixel's channels are neighbours, and the convolution stores them straight into place.
static Value *sink_into_outputs(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Value *input = x->op == OP_CONV ? x->inputs[0] : NULL;
    if (!input || !input->inverse || x->shape.rank == MAX_RANK) return NULL;
    Value *source = input->inputs[0], copy = *x;
    Dim channels = input->shape.dims[x->shape.rank - 1],
        pixels = dim_stride(stored_offset(g, input), x->shape.rank - 1);
    if (!pixels || !dim_is_constant(pixels) || pixels->value < 2 || !dim_is_constant(channels) ||
        source->shape.dims[source->shape.rank - 1] != dim_mul(channels, pixels))
        return NULL;
    const Value *maker = sole_convolution(pass, source);
    if (!maker || maker->attributes.conv.groups > 1 || !maker->inputs[1]->constant) return NULL;
    int last = maker->shape.rank - 1;
    Value *w = move_axis(g, transposed_rows(g, move_axis(g, maker->inputs[1], 0, last), channels->value), last, 0);
    Value *sums = conv(g, maker->inputs[0], w, &maker->attributes.conv, maker->shape.dims + 1);
    Value *moved = replay_transposed(g, source, sums, channels->value, &(Map){.arena = &g->arena});
    copy.inputs = (Value *[]){view_like(g, transposed_rows(g, moved, pixels->value), input), x->inputs[1]};
    return graph_add(g, &copy);
}

void lay_out(Compiler *compiler) {
    static const Rule rules[] = {moments_in_stages,   sink_through_pointwise, sink_through_reduce,
                                 sink_through_concat, sink_through_gather,    sink_into_weights,
                                 weights_on_the_left, sink_into_outputs,      window_product_as_sum};
    rewrite(compiler, rules, COUNT_OF(rules), find_moments(compiler->g));
}
