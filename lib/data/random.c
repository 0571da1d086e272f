// Makes inputs without samples: random ones that a model accepts, and ones from files of raw elements.
#include "base/file.h"
#include "data/array.h"
#include "data/samples.h"

#include <math.h>
#include <string.h>

enum { USUAL_ID_LIMIT = 100 }; // below the size of any vocabulary

// SplitMix64's finalizer: a value for each counter, so that threads can share the work.
static uint64_t scramble(uint64_t counter) {
    uint64_t bits = counter * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

// The sum of four uniform numbers is close enough to normal, and never far from 0.
static double normal(uint64_t bits) {
    int sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (sum - 2 * 65535.0) * (sqrt(3) / 65536);
}

static bool name_has(const InputSpec *input, const char *word) { return strcasestr(input->name, word); }

// The sequence that a vector of lengths measures: a free axis of another input, or else its second axis.
static int64_t sequence_length(const InputSpecs *inputs, const Tensor *tensors) {
    for (int free_only = 1; free_only >= 0; free_only--)
        for (int i = 0; i < inputs->count; i++)
            for (int axis = 1; axis < tensors[i].rank; axis++)
                if (!free_only || inputs->items[i].axes[axis].low != inputs->items[i].axes[axis].high)
                    return tensors[i].dims[axis];
    return 1;
}

// The values of an input that is not of floats are drawn from `low` to below `end`.
static void integer_range(const InputSpecs *inputs, const Tensor *tensors, const InputSpec *input, int64_t *low,
                          int64_t *end) {
    *low = 0;
    if (input->index_limit && !name_has(input, "mask"))
        *end = input->index_limit;
    else if (name_has(input, "len") && input->rank <= 1) {
        *low = sequence_length(inputs, tensors);
        *end = *low + 1;
    } else if (name_has(input, "mask") || !input->rank) {
        *low = 1;
        *end = 2;
    } else if (input->type == TYPE_U8 || input->type == TYPE_I8) {
        *low = (int64_t)dtype_info(input->type)->lowest;
        *end = *low + 256;
    } else
        *end = name_has(input, "type") ? 1 : name_has(input, "ids") || name_has(input, "token") ? USUAL_ID_LIMIT : 2;
    *end = (int64_t)MIN((double)*end, dtype_info(input->type)->highest + 1);
    *low = MIN(*low, *end - 1);
}

static void fill(const InputSpecs *inputs, const Tensor *tensors, int index, uint64_t seed) {
    const InputSpec *input = &inputs->items[index];
    const Tensor *tensor = &tensors[index];
    if (input->fallback) {
        memcpy(tensor->data, input->fallback->data, tensor_bytes(tensor));
        return;
    }
    bool is_float = dtype_is_float(tensor->type), is_mask = name_has(input, "mask");
    int64_t low = 0, end = 1, count = tensor_count(tensor);
    if (!is_float) integer_range(inputs, tensors, input, &low, &end);
    uint64_t start = scramble(scramble(seed + 1) + index);
#pragma omp parallel for if (count > 1 << 20)
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = scramble(start + i);
        Number number = {.integer = low + (int64_t)(bits % (end - low))};
        if (is_float) number.real = is_mask ? 1 : normal(bits);
        number_store(tensor->type, tensor->data, i, number);
    }
}

static bool shape_input(Arena *arena, const InputSpecs *inputs, const InputSpec *input, const Shapes *shapes,
                        Tensor *tensor, Error *err) {
    *tensor = (Tensor){.type = input->type, .rank = input->rank};
    int64_t count = 1;
    size_t bytes;
    for (int axis = 0; axis < input->rank; axis++) {
        tensor->dims[axis] = input->fallback ? input->fallback->dims[axis] : input->axes[axis].typical;
        if (shapes && !input->fallback && !shapes_size(shapes, inputs, input, axis, &tensor->dims[axis], err))
            return false;
        if (__builtin_mul_overflow(count, tensor->dims[axis], &count)) count = INT64_MAX;
    }
    if (held_bytes(count, tensor->type, &bytes, err)) tensor->data = arena_try_alloc(arena, bytes, err);
    return tensor->data || error_context(err, "input \"%s\"", input->name);
}

Tensor *samples_random(Arena *arena, const InputSpecs *inputs, const Shapes *shapes, uint64_t seed, Error *err) {
    if (shapes && !shapes_check(shapes, inputs, err)) return NULL;
    Tensor *tensors = NEW_ARRAY(arena, Tensor, inputs->count);
    for (int i = 0; i < inputs->count; i++)
        if (!shape_input(arena, inputs, &inputs->items[i], shapes, &tensors[i], err)) return NULL;
    for (int i = 0; i < inputs->count; i++) fill(inputs, tensors, i, seed);
    return tensors;
}

static bool load_raw(const char *path, const char *name, Tensor *tensor, Error *err) {
    Mapping file;
    if (!file_map(path, &file, err)) return false;
    size_t bytes = tensor_bytes(tensor);
    bool fits = file.bytes == bytes;
    if (fits) memcpy(tensor->data, file.data, bytes);
    if (!fits) error_set(err, "%s: it has %zu bytes, and the input \"%s\" takes %zu", path, file.bytes, name, bytes);
    file_unmap(&file);
    return fits || error_hint(err, "raw %s elements, as tofile() writes them; or --data for .npy files",
                              dtype_name(tensor->type));
}

bool samples_load_raw(Arena *arena, const InputSpecs *inputs, const char *list, Tensor *tensors, Error *err) {
    char *rest = arena_printf(arena, "%s", list);
    for (char *entry; (entry = strtok_r(rest, ",", &rest));) {
        char *colon = strrchr(entry, ':');
        if (!colon) return error_set(err, "\"%s\" is not NAME:FILE", entry);
        bool is_quoted = *entry == '\'' && colon - entry >= 2 && colon[-1] == '\'';
        const char *name = arena_printf(arena, "%.*s", (int)(colon - entry) - 2 * is_quoted, entry + is_quoted);
        const InputSpec *input = inputs_find(inputs, name);
        if (!input) return inputs_lack(inputs, name, err);
        if (!load_raw(colon + 1, name, &tensors[input - inputs->items], err)) return false;
    }
    return true;
}
