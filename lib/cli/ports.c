// Keeps a plan's changed ports in its record, and takes the sizes to tune for from the record's samples.
#include "cli/ports.h"

#include "cli/samples.h"
#include "compile/analyses/rows.h"
#include "lower/lower.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLES_MEASURED = 32 };

typedef struct Measured {
    int64_t elements;
    Shapes shapes;
} Measured;

static int compare_measured(const void *a, const void *b) {
    int64_t left = ((const Measured *)a)->elements, right = ((const Measured *)b)->elements;
    return (left > right) - (left < right);
}

static Measured measure(Arena *arena, const InputSpecs *inputs, const Sample *sample) {
    Measured measured = {0};
    for (int i = 0; i < inputs->count; i++) {
        NamedShape shape = {.name = arena_printf(arena, "%s", inputs->items[i].name), .rank = sample->tensors[i].rank};
        memcpy(shape.dims, sample->tensors[i].dims, sizeof shape.dims);
        measured.elements += tensor_count(&sample->tensors[i]);
        LIST_PUSH(arena, measured.shapes, shape);
    }
    return measured;
}

// Whether a size is free, other than a batch, which says only how the samples were saved.
static bool has_free_size(const InputSpecs *inputs) {
    LIST_EACH (input, *inputs)
        for (int axis = input->by_rows; axis < input->rank; axis++)
            if (input->axes[axis].low != input->axes[axis].high) return true;
    return false;
}

// The shapes of one of the first samples, so that they fit each other. It is a large one, as a batch is padded to its
// longest row. Samples that cannot be read give none: building needs none, and a tool that runs them will say why.
static Shapes sample_shapes(Job *job, Graph *g) {
    InputSpecs inputs = graph_input_specs(g);
    SampleOptions options = job_samples(job, NULL, NULL, 0);
    mark_rows(g, &inputs);
    if (inputs_have_rows(&inputs)) options.batch = 1;
    options.tell = NULL;
    Error ignored;
    Samples *samples = has_free_size(&inputs) ? samples_open(&options, &inputs, &ignored) : NULL;
    Measured measured[SAMPLES_MEASURED];
    int count = 0;
    for (const Sample *sample;
         samples && count < SAMPLES_MEASURED && samples_next(samples, &sample, &ignored) && sample;)
        measured[count++] = measure(job->arena, &inputs, sample);
    samples_close(samples);
    qsort(measured, count, sizeof *measured, compare_measured);
    return count ? measured[count - 1 - count / 8].shapes : (Shapes){0};
}

static void say_shapes(Job *job, const Shapes *shapes) {
    enum { MOST_NAMED = 3 };
    Text text = {.arena = job->arena};
    for (const NamedShape *shape = shapes->items; shape < shapes->items + MIN(shapes->count, MOST_NAMED); shape++)
        text_printf(&text, "%s%s:%s", text.chars ? "," : "", shape->name,
                    dims_text(job->arena, shape->rank, shape->dims));
    job_say(job, "no shapes were given, so the samples' stand in as --opt-shapes: %s%s", text.chars,
            shapes->count > MOST_NAMED ? ",.." : "");
}

bool job_take_sample_shapes(Job *job, const OnnxModel *model, ShapeRanges *ranges) {
    if (ranges->min.count || ranges->opt.count || ranges->max.count ||
        !path_can_be_read_again(record_text(job->record, "data")))
        return false;
    Graph *g = lower_model(model, NULL, &(Error){0});
    if (!g) return false;
    Shapes shapes = sample_shapes(job, g);
    InputSpecs inputs = graph_input_specs(g);
    if (shapes.count && shape_ranges_apply(&(ShapeRanges){.opt = shapes}, &inputs, &(Error){0})) ranges->opt = shapes;
    graph_free(g);
    return ranges->opt.count;
}

Graph *job_lower(Job *job, const OnnxModel *model, PortRequest *request, bool may_sample, Error *err) {
    PortRequest settled;
    if (may_sample && !request->wishes.states.count && job_take_sample_shapes(job, model, &request->ranges))
        say_shapes(job, &request->ranges.opt);
    Graph *g = lower_as_requested(job->arena, model, request, &settled, err);
    json_object_del(job->record, "ports");
    if (g && settled.inputs)
        json_object_set_new(job->record, "ports",
                            json_pack("{ss ss ss* sI}", "inputs", settled.inputs, "outputs", settled.outputs, "image",
                                      settled.image, "batch", (json_int_t)settled.batch));
    return g;
}

bool job_ports_changed(const Job *job) { return json_is_object(json_object_get(job->record, "ports")); }

Graph *job_lower_as_plan(Job *job, const OnnxModel *model, Error *err) {
    if (!job_ports_changed(job)) return lower_model(model, NULL, err);
    const json_t *ports = json_object_get(job->record, "ports");
    PortRequest request = {.batch = MAX(json_integer_value(json_object_get(ports, "batch")), 0),
                           .inputs = record_text(ports, "inputs"),
                           .outputs = record_text(ports, "outputs"),
                           .image = record_text(ports, "image")};
    if (!shape_ranges_read(job->arena, job->record, NULL, NULL, NULL, &request.ranges, err)) return NULL;
    return lower_as_requested(job->arena, model, &request, &(PortRequest){0}, err);
}
