// Takes elements from arrays, and makes arrays of JSON lists.
#include "data/array.h"

enum { CHUNK_ELEMENTS = 4096 };

bool held_bytes(int64_t count, DType type, size_t *bytes, Error *err) {
    if (count > MAX_HELD_BYTES / dtype_bytes(type))
        return error_set(err, "%lld elements at once are more than the limit of %d GiB", (long long)count,
                         (int)(MAX_HELD_BYTES >> 30));
    *bytes = count * dtype_bytes(type);
    return true;
}

static void swap_bytes(uint8_t *data, int64_t count, int width) {
    for (uint8_t *item = data; item < data + count * width; item += width) {
        for (int i = 0; i < width / 2; i++) {
            uint8_t byte = item[i];
            item[i] = item[width - 1 - i];
            item[width - 1 - i] = byte;
        }
    }
}

static bool read_stored(Array *array, int64_t count, void *out, Error *err) {
    int width = dtype_bytes(array->whole.type);
    if (!stream_read(array->stream, out, count * width, err)) return unpacker_explain(array->unpacker, err);
    if (array->swapped) swap_bytes(out, count, width);
    for (int64_t i = 0; array->whole.type == TYPE_BOOL && i < count; i++) ((uint8_t *)out)[i] = !!((uint8_t *)out)[i];
    array->taken += count;
    // An archive checks a member's checksum on reaching its end.
    if (array->taken < tensor_count(&array->whole) || stream_has_more(array->stream) || !ferror(array->stream))
        return true;
    error_errno(err, "cannot read it");
    return unpacker_explain(array->unpacker, err);
}

bool array_take(Array *array, int64_t count, DType type, void *out, Error *err) {
    DType stored = array->whole.type;
    if (array->untyped && (dtype_bytes(type) != dtype_bytes(stored) || !dtype_is_float(type)))
        return error_set(err, "it holds raw %d-byte items, not %s", dtype_bytes(stored), dtype_name(type));
    if (array->untyped) type = stored;
    if (array->whole.data) {
        const char *next = (const char *)array->whole.data + array->taken * dtype_bytes(stored);
        array->taken += count;
        return elements_convert(stored, next, type, out, count, err);
    }
    if (type == stored) return read_stored(array, count, out, err);
    double chunk[CHUNK_ELEMENTS];
    for (int64_t done = 0, part; done < count; done += part) {
        part = MIN(count - done, CHUNK_ELEMENTS);
        if (!read_stored(array, part, chunk, err) ||
            !elements_convert(stored, chunk, type, (char *)out + done * dtype_bytes(type), part, err))
            return false;
    }
    return true;
}

bool array_hold(Arena *arena, Array *array, Error *err) {
    size_t bytes = 0;
    int64_t count = tensor_count(&array->whole);
    if (array->whole.data) return true;
    void *data = held_bytes(count, array->whole.type, &bytes, err) ? arena_try_alloc(arena, bytes, err) : NULL;
    if (!data || !read_stored(array, count, data, err)) return false;
    *array = (Array){.whole = array->whole, .untyped = array->untyped};
    array->whole.data = data;
    return true;
}

bool array_skip(Array *array, int64_t count, Error *err) {
    double chunk[CHUNK_ELEMENTS];
    if (array->whole.data) array->taken += count;
    for (; !array->whole.data && count > 0; count -= CHUNK_ELEMENTS)
        if (!read_stored(array, MIN(count, CHUNK_ELEMENTS), chunk, err)) return false;
    return true;
}

// Checks that the lists are regular, and notes whether any number has a fraction or an exponent.
static bool survey_json(const json_t *value, const Tensor *shape, int axis, bool *has_reals, Error *err) {
    if (axis < shape->rank ? !json_is_array(value) || (int64_t)json_array_size(value) != shape->dims[axis]
                           : json_is_array(value)) {
        error_set(err, "its lists differ in length along axis %d", axis);
        return error_hint(err, "pad them, or put each on a line of its own");
    }
    *has_reals |= json_is_real(value);
    if (axis == shape->rank)
        return json_is_number(value) || json_is_boolean(value) ||
               error_set(err, "it holds %s, not a number",
                         json_is_string(value) ? "a string"
                         : json_is_null(value) ? "null"
                                               : "an object");
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!survey_json(json_array_get(value, i), shape, axis + 1, has_reals, err)) return false;
    return true;
}

static Number *flatten_json(const json_t *value, bool as_reals, Number *next) {
    if (!json_is_array(value)) {
        if (as_reals)
            next->real = json_number_value(value) + json_is_true(value);
        else
            next->integer = json_integer_value(value) + json_is_true(value);
        return next + 1;
    }
    for (size_t i = 0; i < json_array_size(value); i++) next = flatten_json(json_array_get(value, i), as_reals, next);
    return next;
}

bool array_from_json(Arena *arena, const json_t *value, Array *array, Error *err) {
    *array = (Array){0};
    Tensor *whole = &array->whole;
    for (const json_t *list = value; json_is_array(list); list = json_array_get(list, 0)) {
        if (whole->rank == MAX_RANK) return error_set(err, "it has more axes than the limit of %d", MAX_RANK);
        whole->dims[whole->rank++] = json_array_size(list);
    }
    bool has_reals = false;
    if (!survey_json(value, whole, 0, &has_reals, err)) return false;
    whole->type = has_reals ? TYPE_F64 : TYPE_I64;
    whole->data = NEW_ARRAY(arena, Number, tensor_count(whole));
    flatten_json(value, has_reals, whole->data);
    return true;
}
