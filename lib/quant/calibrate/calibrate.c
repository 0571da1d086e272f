// Feeds samples to the observer through the reservoir, and checks that statistics belong to a model.
#include "quant/calibrate/calibrate.h"

#include "data/convert.h"
#include "measure/difference.h"
#include "quant/calibrate/lengths.h"
#include "quant/calibrate/loudness.h"
#include "quant/calibrate/observe.h"
#include "quant/calibrate/spikes.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

enum { FEWEST_JOINED = 8, JOINED_TOKENS = 8192 };
static const double joined_work = 2e12; // operations

typedef struct Calibrator {
    const CalibrateOptions *options;
    Observer observer;
    Reservoir *reservoir;
    int64_t total; // of samples, counted or not
    Map merged;    // by the hash of their kept samples
    Map seen;      // samples, by their hash
    Census *census;
} Calibrator;

// Returns whether the hash was there already.
static bool add_hash(Map *hashes, uint64_t hash) {
    void **seen = map_slot(hashes, &hash, sizeof hash);
    bool was_seen = *seen != NULL;
    *seen = hashes;
    return was_seen;
}

static bool is_finite(const Tensor *tensor) {
    return elements_are_finite(tensor->type, tensor->data, tensor_count(tensor));
}

// An infinity is in order in a mask, from which it reaches no tensor that has to be given a range.
static bool count_sample(void *context, const Tensor *tensors, const char *label, Error *err) {
    Observer *observer = context;
    if (!observer_count(observer, tensors, err)) return error_context(err, "%s", label);
    const char *poisoned = observer_poisoned(observer);
    for (int i = 0; poisoned && i < observer->network->inputs.count; i++)
        if (!is_finite(&tensors[i]))
            return error_set(err, "%s: input \"%s\": it holds an infinity, which reaches the tensor \"%s\"", label,
                             observer->network->inputs.items[i].name, poisoned);
    observer->statistics->samples++;
    return true;
}

static bool has_nan(const Tensor *tensor) {
    for (int64_t i = 0, count = is_finite(tensor) ? 0 : tensor_count(tensor); i < count; i++)
        if (isnan(tensor_element(tensor, i))) return true;
    return false;
}

// A sample that repeats counts once, or it would be held out against itself.
static bool offer(Calibrator *calibrator, Tensor *tensors, const char *label, Error *err) {
    const InputSpecs *inputs = &calibrator->observer.network->inputs;
    KeptSample sample = {.hash = sample_hash(tensors, inputs->count), .tensors = tensors};
    progress_advance(calibrator->options->progress, 1);
    for (int i = 0; i < inputs->count; i++)
        if (has_nan(&tensors[i])) return error_set(err, "%s: input \"%s\": it holds NaN", label, inputs->items[i].name);
    bool repeats = add_hash(&calibrator->seen, sample.hash);
    calibrator->census->repeats += repeats;
    calibrator->total += !repeats;
    return repeats || reservoir_offer(calibrator->reservoir, &sample, label, err);
}

// Rows that are proved independent run one at a time, so that how they are grouped into batches changes nothing.
static bool read_samples(Calibrator *calibrator, Error *err) {
    Network *network = calibrator->observer.network;
    SampleOptions options = calibrator->options->samples;
    LIST_EACH (input, network->inputs) options.batch |= input->by_rows;
    Samples *samples = samples_open(&options, &network->inputs, err);
    const Sample *sample = NULL;
    bool ok = samples && samples_next(samples, &sample, err);
    while (ok && sample)
        ok = offer(calibrator, sample->tensors, sample->label, err) && samples_next(samples, &sample, err);
    samples_close(samples);
    return ok;
}

static bool make_noise(Calibrator *calibrator, Error *err) {
    const CalibrateOptions *options = calibrator->options;
    bool ok = true;
    for (int64_t seed = 1; ok && seed <= options->random; seed++) {
        Arena arena = {0};
        Tensor *tensors = samples_random(&arena, &calibrator->observer.network->inputs, options->shapes, seed, err);
        ok = tensors && offer(calibrator, tensors, "random inputs", err);
        arena_free(&arena);
    }
    return ok;
}

