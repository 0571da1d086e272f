// The forms of a tensor. It keeps its name for as long as it keeps its meaning, in whichever float type, and its other
// forms are made when first read.
#include "quant/emit/writer.h"

const char *part_name(ModelWriter *e, const char *stem, const char *suffix) {
    return arena_printf(&e->model->arena, "%s/%s", stem, suffix);
}

OnnxNode *write_node(ModelWriter *e, const char *op_type, const char *const *inputs, const char *stem,
                     const char *suffix) {
    return onnx_add_node(e->model, e->graph, op_type, inputs, part_name(e, stem, suffix));
}

OnnxNode *write_cast(ModelWriter *e, const char *name, DType type) {
    OnnxNode *node = write_node(e, "Cast", NAMES(name), name, dtype_name(type));
    onnx_set_int(e->model, node, "to", type);
    return node;
}

const char *write_number(ModelWriter *e, const char *stem, const char *suffix, DType type, double value) {
    int64_t element = 0;
    number_store(type, &element, 0,
                 dtype_is_float(type) ? (Number){.real = value} : (Number){.integer = (int64_t)value});
    return add_initializer(e->q, e->model, part_name(e, stem, suffix), &(Tensor){.type = type, .data = &element});
}

// Multiplies or adds by a value for each of an activation's channels, or by a scalar when those are all alike.
static const char *by_channel(ModelWriter *e, const char *op_type, const char *x, const Activation *activation,
                              const float *values, const char *suffix) {
    if (!values) return x;
    Tensor tensor = {
        TYPE_F32, activation->wire->value->shape.rank - activation->axis, {activation->channels}, (void *)values};
    for (int k = 1; k < tensor.rank; k++) tensor.dims[k] = 1;
    bool are_alike = true;
    for (int64_t c = 1; c < activation->channels; c++) are_alike &= values[c] == values[0];
    if (are_alike) tensor.rank = 0;
    const char *constant =
        add_initializer(e->q, e->model, part_name(e, part_name(e, activation->wire->name, suffix), "by"), &tensor);
    return write_node(e, op_type, NAMES(x, constant), activation->wire->name, suffix)->output[0];
}

static const char *convert_constant(ModelWriter *e, const Wire *wire, DType type) {
    Tensor tensor = {type, wire->value->shape.rank, .data = fold_scratch(e->q, cast(e->q->g, wire->value, type))};
    for (int k = 0; k < tensor.rank; k++) tensor.dims[k] = wire->value->shape.dims[k]->value;
    const char *name = add_initializer(e->q, e->model, part_name(e, wire->name, dtype_name(type)), &tensor);
    arena_free(&e->q->scratch);
    return name;
}

// A tensor's forms are made in the graph that computes it, so that all its readers can share them. Returns the graph to
// go back to.
static OnnxGraph *enter_graph_of(ModelWriter *e, const Wire *wire) {
    OnnxGraph *current = e->graph;
    const Layer *beside = wire->writer ? wire->writer : wire->beside;
    e->graph = beside ? e->nodes.items[beside->id].graph : e->model->graph;
    return current;
}

const char *form_as(ModelWriter *e, const Wire *wire, DType type) {
    Forms *forms = &e->forms[wire->id];
    if (forms->type == type) return forms->name;
    const char **form = type == TYPE_F16 ? &forms->half : type == TYPE_F32 ? &forms->single : &forms->original;
    if (*form) return *form;
    if (wire->value->constant && !wire_is_dequantized(wire)) return *form = convert_constant(e, wire, type);
    OnnxGraph *current = enter_graph_of(e, wire);
    *form = write_cast(e, forms->name, type)->output[0];
    e->graph = current;
    return *form;
}

void define_wire(ModelWriter *e, const Wire *wire, OnnxNode *node, int slot, DType type) {
    bool casts_back = wire->pinned && type != wire->value->type;
    const char *name = casts_back ? onnx_unique_name(e->model, "%s/%s", wire->name, dtype_name(type)) : wire->name;
    onnx_set_output(e->model, node, (size_t)slot, name);
    Forms *forms = &e->forms[wire->id];
    *forms = (Forms){.name = name, .type = type};
    if (!casts_back) return;
    onnx_set_output(e->model, write_cast(e, name, wire->value->type), 0, wire->name);
    if (wire->value->type == TYPE_F32) forms->single = wire->name;
}

