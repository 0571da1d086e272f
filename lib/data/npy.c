// NumPy's .npy format: a magic string, a Python dictionary that describes the array, and the elements.
#include "data/array.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAX_ELEMENTS ((int64_t)1 << 48)
enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 64 << 10, HEADER_ALIGNMENT = 64 };

static const char *const CODES[TYPE_COUNT] = {
    [TYPE_F16] = "f2", [TYPE_F32] = "f4", [TYPE_F64] = "f8", [TYPE_BOOL] = "b1", [TYPE_I8] = "i1",  [TYPE_I16] = "i2",
    [TYPE_I32] = "i4", [TYPE_I64] = "i8", [TYPE_U8] = "u1",  [TYPE_U16] = "u2",  [TYPE_U32] = "u4", [TYPE_U64] = "u8",
};

static char *read_dictionary(Arena *arena, FILE *stream, Error *err) {
    uint8_t start[MAGIC_BYTES + 2] = {0};
    uint32_t length = 0;
    bool read = stream_read(stream, start, sizeof start, err);
    if (start[0] == 0x80) {
        error_set(err, "it is a Python pickle, not an array");
        error_hint(err, "numpy.save(path, array)");
    } else if (read && (memcmp(start, MAGIC, MAGIC_BYTES) || start[MAGIC_BYTES] < 1 || start[MAGIC_BYTES] > 3)) {
        error_set(err, "it does not start as a .npy file does");
    } else if (read && stream_read(stream, &length, start[MAGIC_BYTES] == 1 ? 2 : 4, err)) {
        char *dictionary = arena_alloc(arena, MIN(length, MAX_HEADER_BYTES) + 1);
        if (length <= MAX_HEADER_BYTES) return stream_read(stream, dictionary, length, err) ? dictionary : NULL;
        error_set(err, "its header is longer than the limit of %d bytes", MAX_HEADER_BYTES);
    }
    return NULL;
}

// The text after "'key': ", or an empty one.
static const char *find_value(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static bool parse_type(const char *text, Array *array, Error *err) {
    if (*text == '[') return error_set(err, "it is a structured array, not one of plain numbers");
    array->swapped = *text == '>';
    text += strspn(text, "<>|=");
    int length = (int)strcspn(text, "'\"");
    if (*text == 'O') {
        error_set(err, "it holds pickled Python objects, as NumPy saves a dictionary or rows of unequal length");
        return error_hint(err, "numpy.savez(path, **arrays), with a file for each shape");
    }
    if (*text == 'U' || *text == 'S') return error_set(err, "it holds strings, not numbers");
    array->untyped = length == 2 && (!strncmp(text, "V1", 2) || !strncmp(text, "V2", 2) || !strncmp(text, "f1", 2));
    if (array->untyped) array->whole.type = text[1] == '1' ? TYPE_U8 : TYPE_U16;
    for (int type = 0; type < TYPE_COUNT; type++)
        if (CODES[type] && length == 2 && !strncmp(text, CODES[type], 2)) array->whole.type = type;
    return array->whole.type || error_set(err, "its type, \"%.*s\", is none that a model takes", MIN(length, 20), text);
}

static bool parse_shape(const char *text, Tensor *whole, Error *err) {
    int64_t count = 1;
    bool opened = *text == '(';
    for (text += opened; isdigit((unsigned char)*(text += strspn(text, " ,L")));) {
        if (whole->rank == MAX_RANK) return error_set(err, "it has more axes than the limit of %d", MAX_RANK);
        int64_t size = whole->dims[whole->rank++] = strtoll(text, (char **)&text, 10);
        if (__builtin_mul_overflow(count, MAX(size, 1), &count) || count > MAX_ELEMENTS)
            return error_set(err, "its header gives it more elements than the limit of 2^48");
    }
    return (opened && *text == ')') || error_set(err, "its header has no valid shape");
}

// A size that is known when compiling needs no call.
static void copy_element(char *to, const char *from, size_t bytes) {
    if (bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
    else
        memcpy(to, from, bytes);
}

// Copies elements whose first axis varies fastest to their row-major places, a tile at a time to stay in the cache.
static void reverse_axes(const Tensor *shape, const char *in, char *out) {
    enum { TILE = 32 };
    int64_t rows = shape->dims[0], columns = shape->dims[shape->rank - 1], width = dtype_bytes(shape->type);
    int64_t middles = tensor_count(shape) / rows / columns;
    for (int64_t middle = 0; middle < middles; middle++) {
        int64_t stored = 0, rest = middle;
        for (int axis = shape->rank - 2; axis > 0; rest /= shape->dims[axis--])
            stored = stored * shape->dims[axis] + rest % shape->dims[axis];
        for (int64_t first = 0; first < columns; first += TILE)
            for (int64_t row = 0; row < rows; row++)
                for (int64_t column = first; column < MIN(first + TILE, columns); column++)
                    copy_element(out + ((row * middles + middle) * columns + column) * width,
                                 in + ((column * middles + stored) * rows + row) * width, width);
    }
}

static bool read_fortran_order(Arena *arena, Array *array, Error *err) {
    Arena scratch = {0};
    size_t bytes;
    if (array->whole.rank < 2 || !tensor_count(&array->whole)) return true;
    if (!held_bytes(tensor_count(&array->whole), array->whole.type, &bytes, err))
        return error_hint(err, "numpy.ascontiguousarray before saving");
    void *ordered = array_hold(&scratch, array, err) ? arena_try_alloc(arena, bytes, err) : NULL;
    if (ordered) reverse_axes(&array->whole, array->whole.data, ordered);
    array->whole.data = ordered;
    arena_free(&scratch);
    return ordered;
}

bool npy_read_header(Arena *arena, FILE *stream, Array *array, bool *fortran_order, Error *err) {
    *array = (Array){.stream = stream};
    const char *dictionary = read_dictionary(arena, stream, err);
    if (!dictionary || !parse_type(find_value(dictionary, "descr"), array, err) ||
        !parse_shape(find_value(dictionary, "shape"), &array->whole, err))
        return false;
    *fortran_order = *find_value(dictionary, "fortran_order") == 'T';
    return true;
}

bool array_from_npy(Arena *arena, FILE *stream, Array *array, Error *err) {
    bool fortran_order;
    return npy_read_header(arena, stream, array, &fortran_order, err) &&
           (!fortran_order || read_fortran_order(arena, array, err));
}

DType npy_stored_type(DType type) {
    if (CODES[type]) return type;
    return dtype_is_float(type) ? TYPE_F32 : dtype_info(type)->is_signed ? TYPE_I8 : TYPE_U8;
}

const char *npy_header(Arena *arena, const Tensor *tensor, size_t *bytes) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4 };
    Text text = {.arena = arena};
    text_printf(&text, MAGIC "....{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                dtype_bytes(tensor->type) > 1 ? '<' : '|', CODES[tensor->type]);
    for (int axis = 0; axis < tensor->rank; axis++) text_printf(&text, "%lld, ", (long long)tensor->dims[axis]);
    text_printf(&text, "), }");
    *bytes = ROUND_UP(text.length + 1, HEADER_ALIGNMENT);
    text_printf(&text, "%*s", (int)(*bytes - text.length), "\n");
    uint8_t version_and_length[] = {1, 0, (*bytes - PREFIX_BYTES) & 255, (*bytes - PREFIX_BYTES) >> 8};
    memcpy(text.chars + MAGIC_BYTES, version_and_length, sizeof version_and_length);
    return text.chars;
}
