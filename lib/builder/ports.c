// Settles what a request asks of each input and output, and applies it to the graph.
#include "builder/ports.h"

#include "compile/rewrites/rebatch.h"
#include "data/image.h"
#include "graph/build.h"
#include "lower/states.h"

#include <string.h>

typedef struct Porter {
    Arena *arena;
    const OnnxModel *model;
    const PortRequest *request;
    InputRequest inputs; // with the model's own batch
    Strings kept;        // the inputs whose shapes all have that batch
    PortFormats outputs;
    const char *image; // if it has been folded
} Porter;

// -1 unless the model fixes it.
static int64_t declared_batch(const Porter *porter, const char *name) {
    OnnxValues inputs = onnx_fed_inputs(porter->arena, porter->model->graph);
    LIST_EACH (input, inputs) {
        const OnnxShape *shape = strcmp((*input)->name, name) ? NULL : onnx_declared_shape(*input);
        if (shape && shape->n_dim && shape->dim[0]->has_dim_value) return shape->dim[0]->dim_value;
    }
    return -1;
}

static bool asks_for_other_batch(const Porter *porter, const char *name) {
    const ShapeRanges *ranges = &porter->request->ranges;
    const Shapes *lists[] = {&ranges->min, &ranges->opt, &ranges->max};
    int64_t declared = declared_batch(porter, name);
    for (int i = 0; i < COUNT_OF(lists); i++) {
        const NamedShape *shape = shapes_find(lists[i], name);
        if (declared > 0 && shape && shape->rank && shape->dims[0] != declared) return true;
    }
    return false;
}

// Puts the model's own batch back in a list, and sets *size to the one that it asked for, if any.
static bool take_batch(Porter *porter, Shapes *shapes, int64_t *size, Error *err) {
    shapes->items = arena_copy(porter->arena, shapes->items, shapes->count * sizeof *shapes->items);
    LIST_EACH (shape, *shapes) {
        if (!asks_for_other_batch(porter, shape->name)) {
            LIST_PUSH(porter->arena, porter->kept, shape->name);
            continue;
        }
        if (*size >= 0 && *size != shape->dims[0])
            return error_set(err, "the shapes ask for batches of both %lld and %lld", (long long)*size,
                             (long long)shape->dims[0]);
        *size = shape->dims[0];
        shape->dims[0] = declared_batch(porter, shape->name);
    }
    return true;
}

static bool settle_batch(Porter *porter, Error *err) {
    ShapeRanges *ranges = &porter->inputs.ranges;
    int64_t low = -1, typical = -1, high = -1, batch = porter->request->batch;
    if (!take_batch(porter, &ranges->min, &low, err) || !take_batch(porter, &ranges->opt, &typical, err) ||
        !take_batch(porter, &ranges->max, &high, err))
        return false;
    bool is_asked = low >= 0 || typical >= 0 || high >= 0;
    if (batch && is_asked) return error_set(err, "--batch and the shapes both change the batch");
    if (!is_asked) {
        porter->inputs.rows = fixed_axis(batch);
        porter->kept.count = 0;
        return true;
    }
    InputAxis rows = {low < 0 ? 1 : low,
                      typical >= 0 ? typical
                      : high >= 0  ? high
                                   : low,
                      high < 0 ? INT32_MAX : high, "rows"};
    porter->inputs.rows = rows;
    return (rows.high && rows.low <= rows.typical && rows.typical <= rows.high) ||
           error_set(err, "the batches of the min, opt and max shapes must not fall, or all be 0");
}

// Gives each format of a list the name of its port. One format alone stands for every port that it suits.
static bool name_formats(Arena *arena, PortFormats *formats, const InputSpecs *ports, Error *err) {
    bool is_alone = formats->count == 1 && !formats->items[0].name && ports->count > 1;
    PortFormats named = {0};
    if (is_alone) {
        LIST_EACH (port, *ports) {
            PortFormat format = formats->items[0];
            bool is_integer = format.type == TYPE_I32 || format.type == TYPE_I64;
            if (format.type &&
                (is_integer ? port->type != TYPE_I32 && port->type != TYPE_I64 : !dtype_is_float(port->type)))
                format.type = TYPE_NONE;
            format.name = port->name;
            format.channels_last &= port->rank > 3;
            if (!format.type) format.scale = format.zero = 0;
            LIST_PUSH(arena, named, format);
        }
        *formats = named;
    }
    if (formats->count && !formats->items[0].name && formats->count != ports->count) {
        error_set(err, "there are %d formats for %d tensors", formats->count, ports->count);
        return error_hint(err, "one for each, one for all, or NAME=FORMAT for some");
    }
    for (int i = 0; i < formats->count; i++) {
        PortFormat *format = &formats->items[i];
        if (!format->name) format->name = ports->items[i].name;
        format->name = arena_printf(arena, "%s", format->name);
        if (!inputs_find(ports, format->name)) {
            error_set(err, "none is named \"%s\"", format->name);
            return error_hint(err, "onnx-info lists the names");
        }
    }
    return true;
}