// ONNX Runtime copies a pair to the far side of a MaxPool, or of the Reshape that it puts before a MatMul and an Add of
// a vector. It then makes the copy unsigned, and finds it mistyped. It leaves a DQ with no zero point signed.
static bool is_copied_by_runtime(const Activation *activation) {
    LIST_EACH (each, activation->readers) {
        const Layer *reader = *each;
        if (reader->role == ROLE_READER && onnx_is(reader->node, "MaxPool")) return true;
        if (!reader->product || activation->wire->value->shape.rank < 3 || !onnx_is(reader->node, "MatMul")) continue;
        LIST_EACH (next, reader->product->result->readers) {
            LIST_EACH (term, (*next)->inputs)
                if (onnx_is((*next)->node, "Add") && wire_is_float(*term) && (*term)->value->shape.rank == 1)
                    return true;
        }
    }
    return false;
}

const char *write_pair(ModelWriter *e, const char *name, const Wire *wire, const Coding *coding) {
    bool is_at_risk = coding->type == TYPE_I8 && is_copied_by_runtime(wire->activation);
    bool turns_unsigned = is_at_risk && coding->zero_point;
    DType type = turns_unsigned ? TYPE_U8 : coding->type;
    const char *stem = part_name(e, wire->name, dtype_name(type));
    const char *scale = write_number(e, stem, "scale", TYPE_F32, coding->scale);
    const char *zero = write_number(e, stem, "zero_point", type, coding->zero_point + 128 * turns_unsigned);
    const char *codes = write_node(e, "QuantizeLinear", NAMES(name, scale, zero), stem, "quantized")->output[0];
    if (is_at_risk && !turns_unsigned) zero = NULL;
    return write_node(e, "DequantizeLinear", NAMES(codes, scale, zero), stem, "dequantized")->output[0];
}

const char *write_coding(ModelWriter *e, const char *name, const Activation *activation, const Coding *coding) {
    name = by_channel(e, "Mul", name, activation, coding->factors, "smoothed");
    name = by_channel(e, "Add", name, activation, coding->shifts, "shifted");
    return coding->type ? write_pair(e, name, activation->wire, coding) : name;
}

const char *coded_form(ModelWriter *e, const Activation *activation, Precision precision) {
    const Wire *wire = activation->wire;
    const char **coded = &e->forms[wire->id].coded[precision];
    if (*coded) return *coded;
    const Coding *coding = activation_coding(e->q, activation, precision);
    OnnxGraph *current = enter_graph_of(e, wire);
    *coded = write_coding(e, form_as(e, wire, TYPE_F32), activation, coding);
    e->graph = current;
    return *coded;
}

const char *write_decoding(ModelWriter *e, const Activation *activation, const float *drifts) {
    const Coding *coding = activation_coding(e->q, activation, PRECISION_INT8);
    float *inverses = coding->factors ? NEW_ARRAY(&e->model->arena, float, activation->channels) : NULL;
    float *offsets = coding->shifts ? NEW_ARRAY(&e->model->arena, float, activation->channels) : NULL;
    for (int64_t c = 0; inverses && c < activation->channels; c++) inverses[c] = 1 / coding->factors[c];
    for (int64_t c = 0; offsets && c < activation->channels; c++)
        offsets[c] = -coding->shifts[c] - (drifts ? drifts[c] : 0);
    const char *name =
        by_channel(e, "Add", coded_form(e, activation, PRECISION_INT8), activation, offsets, "unshifted");
    return by_channel(e, "Mul", name, activation, inverses, "restored");
}

// Drifts go with the shifts, so a tensor that has no shifts keeps them, and costs no more to read.
const char *restored_form(ModelWriter *e, const Activation *activation) {
    const char **restored = &e->forms[activation->wire->id].restored;
    if (*restored) return *restored;
    OnnxGraph *current = enter_graph_of(e, activation->wire);
    *restored = write_decoding(e, activation, activation_coding(e->q, activation, PRECISION_INT8)->drifts);
    e->graph = current;
    return *restored;
}
