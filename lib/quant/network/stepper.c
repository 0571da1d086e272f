// Makes the inferences of a model with states from samples that have none.
#include "quant/network/stepper.h"

#include "data/feeds.h"
#include "lower/lower.h"
#include "lower/states.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 64 }; // of one sequence, for a model that takes only so many tokens at a time

typedef struct FedInput {
    Feed feed;
    int given;      // its place among the given inputs, or -1
    bool by_tokens; // a given one whose second axis is the sequence
    int wanted;     // a state's place among the runner's outputs
} FedInput;

struct Stepper {
    SampleCompleter completer; // first, so that it stands for the whole
    Graph *g;
    const StatePairs *pairs;
    LIST(GraphState) states; // which the graph no longer has, as it runs with the states as plain inputs
    Values parameters, results;
    InputSpecs inputs;
    FedInput *fed;
    int tokens, mask; // the inputs of a decoder's ids and of its mask, or -1
    bool in_steps;
    int *device;
    Runner runner;
    Sample sample; // each of its tensors owns its data
    bool began_anew, has_sample;
    // The decoder's sequence.
    const Sample *given;
    int64_t row, rows; // the first row of it, and how many go together
    int64_t *kept;     // the places of its tokens that are not padding
    int64_t length, past, steps;
};

static int find_tokens(const Stepper *s) {
    bool is_cache = false;
    LIST_EACH (state, s->states) is_cache |= state_is_cache(&state->form);
    for (int i = 0; is_cache && i < s->inputs.count; i++)
        if (s->fed[i].feed == FEED_GIVEN && feed_is_tokens(&s->inputs.items[i])) return i;
    return -1;
}

// A decoder's samples may have any number of rows and tokens, and need no mask.
static void add_given(Stepper *s, int number) {
    InputSpec spec = s->inputs.items[number];
    const char *sequence = s->tokens < 0 ? NULL : s->inputs.items[s->tokens].axes[1].symbol;
    bool is_akin = sequence && spec.rank > 1 && spec.axes[1].symbol && symbols_are_akin(sequence, spec.axes[1].symbol);
    s->fed[number].by_tokens = number == s->tokens || is_akin;
    for (int axis = 0; s->tokens >= 0 && axis < MIN(spec.rank, 1 + (s->fed[number].by_tokens || number == s->mask));
         axis++)
        spec.axes[axis] = (InputAxis){.typical = 1, .high = INT32_MAX};
    if (number == s->mask)
        spec.fallback = arena_copy(&s->g->arena, &(Tensor){spec.type, spec.rank, .data = s}, sizeof(Tensor));
    s->fed[number].given = s->completer.given.count;
    LIST_PUSH(&s->g->arena, s->completer.given, spec);
}

static void describe(Graph *g, void *context) {
    Stepper *s = context;
    describe_states(g, s->pairs, 0, &(Shapes){0});
    LIST_EACH (state, g->states) LIST_PUSH(&g->arena, s->states, *state);
    g->states.count = 0;
    s->parameters = g->top->parameters;
    s->results = g->top->results;
    s->inputs = graph_input_specs(g);
    s->fed = NEW_ARRAY(&g->arena, FedInput, s->inputs.count);
    s->sample.tensors = NEW_ARRAY(&g->arena, Tensor, s->inputs.count);
    LIST_EACH (state, s->states) s->fed[state->input].feed = FEED_STATE;
    s->tokens = find_tokens(s);
    s->mask = -1;
    for (int i = 0; i < s->inputs.count; i++) {
        FedInput *fed = &s->fed[i];
        fed->given = -1;
        if (s->tokens >= 0 && fed->feed == FEED_GIVEN) fed->feed = feed_of(&s->inputs.items[i]);
        if (fed->feed == FEED_MASK) s->mask = i;
        if (fed->feed == FEED_GIVEN) add_given(s, i);
    }
    if (s->mask >= 0) add_given(s, s->mask);
    LIST_EACH (step, g->top->steps) s->in_steps |= (*step)->op == OP_IF; // each branch has layers of its own
}

// Gives the tensor new data, of zeros.
static bool renew(Tensor *tensor, Tensor shape, Error *err) {
    free(tensor->data);
    *tensor = shape;
    tensor->data = NULL;
    size_t bytes = tensor_bytes(&shape);
    tensor->data = calloc(1, MAX(bytes, 1));
    return tensor->data || error_out_of_memory(err, bytes);
}

static bool copy_tensor(Tensor *tensor, const Tensor *from, Error *err) {
    if (!renew(tensor, *from, err)) return false;
    if (tensor_count(from)) memcpy(tensor->data, from->data, tensor_bytes(from));
    return true;
}

