// Holds tensors against what a plan assumes of them, and loosens the assumptions.
#include "onnxruntime/feeds.h"

#include "onnx/edit.h"
#include "onnxruntime/import.h"

#include <string.h>

static int rank_in(const ShapeRanges *ranges, const char *name) {
    const NamedShape *shape =
        shapes_find(&ranges->opt, name) ?: shapes_find(&ranges->max, name) ?: shapes_find(&ranges->min, name);
    return shape ? shape->rank : UNSEEN;
}

void feed_start(HostFeed *feed, const ProviderSettings *settings, const OnnxValueInfo *declared,
                const OnnxTensor *preset) {
    const OnnxShape *shape = onnx_declared_shape(declared);
    bool is_input = map_get(&settings->inputs, declared->name);
    *feed = (HostFeed){declared,
                       {.rank = shape ? (int)shape->n_dim : rank_in(&settings->ranges, declared->name)},
                       .is_certain = is_input && shape,
                       .preset = preset,
                       .original = preset ? preset->raw_data.data : NULL};
    for (int axis = 0; axis < feed->sizes.rank; axis++) {
        const OnnxDimension *size = shape ? shape->dim[axis] : NULL;
        if (size && size->has_dim_value)
            feed->sizes.dims[axis] = size->dim_value;
        else
            feed->sizes.dims[axis] = is_input || (size && map_get(&settings->symbols, size->dim_param)) ? FREE : UNSEEN;
    }
}

bool feed_is_known(const HostFeed *feed) {
    bool known = feed->sizes.rank != UNSEEN;
    for (int axis = 0; axis < feed->sizes.rank; axis++) known &= feed->sizes.dims[axis] != UNSEEN;
    return known || feed->preset;
}

static bool is_preset(HostFeed *feed, const Tensor *given) {
    const OnnxTensor *preset = feed->preset;
    if (preset->n_dims != (size_t)given->rank) return false;
    for (int axis = 0; axis < given->rank; axis++)
        if (preset->dims[axis] != given->dims[axis]) return false;
    // ONNX Runtime passes a large default in the memory that it loaded it into, and never writes there.
    // It copies the smallest, whose first address may then become anyone's.
    enum { LEAST_SHARED_BYTES = 128 };
    size_t bytes = preset->raw_data.len;
    bool is_original = given->data == feed->original && bytes >= LEAST_SHARED_BYTES;
    if (is_original && feed->is_confirmed) return true;
    if (bytes && memcmp(given->data, preset->raw_data.data, bytes) != 0) return false;
    if (is_original) feed->is_confirmed = true;
    return true;
}

bool feed_takes(HostFeed *feed, const Tensor *given) {
    if (feed->preset) return is_preset(feed, given);
    if (feed->sizes.rank != given->rank) return false;
    for (int axis = 0; axis < given->rank; axis++)
        if (feed->sizes.dims[axis] != FREE && feed->sizes.dims[axis] != given->dims[axis]) return false;
    return true;
}

void feed_widen(HostFeed *feed, const Tensor *given) {
    if (feed_takes(feed, given)) return;
    feed->preset = NULL;
    FeedShape *sizes = &feed->sizes;
    for (int axis = 0; axis < given->rank; axis++) {
        int64_t *size = &sizes->dims[axis];
        if (sizes->rank == UNSEEN || (sizes->rank == given->rank && *size == UNSEEN))
            *size = given->dims[axis];
        else if (sizes->rank != given->rank || *size != given->dims[axis])
            *size = FREE;
    }
    sizes->rank = given->rank;
}

void feed_fix(HostFeed *feed, const Tensor *given) {
    if (!feed->is_certain) memcpy(feed->sizes.dims, given->dims, given->rank * sizeof *given->dims);
}

OnnxValueInfo *feed_describe(const HostFeed *feed, OnnxModel *model) {
    const OnnxValueInfo *declared = feed->declared;
    OnnxValueInfo *info =
        onnx_value_info(model, declared->name, value_type(declared), feed->sizes.dims, (int)feed->sizes.rank);
    const OnnxShape *named = onnx_declared_shape(declared);
    for (int axis = 0; named && named->n_dim == (size_t)feed->sizes.rank && axis < feed->sizes.rank; axis++)
        if (feed->sizes.dims[axis] == FREE)
            info->type->tensor_type->shape->dim[axis]->dim_param = named->dim[axis]->dim_param;
    return info;
}
