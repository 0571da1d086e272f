// Makes a graph's inputs from their declared types and the user's shape ranges, and its outputs.
#include "lower/ports.h"
#include "lower/compose.h"
#include "lower/sequence.h"
#include "lower/ties.h"
#include "program/inputs.h"

#include <inttypes.h>
#include <string.h>

static const char *sizes_name(Graph *g, const char *name) { return arena_printf(&g->arena, "%s.sizes", name); }

// An optional input is one that must be given.
static const OnnxType *without_optional(const OnnxType *type) {
    return type && type->optional_type ? type->optional_type->elem_type : type;
}

static bool is_sequence(const OnnxValueInfo *info) {
    const OnnxType *type = without_optional(info->type);
    return type && type->sequence_type;
}

// Exporters write these for a size that has no name; it is not equal to others so marked.
static const char *size_name(const char *given) {
    static const char *const anonymous[] = {"", "?", "*", "-1", "None"};
    for (int i = 0; i < COUNT_OF(anonymous); i++)
        if (!strcmp(given, anonymous[i])) return NULL;
    return given;
}

// Where the user gives no sizes, kernels are tuned for one sample: a sentence, or an image.
static InputAxis guessed_axis(const char *symbol, int axis, int rank) {
    return (InputAxis){.typical = axis == 0 ? 1 : rank >= 4 ? 224 : 128, .high = INT32_MAX, .symbol = symbol};
}

static int rank_from_ranges(Graph *g, const char *name, const ShapeRanges *ranges) {
    const Shapes *lists[] = {&ranges->opt, &ranges->max, &ranges->min};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        const NamedShape *given = shapes_find(lists[i], name);
        if (given) return given->rank;
    }
    error_set(g->err, "input \"%s\" does not declare how many axes it has", name);
    error_hint(g->err, "give a shape for it with --opt-shapes");
    graph_raise(g);
}

static InputSpec declared_input(Graph *g, const OnnxValueInfo *info, const ShapeRanges *ranges) {
    const OnnxType *type = without_optional(info->type);
    int stacked = is_sequence(info);
    if (stacked) type = type->sequence_type->elem_type;
    if (!type || !type->tensor_type) graph_fail(g, "input \"%s\" is no tensor or sequence of tensors", info->name);
    InputSpec spec = {.name = info->name, .type = (DType)type->tensor_type->elem_type};
    if (!dtype_name(spec.type))
        graph_fail(g, "input \"%s\" is of type %s, which is not supported", info->name, onnx_type_name(spec.type));
    const OnnxShape *shape = type->tensor_type->shape;
    spec.rank = shape ? (int)MIN(shape->n_dim, MAX_RANK + 1) + stacked : rank_from_ranges(g, info->name, ranges);
    if (spec.rank > MAX_RANK) graph_fail(g, "input \"%s\" has more than %d axes, the limit", info->name, MAX_RANK);
    int64_t count = 1;
    for (int k = 0; k < spec.rank; k++) {
        const OnnxDimension *size = shape && k >= stacked ? shape->dim[k - stacked] : NULL;
        bool fixed = size && size->has_dim_value && size->dim_value >= 0;
        const char *symbol = size && !stacked ? size_name(size->dim_param) : NULL;
        spec.axes[k] = fixed ? fixed_axis(size->dim_value) : guessed_axis(symbol, k, spec.rank);
        if (fixed && (__builtin_mul_overflow(count, MAX(size->dim_value, 1), &count) || count > ONNX_MAX_ELEMENTS))
            graph_fail(g, "input \"%s\" has more than %" PRId64 " elements, the limit", info->name, ONNX_MAX_ELEMENTS);
    }
    return spec;
}

static Shape input_shape(Graph *g, const InputSpec *spec, Map *symbols) {
    Shape shape = {.rank = spec->rank};
    for (int k = 0; k < spec->rank; k++) {
        const InputAxis *axis = &spec->axes[k];
        Dim size = axis->low == axis->high ? dim(g, axis->low) : axis->symbol ? map_get(symbols, axis->symbol) : NULL;
        if (!size) {
            const char *name = axis->symbol ? axis->symbol : arena_printf(&g->arena, "%s[%d]", spec->name, k);
            size = dim_symbol(g->dims, name, axis->low, MAX(MIN(axis->typical, axis->high), axis->low), axis->high);
            if (axis->symbol) map_put(symbols, name, size);
        }
        shape.dims[k] = size;
    }
    return shape;
}

static Value *channel_values(Graph *g, const PortFormat *format, const float *values, int rank) {
    Tensor tensor = {TYPE_F32, 1, {format->channels}, (void *)values};
    return along_axis(g, constant(g, &tensor), format->channel_axis, rank);
}

// Returns what the model is to see of it.
static Value *add_input(Graph *g, const InputSpec *spec, Shape shape, const PortFormats *formats) {
    static const PortFormat as_declared;
    const PortFormat *format = &as_declared;
    LIST_EACH (each, *formats)
        if (!strcmp(each->name, spec->name)) format = each;
    int last = shape.rank - 1;
    Shape stored = shape;
    for (int axis = 1; format->channels_last && axis <= last; axis++) stored.dims[axis] = shape.dims[axis % last + 1];
    Value *x = graph_input(g, spec->name, format->type ? format->type : spec->type, stored);
    if (format->channels_last) x = move_axis(g, x, last, 1);
    if (format->scale)
        x = dequantize(g, x, real(g, TYPE_F32, format->scale), format->zero ? real(g, x->type, format->zero) : NULL);
    if (format->channels)
        x = add(g, multiply(g, cast(g, x, TYPE_F32), channel_values(g, format, format->gains, shape.rank)),
                channel_values(g, format, format->offsets, shape.rank));
    return cast(g, x, spec->type);
}

