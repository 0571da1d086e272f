// Finds the embeddings that are an output layer's weights too.
#include "quant/scales/tied.h"
#include "fold/same.h"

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

bool is_looked_up(Quantizer *q, const Layer *product) {
    LIST_EACH (layer, q->network->layers)
        if (tied_product(q, *layer) == product) return true;
    return false;
}