static bool read_number(Graph *g, const char *name, double *number) {
    Number known;
    const Value *x = name ? map_get(&g->named, name) : NULL;
    if (!x || !known_number(x, &known)) return false;
    *number = number_real(x->type, known);
    return true;
}

// Codes take the scale of the QuantizeLinear that reads an input, or of the DequantizeLinear that gives an output.
static bool take_model_scale(const Porter *porter, Graph *g, PortFormat *format, bool is_input) {
    const char *name = format->name;
    const OnnxGraph *graph = porter->model->graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        const OnnxNode *node = graph->node[is_input ? i : graph->n_node - 1 - i];
        if (!node->n_input || !node->n_output || strcmp(is_input ? node->input[0] : node->output[0], name) != 0)
            continue;
        if (onnx_is(node, "Cast")) name = is_input ? node->output[0] : node->input[0];
        if (!onnx_is(node, is_input ? "QuantizeLinear" : "DequantizeLinear")) continue;
        const Value *codes = map_get(&g->named, is_input ? node->output[0] : node->input[0]);
        if (codes && codes->type == format->type &&
            (!onnx_input(node, 2) || read_number(g, onnx_input(node, 2), &format->zero)) &&
            read_number(g, onnx_input(node, 1), &format->scale))
            return true;
    }
    return false;
}

static bool fold_image(Porter *porter, const InputSpec *port, PortFormat *format) {
    ImageSpec image;
    InputSpecs alone = {(InputSpec *)port, 1, 1};
    if (!porter->request->image || !image_spec_parse(porter->request->image, &image, &(Error){0})) return false;
    image.companions.count = 0;
    if (!image_spec_bind(&image, &alone, &(Error){0})) return false;
    format->channels = image.channels;
    format->channel_axis = image.channels_last ? port->rank - 1 : port->rank - 3;
    for (int i = 0; i < image.channels; i++) {
        format->gains[i] = (float)(image.range / UINT8_MAX / image.std[i]);
        format->offsets[i] = (float)(-image.mean[i] / image.std[i]);
    }
    porter->image = porter->request->image;
    return true;
}

static bool settle_format(Porter *porter, Graph *g, const InputSpec *port, PortFormat *format, bool is_input,
                          Error *err) {
    if (format->channels_last && port->rank < 3)
        return error_set(err, "it has %d axes, too few to put its channels last", port->rank);
    if (format->type == port->type && !format->scale) format->type = TYPE_NONE;
    if (!format->type) return true;
    bool is_code = dtype_bytes(format->type) == 1 && format->type != TYPE_BOOL;
    if (!dtype_is_float(port->type)) {
        bool suits = !format->scale && !dtype_is_float(format->type) &&
                     (is_input || type_holds(format->type, port->type) || format->type == TYPE_I32);
        return suits ||
               error_set(err, "it is %s, and cannot become %s", dtype_name(port->type), dtype_name(format->type));
    }
    if (!is_code)
        return dtype_is_float(format->type) ||
               error_set(err, "it is %s, and cannot become %s", dtype_name(port->type), dtype_name(format->type));
    bool takes_pixels = is_input && format->type == TYPE_U8;
    if (format->scale || (takes_pixels && fold_image(porter, port, format)) ||
        take_model_scale(porter, g, format, is_input) || takes_pixels)
        return true;
    error_set(err, "the model gives it no one scale for %s", dtype_name(format->type));
    return error_hint(err, "add :scale=X, the value of one step");
}

