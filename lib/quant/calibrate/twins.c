// Measures each element by how it varies over the samples, so that neither a shared background nor one large feature
// makes samples look alike. Those measures are folded into short sketches, which keep their distances.
#include "quant/calibrate/twins.h"

#include "measure/difference.h"
#include "quant/calibrate/kept.h"

#include <math.h>
#include <string.h>

enum { SKETCH_LENGTH = 128, FEWEST_ELEMENTS = 16 }; // with fewer, unrelated samples fall near each other by chance
// A squared distance, over the two samples' squared distances from the mean. Unrelated samples give 1.
static const double nearest_strangers = 0.02;

typedef struct ElementSpread {
    float count, mean, squares;
} ElementSpread;

typedef LIST(ElementSpread) ElementSpreads;

// Of one input of one sample.
typedef struct SampleSketch {
    uint64_t hash;
    int64_t elements; // 0 when only an equal input is near
    float sums[SKETCH_LENGTH];
} SampleSketch;

static int64_t sketched_elements(const Tensor *tensor) {
    int64_t count = tensor_count(tensor);
    return dtype_is_float(tensor->type) && count >= FEWEST_ELEMENTS && count <= INT32_MAX / 2 ? count : 0;
}

static void add_to_spreads(Arena *arena, ElementSpreads *spreads, const Tensor *tensor) {
    int count = (int)sketched_elements(tensor);
    if (count > spreads->count) {
        int room = MAX(count, 2 * spreads->count);
        ElementSpread *longer = NEW_ARRAY(arena, ElementSpread, room);
        if (spreads->count) memcpy(longer, spreads->items, sizeof *longer * (size_t)spreads->count);
        *spreads = (ElementSpreads){.items = longer, .count = room};
    }
    for (int i = 0; i < count; i++) {
        ElementSpread *own = &spreads->items[i];
        float value = (float)tensor_element(tensor, i), gap = value - own->mean;
        own->mean += gap / ++own->count;
        own->squares += gap * (value - own->mean);
    }
}

static SampleSketch sketch_of(const ElementSpreads *spreads, const Tensor *tensor) {
    SampleSketch sketch = {sample_hash(tensor, 1), .elements = sketched_elements(tensor)};
    uint64_t random = 1;
    for (int64_t i = 0; i < sketch.elements; i++) {
        const ElementSpread *own = &spreads->items[i];
        random = random * 6364136223846793005U + 1442695040888963407U; // Knuth's generator, for a sign
        if (!(own->squares > 0)) continue;
        float measure = ((float)tensor_element(tensor, i) - own->mean) * sqrtf(own->count / own->squares);
        sketch.sums[i % SKETCH_LENGTH] += random >> 63 ? measure : -measure;
    }
    return sketch;
}

static bool are_near(const SampleSketch *a, const SampleSketch *b, int input_count) {
    for (const SampleSketch *end = a + input_count; a < end; a++, b++) {
        if (a->hash == b->hash) continue;
        double apart = 0, sizes = 0;
        for (int i = 0; a->elements == b->elements && i < SKETCH_LENGTH; i++) {
            apart += (a->sums[i] - b->sums[i]) * (a->sums[i] - b->sums[i]);
            sizes += a->sums[i] * a->sums[i] + b->sums[i] * b->sums[i];
        }
        if (!(apart < nearest_strangers * sizes)) return false;
    }
    return true;
}

static SampleSketch *sketch_all(Arena *arena, int sample_count, int input_count, SampleLoader *load, void *context,
                                Error *err) {
    ElementSpreads *spreads = NEW_ARRAY(arena, ElementSpreads, input_count);
    SampleSketch *sketches = NEW_ARRAY(arena, SampleSketch, (size_t)sample_count * (size_t)input_count),
                 *next = sketches;
    for (int visit = 0; visit < 2 * sample_count; visit++) {
        Arena loaded = {0};
        const Tensor *tensors = load(context, visit % sample_count, &loaded, err);
        for (int i = 0; tensors && i < input_count; i++)
            if (visit < sample_count)
                add_to_spreads(arena, &spreads[i], &tensors[i]);
            else
                *next++ = sketch_of(&spreads[i], &tensors[i]);
        arena_free(&loaded);
        if (!tensors) return NULL;
    }
    return sketches;
}

int *find_twins(Arena *arena, int sample_count, int input_count, SampleLoader *load, void *context, Error *err) {
    Arena scratch = {0};
    const SampleSketch *sketches = sketch_all(&scratch, sample_count, input_count, load, context, err);
    int *twins = sketches ? NEW_ARRAY(arena, int, sample_count) : NULL;
    for (ptrdiff_t own = 0; twins && own < sample_count; own++) {
        ptrdiff_t other = 0;
        while (other < own && (twins[other] != other ||
                               !are_near(sketches + own * input_count, sketches + other * input_count, input_count)))
            other++;
        twins[own] = (int)other;
    }
    arena_free(&scratch);
    return twins;
}
