// Opens a job's model, with the operators that the user defines for it.
#include "cli/model.h"

#include "lower/lower.h"
#include "onnx/definitions.h"

#include <string.h>

typedef struct Declarations {
    const OnnxModel *model;
    Graph *lowered;
    Map by_name; // OnnxValueInfo
    Error *err;
} Declarations;

static bool agrees(const OnnxValueInfo *info, const Value *x) {
    const OnnxShape *shape = onnx_declared_shape(info);
    int type = info->type && info->type->tensor_type ? info->type->tensor_type->elem_type : TYPE_NONE;
    if (type && type != (int)x->type) return false;
    if (!shape || !shape->n_dim) return true; // some exporters write rank 0 for unknown
    for (size_t k = 0; k < shape->n_dim && (int)k < x->shape.rank; k++) {
        int64_t size = shape->dim[k]->has_dim_value ? shape->dim[k]->dim_value : -1;
        if (size > 0 && dim_is_constant(x->shape.dims[k]) && x->shape.dims[k]->value != size) return false;
    }
    return (int)shape->n_dim == x->shape.rank;
}

static bool check_results(const Declarations *declared, const OnnxNode *node) {
    for (size_t i = 0; i < node->n_output; i++) {
        const OnnxValueInfo *info = map_get(&declared->by_name, node->output[i]);
        const Value *x = map_get(&declared->lowered->named, node->output[i]);
        if (!info || !x || agrees(info, x)) continue;
        error_set(declared->err,
                  "node \"%s\" (%s) and %s: the definition gives %s %s for \"%s\", and the model declares otherwise",
                  onnx_node_name(node), node->op_type, declared->model->definitions->path, dtype_name(x->type),
                  shape_text(declared->lowered->dims, &x->shape), node->output[i]);
        return error_hint(declared->err, "onnx-info, which shows what the model declares");
    }
    return true;
}

// A model that does not lower is left to the tool, which says why.
static bool check_declarations(Arena *arena, const OnnxModel *model, Error *err) {
    const OnnxGraph *graph = model->graph;
    Error ignored;
    Declarations declared = {model, lower_model(model, NULL, &ignored), {.arena = arena}, err};
    for (size_t i = 0; i < graph->n_value_info; i++)
        map_put(&declared.by_name, graph->value_info[i]->name, graph->value_info[i]);
    for (size_t i = 0; i < graph->n_output; i++) map_put(&declared.by_name, graph->output[i]->name, graph->output[i]);
    bool agree = true;
    for (size_t i = 0; i < graph->n_node && declared.lowered && agree; i++)
        agree = !onnx_calls_definition(model, graph->node[i]) || check_results(&declared, graph->node[i]);
    graph_free(declared.lowered);
    return agree;
}

bool job_plugins(Job *job, Plugins *plugins, Error *err) {
    const char *path = job_setting(job, "plugins", NULL);
    *plugins = (Plugins){0};
    return !path || plugins_read(job->arena, path, plugins, err);
}

static void protect_files(Job *job, const OnnxModel *model) {
    LIST_EACH (mapping, model->mappings)
        if (mapping->path) job_protect(job, arena_printf(job->arena, "%s", mapping->path));
}

static bool add_operators(Job *job, OnnxModel *model, Error *err) {
    const char *path = job_setting(job, "operators", NULL);
    size_t own_functions = model->proto->n_functions;
    Plugins plugins;
    if (!job_plugins(job, &plugins, err) || (path && !onnx_add_definitions(model, path, lower_has_operator, err)))
        return false;
    LIST_EACH (plugin, plugins)
        LIST_PUSH(&model->arena, model->whole_calls, arena_printf(&model->arena, "%s", plugin->name));
    if (path) protect_files(job, model->definitions);
    return model->proto->n_functions == own_functions || check_declarations(job->arena, model, err);
}

OnnxModel *job_open_model(Job *job, const char *path, Error *err) {
    OnnxModel *model = onnx_open(path, err);
    if (!model) return NULL;
    job_protect(job, path);
    protect_files(job, model);
    if (add_operators(job, model, err)) return model;
    onnx_close(model);
    return NULL;
}

bool job_state_pairs(Job *job, const OnnxModel *model, StatePairs *pairs, Error *err) {
    return onnx_state_pairs(job->arena, model, record_text(job->record, "state"), pairs, err) || error_misused(err);
}