static bool settle_formats(Porter *porter, Graph *g, bool is_input, PortFormats *formats, Error *err) {
    InputSpecs ports = is_input ? graph_input_specs(g) : (InputSpecs){0};
    ports.count = inputs_required(&ports);
    for (int i = 0; !is_input && i < g->top->results.count; i++) {
        const Value *x = g->top->results.items[i];
        LIST_PUSH(porter->arena, ports,
                  (InputSpec){.name = g->output_names.items[i], .type = x->type, .rank = x->shape.rank});
    }
    const char *kind = is_input ? "input" : "output";
    if (!formats_parse(porter->arena, is_input ? porter->request->inputs : porter->request->outputs, formats, err) ||
        !name_formats(porter->arena, formats, &ports, err))
        return error_context(err, "the %s formats", kind);
    LIST_EACH (format, *formats)
        if (!settle_format(porter, g, inputs_find(&ports, format->name), format, is_input, err))
            return error_context(err, "%s \"%s\"", kind, format->name);
    return true;
}

static void convert_outputs(Graph *g, void *context) {
    const Porter *porter = context;
    LIST_EACH (format, porter->outputs) {
        for (int i = 0; i < g->top->results.count; i++) {
            Value **x = &g->top->results.items[i];
            if (strcmp(g->output_names.items[i], format->name) != 0) continue;
            if (format->scale)
                *x = quantize(g, *x, real(g, TYPE_F32, format->scale), real(g, format->type, format->zero),
                              format->type);
            else if (format->type)
                *x = cast(g, *x, format->type);
            if (format->channels_last) *x = move_axis(g, *x, 1, (*x)->shape.rank - 1);
        }
    }
}

static void change_batch(Graph *g, void *context) {
    const Porter *porter = context;
    const InputAxis *rows = &porter->inputs.rows;
    InputSpecs inputs = graph_input_specs(g);
    bool *kept = NEW_ARRAY(&g->arena, bool, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        kept[i] = inputs.items[i].fallback;
        LIST_EACH (name, porter->kept) kept[i] |= !strcmp(*name, inputs.items[i].name);
    }
    Value **twins = rebatch(g, rows->low == rows->high ? dim(g, rows->low) : g->dims->symbols.items[0].dim, kept);
    const OnnxGraph *graph = porter->model->graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        for (size_t k = 0; k < graph->node[i]->n_output; k++) {
            const Value *former = map_get(&g->named, graph->node[i]->output[k]);
            if (former && twins[former->id]) map_put(&g->named, graph->node[i]->output[k], twins[former->id]);
        }
    }
    for (int i = 0; i < inputs.count; i++) {
        const Dim *sizes = g->top->parameters.items[i]->shape.dims;
        if (asks_for_other_batch(porter, inputs.items[i].name) && rows->low != inputs.items[i].axes[0].low &&
            dim_is(sizes[0], inputs.items[i].axes[0].low))
            graph_fail(g, "the first axis of \"%s\" is no batch", inputs.items[i].name);
    }
}

static void settle_states(Graph *g, void *context) {
    const PortRequest *request = ((const Porter *)context)->request;
    describe_states(g, &request->wishes.states, request->wishes.state_capacity, &request->ranges.opt);
}

static bool adapt(Porter *porter, Graph *g, Error *err) {
    if (porter->inputs.rows.high && !graph_try(g, change_batch, porter, err)) {
        error_context(err, "the model's fixed batch cannot be changed");
        error_hint(err, "the model's own first sizes, or export it with a free batch");
        return error_misused(err);
    }
    g->block = g->top; // which a new batch has replaced
    return graph_try(g, convert_outputs, porter, err) && graph_try(g, settle_states, porter, err);
}

Graph *lower_as_requested(Arena *arena, const OnnxModel *model, const PortRequest *request, PortRequest *settled,
                          Error *err) {
    Porter porter = {arena, model, request, .inputs = {request->ranges, .wishes = request->wishes}};
    *settled = (PortRequest){0};
    Graph *g = settle_batch(&porter, err) || error_misused(err) ? lower_with_inputs(model, &porter.inputs, err) : NULL;
    if (!g) return NULL;
    bool done = (settle_formats(&porter, g, true, &porter.inputs.formats, err) &&
                 settle_formats(&porter, g, false, &porter.outputs, err)) ||
                error_misused(err);
    if (done && porter.inputs.formats.count) {
        graph_free(g);
        if (!(g = lower_with_inputs(model, &porter.inputs, err))) return NULL;
    }
    if (!done || !adapt(&porter, g, err)) {
        graph_free(g);
        return NULL;
    }
    if (porter.inputs.rows.high || request->inputs || request->outputs)
        *settled = (PortRequest){request->ranges, request->batch, formats_text(arena, &porter.inputs.formats),
                                 formats_text(arena, &porter.outputs), .image = porter.image};
    return g;
}
