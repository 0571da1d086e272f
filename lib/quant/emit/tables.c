// Looks embeddings up in the INT8 weights of the output layer that they are tied to, so that they are stored once.
#include "fold/same.h"
#include "quant/emit/writer.h"

static const Layer *find_tied(Quantizer *q, const Layer *lookup) {
    const Wire *table = lookup->inputs.count == 2 ? lookup->inputs.items[0] : NULL;
    if (!onnx_is(lookup->node, "Gather") || onnx_int(lookup->node, "axis", 0) || !wire_is_float(table) ||
        !table->value->constant || table->value->shape.rank != 2 || wire_is_dequantized(table) ||
        !wire_is_data(lookup->outputs.items[0]))
        return NULL;
    const Dim *sizes = table->value->shape.dims;
    LIST_EACH (layer, q->network->layers) {
        const WeightedProduct *product = (*layer)->product;
        if (product && (*layer)->graph == lookup->graph && (*layer)->inputs.items[1]->value->shape.rank == 2 &&
            dim_is(sizes[0], product->outputs) && dim_is(sizes[1], product->channels) &&
            have_same_data(q->g, cast(q->g, table->value, TYPE_F32),
                           reshape(q->g, product->weights, table->value->shape)))
            return *layer;
    }
    return NULL;
}

const Layer *tied_product(Quantizer *q, const Layer *lookup) {
    if (!q->tied) {
        q->tied = NEW_ARRAY(q->arena, const Layer *, q->network->layers.count);
        LIST_EACH (layer, q->network->layers) q->tied[(*layer)->id] = find_tied(q, *layer);
    }
    return q->tied[lookup->id];
}

// The codes are of weights that undo their input's smoothing, so that is applied again.
OnnxNode *write_lookup(ModelWriter *e, const Layer *lookup, const Layer *product) {
    const Rounded *rounded = layer_rounded(e->q, product, PRECISION_INT8);
    const char *stem = lookup->name, *ids = lookup->inputs.items[1]->name, *codes = rounded->weights;
    if (rounded->output_axis) codes = write_node(e, "Transpose", NAMES(codes), stem, "table")->output[0];
    codes = write_cast(e, write_node(e, "Gather", NAMES(codes, ids), stem, "codes")->output[0], TYPE_F32)->output[0];
    const char *last =
        add_initializer(e->q, e->model, part_name(e, stem, "last_axis"), &(Tensor){TYPE_I64, 1, {1}, &(int64_t){-1}});
    const char *scales = write_node(e, "Gather", NAMES(rounded->scales, ids), stem, "scales")->output[0];
    scales = write_node(e, "Unsqueeze", NAMES(scales, last), stem, "column")->output[0];
    OnnxNode *rows = write_node(e, "Mul", NAMES(codes, scales), stem, "rows");
    float *factors = activation_coding(e->q, product->activations.items[0], PRECISION_INT8)->factors;
    if (!factors) return rows;
    const char *by = add_initializer(e->q, e->model, part_name(e, stem, "factors"),
                                     &(Tensor){TYPE_F32, 1, {product->product->channels}, factors});
    return write_node(e, "Mul", NAMES(rows->output[0], by), stem, "restored");
}
