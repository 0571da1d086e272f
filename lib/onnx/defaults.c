// Finds the inputs that have a default value, and tells them from weights that an exporter listed as inputs.
#include "onnx/model.h"

enum { FIRST_IR_WITH_DEFAULTS = 4 }; // before it, every initializer had to be listed
enum { MOST_OPEN = 8 };              // more are an exporter's list, and no person's choice

// The number of its elements if it has two axes longer than 1; else 0.
static double matrix_elements(const OnnxTensor *tensor) {
    int long_axes = 0;
    double count = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        long_axes += tensor->dims[axis] > 1;
        count *= (double)tensor->dims[axis];
    }
    return long_axes > 1 ? count : 0;
}

OnnxDefaults onnx_defaults(Arena *arena, const OnnxModel *model) {
    const OnnxGraph *graph = model->graph;
    Map dense = {.arena = arena};
    OnnxValues listed = {0};
    double in_all = 0, in_listed = 0;
    if (model->proto->ir_version < FIRST_IR_WITH_DEFAULTS) return (OnnxDefaults){0};
    for (size_t i = 0; i < graph->n_initializer; i++) {
        map_put(&dense, graph->initializer[i]->name, graph->initializer[i]);
        in_all += matrix_elements(graph->initializer[i]);
    }
    for (size_t i = 0; i < graph->n_input; i++) {
        const OnnxTensor *tensor = map_get(&dense, graph->input[i]->name);
        if (!tensor) continue;
        map_put(&dense, tensor->name, NULL);
        LIST_PUSH(arena, listed, graph->input[i]);
        in_listed += matrix_elements(tensor);
    }
    bool are_weights = 2 * in_listed > in_all || listed.count > MOST_OPEN;
    return are_weights ? (OnnxDefaults){.frozen = listed} : (OnnxDefaults){.open = listed};
}
