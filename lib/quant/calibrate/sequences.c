// Looks for the primitives that sum over a free size, or read a table along it.
#include "quant/calibrate/sequences.h"

#include "graph/build.h"
#include "quant/network/runner.h"

static bool mentions(Dim size, Dim symbol) {
    return dim_mentions_symbol(size, (int)symbol->value, (int)symbol->value + 1);
}

static bool any_size_mentions(const Value *x, unsigned axes, Dim symbol) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1 && mentions(x->shape.dims[axis], symbol)) return true;
    return false;
}

// Whether the value sums over the size, or reads a table or a count along it.
static bool feels_size(const Value *x, Dim symbol) {
    switch (x->op) {
    case OP_REDUCE: return any_size_mentions(x->inputs[0], x->attributes.axes, symbol);
    case OP_SCAN: return any_size_mentions(x, 1U << 1, symbol);
    case OP_MATMUL: return any_size_mentions(x->inputs[0], 1U << (x->shape.rank - 1), symbol);
    case OP_LOOP: return mentions(x->control->trips, symbol);
    case OP_VIEW: return x->inputs[0]->constant && any_size_mentions(x, varying_axes(x), symbol);
    case OP_INDEX: return any_size_mentions(x, varying_axes(x), symbol);
    case OP_IF: return any_size_mentions(x->input_count ? x->inputs[0] : x, ~0U, symbol);
    default: return false;
    }
}

// Of several such axes, a first one is taken for a batch. An input with more, as an image has, is no sequence: -2.
static int length_axis(Network *network, const Values *values, int input) {
    const Shape *shape = &network->graph->top->parameters.items[input]->shape;
    int found = -1;
    for (int axis = network->inputs.items[input].by_rows; axis < shape->rank; axis++) {
        bool is_felt = false;
        for (int i = 0; shape->dims[axis]->kind == DIM_SYMBOL && i < values->count && !is_felt; i++)
            is_felt = feels_size(values->items[i], shape->dims[axis]);
        if (is_felt && found > 0) return -2;
        if (is_felt) found = axis;
    }
    return found;
}

// After the first; or -1.
static int only_free_axis(const InputSpec *input) {
    int found = -1;
    for (int axis = 1; axis < input->rank; axis++) {
        if (input->axes[axis].low == input->axes[axis].high) continue;
        if (found > 0) return -1;
        found = axis;
    }
    return found;
}

// Where one input is a sequence, others with a free size go along with it.
bool find_length_axes(Network *network, int *axes) {
    Values values = block_values(network->graph->top, network->arena);
    bool has_later_axis = false, has_any = false, has_square = false;
    for (int i = 0; i < network->inputs.count; i++) {
        axes[i] = length_axis(network, &values, i);
        const Shape *shape = &network->graph->top->parameters.items[i]->shape;
        bool may_be_mask = axes[i] < -1 && shape->dims[shape->rank - 1] == shape->dims[shape->rank - 2];
        if (axes[i] < -1 && !may_be_mask) return false;
        has_square |= may_be_mask;
        has_later_axis |= axes[i] > 0;
        has_any |= axes[i] >= 0;
    }
    for (int i = 0; has_later_axis && i < network->inputs.count; i++)
        if (axes[i] <= 0) axes[i] = only_free_axis(&network->inputs.items[i]);
    return has_square ? has_later_axis : has_any;
}

bool has_felt_picture(Network *network) {
    Values values = block_values(network->graph->top, network->arena);
    for (int i = 0; i < network->inputs.count; i++)
        if (length_axis(network, &values, i) < -1) return true;
    return false;
}

// A lookup fails by its positions, so it need not wait for a table that products compute.
static Value *bare_lookup(Graph *g, const Value *x) {
    Value *table = iota(g, SHAPE(x->inputs[0]->shape.dims[x->attributes.axis]), 0), *positions = x->inputs[1];
    return gather(g, table, 0, compact(g, positions, varying_axes(positions)), (Dim[]){dim(g, 0)});
}

void want_refusals(Graph *g, void *values) {
    LIST_EACH (x, *(const Values *)values)
        if ((*x)->op == OP_GATHER)
            runner_want(g, reduce(g, SCALAR_MAX, cast(g, bare_lookup(g, *x), TYPE_F32), (1U << (*x)->shape.rank) - 1));
    runner_want(g, real(g, TYPE_F32, 0));
}

bool looks_up_pairs(const Values *values, Dim length) {
    LIST_EACH (x, *values) {
        int axes = 0;
        for (int axis = 0; (*x)->op == OP_GATHER && axis < (*x)->shape.rank; axis++)
            axes += mentions((*x)->shape.dims[axis], length);
        if (axes > 1) return true;
    }
    return false;
}