static const char *first_difference(const Network *network, const Statistics *statistics) {
    LIST_EACH (each, network->activations) {
        const Activation *activation = *each;
        const Observation *seen = statistics_find(statistics, activation->wire->name);
        if (!seen) return arena_printf(network->arena, "they lack the tensor \"%s\"", activation->wire->name);
        if (seen->channels != activation->channels)
            return arena_printf(network->arena, "the tensor \"%s\" has %lld channels in them and %lld in the model",
                                seen->name, (long long)seen->channels, (long long)activation->channels);
    }
    return NULL;
}

// A TensorRT cache names no model, so it is held to naming the model's inputs and most of what products read.
static bool check_cache(const Network *network, const Statistics *statistics, const char *path, Error *err) {
    int missing = 0;
    const char *first = NULL;
    LIST_EACH (activation, network->activations) {
        if (statistics_find(statistics, (*activation)->wire->name)) continue;
        if (!missing++) first = (*activation)->wire->name;
    }
    if (2 * missing <= network->activations.count) return true;
    error_set(err, "%s is the cache of another model: it lacks %d of the %d tensors to quantize, such as \"%s\"", path,
              missing, network->activations.count, first);
    return error_hint(err, "calibrate this model: onnx-calib MODEL --data SAMPLES");
}

static bool check_model(const Network *network, const char *hash, const Statistics *statistics, const char *path,
                        Error *err) {
    if (!statistics->model_hash) return check_cache(network, statistics, path, err);
    if (!strcmp(hash, statistics->model_hash)) return true;
    const char *difference = first_difference(network, statistics);
    error_set(err, "%s holds the statistics of another model (\"%s\", hash %.12s; this one's is %.12s): %s", path,
              statistics->model_name, statistics->model_hash, hash,
              difference ? difference : "the tensors match, but the weights or the nodes have changed");
    return error_hint(err, "calibrate this model: onnx-calib MODEL --data SAMPLES");
}

static bool read_into(Arena *arena, Network *network, const char *hash, const char *path, Calibration *calibration,
                      Error *err) {
    Statistics *statistics = statistics_read(arena, path, err);
    *calibration = (Calibration){.statistics = statistics};
    if (!statistics || !check_model(network, hash, statistics, path, err)) return false;
    if (!statistics->kept_file) return true;
    const char *kept = arena_printf(arena, "%s/%s", path_folder(arena, path), statistics->kept_file);
    if (access(kept, F_OK)) return true;
    calibration->kept_path = kept;
    return kept_read(arena, kept, statistics->kept_hash, &network->inputs, &calibration->kept,
                     &calibration->largest_bytes, err);
}

bool calibration_read(Network *network, const char *model_hash, const char *path, Calibration *calibration,
                      Error *err) {
    return read_into(network->arena, network, model_hash, path, calibration, err);
}

static bool merge_shard(Calibrator *calibrator, Arena *arena, const char *path, Error *err) {
    Statistics *statistics = calibrator->observer.statistics;
    Calibration shard;
    if (!read_into(arena, calibrator->observer.network, statistics->model_hash, path, &shard, err)) return false;
    if (!shard.statistics->model_hash) return error_set(err, "%s: a TensorRT cache cannot be merged", path);
    if (!shard.kept_path && shard.statistics->kept_file)
        return error_set(err, "%s: its kept samples, %s, are not beside it", path, shard.statistics->kept_file);
    if (shard.kept.count && add_hash(&calibrator->merged, shard.statistics->kept_hash))
        return error_set(err, "%s: it holds the same samples as an earlier file", path);
    if (!statistics_merge(statistics, shard.statistics, err)) return error_context(err, "%s", path);
    calibrator->total += shard.statistics->samples;
    reservoir_expect(calibrator->reservoir, shard.largest_bytes);
    LIST_EACH (sample, shard.kept) {
        if (add_hash(&calibrator->seen, sample->hash)) continue;
        calibrator->total += !sample->counted;
        if (!reservoir_offer(calibrator->reservoir, sample, shard.kept_path, err)) return false;
    }
    return true;
}

