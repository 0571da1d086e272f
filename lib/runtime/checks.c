// Checks the tensors that a context is given.
#include "runtime/runtime.h"

#include "base/attempt.h"
#include "program/inputs.h"

#include <inttypes.h>

bool tensor_is_too_large(const Tensor *tensor) {
    double bytes = dtype_bytes(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (double)MAX(tensor->dims[axis], 1);
    return bytes > (double)LARGEST_BUFFER;
}

typedef struct Misfit {
    Arena arena;
    const InputSpec *spec;
    const Tensor *tensor;
} Misfit;

static bool report_misfit(void *context, Error *err) {
    Misfit *misfit = context;
    const Tensor *tensor = misfit->tensor;
    return error_set(err, "input \"%s\" is %s %s, and the plan takes %s", misfit->spec->name, dtype_name(tensor->type),
                     dims_text(&misfit->arena, tensor->rank, tensor->dims), input_text(&misfit->arena, misfit->spec));
}

bool input_fits(const Port *port, const Tensor *tensor, Error *err) {
    InputSpec spec = input_spec(port->name, port->type, &port->shape);
    if (!dtype_name(tensor->type) || tensor->rank < 0 || tensor->rank > MAX_RANK)
        return error_set(err, "input \"%s\" is given type number %d and rank %d", port->name, tensor->type,
                         tensor->rank);
    if (tensor->type == port->type && input_takes(&spec, tensor->rank, tensor->dims) && !tensor_is_too_large(tensor))
        return tensor->data || !tensor_count(tensor) || error_set(err, "input \"%s\" is given no data", port->name);
    Misfit misfit = {.spec = &spec, .tensor = tensor};
    attempt(&misfit.arena, report_misfit, &misfit, err);
    arena_free(&misfit.arena);
    return false;
}

bool output_fits(const Port *port, size_t bytes, size_t capacity, Error *err) {
    return bytes <= capacity ||
           error_set(err, "output \"%s\" takes %zu bytes, and its memory has %zu", port->name, bytes, capacity);
}

// Names another axis that has the same symbol and a different size.
static bool report_disagreement(const Context *context, int input, int axis, Error *err) {
    const Port *ports = context->program->inputs.items;
    Dim size = ports[input].shape.dims[axis];
    int64_t given = context->inputs[input].tensor.dims[axis];
    for (int other = 0; other < context->program->inputs.count; other++)
        for (int k = 0; k < ports[other].shape.rank; k++)
            if (ports[other].shape.dims[k] == size && context->inputs[other].tensor.dims[k] != given)
                return error_set(
                    err,
                    "axis %d of input \"%s\" is %" PRId64 " and axis %d of \"%s\" is %" PRId64 ", but both are \"%s\"",
                    axis, ports[input].name, given, k, ports[other].name, context->inputs[other].tensor.dims[k],
                    context->program->dims->symbols.items[size->value].name);
    return true;
}

bool context_take_shapes(Context *context, Error *err) {
    const Program *program = context->program;
    for (int pass = 0; pass < 2; pass++) // sets them all, then sees that none was set to two values
        for (int i = 0; i < program->inputs.count; i++) {
            const Port *port = &program->inputs.items[i];
            if (!context->inputs[i].is_set) return error_set(err, "input \"%s\" has not been set", port->name);
            for (int axis = 0; axis < port->shape.rank; axis++) {
                if (port->shape.dims[axis]->kind != DIM_SYMBOL) continue;
                int64_t *symbol = &context->symbols[port->shape.dims[axis]->value],
                        given = context->inputs[i].tensor.dims[axis];
                if (pass && *symbol != given) return report_disagreement(context, i, axis, err);
                *symbol = given;
            }
        }
    return states_take_shapes(context, err);
}
