// Finds the pieces to measure, keeps the float model's values of them, and compares trials with those.
#include "quant/budget/trials.h"

#include "lower/lower.h"
#include "quant/network/cut.h"
#include "quant/network/padding.h"

#include <math.h>
#include <string.h>

enum { MOST_COMPARED = 1 << 18 }; // elements of one piece in one sample
enum { MOST_WIDENED = 32 };

typedef struct Finder {
    Quantizer *q;
    bool *is_piece, *is_followed, *is_stepped; // by wire
    Wires waiting;
} Finder;

static void add_piece(Finder *finder, const Wire *wire) {
    if (finder->is_piece[wire->id]) return;
    finder->is_piece[wire->id] = true;
    bool is_output = false;
    LIST_EACH (output, finder->q->network->outputs) is_output |= *output == wire;
    bool is_list = false;
    LIST_EACH (output, finder->q->judge->outputs)
        is_list |= output->discreteness.list_axis >= 0 && !strcmp(output->name, wire->name);
    LIST_PUSH(finder->q->arena, finder->q->trials->pieces, (Piece){wire, is_output, is_list});
    finder->q->trials->has_inner_pieces |= !is_output;
}

static bool is_continuous(const Finder *finder, const Wire *wire) {
    return wire && wire->is_signal && !finder->is_stepped[wire->id];
}

// A float that was rounded, such as a pyramid's level, is as much a choice as an integer is.
static void find_steps(Finder *finder) {
    LIST_EACH (layer, finder->q->network->layers) {
        bool takes_steps = false, takes_others = false;
        LIST_EACH (input, (*layer)->inputs) {
            takes_steps |= *input && finder->is_stepped[(*input)->id];
            takes_others |= is_continuous(finder, *input);
        }
        LIST_EACH (output, (*layer)->outputs) {
            const Value *x = wire_is_data(*output) ? (*output)->value : NULL;
            if (!x) continue;
            finder->is_stepped[(*output)->id] = value_is(x, SCALAR_FLOOR) || value_is(x, SCALAR_CEIL) ||
                                                value_is(x, SCALAR_ROUND) ||
                                                (takes_steps && !takes_others && !((*layer)->traits & TRAIT_PRODUCT));
        }
    }
}

static void follow(Finder *finder, Wire *wire, bool is_piece) {
    if (!wire) return;
    if (is_piece && is_continuous(finder, wire) && wire->depth) add_piece(finder, wire);
    if (!finder->is_followed[wire->id]) LIST_PUSH(finder->q->arena, finder->waiting, wire);
    finder->is_followed[wire->id] = true;
}

// Goes back through rearrangements to the inputs of Concats, and from choices to the floats that decided them.
static void follow_writer(Finder *finder, const Wire *wire) {
    const Layer *writer = wire->writer;
    if (!writer || writer->traits & TRAIT_SIZES) return;
    if (!is_continuous(finder, wire) || onnx_is(writer->node, "Concat")) {
        LIST_EACH (input, writer->inputs) follow(finder, *input, true);
    } else if ((writer->traits & (TRAIT_VIEW | TRAIT_CARRIER)) == TRAIT_VIEW || onnx_is(writer->node, "Identity") ||
               onnx_is(writer->node, "Cast")) {
        follow(finder, writer->inputs.items[0], false);
    }
}

void trials_find_pieces(Quantizer *q) {
    int wire_count = q->network->wires.count;
    Finder finder = {q, NEW_ARRAY(q->arena, bool, wire_count), NEW_ARRAY(q->arena, bool, wire_count),
                     .is_stepped = NEW_ARRAY(q->arena, bool, wire_count)};
    find_steps(&finder);
    LIST_EACH (output, q->network->outputs)
        if (judge_covers(q->judge, (*output)->name)) follow(&finder, *output, true);
    LIST_EACH (layer, q->network->layers) {
        bool picks = (*layer)->traits & TRAIT_PICK && (q->judge->has_lists || q->judge->has_labels);
        Wire *positions = picks ? (*layer)->outputs.items[(*layer)->outputs.count - 1] : NULL;
        if (!positions || positions->value->constant || (!positions->readers.count && !positions->pinned)) continue;
        follow(&finder, positions, true);
        LIST_PUSH(q->arena, q->trials->picks, positions);
    }
    for (int i = 0; i < finder.waiting.count; i++) follow_writer(&finder, finder.waiting.items[i]);
}