// One that declares no shape has its default's.
static InputSpec input_with_default(Graph *g, const OnnxValueInfo *info, const OnnxTensor *proto) {
    Tensor *tensor = NEW(&g->arena, Tensor);
    if (!onnx_tensor(&g->arena, proto, tensor, g->err)) graph_raise(g);
    bool has_shape = onnx_declared_shape(info);
    InputSpec spec = {.name = info->name, .type = tensor->type, .rank = tensor->rank};
    if (has_shape) spec = declared_input(g, info, &(ShapeRanges){0});
    for (int k = 0; k < MIN(spec.rank, tensor->rank); k++) {
        if (!has_shape) spec.axes[k] = fixed_axis(tensor->dims[k]);
        if (spec.axes[k].low != spec.axes[k].high) spec.axes[k].typical = MAX(tensor->dims[k], 1);
    }
    if (spec.type != tensor->type || !input_takes(&spec, tensor->rank, tensor->dims))
        graph_fail(g, "the default of input \"%s\" does not fit it", info->name);
    map_put(&g->defaults, info->name, tensor);
    spec.fallback = tensor;
    return spec;
}

static void add_defaults(Graph *g, const OnnxModel *model, bool freezes, InputSpecs *specs) {
    OnnxDefaults defaults = onnx_defaults(&g->arena, model);
    g->defaults.arena = &g->arena;
    LIST_EACH (info, defaults.frozen) LIST_PUSH(&g->arena, g->frozen, (*info)->name);
    if (!defaults.open.count) return;
    Map weights = onnx_weights(&g->arena, model->graph);
    LIST_EACH (info, defaults.open) {
        if (freezes)
            LIST_PUSH(&g->arena, g->frozen, (*info)->name);
        else
            LIST_PUSH(&g->arena, *specs, input_with_default(g, *info, map_get(&weights, (*info)->name)));
    }
}

Items add_inputs(Graph *g, const OnnxModel *model, InputChoices *choices) {
    const ShapeRanges *ranges = &choices->request->ranges;
    OnnxValues fed = onnx_fed_inputs(&g->arena, model->graph);
    InputSpecs specs = {0};
    LIST_EACH (info, fed) LIST_PUSH(&g->arena, specs, declared_input(g, *info, ranges));
    add_defaults(g, model, choices->freezes, &specs);
    if (choices->ties) choices->names_repeat = rename_sizes(&g->arena, &specs, choices->ties);
    if (!shape_ranges_apply(ranges, &specs, g->err)) graph_raise(g);
    LIST_EACH (spec, specs) {
        const int64_t *pinned = choices->pins ? map_get(choices->pins, spec->name) : NULL;
        for (int axis = 0; pinned && axis < spec->rank; axis++)
            if (pinned[axis]) spec->axes[axis] = fixed_axis(pinned[axis]);
    }
    Map symbols = {.arena = &g->arena};
    const InputAxis *rows = &choices->request->rows;
    if (rows->low != rows->high) dim_symbol(g->dims, rows->symbol, rows->low, rows->typical, rows->high);
    Items items = {0};
    for (int i = 0; i < specs.count; i++) {
        Item item = {.tensor = add_input(g, &specs.items[i], input_shape(g, &specs.items[i], &symbols),
                                         &choices->request->formats)};
        if (i < fed.count && is_sequence(fed.items[i])) {
            if (!item.tensor->shape.rank)
                graph_fail(g, "input \"%s\" is a sequence, not a scalar", specs.items[i].name);
            Shape rows = SHAPE(item.tensor->shape.dims[0], dim(g, last_axis(item.tensor)));
            item = packed_sequence(g, item.tensor, graph_input(g, sizes_name(g, specs.items[i].name), TYPE_I64, rows));
        }
        LIST_PUSH(&g->arena, items, item);
    }
    return items;
}

void add_outputs(Graph *g, const OnnxGraph *graph, Items results) {
    for (int i = 0; i < results.count; i++) {
        const char *name = graph->output[i]->name;
        Item item = results.items[i];
        if (!item.tensor && !item.sequence) graph_fail(g, "output \"%s\" is an empty optional", name);
        Sequence packed = item.sequence ? pack_sequence(g, item.sequence, 0) : (Sequence){.stack = item.tensor};
        graph_output(g, name, packed.stack);
        if (packed.sizes) graph_output(g, sizes_name(g, name), packed.sizes);
    }
}

InputSpecs graph_input_specs(Graph *g) {
    InputSpecs specs = {0};
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Value *x = g->top->parameters.items[i];
        InputSpec spec = input_spec(g->input_names.items[i], x->type, &x->shape);
        spec.fallback = map_get(&g->defaults, spec.name);
        LIST_PUSH(&g->arena, specs, spec);
    }
    return specs;
}
