// RNN, GRU and LSTM. The inputs' product is taken once for all steps, and both directions share one loop.
#include "lower/families.h"
#include "lower/repeat.h"

typedef enum CellKind { RNN, GRU, LSTM } CellKind;

static const struct {
    int gates, states, activation_count;
    const char *activations[3];
} kinds[] = {
    [RNN] = {1, 1, 1, {"Tanh"}},
    [GRU] = {3, 1, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

// One direction. A hidden state is [batch, hidden], and gates lie side by side on the last axis.
typedef struct RecurrentCell {
    const Node *node;
    Dim hidden;
    Value *driven;         // [steps, batch, gates]: the inputs' part of each gate, in the order of the steps
    Value *weights, *bias; // of the hidden state; the bias may be NULL
    Value *peepholes;      // or NULL
    NamedActivation activations[3];
} RecurrentCell;

typedef struct RecurrentLayer {
    CellKind kind;
    int directions;
    RecurrentCell cells[2];
    Value *lengths; // I64 [batch, 1], or NULL
} RecurrentLayer;

static Value *gates(Graph *g, const RecurrentCell *cell, Value *x, int axis, int first, int count) {
    return span(g, x, axis, dim_muli(cell->hidden, first), dim_muli(cell->hidden, count));
}

static Value *gate(Graph *g, const RecurrentCell *cell, Value *x, int number) {
    return gates(g, cell, x, last_axis(x), number, 1);
}

static Value *from_hidden(Graph *g, const RecurrentCell *cell, Value *h, int first, int count) {
    Value *y = matmul(g, cast(g, h, cell->weights->type), gates(g, cell, cell->weights, 0, first, count));
    return add_optional(g, y, cell->bias ? gates(g, cell, cell->bias, 0, first, count) : NULL);
}

static Value *fire(Graph *g, const RecurrentCell *cell, int activation, Value *x) {
    double limit = attr_real(cell->node, "clip", 0);
    return activate(g, &cell->activations[activation],
                    limit > 0 ? clip(g, x, like(g, x, -limit), like(g, x, limit)) : x);
}

static Value *blend(Graph *g, Value *share, Value *a, Value *b) {
    return add(g, multiply(g, share, a), multiply(g, subtract(g, like(g, share, 1), share), b));
}

static void step_gru(Graph *g, const RecurrentCell *cell, Value *x, Value **state) {
    bool reset_after = attr_int(cell->node, "linear_before_reset", 0);
    Value *h = state[0], *recurrent = from_hidden(g, cell, h, 0, reset_after ? 3 : 2);
    Value *update = fire(g, cell, 0, add(g, gate(g, cell, x, 0), gate(g, cell, recurrent, 0)));
    Value *reset = fire(g, cell, 0, add(g, gate(g, cell, x, 1), gate(g, cell, recurrent, 1)));
    recurrent = reset_after ? multiply(g, reset, gate(g, cell, recurrent, 2))
                            : from_hidden(g, cell, multiply(g, reset, h), 2, 1);
    state[0] = blend(g, update, h, fire(g, cell, 1, add(g, gate(g, cell, x, 2), recurrent)));
}

static Value *lstm_gate(Graph *g, const RecurrentCell *cell, Value *all, int number, Value *memory) {
    Value *peep = cell->peepholes ? multiply(g, gate(g, cell, cell->peepholes, number), memory) : NULL;
    return fire(g, cell, 0, add_optional(g, gate(g, cell, all, number), peep));
}

static void step_lstm(Graph *g, const RecurrentCell *cell, Value *x, Value **state) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    Value *all = add(g, x, from_hidden(g, cell, state[0], 0, 4)), *memory = state[1];
    Value *admit = lstm_gate(g, cell, all, INPUT, memory), *candidate = fire(g, cell, 1, gate(g, cell, all, CANDIDATE));
    if (attr_flag(cell->node, "input_forget", false))
        state[1] = blend(g, admit, candidate, memory);
    else
        state[1] = add(g, multiply(g, lstm_gate(g, cell, all, FORGET, memory), memory), multiply(g, admit, candidate));
    state[0] = multiply(g, lstm_gate(g, cell, all, OUTPUT, state[1]), activate(g, &cell->activations[2], state[1]));
}

// Past its length, a sequence keeps its state and gives zeros.
static void step_layer(Graph *g, Iteration *iteration) {
    const RecurrentLayer *layer = iteration->context;
    int states = kinds[layer->kind].states;
    Value *running = layer->lengths ? less(g, size_as(g, iteration->number, TYPE_I64), layer->lengths) : NULL;
    Value **state = iteration->carried.items;
    for (const RecurrentCell *cell = layer->cells; cell < layer->cells + layer->directions; cell++, state += states) {
        Value *old[] = {state[0], state[states - 1]}, *x = pick(g, cell->driven, 0, iteration->number);
        if (layer->kind == RNN) state[0] = fire(g, cell, 0, add(g, x, from_hidden(g, cell, state[0], 0, 1)));
        if (layer->kind == GRU) step_gru(g, cell, x, state);
        if (layer->kind == LSTM) step_lstm(g, cell, x, state);
        LIST_PUSH(&g->arena, iteration->stacked, running ? or_zero(g, running, state[0]) : state[0]);
        for (int i = 0; i < states && running; i++) state[i] = where(g, running, state[i], old[i]);
    }
}

// Alphas and betas are handed out in order to the activations that take them.
static void read_activations(Graph *g, const Node *n, RecurrentLayer *layer) {
    const OnnxAttribute *names = onnx_attribute(n->proto, "activations");
    size_t counts[2] = {0}, used[2] = {0}, each = (size_t)kinds[layer->kind].activation_count;
    const float *lists[] = {onnx_floats(n->proto, "activation_alpha", &counts[0]),
                            onnx_floats(n->proto, "activation_beta", &counts[1])};
    for (size_t i = 0; i < each * layer->directions; i++) {
        const char *name = kinds[layer->kind].activations[i % each];
        if (names && i < names->n_strings)
            name = arena_printf(&g->arena, "%.*s", (int)names->strings[i].len, (const char *)names->strings[i].data);
        NamedActivation how = named_activation(g, name);
        for (int p = 0; p < MIN(how.parameter_count, 2); p++)
            if (lists[p] && used[p] < counts[p]) how.parameters[p] = lists[p][used[p]++];
        layer->cells[i / each].activations[i % each] = how;
    }
}

// One direction's part of an input that must be [directions, shape..]; NULL when it is omitted.
static Value *direction_input(const Node *n, const RecurrentLayer *layer, int at, int direction, Shape shape) {
    Graph *g = n->g;
    if (!optional_input(n, at)) return NULL;
    Value *x = ranked_input(n, at, shape.rank + 1, shape.rank + 1);
    if ((at == 5 || at == 6) && attr_flag(n, "layout", false)) x = move_axis(g, x, 1, 0);
    require_same(g, x->shape.dims[0], dim(g, layer->directions), "the directions of an input and of the layer");
    return reshape(g, pick(g, x, 0, dim(g, direction)), shape);
}

static bool runs_backwards(const Node *n, int direction) {
    return direction || ATTR_CHOICE(n, "direction", "forward", "reverse", "bidirectional") == 1;
}

static Value *in_step_order(const Node *n, const RecurrentLayer *layer, int direction, Value *x) {
    if (!runs_backwards(n, direction)) return x;
    return layer->lengths ? reverse_within(n->g, x, 0, 1, layer->lengths) : flip(n->g, x, 0);
}

static void read_cell(Graph *g, const Node *n, RecurrentLayer *layer, int direction, Value *x) {
    RecurrentCell *cell = &layer->cells[direction];
    Dim hidden = last_size(ranked_input(n, 2, 3, 3)), width = dim_muli(hidden, kinds[layer->kind].gates);
    Value *bias = direction_input(n, layer, 3, direction, SHAPE(dim_muli(width, 2)));
    Value *peepholes = direction_input(n, layer, 7, direction, SHAPE(dim_muli(hidden, 3)));
    Value *w = direction_input(n, layer, 1, direction, SHAPE(width, last_size(ranked_input(n, 1, 3, 3))));
    Value *driven = matrix_product(g, x, move_axis(g, w, 0, 1));
    cell->node = n;
    cell->hidden = hidden;
    cell->weights = direction_input(n, layer, 2, direction, SHAPE(width, hidden));
    Value *outer_bias = bias ? widen(g, span(g, bias, 0, dim(g, 0), width)) : NULL;
    cell->bias = bias ? widen(g, span(g, bias, 0, width, width)) : NULL;
    if (bias && !attr_int(n, "linear_before_reset", 0)) { // nothing comes between the two, so no step adds either
        outer_bias = add(g, outer_bias, cell->bias);
        cell->bias = NULL;
    }
    cell->peepholes = peepholes ? widen(g, peepholes) : NULL;
    cell->driven = in_step_order(n, layer, direction, add_optional(g, driven, outer_bias));
}

static Value *lower_recurrent(Graph *g, Node *n) {
    int batch_first = attr_flag(n, "layout", false), states = kinds[n->variant].states;
    Value *x = move_axis(g, ranked_input(n, 0, 3, 3), batch_first, 0), *outputs[3][2];
    RecurrentLayer layer = {.kind = n->variant,
                            .directions =
                                1 + (ATTR_CHOICE(n, "direction", "forward", "reverse", "bidirectional") == 2)};
    if (optional_input(n, 4))
        layer.lengths = reshape(g, cast(g, input(n, 4), TYPE_I64), SHAPE(x->shape.dims[1], dim(g, 1)));
    read_activations(g, n, &layer);
    Values initial = {0};
    for (int d = 0; d < layer.directions; d++) {
        read_cell(g, n, &layer, d, x);
        Shape shape = SHAPE(x->shape.dims[1], layer.cells[d].hidden);
        for (int i = 0; i < states; i++) {
            Value *given = direction_input(n, &layer, 5 + i, d, shape);
            LIST_PUSH(&g->arena, initial, widen(g, given ? given : filled(g, x->type, shape, 0)));
        }
    }
    Value **results = repeat(g, x->shape.dims[0], initial, step_layer, &layer).items;
    for (int d = 0; d < layer.directions; d++) {
        outputs[0][d] = move_axis(g, in_step_order(n, &layer, d, results[initial.count + d]), 0, batch_first);
        for (int i = 0; i < states; i++) outputs[1 + i][d] = results[d * states + i];
    }
    for (int i = 0; i <= states; i++)
        set_output(n, i, cast(g, stack(g, outputs[i], layer.directions, !i + batch_first), x->type));
    return NULL;
}

const Operator recurrent_operators[] = {
    OPERATOR("RNN", lower_recurrent, RNN),
    OPERATOR("GRU", lower_recurrent, GRU),
    OPERATOR("LSTM", lower_recurrent, LSTM),
    {0},
};