int first_fresh_sample(const Trials *trials, const SampleGroup *group) {
    bool has_others = trials->have_ranked && group->ranking < group->samples.count;
    return has_others ? MAX(group->first_held, group->ranking) : group->first_held;
}

static void want_references(Graph *g, void *context) {
    const Quantizer *q = context;
    LIST_EACH (piece, q->trials->pieces) runner_want(g, without_padding(q->network, piece->wire->value, NAN));
    LIST_EACH (pick, q->trials->picks) runner_want(g, (*pick)->value);
}

// Odd, and no multiple of 3 or 5, so that it seldom falls into step with an axis.
static int64_t stride_for(int64_t count) {
    int64_t stride = MAX(1, CEIL_DIV(count, MOST_COMPARED));
    while (stride % 2 == 0 || stride % 3 == 0 || stride % 5 == 0) stride++;
    return stride;
}

// Every so many of the values.
static Tensor thinned(Arena *arena, const Tensor *tensor) {
    int64_t count = tensor_count(tensor), stride = stride_for(count);
    const float *all = tensor->data;
    float *some = NEW_ARRAY(arena, float, CEIL_DIV(count, stride));
    for (int64_t i = 0; i < count; i += stride) some[i / stride] = all[i];
    return (Tensor){TYPE_F32, 1, {CEIL_DIV(count, stride)}, some};
}

static void keep_references(Quantizer *q, SampleGroup *group) {
    int pieces = q->trials->pieces.count, count = pieces + q->trials->picks.count;
    group->references = NEW_ARRAY(q->arena, Tensor *, group->samples.count);
    group->spreads = NEW_ARRAY(q->arena, Difference, pieces);
    group->errors = NEW_ARRAY(q->arena, double, (size_t)group->samples.count *pieces);
    for (int sample = 0; sample < group->samples.count; sample++) {
        must(q, runner_run(&q->runner, group->samples.items[sample].tensors, q->g->err));
        Tensor *kept = group->references[sample] =
            arena_copy(q->arena, q->runner.outputs, sizeof(Tensor) * (size_t)count);
        for (int i = 0; i < pieces; i++) {
            kept[i] = thinned(q->arena, &kept[i]);
            difference_add(&group->spreads[i], &kept[i], &kept[i]);
        }
        for (int i = pieces; i < count; i++) kept[i].data = arena_copy(q->arena, kept[i].data, tensor_bytes(&kept[i]));
    }
}

static void run_float_model(Quantizer *q) {
    must(q, runner_open(&q->runner, q->g, want_references, q, q->options.device, q->g->err));
    for (int i = 0; i < q->trials->group_count; i++) keep_references(q, &q->trials->groups[i]);
    SampleGroup *widened = &q->trials->widened;
    widened->samples = q->trials->extra;
    widened->samples.count = MIN(widened->samples.count, MOST_WIDENED);
    keep_references(q, widened);
    runner_close(&q->runner);
}

static void pin_picks(Trials *trials) {
    OnnxModel *model = trials->pinned;
    Map producers = onnx_producers(&model->arena, model->graph);
    LIST_EACH (each, trials->picks) {
        const Wire *pick = *each;
        OnnxNode **node = map_get(&producers, pick->name);
        if (node) set_output_aside(model, *node, pick->name);
        add_input_like(model, pick->name, pick->value->type, &pick->value->shape);
    }
}

static void want_pieces(Graph *g, void *context) {
    const Trials *trials = context;
    LIST_EACH (piece, trials->pieces) {
        Value *value = map_get(&g->named, piece->wire->name);
        runner_want(g, value ? cast(g, value, TYPE_F32) : real(g, TYPE_F32, 0));
    }
}

