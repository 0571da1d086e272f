// Renames outputs and adds inputs.
#include "quant/network/cut.h"

#include <string.h>

const char *set_output_aside(OnnxModel *model, OnnxNode *node, const char *name) {
    const char *aside = onnx_unique_name(model, "%s/own", name);
    for (size_t i = 0; i < node->n_output; i++)
        if (!strcmp(node->output[i], name)) onnx_set_output(model, node, i, aside);
    return aside;
}

void add_input_like(OnnxModel *model, const char *name, DType type, const Shape *shape) {
    int64_t dims[MAX_RANK];
    for (int k = 0; k < shape->rank; k++) dims[k] = dim_is_constant(shape->dims[k]) ? shape->dims[k]->value : -1;
    OnnxValueInfo *input = onnx_value_info(model, name, type, dims, shape->rank);
    for (int k = 0; k < shape->rank; k++)
        if (dims[k] < 0)
            onnx_declared_shape(input)->dim[k]->dim_param = arena_printf(&model->arena, "size %d", shape->dims[k]->id);
    ONNX_APPEND(model, model->graph, input, input);
}
