// Keeps a part's plan fit for the tensors that it is given, and runs it on them.
#include "onnxruntime/part.h"

#include "cuda/cache.h"
#include "onnx/edit.h"
#include "onnxruntime/feeds.h"
#include "onnxruntime/import.h"
#include "onnxruntime/plans.h"

#include <pthread.h>
#include <string.h>

typedef struct Part {
    OrtComputation computation;
    const ProviderSettings *settings;
    OnnxModel *model; // whose arena holds the rest. Its weights outlast part_open only if the plan may change.
    OnnxNames input_names, output_names; // in ONNX Runtime's order
    HostFeed *feeds;                     // in the same
    const char *sizes_key;               // under which the cache remembers the feeds' sizes; NULL when all are certain

    pthread_rwlock_t plan_lock;        // runs read what follows, and the feeds
    QuenchPlan *plan;                  // NULL until the feeds are known
    int *input_places, *output_places; // of the plan's ports, in ONNX Runtime's order

    pthread_mutex_t idle_lock;
    LIST(QuenchContext *) idle;
} Part;

static int place_of(OnnxNames names, const char *name) {
    for (int i = 0; i < names.count; i++)
        if (!strcmp(names.items[i], name)) return i;
    return -1;
}

static void drop_plan(Part *part) {
    while (part->idle.count) quench_context_free(part->idle.items[--part->idle.count]);
    quench_plan_free(part->plan);
    part->plan = NULL;
}

// The part's model, with its inputs as the feeds now have them.
static OnnxModel *current_model(const Part *part) {
    OnnxModel *model = onnx_copy(part->model);
    OnnxGraph *graph = model->graph;
    Map fed = {.arena = &model->arena};
    graph->n_input = 0;
    for (const HostFeed *feed = part->feeds; feed < part->feeds + part->input_names.count; feed++) {
        if (feed->preset) continue;
        ONNX_APPEND(model, graph, input, feed_describe(feed, model));
        map_put(&fed, feed->declared->name, feed);
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!map_get(&fed, graph->initializer[i]->name)) graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
    return model;
}

static bool find_ports(Part *part, Error *err) {
    const OnnxGraph *graph = part->model->graph;
    const QuenchPort *port;
    for (int i = 0; (port = quench_plan_input(part->plan, i)); i++)
        part->input_places[i] = place_of(part->input_names, port->name);
    for (int i = 0; (port = quench_plan_output(part->plan, i)); i++) {
        part->output_places[i] = place_of(part->output_names, port->name);
        DType expected = value_type(graph->output[i]);
        if (port->type != (int)expected)
            return error_set(err, "\"%s\" is %s in the plan and %s in ONNX Runtime", port->name,
                             quench_type_name(port->type), onnx_type_name(expected));
    }
    return true;
}

static bool replace_plan(Part *part, Error *err) {
    drop_plan(part);
    OnnxModel *model = current_model(part);
    part->plan = plan_for(part->settings, model, err);
    onnx_close(model);
    if (part->plan && !find_ports(part, err)) drop_plan(part);
    return part->plan != NULL;
}

// The next session starts from the sizes that this one came to, and so finds its plan in the cache.
static void remember_sizes(const Part *part) {
    Arena arena = {0};
    int count = part->input_names.count;
    FeedShape *sizes = NEW_ARRAY(&arena, FeedShape, count);
    for (int i = 0; i < count; i++) sizes[i] = part->feeds[i].sizes;
    if (part->sizes_key) cache_write(part->settings->cache, part->sizes_key, sizes, count * sizeof *sizes);
    arena_free(&arena);
}

static void recall_sizes(Part *part) {
    Arena *arena = &part->model->arena;
    Text identity = {.arena = arena};
    text_printf(&identity, "sizes %s %s", onnx_hash(part->model, arena), part->settings->builder_key);
    LIST_EACH (name, part->input_names) text_printf(&identity, " %s", *name);
    part->sizes_key = cache_key(arena, identity.chars, identity.length);
    size_t bytes;
    const FeedShape *sizes = cache_read(arena, part->settings->cache, part->sizes_key, &bytes);
    if (!sizes || bytes != part->input_names.count * sizeof *sizes) return;
    for (int i = 0; i < part->input_names.count; i++)
        if (!feed_is_known(&part->feeds[i])) part->feeds[i].sizes = sizes[i];
}

