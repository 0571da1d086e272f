// The plugin execution provider, as ONNX Runtime sees it: a factory, and a provider for each session.
#include "onnxruntime/part.h"
#include "onnxruntime/partition.h"
#include "plugin.h"

#include <stdlib.h>

typedef struct Factory {
    OrtFactory base;
    Ort ort;
} Factory;

typedef struct Provider {
    OrtProvider base;
    Arena arena;
    ProviderSettings settings;
    bool has_failed; // ONNX Runtime may only log a failure to claim nodes, so it is told when it compiles them
    Error failure;
} Provider;

static bool check_names(const Shapes *shapes, const InputSpecs *inputs, Error *err) {
    LIST_EACH (shape, *shapes)
        if (!inputs_find(inputs, shape->name)) return inputs_lack(inputs, shape->name, err);
    return true;
}

static bool note_inputs(ProviderSettings *settings, OnnxModel *model, Error *err) {
    InputSpecs inputs = {0};
    for (size_t i = 0; i < model->graph->n_input; i++) {
        const OnnxValueInfo *input = model->graph->input[i];
        const OnnxShape *shape = onnx_declared_shape(input);
        LIST_PUSH(&model->arena, inputs, (InputSpec){.name = input->name});
        map_put(&settings->inputs, input->name, settings);
        for (size_t axis = 0; shape && axis < shape->n_dim; axis++)
            if (*shape->dim[axis]->dim_param) map_put(&settings->symbols, shape->dim[axis]->dim_param, settings);
    }
    const ShapeRanges *ranges = &settings->ranges;
    return check_names(&ranges->min, &inputs, err) && check_names(&ranges->opt, &inputs, err) &&
           check_names(&ranges->max, &inputs, err);
}

static bool claim_groups(const ProviderSettings *settings, Imported *imported, OrtClaims *claims, Error *err) {
    const Ort *ort = settings->ort;
    const OnnxGraph *graph = imported->model->graph;
    Arena *arena = &imported->model->arena;
    static const char taken[] = "it has a provider";
    for (size_t i = 0; i < graph->n_node; i++) {
        const char *owner = NULL;
        if (!ort_check(ort, ort->Node_GetEpName(imported->nodes[i], &owner), err)) return false;
        if (owner && *owner) imported->refusals[i] = taken;
    }
    NodeGroups groups = partition(imported);
    for (size_t i = 0; i < graph->n_node; i++)
        if (imported->refusals[i] && imported->refusals[i] != taken)
            ort_log(ort, settings->logger, ORT_INFO,
                    arena_printf(arena, "node \"%s\" is left to ONNX Runtime: %s", onnx_node_name(graph->node[i]),
                                 imported->refusals[i]));
    LIST_EACH (group, groups) {
        if (!group->count) continue;
        const OrtNode **nodes = NEW_ARRAY(arena, const OrtNode *, group->count);
        for (int i = 0; i < group->count; i++) nodes[i] = imported->nodes[group->items[i]];
        OrtFusionOptions options = {ORT_VERSION, .drop_constants = true};
        if (!ort_check(ort, ort->EpGraphSupportInfo_AddNodesToFuse(claims, nodes, group->count, &options), err))
            return false;
    }
    return true;
}

// The body of an If or a Loop goes with its node. It is offered first, and parts fused in it would keep that node out.
static OrtStatus *claim(OrtProvider *base, const OrtGraph *graph, OrtClaims *claims) {
    Provider *provider = (Provider *)base;
    const Ort *ort = provider->settings.ort;
    const OrtNode *parent = NULL;
    OrtStatus *status = ort->Graph_GetParentNode(graph, &parent);
    if (status || parent) return status;
    Imported imported;
    Error err;
    bool done = import_graph(ort, graph, &imported, &err);
    if (done) provider->has_failed = !note_inputs(&provider->settings, imported.model, &provider->failure);
    done = done && claim_groups(&provider->settings, &imported, claims, &err);
    onnx_close(imported.model);
    return done ? NULL : ort_status(ort, ORT_FAIL, &err);
}