static int64_t size_in_sample(const Stepper *s, Dim size) {
    for (int i = 0; i < s->inputs.count && !dim_is_constant(size); i++)
        for (int axis = 0; s->fed[i].feed != FEED_STATE && axis < s->inputs.items[i].rank; axis++)
            if (s->parameters.items[i]->shape.dims[axis] == size) return s->sample.tensors[i].dims[axis];
    return size->value;
}

static bool reset_states(Stepper *s, Error *err) {
    LIST_EACH (state, s->states) {
        Tensor shape = {.type = s->inputs.items[state->input].type, .rank = state->form.initial.rank};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = size_in_sample(s, state->form.initial.dims[axis]);
        if (!renew(&s->sample.tensors[state->input], shape, err)) return false;
    }
    return true;
}

static void want_states(Graph *g, void *context) {
    const Stepper *s = context;
    LIST_EACH (state, s->states) s->fed[state->input].wanted = runner_want(g, s->results.items[state->output]);
}

// Runs the last inference, and puts what it gives in the states' places, as a context would.
static bool advance(Stepper *s, Error *err) {
    if (!s->runner.context) {
        graph_expect(s->g, s->sample.tensors);
        if (!runner_open(&s->runner, s->g, want_states, s, s->device, err)) return false;
    }
    if (!runner_run(&s->runner, s->sample.tensors, err)) return error_context(err, "%s", s->sample.label);
    LIST_EACH (state, s->states) {
        const Tensor *made = &s->runner.outputs[s->fed[state->input].wanted];
        if (!tensor_count(made) && state->form.kind != STATE_REPLACED) continue;
        if (!copy_tensor(&s->sample.tensors[state->input], made, err)) return false;
    }
    return true;
}

static bool next_in_stream(Stepper *s, Samples *given, bool *ended, Error *err) {
    if ((s->has_sample && !advance(s, err)) || !samples_next(given, &s->given, err)) return false;
    *ended = !s->given;
    if (*ended) return true;
    for (int i = 0; i < s->inputs.count; i++)
        if (s->fed[i].given >= 0 && !copy_tensor(&s->sample.tensors[i], &s->given->tensors[s->fed[i].given], err))
            return false;
    s->began_anew = !s->has_sample;
    s->sample.rows = s->given->rows;
    s->sample.padding = s->given->padding;
    return !s->began_anew || reset_states(s, err);
}

static const Tensor *given_tensor(const Stepper *s, int input) { return &s->given->tensors[s->fed[input].given]; }

// Finds the tokens of the sequence at `row`. Rows that the model takes together keep their padding.
static bool find_sequence(Stepper *s, Error *err) {
    const Tensor *tokens = given_tensor(s, s->tokens), *mask = s->mask < 0 ? NULL : given_tensor(s, s->mask);
    if (mask && tensor_count(mask) && (mask->dims[0] != tokens->dims[0] || mask->dims[1] != tokens->dims[1]))
        return error_set(err, "%s: the mask is not of the ids' shape; leave it and the states out", s->given->label);
    free(s->kept);
    s->kept = calloc(tokens->dims[1] + 1, sizeof *s->kept);
    if (!s->kept) return error_out_of_memory(err, tokens->dims[1] * sizeof *s->kept);
    s->length = s->past = s->steps = 0;
    for (int64_t at = 0; at < tokens->dims[1]; at++)
        if (!mask || !tensor_count(mask) || s->rows > 1 ||
            number_real(mask->type, number_load(mask->type, mask->data, s->row * mask->dims[1] + at)) != 0)
            s->kept[s->length++] = at;
    return true;
}

// The tokens of the next run; 0 when the sequence is over.
static int64_t step_length(const Stepper *s) {
    const InputAxis *axis = &s->inputs.items[s->tokens].axes[1];
    int64_t left = s->length - s->past, wanted = s->in_steps && !s->past ? MAX(left / 2, 1) : left;
    int64_t count = MAX(MIN(wanted, axis->high), MAX(axis->low, 1));
    return count > left || s->steps == MOST_STEPS ? 0 : count;
}

