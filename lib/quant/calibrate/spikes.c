// Puts each channel's magnitudes on a common scale, and extrapolates the tail of them all. All sizes are logarithms.
#include "quant/calibrate/spikes.h"

#include "measure/difference.h"
#include "quant/calibrate/loudness.h"
#include "quant/network/padding.h"

#include <math.h>
#include <stdlib.h>

enum { TAIL_SHARE = 20, SHORTEST_TAIL = 3, LONGEST_TAIL = 200 }; // the largest twentieth of the values is the tail
enum { ENOUGH_VALUES = 2000 };                                   // of one channel, whose own extremes then serve
enum { FEWEST_COPIES = 16, MOST_COPIES = 512, CHANNELS_AT_CEILING = 3 };
// A spike is the largest of so many values of all channels, and no more than that of so many of its own channel.
static const double covered_values = 1e5, covered_of_channel = 3e4;
static const double doubt = 1;          // standard errors by which the tail has to be heavier than the normal one
static const double margin = 0.5;       // and that are then added to its exponent
static const double heaviest = 0.75;    // of Hill's exponents
static const double widest_bulk = 2.5;  // a spike is at most so many times as far out as its channel has been
static const double copies_work = 2e11; // operations

typedef struct ChannelSizes {
    double count, sum, squares, top; // of those that are not zero
    double usual;
    bool has_sign[2]; // positive, negative
} ChannelSizes;

typedef struct InputTail {
    Arena *arena;
    const Network *network;
    const Wire *wire;
    int input, axis; // of its channels; -1 for one channel
    int64_t channel_count;
    Tensor *values; // by sample: F32, with NaN at padding
    int sample_count;
    ChannelSizes *channels;
    double exponent, reach; // of the tail, and of a spike over its channel's usual size
    double ceiling;
} InputTail;

static int channel_axis(const Wire *wire) {
    const Shape *shape = &wire->value->shape;
    int axis = wire->activation ? wire->activation->axis : shape->rank - 1;
    return axis >= 0 && dim_is_constant(shape->dims[axis]) ? axis : -1;
}

static int64_t channel_stride(const InputTail *tail, const Tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tail->axis + 1; tail->axis >= 0 && axis < tensor->rank; axis++) stride *= tensor->dims[axis];
    return stride;
}

typedef void ValueVisitor(ChannelSizes *channel, float value, void *context);

static void visit_values(const InputTail *tail, ValueVisitor *visit, void *context) {
    for (const Tensor *tensor = tail->values; tensor < tail->values + tail->sample_count; tensor++) {
        const float *values = tensor->data;
        for (int64_t i = 0, count = tensor_count(tensor), stride = channel_stride(tail, tensor); i < count; i++)
            if (isnormal(values[i])) visit(&tail->channels[i / stride % tail->channel_count], values[i], context);
    }
}

static void add_to_channel(ChannelSizes *channel, float value, void *context) {
    (void)context;
    double size = log(fabsf(value));
    channel->top = channel->count++ ? fmax(channel->top, size) : size;
    channel->sum += size;
    channel->squares += size * size;
    channel->has_sign[value < 0] = true;
}

// A channel's mean is trusted as far as the channels differ by more than chance.
static void find_usual_sizes(InputTail *tail) {
    double seen = 0, freedom = 0, within = 0, mean = 0, squares = 0, scarcity = 0;
    for (const ChannelSizes *own = tail->channels; own < tail->channels + tail->channel_count; own++) {
        if (!own->count) continue;
        seen++;
        freedom += own->count - 1;
        within += own->squares - own->sum * own->sum / own->count;
        mean += own->sum / own->count;
        squares += pow(own->sum / own->count, 2);
        scarcity += 1 / own->count;
    }
    if (!seen) return;
    mean /= seen;
    within = fmax(within / fmax(freedom, 1), 1e-6);
    double between = freedom ? fmax(0, (squares - within * scarcity) / seen - mean * mean) : 0;
    for (ChannelSizes *own = tail->channels; own < tail->channels + tail->channel_count; own++)
        if (own->count) own->usual = mean + (own->sum / own->count - mean) * between / (between + within / own->count);
}

// Where several channels stop at one value, as pixels do, none goes beyond it.
static double ceiling_of(const InputTail *tail) {
    double top = -INFINITY;
    int reached = 0;
    for (const ChannelSizes *own = tail->channels; own < tail->channels + tail->channel_count; own++) {
        if (!own->count || own->top < top) continue;
        reached = own->top > top ? 1 : reached + 1;
        top = own->top;
    }
    return reached >= CHANNELS_AT_CEILING ? top : top <= FULL_SCALE ? FULL_SCALE : INFINITY;
}

// The largest sizes over their channels' usual ones, largest first.
typedef struct LargestSizes {
    double sizes[LONGEST_TAIL + 1];
    int64_t offered;
} LargestSizes;

static void offer_size(ChannelSizes *channel, float value, void *context) {
    LargestSizes *largest = context;
    double size = log(fabsf(value)) - channel->usual;
    int64_t at = MIN(largest->offered, LONGEST_TAIL);
    if (largest->offered++ > LONGEST_TAIL && size <= largest->sizes[at]) return;
    for (; at > 0 && largest->sizes[at - 1] < size; at--) largest->sizes[at] = largest->sizes[at - 1];
    largest->sizes[at] = size;
}

// The square of the magnitude that one in so many normal values passes; within 3% from ten on.
static double normal_square(double values) { return 2 * log(values) - log(M_PI * log(values)); }