// A sample's inputs, with the gates and then the picks ahead of those that have a default.
static Tensor *trial_inputs(Quantizer *q, const SampleGroup *group, int sample, const Tensor *gates) {
    const Trials *trials = q->trials;
    int own = q->network->inputs.count, count = trials->graph->top->parameters.count, picks = trials->picks.count;
    Tensor *inputs = NEW_ARRAY(&q->scratch, Tensor, count);
    int required = inputs_required(&q->network->inputs), added = count - own;
    for (int i = 0; i < own; i++) inputs[i < required ? i : i + added] = group->samples.items[sample].tensors[i];
    if (gates) inputs[required] = *gates;
    for (int i = 0; i < picks; i++)
        inputs[required + added - picks + i] = group->references[sample][trials->pieces.count + i];
    return inputs;
}

void trials_load(Quantizer *q) {
    Trials *trials = q->trials;
    if (!trials->groups[GIVEN].references) run_float_model(q);
    trials->pinned = onnx_copy(q->trial);
    pin_picks(trials);
    trials->graph = lower_with_branches(trials->pinned, &(Map){0}, q->g->err);
    must(q, trials->graph);
    graph_expect(trials->graph, trial_inputs(q, &trials->groups[GIVEN], 0, NULL));
    must(q, runner_open(&q->runner, trials->graph, want_pieces, trials, q->options.device, q->g->err));
}

void trials_unload(Quantizer *q) {
    runner_close(&q->runner);
    if (!q->trials) return;
    if (q->trials->graph) graph_free(q->trials->graph);
    onnx_close(q->trials->pinned);
    q->trials->graph = NULL;
    q->trials->pinned = NULL;
}

// Sums over the elements whose float value is finite.
typedef struct Gaps {
    double count, roots, squares;
} Gaps;

static void add_gaps(Gaps *gaps, const Tensor *expected, const Tensor *got) {
    const float *values = expected->data, *others = got->data;
    for (int64_t i = 0; i < MIN(expected->dims[0], got->dims[0]); i++) {
        double gap = fabsf(others[i] - values[i]);
        if (isfinite(gap)) *gaps = (Gaps){gaps->count + 1, gaps->roots + sqrt(gap), gaps->squares + gap * gap};
    }
}

// What a sample is added to. Each is by piece, and all but the first may be NULL.
typedef struct Totals {
    Difference *all, *some;
    Gaps *gaps;
} Totals;

static void compare(Quantizer *q, const SampleGroup *group, int sample, const Tensor *gates, Totals totals) {
    must(q, runner_run_extended(&q->runner, trial_inputs(q, group, sample, gates), group->samples.items[sample].tensors,
                                q->network->inputs.count, q->g->err));
    for (int i = 0; i < q->trials->pieces.count; i++) {
        if (!map_get(&q->trials->graph->named, q->trials->pieces.items[i].wire->name)) continue; // no output needs it
        Arena arena = {0};
        const Tensor *expected = &group->references[sample][i], got = thinned(&arena, &q->runner.outputs[i]);
        difference_add(&totals.all[i], expected, &got);
        if (totals.some) difference_add(&totals.some[i], expected, &got);
        if (totals.gaps) add_gaps(&totals.gaps[i], expected, &got);
        arena_free(&arena);
    }
}

// The same for an ungated trial, whose errors the group keeps.
static void try_sample(Quantizer *q, const SampleGroup *group, int sample, Difference *all, Difference *some) {
    int pieces = q->trials->pieces.count;
    Gaps *gaps = NEW_ARRAY(&q->scratch, Gaps, pieces);
    compare(q, group, sample, NULL, (Totals){all, some, gaps});
    for (int i = 0; i < pieces; i++) group->errors[sample * pieces + i] = gaps[i].squares;
}

// A few samples may hold next to nothing of a sparse piece, such as the scores of small objects, and its deviation
// among them is then no scale. So their error is put on the scale of more samples, which also give the margin.
static Estimate widened_estimate(const Difference *few, const Difference *more, const Difference *usual) {
    Estimate own = difference_estimate(few, usual), other = difference_estimate(more, usual);
    double times = own.value > 0 && isfinite(own.value) ? fmin(1, difference_error_within(few, more) / own.value) : 1;
    double bound = fmax(times * own.value, other.bound);
    return times * own.value >= other.value ? (Estimate){times * own.value, times * own.uncertainty, bound}
                                            : (Estimate){other.value, other.uncertainty, bound};
}

