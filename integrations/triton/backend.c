// The backend, as Triton sees it. A model loads its plan once for each device, and the instances there share it.
#include "triton/config.h"
#include "triton/instance.h"

#include "base/json.h"

#include <inttypes.h>
#include <pthread.h>

typedef struct DevicePlan {
    int asked; // the device; a plan with no code for that GPU lies on the CPU
    QuenchPlan *plan;
} DevicePlan;

typedef struct Model {
    Arena arena;
    const char *path;
    bool has_batch;
    pthread_mutex_t lock;
    LIST(DevicePlan) plans;
} Model;

// Triton puts instances on every GPU unless it is told otherwise, also those of a plan for the CPU.
static QuenchPlan *load(const Model *model, int device, Error *err) {
    QuenchError error;
    QuenchPlan *plan = quench_plan_load(model->path, device, &error);
    if (plan) return plan;
    runtime_failure(&error, err);
    plan = device >= 0 ? quench_plan_load(model->path, QUENCH_CPU, NULL) : NULL;
    if (!plan) return NULL;
    error_context(err, "instances for GPU %d run on the CPU", device);
    triton_warn(err);
    return plan;
}

static const QuenchPlan *plan_on(Model *model, int device, Error *err) {
    QuenchPlan *plan = NULL;
    pthread_mutex_lock(&model->lock);
    LIST_EACH (loaded, model->plans)
        if (loaded->asked == device) plan = loaded->plan;
    if (!plan && (plan = load(model, device, err))) LIST_PUSH(&model->arena, model->plans, (DevicePlan){device, plan});
    pthread_mutex_unlock(&model->lock);
    if (!plan || !quench_plan_state(plan, 0)) return plan;
    error_set(err, "the plan keeps a state, which one client's request would pass to another's");
    error_hint(err, "a plan built without --state");
    return NULL;
}

static void model_close(Model *model) {
    if (!model) return;
    LIST_EACH (loaded, model->plans) quench_plan_free(loaded->plan);
    Arena arena = model->arena;
    arena_free(&arena);
}

static bool configure(Model *model, TritonModel *handle, json_t *config, Error *err) {
    const char *folder, *name = record_text(config, "default_model_filename");
    uint64_t version;
    int kind;
    if (!triton_check(TRITONBACKEND_ModelRepository(handle, &kind, &folder), err) ||
        !triton_check(TRITONBACKEND_ModelVersion(handle, &version), err))
        return false;
    model->path =
        arena_printf(&model->arena, "%s/%" PRIu64 "/%s", folder, version, name && *name ? name : "model.plan");
    const QuenchPlan *plan = plan_on(model, config_device(config), err);
    if (!plan || !config_check(config, plan, err) || !config_complete(handle, config, plan, err)) return false;
    model->has_batch = config_batch(config) > 0;
    if (config_batch(config) > 1 && !quench_plan_batch(plan)) {
        error_set(err, "%s: the rows of a batch are not proved independent, so each request runs alone", model->path);
        triton_warn(err);
    }
    return true;
}

EXPORTED TritonError *TRITONBACKEND_Initialize(TritonBackend *backend) {
    (void)backend;
    uint32_t major, minor;
    TritonError *error = TRITONBACKEND_ApiVersion(&major, &minor);
    if (error || (major == TRITON_VERSION && minor >= TRITON_OLDEST_MINOR_VERSION)) return error;
    Error err;
    error_set(&err, "the backend needs version %d.%d of Triton's interface or a later %d.x, and this server has %u.%u",
              TRITON_VERSION, TRITON_OLDEST_MINOR_VERSION, TRITON_VERSION, major, minor);
    return triton_error(TRITON_UNSUPPORTED, &err);
}

EXPORTED TritonError *TRITONBACKEND_ModelInitialize(TritonModel *handle) {
    Arena own = {0};
    Model *model = NEW(&own, Model);
    *model = (Model){own, .lock = PTHREAD_MUTEX_INITIALIZER};
    Error err;
    json_t *config = config_read(handle, &err);
    bool done = config && configure(model, handle, config, &err) &&
                triton_check(TRITONBACKEND_ModelSetState(handle, model), &err);
    json_decref(config);
    if (done) return NULL;
    model_close(model);
    return triton_error(TRITON_INVALID_ARGUMENT, &err);
}

EXPORTED TritonError *TRITONBACKEND_ModelFinalize(TritonModel *handle) {
    void *model = NULL;
    TritonError *error = TRITONBACKEND_ModelState(handle, &model);
    model_close(model);
    return error;
}

static Instance *open_instance(TritonInstance *handle, Error *err) {
    TritonModel *owner;
    TritonKind kind;
    int32_t gpu;
    void *state;
    if (!triton_check(TRITONBACKEND_ModelInstanceModel(handle, &owner), err) ||
        !triton_check(TRITONBACKEND_ModelState(owner, &state), err) ||
        !triton_check(TRITONBACKEND_ModelInstanceKind(handle, &kind), err) ||
        !triton_check(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu), err))
        return NULL;
    Model *model = state;
    int device = kind == TRITON_KIND_GPU ? gpu : kind == TRITON_KIND_CPU ? QUENCH_CPU : QUENCH_ANY_DEVICE;
    const QuenchPlan *plan = plan_on(model, device, err);
    return plan ? instance_open(handle, plan, model->has_batch, err) : NULL;
}

EXPORTED TritonError *TRITONBACKEND_ModelInstanceInitialize(TritonInstance *handle) {
    Error err;
    Instance *instance = open_instance(handle, &err);
    if (instance && triton_check(TRITONBACKEND_ModelInstanceSetState(handle, instance), &err)) return NULL;
    instance_close(instance);
    return triton_error(TRITON_INVALID_ARGUMENT, &err);
}

EXPORTED TritonError *TRITONBACKEND_ModelInstanceFinalize(TritonInstance *handle) {
    void *instance = NULL;
    TritonError *error = TRITONBACKEND_ModelInstanceState(handle, &instance);
    instance_close(instance);
    return error;
}

EXPORTED TritonError *TRITONBACKEND_ModelInstanceExecute(TritonInstance *handle, TritonRequest **requests,
                                                         uint32_t count) {
    void *instance;
    TritonError *error = TRITONBACKEND_ModelInstanceState(handle, &instance);
    if (!error) instance_serve(instance, requests, (int)count);
    return error;
}
