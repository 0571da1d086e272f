// The steps that scikit-learn's exporter and old converters put around a network's products.
#include "lower/families.h"

// Picks along the last axis. A vector counts as one row.
static Value *lower_extractor(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 1, MAX_RANK);
    if (x->shape.rank == 1) x = insert_axis(g, x, 0);
    return take(g, x, last_axis(x), from_end(g, flatten(g, input(n, 1)), last_size(x)));
}

static Value *lower_scaler(Graph *g, Node *n) {
    Value *x = cast(g, input(n, 0), TYPE_F32), *offset = attr_floats(n, "offset"), *scale = attr_floats(n, "scale");
    if (offset) x = subtract(g, x, offset);
    return scale ? multiply(g, x, scale) : x;
}

const Operator features_operators[] = {
    OPERATOR(MACHINE_LEARNING "ArrayFeatureExtractor", lower_extractor),
    OPERATOR(MACHINE_LEARNING "Scaler", lower_scaler),
    OPERATOR("ImageScaler", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("Scale", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("Affine", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("ScaledTanh", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("ParametricSoftplus", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("DynamicSlice", lower_by_parts, .note = "withdrawn at opset 10"),
    OPERATOR("Crop", lower_by_parts, .note = "withdrawn at opset 10"),
    {0},
};