static OrtStatus *compile_parts(OrtProvider *base, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                                OrtComputation **computations, OrtNode **saved) {
    (void)saved;
    Provider *provider = (Provider *)base;
    const ProviderSettings *settings = &provider->settings;
    if (provider->has_failed) return ort_status(settings->ort, ORT_INVALID_ARGUMENT, &provider->failure);
    Error err;
    for (size_t i = 0; i < count; i++)
        if (!(computations[i] = part_open(settings, graphs[i], fused[i], &err)))
            return ort_status(settings->ort, ORT_FAIL, &err);
    return NULL;
}

static void release_parts(OrtProvider *base, OrtComputation **computations, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) part_close(computations[i]);
}

static const char *provider_name(const OrtProvider *base) {
    (void)base;
    return PROVIDER_NAME;
}

static void release_provider(OrtFactory *factory, OrtProvider *base) {
    (void)factory;
    Arena arena = ((Provider *)base)->arena;
    arena_free(&arena);
}

static OrtStatus *create_provider(OrtFactory *factory, const OrtHardware *const *hardware,
                                  const OrtPairs *const *metadata, size_t count, const OrtSessionOptions *options,
                                  const OrtLogger *logger, OrtProvider **created) {
    (void)hardware;
    (void)metadata;
    (void)count;
    const Ort *ort = &((Factory *)factory)->ort;
    Arena own = {0};
    Provider *provider = NEW(&own, Provider);
    Arena *arena = &provider->arena;
    *provider = (Provider){{ORT_VERSION, provider_name, claim, compile_parts, release_parts, {0}},
                           own,
                           .settings = {arena, ort, logger, .inputs.arena = arena, .symbols.arena = arena}};
    Error err;
    if (settings_read(&provider->settings, options, &err)) {
        *created = &provider->base;
        return NULL;
    }
    release_provider(factory, &provider->base);
    return ort_status(ort, ORT_INVALID_ARGUMENT, &err);
}

// Tensors come and go in host memory, wherever the plans run. So ONNX Runtime is told of one device, the CPU.
static OrtStatus *list_devices(OrtFactory *factory, const OrtHardware *const *hardware, size_t hardware_count,
                               OrtDevice **devices, size_t capacity, size_t *count) {
    const Ort *ort = &((Factory *)factory)->ort;
    *count = 0;
    for (size_t i = 0; i < hardware_count && capacity; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != ORT_HARDWARE_CPU) continue;
        OrtStatus *status = ort->CreateEpDevice(factory, hardware[i], NULL, NULL, devices);
        *count = !status;
        return status;
    }
    return NULL;
}

static OrtStatus *create_no_transfer(OrtFactory *factory, void **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

#define CONSTANT_ANSWER(Type, function, answer)                                                                        \
    static Type function(const OrtFactory *factory) {                                                                  \
        (void)factory;                                                                                                 \
        return answer;                                                                                                 \
    }
CONSTANT_ANSWER(const char *, factory_name, PROVIDER_NAME)
CONSTANT_ANSWER(const char *, vendor, "Quench")
CONSTANT_ANSWER(uint32_t, vendor_number, 0)
CONSTANT_ANSWER(const char *, release_name, QUENCH_VERSION)
CONSTANT_ANSWER(bool, uses_streams, false)

EXPORTED OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *api, const OrtLogger *logger,
                                      OrtFactory **factories, size_t capacity, size_t *count) {
    (void)registered_name;
    (void)logger;
    Ort ort;
    OrtStatus *status = ort_open(&ort, api);
    if (status) return status;
    Factory *factory = capacity ? malloc(sizeof *factory) : NULL;
    if (!factory) return ort.CreateStatus(ORT_FAIL, "Quench: there is no room for the provider");
    *factory =
        (Factory){{ORT_VERSION, factory_name, vendor, list_devices, create_provider, release_provider, vendor_number,
                   release_name, .create_transfer = create_no_transfer, .uses_streams = uses_streams},
                  ort};
    factories[0] = &factory->base;
    *count = 1;
    return NULL;
}

EXPORTED OrtStatus *ReleaseEpFactory(OrtFactory *factory) {
    free(factory);
    return NULL;
}