static bool count_joined(Calibrator *calibrator, const KeptSamples *kept, KeptSamples *joined, Error *err) {
    JoinRequest request = {.counted = true, .fewest = FEWEST_JOINED, .tokens = JOINED_TOKENS, .work = joined_work};
    if (!join_samples(calibrator->observer.network, kept, calibrator->options->max_shapes, &request, 1, err))
        return false;
    *joined = request.joined;
    calibrator->census->joined_length = request.length;
    calibrator->census->refused_past = request.refused_past;
    LIST_EACH (sample, request.joined) {
        if (observer_count(&calibrator->observer, sample->tensors, err)) continue;
        error_context(err, "samples joined to a length of %lld", (long long)request.length);
        return error_hint(err, "--max-shapes, with the largest inputs that the plan will get");
    }
    return true;
}

// Longer, louder and spiked samples are made from the kept ones. They bring no new data, so they add to the ranges and
// not to the count of samples.
static bool count_made_samples(Calibrator *calibrator, Error *err) {
    Observer *observer = &calibrator->observer;
    observer->counts_made = true;
    Arena arena = {0};
    KeptSamples kept, joined;
    bool ok =
        reservoir_load(calibrator->reservoir, &arena, &kept, err) && count_joined(calibrator, &kept, &joined, err);
    KeptSamples louder = {0};
    if (ok) louder = louder_samples(&arena, observer->network, &kept, &joined, observer->statistics->samples);
    LIST_EACH (sample, louder) observer_try(observer, sample->tensors);
    ok = ok && count_spiked_samples(observer, &kept, err);
    arena_free(&arena);
    return ok;
}

// Samples that are nearly the same count once too, or those that are held out would be no test.
static bool settle(Calibrator *calibrator, Error *err) {
    int64_t offered = calibrator->total;
    if (!reservoir_thin(calibrator->reservoir, &calibrator->total, err)) return false;
    if (calibrator->total < offered) statistics_clear(calibrator->observer.statistics);
    calibrator->census->repeats += offered - calibrator->total;
    return reservoir_settle(calibrator->reservoir, calibrator->total, err);
}

static bool gather_samples(Calibrator *calibrator, Error *err) {
    const CalibrateOptions *options = calibrator->options;
    LIST_EACH (path, options->merged) {
        Arena arena = {0};
        bool ok = merge_shard(calibrator, &arena, *path, err);
        arena_free(&arena);
        if (!ok) return false;
    }
    if ((options->samples.path && !read_samples(calibrator, err)) || !make_noise(calibrator, err)) return false;
    return options->samples.shard_count > 1 || (settle(calibrator, err) && count_made_samples(calibrator, err));
}

bool calibrate(Network *network, const CalibrateOptions *options, Statistics *statistics, Output *kept, Census *census,
               Error *err) {
    Calibrator calibrator = {options,
                             .observer = {.network = network, .statistics = statistics, .device = options->device},
                             .merged = {.arena = network->arena}, .seen = {.arena = network->arena}, .census = census};
    calibrator.reservoir =
        reservoir_open(network->arena, network->inputs.count, count_sample, &calibrator.observer, err);
    observer_prepare(&calibrator.observer);
    progress_begin(options->progress, "calibrating", options->random);
    bool ok = calibrator.reservoir && gather_samples(&calibrator, err);
    progress_end(options->progress);
    observer_close(&calibrator.observer);
    if (ok) {
        KeptSamples samples = reservoir_samples(calibrator.reservoir);
        census->held = kept_select(network->arena, &samples, false).count;
        statistics->kept_hash = kept_hash(&samples);
        statistics->kept_file = path_base(kept->path);
        ok = reservoir_write(calibrator.reservoir, kept, err);
    }
    reservoir_close(calibrator.reservoir);
    return ok;
}
