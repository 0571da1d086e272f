// Finds the pieces to judge, keeps the float model's values of them, and compares trials with those.
#include "quant/budget/judge.h"

#include "lower/lower.h"
#include "measure/difference.h"
#include "quant/network/cut.h"
#include "quant/network/padding.h"

#include <math.h>

enum { MOST_COMPARED = 1 << 18 }; // elements of one piece in one sample

typedef struct Finder {
    Quantizer *q;
    Judge *judge;
    bool *is_piece, *is_followed; // by wire
    Wires waiting;
} Finder;

static void add_piece(Finder *finder, const Wire *wire) {
    if (finder->is_piece[wire->id]) return;
    finder->is_piece[wire->id] = true;
    bool is_output = false;
    LIST_EACH (output, finder->q->network->outputs) is_output |= *output == wire;
    LIST_PUSH(finder->q->arena, finder->judge->pieces, (Piece){.wire = wire, .is_output = is_output});
    if (is_output && wire->is_padded)
        LIST_PUSH(finder->q->arena, finder->judge->pieces, (Piece){.wire = wire, .is_padding = true});
}

static void follow(Finder *finder, Wire *wire, bool is_piece) {
    if (!wire) return;
    if (is_piece && wire->is_signal && wire->depth) add_piece(finder, wire);
    if (!finder->is_followed[wire->id]) LIST_PUSH(finder->q->arena, finder->waiting, wire);
    finder->is_followed[wire->id] = true;
}

// Goes back through rearrangements to the inputs of Concats, and from integers to the floats that decided them.
static void follow_writer(Finder *finder, const Wire *wire) {
    const Layer *writer = wire->writer;
    if (!writer || writer->traits & TRAIT_SIZES) return;
    if (!wire->is_signal || onnx_is(writer->node, "Concat")) {
        LIST_EACH (input, writer->inputs) follow(finder, *input, true);
    } else if ((writer->traits & (TRAIT_VIEW | TRAIT_CARRIER)) == TRAIT_VIEW || onnx_is(writer->node, "Identity") ||
               onnx_is(writer->node, "Cast")) {
        follow(finder, writer->inputs.items[0], false);
    }
}

static void find_pieces(Quantizer *q, Judge *judge) {
    int wire_count = q->network->wires.count;
    Finder finder = {q, judge, .is_piece = NEW_ARRAY(q->arena, bool, wire_count),
                     .is_followed = NEW_ARRAY(q->arena, bool, wire_count)};
    LIST_EACH (output, q->network->outputs) follow(&finder, *output, true);
    LIST_EACH (layer, q->network->layers) {
        Wire *positions = (*layer)->traits & TRAIT_PICK ? (*layer)->outputs.items[(*layer)->outputs.count - 1] : NULL;
        if (!positions || positions->value->constant || (!positions->readers.count && !positions->pinned)) continue;
        follow(&finder, positions, true);
        LIST_PUSH(q->arena, judge->picks, positions);
    }
    for (int i = 0; i < finder.waiting.count; i++) follow_writer(&finder, finder.waiting.items[i]);
}

static Value *padding_of(const Network *network, const Wire *wire) {
    Graph *g = network->graph;
    return where(g, wire_real_tokens(network, wire), real(g, TYPE_F32, NAN), cast(g, wire->value, TYPE_F32));
}

static void want_references(Graph *g, void *context) {
    const Quantizer *q = context;
    LIST_EACH (piece, q->judge->pieces)
        runner_want(g, piece->is_padding ? padding_of(q->network, piece->wire)
                                         : wire_unpadded(q->network, piece->wire, NAN));
    LIST_EACH (pick, q->judge->picks) runner_want(g, (*pick)->value);
}

// Odd, and no multiple of 3 or 5, so that it seldom falls into step with an axis.
static int64_t stride_for(int64_t count) {
    int64_t stride = MAX(1, CEIL_DIV(count, MOST_COMPARED));
    while (stride % 2 == 0 || stride % 3 == 0 || stride % 5 == 0) stride++;
    return stride;
}

// Keeps the shape, and every so many of the values.
static Tensor thinned(Arena *arena, Tensor tensor) {
    int64_t count = tensor_count(&tensor), stride = stride_for(count);
    const float *all = tensor.data;
    float *some = tensor.data = NEW_ARRAY(arena, float, CEIL_DIV(count, stride));
    for (int64_t i = 0; i < count; i += stride) some[i / stride] = all[i];
    return tensor;
}

static double piece_variance(const Judge *judge, int piece) {
    Difference sums = {0};
    for (int sample = 0; sample < judge->samples.count; sample++) {
        const Tensor *reference = &judge->references[sample][piece];
        int64_t count = tensor_count(reference);
        Tensor kept = {TYPE_F32, 1, {CEIL_DIV(count, stride_for(count))}, reference->data};
        difference_add(&sums, &kept, &kept);
    }
    return difference_variance(&sums);
}