// Hill's exponent would take even a normal tail too far, so it extrapolates only what it has over a normal tail's.
static bool fit_tail(InputTail *tail) {
    LargestSizes largest = {0};
    visit_values(tail, offer_size, &largest);
    int length = (int)MIN(largest.offered / TAIL_SHARE, LONGEST_TAIL);
    if (length < SHORTEST_TAIL) return false;
    double threshold = largest.sizes[length], exponent = 0, rarity = (double)largest.offered / length;
    for (int i = 0; i < length; i++) exponent += (largest.sizes[i] - threshold) / length;
    double normal = 1 / (normal_square(rarity) + 2), covered = fmax(covered_values, (double)largest.offered);
    tail->exponent = fmin(exponent * (1 + margin / sqrt(length)), heaviest);
    tail->reach = threshold + log(normal_square(covered) / normal_square(rarity)) / 2 +
                  (tail->exponent - normal) * log(covered / rarity);
    return exponent > normal * (1 + doubt / sqrt(length));
}

// Its magnitude, or 0. A channel that hardly varies, such as a flag, has no part in the others' tail.
static double spike_of(const InputTail *tail, const ChannelSizes *own) {
    if (!own->count) return 0;
    double by_own = own->top + tail->exponent * log(covered_of_channel / own->count);
    double by_bulk =
        own->count < SHORTEST_TAIL ? INFINITY : own->top + widest_bulk * (own->top - own->sum / own->count);
    return exp(fmin(fmin(own->usual + tail->reach, tail->ceiling), fmin(by_own, by_bulk)));
}

// Spikes are numbered by channel and sign. Each goes to a real token of its own, while there are enough.
static void add_spike(const InputTail *tail, int64_t spike, int64_t place, const Tensor *values, Tensor *copy) {
    int64_t channel = spike % tail->channel_count, stride = channel_stride(tail, values);
    int64_t places = tensor_count(values) / tail->channel_count;
    const ChannelSizes *own = &tail->channels[channel];
    bool is_negative = spike >= tail->channel_count;
    double magnitude = fmin(spike_of(tail, own), dtype_info(copy->type)->highest);
    for (int64_t tried = 0; own->has_sign[is_negative] && tried < places; tried++) {
        int64_t next = (place + tried) % places,
                at = (next / stride * tail->channel_count + channel) * stride + next % stride;
        if (isnan(((const float *)values->data)[at])) continue;
        number_store(copy->type, copy->data, at, (Number){.real = is_negative ? -magnitude : magnitude});
        return;
    }
}

static void try_copies(Observer *observer, const InputTail *tail, const KeptSamples *samples) {
    int64_t spikes = 2 * tail->channel_count;
    int64_t affordable = (int64_t)fmax(FEWEST_COPIES, fmin(copies_work / network_work(tail->network), MOST_COPIES));
    for (int64_t number = 0, copies = MIN(spikes, affordable); number < copies; number++) {
        Arena arena = {0};
        int sample = (int)(number % samples->count);
        Tensor *tensors =
            arena_copy(&arena, samples->items[sample].tensors, sizeof(Tensor) * (size_t)tail->network->inputs.count);
        Tensor *copy = &tensors[tail->input];
        copy->data = arena_copy(&arena, copy->data, tensor_bytes(copy));
        for (int64_t spike = number; spike < spikes; spike += copies)
            add_spike(tail, spike, spike / copies, &tail->values[sample], copy);
        observer_try(observer, tensors);
        arena_free(&arena);
    }
}

static void want_values(Graph *g, void *context) {
    const InputTail *tail = context;
    runner_want(g, wire_unpadded(tail->network, tail->wire, NAN));
}

static bool read_values(InputTail *tail, const KeptSamples *samples, Error *err) {
    Runner runner;
    int device = DEVICE_CPU;
    tail->values = NEW_ARRAY(tail->arena, Tensor, samples->count);
    bool ok = runner_open(&runner, tail->network->graph, want_values, tail, &device, err);
    for (int i = 0; ok && i < samples->count && (ok = runner_run(&runner, samples->items[i].tensors, err)); i++) {
        Tensor *own = &tail->values[tail->sample_count++];
        *own = runner.outputs[0];
        own->data = arena_copy(tail->arena, own->data, tensor_bytes(own));
    }
    runner_close(&runner);
    return ok;
}

static bool spike_input(Observer *observer, InputTail *tail, const KeptSamples *samples, Error *err) {
    tail->axis = channel_axis(tail->wire);
    tail->channel_count = tail->axis < 0 ? 1 : tail->wire->value->shape.dims[tail->axis]->value;
    double values = 0; // in a sample
    LIST_EACH (sample, *samples) values += (double)tensor_count(&sample->tensors[tail->input]) / samples->count;
    if (!values || values * (double)observer->statistics->samples >= ENOUGH_VALUES * (double)tail->channel_count)
        return true;
    if (!read_values(tail, samples, err)) return false;
    tail->channels = NEW_ARRAY(tail->arena, ChannelSizes, tail->channel_count);
    visit_values(tail, add_to_channel, NULL);
    find_usual_sizes(tail);
    tail->ceiling = ceiling_of(tail);
    if (fit_tail(tail)) try_copies(observer, tail, samples);
    return true;
}

bool count_spiked_samples(Observer *observer, const KeptSamples *samples, Error *err) {
    const Network *network = observer->network;
    bool ok = true;
    for (int input = 0; ok && input < network->inputs.count; input++) {
        Arena arena = {0};
        InputTail tail = {&arena, network, map_get(&network->wires_by_name, network->inputs.items[input].name),
                          .input = input};
        ok = !wire_is_float(tail.wire) || !tail.wire->is_signal || spike_input(observer, &tail, samples, err);
        arena_free(&arena);
    }
    return ok;
}
