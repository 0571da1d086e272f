// Fills a larger picture with tiles from the samples, along each free axis after the first.
#include "quant/calibrate/mosaics.h"

#include "quant/calibrate/sequences.h"
#include "quant/network/runner.h"

#include <math.h>
#include <string.h>

enum { LARGEST_MOSAIC = 8 << 20 }; // bytes; the sides of a larger one are halved until it fits

typedef struct Tiler {
    Network *network;
    Tensor *shapes; // by input, of a mosaic; without data
    int64_t side;   // the longest that is more than any sample's; 0 if none is
    int device;
    Runner runner;
} Tiler;

static bool read_shapes(Tiler *tiler, const KeptSamples *kept, const Shapes *max_shapes, Error *err) {
    const InputSpecs *inputs = &tiler->network->inputs;
    double bytes = 0;
    for (int i = 0; i < inputs->count; i++) {
        Tensor *shape = &tiler->shapes[i];
        *shape = kept->items[0].tensors[i];
        for (int axis = 1; axis < shape->rank; axis++)
            if (!shapes_size(max_shapes, inputs, &inputs->items[i], axis, &shape->dims[axis], err)) return false;
        double own = dtype_bytes(shape->type);
        for (int axis = 0; axis < shape->rank; axis++) own *= (double)shape->dims[axis];
        bytes = fmax(bytes, own);
    }
    int halvings = (int)fmin(40, ceil(log2(fmax(1, bytes / LARGEST_MOSAIC)) / 2));
    for (int i = 0; i < inputs->count; i++)
        for (int axis = 1; axis < tiler->shapes[i].rank; axis++) {
            int64_t *size = &tiler->shapes[i].dims[axis], largest = 0;
            LIST_EACH (sample, *kept) largest = MAX(largest, sample->tensors[i].dims[axis]);
            *size = MAX(*size >> halvings, MIN(*size, largest));
            if (*size > largest) tiler->side = MAX(tiler->side, *size);
        }
    return true;
}

// Tiles have the size of the first one's sample. A smaller sample is repeated within its tile.
static Tensor tiled(Arena *arena, Tensor mosaic, const KeptSamples *samples, int first, int input) {
    const Tensor *grid = &samples->items[first].tensors[input];
    size_t bytes = dtype_bytes(mosaic.type);
    mosaic.data = arena_alloc(arena, tensor_bytes(&mosaic));
    for (int64_t i = 0, count = tensor_count(&mosaic); i < count; i++) {
        int64_t places[MAX_RANK], tile = 0, at = 0, rest = i;
        for (int axis = mosaic.rank - 1; axis >= 0; rest /= mosaic.dims[axis--]) {
            places[axis] = rest % mosaic.dims[axis];
            tile = tile * CEIL_DIV(mosaic.dims[axis], grid->dims[axis]) + places[axis] / grid->dims[axis];
        }
        const Tensor *from = &samples->items[(first + tile) % samples->count].tensors[input];
        for (int axis = 0; axis < mosaic.rank; axis++)
            at = at * from->dims[axis] + places[axis] % grid->dims[axis] % from->dims[axis];
        memcpy((char *)mosaic.data + i * bytes, (const char *)from->data + at * bytes, bytes);
    }
    return mosaic;
}

// Those of the kind that is asked for, with something in every input.
static KeptSamples usable_samples(const Network *network, const KeptSamples *kept, bool counted) {
    KeptSamples usable = {0};
    LIST_EACH (sample, *kept) {
        bool is_usable = sample->counted == counted;
        for (int i = 0; i < network->inputs.count; i++) is_usable &= tensor_count(&sample->tensors[i]) > 0;
        if (is_usable) LIST_PUSH(network->arena, usable, *sample);
    }
    return usable;
}

static void make_mosaics(Tiler *tiler, const KeptSamples *kept, JoinRequest *request) {
    Network *network = tiler->network;
    KeptSamples usable = usable_samples(network, kept, request->counted);
    int count = MIN(request->fewest, usable.count);
    for (int number = 0; number < count && request_affords_more(request); number++) {
        Tensor *tensors = NEW_ARRAY(network->arena, Tensor, network->inputs.count);
        for (int i = 0; i < network->inputs.count; i++)
            tensors[i] = tiled(network->arena, tiler->shapes[i], &usable, number * usable.count / count, i);
        Error refusal;
        if (!runner_run(&tiler->runner, tensors, &refusal)) return;
        request_add(network, request, tensors, tiler->side);
    }
}

bool join_pictures(Network *network, const KeptSamples *kept, const Shapes *max_shapes, JoinRequest *requests,
                   int count, Error *err) {
    if (!max_shapes || !has_felt_picture(network)) return true;
    Tiler tiler = {network, NEW_ARRAY(network->arena, Tensor, network->inputs.count), .device = DEVICE_CPU};
    if (!read_shapes(&tiler, kept, max_shapes, err)) return false;
    if (!tiler.side) return true;
    Values values = block_values(network->graph->top, network->arena);
    bool ok = runner_open(&tiler.runner, network->graph, want_refusals, &values, &tiler.device, err);
    for (int i = 0; ok && i < count; i++) make_mosaics(&tiler, kept, &requests[i]);
    runner_close(&tiler.runner);
    return ok;
}
