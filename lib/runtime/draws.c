// Sets the counters that a context's random numbers follow from. The program itself moves them on.
#include "runtime/runtime.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

static bool set_counters(Context *context, uint64_t seeded, uint64_t unseeded, Error *err) {
    const uint64_t counters[COUNTER_COUNT] = {[SEEDED_COUNTER] = seeded, [UNSEEDED_COUNTER] = unseeded};
    int buffer = context->program->counters;
    return context_reserve(context, buffer, sizeof counters, err) &&
           context->backend->copy(context->queue, context->buffers[buffer], counters, sizeof counters, COPY_TO_DEVICE,
                                  err) &&
           context->backend->wait(context->queue, err);
}

bool draws_start(Context *context, Error *err) {
    uint64_t start;
    if (!context->program->draws) return true;
    if (getrandom(&start, sizeof start, 0) < 0) return error_set(err, "cannot get a random seed: %s", strerror(errno));
    return set_counters(context, 0, start, err);
}

bool context_pin_draws(Context *context, const Tensor *sample, int count, Error *err) {
    uint64_t hash = 0;
    if (!context->program->draws) return true;
    for (int i = 0; i < count; i++) hash = XXH3_64bits_withSeed(sample[i].data, tensor_bytes(&sample[i]), hash);
    return set_counters(context, hash, hash, err);
}