static bool read_input(const Part *part, const OrtCall *call, int place, Tensor *tensor, Error *err) {
    const Ort *ort = part->settings->ort;
    const OrtValue *value;
    const int64_t *dims;
    size_t rank;
    int type;
    if (!ort_check(ort, ort->KernelContext_GetInput(call, place, &value), err) ||
        !ort_check(ort, ort->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank), err) ||
        !ort_check(ort, ort->GetTensorData(value, (const void **)&tensor->data), err))
        return false;
    if (rank > MAX_RANK)
        return error_set(err, "\"%s\" has more than %d axes, the limit", part->input_names.items[place], MAX_RANK);
    tensor->type = type;
    tensor->rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++) tensor->dims[axis] = dims[axis];
    return true;
}

static bool plan_takes(Part *part, const OrtCall *call) {
    Tensor given;
    Error ignored;
    for (int i = 0; part->plan && i < part->input_names.count; i++) {
        HostFeed *feed = &part->feeds[i];
        if (feed->is_certain && !feed->preset) continue;
        if (!read_input(part, call, i, &given, &ignored) || !feed_takes(feed, &given)) return false;
    }
    return part->plan != NULL;
}

static bool change_feeds(Part *part, const OrtCall *call, void (*change)(HostFeed *, const Tensor *), Error *err) {
    Tensor given;
    for (int i = 0; i < part->input_names.count; i++) {
        if (!read_input(part, call, i, &given, err)) return false;
        change(&part->feeds[i], &given);
    }
    return true;
}

// Some operators need a size that the widest feeds leave free. The plan is then for this run's sizes alone.
static bool adapt(Part *part, const OrtCall *call, Error *err) {
    if (plan_takes(part, call)) return true;
    if (!change_feeds(part, call, feed_widen, err)) return false;
    if (!replace_plan(part, err) && !(change_feeds(part, call, feed_fix, err) && replace_plan(part, err))) return false;
    remember_sizes(part);
    return true;
}

static bool make_output(const Part *part, OrtCall *call, int index, const QuenchTensor *shape, void **data,
                        Error *err) {
    const Ort *ort = part->settings->ort;
    OrtValue *value = NULL;
    *data = NULL;
    return ort_check(ort,
                     ort->KernelContext_GetOutput(call, part->output_places[index], shape->dims, shape->rank, &value),
                     err) &&
           (!value || ort_check(ort, ort->GetTensorMutableData(value, data), err));
}

// The plan writes an output in place when its shape is known before the run. The others are copied after it.
static bool run_plan(const Part *part, QuenchContext *context, OrtCall *call, Error *err) {
    QuenchError error;
    QuenchTensor tensor;
    void *data;
    for (int i = 0; quench_plan_input(part->plan, i); i++) {
        Tensor given;
        if (!read_input(part, call, part->input_places[i], &given, err)) return false;
        memcpy(&tensor, &given, sizeof tensor);
        if (!quench_set_input(context, i, &tensor, QUENCH_HOST, &error)) return runtime_failure(&error, err);
    }
    bool is_late[part->output_names.count];
    for (int i = 0; i < part->output_names.count; i++) {
        if (!quench_output_shape(context, i, &tensor, &error)) return runtime_failure(&error, err);
        if ((is_late[i] = !is_settled(&tensor))) continue;
        if (!make_output(part, call, i, &tensor, &data, err)) return false;
        if (!quench_set_output(context, i, data, quench_tensor_bytes(&tensor), QUENCH_HOST, &error))
            return runtime_failure(&error, err);
    }
    if (!quench_enqueue(context, NULL, &error)) return runtime_failure(&error, err);
    for (int i = 0; i < part->output_names.count; i++) {
        if (!is_late[i]) continue;
        if (!quench_get_output(context, i, QUENCH_DEVICE, &tensor, &error)) return runtime_failure(&error, err);
        if (!make_output(part, call, i, &tensor, &data, err)) return false;
        if (data && !quench_copy_output(context, i, data, quench_tensor_bytes(&tensor), QUENCH_HOST, &error))
            return runtime_failure(&error, err);
    }
    return quench_wait(context, &error) || runtime_failure(&error, err);
}

