// Picks a benchmark's inputs, and turns its measurements into figures.
#include "cli/bench_job.h"
#include "base/words.h"
#include "cuda/target.h"
#include "data/feeds.h"
#include "measure/corners.h"
#include "measure/listing.h"
#include "program/cost.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// A file that holds a JSON array, with rows from each shape that is timed.
typedef struct Export {
    Output *output;
    json_t *rows;
} Export;

typedef struct Bench {
    Job *job;
    const BenchSettings *settings;
    LoadedPlan loaded;
    Target limits;
    json_t *gpu; // NULL on the CPU
    ClockReader *clocks;
    Export times, profile, kernels;
} Bench;

bool bench_parse_percentiles(const char *text, BenchSettings *settings, Error *err) {
    settings->percentile_count = 0;
    for (char *at = (char *)text, *end; settings->percentile_count < MAX_PERCENTILES; at = end + 1) {
        double percentile = settings->percentiles[settings->percentile_count++] = strtod(at, &end);
        if (end == at || !(percentile >= 0 && percentile <= 100) || (*end && *end != ',')) break;
        if (!*end) return true;
    }
    return error_set(err, "\"%s\" is not up to %d numbers from 0 to 100, such as 50,99.9", text, MAX_PERCENTILES);
}

// The manifest's samples stand in for shapes that nobody gave, if they can be read again.
static bool wants_record_samples(const Bench *bench, const char *shapes) {
    const char *data = record_text(bench->job->record, "data");
    struct stat status;
    return !shapes && !bench->settings->run.raw_inputs &&
           !json_object_size(json_object_get(bench->job->record, "shapes")) && data && !stat(data, &status) &&
           (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
}

static Tensor *first_sample(Job *job, const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    Samples *samples = samples_open(options, inputs, err);
    const Sample *sample;
    Tensor *tensors = NULL;
    if (samples && samples_next(samples, &sample, err)) {
        tensors = arena_copy(job->arena, sample->tensors, inputs->count * sizeof(Tensor));
        for (int i = 0; i < inputs->count; i++)
            tensors[i].data = arena_copy(job->arena, tensors[i].data, tensor_bytes(&tensors[i]));
    }
    samples_close(samples);
    return tensors;
}

// The input of a decoder's tokens, or NULL for any other plan.
static const InputSpec *decoder_tokens(const Bench *bench) {
    LIST_EACH (state, bench->loaded.program->states)
        LIST_EACH (input, bench->loaded.inputs)
            if (state_is_cache(&state->form) && feed_is_tokens(input)) return input;
    return NULL;
}

// Random tokens, with the mask and the positions that follow those that are cached.
static Tensor *step_inputs(Bench *bench, const InputSpec *tokens, const char *shapes, Error *err) {
    const InputSpecs *inputs = &bench->loaded.inputs;
    Tensor *tensors = job_made_inputs(bench->job, &bench->settings->run, inputs, shapes, err);
    if (!tensors) return NULL;
    const int64_t *sizes = tensors[tokens - inputs->items].dims;
    DecoderStep step = {sizes[0], bench->settings->timing.cached, sizes[1]};
    for (int i = 0; i < inputs->count; i++) {
        if (feed_of(&inputs->items[i]) == FEED_GIVEN) continue;
        tensors[i] = feed_shape(&inputs->items[i], step);
        tensors[i].data = arena_alloc(bench->job->arena, tensor_bytes(&tensors[i]));
        feed_fill(&inputs->items[i], step, &tensors[i]);
    }
    return tensors;
}

static Tensor *pick_inputs(Bench *bench, const char *shapes, bool one_row, Error *err) {
    Job *job = bench->job;
    const RunSettings *settings = &bench->settings->run;
    InputSpecs inputs = bench->loaded.inputs;
    const InputSpec *tokens = settings->data || settings->raw_inputs ? NULL : decoder_tokens(bench);
    if (tokens) return step_inputs(bench, tokens, shapes, err);
    if (!settings->data && !wants_record_samples(bench, shapes))
        return job_made_inputs(job, settings, &inputs, shapes, err);
    SampleOptions options = job_sample_options(job, settings);
    if (one_row) options.batch = 1;
    if (shapes && !options.batch) options.batch = INT64_MAX; // only the time is wanted, so any rows may fill them
    Shapes exact;
    inputs.items = arena_copy(job->arena, inputs.items, inputs.count * sizeof(InputSpec));
    if (shapes_parse(job->arena, shapes, &exact, err) && shapes_check(&exact, &inputs, err) &&
        shape_ranges_apply(&(ShapeRanges){exact, exact, exact}, &inputs, err))
        return first_sample(job, &options, &inputs, err);
    error_context(err, "--shapes");
    error_misused(err);
    return NULL;
}

static const char *inputs_text(Arena *arena, const InputSpecs *inputs, const Tensor *tensors) {
    Text text = {.arena = arena};
    for (int i = 0; i < inputs->count; i++)
        text_printf(&text, "%s%s:%s", i ? "," : "", inputs->items[i].name,
                    dims_text(arena, tensors[i].rank, tensors[i].dims));
    return text.chars ? text.chars : "";
}

static double latency(const Measurement *m) { return m->to_device + m->compute + m->to_host; }
static double enqueue(const Measurement *m) { return m->enqueue; }
static double to_device(const Measurement *m) { return m->to_device; }
static double compute(const Measurement *m) { return m->compute; }
static double to_host(const Measurement *m) { return m->to_host; }

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// By nearest rank.
static double percentile_of(const double *sorted, int count, double percentile) {
    return sorted[MAX((int)ceil(percentile * count / 100) - 1, 0)];
}

static json_t *describe_phase(const Bench *bench, const Measurements *all, double (*phase)(const Measurement *)) {
    const BenchSettings *settings = bench->settings;
    Arena arena = {0};
    int count = all->count;
    double *ms = NEW_ARRAY(&arena, double, count), total = 0;
    for (int i = 0; i < count; i++) total += ms[i] = 1e3 * phase(&all->items[i]);
    qsort(ms, count, sizeof *ms, compare_doubles);
    json_t *figures = json_pack("{so so so so}", "min_ms", json_figure(ms[0]), "median_ms",
                                json_figure((ms[(count - 1) / 2] + ms[count / 2]) / 2), "mean_ms",
                                json_figure(total / count), "max_ms", json_figure(ms[count - 1]));
    for (int i = 0; i <= settings->percentile_count; i++) {
        double percentile = i < settings->percentile_count ? settings->percentiles[i] : 99;
        json_object_set_new(figures, arena_printf(&arena, "p%g_ms", percentile),
                            json_figure(percentile_of(ms, count, percentile)));
    }
    arena_free(&arena);
    return figures;
}

static json_t *with_clocks(json_t *gpu, const ClockReadings *clocks) {
    json_t *copy = json_copy(gpu);
    if (clocks->count)
        json_object_update_new(copy,
                               json_pack("{si si si}", "clock_mhz", (int)lround(clocks->mean), "lowest_clock_mhz",
                                         (int)clocks->lowest, "memory_clock_mhz", (int)lround(clocks->memory_mean)));
    return copy;
}

static json_t *describe_timings(const Bench *bench, const Timings *timings, const char *shapes, int64_t batch) {
    const TimingSettings *settings = &bench->settings->timing;
    const Program *program = bench->loaded.program;
    json_int_t runs = (json_int_t)timings->measured.count * timings->repeats;
    json_t *figures = json_pack("{so so}", "device", json_text(bench->loaded.device), "shapes", json_text(shapes));
    json_object_update_new(figures, describe_phase(bench, &timings->measured, latency));
    json_object_update_new(figures,
                           json_pack("{so so sI si sI sb sb}", "throughput", json_figure(runs / timings->seconds),
                                     "rows_per_second", json_figure(runs / timings->seconds * batch), "iterations",
                                     runs, "repeats", timings->repeats, "streams", (json_int_t)settings->streams,
                                     "transfers", settings->transfers, "graphs", program->sm && !settings->no_graph));
    if (bench->gpu) {
        json_object_set_new(figures, "enqueue", describe_phase(bench, &timings->measured, enqueue));
        json_object_set_new(figures, "compute", describe_phase(bench, &timings->measured, compute));
        json_object_set_new(figures, "gpu", with_clocks(bench->gpu, &timings->clocks));
    }
    if (bench->gpu && timings->copies.count) {
        json_object_set_new(figures, "to_device", describe_phase(bench, &timings->copies, to_device));
        json_object_set_new(figures, "to_host", describe_phase(bench, &timings->copies, to_host));
    }
    json_object_set_new(figures, "memory",
                        json_pack("{sI sI}", "weights", (json_int_t)program_cost(program, timings->sizes).weight_bytes,
                                  "contexts", (json_int_t)timings->context_bytes));
    return figures;
}

static void add_phase(Text *text, const char *title, const json_t *phase) {
    const char *key;
    json_t *value;
    if (!phase) return;
    text_printf(text, "\n  %-11s", title);
    json_object_foreach ((json_t *)phase, key, value)
        if (path_ends_with(key, "_ms"))
            text_printf(text, " %.*s %.4g,", (int)(strlen(key) - strlen("_ms")), key, json_number_value(value));
    text->length--;
    text_printf(text, " ms");
}

static void add_gpu(Text *text, const json_t *gpu, bool transfers) {
    text_printf(text, "\n  %-11s %s, %.0f multiprocessors at ", "GPU", record_text(gpu, "target"),
                record_number(gpu, "multiprocessors"));
    if (json_object_get(gpu, "clock_mhz"))
        text_printf(text, "%.0f MHz (lowest %.0f, of up to %.0f), memory at %.0f MHz", record_number(gpu, "clock_mhz"),
                    record_number(gpu, "lowest_clock_mhz"), record_number(gpu, "max_clock_mhz"),
                    record_number(gpu, "memory_clock_mhz"));
    else
        text_printf(text, "up to %.0f MHz, memory at up to %.0f MHz", record_number(gpu, "max_clock_mhz"),
                    record_number(gpu, "max_memory_clock_mhz"));
    text_printf(text, "; latency %s the copies", transfers ? "includes" : "leaves out");
}

static void say_figures(const Bench *bench, const json_t *figures) {
    Arena *arena = bench->job->arena;
    const json_t *memory = json_object_get(figures, "memory");
    Text text = {.arena = arena};
    text_printf(&text, "%.4g ms on %s at %s: %.1f inferences/s over %.0f runs", record_number(figures, "median_ms"),
                bench->loaded.device, record_text(figures, "shapes"), record_number(figures, "throughput"),
                record_number(figures, "iterations"));
    add_phase(&text, "latency", figures);
    add_phase(&text, "enqueue", json_object_get(figures, "enqueue"));
    add_phase(&text, "to device", json_object_get(figures, "to_device"));
    add_phase(&text, "compute", json_object_get(figures, "compute"));
    add_phase(&text, "to host", json_object_get(figures, "to_host"));
    text_printf(&text, "\n  %-11s weights %s, activations and tensors %s", "memory",
                bytes_text(arena, (int64_t)record_number(memory, "weights")),
                bytes_text(arena, (int64_t)record_number(memory, "contexts")));
    if (bench->gpu) add_gpu(&text, json_object_get(figures, "gpu"), bench->settings->timing.transfers);
    job_say(bench->job, "%s", text.chars);
}

static void export_row(Export *export, json_t *row, const char *shapes) {
    record_set_text(row, "shapes", shapes);
    json_array_append_new(export->rows, row);
}

// With the keys that trtexec gives them.
static void export_times(Export *export, const Timings *timings, const char *shapes) {
    LIST_EACH (m, timings->measured)
        export_row(export,
                   json_pack("{si so so so so so so}", "stream", m->stream, "startEnqMs", json_figure(m->start * 1e3),
                             "enqueueMs", json_figure(m->enqueue * 1e3), "h2dMs", json_figure(m->to_device * 1e3),
                             "computeMs", json_figure(m->compute * 1e3), "d2hMs", json_figure(m->to_host * 1e3),
                             "latencyMs", json_figure(latency(m) * 1e3)),
                   shapes);
}

static void report_corners(const Bench *bench, const json_t *kernels, json_t *figures) {
    json_t *corners = corners_find(kernels);
    Text text = {.arena = bench->job->arena};
    corners_table(&text, corners);
    if (bench->settings->show_profile) job_say(bench->job, "%s", text.chars);
    json_object_set_new(figures, "limit_ms", json_figure(corners_limit(kernels)));
    json_object_set_new(figures, "corners", corners);
}

static void report_kernels(Bench *bench, const Timings *timings, json_t *figures) {
    const BenchSettings *settings = bench->settings;
    json_t *kernels = kernels_describe(bench->loaded.program, timings->sizes, timings->kernel_seconds,
                                       bench->gpu ? &bench->limits : NULL),
           *row;
    size_t i;
    json_array_foreach (kernels, i, row) {
        if (bench->profile.output) export_row(&bench->profile, json_copy(row), record_text(figures, "shapes"));
        if (bench->kernels.output) export_row(&bench->kernels, json_copy(row), record_text(figures, "shapes"));
    }
    if (settings->show_profile || settings->show_kernels) {
        Text text = {.arena = bench->job->arena};
        kernels_table(&text, kernels);
        job_say(bench->job, "%s\n%s", timings->kernel_seconds ? "its kernels, each timed alone" : "its kernels",
                text.chars);
    }
    if (timings->kernel_seconds) json_object_set(figures, "layers", kernels);
    if (timings->kernel_seconds && bench->gpu) report_corners(bench, kernels, figures);
    json_decref(kernels);
}

static bool bench_inputs(Bench *bench, const char *shapes, bool one_row, Error *err) {
    Job *job = bench->job;
    const InputSpecs *inputs = &bench->loaded.inputs;
    const Tensor *tensors = pick_inputs(bench, shapes, one_row, err);
    if (!tensors) return false;
    Timings timings;
    shapes = inputs_text(job->arena, inputs, tensors);
    if (!timings_measure(job->arena, bench->loaded.engine, tensors, &bench->settings->timing, bench->clocks,
                         job->progress, &timings, err)) {
        if (!err->hint[0]) error_hint(err, "other --shapes, or --data with inputs that the model accepts");
        return error_context(err, "at %s", shapes);
    }
    json_t *figures =
        describe_timings(bench, &timings, shapes, inputs->count && tensors[0].rank ? tensors[0].dims[0] : 1);
    say_figures(bench, figures);
    report_kernels(bench, &timings, figures);
    if (bench->times.output) export_times(&bench->times, &timings, shapes);
    json_object_set_new(job_add_record(job), "bench", figures);
    return true;
}

// Calibration data may come in batches of thousands, so one row of it is timed, unless the model refuses that because
// its first axis is no batch.
static bool bench_shapes(Bench *bench, const char *shapes, Error *err) {
    const RunSettings *settings = &bench->settings->run;
    const InputSpecs *inputs = &bench->loaded.inputs;
    bool tries_one_row =
        !settings->data && !settings->batch && wants_record_samples(bench, shapes) && inputs_have_rows(inputs);
    return (tries_one_row && bench_inputs(bench, shapes, true, err)) || bench_inputs(bench, shapes, false, err);
}

static bool describe_gpu(Bench *bench, Error *err) {
    Gpu gpu = {0};
    if (!bench->loaded.program->sm) return true;
    if (!gpu_find(&gpu, engine_device(bench->loaded.engine), err) ||
        !target_describe(gpu.sm, &gpu, &bench->limits, err))
        return false;
    bench->gpu =
        json_pack("{ss si si si si}", "target", target_text(bench->job->arena, gpu.sm), "multiprocessors",
                  bench->limits.multiprocessors, "max_clock_mhz", gpu_attribute(&gpu, CU_DEVICE_CLOCK_KHZ) / 1000,
                  "max_memory_clock_mhz", gpu_attribute(&gpu, CU_DEVICE_MEMORY_CLOCK_KHZ) / 1000, "driver_cuda_version",
                  gpu.driver_version);
    bench->clocks = clock_reader_open(bench->job->arena, &gpu);
    return true;
}

static bool export_open(Job *job, const char *path, Export *export, Error *err) {
    export->rows = json_array();
    return !path || (export->output = job_output_at(job, path, err));
}

static void export_close(Export *export) {
    if (export->output) json_dumpf(export->rows, export->output->stream, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
    json_decref(export->rows);
}

bool bench_plan(Job *job, const BenchSettings *settings, Error *err) {
    Bench bench = {.job = job, .settings = settings};
    bool done = export_open(job, settings->times_path, &bench.times, err) &&
                export_open(job, settings->profile_path, &bench.profile, err) &&
                export_open(job, settings->kernels_path, &bench.kernels, err) &&
                loaded_plan_open(job, &settings->run, &bench.loaded, err) && describe_gpu(&bench, err);
    for (int i = 0; done && i < MAX(settings->shapes.count, 1); i++)
        done = bench_shapes(&bench, settings->shapes.count ? settings->shapes.items[i] : NULL, err);
    export_close(&bench.times);
    export_close(&bench.profile);
    export_close(&bench.kernels);
    json_decref(bench.gpu);
    clock_reader_close(bench.clocks);
    loaded_plan_close(&bench.loaded);
    return done;
}
