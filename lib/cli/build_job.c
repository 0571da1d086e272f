// Builds one model's plan, and reports on it.
#include "cli/build_job.h"

#include "base/formats.h"
#include "base/words.h"
#include "cli/figures.h"
#include "cli/model.h"
#include "cli/ports.h"
#include "cli/refit.h"
#include "cli/wishes.h"
#include "data/image.h"
#include "program/cost.h"
#include "program/launch.h"
#include "quant/calibrate/peaks.h"

#include <math.h>
#include <string.h>

typedef struct Build {
    Job *job;
    const BuildSettings *settings;
    const Plan *former;     // to refit, or NULL
    const char *remembered; // the settings, for the plan
    Targets targets;
    Output *plan, *listing;
    Program *programs[MAX_TARGETS];
    double start;
} Build;

bool build_settings_check(BuildSettings *settings, Error *err) {
    if (settings->shapes && (settings->min_shapes || settings->opt_shapes || settings->max_shapes))
        return error_set(
            err, "--shapes fixes the shapes, so it goes with none of --min-shapes, --opt-shapes and --max-shapes");
    if (settings->shapes) settings->min_shapes = settings->opt_shapes = settings->max_shapes = settings->shapes;
    if (settings->fp16 && settings->bf16)
        return error_set(err, "--fp16 and --bf16 each name the type to use: give one");
    settings->options.compile.half = settings->fp16 ? TYPE_F16 : settings->bf16 ? TYPE_BF16 : TYPE_NONE;
    settings->options.tune = !settings->no_tune;
    Arena arena = {0};
    const PortRequest *ports = &settings->ports;
    bool parsed =
        (formats_parse(&arena, ports->inputs, &(PortFormats){0}, err) || error_context(err, "the input formats")) &&
        (formats_parse(&arena, ports->outputs, &(PortFormats){0}, err) || error_context(err, "the output formats")) &&
        (!ports->image || image_spec_parse(ports->image, &(ImageSpec){0}, err));
    arena_free(&arena);
    if (!parsed) return false;
    Targets targets;
    return !settings->targets || targets_parse(settings->targets, &targets, err);
}

static bool is_quantized_code(const Value *x) { return dtype_bytes(x->type) == 1 && x->type != TYPE_BOOL; }

static bool any_value(const Value *x, const void *context) {
    (void)x;
    (void)context;
    return true;
}

// A quantized model has weights of 8 bits or fewer, or makes such values itself.
static bool check_quantized(const Build *build, Graph *g, Error *err) {
    Values values = values_needed(g->top->results.items, g->top->results.count, any_value, NULL, build->job->arena);
    LIST_EACH (x, values)
        if (is_quantized_code(*x) && ((*x)->op == OP_CONSTANT || value_is(*x, SCALAR_SATURATE))) return true;
    error_set(err, "the model has no Q/DQ nodes, so nothing in it can run quantized");
    return error_hint(err, "onnx-calib --data SAMPLES %s | onnx-qdq --int8 | plan-build", build->job->input);
}

// What the user may not expect of where the plan will run.
static void warn_of_drivers(const Build *build, const Program *program) {
    enum { ORIN_SM = 87, FIRST_PAST_JETPACK_6 = 13000 };
    Error cause;
    if (!program->sm && !build->settings->targets && driver_is_unusable(&cause))
        job_say(build->job, "the plan is for the CPU: %s", cause.message);
    if (program->sm == ORIN_SM && program->code->driver_version >= FIRST_PAST_JETPACK_6 &&
        !build->settings->options.nvrtc)
        job_say(build->job, "sm_87: JetPack 6 cannot load code from NVRTC 13; for it, pip install "
                            "nvidia-cuda-nvrtc-cu12 and build with --nvrtc 12");
}

// A note is given for its first few nodes, and then counted.
static void say_notes(Job *job, const Program *program) {
    enum { MOST_NAMED = 3 };
    const char *target = target_text(job->arena, program->sm);
    Map counts = {.arena = job->arena};
    Strings frequent = {0};
    LIST_EACH (kernel, program->kernels) {
        if (!kernel->note) continue;
        int *count = map_get(&counts, kernel->note) ?: NEW(job->arena, int);
        map_put(&counts, kernel->note, count);
        if (++*count <= MOST_NAMED) job_say(job, "%s: node \"%s\": %s", target, kernel_origin(kernel), kernel->note);
        if (*count == MOST_NAMED + 1) LIST_PUSH(job->arena, frequent, kernel->note);
    }
    LIST_EACH (note, frequent)
        job_say(job, "%s: and %d more: %s", target, *(const int *)map_get(&counts, *note) - MOST_NAMED, *note);
}

