// Reads a configuration, and writes into it the plan's batch, inputs and outputs.
#include "triton/config.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

typedef const QuenchPort *PortAt(const QuenchPlan *plan, int index);

static const struct {
    const char *key;
    PortAt *port_at;
} sides[] = {{"input", quench_plan_input}, {"output", quench_plan_output}};

static json_t *parse(TritonMessage *message, Error *err) {
    const char *text;
    size_t bytes;
    json_error_t failure;
    if (!triton_check(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes), err)) return NULL;
    json_t *parsed = json_loadb(text, bytes, 0, &failure);
    if (!parsed) error_set(err, "cannot read the configuration: %s", failure.text);
    return parsed;
}

json_t *config_read(TritonModel *model, Error *err) {
    TritonMessage *message;
    if (!triton_check(TRITONBACKEND_ModelConfig(model, TRITON_CONFIG_VERSION, &message), err)) return NULL;
    json_t *config = parse(message, err);
    triton_warn_of(TRITONSERVER_MessageDelete(message));
    return config;
}

static bool config_write(TritonModel *model, const json_t *config, Error *err) {
    char *text = json_dumps(config, JSON_COMPACT);
    TritonMessage *message = NULL;
    bool done = (text || error_set(err, "cannot write the configuration")) &&
                triton_check(TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text)), err) &&
                triton_check(TRITONBACKEND_ModelSetConfig(model, TRITON_CONFIG_VERSION, message), err);
    if (message) triton_warn_of(TRITONSERVER_MessageDelete(message));
    free(text);
    return done;
}

int config_batch(const json_t *config) { return (int)record_number(config, "max_batch_size"); }

int config_device(const json_t *config) {
    const json_t *group = json_array_get(json_object_get(config, "instance_group"), 0);
    const char *kind = record_text(group, "kind") ?: "";
    if (!strcmp(kind, "KIND_GPU")) return (int)json_integer_value(json_array_get(json_object_get(group, "gpus"), 0));
    return strcmp(kind, "KIND_CPU") ? QUENCH_ANY_DEVICE : QUENCH_CPU;
}

// The server's --backend-config=default-max-batch-size, which it always passes on.
static bool read_default_batch(TritonModel *model, int *batch, Error *err) {
    TritonBackend *backend;
    TritonMessage *message;
    if (!triton_check(TRITONBACKEND_ModelBackend(model, &backend), err) ||
        !triton_check(TRITONBACKEND_BackendConfig(backend, &message), err))
        return false;
    json_t *settings = parse(message, err);
    const char *text = record_text(json_object_get(settings, "cmdline"), "default-max-batch-size");
    *batch = text ? (int)strtol(text, NULL, 10) : 0;
    json_decref(settings);
    return settings != NULL;
}

// Triton has no tensors of rank 0. One element stands for a scalar, and for each row of a bare batch.
static json_t *describe_port(const QuenchPort *port, bool has_batch) {
    json_t *dims = json_array();
    for (int axis = has_batch; axis < port->rank; axis++) json_array_append_new(dims, json_integer(port->dims[axis]));
    json_t *entry =
        json_pack("{ss ss so}", "name", port->name, "data_type", triton_type(port->type)->name, "dims", dims);
    if (json_array_size(dims)) return entry;
    json_array_append_new(dims, json_integer(1));
    if (has_batch) json_object_set_new(entry, "reshape", json_pack("{s[]}", "shape"));
    return entry;
}

static bool lists(const json_t *config, const char *key) { return json_array_size(json_object_get(config, key)) > 0; }

// A configuration that lists ports and gives no batch has meant their whole shapes.
bool config_complete(TritonModel *model, json_t *config, const QuenchPlan *plan, Error *err) {
    bool is_wanted;
    if (!triton_check(TRITONBACKEND_ModelAutoCompleteConfig(model, &is_wanted), err)) return false;
    if (!is_wanted) return true;
    int batch = config_batch(config);
    if (!batch && !lists(config, "input") && !lists(config, "output")) {
        batch = quench_plan_batch(plan);
        if (batch == INT32_MAX && !read_default_batch(model, &batch, err)) return false;
        json_object_set_new(config, "max_batch_size", json_integer(batch));
    }
    if (batch > 1 && quench_plan_batch(plan) && !json_object_get(config, "dynamic_batching") &&
        !json_object_get(config, "sequence_batching"))
        json_object_set_new(config, "dynamic_batching", json_object());
    for (int side = 0; side < COUNT_OF(sides); side++) {
        if (lists(config, sides[side].key)) continue;
        json_t *entries = json_array();
        const QuenchPort *port;
        for (int i = 0; (port = sides[side].port_at(plan, i)); i++)
            json_array_append_new(entries, describe_port(port, batch > 0));
        json_object_set_new(config, sides[side].key, entries);
    }
    return config_write(model, config, err);
}

static bool check_port(const QuenchPort *port, int batch, Error *err) {
    if (!triton_type(port->type)) return error_set(err, "Triton has no type for %s", quench_type_name(port->type));
    if (!batch || (port->rank && (port->dims[0] < 0 || (port->dims[0] == 1 && batch == 1)))) return true;
    error_set(err, "it has no free first axis, and max_batch_size is %d", batch);
    return error_hint(err, "leave max_batch_size out of config.pbtxt");
}

static bool check_entry(const json_t *entry, const QuenchPlan *plan, PortAt *port_at, Error *err) {
    const char *name = record_text(entry, "name") ?: "", *type = record_text(entry, "data_type") ?: "";
    const QuenchPort *port;
    for (int i = 0; (port = port_at(plan, i)) && strcmp(port->name, name) != 0;) i++;
    if (port && !strcmp(type, triton_type(port->type)->name)) return true;
    if (port)
        error_set(err, "\"%s\" is %s in the configuration and %s in the plan", name, type,
                  triton_type(port->type)->name);
    else
        error_set(err, "the configuration lists \"%s\", and the plan has nothing of that name there", name);
    return error_hint(err, "leave the inputs and outputs out of config.pbtxt; plan-info lists the plan's");
}

bool config_check(const json_t *config, const QuenchPlan *plan, Error *err) {
    for (int side = 0; side < COUNT_OF(sides); side++) {
        const QuenchPort *port;
        for (int i = 0; (port = sides[side].port_at(plan, i)); i++)
            if (!check_port(port, config_batch(config), err))
                return error_context(err, "%s \"%s\"", sides[side].key, port->name);
        size_t i;
        const json_t *entry;
        json_array_foreach (json_object_get(config, sides[side].key), i, entry)
            if (!check_entry(entry, plan, sides[side].port_at, err)) return error_context(err, "%s", sides[side].key);
    }
    return true;
}
