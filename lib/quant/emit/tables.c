// Looks embeddings up in the INT8 weights of the output layer that they are tied to, so that they are stored once.
#include "quant/emit/writer.h"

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