static bool take_given(Stepper *s, int input, int64_t count, Error *err) {
    const Tensor *whole = given_tensor(s, input);
    Tensor shape = *whole, *part = &s->sample.tensors[input];
    if (!whole->rank || whole->dims[0] != given_tensor(s, s->tokens)->dims[0]) return copy_tensor(part, whole, err);
    bool by_tokens = s->fed[input].by_tokens;
    if (by_tokens && whole->dims[1] != given_tensor(s, s->tokens)->dims[1]) by_tokens = false;
    shape.dims[0] = s->rows;
    if (by_tokens) shape.dims[1] = count;
    if (!renew(part, shape, err)) return false;
    int64_t pieces = by_tokens ? count : 1, row_bytes = (int64_t)tensor_bytes(whole) / whole->dims[0];
    int64_t bytes = by_tokens ? row_bytes / whole->dims[1] : row_bytes;
    for (int64_t i = 0; i < s->rows * pieces && bytes; i++) {
        int64_t start = (s->row + i / pieces) * row_bytes + (by_tokens ? s->kept[s->past + i % pieces] * bytes : 0);
        memcpy((char *)part->data + i * bytes, (const char *)whole->data + start, bytes);
    }
    return true;
}

static bool make_input(Stepper *s, int input, int64_t count, Error *err) {
    DecoderStep step = {s->rows, s->past, count};
    Tensor *tensor = &s->sample.tensors[input];
    if (!renew(tensor, feed_shape(&s->inputs.items[input], step), err)) return false;
    feed_fill(&s->inputs.items[input], step, tensor);
    return true;
}

static bool next_in_sequences(Stepper *s, Samples *given, bool *ended, Error *err) {
    s->rows = MAX(s->inputs.items[s->tokens].axes[0].low, 1);
    while (!s->given || !step_length(s)) {
        s->row += s->rows;
        while (!s->given || s->row + s->rows > given_tensor(s, s->tokens)->dims[0]) {
            if (!samples_next(given, &s->given, err)) return false;
            s->row = 0;
            *ended = !s->given;
            if (*ended)
                return s->has_sample || error_set(err, "no sample has as many rows and tokens as the model takes");
        }
        if (!find_sequence(s, err)) return false;
    }
    int64_t count = step_length(s);
    s->began_anew = !s->past;
    if (!s->began_anew && !advance(s, err)) return false;
    for (int i = 0; i < s->inputs.count; i++)
        if (s->fed[i].feed != FEED_STATE && !(s->fed[i].feed == FEED_GIVEN ? take_given : make_input)(s, i, count, err))
            return false;
    s->past += count;
    s->steps++;
    s->sample.rows = s->rows;
    return !s->began_anew || reset_states(s, err);
}

static bool next(SampleCompleter *completer, Samples *given, const Sample **sample, Error *err) {
    Stepper *s = (Stepper *)completer;
    bool ended = false;
    if (!(s->tokens < 0 ? next_in_stream : next_in_sequences)(s, given, &ended, err)) return false;
    *sample = ended ? NULL : &s->sample;
    if (!ended) s->sample.label = s->given->label;
    s->has_sample = !ended;
    return true;
}

static void restart(SampleCompleter *completer) {
    Stepper *s = (Stepper *)completer;
    s->given = NULL;
    s->has_sample = false;
}

Stepper *stepper_open(const OnnxModel *model, const StatePairs *pairs, bool always_steps, int *device, Error *err) {
    Graph *g = lower_with_inputs(model, &(InputRequest){.wishes = {*pairs, .are_fed_back = true}}, err);
    if (!g) return NULL;
    Stepper *s = NEW(&g->arena, Stepper);
    *s = (Stepper){{.restart = restart, .next = next}, g, pairs, .in_steps = always_steps, .device = device};
    if (graph_try(g, describe, s, err)) return s;
    graph_free(g);
    return NULL;
}

void stepper_close(Stepper *s) {
    if (!s) return;
    runner_close(&s->runner);
    for (int i = 0; i < s->inputs.count; i++) free(s->sample.tensors[i].data);
    free(s->kept);
    graph_free(s->g);
}

SampleCompleter *stepper_completer(Stepper *s) { return s ? &s->completer : NULL; }
bool stepper_began_anew(const Stepper *s) { return s->began_anew; }

const char *stepper_other_outputs(Stepper *s) {
    Text names = {.arena = &s->g->arena};
    for (int i = 0; i < s->g->output_names.count; i++) {
        bool is_state = false;
        LIST_EACH (state, s->states) is_state |= state->output == i;
        if (is_state) continue;
        text_printf(&names, "%s", names.length ? "|^" : "^");
        for (const char *letter = s->g->output_names.items[i]; *letter; letter++)
            text_printf(&names, "%s%c", strchr(".[()*+?{|^$\\", *letter) ? "\\" : "", *letter);
        text_printf(&names, "$");
    }
    return names.chars;
}