static bool run_in_idle_context(Part *part, OrtCall *call, Error *err) {
    pthread_mutex_lock(&part->idle_lock);
    QuenchContext *context = part->idle.count ? part->idle.items[--part->idle.count] : NULL;
    pthread_mutex_unlock(&part->idle_lock);
    QuenchError error;
    if (!context && !(context = quench_context_new(part->plan, &error))) return runtime_failure(&error, err);
    bool done = run_plan(part, context, call, err);
    if (!done) quench_wait(context, NULL); // what was queued may still use the call's memory
    pthread_mutex_lock(&part->idle_lock);
    LIST_PUSH(&part->model->arena, part->idle, context);
    pthread_mutex_unlock(&part->idle_lock);
    return done;
}

// ORT_PROVIDER_FAIL makes a Python session run again without the provider.
static OrtStatus *compute(OrtComputation *computation, void *state, OrtCall *call) {
    (void)state;
    Part *part = (Part *)computation;
    Error err;
    pthread_rwlock_rdlock(&part->plan_lock);
    bool has_plan = plan_takes(part, call);
    if (!has_plan) {
        pthread_rwlock_unlock(&part->plan_lock);
        pthread_rwlock_wrlock(&part->plan_lock);
        has_plan = adapt(part, call, &err);
    }
    bool done = has_plan && run_in_idle_context(part, call, &err);
    pthread_rwlock_unlock(&part->plan_lock);
    return done ? NULL : ort_status(part->settings->ort, has_plan ? ORT_INVALID_ARGUMENT : ORT_PROVIDER_FAIL, &err);
}

static OrtStatus *create_state(OrtComputation *computation, void *context, void **state) {
    (void)context;
    *state = computation;
    return NULL;
}

static void release_state(OrtComputation *computation, void *state) {
    (void)computation;
    (void)state;
}

static bool copy_weight(void *message, void *arena) {
    OnnxTensor *tensor = message;
    tensor->raw_data.data = arena_copy(arena, tensor->raw_data.data, tensor->raw_data.len);
    return true;
}

static bool prepare(Part *part, const Imported *imported, Error *err) {
    Arena *arena = &part->model->arena;
    int count = part->input_names.count;
    part->feeds = NEW_ARRAY(arena, HostFeed, count);
    part->input_places = NEW_ARRAY(arena, int, count);
    part->output_places = NEW_ARRAY(arena, int, part->output_names.count);
    Map weights = onnx_weights(arena, part->model->graph);
    bool may_change = false, has_guesses = false, is_known = true;
    for (int i = 0; i < count; i++) {
        const char *name = part->input_names.items[i];
        HostFeed *feed = &part->feeds[i];
        feed_start(feed, part->settings, map_get(&imported->values, name), map_get(&weights, name));
        may_change |= !feed->is_certain || feed->preset;
        has_guesses |= !feed_is_known(feed);
    }
    if (may_change) onnx_visit(part->model->proto, &onnx__tensor_proto__descriptor, copy_weight, arena);
    if (has_guesses) recall_sizes(part);
    for (int i = 0; i < count; i++) is_known &= feed_is_known(&part->feeds[i]);
    return !is_known || replace_plan(part, err);
}

OrtComputation *part_open(const ProviderSettings *settings, const OrtGraph *graph, const OrtNode *fused, Error *err) {
    Imported imported;
    bool done = import_graph(settings->ort, graph, &imported, err);
    Arena *arena = &imported.model->arena;
    Part *part = NEW(arena, Part);
    *part = (Part){{ORT_VERSION, create_state, compute, release_state},
                   settings,
                   imported.model,
                   .plan_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                   .idle_lock = PTHREAD_MUTEX_INITIALIZER};
    if (done && import_ports(settings->ort, fused, arena, &part->input_names, &part->output_names, err) &&
        prepare(part, &imported, err))
        return &part->computation;
    part_close(&part->computation);
    return NULL;
}

void part_close(OrtComputation *computation) {
    Part *part = (Part *)computation;
    if (!part) return;
    drop_plan(part);
    onnx_close(part->model);
}
