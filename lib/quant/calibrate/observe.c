// Computes statistics as extra outputs of the graph, so that they are reduced where the activations are.
#include "quant/calibrate/observe.h"

#include "base/minifloat.h"
#include "data/convert.h"
#include "quant/network/padding.h"

#include <math.h>

// The outputs that an activation adds, in order.
enum { LOW, HIGH, SUM, SQUARES, COUNT, HISTOGRAM };

typedef struct Probe {
    const Wire *wire;
    Observation *seen;
    int peak, activation; // places among the outputs; the peak's is -1 when the activation's extremes give it
} Probe;

bool wire_is_observed(const Wire *wire) {
    if (!wire_is_data(wire) || wire_is_hidden(wire)) return false;
    return wire->activation || !wire->writer || !(wire->writer->traits & (TRAIT_BOUNDED | TRAIT_UNIT));
}

// A tensor that takes fewer bytes than its histogram is fetched as it is.
Value *histogram_probe(Graph *g, Value *x) {
    Dim count = value_count(g, x);
    return dim_typical(count) < 2 * HISTOGRAM_BINS ? x : histogram(g, reshape(g, x, SHAPE(count)));
}

void histogram_add(int64_t *counts, const Tensor *output) {
    int64_t count = tensor_count(output);
    const float *values = output->data;
    const int64_t *more = output->data;
    if (output->type == TYPE_F32)
        for (int64_t i = 0; i < count; i++) counts[float_to_bits(values[i]) >> 16]++;
    else
        for (int64_t bin = 0; bin < count; bin++)
            if (more[bin]) counts[bin] += more[bin]; // leaves the pages of empty bins untouched
}

static unsigned all_axes(const Value *x) { return (1U << x->shape.rank) - 1; }

// How many values each channel has, padding apart.
static Value *values_per_channel(const Network *network, const Activation *activation) {
    Graph *g = network->graph;
    if (activation->wire->is_padded) {
        Value *real = slice(g, real_elements(&network->places, activation->wire->value), activation->axis, dim(g, 0),
                            dim(g, 1), dim(g, 1));
        return reduce(g, SCALAR_ADD, cast(g, real, TYPE_I64), all_axes(real));
    }
    Dim count = dim_divi(value_count(g, activation->wire->value), activation->channels);
    return dims_value(g, &count, 1);
}

static int want_activation(const Network *network, const Activation *activation) {
    Graph *g = network->graph;
    const Wire *wire = activation->wire;
    unsigned axes = all_axes(wire->value) & ~(1U << activation->axis);
    Value *x = wire_unpadded(network, wire, 0);
    int first = runner_want(g, reduce(g, SCALAR_MIN, wire_unpadded(network, wire, INFINITY), axes));
    runner_want(g, reduce(g, SCALAR_MAX, wire_unpadded(network, wire, -INFINITY), axes));
    runner_want(g, reduce(g, SCALAR_ADD, x, axes));
    runner_want(g, reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, x, x), axes));
    runner_want(g, values_per_channel(network, activation));
    Value *marked = wire_unpadded(network, wire, NAN);
    runner_want(g, histogram_probe(g, move_axis(g, marked, activation->axis, x->shape.rank - 1)));
    return first;
}

// Keeping one axis leaves a reduction that runs in parallel, and the host finishes it.
static Value *peaks_of(Graph *g, const Wire *wire) {
    Value *x = unary(g, SCALAR_ABS, cast(g, wire->value, TYPE_F32));
    if (x->shape.rank < 2) return x;
    Value *peaks = reduce(g, SCALAR_MAX, x, all_axes(x) & ~(1U << (wire->is_map ? 1 : x->shape.rank - 1)));
    return binary(g, SCALAR_MAX, peaks, real(g, TYPE_F32, 0)); // that of an empty tensor is -inf
}

static void want_statistics(Graph *g, void *context) {
    Observer *observer = context;
    LIST_EACH (probe, observer->probes) {
        const Wire *wire = probe->wire;
        g->origin = wire->value->origin;
        probe->peak = wire->activation && !wire->is_padded ? -1 : runner_want(g, peaks_of(g, wire));
        if (wire->activation) probe->activation = want_activation(observer->network, wire->activation);
    }
}

void observer_prepare(Observer *observer) {
    LIST_EACH (each, observer->network->wires) {
        const Wire *wire = *each;
        if (!wire_is_observed(wire)) continue;
        Observation *seen =
            statistics_observe(observer->statistics, wire->name, wire->activation ? wire->activation->channels : 0);
        LIST_PUSH(observer->network->arena, observer->probes, (Probe){.wire = wire, .seen = seen});
    }
}

static void add_peak(Observation *seen, const Tensor *output) {
    const float *values = output->data;
    for (int64_t i = 0, count = tensor_count(output); i < count; i++)
        if (!(fabsf(values[i]) <= seen->peak)) seen->peak = isnan(values[i]) ? INFINITY : fabsf(values[i]);
}

static void add_activation(Observation *seen, const Tensor *outputs, bool is_made) {
    int64_t count = *(const int64_t *)outputs[COUNT].data;
    if (!count) return;
    const float *low = outputs[LOW].data, *high = outputs[HIGH].data;
    add_peak(seen, &outputs[LOW]);
    add_peak(seen, &outputs[HIGH]);
    histogram_add(seen->histogram, &outputs[HISTOGRAM]);
    seen->histogram[float_to_bits(NAN) >> 16] = 0; // padding
    if (is_made) {
        for (int64_t c = 0; seen->count && c < seen->channels; c++) extremes_widen(&seen->extremes[c], low[c], high[c]);
        return;
    }
    const float *sums = outputs[SUM].data, *squares = outputs[SQUARES].data;
    for (int64_t c = 0; c < seen->channels; c++) {
        extremes_add(&seen->extremes[c], low[c], high[c]);
        sum_add(&seen->sums[c], sums[c]);
        sum_add(&seen->squares[c], squares[c]);
    }
    seen->count += count;
}

static bool run_sample(Observer *observer, const Tensor *inputs, Error *err) {
    Runner *runner = &observer->runner;
    if (!runner->context) {
        network_expect(observer->network, inputs);
        if (!runner_open(runner, observer->network->graph, want_statistics, observer, observer->device, err))
            return false;
    }
    return runner_run(runner, inputs, err);
}

static void count_run(Observer *observer) {
    const Runner *runner = &observer->runner;
#pragma omp parallel for schedule(dynamic, 8)
    for (int i = 0; i < observer->probes.count; i++) {
        const Probe *probe = &observer->probes.items[i];
        if (probe->peak >= 0) add_peak(probe->seen, &runner->outputs[probe->peak]);
        if (probe->wire->activation)
            add_activation(probe->seen, &runner->outputs[probe->activation], observer->counts_made);
    }
}

bool observer_count(Observer *observer, const Tensor *inputs, Error *err) {
    if (!run_sample(observer, inputs, err)) return false;
    count_run(observer);
    return true;
}

void observer_try(Observer *observer, const Tensor *inputs) {
    Error refusal;
    if (run_sample(observer, inputs, &refusal) && !observer_poisoned(observer)) count_run(observer);
}

const char *observer_poisoned(const Observer *observer) {
    LIST_EACH (probe, observer->probes) {
        const Tensor *sums = probe->wire->activation ? &observer->runner.outputs[probe->activation + SUM] : NULL;
        if (sums && !elements_are_finite(TYPE_F32, sums->data, tensor_count(sums))) return probe->wire->name;
    }
    return NULL;
}

void observer_close(Observer *observer) { runner_close(&observer->runner); }