// The figures are those of the first target.
static void report(const Build *build) {
    Job *job = build->job;
    const Program *program = build->programs[0];
    Text targets = {.arena = job->arena};
    for (int i = 0; i < build->targets.count; i++) {
        text_printf(&targets, "%s%s", i ? "," : "", target_text(job->arena, build->targets.sm[i]));
        warn_of_drivers(build, build->programs[i]);
        say_notes(job, build->programs[i]);
    }
    ProgramCost cost = program_cost(program, program_sizes(job->arena, program, NULL));
    double seconds = round((seconds_now() - build->start) * 1e3) / 1e3;
    json_t *figures =
        json_pack("{sssfsis{sIsI}}", "target", targets.chars, "seconds", seconds, "kernels", program->kernels.count,
                  "memory", "weights", (json_int_t)cost.weight_bytes, "activations", (json_int_t)cost.activation_bytes);
    job_say(job, "built for %s in %.2f s: %d kernel%s%s, %s of weights, %s of activations", targets.chars, seconds,
            program->kernels.count, plural(program->kernels.count), describe_shares(job->arena, &cost, figures),
            bytes_text(job->arena, (int64_t)cost.weight_bytes), bytes_text(job->arena, (int64_t)cost.activation_bytes));
    job_say_states(job, program);
    record_set_text(job->record, "plan", build->plan->path);
    json_object_set_new(job->record, "build", figures);
}

// A Q/DQ model keeps the names of its source's tensors, so the source's statistics serve it too.
static const Statistics *manifest_statistics(Job *job, const OnnxModel *model) {
    const char *path = job_setting(job, "calib", NULL);
    if (!path) return NULL;
    Error failure = {0};
    const Statistics *statistics = statistics_read(job->arena, path, &failure);
    if (statistics && (!statistics->model_hash || job_setting(job, "source", NULL) ||
                       !strcmp(statistics->model_hash, onnx_hash(model, job->arena))))
        return statistics;
    if (statistics) error_set(&failure, "%s holds the statistics of another model", path);
    job_say(job, "16 bits are placed without statistics: %s", failure.message);
    return NULL;
}

static bool build_graph(Build *build, const OnnxModel *model, Graph *g, Error *err) {
    if (build->settings->int8 && !check_quantized(build, g, err)) return false;
    BuildOptions options = build->settings->options;
    if (options.compile.half)
        options.compile.peaks = statistics_peaks(&g->arena, manifest_statistics(build->job, model), &g->named);
    for (int i = 0; i < build->targets.count; i++) {
        const char *listing = NULL;
        options.compile.listing = build->listing ? &listing : NULL;
        if (build->former && !(options.former = plan_program_for(build->former, build->targets.sm[i], err)))
            return false;
        build->programs[i] = build_program(g, build->targets.sm[i], &options, err);
        if (!build->programs[i] || (listing && !output_write(build->listing, listing, strlen(listing), err)))
            return false;
        build->programs[i]->model_file = path_base(build->job->input);
        build->programs[i]->settings = build->remembered;
    }
    if (!build_write(g, build->programs, build->targets.count, build->plan->stream, err)) {
        output_flush(build->plan, err); // names the file, if that is what failed
        return false;
    }
    report(build);
    return true;
}

static bool build_model(Job *job, const BuildSettings *settings, const Plan *former, Error *err) {
    Build build = {job, settings, former, .start = seconds_now()};
    PortRequest ports = settings->ports;
    if (!shape_ranges_read(job->arena, job->record, settings->min_shapes, settings->opt_shapes, settings->max_shapes,
                           &ports.ranges, err))
        return error_misused(err);
    ports.image = job_setting(job, "image", ports.image);
    OnnxModel *model =
        targets_parse(settings->targets, &build.targets, err) ? job_open_model(job, job->input, err) : NULL;
    bool ready = model && job_wishes(job, model, &build.targets, settings->max_state, &ports.wishes, err) &&
                 (build.plan = job_output(job, ".plan", err)) &&
                 (!settings->graph_path || (build.listing = job_output_at(job, settings->graph_path, err)));
    Graph *g = ready ? job_lower(job, model, &ports, !former, err) : NULL;
    build.remembered = settings_remember(job, settings, &ports.ranges);
    bool done = g && build_graph(&build, model, g, err);
    if (g) graph_free(g);
    if (model) onnx_close(model);
    return done;
}

bool build_job(Job *job, const BuildSettings *settings, Error *err) {
    if (!settings->refit) return build_model(job, settings, NULL, err);
    BuildSettings recalled = *settings;
    Plan *former = plan_load(settings->refit, err);
    bool done = former && settings_recall(job, former, &recalled, err) && build_model(job, &recalled, former, err);
    plan_free(former);
    return done;
}