// Adds the widened samples to `more`, and returns their differences alone.
static const Difference *measure_widened(Quantizer *q, Difference *more) {
    const Trials *trials = q->trials;
    int pieces = trials->pieces.count;
    Difference *alone = NEW_ARRAY(&q->scratch, Difference, pieces);
    for (int sample = 0; sample < trials->widened.samples.count; sample++)
        try_sample(q, &trials->widened, sample, more, alone);
    return alone;
}

// An output is held to what the judge will ask: that the held samples and the extra ones each fit. A list is not, as
// the judge pairs its rows in another way, and its few rows are as sparse as any inner piece.
void trials_measure(Quantizer *q, double *bounds, Estimate *fresh) {
    const Trials *trials = q->trials;
    int pieces = trials->pieces.count;
    for (const SampleGroup *group = trials->groups; group < trials->groups + trials->group_count; group++) {
        Difference *all = NEW_ARRAY(&q->scratch, Difference, pieces),
                   *some = NEW_ARRAY(&q->scratch, Difference, pieces);
        for (int sample = group->first_held; sample < group->samples.count; sample++)
            try_sample(q, group, sample, all, sample >= first_fresh_sample(trials, group) ? some : NULL);
        Difference *more = arena_copy(&q->scratch, all, sizeof(Difference) * (size_t)pieces);
        bool has_extra = group == &trials->groups[GIVEN] && trials->widened.samples.count;
        const Difference *extra = has_extra ? measure_widened(q, more) : NULL;
        for (int i = 0; i < pieces; i++) {
            const Piece *piece = &trials->pieces.items[i];
            const Difference *usual = &trials->groups[GIVEN].spreads[i];
            bool widens = extra && (!piece->is_output || piece->is_list);
            double bound = widened_estimate(&all[i], widens ? &more[i] : &all[i], usual).bound;
            if (extra && !widens) bound = fmax(bound, difference_estimate(&extra[i], usual).bound);
            *fresh = widened_estimate(&some[i], widens ? &more[i] : &some[i], usual);
            *bounds++ = pow(fmax(bound, fresh->value), 2); // the figure that is reported has to fit too
            fresh++;
        }
        arena_free(&q->scratch);
    }
}

// Most of a sparse piece's error is in a few samples, and the others would rank the layers by next to nothing.
void trials_rank_on_worst(Quantizer *q, const double *bounds) {
    Trials *trials = q->trials;
    int pieces = trials->pieces.count, count = trials->widened.samples.count;
    double *shares = NEW_ARRAY(q->arena, double, count);
    for (int i = 0; i < pieces; i++) {
        const double *errors = trials->widened.errors + i;
        double total = 0, say = isfinite(bounds[i]) ? bounds[i] * bounds[i] : 0;
        for (int sample = 0; sample < count; sample++) total += errors[sample * pieces];
        for (int sample = 0; sample < count && total > 0; sample++)
            shares[sample] += say * errors[sample * pieces] / total;
    }
    SampleGroup *given = &trials->groups[GIVEN];
    for (int place = 0; count >= given->first_held && place < given->first_held; place++) {
        int worst = 0;
        for (int sample = 1; sample < count; sample++)
            if (shares[sample] > shares[worst]) worst = sample;
        shares[worst] = -1;
        given->samples.items[place] = trials->widened.samples.items[worst];
        given->references[place] = trials->widened.references[worst];
    }
}

void trials_measure_harm(Quantizer *q, const SampleGroup *group, const Tensor *gates, Harm *harms) {
    int pieces = q->trials->pieces.count;
    Totals totals = {NEW_ARRAY(&q->scratch, Difference, pieces), .gaps = NEW_ARRAY(&q->scratch, Gaps, pieces)};
    for (int sample = 0; sample < group->ranking; sample++) compare(q, group, sample, gates, totals);
    for (int i = 0; i < pieces; i++) {
        Gaps gaps = totals.gaps[i];
        harms[i] = (Harm){pow(difference_error_within(&totals.all[i], &group->spreads[i]), 2),
                          gaps.squares > 0 ? pow(gaps.roots / gaps.count, 4) / (gaps.squares / gaps.count) : 0};
    }
    arena_free(&q->scratch);
}