void judge_open(Quantizer *q, KeptSamples samples) {
    Judge *judge = NEW(q->arena, Judge);
    find_pieces(q, judge);
    if (!judge->pieces.count) return;
    q->judge = judge;
    judge->samples = samples;
    judge->references = NEW_ARRAY(q->arena, Tensor *, samples.count);
    must(q, runner_open(&q->runner, q->g, want_references, q, q->options.device, q->g->err));
    int pieces = judge->pieces.count, count = pieces + judge->picks.count;
    for (int sample = 0; sample < samples.count; sample++) {
        must(q, runner_run(&q->runner, samples.items[sample].tensors, q->g->err));
        Tensor *kept = judge->references[sample] =
            arena_copy(q->arena, q->runner.outputs, sizeof(Tensor) * (size_t)count);
        for (int i = 0; i < pieces; i++) kept[i] = thinned(q->arena, kept[i]);
        for (int i = pieces; i < count; i++) kept[i].data = arena_copy(q->arena, kept[i].data, tensor_bytes(&kept[i]));
    }
    runner_close(&q->runner);
    for (int i = 0; i < pieces; i++) judge->pieces.items[i].variance = piece_variance(judge, i);
}

static void pin_picks(Judge *judge) {
    OnnxModel *model = judge->pinned;
    Map producers = onnx_producers(&model->arena, model->graph);
    LIST_EACH (each, judge->picks) {
        const Wire *pick = *each;
        OnnxNode **node = map_get(&producers, pick->name);
        if (node) set_output_aside(model, *node, pick->name);
        add_input_like(model, pick->name, pick->value->type, &pick->value->shape);
    }
}

static void want_pieces(Graph *g, void *context) {
    const Judge *judge = context;
    LIST_EACH (piece, judge->pieces) {
        Value *value = map_get(&g->named, piece->wire->name);
        runner_want(g, value ? cast(g, value, TYPE_F32) : real(g, TYPE_F32, 0)); // no output needs one that is gone
    }
}

// A sample's inputs, then the gates, then the picks.
static Tensor *trial_inputs(Quantizer *q, int sample, const Tensor *gates) {
    const Judge *judge = q->judge;
    int own = q->network->inputs.count, count = judge->graph->top->parameters.count, picks = judge->picks.count;
    Tensor *inputs = NEW_ARRAY(&q->scratch, Tensor, count);
    for (int i = 0; i < own; i++) inputs[i] = judge->samples.items[sample].tensors[i];
    if (gates) inputs[own] = *gates;
    for (int i = 0; i < picks; i++) inputs[count - picks + i] = judge->references[sample][judge->pieces.count + i];
    return inputs;
}

void judge_load_trial(Quantizer *q) {
    Judge *judge = q->judge;
    judge->pinned = onnx_copy(q->trial);
    pin_picks(judge);
    judge->graph = lower_model(judge->pinned, NULL, q->g->err);
    must(q, judge->graph);
    graph_expect(judge->graph, trial_inputs(q, 0, NULL));
    must(q, runner_open(&q->runner, judge->graph, want_pieces, judge, q->options.device, q->g->err));
}

void judge_unload_trial(Quantizer *q) {
    runner_close(&q->runner);
    if (!q->judge) return;
    if (q->judge->graph) graph_free(q->judge->graph);
    onnx_close(q->judge->pinned);
    q->judge->graph = NULL;
    q->judge->pinned = NULL;
}

// Adds to the sum of squared differences and to the count.
static void compare(const Tensor *reference, const Tensor *trial, double *sum, double *count) {
    int64_t total = tensor_count(reference), stride = stride_for(total);
    const float *expected = reference->data, *got = trial->data;
    if (trial->rank != reference->rank) return;
    if (tensor_count(trial) != total) *sum = INFINITY;
    for (int64_t i = 0; isfinite(*sum) && i < total; i += stride, expected++) {
        if (!isfinite(*expected)) continue;
        double difference = (double)got[i] - *expected;
        *sum += difference * difference;
        ++*count;
    }
}

void judge_measure(Quantizer *q, int samples, const Tensor *gates, double *errors) {
    Judge *judge = q->judge;
    int pieces = judge->pieces.count;
    double *sums = NEW_ARRAY(&q->scratch, double, pieces), *counts = NEW_ARRAY(&q->scratch, double, pieces);
    for (int sample = 0; sample < samples; sample++) {
        must(q, runner_run(&q->runner, trial_inputs(q, sample, gates), q->g->err));
        for (int i = 0; i < pieces; i++)
            compare(&judge->references[sample][i], &q->runner.outputs[i], &sums[i], &counts[i]);
    }
    judge->padding_error = 0;
    for (int i = 0; i < pieces; i++) {
        errors[i] = isfinite(sums[i]) ? sums[i] / fmax(counts[i], 1) / judge->pieces.items[i].variance : INFINITY;
        if (!judge->pieces.items[i].is_padding || isinf(errors[i])) continue; // NaN would spread through a mask's zeros
        judge->padding_error = fmax(judge->padding_error, errors[i]);
        errors[i] = 0;
    }
    arena_free(&q->scratch);
}
